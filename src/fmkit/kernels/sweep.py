"""A feature-major sweep for MCMC and ALS: gather a feature's rows once, solve all its parameters, scatter once."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.atomics import CLAIMED, DONE, await_done, increment
from fmkit.kernels.compilation import inline, kernel, routine
from fmkit.kernels.conditional import (
    BATCH,
    MEAN,
    ORIGIN,
    PRECISION,
    RESIDUAL,
    STEP,
    THETA,
    System,
    add_outer_products,
    clear,
    solve_few_rows,
    solve_gram,
)
from fmkit.kernels.loops import steps
from fmkit.kernels.randomness import subkey
from fmkit.kernels.rows import copy_values, span
from fmkit.kernels.special import f32, sqrt
from fmkit.kernels.vector import LANES, lane_sum, load, prefetch, splat, store

# A task is (kind, first column, stop column or first entry, stop entry, slot, tasks that must be done first).
# Small features are updated whole. A large one is gathered in parts, solved, and scattered in parts.
WHOLE, GATHER, SOLVE, SCATTER = range(4)
# Rows of `System.entries`: the weighted x, and the plain x or else the weighted x times its partner's value.
_X, _OTHER = RESIDUAL + 1, RESIDUAL + 2


class Columns(NamedTuple):
    """The data by feature, in the order of the sweep. Per-entry arrays end in 2·BATCH spare entries."""

    features: np.ndarray  # per column
    starts: np.ndarray
    rows: np.ndarray  # per entry
    values: np.ndarray  # per entry; empty when all are 1
    # Where no row has more than two entries, q − x·v is simply the other entry's term, so no q is kept.
    partners: np.ndarray  # per entry; empty otherwise
    partner_values: np.ndarray


class Caches(NamedTuple):
    """Per training row."""

    sums: np.ndarray  # the forward pass's memo: q
    residuals: np.ndarray  # target − score; with partners, target − bias
    root_weights: np.ndarray  # empty when all are 1


class Prior(NamedTuple):
    """Tables are laid out as in conditional.py."""

    groups: np.ndarray  # per feature
    precision: np.ndarray  # per group, over α
    mean: np.ndarray  # per group
    strength: np.ndarray  # per feature, a multiplier of its factors' precision; empty when all are 1
    pivots: np.ndarray  # the columns that hold parameters, w's first
    real: np.ndarray  # one row, with 1 in those columns
    few: int  # features with at most this many rows need no Gram matrix
    sigma: Any  # float32: 1/√α, or 0 for ALS
    key: int
    relaxation: Any = np.float32(1)  # ω


@kernel
def group_moments(
    features: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    linear: np.ndarray,
    factors: np.ndarray,
    moments: np.ndarray,
) -> None:
    """moments[g, 0] = Σ weight·θ and moments[g, 1] = Σ weight·θ² over the group's listed features."""
    width = moments.shape[2] - LANES
    for j in features:
        sums, squares, v, weight = moments[groups[j], 0], moments[groups[j], 1], factors[j], _value(weights, j)
        for f in range(width):
            sums[f] += weight * v[f]
            squares[f] += weight * v[f] * v[f]
        sums[width] += weight * linear[j, 0]
        squares[width] += weight * linear[j, 0] * linear[j, 0]


@kernel
def copy_group_rows(
    features: np.ndarray, groups: np.ndarray, table: np.ndarray, linear: np.ndarray, factors: np.ndarray
) -> None:
    """Give each listed feature its group's row of `table`."""
    width = table.shape[1] - LANES
    for j in features:
        for lane in steps(0, width, LANES):
            store(factors, j, lane, load(table, groups[j], lane))
        linear[j, 0] = table[groups[j], width]


@inline
def _value(values: np.ndarray, p: int) -> float:
    return values[p] if len(values) else f32(1)


@inline
def _gather_batch(
    columns: Columns,
    j: int,
    start: int,
    count: int,
    structure: Any,
    linear: np.ndarray,
    factors: np.ndarray,
    caches: Caches,
    system: System,
) -> None:
    """The weighted regressors h = x·(q − x·v, 1) of `count` rows. Adds Σ h·x and Σ h·residual to the Gram matrix."""
    h, gram, entries, width = system.regressors, system.gram, system.entries, structure.lanes()
    rows, partners, paired = columns.rows[start:], columns.partners[start:], len(columns.partners) > 0
    for k in steps(0, BATCH, LANES):  # past `count`, x is 0
        copy_values(columns.values, start + k, count - k, entries[_X], k)
        copy_values(columns.partner_values if paired else columns.values, start + k, count - k, entries[_OTHER], k)
    if paired:
        for k in steps(0, count):
            prefetch(caches.residuals, rows[k + BATCH])
            entries[RESIDUAL, k] = caches.residuals[rows[k]] - entries[_OTHER, k] * linear[partners[k], 0]
    else:
        for k in steps(0, count):
            prefetch(caches.residuals, rows[k + BATCH])
            entries[RESIDUAL, k] = caches.residuals[rows[k]]
    if len(caches.root_weights):
        for k in steps(0, count):
            entries[RESIDUAL, k] *= caches.root_weights[rows[k]]
            entries[_X, k] *= caches.root_weights[rows[k]]
    own, cross = splat(0), splat(0)
    for k in steps(0, BATCH, LANES):
        x = load(entries, _X, k)
        own, cross = own + x * x, cross + x * load(entries, RESIDUAL, k)
        if paired:
            store(entries, _OTHER, k, x * load(entries, _OTHER, k))
    gram[width, width] += lane_sum(own)
    gram[width + 1, width] += lane_sum(cross)
    for lane in steps(0, width, LANES):
        v, with_x, with_residual = load(factors, j, lane), splat(0), splat(0)
        for k in steps(0, count):
            if paired:
                prefetch(factors, partners[k + BATCH] * width + lane)
                regressor = load(factors, partners[k], lane) * entries[_OTHER, k]
            else:
                structure.prefetch_memo(caches.sums, rows[k + BATCH], lane)
                regressor = structure.backward(j, entries[_OTHER, k], lane, v, caches.sums, rows[k]) * entries[_X, k]
            store(h, k, lane, regressor)
            with_x += regressor * entries[_X, k]
            with_residual += regressor * entries[RESIDUAL, k]
        store(gram, width, lane, load(gram, width, lane) + with_x)
        store(gram, width + 1, lane, load(gram, width + 1, lane) + with_residual)


@routine
def _gather(
    columns: Columns,
    j: int,
    start: int,
    stop: int,
    structure: Any,
    linear: np.ndarray,
    factors: np.ndarray,
    caches: Caches,
    system: System,
    rank: int,
) -> None:
    """Add the entries [start, stop) to the Gram matrix, whose first `rank` rows are wanted."""
    for first in steps(start, stop, BATCH):
        count = min(BATCH, stop - first)
        _gather_batch(columns, j, first, count, structure, linear, factors, caches, system)
        for lane in steps(0, structure.lanes(), LANES):
            for row in steps(0, min(lane + LANES, rank), 8):
                add_outer_products(system.regressors, count, row, lane, system.gram)


@routine
def solve_feature(
    j: int, few: int, paired: bool, first: int, linear: np.ndarray, factors: np.ndarray, prior: Prior, system: System
) -> None:
    """Update feature j from its Gram matrix, or from its `few` regressors if that is not 0.

    The system holds w and the factors from lane `first`. By Adler's over-relaxation, θ + ω(θ' − θ) keeps a
    Gaussian if θ' is drawn with (2 − ω)/ω times its variance.
    """
    vectors, group, width = system.vectors, prior.groups[j], len(system.gram) - 2
    for lane in steps(0, width + LANES, LANES):
        column = first + lane if lane < width else factors.shape[1]
        theta = load(factors, j, column) if lane < width else load(prior.real, 0, column) * linear[j, 0]
        strength = _value(prior.strength, j) if lane < width else f32(1)
        store(vectors, THETA, lane, theta)
        store(vectors, ORIGIN, lane, splat(0) if paired else theta)
        store(vectors, PRECISION, lane, load(prior.precision, group, column) * strength)
        store(vectors, MEAN, lane, load(prior.mean, group, column))
    key, sigma = subkey(prior.key + first, j), prior.sigma * sqrt((f32(2) - prior.relaxation) / prior.relaxation)
    if few:
        for k in steps(0, few):
            store(system.regressors, k, width, load(prior.real, 0, width) * system.entries[_X, k])
        solve_few_rows(system, few, prior.real, key, sigma)
    else:
        solve_gram(system, prior.pivots, key, sigma)
    for lane in steps(0, width + LANES, LANES):
        step, origin = load(vectors, STEP, lane), load(vectors, ORIGIN, lane)
        step += (step + origin - load(vectors, THETA, lane)) * (prior.relaxation - f32(1))
        store(vectors, STEP, lane, step)
        if lane < width:
            store(factors, j, first + lane, origin + step)
    linear[j, 0] = vectors[ORIGIN, width] + vectors[STEP, width]


@routine
def scatter(
    columns: Columns,
    j: int,
    start: int,
    stop: int,
    structure: Any,
    factors: np.ndarray,
    change: np.ndarray,
    slot: int,
    caches: Caches,
) -> None:
    """After θ_j has moved by Δ = change[slot]: q += x·Δv and residual −= x·(Δw + (q − x·v)·Δv)."""
    width = structure.lanes()
    for p in steps(start, stop):
        i, x, ahead = columns.rows[p], _value(columns.values, p), columns.rows[p + BATCH]
        prefetch(caches.residuals, ahead)
        moved = splat(0)
        for lane in steps(0, width, LANES):
            structure.prefetch_memo(caches.sums, ahead, lane)
            delta = load(change, slot, lane)
            moved += structure.revise(x, lane, load(factors, j, lane), delta, caches.sums, i) * delta
        caches.residuals[i] -= x * (change[slot, width] + lane_sum(moved))


@kernel
def run_tasks(
    tasks: np.ndarray,
    queue: np.ndarray,
    task: int,
    columns: Columns,
    structure: Any,
    linear: np.ndarray,
    factors: np.ndarray,
    caches: Caches,
    prior: Prior,
    partials: np.ndarray,
    system: System,
) -> int:
    """Work through the queue, resuming `task` unless it is −1. Returns −1 at the end, or a task that must wait."""
    paired, rank = len(columns.partners) > 0, prior.pivots[-1] + 1 if len(prior.pivots) > 1 else 0
    while True:
        task = increment(queue, CLAIMED) if task < 0 else task
        if task >= len(tasks):
            return -1
        kind, first, second, third, slot, after = (
            tasks[task, 0],
            tasks[task, 1],
            tasks[task, 2],
            tasks[task, 3],
            tasks[task, 4],
            tasks[task, 5],
        )
        if not await_done(queue, after):
            return task
        for c in steps(first, second if kind == WHOLE else first + 1):
            j = columns.features[c]
            prefetch(factors, columns.features[min(c + 4, len(columns.features) - 1)] * factors.shape[1])
            start, stop = span(columns.starts, c) if kind == WHOLE else (second, third)
            few = stop - start if kind == WHOLE and stop - start <= prior.few else 0
            if not few and kind != SCATTER:
                clear(system.gram)
            if kind in (WHOLE, GATHER):
                _gather(columns, j, start, stop, structure, linear, factors, caches, system, 0 if few else rank)
            if kind == GATHER:
                clear(partials[slot])
                _add_table(partials[slot], system.gram)
            if kind == SOLVE:  # the parts are added in a fixed order, whichever threads made them
                for part in steps(slot, slot + third):
                    _add_table(system.gram, partials[part])
            if kind in (WHOLE, SOLVE):
                solve_feature(j, few, paired, 0, linear, factors, prior, system)
            if kind == SOLVE:
                clear(partials[slot, :1])
                _add_table(partials[slot, :1], system.vectors[STEP:])
            if kind == SCATTER or (kind == WHOLE and third):
                change = system.vectors[STEP:] if kind == WHOLE else partials[slot]
                scatter(columns, j, start, stop, structure, factors, change, 0, caches)
        increment(queue, DONE)
        task = -1


@routine
def _add_table(target: np.ndarray, source: np.ndarray) -> None:
    for row in steps(0, len(target)):
        for lane in steps(0, target.shape[1], LANES):
            store(target, row, lane, load(target, row, lane) + load(source, row, lane))
