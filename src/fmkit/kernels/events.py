"""The stochastic step on an event: a query, the item that was chosen, and sampled items that were not.

An item scores Σ_item w·x + <Σ_query v·x, Σ_item v·x>: the FM without the terms that cannot change a ranking.
"""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.losses import LOGISTIC, slope
from fmkit.kernels.randomness import below, subkey
from fmkit.kernels.rows import Batch, Csr, Rows, batch_span, gather, span, value_at
from fmkit.kernels.special import exp, f32, log
from fmkit.kernels.tables import Tables
from fmkit.kernels.vector import LANES, Vector, lane_sum, load, prefetch, splat, store

BPR, WARP, SOFTMAX, SQUARED = range(4)
QUERY, PULL, FIRST_ITEM = range(3)  # rows of the memo: the query's vector, the gradient on it, the items' vectors
TOGETHER, _TRIES = 8, 8
RUN = 16  # events are shuffled in runs, mostly of one query, whose vector then stays in the cache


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
    negative_weights: np.ndarray  # per query, for the squared loss, under which items have no bias


class Scratch(NamedTuple):
    batch: Batch
    memos: np.ndarray  # like `scores` and `counts`, for each of the events that go together
    drawn: np.ndarray  # per event of the batch: the chosen item, then the draws
    scores: np.ndarray
    counts: np.ndarray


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
def _embed(rows: Any, start: int, stop: int, factors: np.ndarray, memo: np.ndarray, slot: int) -> Vector:
    """memo[slot] = Σ v·x over one or more entries. Returns its product with the query's vector, lane by lane."""
    total, j, x = splat(0), rows.features[start], value_at(rows, start)
    for lane in steps(0, memo.shape[1], LANES):
        vector = load(factors, j, lane) * x
        for p in steps(start + 1, stop):
            vector += load(factors, rows.features[p], lane) * value_at(rows, p)
        store(memo, slot, lane, vector)
        total += vector * load(memo, QUERY, lane)
    return total


@inline
def _score_item(items: Csr, item: int, linear: np.ndarray, factors: np.ndarray, memo: np.ndarray, slot: int) -> float:
    (start, stop), bias = span(items.starts, item), f32(0)
    for p in steps(start, stop):
        bias += linear[items.features[p], 0] * value_at(items, p)
    return bias + lane_sum(_embed(items, start, stop, factors, memo, slot))


@inline
def _fetch(factors: np.ndarray, j: int) -> None:
    for column in steps(0, factors.shape[1], LANES):
        prefetch(factors, j * factors.shape[1] + column)


@inline
def _negative(events: Events, row: int, item: Any, key: int) -> int:
    """The drawn item, or another if it was chosen; −1 after a few tries, as for a user who has every item."""
    for tries in steps(0, _TRIES):
        if not _is_chosen(events, row, item):
            return item
        item = events.pool[below(key, tries, len(events.pool))]
    return -1


@inline
def _score(
    events: Events,
    loss: int,
    row: int,
    key: int,
    drawn: np.ndarray,
    tables: Tables,
    memo: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Score the chosen item and the negatives that take part, which move to the front of `drawn`. Returns how many.

    WARP looks for the first with s' > s − 1, and leaves the number of draws that this took in scores[2].
    """
    count = 0
    for n in steps(0, len(drawn)):
        item = _negative(events, row, np.int64(drawn[n]), subkey(key, n)) if n else np.int64(drawn[0])
        if item >= 0:
            drawn[count] = item
            scores[count] = _score_item(
                events.items, drawn[count], tables.linear[0], tables.factors[0], memo, FIRST_ITEM + count
            )
            if loss != WARP or n == 0:
                count += 1
            elif scores[1] > scores[0] - 1:
                scores[2] = n
                return 2
    return count


@inline
def _slopes(events: Events, loss: int, query: int, drawn: np.ndarray, count: int, scores: np.ndarray) -> float:
    """Replace the scores with ∂loss/∂s, and return the loss.

    BPR: ln(1 + e^{s' − s}). WARP, after n draws from N items: (1 + s' − s)·ln(1 + N/n)/ln(1 + N).
    Softmax: ln Σ e^{s' − ln share'} − (s − ln share), over the chosen item and the draws.
    Squared: (s − 1)² + the query's weight of negatives × the mean of s'², whose slopes are halved.
    """
    if loss == SQUARED:
        pull, cost = events.negative_weights[query] / f32(count - 1), (scores[0] - f32(1)) ** 2
        scores[0] -= f32(1)
        for c in steps(1, count):
            cost += pull * scores[c] * scores[c]
            scores[c] *= pull
        return cost
    margin, size = scores[0] - scores[1], f32(len(events.log_shares))
    if loss == BPR:
        g = slope(LOGISTIC, margin, f32(1), 0, 1, f32(0))
        scores[0], scores[1] = g, -g
        return -log(f32(1) + g + f32(1e-30))
    if loss == WARP:
        g = -log(f32(1) + size / scores[2]) / log(f32(1) + size)
        scores[0], scores[1] = g, -g
        return g * (margin - f32(1))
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
    return cost + log(total)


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


@inline
def _update(
    events: Events,
    rule: Any,
    tables: Tables,
    squares: np.ndarray,
    batch: Batch,
    r: int,
    drawn: np.ndarray,
    weight: float,
    memo: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """All of an event's gradients are taken before any update, so a feature that its items share moves by their sum."""
    linear, factors, items, width = tables.linear[0], tables.factors[0], events.items, memo.shape[1]
    pull_size, query_size, share = splat(0), splat(0), f32(1) / f32(max(width, 1))
    for lane in steps(0, width, LANES):
        pull, vector = (
            load(memo, FIRST_ITEM, lane) * slopes[0] + load(memo, FIRST_ITEM + 1, lane) * slopes[1],
            load(memo, QUERY, lane),
        )
        for c in steps(2, len(drawn)):
            pull += load(memo, FIRST_ITEM + c, lane) * slopes[c]
        store(memo, PULL, lane, pull)
        pull_size, query_size = pull_size + pull * pull, query_size + vector * vector
    (start, stop), size = batch_span(batch, r), lane_sum(pull_size) * share
    for p in steps(start, stop):
        j = batch.features[p]
        _move(rule, squares, factors, j, weight * batch.values[p], memo, PULL, size, linear[j, 2])
        for lane in steps(0, width if len(events.mask_of) else 0, LANES):
            store(factors, j, lane, load(factors, j, lane) * load(events.masks, events.mask_of[j], lane))
    size = (f32(1) + lane_sum(query_size)) * share
    for c in steps(0, len(drawn)):
        start, stop = span(items.starts, drawn[c])
        for p in steps(start, stop):
            j, g = items.features[p], weight * slopes[c] * value_at(items, p)
            step = _move(rule, squares, factors, j, g, memo, QUERY, size, linear[j, 2])
            if len(events.mask_of) == 0 and len(events.negative_weights) == 0:
                step.update(linear, j, 0, 0, linear[j, 0], g + linear[j, 1] * linear[j, 0])


@kernel
def interleave(runs: np.ndarray, order: np.ndarray, wanted: np.ndarray, out: np.ndarray) -> int:
    """Write the events of runs[order] whose item is `wanted` to 3 × events. Returns how much of that is in use.

    The events that go together come from different runs. Gaps are events of weight 0.
    """
    count, block = 0, TOGETHER * RUN
    for at in steps(0, len(order)):
        for line in steps(0, 3 * RUN + 1, LANES):
            prefetch(runs, 3 * RUN * np.int64(order[min(at + 8, len(order) - 1)]) + line)
        for event in runs[order[at]]:
            place = _interleaved(count)
            out[0, place], out[1, place], out[2, place] = event[0], event[1], event[2]
            count += wanted[event[1]]
    for gap in steps(count, -(-count // block) * block):
        out[0, _interleaved(gap)] = out[1, _interleaved(gap)] = out[2, _interleaved(gap)] = 0
    return -(-count // block) * block


@inline
def _interleaved(event: int) -> int:
    return ((event & -(TOGETHER * RUN)) + (event & RUN - 1) * TOGETHER + (event // RUN & TOGETHER - 1)) & 0xFFFFFFFFFFFF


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

    A few events go through each stage together, since one alone leaves the processor waiting for its own results.
    """
    batch, memos, drawn, scores, counts = space
    factors, items, draws, total, done = tables.factors[0], events.items, drawn.shape[1], 0.0, 0
    while done < len(queries):
        count = gather(events.queries, queries[done:], batch)
        for r in steps(0, count):
            drawn[r, 0] = chosen[done + r]
            for n in steps(1, draws):
                drawn[r, n] = events.pool[below(key, (done + r) * draws + n, len(events.pool))]
        for first in steps(0, count, TOGETHER):
            last = min(first + TOGETHER, count)
            for r in steps(first, last):
                (start, stop), memo, ahead = batch_span(batch, r), memos[r - first], min(r + TOGETHER, count - 1)
                _fetch(factors, batch.features[batch.starts[ahead]])
                for n in steps(0, draws):
                    prefetch(events.marks, _mark(events, events.owners[queries[done + ahead]], drawn[ahead, n]) >> 3)
                    if n < 2 or loss >= SOFTMAX:
                        _fetch(factors, items.features[items.starts[drawn[ahead, n]]])
                _embed(batch, start, stop, factors, memo, QUERY)
                row = events.owners[queries[done + r]]
                counts[r - first] = _score(
                    events, loss, row, key + 1 + done + r, drawn[r], tables, memo, scores[r - first]
                )
            for r in steps(first, last):
                if counts[r - first] > 1:
                    cost = _slopes(events, loss, queries[done + r], drawn[r], counts[r - first], scores[r - first])
                    total += weights[done + r] * cost
            for r in steps(first, last):
                if counts[r - first] > 1 and weights[done + r]:
                    taking_part, weight = drawn[r, : counts[r - first]], weights[done + r]
                    _update(
                        events,
                        rule,
                        tables,
                        squares,
                        batch,
                        r,
                        taking_part,
                        weight,
                        memos[r - first],
                        scores[r - first],
                    )
        done += count
    return total
