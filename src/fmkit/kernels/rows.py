"""The one input type of the kernels, and the gathering of its rows into a contiguous batch."""

from typing import NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.special import f32
from fmkit.kernels.vector import LANES, copy_lanes, prefetch

LOOKAHEAD = 80  # kernels prefetch the parameters of the feature this many non-zeros ahead
_ONES = np.ones(LANES, np.float32)


class Csr(NamedTuple):
    """Sparse rows, with no feature twice in a row. The arrays are read-only views (see `frozen`)."""

    starts: np.ndarray  # int64, rows + 1
    features: np.ndarray  # uint32
    values: np.ndarray  # float32; empty when every value is 1


class Rows(NamedTuple):
    """Row i is main[i] followed by blocks[links[i, b]] for each relation b. All blocks are stacked in one matrix."""

    main: Csr
    blocks: Csr
    links: np.ndarray  # uint32, rows × relations


class Batch(NamedTuple):
    """Scratch space that holds some whole rows, one after the other."""

    starts: np.ndarray  # uint32
    features: np.ndarray  # uint32; like `values`, it ends in LOOKAHEAD spare entries
    values: np.ndarray  # float32


def frozen(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """A contiguous read-only view. Numba compiles writable and read-only arrays apart, and users bring both."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


NO_VALUES = frozen(np.zeros(0, np.float32))


def new_batch(rows: int, entries: int) -> Batch:
    """Room for up to `rows` rows with `entries` non-zeros in all."""
    entries += LOOKAHEAD
    return Batch(np.zeros(rows + 1, np.uint32), np.zeros(entries, np.uint32), np.empty(entries, np.float32))


@inline
def span(starts: np.ndarray, i: int) -> tuple[int, int]:
    """Where row i lies. The mask shows LLVM that positions are not negative, which spares a test on each access."""
    return starts[i] & 0x3FFFFFFFFFFFFFFF, starts[i + 1] & 0x3FFFFFFFFFFFFFFF


@inline
def batch_span(batch: Batch, r: int) -> tuple[int, int]:
    return np.int64(batch.starts[r]), np.int64(batch.starts[r + 1])  # type: ignore[return-value]


@inline
def value_at(matrix: Csr, position: int) -> float:
    return matrix.values[position] if len(matrix.values) else f32(1)


@inline
def copy_values(values: np.ndarray, start: int, count: int, target: np.ndarray, position: int) -> None:
    """Up to 16 values, or ones if `values` is empty, and zeros after them."""
    if len(values):
        copy_lanes(values, start, count, target, position)
    else:
        copy_lanes(_ONES, 0, count, target, position)


@inline
def append_row(matrix: Csr, i: int, batch: Batch, filled: int) -> int:
    """Copy one row to the batch at `filled`; returns the new fill."""
    start, stop = span(matrix.starts, i)
    for k in steps(0, stop - start, LANES):
        copy_lanes(matrix.features, start + k, stop - start - k, batch.features, filled + k)
        copy_values(matrix.values, start + k, stop - start - k, batch.values, filled + k)
    return filled + stop - start


@kernel
def gather(rows: Rows, order: np.ndarray, batch: Batch) -> int:
    """Copy rows order[0], order[1], … into the batch while they fit; returns how many."""
    main, filled, last = rows.main, 0, len(order) - 1
    count = min(len(order), len(batch.starts) - 1)
    for r in steps(0, count):
        # Shuffled rows miss the cache twice: first for where they start, then for their entries.
        prefetch(main.starts, order[min(r + 24, last)])
        start, stop = span(main.starts, order[min(r + 12, last)])
        for position in steps(start, min(stop, start + 32 * LANES) + LANES, LANES):
            prefetch(main.features, position)
            if len(main.values):
                prefetch(main.values, position)

        i = order[r]
        length = main.starts[i + 1] - main.starts[i]
        for b in steps(0, rows.links.shape[1]):
            length += rows.blocks.starts[rows.links[i, b] + 1] - rows.blocks.starts[rows.links[i, b]]
        if filled + length + LOOKAHEAD > len(batch.values):
            return r
        filled = append_row(main, i, batch, filled)
        for b in steps(0, rows.links.shape[1]):
            filled = append_row(rows.blocks, rows.links[i, b], batch, filled)
        batch.starts[r + 1] = filled
    return count
