"""SGD whose penalties follow the gradient of the loss on held-out rows (Rendle, 2012)."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.descent import Workspace, gather_targets
from fmkit.kernels.loops import steps
from fmkit.kernels.losses import normaliser, row_losses, slope
from fmkit.kernels.rows import LOOKAHEAD, Batch, Rows, batch_span, gather, span
from fmkit.kernels.special import clip, f32, if_less
from fmkit.kernels.structures import score_row
from fmkit.kernels.tables import Tables
from fmkit.kernels.vector import LANES, load, load_like, prefetch, store

_ROWS_AHEAD = 4


class Adaptation(NamedTuple):
    """The model's one slot of state holds each parameter's latest gradient of the loss."""

    rate: Any  # float32, like loss_scale
    loss_scale: Any
    groups: np.ndarray  # per feature
    penalties: np.ndarray  # heads × groups × (width + 16): λ of each factor, then of w
    rows: Rows  # the held-out data
    targets: np.ndarray
    batch: Batch
    ahead: Tables  # the parameters of one held-out row's features after another step
    numbered: Batch  # that row, with its features numbered from 0


@inline
def _stepped(table: np.ndarray, j: int, column: int, gap: int, theta: Any, penalty: Any, rate: float) -> Any:
    """θ − η(g + 2λθ), with the latest g."""
    return theta - (load_like(theta, table, j, column + gap) + penalty * theta * f32(2)) * rate


@inline
def _slopes(
    loss: int, bounds: Any, target: float, scale: float, scores: np.ndarray, r: int, slopes: np.ndarray
) -> None:
    shared = normaliser(loss, scores, r)
    for head in steps(0, len(scores)):
        slopes[head] = scale * slope(
            loss, clip(scores[head, r], bounds[0], bounds[1]), target, head, len(scores), shared
        )


@inline
def _fetch_row(a: Adaptation, i: int, tables: Tables) -> None:
    start, stop = span(a.rows.main.starts, i)
    prefetch(a.targets, i)
    for p in steps(start, stop):
        j = np.int64(a.rows.main.features[p])
        prefetch(tables.linear, j * tables.linear.shape[2])
        prefetch(a.groups, j)
        for lane in steps(0, tables.factors.shape[2], LANES):
            prefetch(tables.factors, j * tables.factors.shape[2] + lane)


@inline
def _adapt(
    i: np.ndarray,
    structure: Any,
    loss: int,
    bounds: Any,
    tables: Tables,
    space: Workspace,
    a: Adaptation,
    slopes: np.ndarray,
) -> None:
    """λ ← max(0, λ + 2η²·m'·Σ_group θ·∂score'/∂θ') on the held-out row i[0], primes marking the step ahead."""
    gather(a.rows, i, a.batch)
    _fetch_row(a, i[min(_ROWS_AHEAD, len(i) - 1)], tables)
    count, width, last = batch_span(a.batch, 0)[1], structure.lanes(), space.scores.shape[1] - 1
    for head in steps(0, len(slopes)):
        linear, factors, penalties = tables.linear[head], tables.factors[head], a.penalties[head]
        a.ahead.bias[head, 0] = tables.bias[head, 0]
        for p in steps(0, count):
            j, a.numbered.values[p] = a.batch.features[p], a.batch.values[p]
            a.ahead.linear[head, p, 0] = _stepped(linear, j, 0, 1, linear[j, 0], penalties[a.groups[j], width], a.rate)
            for lane in steps(0, width, LANES):
                v = _stepped(
                    factors, j, lane, width, load(factors, j, lane), load(penalties, a.groups[j], lane), a.rate
                )
                store(a.ahead.factors[head], p, lane, v)
        space.scores[head, last] = score_row(structure, a.ahead, head, a.numbered, 0, count, space.memo, head)
    _slopes(loss, bounds, a.targets[i[0]], a.loss_scale, space.scores, last, slopes)
    for head in steps(0, len(slopes)):
        penalties = a.penalties[head]
        for p in steps(0, count):
            j, x = a.batch.features[p], a.batch.values[p]
            gain = f32(2) * a.rate * a.rate * slopes[head] * x
            penalties[a.groups[j], width] += gain * tables.linear[head, j, 0]
            for lane in steps(0, width, LANES):
                rest = structure.backward(p, x, lane, load(a.ahead.factors[head], p, lane), space.memo, head)
                moved = load(penalties, a.groups[j], lane) + rest * load(tables.factors[head], j, lane) * gain
                store(penalties, a.groups[j], lane, moved)
        for p in steps(0, count):
            for lane in steps(0, width + LANES, LANES):
                penalty = load(penalties, a.groups[a.batch.features[p]], lane)
                store(penalties, a.groups[a.batch.features[p]], lane, if_less(penalty, 0.0, 0.0, penalty))


@kernel
def descend_adapting(
    rows: Rows,
    order: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    held_out: np.ndarray,
    structure: Any,
    loss: int,
    bounds: Any,
    tables: Tables,
    space: Workspace,
    a: Adaptation,
    slopes: np.ndarray,
) -> float:
    """θ ← θ − η(g + 2λθ) for each row in `order`, and then a step of λ on its row of `held_out`, if that has any."""
    batch, width, total, done = space.batch, structure.lanes(), 0.0, 0
    while done < len(order):
        count = gather(rows, order[done : done + len(space.targets) - 1], batch)
        gather_targets(targets, weights, order[done : done + count], space)
        for r in steps(0, count):
            start, stop = batch_span(batch, r)
            for head in steps(0, len(slopes)):
                space.scores[head, r] = score_row(structure, tables, head, batch, start, stop, space.memo, head)
            _slopes(loss, bounds, space.targets[r], space.weights[r] * a.loss_scale, space.scores, r, slopes)
            for head in steps(0, len(slopes)):
                linear, factors, penalties, g = (
                    tables.linear[head],
                    tables.factors[head],
                    a.penalties[head],
                    slopes[head],
                )
                tables.bias[head, 0] -= a.rate * g * (tables.bias[head, 2] >= 0)
                for p in steps(start, stop):
                    j, x, ahead = batch.features[p], batch.values[p], batch.features[p + LOOKAHEAD]
                    prefetch(a.groups, ahead)
                    linear[j, 1] = g * x * (linear[j, 2] >= 0)
                    linear[j, 0] = _stepped(linear, j, 0, 1, linear[j, 0], penalties[a.groups[j], width], a.rate)
                    for lane in steps(0, width, LANES):
                        prefetch(factors, ahead * factors.shape[1] + width + lane)
                        v, penalty = load(factors, j, lane), load(penalties, a.groups[j], lane)
                        store(factors, j, width + lane, structure.backward(j, x, lane, v, space.memo, head) * (g * x))
                        store(factors, j, lane, _stepped(factors, j, lane, width, v, penalty, a.rate))
            if len(held_out):
                _adapt(held_out[done + r :], structure, loss, bounds, tables, space, a, slopes)
        row_losses(loss, space.scores, space.targets[:count], space.losses)
        for r in steps(0, count):
            total += space.weights[r] * space.losses[r]
        done += count
    return total
