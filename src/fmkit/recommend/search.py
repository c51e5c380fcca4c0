"""Choosing a recommender's loss, penalty and number of passes on held-out events, then training on all."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmkit.kernels.randomness import derive_key
from fmkit.model.model import Model, Response
from fmkit.recommend.engine import Engine
from fmkit.recommend.log import Events
from fmkit.recommend.training import Task, Training
from fmkit.recommend.validation import Validation, hold_out
from fmkit.solvers.choices.sampled import EventDescent
from fmkit.solvers.choices.whole import WholeCatalogue
from fmkit.solvers.fitting import Fit
from fmkit.solvers.loop import Run, Solver, train
from fmkit.solvers.problem import Settings
from fmkit.solvers.progress import ProgressBar
from fmkit.solvers.recipes import Recipe
from fmkit.solvers.start import SPLIT

# Where the search starts for each loss. A sampled loss's penalty is per occurrence.
STARTS = {
    "squared": Recipe(0.04, 0.01, 0.03, 0, 0.09, 1, negatives=12),
    "softmax": Recipe(0.25, 0.01, 0.1, 1, 0.012, 1),
    "warp": Recipe(0.12, 0.01, 0.1, 1, 0.02, 1),
    "bpr": Recipe(0.12, 0.01, 0.1, 1, 0.004, 1),
}
_EPOCHS, _MOST_EPOCHS, _PATIENCE = 20, 60, 3
# All trials of the squared loss go on from the same first sweeps, and without `max_iter`, the last fit from the best.
_SWEEPS, _SHARED_SWEEPS, _TRIAL_SWEEPS, _LAST_SWEEPS = 15, 4, 3, 8
_FEWEST_QUERIES, _MOST_STEPS, _GAIN = 30, 4, 1.002
_MOST_SQUARED_FLOATS, _LONGEST_SAMPLED_QUERY = 1 << 27, 64


@dataclass(frozen=True)
class _Trial:
    settings: Settings
    ndcg: float
    run: Run
    pair_weights: np.ndarray | None
    model: Model | None  # of the squared loss, whose sweeps can go on from it


def _solver(training: Training, settings: Settings, start: Model | None = None) -> Solver:
    return (WholeCatalogue if settings.response.loss == "squared" else EventDescent)(training.choices, settings, start)


def _automatic_losses(training: Training, settings: Settings) -> list[str]:
    """The squared loss is best where queries repeat. Where they hardly do, the sampled softmax may be."""
    queries = training.choices.queries
    if (
        queries.n_rows * settings.structure.width > _MOST_SQUARED_FLOATS
        or settings.learning_rate
        or training.pair_tables
    ):
        return ["softmax"]
    rare = training.choices.chosen.nnz < 10 * queries.n_rows and queries.mean_length < _LONGEST_SAMPLED_QUERY
    return ["squared", "softmax"] if rare and training.schema.terms()[0] != [training.task.plan.user] else ["squared"]


def fit_engine(
    task: Task, events: Events, settings: Settings, losses: list[str], search: bool, verbose: bool | None
) -> tuple[Engine, Fit]:
    """`losses` is empty if the choice is open. Without `search`, each loss's starting recipe is followed."""
    whole = Training(task, events, settings.structure)
    losses = losses or _automatic_losses(whole, settings)
    starts = [replace(settings, response=Response(loss), recipe=STARTS[loss]) for loss in losses]
    starts = [replace(each, solver="als") if each.response.loss == "squared" else each for each in starts]
    chosen, pair_weights, start, passes = starts[0], None, None, 0
    with ProgressBar(verbose) as progress:
        held_out = (
            hold_out(task, events, derive_key(settings.seed, SPLIT))
            if search or task.plan.pair_keys
            else np.zeros(0, bool)
        )
        history: list[dict[str, Any]] = []
        if len(np.unique(events.query[np.flatnonzero(held_out)])) >= _FEWEST_QUERIES:
            part = Training(task, events.take(np.flatnonzero(~held_out)), settings.structure)
            judge = _Judge(Validation(part, events.take(np.flatnonzero(held_out))), progress)
            best = max(map(judge.climb, starts), key=lambda trial: trial.ndcg) if search else judge.trial(chosen)
            chosen, pair_weights, start = best.settings, best.pair_weights, None if settings.passes else best.model
            if search and chosen.solver != "als":
                passes, history = best.run.best_pass, best.run.history
        elif task.plan.pair_keys:
            pair_weights = whole.guess_pair_weights()
        sweeps = _LAST_SWEEPS if start else _SWEEPS
        passes = passes or settings.passes or (sweeps if chosen.solver == "als" else _EPOCHS)
        progress.begin(chosen.response.loss, passes)
        solver = _solver(whole, chosen, start)
        run = train(solver, passes, progress)
    engine = whole.engine(solver.current(), pair_weights)
    state = {"penalty": chosen.recipe.factors, "negatives": chosen.recipe.negatives, "searched": len(events.item)}
    state |= solver.finish()[1] | whole.state(pair_weights)
    passes += _SHARED_SWEEPS + _TRIAL_SWEEPS if start else 0
    return engine, Fit(chosen.solver, engine.model, state, settings.seed, 0, history or run.history, passes, passes)


class _Judge:
    def __init__(self, validation: Validation, progress: ProgressBar) -> None:
        self.validation, self.progress, self.trials = validation, progress, 0
        self.shared: Model | None = None

    def trial(self, settings: Settings) -> _Trial:
        training, sweeps, self.trials = self.validation.training, settings.solver == "als", self.trials + 1
        if sweeps and self.shared is None:
            first, passes = _solver(training, settings), min(_SHARED_SWEEPS, settings.passes or _SWEEPS)
            self.progress.begin(settings.response.loss, passes)
            train(first, passes, self.progress)
            self.shared = first.current()
        passes = min(_TRIAL_SWEEPS, settings.passes or _SWEEPS) if sweeps else settings.passes or _MOST_EPOCHS
        self.progress.begin(f"{settings.response.loss}, trial {self.trials}", passes)
        solver = _solver(training, settings, self.shared if sweeps else None)
        validate = None if sweeps else lambda model: 1 - self.validation.ndcg(training.engine(model))
        run = train(solver, passes, self.progress, validate, validate and _PATIENCE, keep_best=True)
        model = run.best_model or solver.current()
        weights = self.validation.pair_weights(training.engine(model)) if training.pair_tables else None
        ndcg = self.validation.ndcg(training.engine(model, weights))
        return _Trial(settings, ndcg, replace(run, best_model=None), weights, model if sweeps else None)

    def climb(self, settings: Settings) -> _Trial:
        """Scale one number of the recipe after the other, up or down, for as long as that helps."""
        best, moves = self.trial(settings), [("factors", 3.5)]
        if settings.solver == "als":
            moves = [("factors", 1.7), ("negatives", 2.5), ("factors", 1.25)]
        for name, factor in moves:
            start = best
            for step in (factor, 1 / factor) if name != "factors" or settings.l2 is None else ():
                for _ in range(_MOST_STEPS):
                    recipe = best.settings.recipe
                    other = self.trial(
                        replace(settings, recipe=recipe._replace(**{name: getattr(recipe, name) * step}))
                    )
                    if other.ndcg <= best.ndcg * _GAIN:
                        break
                    best = other
                if best is not start:
                    break
        return best
