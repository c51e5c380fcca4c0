"""Training a recommender on a further batch of events."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.schema import Schema
from fmkit.kernels.randomness import derive_key
from fmkit.model.growth import Spans, move, moved, same_places, start_as_unknown
from fmkit.model.model import Model, Response
from fmkit.recommend.batch import batch_choices
from fmkit.recommend.engine import Engine
from fmkit.recommend.log import Catalogue, Events, read_log
from fmkit.recommend.plan import Plan
from fmkit.recommend.search import STARTS
from fmkit.recommend.training import Task, Training, item_biases
from fmkit.solvers.choices.sampled import EventDescent
from fmkit.solvers.fitting import Fit
from fmkit.solvers.loop import train
from fmkit.solvers.problem import Settings
from fmkit.solvers.progress import ProgressBar
from fmkit.solvers.start import DRAW, SPLIT

_MOST_SEARCHED = 4_000_000
_PASSES = 2  # more would make well-known ids forget their earlier events
_GROWTH_TO_FILL = 1.1  # of the events, after which the features without any get their group's average again
_SQUARE_PER_EVENT = 0.1  # what AdaGrad would have summed up, for a model that ALS trained


def learn_further(
    engine: Engine, fit: Fit, plan: Plan, settings: Settings, log: Any, weights: Any, tables: Any
) -> tuple[Engine, Fit]:
    """A few passes of single steps under the model's own loss and penalty, on a copy of the features that they touch.

    That copy is then written into the tables that `engine` shares, so a failure before then changes nothing.
    Where more work follows that might fail, the result has tables of its own.
    """
    state, loss, threads = fit.state, fit.model.response.loss, settings.threads
    known, spare = encoders(engine, plan), not plan.keeps_events
    schema, catalogue, events = read_log(plan, log, weights, tables, threads, True, known, spare)
    past = Events(**state["past"]) if "past" in state else None
    training = Training(Task(plan, schema, catalogue, threads), events, settings.structure, engine, past)
    before, after = int(engine.popularity.sum()), int(training.popularity.sum())
    apart = plan.keeps_events or _outgrown(plan, schema, after, state)
    model, squares = _laid_out(engine, state, training.schema, catalogue, copy=apart)
    if past:
        item_biases(model, training.schema)[: len(state["gains"])] -= state["gains"]

    recipe = STARTS[loss]
    # A penalty for far fewer events would be too strong.
    penalty = min(state["penalty"], recipe.factors) if after >= 2 * state["searched"] else state["penalty"]
    recipe = recipe._replace(factors=penalty, negatives=state["negatives"])
    # Each batch numbers its features from 0, so under one seed all newcomers would start from the same vectors.
    seed = derive_key(fit.seed, DRAW, fit.best_iter)
    settings = replace(settings, response=Response(loss), recipe=recipe, seed=seed)
    choices, features = batch_choices(training, engine.seen, model.counts, derive_key(seed, SPLIT))
    part = Model(model.parameters.take(features), settings.response, model.counts[features])
    solver = EventDescent(choices, settings, part, {"passes": fit.best_iter, "squares": squares[features]})
    records = train(solver, _PASSES, ProgressBar(False)).history

    model.parameters.put(features, solver.model.parameters.copy())
    model.counts[features], squares[features] = solver.model.counts, solver.squares
    fill = int(math.log(after, _GROWTH_TO_FILL)) > int(math.log(before, _GROWTH_TO_FILL))
    engine = training.engine_around(model, state.get("pair_weights"), fill or plan.keeps_events)
    state = state | {"passes": solver.passes, "squares": squares} | training.state(state.get("pair_weights"))
    history = list(fit.history) if apart else fit.history
    history += records
    return engine, replace(fit, model=model, state=state, history=history, best_iter=solver.passes)


def _laid_out(
    engine: Engine, state: dict[str, Any], queries: Schema, catalogue: Catalogue, copy: bool = False
) -> tuple[Model, np.ndarray]:
    """The model and AdaGrad's sums for these encoders. They move only if they must."""
    old, new = _spans(engine.schema, engine.catalogue), _spans(queries, catalogue)
    model, size = engine.model, queries.n_features + catalogue.schema.n_features
    squares = state["squares"] if "squares" in state else _SQUARE_PER_EVENT * model.counts.astype(np.float32)
    writable = model.counts.flags.writeable and squares.flags.writeable
    if copy or not (writable and size == len(model.counts) and same_places(old, new)):
        model = moved(model, old, new, size, model.parameters.structure)
        squares = move(squares, np.zeros(size, np.float32), old, new)
    start_as_unknown(model, old, new)
    return model, squares


def trimmed(engine: Engine, fit: Fit) -> tuple[Engine, Fit]:
    """Without spare features."""
    queries, catalogue = engine.schema.trimmed(), Catalogue(engine.catalogue.schema.trimmed())
    if queries is engine.schema and catalogue.schema is engine.catalogue.schema:
        return engine, fit
    model, squares = _laid_out(engine, fit.state, queries, catalogue)
    engine = replace(engine, schema=queries, catalogue=catalogue, model=model)
    return engine, replace(fit, model=model, state=fit.state | {"squares": squares})


def _outgrown(plan: Plan, schema: Schema, events: int, state: dict[str, Any]) -> bool:
    """Whether a log of just users and items has doubled since the search for its settings, and is still small."""
    plain = schema.names == [plan.user] and not plan.order and not plan.pair_keys
    return plain and 2 * state["searched"] <= events <= _MOST_SEARCHED


def whole_log(engine: Engine, fit: Fit, plan: Plan) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
    """The log with its weights, if it is due for another search.

    The seen items are all of such a log. Searching again whenever it doubles costs a constant time for each event.
    """
    if not _outgrown(plan, engine.schema, engine.popularity.sum(), fit.state) or not engine.seen.matrix.nnz:
        return None
    seen, users = engine.seen.matrix.tocoo(), engine.schema.columns[0].vocabulary
    return {
        engine.schema.names[0]: users.ids(seen.row),
        plan.item: engine.catalogue.ids.ids(seen.col + FIRST_ID),
    }, seen.data


def encoders(engine: Engine, plan: Plan) -> tuple[Schema, Catalogue]:
    """Without the features that derive from the chosen items."""
    schema, derived = engine.schema, len(plan.history_keys) + plan.previous_basket
    return replace(schema, relations=schema.relations[:-derived]) if derived else schema, engine.catalogue


def check_past(engine: Engine, state: dict[str, Any]) -> None:
    """A saved model's events will index kernels' arrays."""
    if state.get("squares", engine.model.counts).shape != engine.model.counts.shape:
        raise ValueError("its optimiser state does not match its weights")
    if "past" in state:
        past = Events(**state["past"])
        sizes = [(slots, engine.schema.find(key)[0].vocabulary.size) for key, slots in past.keys.items()]
        for values, size in [(past.item, len(engine.catalogue)), *sizes]:
            if values.shape != past.query.shape or not 0 <= values.min() <= values.max() < size:
                raise ValueError("its events do not match its ids")


def _spans(queries: Schema, catalogue: Catalogue) -> Spans:
    items = catalogue.schema.spans().items()
    return queries.spans() | {("items", name): (queries.n_features + first, used) for name, (first, used) in items}
