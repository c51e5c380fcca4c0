"""A trained model: one FM per output, or a posterior of them, and the link from scores to predictions."""

from dataclasses import dataclass, field, fields, replace
from operator import index
from typing import Any

import numpy as np
from scipy import special

from fmkit.features.design import Design
from fmkit.kernels.multinomial import multinomial_probit
from fmkit.kernels.scoring import Fallbacks, probit
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.vector import LANES
from fmkit.model.parameters import Parameters
from fmkit.model.scoring import map_scores


@dataclass(frozen=True)
class Response:
    """What is predicted. A regression target is shift + scale·score; classes have an output each, or one for two."""

    loss: str
    outputs: int = 1
    shift: float = 0.0
    scale: float = 1.0
    levels: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the ratings of the ordinal loss

    @classmethod
    def standardising(cls, mean: float, std: float) -> "Response":
        """For a constant target, a tiny scale keeps a sampler's noise out of the predictions."""
        return cls("squared", 1, mean, std or 1e-9 * (abs(mean) or 1.0))


@dataclass(frozen=True)
class Model:
    """Head d·outputs + k of `parameters` is draw d of output k. A plain FM is a single draw."""

    parameters: Parameters
    response: Response
    counts: np.ndarray  # per feature, the training rows that had it
    cutpoints: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # draws × (levels − 1), if ordinal
    noise: np.ndarray = field(default_factory=lambda: np.zeros(0))  # per draw of a posterior, the noise variance
    fallbacks: Fallbacks | None = None
    doubt: float = 1.0  # of a probit posterior: what its mean score is divided by to give its mean probability

    @property
    def draws(self) -> int:
        return self.parameters.heads // self.response.outputs

    @property
    def is_posterior(self) -> bool:
        return len(self.noise) > 0

    def scores(self, design: Design, threads: int = 1, order: np.ndarray | None = None) -> np.ndarray:
        """Outputs × rows: the mean raw score."""
        return map_scores(self.parameters, design, self._mean, threads, order, self.fallbacks)

    def expect(self, design: Design, threads: int = 1, order: np.ndarray | None = None) -> np.ndarray:
        """Outputs × rows: the expected target or class probability; the margin under hinge loss."""
        return map_scores(self.parameters, design, self.link, threads, order, self.fallbacks)

    def expect_with_std(self, design: Design, threads: int = 1) -> np.ndarray:
        """The predictive mean and standard deviation of a regression posterior, noise included."""
        return map_scores(self.parameters, design, self._mean_and_std, threads, None, self.fallbacks)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        if self.draws == 1:
            return values.astype(np.float64)
        return values.reshape(self.draws, self.response.outputs, -1).sum(axis=0, dtype=np.float64) / self.draws

    def link(self, scores: np.ndarray) -> np.ndarray:
        """What `expect` makes of float32 heads × rows scores, which it may overwrite."""
        response = self.response
        if response.loss == "ordinal":
            return self._level_moments(scores, 1)
        if response.loss == "probit":
            if response.outputs > 1:
                hazards = aligned_zeros(response.outputs, LANES)
                multinomial_probit(scores.reshape(self.draws, response.outputs, scores.shape[1]), hazards)
            elif self.draws == 1:
                return special.ndtr(self._mean(scores))
            else:
                probit(scores.reshape(-1))
        mean = self._mean(scores)
        if response.loss == "logistic":
            return special.expit(mean) if response.outputs == 1 else special.softmax(mean, axis=0)
        return response.shift + response.scale * mean

    def _level_moments(self, scores: np.ndarray, highest: int) -> np.ndarray:
        """E[r^m] = r_0^m + Σ_c (r_{c+1}^m − r_c^m)·Φ(s − cut_c) for m = 1..highest, averaged over the draws."""
        powers = self.response.levels ** np.arange(1, highest + 1)[:, None]
        moments = np.repeat(powers[:, :1], scores.shape[1], axis=1)
        for c, cut in enumerate(self.cutpoints.T.astype(np.float32)):
            above = scores - cut[:, None]
            probit(above.reshape(-1))
            moments += (powers[:, c + 1] - powers[:, c])[:, None] * self._mean(above)
        return moments

    def _mean_and_std(self, scores: np.ndarray) -> np.ndarray:
        if self.response.loss == "ordinal":
            mean, square = self._level_moments(scores, 2)
            return np.stack([mean, np.sqrt(np.maximum(square - mean**2, 0))])
        return np.stack([self.link(scores)[0], self.response.scale * np.sqrt(scores.var(axis=0) + self.noise.mean())])

    def state(self) -> dict[str, Any]:
        return {**vars(self), "parameters": self.parameters.state(), "response": vars(self.response)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Model":
        values = {each.name: state[each.name] for each in fields(cls)}
        said = Response(**state["response"])
        response = Response(str(said.loss), index(said.outputs), float(said.shift), float(said.scale), said.levels)
        values |= {"parameters": Parameters.from_state(state["parameters"]), "response": response}
        if values["fallbacks"]:
            features, weights = values["fallbacks"]
            if features.ndim != 1 or weights.shape[:-1] != (len(features), values["response"].outputs):
                raise ValueError("the terms for unknown ids do not match")
            values["fallbacks"] = Fallbacks(features.astype(np.int64), weights.astype(np.float32))
        model = replace(cls(**values), doubt=max(1.0, float(state["doubt"])))
        if model.counts.shape != (model.parameters.n_features,) or model.parameters.heads % model.response.outputs:
            raise ValueError("the weights do not match the features or the outputs")
        if model.noise.shape != (model.draws,) and (model.draws, model.noise.shape) != (1, (0,)):
            raise ValueError("the noise does not match the draws")
        if response.loss == "ordinal" and model.cutpoints.shape != (model.draws, response.levels.size - 1):
            raise ValueError("the cutpoints do not match the ratings")
        return model


def scaled(model: Model, factor: float) -> Model:
    """The model whose scores, and their errors, are `factor` times as large."""
    if factor == 1:
        return model
    parameters = model.parameters.copy(model.parameters.slots)
    bias, linear, factors = parameters.slot()
    bias *= factor
    linear *= factor
    for order, lanes in enumerate(parameters.structure.order_lanes, 2):
        factors[:, :, lanes] *= factor ** (1 / order)
    for squares in parameters.slot(1) if parameters.slots else ():
        squares *= factor**2
    fallbacks = model.fallbacks and model.fallbacks._replace(weights=model.fallbacks.weights * np.float32(factor))
    return replace(model, parameters=parameters, fallbacks=fallbacks)
