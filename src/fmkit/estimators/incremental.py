"""The course of `partial_fit` for regression and classification."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from fmkit.estimators.base import check_continuation, weighted_sample
from fmkit.estimators.inputs import Encoder, take_target
from fmkit.estimators.pointwise import PointwiseFM
from fmkit.estimators.targets import check_weights
from fmkit.features.design import Design
from fmkit.features.drift import Drift
from fmkit.features.frames.growth import grow
from fmkit.features.frames.order import Signals
from fmkit.features.frames.revision import revised
from fmkit.features.frames.schema import Schema, by_name
from fmkit.model.growth import start_as_unknown
from fmkit.model.model import Response
from fmkit.model.structure import Structure
from fmkit.solvers import catalog, online
from fmkit.solvers.fitting import Fit
from fmkit.solvers.folding import fold
from fmkit.solvers.problem import Sample, Settings


def learns_online(estimator: Any) -> bool:
    if estimator.solver not in ("auto", *catalog.STOCHASTIC) or estimator.loss in ("probit", "ordinal"):
        raise AttributeError(
            f"solver={estimator.solver!r} with loss={estimator.loss!r} needs all rows at once. To learn from batches, "
            f"use solver 'auto' or one of {', '.join(catalog.STOCHASTIC)}, and loss='auto'."
        )
    return True


class IncrementalFM(PointwiseFM):
    def _learn(
        self, X: Any, y: Any, sample_weight: Any, tables: Any, classes: Any = None, epoch: int = 0, undo: bool = True
    ) -> Self:
        """`epoch` counts the times that these rows have come before. Without `undo`, a failure spoils the model."""
        self._check_parameters()
        if not hasattr(self, "_fit"):
            encoder, sample, settings, classes, unit = self._open(X, y, sample_weight, tables, classes)
            result, state = online.learn_first(sample, settings), dict[str, Any](unit=unit)
            if not isinstance(encoder, Schema):
                drift = encoder.following(X, None, np.zeros(encoder.n_features), 0, settings.structure.is_plain)[2]
                state["column_moments"] = drift and drift.committed()
            return self._adopt(encoder, replace(result, state=result.state | state), classes)

        encoder, design, y, drift = self._grow(X, y, tables, counted=epoch > 0)
        weights = self._weigh(y, check_weights(sample_weight, design.n_rows), self._classes)
        structure = self._structure(encoder)
        loss, solver = self._online_choice(structure, self._fit.solver)
        previous = online.resumable(self._with_room(encoder, design, drift), solver)
        check_continuation(previous, structure, solver, loss)
        unit = previous.state.get("unit", 1.0)
        settings = self._settings(encoder, structure, previous.model.response, solver, previous.seed, unit)
        if loss == "squared" and settings.bias:
            previous = online.following(previous, y if weights is None or not weights.any() else y[weights > 0])
            settings = self._settings(encoder, structure, previous.model.response, solver, previous.seed, unit)
        sample = weighted_sample(design, self._encode(y, settings.response, self._classes, "y"), weights, unit)[0]
        result = online.learn(sample, settings, previous, epoch, undo)
        if drift:
            result.state["column_moments"] = drift.committed()
        return self._adopt(encoder, result, self._classes)

    def _open(
        self, X: Any, y: Any, sample_weight: Any, tables: Any, classes: Any
    ) -> tuple[Encoder, Sample, Settings, Any, float]:
        """What the first batch decides. The last two are the classes and the unit of the weights."""
        encoder, design, y = self._read_training(X, y, tables, growing=True)
        weights = self._weigh(y, check_weights(sample_weight, design.n_rows), classes)
        response, classes = self._describe(y if classes is None else np.tile(classes, 3), weights)
        sample, unit = weighted_sample(design, self._encode(y, response, classes, "y"), weights)
        structure = self._structure(encoder)
        loss, solver = self._online_choice(structure, "adagrad")
        settings = self._settings(encoder, structure, replace(response, loss=loss), solver, self._new_seed(), unit)
        return encoder, sample, settings, classes, unit

    def _online_choice(self, structure: Structure, preferred: str) -> tuple[str, str]:
        able = catalog.allowed(self._kind, structure, self.loss, self._asked_solver)
        return min((row for row in able if row[1] in catalog.STOCHASTIC), key=lambda row: row[1] != preferred)

    def _grow(self, X: Any, y: Any, tables: Any, counted: bool) -> tuple[Encoder, Design, np.ndarray, Drift | None]:
        encoder: Encoder = self._schema.with_tables(tables) if tables else self._encoder
        if isinstance(encoder, Schema):
            source, settled = encoder.source(X), (*by_name(self.columns, "columns"), *self._only_ids())
            y = self._check_targets(take_target(X, y)[1] if isinstance(y, str) else y, source.n_rows, "y")
            encoder = revised(encoder, source, settled, partial(Signals, y, is_classifier(self)))
            return *grow(encoder, source, self._threads, counted=counted), y, None
        state, model = self._fit.state, self._model
        rows = state["rows"] if "rows" in state else int(model.counts.max(initial=0))
        encoder, design, drift = encoder.following(
            X, state.get("column_moments"), model.counts, rows, model.parameters.structure.is_plain
        )
        return encoder, design, self._check_targets(y, design.n_rows, "y"), drift

    def _with_room(self, encoder: Encoder, design: Design, drift: Drift | None) -> Fit:
        """The fit as one FM of the encoder's features. A posterior is folded, with the help of the new rows."""
        model = self._moved(self._model, encoder)
        if isinstance(encoder, Schema):
            start_as_unknown(model, self._encoder.spans(), encoder.spans())
        elif drift and len(drift.restated):
            scalings = (each.scaling.at(drift.restated) for each in (self._encoder, encoder))
            model = online.with_columns_restated(model, drift.restated, *scalings)
        if model.is_posterior:
            plain = model.response.loss == "squared" and model.parameters.structure.is_plain
            settings = Settings(model.parameters.structure, Response("squared"), 0, self._threads)
            model = fold(model, self._restricted(settings, encoder), None if plain else design)
        return replace(self._fit, model=model)

    def _widen(self, width: int, fields: np.ndarray | None) -> int:
        """Make room for a stream's indices below `width`, and note their fields. Returns the width that X needs."""
        encoder: Any = self._encoder
        if width > encoder.n_features:
            encoder = encoder.resized(width, width // 2)
        encoder = replace(encoder, spare=min(encoder.spare, encoder.n_features - width))
        if fields is not None:
            new = np.flatnonzero(np.pad(self._model.counts, (0, width))[:width] == 0)
            encoder.groups[new] = fields[new]
        self._adopt(encoder, replace(self._fit, model=self._moved(self._model, encoder)), self._classes)
        return encoder.n_features
