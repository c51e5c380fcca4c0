"""The stochastic step: forward, loss derivative, backward, update."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.losses import normaliser, row_losses, slope
from fmkit.kernels.rows import LOOKAHEAD, Batch, Rows, batch_span, gather
from fmkit.kernels.special import clip, f32
from fmkit.kernels.structures import score_row
from fmkit.kernels.tables import Tables
from fmkit.kernels.vector import LANES, load


class Workspace(NamedTuple):
    """One thread's scratch space. All but `memo` have an entry for each row of the batch."""

    batch: Batch
    memo: np.ndarray  # heads × what the structure keeps between forward and backward
    scores: np.ndarray  # heads × rows
    targets: np.ndarray
    weights: np.ndarray
    losses: np.ndarray


@inline
def gather_targets(targets: np.ndarray, weights: np.ndarray, rows: np.ndarray, space: Workspace) -> None:
    """In a loop of their own, the cache misses of shuffled rows overlap."""
    for r in steps(0, len(rows)):
        space.targets[r] = targets[rows[r]]
        space.weights[r] = weights[rows[r]] if len(weights) else f32(1)


@inline
def update_row(
    structure: Any,
    rule: Any,
    tables: Tables,
    head: int,
    batch: Batch,
    start: int,
    stop: int,
    memo: np.ndarray,
    g: float,
) -> None:
    """Move each parameter θ of the row along g·∂score/∂θ + λθ, λ being its feature's penalty per occurrence.

    A bias or a w whose penalty is negative is switched off.
    """
    linear, factors, bias = tables.linear[head], tables.factors[head], tables.bias
    width, penalties = structure.lanes(), 1 + rule.slots()
    if bias[head, penalties] >= 0:
        rule.for_bias().update(bias, head, 0, 1, bias[head, 0], g + bias[head, penalties] * bias[head, 0])
    for p in steps(start, stop):
        j, x, ahead = batch.features[p], batch.values[p], batch.features[p + LOOKAHEAD] * factors.shape[1]
        w, linear_penalty, factor_penalty = linear[j, 0], linear[j, penalties], linear[j, penalties + 1]
        if linear_penalty >= 0:
            rule.update(linear, j, 0, 1, w, g * x + linear_penalty * w)
        step = rule.for_factors(linear, j)
        for lane in steps(0, width, LANES):
            rule.prefetch_state(factors, ahead + lane, width)
            v = load(factors, j, lane)
            gradient = structure.backward(j, x, lane, v, memo, head) * (g * x) + v * factor_penalty
            step.update(factors, j, lane, width, v, gradient)


@kernel
def descend(
    rows: Rows,
    order: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    structure: Any,
    loss: int,
    bounds: tuple[float, float],
    rule: Any,
    tables: Tables,
    space: Workspace,
) -> float:
    """One step on each row in `order`. Returns Σ weight·loss, each row scored just before its own step."""
    batch, heads, total, done = space.batch, len(tables.bias), 0.0, 0
    while done < len(order):
        count = gather(rows, order[done:], batch)
        gather_targets(targets, weights, order[done : done + count], space)
        for r in steps(0, count):
            start, stop = batch_span(batch, r)
            for head in steps(0, heads):
                space.scores[head, r] = score_row(structure, tables, head, batch, start, stop, space.memo, head)
            shared = normaliser(loss, space.scores, r)
            for head in steps(0, heads):
                score = clip(space.scores[head, r], bounds[0], bounds[1])
                g = space.weights[r] * slope(loss, score, space.targets[r], head, heads, shared)
                update_row(structure, rule, tables, head, batch, start, stop, space.memo, g)
        row_losses(loss, space.scores, space.targets[:count], space.losses)
        for r in steps(0, count):
            total += space.weights[r] * space.losses[r]
        done += count
    return total
