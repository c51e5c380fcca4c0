"""The FM of a given rank whose raw scores lie closest to a model's mean raw score."""

from dataclasses import replace

import numpy as np

from fmkit.features.design import Design
from fmkit.model.model import Model, scaled
from fmkit.model.parameters import Parameters
from fmkit.model.structure import Structure

_POWER_STEPS, _SPARE_DIRECTIONS, _DOUBT_SCORES = 4, 16, 1000


def project(model: Model, structure: Structure) -> Model:
    """The mean score of D draws is one FM with V = [V_1 … V_D]/√D. This keeps V's leading singular directions.

    The factors themselves are never averaged: each draw's are defined only up to a rotation. Orders above 2 have no
    such projection, and keep the last draw's largest factors as a start for fitting.
    """
    outputs, weights = model.response.outputs, model.parameters.slot()
    folded = Parameters.zeros(structure, outputs, model.parameters.n_features)
    target = folded.slot()
    for k in range(outputs):
        target.bias[k], target.linear[k] = weights.bias[k::outputs].mean(), weights.linear[k::outputs].mean(axis=0)
        draws, lanes = weights.factors[k::outputs], model.parameters.structure.order_lanes
        if structure.ranks[0] and len(lanes[0]):
            factors = _leading_factors(draws[:, :, : len(lanes[0])], model.counts, structure.ranks[0])
            target.factors[k, :, : factors.shape[1]] = factors
        for old, new in zip(lanes[1:], structure.order_lanes[1:], strict=False):
            largest = old[np.argsort(-(model.counts @ draws[-1][:, old] ** 2), kind="stable")[: len(new)]]
            target.factors[k][:, new[: len(largest)]] = draws[-1][:, largest]
    cutpoints = model.cutpoints.mean(axis=0, keepdims=True) if model.cutpoints.size else model.cutpoints
    return scaled(replace(model, parameters=folded, cutpoints=cutpoints, noise=np.zeros(0), doubt=1.0), 1 / model.doubt)


def with_doubt(model: Model, design: Design) -> Model:
    """A single FM lacks the spread of the draws, so it has to shrink the mean score to be as cautious as they are."""
    if not model.is_posterior or model.response.loss != "probit":
        return model
    rows = design.all_rows()[:: 1 + design.n_rows * model.response.outputs // _DOUBT_SCORES]
    mean, wanted = model.scores(design, 1, rows), model.expect(design, 1, rows)
    single = replace(model, parameters=model.parameters.heads_at(slice(model.response.outputs)))

    def mismatch(doubt: float) -> float:
        chances = single.link((mean / doubt).astype(np.float32)).clip(1e-9, 1 - 1e-9)
        return -np.sum(wanted * np.log(chances) + (len(wanted) == 1) * (1 - wanted) * np.log1p(-chances))

    return replace(model, doubt=float(min(np.geomspace(1, 8, 25), key=mismatch)))


def _leading_factors(draws: np.ndarray, counts: np.ndarray, rank: int) -> np.ndarray:
    """F with FFᵀ ≈ K = mean_d V_d V_dᵀ, by subspace iteration. A feature's errors weigh √(its rows)."""
    root = counts.astype(np.float32)[:, None] ** 0.25

    def times_k(basis: np.ndarray) -> np.ndarray:
        weighted = root * basis
        return sum((draw @ (draw.T @ weighted) for draw in draws), np.zeros_like(weighted)) / len(draws)

    image = np.random.default_rng(0).standard_normal((len(root), rank + _SPARE_DIRECTIONS), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(root * image)[0]
        image = times_k(basis)
    values, vectors = np.linalg.eigh((root * basis).T.astype(np.float64) @ image)
    kept = np.flatnonzero(values > 1e-6 * max(values[-1], 0))[::-1][:rank]
    return image @ (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
