"""Training a recommender on a further batch of events."""

from dataclasses import replace
from typing import Any

import numpy as np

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

_PASSES = 8
_SQUARE_PER_EVENT = 0.1  # what AdaGrad would have summed up, for a model that ALS trained


def learn_further(
    engine: Engine, fit: Fit, plan: Plan, settings: Settings, log: Any, weights: Any, tables: Any
) -> tuple[Engine, Fit]:
    """A few passes of single steps under the model's own loss and penalty. The arguments stay as they are."""
    state, loss, memories = fit.state, fit.model.response.loss, len(plan.history_keys) + plan.previous_basket
    own = replace(engine.schema, relations=engine.schema.relations[: len(engine.schema.relations) - memories])
    schema, catalogue, events = read_log(plan, log, weights, tables, settings.threads, True, (own, engine.catalogue))
    past = Events(**state["past"]) if "past" in state else None
    training = Training(Task(plan, schema, catalogue, settings.threads), events, settings.structure, engine, past)

    layouts = _spans(engine.schema, engine.catalogue), _spans(training.schema, catalogue)
    size = training.schema.n_features + catalogue.schema.n_features
    model = moved(engine.model, *layouts, size, settings.structure)
    if past:
        item_biases(model, training.schema)[: len(state["gains"])] -= state["gains"]
    squares = move(state.get("squares", _SQUARE_PER_EVENT * engine.model.counts), np.zeros(size), *layouts)

    recipe = STARTS[loss]._replace(factors=state["penalty"], negatives=state["negatives"])
    settings = replace(settings, response=Response(loss), recipe=recipe, seed=fit.seed)
    solver = EventDescent(training.choices, settings, model, {"passes": fit.best_iter, "squares": squares})
    history = train(solver, _PASSES, ProgressBar(False)).history
    engine = training.engine(solver.current(), state.get("pair_weights"))
    state = state | solver.finish()[1] | training.state(state.get("pair_weights"))
    return engine, replace(fit, model=engine.model, state=state, history=fit.history + history, best_iter=solver.passes)


def check_past(engine: Engine, state: dict[str, Any]) -> None:
    """A saved model's events will index kernels' arrays."""
    if "past" in state:
        past = Events(**state["past"])
        sizes = [(slots, engine.schema.find(key)[0].vocabulary.size) for key, slots in past.keys.items()]
        for values, size in [(past.item, len(engine.catalogue)), *sizes]:
            if values.shape != past.query.shape or not 0 <= values.min() <= values.max() < size:
                raise ValueError("its events do not match its ids")


def _spans(queries: Schema, catalogue: Catalogue) -> Spans:
    return queries.spans() + [(queries.n_features + first, used) for first, used in catalogue.schema.spans()]
