"""What a feature scores if no training row had it, where groups say what it should resemble."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

from fmkit.features.design import Design
from fmkit.features.matrix import to_scipy
from fmkit.kernels.rows import Rows, frozen
from fmkit.kernels.scoring import Fallbacks
from fmkit.kernels.sweep import copy_group_rows, group_moments
from fmkit.kernels.vector import LANES
from fmkit.model.model import Model

_MOST_FALLBACKS, _ROWS, _DRAWS, _PENALTY = 3, 2_000_000, 24, 20.0


def fill_unseen(model: Model, groups: np.ndarray, scatter: bool = True) -> None:
    """In place: an unseen feature is its group's average over the training rows.

    The draws of a posterior scatter around that as the group does, in opposite pairs: the doubt reaches the
    standard deviation of a prediction and adds no noise to its mean.
    """
    parameters, seen, unseen = model.parameters, np.flatnonzero(model.counts), np.flatnonzero(model.counts == 0)
    totals, weights = np.bincount(groups, model.counts).clip(1)[:, None], frozen(model.counts, np.float32)
    for head in range(parameters.heads if len(unseen) else 0):
        linear, factors = parameters.tables.linear[head], parameters.tables.factors[head]
        moments = np.zeros((len(totals), 2, parameters.structure.width + LANES))
        group_moments(seen, groups, weights, linear, factors, moments)
        mean, (draw, output) = moments[:, 0] / totals, divmod(head, model.response.outputs)
        if scatter and draw < model.draws - model.draws % 2:
            noise = np.random.default_rng([draw // 2, output]).standard_normal(mean.shape) * (-1) ** draw
            mean += noise * np.sqrt(np.maximum(moments[:, 1] / totals - mean**2, 0))
        copy_group_rows(unseen, groups, mean.astype(np.float32), linear, factors)


def fit_fallbacks(model: Model, design: Design, threads: int) -> Model:
    """Linear terms for rows with an unknown id, fitted so that hiding that id changes training scores the least.

    The average id is not enough, because rows are not dealt at random: people rate the films that they chose to see.
    """
    unknowns = [each for each in design.unknowns if not model.counts[each[0]]][:_MOST_FALLBACKS]
    if not unknowns or design.groups is None:
        return model
    if design.n_rows > _ROWS:
        design = design.take(np.flatnonzero(np.random.default_rng(0).random(design.n_rows) < _ROWS / design.n_rows))
    few, outputs, groups = replace(model, fallbacks=None), model.response.outputs, np.asarray(design.groups)
    if model.draws > 1:
        heads = np.arange(0, model.draws, 1 + model.draws // _DRAWS)[:, None] * outputs + np.arange(outputs)
        few = replace(few, parameters=model.parameters.heads_at(heads.ravel()))
        fill_unseen(few, groups, scatter=False)
    main, wanted = design.rows.main, few.scores(design, threads)
    weights = np.zeros((len(unknowns), outputs, int(main.features.max()) + 1), np.float32)
    for table, (feature, *histories) in zip(weights, unknowns, strict=True):
        features = np.where(groups[main.features] == groups[feature], np.uint32(feature), main.features)
        hidden, links = main._replace(features=frozen(features)), design.rows.links.copy()
        links[:, histories] = np.array(design.block_edges)[histories]
        errors = wanted - few.scores(replace(design, rows=Rows(hidden, design.rows.blocks, frozen(links))), threads)
        # A hidden history leaves a large, real gap for each item, which should not be shrunk.
        for row, error in zip(table, errors, strict=True):
            row[feature] = error.mean()
            row += _ridge(to_scipy(hidden, len(row)), error - row[feature], 1.0 if histories else _PENALTY)
    return replace(model, fallbacks=Fallbacks(np.array([each[0] for each in unknowns]), weights))


def _ridge(X: Any, targets: np.ndarray, penalty: float) -> np.ndarray:
    """A few steps of conjugate gradients, which one-hot columns scaled to unit length need."""
    diagonal = np.bincount(X.indices, X.data**2, X.shape[1]) + penalty
    normal = linalg.LinearOperator(
        2 * X.shape[1:], lambda w: X.T @ (X @ w.astype(np.float32)) + penalty * w, dtype=float
    )
    return linalg.cg(normal, X.T @ targets, rtol=1e-3, maxiter=10, M=sp.diags_array(1 / diagonal))[0]
