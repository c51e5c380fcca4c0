"""From scores to the residuals that a sweep regresses on. Per-row arrays are 1 × rows, padded to whole vectors."""

from typing import NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.randomness import uniforms
from fmkit.kernels.special import clip, if_less, log, normal_cdf, normal_density, normal_quantile, rsqrt
from fmkit.kernels.vector import LANES, Vector, lane_sum, load, splat, store

CHUNK = 2048  # rows are summed in chunks of this size, so totals do not depend on how threads share them
_FAR = 1e4


class Observed(NamedTuple):
    targets: np.ndarray  # the number, or the level counted from 0
    weights: np.ndarray  # 0 in the padding
    scores: np.ndarray  # without the bias


@inline
def _interval(level: Vector, score: Vector, cutpoints: np.ndarray) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """The range (a, b) of a row's noise given its level, a sign, Φ(a) and Φ(b) − Φ(a).

    If the sign is −1 the range has been mirrored: Φ is accurate only in the lower tail.
    """
    low, high = splat(-_FAR), splat(_FAR)
    for c in steps(0, len(cutpoints)):
        low = if_less(c + 0.5, level, cutpoints[c], low)
        high = if_less(level, len(cutpoints) - c - 0.5, cutpoints[len(cutpoints) - 1 - c], high)
    low, high = low - score, high - score
    sign = if_less(low + high, 0.0, 1.0, -1.0)
    a, b = if_less(sign, 0.0, 0.0 - high, low), if_less(sign, 0.0, 0.0 - low, high)
    below = normal_cdf(a)
    return a, b, sign, below, clip(normal_cdf(b) - below, 1e-30, 1.0)


@kernel
def fill_residuals(
    observed: Observed,
    first: int,
    stop: int,
    bias: float,
    cutpoints: np.ndarray,
    key: int,
    residuals: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For chunks [first, stop): the residuals e, and totals[chunk] = Σ weight·e and Σ weight·loss.

    Without cutpoints e = target − score and the loss is e². With them e is the noise of a probit's latent value:
    drawn, or its mean if the key is −1. A row of weight m stands for the mean of m such draws.
    """
    for chunk in steps(first, stop):
        sums, losses = splat(0), splat(0)
        for i in steps(chunk * CHUNK, min((chunk + 1) * CHUNK, residuals.shape[1]), LANES):
            target, weight, score = (
                load(observed.targets, 0, i),
                load(observed.weights, 0, i),
                load(observed.scores, 0, i) + bias,
            )
            if len(cutpoints):
                a, b, sign, below, mass = _interval(target, score, cutpoints)
                e = if_less(b, -11.0, b, (normal_density(a) - normal_density(b)) / mass)
                if key >= 0:
                    drawn = if_less(b, -11.0, b, normal_quantile(below + uniforms(key, i) * mass))
                    e += (drawn - e) * rsqrt(weight + 1e-20)
                e *= sign
                losses -= weight * log(mass)
            else:
                e = target - score
                losses += weight * e * e
            sums += weight * e
            store(residuals, 0, i, e)
        totals[chunk, 0], totals[chunk, 1] = lane_sum(sums), lane_sum(losses)


@kernel
def cutpoint_terms(
    observed: Observed, first: int, stop: int, cutpoints: np.ndarray, sums: np.ndarray, totals: np.ndarray
) -> None:
    """totals[chunk, level] = Σ weight·(ln P, A, B, a·A, b·B, A², B², A·B) over the level's rows.

    P = Φ(b) − Φ(a) is a row's likelihood, A = φ(a)/P and B = φ(b)/P. They give the gradient and Hessian of Σ ln P.
    """
    for chunk in steps(first, stop):
        sums[:] = 0
        for i in steps(chunk * CHUNK, min((chunk + 1) * CHUNK, observed.targets.shape[1]), LANES):
            level = load(observed.targets, 0, i)
            a, b, sign, _, mass = _interval(level, load(observed.scores, 0, i), cutpoints)
            a, b = clip(if_less(sign, 0.0, 0.0 - b, a), -12.0, 12.0), clip(if_less(sign, 0.0, 0.0 - a, b), -12.0, 12.0)
            at_a, at_b = normal_density(a) / mass, normal_density(b) / mass
            terms = (log(mass), at_a, at_b, a * at_a, b * at_b, at_a * at_a, at_b * at_b, at_a * at_b)
            for c in steps(0, len(sums)):
                weight = if_less((level - c) * (level - c), 0.25, load(observed.weights, 0, i), 0.0)
                for t in range(8):
                    store(sums, c, t * LANES, load(sums, c, t * LANES) + weight * terms[t])
        for c in steps(0, len(sums)):
            for t in steps(0, 8):
                totals[chunk, c, t] = lane_sum(load(sums, c, t * LANES))
