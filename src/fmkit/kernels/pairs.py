"""The stochastic step on a pair of rows, of which the first should score higher."""

from typing import Any

import numpy as np

from fmkit.kernels.compilation import kernel
from fmkit.kernels.descent import Workspace
from fmkit.kernels.loops import steps
from fmkit.kernels.losses import row_losses, slope
from fmkit.kernels.pending import Pending, add_gradient, apply_pending
from fmkit.kernels.rows import Rows, batch_span, gather
from fmkit.kernels.special import f32
from fmkit.kernels.tables import Tables


@kernel
def descend_pairs(
    rows: Rows,
    pairs: np.ndarray,
    weights: np.ndarray,
    structure: Any,
    loss: int,
    rule: Any,
    tables: Tables,
    space: Workspace,
    pending: Pending,
) -> float:
    """The loss of class 1 on score(pairs[2k]) − score(pairs[2k + 1]), for each k. Returns Σ weight·loss."""
    batch, linear, factors, total, done = space.batch, tables.linear[0], tables.factors[0], 0.0, 0
    space.targets[:] = 1
    while 2 * done < len(pairs):
        count = gather(rows, pairs[2 * done :], batch) // 2
        for k in steps(0, count):
            margin, entries = f32(0), 0
            for side in steps(0, 2):
                start, stop = batch_span(batch, 2 * k + side)
                margin += f32(1 - 2 * side) * structure.forward(linear, factors, batch, start, stop, space.memo, side)
            space.scores[0, k], g = margin, weights[done + k] * slope(loss, margin, f32(1), 0, 1, f32(0))
            for side in steps(0, 2):
                start, stop = batch_span(batch, 2 * k + side)
                for p in steps(start, stop):
                    j, x = batch.features[p], batch.values[p]
                    entries = add_gradient(
                        structure, factors, j, x, space.memo, side, -g if side else g, pending, entries
                    )
            apply_pending(rule, linear, factors, pending, entries)
        row_losses(loss, space.scores, space.targets[:count], space.losses)
        for k in steps(0, count):
            total += weights[done + k] * space.losses[k]
        done += count
    return total
