"""What the regressor and the classifier share: parameters, the course of a fit, and saving."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from fmkit import __version__
from fmkit.estimators.encoder import FrameEncoder
from fmkit.estimators.inputs import Encoder, encoder_from_state, fit_schema, reads_as_frame, take_target
from fmkit.estimators.insight import Insight
from fmkit.estimators.targets import check_weights
from fmkit.features.arrays import ArrayEncoder
from fmkit.features.design import Design
from fmkit.features.frames.schema import Schema
from fmkit.formats.files import PathLike
from fmkit.formats.model_file import write_model
from fmkit.kernels.rows import NO_VALUES
from fmkit.kernels.threads import thread_count
from fmkit.model.model import Model, Response
from fmkit.model.parameters import Structure
from fmkit.model.plain import plain_weights
from fmkit.solvers import catalog
from fmkit.solvers.fitting import Fit, fit
from fmkit.solvers.folding import fold
from fmkit.solvers.problem import Sample, Settings

MAX_RANK = 4096


class BaseFM(Insight, BaseEstimator):
    """Subclasses say which losses they take and how targets become numbers."""

    _losses: dict[str, tuple[str, ...]]  # for each value of `loss`, the losses that it may mean
    _fit: Fit
    _encoder: Encoder

    def __init__(
        self,
        *,
        rank: int = 16,
        degree: int = 2,
        solver: str = "auto",
        loss: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        l2: float | tuple[float, float] | None = None,
        early_stopping: bool = True,
        groups: Any = None,
        columns: dict[str, str] | None = None,
        history: list[tuple[str, str]] | None = None,
        draw_budget_mb: float = 512,
        warm_start: bool = False,
        n_jobs: int | None = None,
        lock_free: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.rank = rank
        self.degree = degree
        self.solver = solver
        self.loss = loss
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.l2 = l2
        self.early_stopping = early_stopping
        self.groups = groups
        self.columns = columns
        self.history = history
        self.draw_budget_mb = draw_budget_mb
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.lock_free = lock_free
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, tables: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train on X: a dataframe, a SciPy sparse matrix, a NumPy array or a `Relational`.

        With a dataframe, y may be the name of its target column, and `tables` maps key columns to side tables.
        `X_val` and `y_val` are scored after every pass. Early stopping then keeps the best pass, and all of X trains.
        A fit that fails or is interrupted leaves the estimator as it was.
        """
        structure, threads = self._check_parameters(), thread_count(self.n_jobs)
        y_val = y if y_val is None and X_val is not None and isinstance(y, str) else y_val
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Give both or neither.")
        previous = self._fit if self.warm_start and hasattr(self, "_fit") else None
        encoder, design, y = self._read_again(X, y, tables) if previous else self._read_first(X, y, tables)
        weights = self._weigh(y, check_weights(sample_weight, design.n_rows))
        response, classes = (previous.model.response, self._classes) if previous else self._describe(y, weights)
        solver, loss = catalog.choose(self.solver, self._losses[self.loss], structure, response.outputs, design)
        if previous:
            _check_continuation(previous, structure, solver, loss)
        response = replace(response, loss=loss)
        sample, unit = _sample(design, self._encode(y, response, classes, "y"), weights)

        validation = None
        if X_val is not None:
            held_out, y_val = self._read(encoder, X_val, y_val, "_val")
            validation, _ = _sample(held_out, self._encode(y_val, response, classes, "y_val"), self._weigh(y_val, None))

        l2 = None
        if self.l2 is not None:  # restated for weights of mean 1 and a standardised target
            linear, factors = np.broadcast_to(self.l2, 2) / unit
            l2 = float(linear), float(factors) / response.scale
        seed = previous.seed if previous else int(check_random_state(self.random_state).randint(2**31))
        settings = Settings(
            structure,
            response,
            seed,
            threads,
            self.learning_rate,
            l2,
            self.lock_free,
            1e6 * self.draw_budget_mb,
            self.max_iter or 0,
        )
        result = fit(
            solver,
            sample,
            settings,
            early_stopping=bool(self.early_stopping),
            validation=validation,
            previous=previous,
            verbose=self.verbose,
        )
        return self._adopt(encoder, result, classes)

    def _read_first(self, X: Any, y: Any, tables: Any) -> tuple[Encoder, Design, np.ndarray]:
        """A new encoder, the design and the checked targets."""
        if not reads_as_frame(self, X, tables):
            encoder, design = ArrayEncoder.fit(X, self.groups)
            return encoder, design, self._check_targets(y, design.n_rows, "y")
        source, y, ignored = take_target(X, y)
        y = self._check_targets(y, source.n_rows, "y")
        return *fit_schema(self, source, y, is_classifier(self), tables, ignored), y

    def _read_again(self, X: Any, y: Any, tables: Any) -> tuple[Encoder, Design, np.ndarray]:
        encoder = self._schema.with_tables(tables) if tables else self._encoder
        return encoder, *self._read(encoder, X, y, "")

    def _read(self, encoder: Encoder, X: Any, y: Any, suffix: str) -> tuple[Design, np.ndarray]:
        design = encoder.design(X, f"X{suffix}", thread_count(self.n_jobs))
        y = take_target(X, y, f"X{suffix}")[1] if isinstance(y, str) else y
        return design, self._check_targets(y, design.n_rows, f"y{suffix}")

    def _check_parameters(self) -> Structure:
        def require(name: str, valid: Any, wanted: str) -> None:
            if not valid:
                raise ValueError(f"{name}={getattr(self, name)!r} is not valid. Use {wanted}.")

        def within(value: Any, kind: type, low: float, high: float = 1e38) -> bool:
            return isinstance(value, kind) and low <= value <= high  # type: ignore[operator]

        solvers = ("auto", *catalog.SWEEPING, *catalog.STOCHASTIC)
        l2 = self.l2 if isinstance(self.l2, tuple | list) and len(self.l2) == 2 else [self.l2]
        require("rank", within(self.rank, Integral, 0, MAX_RANK), f"a whole number from 0 to {MAX_RANK}")
        require("degree", within(self.degree, Integral, 1, 2), "1 (linear) or 2")
        require("solver", self.solver in solvers, f"one of: {', '.join(solvers)}")
        require("loss", self.loss in tuple(self._losses), f"one of: {', '.join(self._losses)}")
        require("max_iter", self.max_iter is None or within(self.max_iter, Integral, 1), "1 or more, or None")
        rate = self.learning_rate
        require("learning_rate", rate is None or within(rate, Real, 1e-30), "a positive number, or None")
        require("l2", self.l2 is None or all(within(v, Real, 0) for v in l2), "a number from 0, a pair, or None")
        require("draw_budget_mb", within(self.draw_budget_mb, Real, 1e-30), "a positive number")
        for name in ("early_stopping", "warm_start", "lock_free"):
            require(name, getattr(self, name) in (True, False), "True or False")
        return Structure((int(self.rank) if self.degree > 1 else 0,))

    def _check_targets(self, y: Any, rows: int, name: str) -> np.ndarray:
        raise NotImplementedError

    def _weigh(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        return weights

    def _describe(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Response, np.ndarray | None]:
        """The response to learn, and the class labels if there are any."""
        raise NotImplementedError

    def _encode(self, y: np.ndarray, response: Response, classes: Any, name: str) -> np.ndarray:
        raise NotImplementedError

    def _adopt(self, encoder: Encoder, result: Fit, classes: np.ndarray | None) -> Self:
        self._encoder, self._fit, self._classes = encoder, result, classes
        for stale in ("_folded", "_averages", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        self.n_features_in_ = encoder.n_features
        if isinstance(encoder, Schema):
            self.n_features_in_, self.feature_names_in_ = len(encoder.names), np.array(encoder.names, object)
        self.solver_, self.history_ = result.solver, result.history
        self.n_iter_, self.best_iter_ = len(result.history), result.best_iter
        return self

    @property
    def _model(self) -> Model:
        if not hasattr(self, "_fit"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit.model

    def _inputs(self, X: Any) -> tuple[Design, int]:
        """The arguments of the model's scoring methods."""
        threads = thread_count(self.n_jobs)
        return self._model and self._encoder.design(X, "X", threads), threads  # type: ignore[return-value]

    @property
    def _schema(self) -> Schema:
        if not isinstance(self._model and self._encoder, Schema):
            raise AttributeError("This model was fitted on an array, so it has no named columns and no side tables.")
        return self._encoder  # type: ignore[return-value]

    @property
    def encoder_(self) -> FrameEncoder:
        """For a model of a dataframe: its encoding, whose features `coef_` and `factors_` describe."""
        return FrameEncoder(columns=self.columns, history=self.history, n_jobs=self.n_jobs)._adopt(self._schema)

    @property
    def columns_(self) -> dict[str, str]:
        """For a model of a dataframe: how each column was read."""
        return self._schema.describe()

    def set_tables(self, tables: dict[str, Any]) -> Self:
        """Replace side tables without training, so that new keys are scored from their attributes."""
        return self._adopt(self._schema.with_tables(tables), self._fit, self._classes)

    def _plain(self, name: str) -> Any:
        if self._model.is_posterior:
            raise AttributeError(f"An MCMC fit is a mean over many FMs, so it has no {name}_. Use .fold().{name}_.")
        values = getattr(plain_weights(self._model, self._encoder.scaling), name)
        return values[0] if len(values) == 1 else values

    @property
    def intercept_(self) -> Any:
        """w0. With more than two classes, this, `coef_` and `factors_` have a first axis for the class."""
        return self._plain("intercept")

    @property
    def coef_(self) -> np.ndarray:
        """w, one per feature."""
        return self._plain("coef")

    @property
    def factors_(self) -> np.ndarray:
        """V, features × rank."""
        return self._plain("factors")

    def fold(self, rank: int | None = None, X: Any = None) -> Self:
        """A new estimator that holds this model as one plain FM of the given rank, for serving and export.

        With X, such as the training rows, it is also fitted to this model's predictions on them. Classifiers
        and the ordinal loss need that to stay close to the posterior.
        """
        model = self._model
        rank = model.parameters.structure.rank if rank is None else rank
        # Going on from a folded posterior means ALS, since the chain does not come along.
        solver = "als" if model.is_posterior else self.solver_
        folded = clone(self).set_params(rank=rank, solver=solver, loss=model.response.loss)
        design = None if X is None else self._encoder.design(X)
        model = fold(model, folded._check_parameters(), design, thread_count(self.n_jobs))
        result = replace(self._fit, solver=solver, model=model, state={"passes": self.best_iter_})
        return folded._adopt(self._encoder, result, self._classes)

    def save(self, path: PathLike) -> None:
        """Write the model file, which `fmkit.load` opens. An existing file is replaced only on success."""
        model, settings = self._model.state(), self.get_params(deep=False)
        if not isinstance(self.random_state, Integral):
            settings["random_state"] = None
        content = {"estimator": type(self).__name__, "fmkit": __version__, "settings": settings}
        content |= {"classes": self._classes, "encoder": self._encoder.state(), **vars(self._fit), "model": model}
        write_model(path, content)

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        values: Any = {name: content[name] for name in Fit.__dataclass_fields__} | {
            "model": Model.from_state(content["model"])
        }
        encoder = encoder_from_state(content["encoder"])
        return cls(**content["settings"])._adopt(encoder, Fit(**values), content["classes"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _sample(design: Design, targets: np.ndarray, weights: np.ndarray | None) -> tuple[Sample, float]:
    """The rows that have weight, their weights brought to mean 1, and the mean that they had."""
    if weights is None:
        return Sample(design, design.all_rows(), targets, NO_VALUES), 1.0
    order = np.flatnonzero(weights).astype(np.uint32)
    if len(order) == 0:
        raise ValueError("All sample weights are zero. Give at least one row a positive weight.")
    unit = float(weights[order].mean())
    return Sample(design, order, targets, (weights / unit).astype(np.float32)), unit


def _check_continuation(previous: Fit, structure: Structure, solver: str, loss: str) -> None:
    model = previous.model
    if (structure, solver, loss) != (model.parameters.structure, previous.solver, model.response.loss):
        raise ValueError(
            f"warm_start goes on from a model with rank {model.parameters.structure.rank}, solver {previous.solver!r} "
            f"and loss {model.response.loss!r}. Keep those, or set warm_start=False to start afresh."
        )
