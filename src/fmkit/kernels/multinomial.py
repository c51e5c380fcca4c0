"""The multinomial probit: each class has a latent value z_k ~ N(s_k, 1), and the largest one wins."""

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.randomness import subkey, uniforms
from fmkit.kernels.special import clip, exp, if_less, log, normal_cdf, normal_density, normal_quantile, rsqrt
from fmkit.kernels.vector import LANES, Vector, lane_sum, load, splat, store

NODES = 7
_POINTS, _MASSES = np.polynomial.hermite_e.hermegauss(NODES)
_LOG_MASSES = np.log(_MASSES / _MASSES.sum()) + _POINTS**2 / 2
_GRID = np.linspace(-4.5, 4.5, LANES, dtype=np.float32)[None]


@inline
def _gap(top: Vector, scores: np.ndarray, k: int, i: int, winner: Vector) -> Vector:
    """How far class k's score lies below `top`. The winner itself counts as far below, so it drops out."""
    return if_less((winner - k) * (winner - k), 0.25, 11.0, clip(top - load(scores, k, i), -11.0, 11.0))


@kernel
def fill_latent(
    scores: np.ndarray, winners: np.ndarray, weights: np.ndarray, first: int, stop: int, key: int, nodes: np.ndarray
) -> None:
    """Replace the classes × rows scores with latent values: drawn, or their means if the key is −1.

    The winner's value t has density ∝ φ(t − s_y)·Π_{k≠y} Φ(t − s_k), which a Gauss–Hermite rule around its mode
    stands for. Given t, the others are normals cut off at t. A row of weight m stands for the mean of m draws.
    The last row of `scores` receives each row's loss, −ln ∫ density.
    """
    classes = len(scores) - 1
    for i in steps(first * LANES, stop * LANES, LANES):
        winner, own, curvature = load(winners, 0, i), splat(0), splat(1)
        for k in steps(0, classes):
            own += if_less((winner - k) * (winner - k), 0.25, load(scores, k, i), 0.0)
        mode = own
        for _ in steps(0, 5):
            slope, curvature = own - mode, splat(1)
            for k in steps(0, classes):
                gap = _gap(mode, scores, k, i, winner)
                hazard = normal_density(gap) / normal_cdf(gap)
                slope, curvature = slope + hazard, curvature + hazard * clip(hazard + gap, 0.0, 20.0)
            mode += slope / curvature

        width, peak, total = rsqrt(curvature), splat(-1e30), splat(0)
        for n in steps(0, NODES):
            t = mode + width * _POINTS[n]
            mass = _LOG_MASSES[n] - 0.5 * (t - own) * (t - own)
            for k in steps(0, classes):
                mass += log(normal_cdf(_gap(t, scores, k, i, winner)))
            store(nodes, n, 0, mass)
            peak = if_less(peak, mass, mass, peak)
        for n in steps(0, NODES):
            total += exp(load(nodes, n, 0) - peak)
        store(scores, classes, i, 0.0 - peak - log(total * width))

        mean_top, top, left = splat(0), mode, uniforms(subkey(key, classes), i)
        for n in steps(0, NODES):
            t, share = mode + width * _POINTS[n], exp(load(nodes, n, 0) - peak) / total
            store(nodes, n, 0, share)
            mean_top, top, left = mean_top + share * t, if_less(0.0, left, t, top), left - share
        noise = rsqrt(load(weights, 0, i) + 1e-20) if key >= 0 else splat(0)
        for k in steps(0, classes):
            mean = splat(0)
            for n in steps(0, NODES):
                gap = _gap(mode + width * _POINTS[n], scores, k, i, winner)
                mean -= load(nodes, n, 0) * normal_density(gap) / normal_cdf(gap)
            drawn = normal_quantile(uniforms(subkey(key, k), i) * normal_cdf(_gap(top, scores, k, i, winner)))
            loser = load(scores, k, i) + mean + (drawn - mean) * noise
            store(scores, k, i, if_less((winner - k) * (winner - k), 0.25, mean_top + (top - mean_top) * noise, loser))


@kernel
def multinomial_probit(scores: np.ndarray, hazards: np.ndarray) -> None:
    """s_k ← ∫ φ(t − s_k)·Π_{j≠k} Φ(t − s_j) dt in draws × classes × rows, by the trapezoid rule."""
    draws, classes, rows = scores.shape
    for d in steps(0, draws):
        for r in steps(0, rows):
            top = scores[d, 0, r]
            for k in steps(0, classes):
                top = max(top, scores[d, k, r])
            below, total = splat(1), splat(0)
            for k in steps(0, classes):
                gap = clip(load(_GRID, 0, 0) + (top - scores[d, k, r]), -11.0, 11.0)
                cdf = normal_cdf(gap)
                hazard = normal_density(gap) / cdf
                store(hazards, k, 0, hazard)
                below, total = if_less(below * cdf, 1e-9, 0.0, below * cdf), total + hazard
            below /= lane_sum(below * total)
            for k in steps(0, classes):
                scores[d, k, r] = lane_sum(below * load(hazards, k, 0))
