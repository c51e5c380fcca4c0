"""What the regressor, the classifier and the ranker share: parameters, reading X, and the fitted model."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier

from fmkit.estimators.encoder import FrameEncoder
from fmkit.estimators.inputs import Encoder, encoder_from_state, fit_schema, reads_as_frame, take_target
from fmkit.estimators.insight import Insight
from fmkit.estimators.parameters import check_parameters, keep_parameters
from fmkit.estimators.saving import Fitted
from fmkit.features.arrays import ArrayEncoder
from fmkit.features.design import Design
from fmkit.features.frames.schema import Schema
from fmkit.features.normalised import NormalisedEncoder
from fmkit.kernels.rows import NO_VALUES
from fmkit.model.growth import moved, same_places
from fmkit.model.model import Model, Response
from fmkit.model.plain import plain_weights
from fmkit.model.structure import FIELD_AWARE, Structure
from fmkit.solvers import catalog
from fmkit.solvers.fitting import Fit, fit
from fmkit.solvers.folding import fold
from fmkit.solvers.problem import Sample, Settings


class BaseFM(Fitted, Insight):
    """Subclasses say which losses they take and how they fit."""

    _kind: str  # its name in the catalog of losses and solvers
    _encoder: Encoder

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
        draw_budget_mb: float = 512,
        warm_start: bool = False,
        n_jobs: int | None = None,
        lock_free: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        keep_parameters(locals())

    @property
    def _previous(self) -> Fit | None:
        """The fit to go on from."""
        return self._fit if self.warm_start and hasattr(self, "_fit") else None

    def _train(
        self, encoder: Encoder, sample: Sample, validation: Sample | None, response: Response, unit: float
    ) -> Fit:
        """`unit` is the mean weight that the sample's rows had."""
        structure, previous = self._structure(encoder), self._previous
        able = catalog.allowed(self._kind, structure, self.loss, self._asked_solver)
        if previous and (previous.model.response.loss, previous.solver) in able:
            able = [(previous.model.response.loss, previous.solver)]
        loss, solver = catalog.choose(able, structure, response.outputs, sample.design)
        if previous:
            check_continuation(previous, structure, solver, loss)
        seed = previous.seed if previous else self._new_seed()
        settings = self._settings(encoder, structure, replace(response, loss=loss), solver, seed, unit)
        result = fit(sample, settings, bool(self.early_stopping), validation, previous, self.verbose)
        return replace(result, state=result.state | {"unit": unit})

    @property
    def _asked_solver(self) -> str:
        return "ftrl" if self.l1 is not None and self.solver == "auto" else self.solver

    def _settings(
        self, encoder: Encoder, structure: Structure, response: Response, solver: str, seed: int, unit: float
    ) -> Settings:
        """Penalties are restated for weights of mean 1 and a standardised target."""
        l1, l2 = Settings.l1 if self.l1 is None else self.l1 / unit / response.scale, None
        if self.l2 is not None:
            linear, factors = np.broadcast_to(self.l2, 2) / unit
            l2 = float(linear), float(factors) / response.scale
        settings = Settings(structure, response, seed, self._threads, self.learning_rate, l2, self.lock_free, l1)
        settings = replace(settings, draw_budget=1e6 * self.draw_budget_mb, passes=self.max_iter or 0, solver=solver)
        return self._restricted(settings, encoder)

    def _read_training(
        self, X: Any, y: Any, tables: Any, growing: bool = False, groups: Any = None
    ) -> tuple[Encoder, Design, np.ndarray]:
        """The encoder, the design and the checked targets."""
        if self._previous:
            encoder = self._schema.with_tables(tables) if tables else self._encoder
            return encoder, *self._read(encoder, X, y, "")
        if not (self._only_ids() or reads_as_frame(self, X, tables)):
            encoder, design = ArrayEncoder.fit(X, self.groups, self.degree <= 2 and not self.field_aware)
            return encoder, design, self._check_targets(y, design.n_rows, "y")
        source, y, ignored = take_target(X, y)
        y = self._check_targets(y, source.n_rows, "y")
        return *fit_schema(self, source, y, is_classifier(self), tables, ignored, self._only_ids(), growing, groups), y

    def _only_ids(self) -> tuple[str, ...]:
        """For a preset, the columns that it reads."""
        return ()

    def _read(self, encoder: Encoder, X: Any, y: Any, suffix: str) -> tuple[Design, np.ndarray]:
        design = encoder.design(X, f"X{suffix}", self._threads)
        y = take_target(X, y, f"X{suffix}")[1] if isinstance(y, str) else y
        return design, self._check_targets(y, design.n_rows, f"y{suffix}")

    def _check_parameters(self) -> None:
        check_parameters(self, solver=("auto", *catalog.SOLVERS), loss=catalog.losses_of(self._kind))
        if self.solver == "sgda" and self.l2 is not None:
            raise ValueError("solver='sgda' learns its own penalties. Leave l2 unset, or use solver='sgd'.")
        if self.l1 is not None and self._asked_solver != "ftrl":
            raise ValueError(f"l1 needs solver='ftrl', not {self.solver!r}. Use that, or leave l1 unset.")
        if self.field_aware and self.degree != 2:
            raise ValueError(f"field_aware=True needs degree=2, not degree={self.degree}.")

    def _structure(self, encoder: Encoder) -> Structure:
        ranks = tuple(np.broadcast_to(self.rank, self.degree - 1).tolist()) if self.degree > 1 else (0,)
        if not self.field_aware:
            return Structure(ranks)
        if encoder.groups is None:
            raise ValueError(
                "field_aware=True needs fields. Pass a dataframe, or `groups`, such as read_libsvm's .fields."
            )
        names, fields = encoder.terms()
        return Structure(ranks, FIELD_AWARE, len(names), fields)

    def _restricted(self, settings: Settings, encoder: Encoder) -> Settings:
        """Where a preset switches terms off."""
        return settings

    def _check_targets(self, y: Any, rows: int, name: str) -> np.ndarray:
        raise NotImplementedError

    def _adopt(self, encoder: Encoder, result: Fit, classes: np.ndarray | None) -> Self:
        self._encoder, self._classes = encoder, classes
        self._keep(result)
        for stale in ("_folded", "_averages", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        if isinstance(encoder, Schema):
            self.n_features_in_, self.feature_names_in_ = len(encoder.names), np.array(encoder.names, object)
        else:
            self.n_features_in_ = getattr(encoder, "n_columns", encoder.n_features)
        return self

    def _moved(self, model: Model, encoder: Encoder) -> Model:
        """A model of this estimator's features, for an encoder that has more or fewer."""
        old, new, structure = self._encoder.spans(), encoder.spans(), model.parameters.structure
        if structure.fields is not None:
            structure = replace(structure, fields=self._structure(encoder).fields)
        if encoder.n_features != model.parameters.n_features or not same_places(old, new):
            return moved(model, old, new, encoder.n_features, structure)
        return (
            model
            if structure.fields is None
            else replace(model, parameters=replace(model.parameters, structure=structure))
        )

    def _trimmed(self) -> Self:
        model, encoder = self._model, self._encoder.trimmed()
        if encoder is self._encoder:
            return self
        return copy(self)._adopt(encoder, replace(self._fit, model=self._moved(model, encoder)), self._classes)

    def _inputs(self, X: Any) -> tuple[Design, int]:
        """The arguments of the model's scoring methods."""
        threads = self._threads
        return self._model and self._encoder.design(X, "X", threads), threads  # type: ignore[return-value]

    @property
    def _schema(self) -> Schema:
        if not isinstance(self._model and self._encoder, Schema):
            raise AttributeError("This model was fitted on an array, so it has no named columns and no side tables.")
        return self._encoder  # type: ignore[return-value]

    @property
    def encoder_(self) -> FrameEncoder:
        """For a model of a dataframe: its encoding, whose features `coef_` and `factors_` describe."""
        return FrameEncoder(columns=self.columns, history=self.history, n_jobs=self.n_jobs)._adopt(
            self._schema.trimmed()
        )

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
        if isinstance(self._encoder, NormalisedEncoder):
            raise AttributeError(
                f"This model normalises each row, as xLearn did, so no {name}_ fits the plain formula."
            )
        shown = self._trimmed()
        values = getattr(plain_weights(shown._model, shown._encoder.scaling), name)
        values = [each[0] if len(each) == 1 else each for each in (values if name == "factors" else [values])]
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
    def factors_(self) -> Any:
        """V: features × rank; a list by order above degree 2; if field-aware, features × fields × rank."""
        return self._plain("factors")

    def fold(self, rank: Any = None, X: Any = None) -> Self:
        """A new estimator that holds this model as one plain FM of the given rank, for serving and export.

        With X, such as the training rows, it is also fitted to this model's predictions on them. Classifiers
        and the ordinal loss need that to stay close to the posterior, and degrees above 2 cannot do without.
        """
        if (trimmed := self._trimmed()) is not self:
            return trimmed.fold(rank, X)
        model = self._model
        folded = clone(self).set_params(rank=self.rank if rank is None else rank)
        if model.is_posterior:  # going on from a folded posterior means ALS, since the chain does not come along
            folded.set_params(solver="als", loss=model.response.loss)
        folded._check_parameters()
        design, solver = None if X is None else self._encoder.design(X), "als" if model.is_posterior else self.solver_
        settings = self._restricted(
            Settings(folded._structure(self._encoder), model.response, 0, self._threads), self._encoder
        )
        model = replace(fold(model, settings, design), counts=model.counts.copy())
        state = {"passes": self.best_iter_, "unit": self._fit.state.get("unit", 1.0)}
        result = replace(self._fit, solver=solver, model=model, state=state, history=list(self.history_))
        return folded._adopt(self._encoder, result, self._classes)

    def _content(self) -> dict[str, Any]:
        return {"classes": self._classes, "encoder": self._encoder.state()}

    def _restore(self, content: dict[str, Any], result: Fit) -> Self:
        encoder = encoder_from_state(content["encoder"])
        if encoder.n_features != result.model.parameters.n_features:
            raise ValueError("the weights do not match the encoder")
        moments = result.state.get("column_moments")
        if moments is not None and moments.shape[1:] != (5,):
            raise ValueError("the columns' moments are not valid")
        if is_classifier(self) and content["classes"].shape != (max(2, result.model.response.outputs),):
            raise ValueError("the classes do not match the weights")
        return self._adopt(encoder, result, content["classes"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def weighted_sample(
    design: Design, targets: np.ndarray, weights: Any, unit: float | None = None
) -> tuple[Sample, float]:
    """The rows that have weight, with their weights divided by `unit`, and that unit: their mean if it is not given."""
    if weights is None and unit in (None, 1):
        return Sample(design, design.all_rows(), targets, NO_VALUES), 1.0
    weights = np.ones(design.n_rows) if weights is None else weights
    order = np.flatnonzero(weights).astype(np.uint32)
    if len(order) == 0:
        raise ValueError("All sample weights are zero. Give at least one row a positive weight.")
    unit = unit or float(weights[order].mean())
    return Sample(design, order, targets, (weights / unit).astype(np.float32)), unit


def check_continuation(previous: Fit, structure: Structure, solver: str, loss: str) -> None:
    model = previous.model
    if (structure, solver, loss) != (model.parameters.structure, previous.solver, model.response.loss):
        raise ValueError(
            f"Training goes on from a model ({model.parameters.structure.describe()}) with solver "
            f"{previous.solver!r} and loss {model.response.loss!r}. Keep those, or fit without warm_start."
        )
