"""The course of a fit in which each row has its own target: regression and classification."""

from typing import Any, Self

import numpy as np

from fmkit.estimators.base import BaseFM, weighted_sample
from fmkit.estimators.targets import check_weights
from fmkit.model.model import Response


class PointwiseFM(BaseFM):
    """Subclasses say how targets become numbers."""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, tables: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train on X: a dataframe, a SciPy sparse matrix, a NumPy array or a `Relational`.

        With a dataframe, y may be the name of its target column, and `tables` maps key columns to side tables.
        `X_val` and `y_val` are scored after every pass. Early stopping then keeps the best pass, and all of X trains.
        A fit that fails or is interrupted leaves the estimator as it was.
        """
        self._check_parameters()
        previous = self._previous
        y_val = y if y_val is None and X_val is not None and isinstance(y, str) else y_val
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Give both or neither.")
        encoder, design, y = self._read_training(X, y, tables)
        weights = self._weigh(y, check_weights(sample_weight, design.n_rows))
        response, classes = (previous.model.response, self._classes) if previous else self._describe(y, weights)
        sample, unit = weighted_sample(design, self._encode(y, response, classes, "y"), weights)

        validation = None
        if X_val is not None:
            held_out, y_val = self._read(encoder, X_val, y_val, "_val")
            targets = self._encode(y_val, response, classes, "y_val")
            validation = weighted_sample(held_out, targets, self._weigh(y_val, None))[0]
        return self._adopt(encoder, self._train(encoder, sample, validation, response, unit), classes)

    def _weigh(self, y: np.ndarray, weights: np.ndarray | None, known: Any = None) -> np.ndarray | None:
        """`known` are the classes, if y may lack some."""
        return weights

    def _describe(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Response, np.ndarray | None]:
        """The response to learn, and the class labels if there are any."""
        raise NotImplementedError

    def _encode(self, y: np.ndarray, response: Response, classes: Any, name: str) -> np.ndarray:
        raise NotImplementedError
