"""One feature's parameters θ = (v, w) given all others: a small Gaussian, drawn from (MCMC) or maximised (ALS).

The score is linear in θ, with a regressor h per row. The Gaussian has precision α(Σ hhᵀ + Λ), where Λ is the
prior's precision over α. In every table here, columns [0, width) stand for v and column `width` for w.
"""

from typing import NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, routine
from fmkit.kernels.loops import steps
from fmkit.kernels.randomness import normals
from fmkit.kernels.special import f32, rsqrt, sqrt
from fmkit.kernels.vector import LANES, lane_sum, load, splat, store

BATCH = 32  # rows of regressors at a time
# The rows of `System.vectors`.
THETA, ORIGIN, PRECISION, MEAN, STEP, NOISE, MORE_NOISE, PIVOT, REDUCED, VECTORS = range(10)
RESIDUAL = 0  # a row of `System.entries`
# Rounding can leave Σ hhᵀ slightly indefinite. A pull of this relative size towards the current value prevents
# that and moves no fixed point; under sampling it is an auxiliary variable, so the draw stays exact.
_DAMPING = 2e-5


class System(NamedTuple):
    """One thread's scratch space, all `width` + 16 columns wide."""

    regressors: np.ndarray  # BATCH rows of h, weighted
    gram: np.ndarray  # rows [0, width): the upper triangle of Σ hhᵀ for v; row `width`: for w; then Σ h·residual
    gains: np.ndarray  # BATCH rows
    vectors: np.ndarray
    entries: np.ndarray  # 3 × BATCH: the rows' weighted residuals, and two more scalars of the caller's


@routine
def clear(table: np.ndarray) -> None:
    for row in steps(0, len(table)):
        for lane in steps(0, table.shape[1], LANES):
            store(table, row, lane, splat(0))


@inline
def add_outer_products(h: np.ndarray, count: int, row: int, lane: int, gram: np.ndarray) -> None:
    """gram[row + i, lane:lane + 16] += Σ_k h[k, row + i]·h[k, lane:lane + 16] for eight i, held in registers."""
    a0 = a1 = a2 = a3 = a4 = a5 = a6 = a7 = splat(0)
    for k in steps(0, count):
        vector = load(h, k, lane)
        a0 += vector * h[k, row]
        a1 += vector * h[k, row + 1]
        a2 += vector * h[k, row + 2]
        a3 += vector * h[k, row + 3]
        a4 += vector * h[k, row + 4]
        a5 += vector * h[k, row + 5]
        a6 += vector * h[k, row + 6]
        a7 += vector * h[k, row + 7]
    for i, total in enumerate((a0, a1, a2, a3, a4, a5, a6, a7)):
        store(gram, row + i, lane, load(gram, row + i, lane) + total)


@inline
def _draw_noise(vectors: np.ndarray, row: int, key: int, sigma: float) -> None:
    for lane in steps(0, vectors.shape[1], LANES):
        store(vectors, row, lane, normals(key, row * vectors.shape[1] + lane) * sigma if sigma else splat(0))


@routine
def solve_gram(system: System, pivots: np.ndarray, key: int, sigma: float) -> None:
    """STEP = θ' − ORIGIN, from (Σ hhᵀ + Λ)·STEP = Σ h·residual + Λ(μ − ORIGIN), plus noise of that precision.

    By an LDLᵀ factorisation in the order of `pivots`: w, then the lanes that hold factors. σ = 1/√α, or 0 for ALS.
    """
    gram, vectors = system.gram, system.vectors
    width = len(gram) - 2
    _draw_noise(vectors, NOISE, key, sigma)
    _draw_noise(vectors, MORE_NOISE, key, sigma)
    for n in steps(0, len(pivots)):
        p = pivots[n]
        pull, prior, origin = f32(_DAMPING) * gram[p, p] + f32(1e-12), vectors[PRECISION, p], vectors[ORIGIN, p]
        gram[p, p] += prior + pull
        gram[width + 1, p] += prior * (vectors[MEAN, p] - origin) + pull * (vectors[THETA, p] - origin)
        gram[width + 1, p] += sqrt(pull) * vectors[MORE_NOISE, p]
        vectors[PIVOT, p], vectors[STEP, p] = prior + pull, 0
    for n in steps(0, len(pivots)):
        p = pivots[n]
        pivot = max(gram[p, p], vectors[PIVOT, p])
        inverse, right = f32(1) / pivot, gram[width + 1, p]
        vectors[PIVOT, p], vectors[REDUCED, p] = inverse, right + sqrt(pivot) * vectors[NOISE, p]
        for lane in steps(p & -LANES if n else 0, width, LANES):
            scaled = load(gram, p, lane) * inverse
            store(gram, width + 1, lane, load(gram, width + 1, lane) - scaled * right)
            for i in steps(p + 1 if n else 0, min(lane + LANES, pivots[-1] + 1)):
                store(gram, i, lane, load(gram, i, lane) - scaled * gram[p, i])
    for back in steps(0, len(pivots)):
        p = pivots[len(pivots) - 1 - back]
        known = splat(0)
        for lane in steps(p & -LANES if p < width else 0, width, LANES):
            known += load(gram, p, lane) * load(vectors, STEP, lane)
        vectors[STEP, p] = (vectors[REDUCED, p] - lane_sum(known)) * vectors[PIVOT, p]


@inline
def _dot(left: np.ndarray, i: int, right: np.ndarray, j: int) -> float:
    total = splat(0)
    for lane in steps(0, left.shape[1], LANES):
        total += load(left, i, lane) * load(right, j, lane)
    return lane_sum(total)


@inline
def _add_scaled(target: np.ndarray, i: int, source: np.ndarray, j: int, factor: float) -> None:
    for lane in steps(0, target.shape[1], LANES):
        store(target, i, lane, load(target, i, lane) + load(source, j, lane) * factor)


@routine
def solve_few_rows(system: System, count: int, real: np.ndarray, key: int, sigma: float) -> None:
    """The same STEP in O(count²·rank), for up to 15 rows: draw from the prior, then correct for one row at a time.

    With P the covariance so far, a row moves the draw by P·h·(residual + noise − h·STEP)/(1 + h·P·h).
    `real` is 1 in the lanes that hold a parameter.
    """
    h, gains, vectors = system.regressors, system.gains, system.vectors
    width = h.shape[1] - LANES
    _draw_noise(vectors, NOISE, key, sigma)
    for lane in steps(0, h.shape[1], LANES):
        deviation = rsqrt(load(vectors, PRECISION, lane) + 1e-12) * load(real, 0, lane)
        store(vectors, PIVOT, lane, deviation * deviation)
        prior = load(vectors, MEAN, lane) + deviation * load(vectors, NOISE, lane)
        store(vectors, STEP, lane, prior - load(vectors, ORIGIN, lane))
    for k in steps(0, count):
        for lane in steps(0, h.shape[1], LANES):
            store(gains, k, lane, load(h, k, lane) * load(vectors, PIVOT, lane))
        for m in steps(0, k):
            _add_scaled(gains, k, gains, m, -_dot(gains, m, h, k) * vectors[REDUCED, m])
        vectors[REDUCED, k] = f32(1) / (f32(1) + max(_dot(gains, k, h, k), f32(0)))
        # The lanes after w's are spare, so their noise serves the rows.
        surprise = system.entries[RESIDUAL, k] + vectors[NOISE, width + 1 + k] - _dot(vectors, STEP, h, k)
        _add_scaled(vectors, STEP, gains, k, surprise * vectors[REDUCED, k])
