"""From a frame's columns to sparse rows. A `piece` is a Csr with a row for each distinct value of one column."""

from typing import Any

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.randomness import subkey
from fmkit.kernels.rows import Csr, Rows, span, value_at
from fmkit.kernels.vector import prefetch

TREND, NO_NUMBER, FIRST_KNOT = range(3)  # the slots of an ordered column


@inline
def _place(keys: np.ndarray, i: int, table: np.ndarray, distinct: np.ndarray) -> int:
    """Where keys[i] is, or would go, in a table of 2^n places that each hold 0, or 1 + a position in `distinct`."""
    mask = len(table) - 1
    if mask > 1 << 15:
        prefetch(table, subkey(keys[min(i + 16, len(keys) - 1)], 0) & mask)
    place = subkey(keys[i], 0) & mask
    while table[place] and distinct[table[place] - 1] != keys[i]:
        place = (place + 1) & mask
    return place


@kernel
def factorize(keys: np.ndarray, table: np.ndarray, codes: np.ndarray, distinct: np.ndarray, count: int) -> int:
    """Number the keys in order of appearance, after the table's `count`. Returns the new count, or −1 if too many."""
    for i in range(len(keys)):
        place = _place(keys, i, table, distinct)
        if not table[place]:
            if count == len(distinct):
                return -1
            distinct[count] = keys[i]
            count += 1
            table[place] = count
        codes[i] = table[place] - 1
    return count


@kernel
def look_up(
    keys: np.ndarray, table: np.ndarray, distinct: np.ndarray, first: int, stop: int, slots: np.ndarray
) -> None:
    """first + the number that `factorize` gave each key, or 0 if it gave none or that reaches `stop`."""
    for i in range(len(keys)):
        number = np.int64(table[_place(keys, i, table, distinct)]) - 1
        slots[i] = first + number if 0 <= number < stop - first else 0


@kernel
def tally(codes: np.ndarray, counts: np.ndarray) -> None:
    for code in codes:
        counts[code] += 1


@inline
def _put(piece: Csr, filled: int, slot: int, value: float) -> int:
    piece.features[filled], piece.values[filled] = slot, value
    return filled + (piece.values[filled] != 0)


@kernel
def place_numbers(numbers: np.ndarray, knots: np.ndarray, centre: float, spread: float, piece: Csr) -> int:
    """A trend z = (x − centre)/spread, whose growth is logarithmic past 3, and x's shares of the knots around it."""
    filled = 0
    for u, x in enumerate(numbers):
        if np.isnan(x):
            filled = _put(piece, filled, NO_NUMBER, 1.0)
        else:
            z = abs(x - centre) / spread
            filled = _put(piece, filled, TREND, np.copysign(z if z < 3 else 3 + np.log(min(z, 1e9) - 2), x - centre))
            low, count = 0, len(knots)
            while count > 1:
                low += (count >> 1) * (knots[low + (count >> 1)] <= x)
                count -= count >> 1
            inside = low + 1 < len(knots) and x > knots[low]
            share = (x - knots[low]) / (knots[low + 1] - knots[low]) if inside else 0.0
            filled = _put(piece, filled, FIRST_KNOT + low, 1 - share)
            filled = _put(piece, filled, FIRST_KNOT + low + 1, share)
        piece.starts[u + 1] = filled
    return filled


@kernel
def place_sets(starts: np.ndarray, slots: np.ndarray, empty: int, seen_in: np.ndarray, piece: Csr) -> int:
    """Each list's n distinct slots at 1/√n, or the slot `empty`. Slots below 0 are skipped; `seen_in` starts at 0."""
    filled = 0
    for u in range(len(starts) - 1):
        first = filled
        for p in steps(starts[u], starts[u + 1]):
            if slots[p] >= 0 and seen_in[slots[p]] != u + 1:
                seen_in[slots[p]] = u + 1
                piece.features[filled] = slots[p]
                filled += 1
        if filled == first:
            piece.features[filled] = empty
            filled += 1
        piece.values[first:filled] = 1 / np.sqrt(filled - first)
        piece.starts[u + 1] = filled
    return filled


@kernel
def group_by(codes: np.ndarray, cursors: np.ndarray, order: np.ndarray) -> None:
    """A stable counting sort. `cursors` holds where each code's rows go."""
    for i, code in enumerate(codes):
        order[cursors[code]] = i
        cursors[code] += 1


@inline
def _code(codes: np.ndarray, i: int) -> Any:
    """Without codes, row i of the frame is row i of the piece."""
    return np.int64(codes[i]) if len(codes) else i


@kernel
def add_lengths(starts: np.ndarray, codes: np.ndarray, lengths: np.ndarray) -> None:
    for i in range(len(lengths)):
        start, stop = span(starts, _code(codes, i))
        lengths[i] += stop - start


@kernel
def append_piece(piece: Csr, codes: np.ndarray, first: int, stop: int, cursors: np.ndarray, rows: Csr) -> None:
    """Add the piece's entries to rows [first, stop). A piece without `starts` has one entry in each row."""
    for i in steps(first, stop):
        u = _code(codes, i)
        start, end = span(piece.starts, u) if len(piece.starts) else (u, u + 1)
        for p in steps(start, end):
            rows.features[cursors[i]] = piece.features[p]
            if len(rows.values):
                rows.values[cursors[i]] = value_at(piece, p)
            cursors[i] += 1


@kernel
def hash_rows(rows: Rows, hashes: np.ndarray) -> None:
    """Mix each row's entries and links into its 64-bit hash."""
    for i in range(len(hashes)):
        mixed = subkey(hashes[i], 0)
        for p in steps(*span(rows.main.starts, i)):
            mixed = subkey(mixed + np.int64(value_at(rows.main, p) * 2.0**40), rows.main.features[p])
        for b in steps(0, rows.links.shape[1]):
            mixed = subkey(mixed, rows.links[i, b])
        hashes[i] = mixed
