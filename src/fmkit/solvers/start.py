"""Where training starts."""

from dataclasses import replace

import numpy as np
from scipy import special

from fmkit.features.design import Census
from fmkit.kernels.randomness import derive_key, draw_factors
from fmkit.model.model import Model, Response
from fmkit.model.parameters import Parameters
from fmkit.solvers.problem import Sample, Settings

# The random streams that one seed feeds.
SPLIT, FACTORS, SHUFFLE, SWEEP, DRAW = range(5)


def start_model(
    settings: Settings, census: Census, slots: int | None, previous: Model | None, height: int = 0
) -> Model:
    """Zeros, or a copy of `previous`, with random factors for the features that are new.

    A feature that training never meets keeps factors of zero, so it adds nothing to a score.
    The tables get `height` rows if that is more than the features.
    """
    structure, response, counts = settings.structure, settings.response, census.counts
    height = max(height, len(counts))
    if previous is None:
        model = Model(Parameters.zeros(structure, response.outputs, height, slots), response, counts)
        fresh = np.flatnonzero(counts)
    else:
        model = replace(
            previous, parameters=previous.parameters.copy(slots, height), counts=np.maximum(previous.counts, counts)
        )
        fresh = np.flatnonzero((counts > 0) & (previous.counts == 0))
    randomise(model.parameters, fresh, census.mean_square_norm, settings)
    return model


def randomise(parameters: Parameters, features: np.ndarray, norm: float, settings: Settings, *occasion: int) -> None:
    """Small random factors for these features."""
    variances = parameters.structure.variances(settings.recipe.spread**2 / norm**0.5, norm)
    for head, factors in enumerate(parameters.tables.factors):
        key = derive_key(settings.seed, FACTORS, head, *occasion)
        draw_factors(factors, features, np.sqrt(variances).astype(np.float32)[None], key)


def class_shares(sample: Sample, classes: int) -> np.ndarray:
    totals = np.bincount(sample.targets[sample.order].astype(np.intp), sample.chosen_weights(), classes) + 0.5
    return totals / totals.sum()


def constant_scores(sample: Sample, response: Response) -> np.ndarray | float:
    """The bias of the best model without features."""
    if response.loss not in ("logistic", "probit"):
        return 0.0
    shares = class_shares(sample, max(2, response.outputs))[-response.outputs :]
    if response.loss == "probit":
        return special.ndtri(shares)
    return special.logit(shares) if response.outputs == 1 else np.log(shares * response.outputs)
