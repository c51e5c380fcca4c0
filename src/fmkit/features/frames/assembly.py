"""Joining the columns' pieces into sparse rows."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TypeVar

import numpy as np

from fmkit.features.frames.columns import Column
from fmkit.features.frames.parts import Piece
from fmkit.kernels.encoding import add_lengths, append_piece
from fmkit.kernels.rows import Csr, frozen
from fmkit.kernels.threads import for_slices, run_together

T = TypeVar("T")
_ROWS_IN_CACHE, _ROWS_WORTH_THREADS = 8192, 50_000


def map_columns(work: Callable[..., T], columns: Sequence[object], n_rows: int, threads: int) -> list[T]:
    if threads == 1 or n_rows < _ROWS_WORTH_THREADS:
        return list(map(work, columns))
    shares = run_together(lambda first: list(map(work, columns[first::threads])), range(threads))
    return [shares[number % threads][number // threads] for number in range(len(columns))]


def first_features(columns: Sequence[Column]) -> list[int]:
    """Where each part's features start, and then where the last one's end."""
    return list(accumulate((sum(part.groups) for column in columns for part in column.parts.values()), initial=0))


def assemble(pieces: list[Piece], firsts: Sequence[int], n_rows: int, threads: int = 1) -> tuple[Csr, int]:
    """The rows, and the length of the longest. Slot s of a piece is the feature firsts[piece] + s."""
    starts = np.zeros(n_rows + 1, np.int64)
    starts[1:] = sum(len(entries.starts) == 0 for entries, _ in pieces)
    for (entries, codes), first in zip(pieces, firsts, strict=False):
        entries.features[:] += first
        if len(entries.starts):
            add_lengths(entries.starts, codes, starts[1:])
    longest, total = int(starts.max()), int(np.cumsum(starts, out=starts)[-1])
    valued = any(len(entries.values) for entries, _ in pieces)
    rows, cursors = Csr(starts, np.empty(total, np.uint32), np.empty(total * valued, np.float32)), starts[:-1].copy()

    def fill(part: slice) -> None:
        for first in range(part.start, part.stop, _ROWS_IN_CACHE):
            for entries, codes in pieces:
                append_piece(
                    entries, codes, first, min(first + _ROWS_IN_CACHE, part.stop), cursors.view(np.uint64), rows
                )

    for_slices(fill, n_rows, 3 * total / max(n_rows, 1), threads)
    return Csr(*map(frozen, rows)), longest
