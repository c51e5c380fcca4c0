"""One whole fit: the solver's passes, and how many of them to run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmkit.kernels.randomness import derive_key, shuffle
from fmkit.model.model import Model
from fmkit.solvers.loop import Solver, train
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.progress import ProgressBar
from fmkit.solvers.start import SPLIT
from fmkit.solvers.stochastic import Stochastic

DEFAULT_PASSES = {"adagrad": 100, "sgd": 100, "als": 100, "mcmc": 200}
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 200_000
_FEWEST_ROWS_TO_SPLIT = 100


@dataclass(frozen=True)
class Fit:
    """What a fit leaves behind."""

    solver: str
    model: Model
    state: dict[str, Any]  # the solver's own, for going on
    seed: int
    history: list[dict[str, Any]]
    best_iter: int  # the passes that the model has had


def fit(
    name: str,
    sample: Sample,
    settings: Settings,
    *,
    max_iter: int | None,
    early_stopping: bool,
    validation: Sample | None = None,
    previous: Fit | None = None,
    verbose: bool | None = None,
    without: Callable[[Sample], Sample] = lambda sample: sample,
) -> Fit:
    """Train on `sample`, going on from `previous` if given.

    Stopping early without `validation` holds some rows out to find the best number of passes, then trains
    afresh on all rows for that many: no row is wasted, and no id that only the held-out rows have.
    `without` rebuilds any features of a sample that were derived from rows outside it.
    """
    passes = max_iter or (previous and previous.state.get("chosen")) or DEFAULT_PASSES[name]
    stop_early = early_stopping and name != "mcmc"
    history = list(previous.history) if previous else []
    with ProgressBar(verbose) as progress:
        search = None
        # A model that goes on has already seen any rows that could be held out.
        if stop_early and validation is None and previous is None and len(sample.order) >= _FEWEST_ROWS_TO_SPLIT:
            kept, held_out = _split(sample, settings.seed)
            kept = without(kept)
            progress.begin(f"{name}, validating", passes)
            search = train(
                _solver(name, kept, settings, None),
                passes,
                progress,
                replace(held_out, design=kept.design),
                stop_early=True,
                threads=settings.threads,
            )
            passes = search.best_pass

        solver = _solver(name, sample, settings, previous)
        stop_early = stop_early and validation is not None
        progress.begin(name, passes)
        run = train(
            solver, passes, progress, validation, stop_early=stop_early, keep_best=stop_early, threads=settings.threads
        )
    model, state = solver.finish()
    best_iter = solver.passes
    if run.best_model is not None:
        for target, source in zip(model.parameters.slot(), run.best_model.parameters.slot(), strict=True):
            target[...] = source
        model = replace(run.best_model, parameters=model.parameters)
        best_iter = run.history[run.best_pass - 1]["iteration"]
    state["chosen"] = search.best_pass if search else previous and previous.state.get("chosen")
    return Fit(name, model, state, settings.seed, history + (search or run).history, best_iter)


def _solver(name: str, sample: Sample, settings: Settings, previous: Fit | None) -> Solver:
    start = (previous.model, previous.state) if previous else (None, None)
    return Stochastic(name, sample, settings, *start)


def _split(sample: Sample, seed: int) -> tuple[Sample, Sample]:
    order = np.empty_like(sample.order)
    shuffle(sample.order, derive_key(seed, SPLIT), order)
    held_out = np.zeros(sample.design.n_rows, bool)
    held_out[order[: min(int(_HELD_OUT_SHARE * len(order)), _MOST_HELD_OUT)]] = True
    chosen = held_out[sample.order]
    return replace(sample, order=sample.order[~chosen]), replace(sample, order=sample.order[chosen])
