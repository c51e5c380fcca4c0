"""FMRegressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from fmkit.estimators.incremental import IncrementalFM, learns_online
from fmkit.estimators.targets import check_numbers, number_values
from fmkit.model.model import Response

MAX_LEVELS = 100


class FMRegressor(RegressorMixin, IncrementalFM):
    """A factorization machine for numbers, such as ratings.

    `loss` is "squared" (which "auto" means) or "ordinal", an ordered probit that predicts the expected rating.
    docs/reference.md describes all parameters.
    """

    _kind = "FMRegressor"

    def _check_targets(self, y: Any, rows: int, name: str) -> np.ndarray:
        y = check_numbers(y, rows, name)
        if np.abs(y).max() > 1e150:
            raise ValueError(f"{name} is too large to square in row {np.abs(y).argmax()}. Take its logarithm.")
        return y

    @available_if(learns_online)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, tables: Any = None) -> Self:
        """One pass over further rows, going on from any earlier `fit` or `partial_fit`. A frame may bring new ids."""
        return self._learn(X, y, sample_weight, tables)

    def _describe(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Response, None]:
        if self.loss == "ordinal":
            levels = np.unique(y)
            if not 2 <= len(levels) <= MAX_LEVELS:
                raise ValueError(
                    f"loss='ordinal' takes 2 to {MAX_LEVELS} distinct ratings, not {len(levels)}. Use loss='squared'."
                )
            return Response("ordinal", levels=levels), None
        weights = weights if weights is not None and weights.any() else None
        shift = float(np.average(y, weights=weights))
        return Response.standardising(shift, float(np.sqrt(np.average((y - shift) ** 2, weights=weights)))), None

    def _encode(self, y: np.ndarray, response: Response, classes: None, name: str) -> np.ndarray:
        if response.loss == "ordinal":
            return number_values(y, response.levels, name)
        return ((y - response.shift) / response.scale).astype(np.float32)

    @property
    def cutpoints_(self) -> np.ndarray:
        """Of the ordinal loss: the expected rating is r_0 + Σ_c (r_{c+1} − r_c)·Φ(score − cutpoints_[c])."""
        if self._model.response.loss != "ordinal":
            raise AttributeError("Only loss='ordinal' has cutpoints_.")
        return self._model.cutpoints.mean(axis=0)

    @available_if(lambda self: self.loss == "ordinal")
    def decision_function(self, X: Any) -> np.ndarray:
        """The FM's score, before the ordinal loss turns it into a rating."""
        return self._model.scores(*self._inputs(X))[0]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The expected target, never clipped; with `return_std`, also its standard deviation, noise included."""
        if not return_std:
            return self._model.expect(*self._inputs(X))[0]
        if not self._model.is_posterior:
            raise ValueError("return_std needs a posterior, and this model is a single FM. Fit with solver='mcmc'.")
        return tuple(self._model.expect_with_std(*self._inputs(X)))
