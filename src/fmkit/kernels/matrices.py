"""Checking, measuring and scaling the user's matrix. Values are float32 or float64 here, and empty when all are 1."""

import numpy as np

from fmkit.kernels.compilation import kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.rows import Csr, Rows, span, value_at

BAD_STARTS, OUT_OF_RANGE, NOT_FINITE, UNTIDY, NOT_ONES = 1, 2, 4, 8, 16


@kernel
def inspect_csr(matrix: Csr, width: int) -> tuple[int, int]:
    """Flags for what is wrong or special, and the longest row. UNTIDY: unsorted, repeated or zero entries."""
    starts, features, values = matrix
    longest, count = 0, len(features)
    if starts[0] != 0 or starts[-1] != count or len(values) != count:
        return BAD_STARTS, 0
    # An index may fall only where a row begins: count the falls everywhere, less those at the rows' starts.
    falls = 0
    for i in range(len(starts) - 1):
        start, stop = starts[i], starts[i + 1]
        if not start <= stop <= count:
            return BAD_STARTS, 0
        longest = max(longest, stop - start)
        if 0 < start < stop:
            falls -= features[start] <= features[start - 1]
    for p in range(count - 1):
        falls += features[p + 1] <= features[p]
    outside = infinite = zero = not_one = False
    for p in range(count):
        outside |= features[p] >= width
        infinite |= not abs(values[p]) < np.inf
        zero |= values[p] == 0
        not_one |= values[p] != 1
    untidy = zero or falls > 0
    return outside * OUT_OF_RANGE + infinite * NOT_FINITE + untidy * UNTIDY + not_one * NOT_ONES, longest


@kernel
def compress_dense(dense: np.ndarray, starts: np.ndarray, features: np.ndarray, values: np.ndarray) -> None:
    """Write the non-zeros of a 2-D array as CSR. The outputs need one spare entry."""
    filled = 0
    for i in range(dense.shape[0]):
        for j in steps(0, dense.shape[1]):
            features[filled], values[filled] = j, dense[i, j]
            filled += dense[i, j] != 0
        starts[i + 1] = filled


@kernel
def column_moments(matrix: Csr, uses: np.ndarray, moments: np.ndarray) -> None:
    """Per column, over its non-zeros x in rows that count `uses` times: a, Σ1, Σ(x − a), Σ(x − a)², Σ|x|·row length.

    The anchor a is the column's first value, which keeps the variance of 1e9 ± 1 exact.
    """
    for i in range(len(uses)):
        start, stop = span(matrix.starts, i)
        for p in steps(start, stop):
            j, x = matrix.features[p], np.float64(matrix.values[p])
            if moments[j, 1] == 0:
                moments[j, 0] = x
            gap = x - moments[j, 0]
            moments[j, 1] += uses[i]
            moments[j, 2] += uses[i] * gap
            moments[j, 3] += uses[i] * gap * gap
            moments[j, 4] += uses[i] * abs(x) * (stop - start)


@kernel
def scale_values(matrix: Csr, shift: np.ndarray, scale: np.ndarray, scaled: np.ndarray) -> int:
    """(x − shift)/scale in float64, and only then float32. Returns how many entries lie in shifted columns."""
    shifted = 0
    for p in range(len(scaled)):
        j = matrix.features[p]
        scaled[p] = (value_at(matrix, p) - shift[j]) / scale[j]
        shifted += shift[j] != 0
    return shifted


@kernel
def fill_absent(matrix: Csr, columns: np.ndarray, fills: np.ndarray, filled: Csr) -> None:
    """Copy sorted rows, giving each of the sorted `columns` its fill wherever a row lacks it."""
    out = 0
    for i in range(len(matrix.starts) - 1):
        p, stop = span(matrix.starts, i)
        c = 0
        while p < stop or c < len(columns):
            if p == stop or (c < len(columns) and columns[c] < matrix.features[p]):
                filled.features[out], filled.values[out] = columns[c], fills[c]
                c += 1
            else:
                filled.features[out], filled.values[out] = matrix.features[p], matrix.values[p]
                c += c < len(columns) and columns[c] == matrix.features[p]
                p += 1
            out += 1
        filled.starts[i + 1] = out


@kernel
def count_features(rows: Rows, order: np.ndarray, uses: np.ndarray, counts: np.ndarray) -> float:
    """How many of the rows in `order` hold each feature, and use each block row. Returns Σ x² over those rows."""
    squares = 0.0
    for i in order:
        start, stop = span(rows.main.starts, i)
        for p in steps(start, stop):
            counts[rows.main.features[p]] += 1
            squares += value_at(rows.main, p) ** 2
        for b in steps(0, rows.links.shape[1]):
            uses[rows.links[i, b]] += 1
    for b in range(len(uses)):
        start, stop = span(rows.blocks.starts, b)
        for p in steps(start, stop):
            counts[rows.blocks.features[p]] += uses[b]
            squares += uses[b] * value_at(rows.blocks, p) ** 2
    return squares
