"""Training a recommender on a further batch of events."""

from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.schema import Schema
from fmkit.model.growth import Spans, move, moved
from fmkit.model.model import Response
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

_PASSES, _MOST_SEARCHED = 8, 4_000_000
_SQUARE_PER_EVENT = 0.1  # what AdaGrad would have summed up, for a model that ALS trained


def learn_further(
    engine: Engine, fit: Fit, plan: Plan, settings: Settings, log: Any, weights: Any, tables: Any
) -> tuple[Engine, Fit]:
    """A few passes of single steps under the model's own loss and penalty. The arguments stay as they are."""
    state, loss = fit.state, fit.model.response.loss
    schema, catalogue, events = read_log(plan, log, weights, tables, settings.threads, True, encoders(engine, plan))
    past = Events(**state["past"]) if "past" in state else None
    training = Training(Task(plan, schema, catalogue, settings.threads), events, settings.structure, engine, past)

    layouts = _spans(engine.schema, engine.catalogue), _spans(training.schema, catalogue)
    size = training.schema.n_features + catalogue.schema.n_features
    model = moved(engine.model, *layouts, size, settings.structure)
    if past:
        item_biases(model, training.schema)[: len(state["gains"])] -= state["gains"]
    squares = move(state.get("squares", _SQUARE_PER_EVENT * engine.model.counts), np.zeros(size), *layouts)

    recipe = STARTS[loss]._replace(factors=state["penalty"], negatives=state["negatives"])
    if training.popularity.sum() >= 2 * state["searched"]:  # a penalty for far fewer events would be too strong
        recipe = recipe._replace(factors=min(recipe.factors, STARTS[loss].factors))
    settings = replace(settings, response=Response(loss), recipe=recipe, seed=fit.seed)
    solver = EventDescent(training.choices, settings, model, {"passes": fit.best_iter, "squares": squares})
    history = train(solver, _PASSES, ProgressBar(False)).history
    engine = training.engine(solver.current(), state.get("pair_weights"))
    state = state | solver.finish()[1] | training.state(state.get("pair_weights"))
    return engine, replace(fit, model=engine.model, state=state, history=fit.history + history, best_iter=solver.passes)


def whole_log(engine: Engine, fit: Fit, plan: Plan) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
    """A log of users and items, with its weights, if it has outgrown the search for its settings and is still small.

    The seen items are all of such a log. Searching again whenever it doubles costs a constant time for each event.
    """
    if engine.schema.names != [plan.user] or plan.order or plan.pair_keys or not engine.seen.nnz:
        return None
    if not 2 * fit.state["searched"] <= engine.popularity.sum() <= _MOST_SEARCHED:
        return None
    seen, users = engine.seen.tocoo(), engine.schema.columns[0].vocabulary
    return {
        engine.schema.names[0]: users.ids(seen.row),
        plan.item: engine.catalogue.ids.ids(seen.col + FIRST_ID),
    }, seen.data


def encoders(engine: Engine, plan: Plan) -> tuple[Schema, Catalogue]:
    """Without the features that derive from the chosen items."""
    relations = engine.schema.relations
    return replace(
        engine.schema, relations=relations[: len(relations) - len(plan.history_keys) - plan.previous_basket]
    ), engine.catalogue


def check_past(engine: Engine, state: dict[str, Any]) -> None:
    """A saved model's events will index kernels' arrays."""
    if "past" in state:
        past = Events(**state["past"])
        sizes = [(slots, engine.schema.find(key)[0].vocabulary.size) for key, slots in past.keys.items()]
        for values, size in [(past.item, len(engine.catalogue)), *sizes]:
            if values.shape != past.query.shape or not 0 <= values.min() <= values.max() < size:
                raise ValueError("its events do not match its ids")


def _spans(queries: Schema, catalogue: Catalogue) -> Spans:
    items = catalogue.schema.spans().items()
    return queries.spans() | {("items", name): (queries.n_features + first, used) for name, (first, used) in items}
