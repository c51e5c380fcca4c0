"""The sweep over a relation block (Rendle, 2013), at a cost that follows the block's size.

A block row b acts on the data like one feature with vector q_b and weight y_b. For 16 factors at a time, the rows
that use b are reduced to their weight n, the mean c of r = q − q_b, the centred Σ rrᵀ = S, E = Σe and F = Σe·(r − c).
Those give the exact likelihood of any change to b, so the block's features are updated without the rows.
"""

from typing import NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.conditional import BATCH, add_outer_products, clear
from fmkit.kernels.loops import steps
from fmkit.kernels.randomness import subkey, uniform
from fmkit.kernels.rows import span
from fmkit.kernels.special import f32, normal_quantile, sqrt
from fmkit.kernels.sweep import Caches, Columns, Prior
from fmkit.kernels.vector import LANES, lane_sum, load, prefetch, splat, store

# A block row's summary is 16 columns wide: S, then these rows. SCALARS holds n, E, and E as it was at the gather.
CENTRE, SLOPE, MOVE, SCALARS, SUMMARY_ROWS = range(LANES, LANES + 5)
# While one factor is swept, each block row has u = q_b + c, E, n, S_ff and K = F + S_ff·u, which does not change.
_U, _E, _N, _S, _K, ACTIVE_COLUMNS = 0, 1, 2, 3, 4, 8


class Relation(NamedTuple):
    users: Columns  # a column per block row in use: the training rows that point to it
    features: Columns  # a column per feature of the block; `rows` counts the block rows in use
    summaries: np.ndarray
    active: np.ndarray


@kernel
def summarise(
    relation: Relation, first: int, stop: int, lane: int, factors: np.ndarray, caches: Caches, h: np.ndarray
) -> None:
    """The summaries of block rows [first, stop) for the factors from `lane`, or for w alone if there are none."""
    users, sums, weighted = relation.users, caches.sums, len(caches.root_weights) > 0
    for b in steps(first, stop):
        summary = relation.summaries[b]
        clear(summary)
        start, end = span(users.starts, b)
        # Measured from the first row's q, the sums lose nothing when they are centred.
        anchor = load(sums, users.rows[start], lane) if factors.shape[1] else splat(0)
        n, total, mean, slope = 0.0, 0.0, splat(0), splat(0)
        for batch in steps(start, end, BATCH):
            count = min(BATCH, end - batch)
            for k in steps(0, count):
                i, ahead = users.rows[batch + k], users.rows[batch + k + BATCH]
                prefetch(sums, ahead * sums.shape[1] + lane)
                prefetch(caches.residuals, ahead)
                root = caches.root_weights[i] if weighted else f32(1)
                r = (load(sums, i, lane) - anchor) * root if factors.shape[1] else splat(0)
                store(h, k, 0, r)
                n, total = n + root * root, total + root * root * caches.residuals[i]
                mean, slope = mean + r * root, slope + r * (root * caches.residuals[i])
            for row in steps(0, LANES, 8):
                add_outer_products(h, count, row, 0, summary)
        mean /= n
        store(summary, CENTRE, 0, mean)
        for f in steps(0, LANES):
            store(summary, f, 0, load(summary, f, 0) - mean * (summary[CENTRE, f] * n))
        store(summary, CENTRE, 0, mean + anchor)
        store(summary, SLOPE, 0, slope - mean * total)
        summary[SCALARS, 0], summary[SCALARS, 1], summary[SCALARS, 2] = n, total, total


@inline
def _draw(theta: float, squares: float, cross: float, j: int, column: int, prior: Prior) -> float:
    """The change of one parameter, given Σh² and Σh·e."""
    group, is_factor = prior.groups[j], column < prior.real.shape[1] - LANES
    precision = prior.precision[group, column] * (prior.strength[j] if is_factor and len(prior.strength) else f32(1))
    total = squares + precision + f32(1e-12)
    noise = prior.sigma * sqrt(total) * normal_quantile(uniform(subkey(prior.key, j), column))
    return (cross + precision * (prior.mean[group, column] - theta) + noise) / total


@kernel
def sweep_block_weights(relation: Relation, linear: np.ndarray, prior: Prior) -> None:
    """Each w of the block: Σh² = Σ x²n and Σh·e = Σ x·E; a change Δ takes Δ·x·n from E."""
    columns, active, summaries = relation.features, relation.active, relation.summaries
    for b in steps(0, len(active)):
        active[b, _N], active[b, _E] = summaries[b, SCALARS, 0], summaries[b, SCALARS, 1]
    for c in steps(0, len(columns.features)):
        j, (start, stop) = columns.features[c], span(columns.starts, c)
        squares = cross = f32(0)
        for p in steps(start, stop):
            b, x = columns.rows[p], columns.values[p]
            squares += x * x * active[b, _N]
            cross += x * active[b, _E]
        delta = _draw(linear[j, 0], squares, cross, j, prior.real.shape[1] - LANES, prior)
        linear[j, 0] += delta
        for p in steps(start, stop):
            active[columns.rows[p], _E] -= delta * columns.values[p] * active[columns.rows[p], _N]
    for b in steps(0, len(active)):
        summaries[b, SCALARS, 1] = active[b, _E]


@kernel
def sweep_block_factor(relation: Relation, factor: int, factors: np.ndarray, prior: Prior) -> None:
    """One factor of each feature of the block. With a = x·(u − x·v):

    Σh² = Σ (n·a² + x²·S_ff) and Σh·e = Σ (a·E + x·(K − S_ff·u)); a change Δ takes Δ·n·a from E and adds Δ·x to u.
    """
    columns, active, summaries, f = relation.features, relation.active, relation.summaries, factor % LANES
    for b in steps(0, len(active)):
        u, spread = summaries[b, CENTRE, f], max(summaries[b, f, f], f32(0))
        active[b, _U], active[b, _S], active[b, _K] = u, spread, summaries[b, SLOPE, f] + spread * u
        active[b, _N], active[b, _E] = summaries[b, SCALARS, 0], summaries[b, SCALARS, 1]
    for c in steps(0, len(columns.features)):
        j, (start, stop) = columns.features[c], span(columns.starts, c)
        v, squares, cross = factors[j, factor], f32(0), f32(0)
        for p in steps(start, stop):
            b, x = columns.rows[p], columns.values[p]
            a = active[b, _U] - x * v
            squares += x * x * (active[b, _N] * a * a + active[b, _S])
            cross += x * (a * active[b, _E] + active[b, _K] - active[b, _S] * active[b, _U])
        delta = _draw(v, squares, cross, j, factor, prior)
        factors[j, factor] += delta
        for p in steps(start, stop):
            b, x = columns.rows[p], columns.values[p]
            active[b, _E] -= delta * x * active[b, _N] * (active[b, _U] - x * v)
            active[b, _U] += delta * x
    for b in steps(0, len(active)):
        summary = summaries[b]
        move = active[b, _U] - summary[CENTRE, f]
        store(summary, SLOPE, 0, load(summary, SLOPE, 0) - load(summary, f, 0) * move)
        summary[MOVE, f], summary[SCALARS, 1] = move, active[b, _E]


@kernel
def spread_changes(relation: Relation, first: int, stop: int, lane: int, factors: np.ndarray, caches: Caches) -> None:
    """Pass each block row's change on to its rows: q += Δq_b and e += ΔE/n − (r − c)·Δq_b."""
    users, sums = relation.users, caches.sums
    for b in steps(first, stop):
        summary = relation.summaries[b]
        move, centre = load(summary, MOVE, 0), load(summary, CENTRE, 0)
        shift = (summary[SCALARS, 1] - summary[SCALARS, 2]) / summary[SCALARS, 0]
        start, end = span(users.starts, b)
        for p in steps(start, end):
            i, ahead = users.rows[p], users.rows[p + BATCH]
            prefetch(sums, ahead * sums.shape[1] + lane)
            prefetch(caches.residuals, ahead)
            caches.residuals[i] += shift
            if factors.shape[1]:
                q = load(sums, i, lane)
                caches.residuals[i] -= lane_sum((q - centre) * move)
                store(sums, i, lane, q + move)
