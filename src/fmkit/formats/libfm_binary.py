"""libFM's binary matrices and vectors, and its text files of whole numbers. All are little-endian."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.formats.files import PathLike, open_output
from fmkit.kernels.libfm_rows import find_rows
from fmkit.kernels.libsvm import MAX_FEATURES

_MATRIX, _VECTOR = struct.Struct("<IIQII"), struct.Struct("<III")
_MATRIX_ID, _VECTOR_ID = (2, 4), (1, 4)  # the format, and the bytes of a value


def _broken(path: PathLike, problem: str) -> ValueError:
    return ValueError(f"{path}: {problem}. Write the file again.")


def _header(path: PathLike, data: bytes, layout: struct.Struct, expected: tuple[int, int]) -> tuple[int, ...]:
    if len(data) < layout.size or layout.unpack_from(data)[:2] != expected:
        raise _broken(path, f"it lacks the header of a libFM binary {'matrix' if layout is _MATRIX else 'vector'}")
    return layout.unpack_from(data)[2:]


def _check_size(path: PathLike, data: bytes, size: int) -> None:
    if len(data) != size:
        raise _broken(path, f"its header promises {size:,} bytes, but it has {len(data):,}")


def _counts_at(starts: np.ndarray) -> np.ndarray:
    return np.arange(len(starts) - 1) + 2 * starts[:-1].astype(np.int64)


def read_matrix(path: PathLike) -> Any:
    """A `.x` or `.xt` file as a CSR array."""
    data = Path(path).read_bytes()
    entries, rows, columns = _header(path, data, _MATRIX, _MATRIX_ID)
    _check_size(path, data, _MATRIX.size + 4 * rows + 8 * entries)
    words, starts = np.frombuffer(data, "<u4", offset=_MATRIX.size), np.zeros(rows + 1, np.int64)
    if (row := find_rows(words, starts)) >= 0 or starts[-1] != entries:
        raise _broken(path, f"the count of row {row if row >= 0 else rows - 1} does not fit its {entries:,} entries")
    if columns > MAX_FEATURES:
        raise _broken(path, f"{columns:,} columns are above the limit of {MAX_FEATURES:,}")
    pairs = np.delete(words, _counts_at(starts))
    indices, values = pairs[::2], pairs[1::2].view("<f4")
    for faulty, problem in (
        (indices >= columns, f"an index outside 0..{columns - 1}"),
        (~np.isfinite(values), "NaN or infinity"),
    ):
        if faulty.any():
            raise _broken(path, f"row {starts.searchsorted(faulty.argmax(), 'right') - 1} has {problem}")
    return sp.csr_array((values.copy(), indices.astype(np.int32), starts), shape=(rows, columns))


def write_matrix(path: PathLike, X: Any) -> None:
    pairs = np.column_stack([X.indices.astype("<u4"), X.data.astype("<f4").view("<u4")]).ravel()
    with open_output(path) as stream:
        stream.write(_MATRIX.pack(*_MATRIX_ID, X.nnz, *X.shape))
        stream.write(np.insert(pairs, 2 * X.indptr[:-1].astype(np.int64), np.diff(X.indptr)).data)


def read_vector(path: PathLike, dtype: str) -> np.ndarray:
    data = Path(path).read_bytes()
    _check_size(path, data, _VECTOR.size + 4 * _header(path, data, _VECTOR, _VECTOR_ID)[0])
    values = np.frombuffer(data, dtype, offset=_VECTOR.size)
    if not np.isfinite(values).all():
        raise _broken(path, f"value {np.isfinite(values).argmin()} is NaN or infinite")
    return values


def write_targets(path: PathLike, y: np.ndarray) -> None:
    with open_output(path) as stream:
        stream.write(_VECTOR.pack(*_VECTOR_ID, len(y)) + y.astype("<f4").tobytes())


def read_numbers(path: PathLike, count: int, limit: int, what: str, spare: bool = False) -> np.ndarray:
    """`count` whole numbers below `limit`, one for each `what`, as text or binary. `spare` ones may follow."""
    data = Path(path).read_bytes()
    if data[:8] == struct.pack("<II", *_VECTOR_ID):
        numbers = read_vector(path, "<u4").astype(np.int64)
    else:
        words = data.removeprefix(b"\xef\xbb\xbf").split()
        for position, word in enumerate(words):
            if not word.isdigit() or len(word) > 18:
                raise _broken(
                    path, f"value {position + 1}, {word[:30].decode(errors='replace')!r}, is not a whole number from 0"
                )
        numbers = np.array(list(map(int, words)), np.int64)
    if len(numbers) < count or (len(numbers) > count and not spare):
        raise _broken(path, f"it has {len(numbers):,} values, but needs one for each of the {count:,} {what}")
    if (outside := numbers[:count] >= limit).any():
        raise _broken(path, f"value {outside.argmax() + 1} is {numbers[outside.argmax()]}, outside 0..{limit - 1}")
    return numbers[:count]
