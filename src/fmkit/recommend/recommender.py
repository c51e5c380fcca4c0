"""FMRecommender."""

from collections.abc import Mapping, Set
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from fmkit.estimators.base import check_continuation
from fmkit.estimators.parameters import check_parameters, keep_parameters
from fmkit.estimators.saving import Fitted
from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.schema import check_history
from fmkit.features.frames.sources import Source, is_frame, make_frame
from fmkit.model.model import Response
from fmkit.model.structure import TWO_SIDED, Structure
from fmkit.recommend.engine import Engine, Queries
from fmkit.recommend.further import check_past, encoders, learn_further, trimmed, whole_log
from fmkit.recommend.log import read_log
from fmkit.recommend.newcomers import with_events
from fmkit.recommend.plan import Plan
from fmkit.recommend.retrieval import excluding_self
from fmkit.recommend.search import fit_engine
from fmkit.recommend.training import Task
from fmkit.solvers import catalog
from fmkit.solvers.fitting import Fit
from fmkit.solvers.problem import Settings


class FMRecommender(Fitted):
    """Top-k lists of the column `item` from a log of events, whose other columns are the user and the context.

    `loss` is "squared" (over the whole catalogue), "softmax", "warp" or "bpr". "auto" picks one, and the penalty is
    set on held-out events. docs/reference.md describes all parameters.
    """

    def __init__(
        self,
        *,
        item: str = "item",
        user: str | None = "user",
        order: str | None = None,
        rank: int = 64,
        loss: str = "auto",
        solver: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        l2: float | tuple[float, float] | None = None,
        early_stopping: bool = True,
        columns: dict[str, str] | None = None,
        history: list[tuple[str, str]] | None = None,
        pair_features: bool | list[str] = False,
        n_jobs: int | None = None,
        lock_free: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        keep_parameters(locals())

    def _plan(self) -> Plan:
        """What presets change."""
        user, pairs = None if self.user is None else str(self.user), self.pair_features
        pair_keys = pairs if isinstance(pairs, list | tuple) else [user] if pairs else []
        order = None if self.order is None else str(self.order)
        history, keys = check_history(self.history), tuple(map(str, pair_keys))
        return Plan(str(self.item), user, order, self.columns, history, keys, exclude_seen=not keys)

    def fit(self, log: Any, sample_weight: Any = None, *, tables: Any = None) -> Self:
        """Train on a dataframe with a row for each event. `sample_weight` may be the name of one of its columns.

        `tables` maps key columns to side tables. The items of the ranked column's table can all be recommended.
        """
        return self._train(log, sample_weight, tables, growing=False)

    def partial_fit(self, log: Any, sample_weight: Any = None, *, tables: Any = None) -> Self:
        """Learn from further events, which may bring new ids. On a new estimator, this fits the first batch."""
        return self._train(log, sample_weight, tables, growing=True)

    def _check_parameters(self) -> None:
        check_parameters(self, loss=catalog.losses_of("FMRecommender"), solver=("auto", "als", *catalog.SAMPLING))

    def _train(self, log: Any, sample_weight: Any, tables: Any, growing: bool) -> Self:
        self._check_parameters()
        plan, threads = self._plan(), self._threads
        structure = Structure((int(self.rank) * plan.rank_multiple,))
        # Rotating the factors, as the squared loss does, would mix an exact model's shares of them.
        able = catalog.allowed(
            "FMRecommender", replace(structure, pairing=TWO_SIDED) if plan.lanes else structure, self.loss, self.solver
        )
        losses = [] if self.loss == self.solver == "auto" and not plan.lanes else [able[0][0]]
        l2: Any = None if self.l2 is None else tuple(np.broadcast_to(self.l2, 2).astype(float).tolist())
        settings = Settings(
            structure, Response("auto"), self._new_seed(), threads, self.learning_rate, l2, self.lock_free
        )
        settings = replace(settings, passes=self.max_iter or 0, solver="sgd" if self.solver == "sgd" else "adagrad")
        known = engine = None
        if growing and hasattr(self, "_fit"):
            check_continuation(self._fit, structure, self.solver_, self.loss_ if self.loss == "auto" else self.loss)
            if (fitted_as := self._fit.state.get("roles", plan.roles)) != plan.roles:
                raise ValueError(f"Training goes on from a model with {fitted_as}. Keep those, or call fit.")
            engine, result = learn_further(self._engine, self._fit, plan, settings, log, sample_weight, tables)
            if (again := whole_log(engine, result, plan)) is None:
                return self._adopt(engine, result)
            (log, sample_weight), tables, known = again, None, encoders(trimmed(engine, result)[0], plan)
            settings = replace(settings, seed=result.seed)
        schema, catalogue, events = read_log(plan, log, sample_weight, tables, threads, growing, known)
        task = Task(plan, schema, catalogue, threads)
        fitted, result = fit_engine(task, events, settings, losses, bool(self.early_stopping), self.verbose)
        if engine:  # the seen items have merged repeated events
            fitted, result.state["searched"] = (
                replace(fitted, popularity=engine.popularity),
                int(engine.popularity.sum()),
            )
        return self._adopt(fitted, result)

    def _adopt(self, engine: Engine, result: Fit) -> Self:
        self._keep(result)
        self._trained, self.loss_ = engine, result.model.response.loss
        return self

    def _trimmed(self) -> Self:
        return copy(self)._adopt(*trimmed(self._engine, self._fit))

    @property
    def _engine(self) -> Engine:
        return self._model and self._trained  # type: ignore[return-value]

    @property
    def items_(self) -> np.ndarray:
        """The catalogue, in the order of `item_vectors`."""
        return self._engine.catalogue.ids.all_ids()

    @property
    def columns_(self) -> dict[str, str]:
        """How each column was read."""
        return self._engine.schema.describe() | self._engine.catalogue.schema.describe()

    def _source(self, queries: Any) -> Source:
        """Bare ids are users with all context missing."""
        engine = self._engine
        if is_frame(queries):
            return engine.schema.source(queries, "The queries")
        if engine.user is None:
            raise ValueError(f"This model has no user column, so queries must be a frame of {engine.schema.names}.")
        return Source({engine.user: list(queries) if isinstance(queries, Set) else queries}).with_missing(
            engine.schema.names
        )

    def _queries(self, source: Source, events: Any) -> Queries:
        queries = self._engine.queries(source, self._threads)
        return queries if events is None else with_events(self._engine, source, queries, Source(events, "events"))

    def recommend(
        self, queries: Any, k: int = 10, exclude_seen: bool | None = None, candidates: Any = None, *, events: Any = None
    ) -> Any:
        """The k best items of each query: a frame of `query` (its position), the user, the item, `score` and `rank`.

        `queries` are user ids, or a frame of user and context. Items that the user chose in training are left out
        unless `exclude_seen` is False, which is the default with `pair_features`. `candidates` limits the items.
        `events`, a frame of user and item, gives those users a list from these events too, with no refit.
        """
        engine, source = self._engine, self._source(queries)
        exclude_seen = self._plan().exclude_seen if exclude_seen is None else exclude_seen
        eligible = None if candidates is None else engine.catalogue.among(candidates)
        items, scores = engine.top(self._queries(source, events), _check_k(k), exclude_seen, eligible, self._threads)
        rows, places = np.nonzero(items >= 0)
        named = {engine.user: source.ids(engine.user)[rows]} if engine.user else {}
        named[engine.catalogue.name] = engine.catalogue.ids.ids(items[rows, places] + FIRST_ID)
        return self._lists(rows, named, scores[rows, places], places)

    def _lists(self, rows: np.ndarray, named: Mapping[str, np.ndarray], scores: np.ndarray, places: np.ndarray) -> Any:
        """A column of the log that is called "query", "score" or "rank" keeps its name, and ours gains a _."""
        query, score, rank = (name + "_" * (name in named) for name in ("query", "score", "rank"))
        table = {query: rows, **named, score: scores.astype(np.float64), rank: places + 1}
        return make_frame(table, self._engine.schema.library)

    def predict(self, pairs: Any, *, events: Any = None) -> np.ndarray:
        """The score of each row's item for its user and context. An unknown item scores as an average one."""
        engine, source = self._engine, Source(pairs, "The pairs")
        items = engine.catalogue.numbers(source)
        if engine.user and not (set(engine.schema.names) - {engine.user}) & set(source.names):
            source = self._source(source.ids(engine.user))
        if events is None:
            queries, rows = engine.distinct_queries(source, self._threads)
        else:
            queries, rows = self._queries(source, events), np.arange(len(items))
        return engine.scores(queries, rows, items, self._threads).astype(np.float64)

    def query_vectors(self, queries: Any, *, events: Any = None) -> np.ndarray:
        """Queries × (rank + 2). Their dot products with `item_vectors()` are the scores, apart from pair features."""
        return self._queries(self._source(queries), events).vectors

    def item_vectors(self) -> np.ndarray:
        """Items × (rank + 2), in the order of `items_`, for a nearest-neighbour index by inner product."""
        return self._engine.index.vectors[:-1].copy()

    def similar(self, column: str, ids: Any, k: int = 10) -> Any:
        """The k other values of a column that are nearest to each id by cosine, in a frame like `recommend`'s."""
        vocabulary, index = self._engine.directions(str(column))
        own = vocabulary.known_slots(str(column), ids).astype(np.intp) - FIRST_ID
        found, scores = index.top(index.vectors[own], _check_k(k), excluding_self(own), self._threads)
        rows, places = np.nonzero(found >= 0)
        return self._lists(
            rows, {str(column): vocabulary.ids(found[rows, places] + FIRST_ID)}, scores[rows, places], places
        )

    def _content(self) -> dict[str, Any]:
        return {"engine": self._engine.state()}

    def _restore(self, content: dict[str, Any], result: Fit) -> Self:
        self._check_parameters()
        engine = Engine.from_state(content["engine"], result.model)
        check_past(engine, result.state)
        return self._adopt(engine, result)


def _check_k(k: Any) -> int:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k={k!r} is not valid. Use a whole number from 1.")
    return int(k)
