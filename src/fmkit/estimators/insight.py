"""The methods that show what a model has learned. They answer in frames of the kind that was fitted."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fmkit.features.design import Design
from fmkit.features.frames.cells import objects
from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.schema import Schema
from fmkit.features.frames.sources import make_frame
from fmkit.model import explanation
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters
from fmkit.model.projection import project

_MOST_COLUMNS_COMPARED = 3000


class Insight:
    _encoder: Any
    _classes: np.ndarray | None

    @property
    def _model(self) -> Model:
        raise NotImplementedError

    @cached_property
    def _folded(self) -> Model:
        return project(self._model, self._model.parameters.structure) if self._model.is_posterior else self._model

    @cached_property
    def _averages(self) -> tuple[Parameters, np.ndarray]:
        """What a frame's explanation starts from, and the column of each average. An array's starts from zeros."""
        model, encoder = self._model, self._encoder
        if not isinstance(encoder, Schema):
            structure = replace(model.parameters.structure, fields=np.zeros(0, np.int32))
            return Parameters.zeros(structure, model.parameters.heads, 0), np.zeros(0, int)
        examples = np.unique(encoder.groups, return_index=True)[1]
        averages = explanation.group_averages(model, encoder.groups, encoder.group_masses(model.counts), examples)
        return averages, encoder.terms()[1][examples]

    def _inputs(self, X: Any) -> tuple[Design, int]:
        raise NotImplementedError

    def _scores(self, design: Design, threads: int) -> np.ndarray:
        """Outputs × rows: what an explanation adds up to."""
        response = self._model.response
        return response.shift + response.scale * self._model.scores(design, threads)

    def explain(self, X: Any) -> Any:
        """Each row's score as a sum: a frame of `row`, `term` and `contribution`, and `class` if there are several.

        The terms are "bias", each column, and each pair "a × b". They add up to `decision_function` where the
        estimator has one, else to `predict`. For a frame they are measured from an average training row, so a
        column's term is its main effect. For an array they are the terms of the formula.
        """
        model, (design, threads) = self._model, self._inputs(X)
        labels, columns = self._encoder.terms()
        rows, first, second, values = explanation.terms(model, design, columns, *self._averages, threads)
        values = model.response.scale * values + model.response.shift * (first == explanation.NO_COLUMN)
        pairs = zip(first.tolist(), second.tolist(), strict=True)
        names = ["bias" if a < 0 else labels[a] if b < 0 else f"{labels[a]} × {labels[b]}" for a, b in pairs]
        explained = np.stack([np.bincount(rows, each, design.n_rows) for each in values])
        for name, shown, reached in self._further_terms(design, threads):
            rows, values = np.append(rows, shown), np.hstack([values, (reached - explained)[:, shown]])
            names, explained[:, shown] = names + [name] * len(shown), reached[:, shown]
        order, outputs = np.argsort(rows, kind="stable"), len(values)
        table = {"row": np.repeat(rows[order], outputs), "term": np.repeat(objects(names)[order], outputs)}
        if outputs > 1 and self._classes is not None:
            table["class"] = np.tile(self._classes, len(rows))
        return make_frame(table | {"contribution": values[:, order].T.ravel()}, self._encoder.library)

    def _further_terms(self, design: Design, threads: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """What the bias, the columns and the pairs leave: a name, its rows, and the scores once it is added."""
        model, everywhere = self._model, np.arange(design.n_rows)

        def scores(of: Model) -> np.ndarray:
            return of.response.shift + of.response.scale * of.scores(design, threads)

        if len(model.parameters.structure.ranks) > 1:
            yield "higher orders", everywhere, scores(replace(model, fallbacks=None))
        if model.fallbacks:
            with_them = scores(model)
            yield (
                "unknown id",
                np.flatnonzero((with_them != scores(replace(model, fallbacks=None))).any(axis=0)),
                with_them,
            )
        if model.is_posterior and model.response.loss == "probit":
            yield "uncertainty", everywhere, self._scores(design, threads)

    def interactions(self, k: int | None = 20) -> Any:
        """The k pairs of columns that interact most: `first`, `second` and `strength`, in the units of the score."""
        model, (labels, columns) = self._folded, self._encoder.terms()
        if len(labels) > _MOST_COLUMNS_COMPARED:
            raise ValueError(f"{len(labels):,} columns are too many to compare in pairs. Fit with `groups`.")
        groups = columns if self._encoder.groups is None else self._encoder.groups
        strengths = model.response.scale * explanation.interaction_strengths(model, groups, columns)
        first, second = np.triu_indices(len(labels), 1)
        best, names = np.argsort(-strengths[first, second], kind="stable")[:k], objects(list(labels))
        table = {"first": names[first[best]], "second": names[second[best]], "strength": strengths[first, second][best]}
        return make_frame(table, self._encoder.library)

    def embeddings(self, column: str, ids: Any = None) -> Any:
        """A frame with each id of the column, or those given, its `weight` and `factor_0`, `factor_1`, ….

        A posterior is folded first. With several classes, the columns are prefixed with the class.
        """
        model = self._folded
        if not isinstance(self._encoder, Schema):
            raise ValueError("A model fitted on an array has no ids. Its vectors are the rows of fold().factors_.")
        found, first = self._encoder.find(column)
        vocabulary = found.vocabulary
        slots = np.arange(FIRST_ID, vocabulary.size) if ids is None else vocabulary.known_slots(found.label, ids)
        weights, scale = model.parameters.unpadded(), model.response.scale
        sizes = [len(lanes) for lanes in model.parameters.structure.order_lanes]
        roots = np.repeat(1 / np.arange(2, len(sizes) + 2), sizes)
        table = {found.label: vocabulary.ids(slots)}
        for head, (linear, factors) in enumerate(zip(weights["linear"], weights["factors"], strict=True)):
            prefix = f"{self._classes[head]}_" if model.response.outputs > 1 and self._classes is not None else ""
            table[f"{prefix}weight"] = scale * linear[first + slots]
            table |= {f"{prefix}factor_{f}": each for f, each in enumerate((scale**roots * factors[first + slots]).T)}
        return make_frame(table, self._encoder.library)
