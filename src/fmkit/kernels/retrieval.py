"""The best items for each query, by a blocked matrix product with the selection fused in."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel, routine
from fmkit.kernels.events import find
from fmkit.kernels.loops import steps
from fmkit.kernels.special import f32, if_less
from fmkit.kernels.vector import LANES, lane_sum, load, splat, store

TILE, QUERIES = 2 * LANES, 8  # items and queries whose scores are held in registers together


class Shelves(NamedTuple):
    """The items' vectors in falling order of length, TILE to a shelf."""

    tiles: np.ndarray  # shelves × dimensions × TILE
    items: np.ndarray  # per place
    lengths: np.ndarray  # per shelf, its longest vector's
    vectors: np.ndarray  # items × dimensions, in the items' own order


class Special(NamedTuple):
    """Query q adds bonuses[p] to the score of items[p] for p in spans[q], sorted by item. Without bonuses, −∞."""

    spans: np.ndarray
    items: np.ndarray
    bonuses: np.ndarray


@routine
def _dot(queries: np.ndarray, q: int, vectors: np.ndarray, item: int) -> float:
    """The one definition of a score: rounding never sets a list against `predict`."""
    total, whole = splat(0), vectors.shape[1] & -LANES
    for lane in steps(0, whole, LANES):
        total += load(queries, q, lane) * load(vectors, item, lane)
    rest = f32(0)
    for f in steps(whole, vectors.shape[1]):
        rest += queries[q, f] * vectors[item, f]
    return lane_sum(total) + rest


@kernel
def pair_scores(queries: np.ndarray, rows: np.ndarray, vectors: np.ndarray, items: np.ndarray, out: np.ndarray) -> None:
    for p in range(len(out)):
        out[p] = _dot(queries, rows[p], vectors, items[p])


@inline
def _worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and item > other_item)


@routine
def _sink(scores: np.ndarray, items: np.ndarray, size: int, score: float, item: int) -> None:
    """Put an entry in place of the root of a heap that has its worst entry there."""
    at = 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = right if _worse(scores[right], items[right], scores[left], items[left]) else left
        if not _worse(scores[child], items[child], score, item):
            break
        scores[at], items[at], at = scores[child], items[child], child
    scores[at], items[at] = score, item


@inline
def _offer(scores: np.ndarray, items: np.ndarray, score: float, item: int) -> None:
    if _worse(scores[0], items[0], score, item):
        _sink(scores, items, len(scores), score, item)


@inline
def _score_tile(queries: np.ndarray, q: int, count: int, tile: np.ndarray, out: np.ndarray) -> None:
    a0 = a1 = a2 = a3 = a4 = a5 = a6 = a7 = b0 = b1 = b2 = b3 = b4 = b5 = b6 = b7 = splat(0)
    if count == 1:
        for f in steps(0, len(tile)):
            a0, b0 = a0 + load(tile, f, 0) * queries[q, f], b0 + load(tile, f, LANES) * queries[q, f]
    else:
        for f in steps(0, len(tile)):
            a, b = load(tile, f, 0), load(tile, f, LANES)
            a0, b0, a1, b1 = (
                a0 + a * queries[q, f],
                b0 + b * queries[q, f],
                a1 + a * queries[q + 1, f],
                b1 + b * queries[q + 1, f],
            )
            a2, b2, a3, b3 = (
                a2 + a * queries[q + 2, f],
                b2 + b * queries[q + 2, f],
                a3 + a * queries[q + 3, f],
                b3 + b * queries[q + 3, f],
            )
            a4, b4, a5, b5 = (
                a4 + a * queries[q + 4, f],
                b4 + b * queries[q + 4, f],
                a5 + a * queries[q + 5, f],
                b5 + b * queries[q + 5, f],
            )
            a6, b6, a7, b7 = (
                a6 + a * queries[q + 6, f],
                b6 + b * queries[q + 6, f],
                a7 + a * queries[q + 7, f],
                b7 + b * queries[q + 7, f],
            )
    for i, pair in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4), (a5, b5), (a6, b6), (a7, b7))):
        store(out, i, 0, pair[0])
        store(out, i, LANES, pair[1])


@kernel
def score_shelves(
    queries: np.ndarray, first: int, stop: int, shelves: Shelves, rough: np.ndarray, out: np.ndarray
) -> None:
    """All scores of queries [first, stop). Unlike BLAS, this gives equal items exactly equal scores."""
    for group in steps(first, stop, QUERIES):
        for shelf in steps(0, len(shelves.tiles)):
            _score_tile(queries, group, QUERIES, shelves.tiles[shelf], rough)
            for i in steps(0, min(QUERIES, stop - group)):
                for place in steps(shelf * TILE, min((shelf + 1) * TILE, len(shelves.items))):
                    out[group + i, shelves.items[place]] = rough[i, place - shelf * TILE]


@kernel
def top_items(
    queries: np.ndarray,
    lengths: np.ndarray,
    first: int,
    stop: int,
    shelves: Shelves,
    special: Special,
    rough: np.ndarray,
    scores: np.ndarray,
    items: np.ndarray,
) -> None:
    """Fill rows [first, stop) of `scores` and `items`, best first, which start as −∞ and −1. Ties go to the lower item.

    `queries` ends in QUERIES spare rows. The search ends where |query|·|item| cannot reach any list.
    """
    for q in steps(first, stop if len(special.bonuses) else first):
        for p in steps(special.spans[q, 0], special.spans[q, 1]):
            item: Any = np.int64(special.items[p])
            _offer(scores[q], items[q], _dot(queries, q, shelves.vectors, item) + special.bonuses[p], item)
    for shelf in steps(0, len(shelves.tiles)):
        searched, places = False, shelves.items[shelf * TILE : (shelf + 1) * TILE]
        for group in steps(first, stop, QUERIES):
            count, within_reach = min(QUERIES, stop - group), False
            for q in steps(group, group + count):
                within_reach |= lengths[q] * shelves.lengths[shelf] * f32(1.0001) >= scores[q, 0]
            if not within_reach:
                continue
            searched, hits, slack = True, splat(0), shelves.lengths[shelf] * f32(2e-6)
            _score_tile(queries, group, count, shelves.tiles[shelf], rough)
            for i in steps(0, count):
                bar = scores[group + i, 0] - lengths[group + i] * slack
                hits += if_less(load(rough, i, 0), bar, 0.0, 1.0) + if_less(load(rough, i, LANES), bar, 0.0, 1.0)
            for q in steps(group, group + count if lane_sum(hits) else group):
                bar = scores[q, 0] - lengths[q] * slack
                for place in steps(0, len(places)):
                    item = places[place]
                    if (
                        rough[q - group, place] >= bar
                        and find(special.items, special.spans[q, 0], special.spans[q, 1], item) < 0
                    ):
                        _offer(scores[q], items[q], _dot(queries, q, shelves.vectors, item), item)
                        bar = scores[q, 0] - lengths[q] * slack
        if not searched:
            break
    for q in steps(first, stop):
        for size in range(scores.shape[1] - 1, 0, -1):
            score, item = scores[q, size], items[q, size]
            scores[q, size], items[q, size] = scores[q, 0], items[q, 0]
            _sink(scores[q], items[q], size, score, item)
