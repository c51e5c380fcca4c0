"""FMClassifier."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if

from fmkit.estimators.incremental import IncrementalFM, learns_online
from fmkit.estimators.parameters import keep_parameters
from fmkit.estimators.targets import check_column, number_values
from fmkit.features.design import Design
from fmkit.model.model import Response


def _has_probabilities(estimator: "FMClassifier") -> bool:
    if estimator.loss == "hinge":
        raise AttributeError("loss='hinge' gives no probabilities. Use decision_function, or another loss.")
    return True


class FMClassifier(ClassifierMixin, IncrementalFM):
    """A factorization machine for two or more classes, with labels of any kind.

    `loss` is "logistic" or "probit" (both multinomial for several classes) or "hinge" (each against the rest).
    "auto" means probit under MCMC and ALS, and logistic otherwise. docs/reference.md describes all parameters.
    """

    _kind = "FMClassifier"

    def __init__(
        self,
        *,
        rank: int | tuple[int, ...] = 16,
        degree: int = 2,
        field_aware: bool = False,
        solver: str = "auto",
        loss: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        l2: float | tuple[float, float] | None = None,
        l1: float | None = None,
        early_stopping: bool = True,
        groups: Any = None,
        columns: dict[str, str] | None = None,
        history: list[tuple[str, str]] | None = None,
        class_weight: dict[Any, float] | str | None = None,
        draw_budget_mb: float = 512,
        warm_start: bool = False,
        n_jobs: int | None = None,
        lock_free: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        # scikit-learn reads the parameters from this signature, so it has to list them all again.
        keep_parameters(locals())

    @property
    def classes_(self) -> np.ndarray:
        assert self._model and self._classes is not None
        return self._classes

    @available_if(learns_online)
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, tables: Any = None
    ) -> Self:
        """One pass over further rows, going on from any earlier `fit` or `partial_fit`. A frame may bring new ids.

        The first call needs `classes` unless its y has them all.
        """
        if isinstance(self.class_weight, str):
            raise ValueError(
                "class_weight='balanced' needs all rows at once. Give a dict with a weight for each class."
            )
        classes = None if classes is None else np.unique(self._check_targets(classes, len(classes), "classes"))
        if classes is not None and hasattr(self, "_fit") and not np.array_equal(classes, self.classes_):
            raise ValueError(
                f"classes={classes.tolist()} differs from the model's, {self.classes_.tolist()}. Keep those."
            )
        return self._learn(X, y, sample_weight, tables, classes)

    def _check_targets(self, y: Any, rows: int, name: str) -> np.ndarray:
        y = check_column(y, rows, name)
        if y.dtype == object and len({isinstance(label, str) for label in y}) > 1:
            raise ValueError(f"Unknown label type: {name} mixes text and numbers. Make its labels all of one kind.")
        return y

    def _weigh(self, y: np.ndarray, weights: np.ndarray | None, known: Any = None) -> np.ndarray | None:
        if self.class_weight is None:
            return weights
        classes = np.unique(y) if known is None else known
        numbers = number_values(y, classes, "y").astype(np.intp)
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(numbers, weights, len(classes))
            per_class = np.divide(totals.mean(), totals, out=np.zeros(len(totals)), where=totals > 0)
        else:
            per_class = compute_class_weight(self.class_weight, classes=classes, y=y)
        if not (np.isfinite(per_class) & (per_class >= 0)).all():
            raise ValueError(f"class_weight={self.class_weight!r} is not valid. Use finite weights from 0.")
        return per_class[numbers] * (1 if weights is None else weights)

    def _describe(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Response, np.ndarray]:
        classes = np.unique(y)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}. A classifier needs rows of at least two, or for "
                "partial_fit, the list of `classes`."
            )
        # Half-star ratings can be classes, but fractions that hardly repeat are a quantity.
        if y.dtype.kind == "f" and (classes % 1).any() and len(classes) > min(20, len(y) / 3):
            raise ValueError(f"Unknown label type: y is continuous, with {len(classes)} values. Use FMRegressor.")
        return Response("logistic", 1 if len(classes) == 2 else len(classes)), classes

    def _encode(self, y: np.ndarray, response: Response, classes: np.ndarray, name: str) -> np.ndarray:
        return number_values(y, classes, name)

    def decision_function(self, X: Any) -> np.ndarray:
        """The score of the second class, or of each class if there are more. For a posterior, Φ⁻¹(mean probability)."""
        scores = self._scores(*self._inputs(X))
        return scores[0] if len(scores) == 1 else scores.T

    def _scores(self, design: Design, threads: int) -> np.ndarray:
        if self._model.is_posterior:
            return special.ndtri(self._model.expect(design, threads).clip(1e-300, 1 - 1e-16))
        return self._model.scores(design, threads)

    def _class_scores(self, X: Any) -> np.ndarray:
        """Rows × classes, also for two."""
        scores = self.decision_function(X)
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × classes, in the order of `classes_`."""
        chances = self._model.expect(*self._inputs(X))
        if len(chances) == 1:
            return np.concatenate([1 - chances, chances]).T
        return (chances / chances.sum(axis=0)).T

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
