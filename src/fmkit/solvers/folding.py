"""A posterior as one plain FM: projected, then fitted to the posterior's own predictions if rows are given."""

from dataclasses import replace

import numpy as np
from scipy import special

from fmkit.features.design import Design
from fmkit.kernels.rows import NO_VALUES
from fmkit.model.model import Model, Response
from fmkit.model.projection import project
from fmkit.model.structure import ALL_PAIRS
from fmkit.solvers.alternating import Als
from fmkit.solvers.problem import Sample, Settings

_SWEEPS = 20
# The pull towards the projection. Without a link the projection is nearly right already, and fitting it closely
# to the training rows would copy the part of their noise that the posterior has absorbed.
_PULL_WITH_LINK, _PULL_WITHOUT = 3.0, 100.0


def fold(model: Model, settings: Settings, design: Design | None) -> Model:
    structure, loss = settings.structure, model.response.loss
    if structure == model.parameters.structure and not model.is_posterior:
        return replace(model, parameters=model.parameters.copy())
    if structure.pairing != ALL_PAIRS:
        raise ValueError(
            f"A {structure.pairing} model cannot change its rank. Fit it afresh with the rank that you want."
        )
    if design is None and not structure.is_plain:
        raise ValueError(
            "Above degree 2, a fold is fitted to the model's predictions. Pass X, such as the training rows."
        )
    folded = project(model, structure)
    if design is None or design.n_rows == 0:
        return folded
    targets = _matching_scores(replace(model, fallbacks=None), folded, design, settings.threads)
    pull = _PULL_WITHOUT if loss == "squared" and structure.is_plain else _PULL_WITH_LINK
    settings = replace(settings, response=Response("squared"), l2=(pull, pull))
    for head, scores in enumerate(targets):
        weights = NO_VALUES
        if loss == "probit":  # an error in a score matters less where the answer is certain
            margins = scores - (targets.max(axis=0) if len(targets) > 1 else 0)
            weights = np.exp(-(margins**2) / 4) + 0.01
            weights = (weights / weights.mean()).astype(np.float32)
        sample = Sample(design, design.all_rows(), scores.astype(np.float32), weights)
        part = folded.parameters.head(head)
        solver = Als(sample, settings, Model(part, settings.response, np.ones_like(model.counts)))
        solver.centre_prior()
        for _ in range(_SWEEPS):
            solver.run_pass(lambda _: None)
        part.assign(solver.finish()[0].parameters.unpadded())
    return folded


def _matching_scores(model: Model, folded: Model, design: Design, threads: int) -> np.ndarray:
    """Outputs × rows: the scores at which a single FM predicts what the posterior does."""
    loss = model.response.loss
    if loss not in ("probit", "ordinal"):
        return model.scores(design, threads)
    expected = model.expect(design, threads)
    if loss == "ordinal":
        grid = np.linspace(folded.cutpoints.min() - 4, folded.cutpoints.max() + 4, 2000, dtype=np.float32)
        return np.interp(expected, folded.link(grid[None].copy())[0], grid)
    wanted = special.ndtri(expected.clip(1e-6, 1 - 1e-6))
    if len(wanted) == 1:
        return wanted
    scores = model.scores(design, threads)
    for _ in range(10):
        scores += 0.7 * (wanted - special.ndtri(folded.link(scores.astype(np.float32)).clip(1e-6, 1 - 1e-6)))
    return scores
