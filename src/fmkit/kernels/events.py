"""The stochastic step on an event: a query, the item that was chosen, and sampled items that were not.

An item scores Σ_item w·x + <Σ_query v·x, Σ_item v·x>: the FM without the terms that cannot change a ranking.
"""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.losses import LOGISTIC, slope
from fmkit.kernels.randomness import below
from fmkit.kernels.rows import Batch, Csr, Rows, batch_span, gather, span, value_at
from fmkit.kernels.special import exp, f32, log
from fmkit.kernels.tables import Tables
from fmkit.kernels.vector import LANES, lane_sum, load, prefetch, splat, store

BPR, WARP, SOFTMAX = range(3)
QUERY, PULL, FIRST_ITEM = range(3)  # rows of the memo: the query's vector, the gradient on it, the items' vectors
_AHEAD, _TRIES = 4, 8


class Events(NamedTuple):
    queries: Rows
    items: Csr
    pool: np.ndarray  # negatives are drawn evenly from this list of items
    log_shares: np.ndarray  # per item, the log of its share of the pool
    owners: np.ndarray  # per query, its row of `chosen`
    chosen: Csr  # sorted items that are no negatives
    marks: np.ndarray  # 2^n bits, set at least for each (row, item) of `chosen`
    masks: np.ndarray  # per mask, 1 in the lanes that a query feature may use
    mask_of: np.ndarray  # per query feature; empty if all lanes are free and items have a bias


class Scratch(NamedTuple):
    batch: Batch
    memo: np.ndarray
    drawn: np.ndarray  # per event of the batch: the chosen item, then the draws
    scores: np.ndarray  # per item of one event


@inline
def _mark(events: Events, row: int, item: int) -> Any:
    return (np.int64(row) * (len(events.log_shares) | 1) + item) & (8 * len(events.marks) - 1)


@kernel
def set_marks(events: Events) -> None:
    for row in range(len(events.chosen.starts) - 1):
        start, stop = span(events.chosen.starts, row)
        for p in steps(start, stop):
            bit = _mark(events, row, events.chosen.features[p])
            events.marks[bit >> 3] |= 1 << (bit & 7)


@inline
def find(keys: np.ndarray, start: int, stop: int, key: int) -> int:
    """The position of `key` in the sorted keys[start:stop], or −1."""
    count = stop - start
    while count > 1:
        start += (count >> 1) * (keys[start + (count >> 1)] <= key)
        count -= count >> 1
    return start if count and keys[start] == key else -1


@inline
def _is_chosen(events: Events, row: int, item: int) -> bool:
    bit = _mark(events, row, item)
    if not events.marks[bit >> 3] >> (bit & 7) & 1:
        return False
    if (len(events.chosen.starts) - 1) * (len(events.log_shares) | 1) <= 8 * len(events.marks):
        return True
    start, stop = span(events.chosen.starts, row)
    return find(events.chosen.features, start, stop, item) >= 0


@inline
def _score_item(items: Csr, item: int, linear: np.ndarray, factors: np.ndarray, memo: np.ndarray, slot: int) -> float:
    (start, stop), bias, total = span(items.starts, item), f32(0), splat(0)
    for p in steps(start, stop):
        bias += linear[items.features[p], 0] * value_at(items, p)
    for lane in steps(0, memo.shape[1], LANES):
        vector = splat(0)
        for p in steps(start, stop):
            vector += load(factors, items.features[p], lane) * value_at(items, p)
        store(memo, slot, lane, vector)
        total += vector * load(memo, QUERY, lane)
    return bias + lane_sum(total)


@inline
def _fetch(factors: np.ndarray, j: int) -> None:
    for column in steps(0, factors.shape[1], LANES):
        prefetch(factors, j * factors.shape[1] + column)


@inline
def _slopes(
    events: Events, loss: int, row: int, key: int, drawn: np.ndarray, tables: Tables, space: Scratch
) -> tuple[int, float]:
    """Score the chosen item and negatives. Returns how many take part and the loss, and leaves ∂loss/∂s in `scores`.

    BPR: ln(1 + e^{s' − s}). WARP: the first of n draws with s' > s − 1 costs (1 + s' − s)·ln(1 + N/n)/ln(1 + N).
    Softmax: ln Σ e^{s' − ln share'} − (s − ln share), over the chosen item and the draws.
    """
    scores, count = space.scores, 0
    for n in steps(0, len(drawn)):
        item, tries = drawn[n], 0
        while n and tries < _TRIES and _is_chosen(events, row, item):  # bounded, for a user who has every item
            item, tries = events.pool[below(key, n * _TRIES + tries, len(events.pool))], tries + 1
        if tries == _TRIES:
            continue
        drawn[count] = item
        scores[count] = _score_item(
            events.items, item, tables.linear[0], tables.factors[0], space.memo, FIRST_ITEM + count
        )
        if n == 0 or loss == SOFTMAX:
            count += 1
        elif loss == BPR or scores[1] > scores[0] - 1:
            margin, size = scores[0] - scores[1], f32(len(events.log_shares))
            g = (
                slope(LOGISTIC, margin, f32(1), 0, 1, f32(0))
                if loss == BPR
                else -log(f32(1) + size / f32(n)) / log(f32(1) + size)
            )
            scores[0], scores[1] = g, -g
            return 2, -log(max(f32(1) + g, f32(1e-30))) if loss == BPR else g * (margin - f32(1))
    if count == 1:
        return 0, f32(0)
    top, total = f32(-1e30), f32(0)
    for c in steps(0, count):
        scores[c] -= events.log_shares[drawn[c]]
        top = max(top, scores[c])
    cost = top - scores[0]
    for c in steps(0, count):
        scores[c] = exp(scores[c] - top)
        total += scores[c]
    for c in steps(0, count):
        scores[c] = scores[c] / total - f32(c == 0)
    return count, cost + log(total)


@inline
def _move(
    rule: Any,
    squares: np.ndarray,
    factors: np.ndarray,
    j: int,
    g: float,
    memo: np.ndarray,
    slot: int,
    size: float,
    penalty: float,
) -> Any:
    """Move v_j along g·memo[slot] + λv, `size` being the mean square of memo[slot]. Returns the step's rule."""
    step = rule.for_row(squares, j, g * g * size)
    for lane in steps(0, memo.shape[1], LANES):
        v = load(factors, j, lane)
        step.update(factors, j, lane, 0, v, load(memo, slot, lane) * g + v * penalty)
    return step


@kernel
def descend_events(
    events: Events,
    queries: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    loss: int,
    key: int,
    rule: Any,
    tables: Tables,
    squares: np.ndarray,
    space: Scratch,
) -> float:
    """One step on each (query, chosen item, weight). Returns Σ weight·loss.

    All of an event's gradients are taken before any update, so a feature that its items share moves by their sum.
    """
    batch, memo, drawn, items = space.batch, space.memo, space.drawn, events.items
    linear, factors, width, draws = tables.linear[0], tables.factors[0], memo.shape[1], space.drawn.shape[1]
    total, done, share = 0.0, 0, f32(1 / max(width, 1))
    while done < len(queries):
        count = gather(events.queries, queries[done:], batch)
        for r in steps(0, count):
            drawn[r, 0] = chosen[done + r]
            for n in steps(1, draws):
                drawn[r, n] = events.pool[below(key, (done + r) * draws + n, len(events.pool))]
        for r in steps(0, count):
            ahead = min(r + _AHEAD, count - 1)
            _fetch(factors, batch.features[batch.starts[ahead]])
            for n in steps(0, draws):
                prefetch(events.marks, _mark(events, events.owners[queries[done + ahead]], drawn[ahead, n]) >> 3)
                if n < 2 or loss == SOFTMAX:
                    _fetch(factors, items.features[items.starts[drawn[ahead, n]]])
            start, stop = batch_span(batch, r)
            for lane in steps(0, width, LANES):
                vector = splat(0)
                for p in steps(start, stop):
                    vector += load(factors, batch.features[p], lane) * batch.values[p]
                store(memo, QUERY, lane, vector)
            row, weight = events.owners[queries[done + r]], weights[done + r]
            taking_part, cost = _slopes(events, loss, row, key + 1 + done + r, drawn[r], tables, space)
            total += weight * cost
            if taking_part == 0 or weight == 0:
                continue

            pull_size, query_size = splat(0), splat(0)
            for lane in steps(0, width, LANES):
                pull, vector = splat(0), load(memo, QUERY, lane)
                for c in steps(0, taking_part):
                    pull += load(memo, FIRST_ITEM + c, lane) * space.scores[c]
                store(memo, PULL, lane, pull)
                pull_size, query_size = pull_size + pull * pull, query_size + vector * vector
            size = lane_sum(pull_size) * share
            for p in steps(start, stop):
                j = batch.features[p]
                _move(rule, squares, factors, j, weight * batch.values[p], memo, PULL, size, linear[j, 2])
                for lane in steps(0, width if len(events.mask_of) else 0, LANES):
                    store(factors, j, lane, load(factors, j, lane) * load(events.masks, events.mask_of[j], lane))
            size = (f32(1) + lane_sum(query_size)) * share
            for c in steps(0, taking_part):
                first, last = span(items.starts, drawn[r, c])
                for p in steps(first, last):
                    j, g = items.features[p], weight * space.scores[c] * value_at(items, p)
                    step = _move(rule, squares, factors, j, g, memo, QUERY, size, linear[j, 2])
                    if len(events.mask_of) == 0:
                        step.update(linear, j, 0, 0, linear[j, 0], g + linear[j, 1] * linear[j, 0])
        done += count
    return total
