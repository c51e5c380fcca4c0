"""One whole fit: which recipe to follow, and for how many passes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fmkit.kernels.randomness import derive_key
from fmkit.model.model import Model
from fmkit.model.projection import with_doubt
from fmkit.model.unseen import fill_unseen, fit_fallbacks
from fmkit.solvers.adaptive import AdaptiveDescent
from fmkit.solvers.alternating import Als
from fmkit.solvers.catalog import STOCHASTIC
from fmkit.solvers.loop import DivergenceError, Run, Solver, train
from fmkit.solvers.mcmc import Mcmc
from fmkit.solvers.pairwise import PairDescent, Pairs
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.progress import ProgressBar
from fmkit.solvers.recipes import RECIPES
from fmkit.solvers.start import SPLIT
from fmkit.solvers.stochastic import RowDescent

_SOLVERS: dict[str, Callable[..., Solver]] = {
    **dict.fromkeys(STOCHASTIC, RowDescent),
    "pairs": PairDescent,
    "sgda": AdaptiveDescent,
    "als": Als,
    "mcmc": Mcmc,
}
DEFAULT_PASSES = dict.fromkeys(RECIPES, 100) | {"mcmc": 300}
PATIENCE = 4  # passes without progress before stopping early
_SMALL = 5_000_000  # non-zeros up to which every recipe is tried; above, the search ends at the first that is worse


@dataclass(frozen=True)
class Fit:
    """What a fit leaves behind."""

    solver: str
    model: Model
    state: dict[str, Any]  # the solver's own, for going on
    seed: int
    recipe: int
    history: list[dict[str, Any]]
    best_iter: int  # the passes that the model has had
    default_passes: int  # of a fit that goes on from this one


def fit(
    sample: Sample,
    settings: Settings,
    early_stopping: bool,
    validation: Sample | None = None,
    previous: Fit | None = None,
    verbose: bool | None = None,
) -> Fit:
    """Train on `sample`, going on from `previous` if given.

    Stopping early without `validation` holds some rows out to find the best recipe and number of passes, then trains
    afresh on all rows: no row is wasted, and no id that only the held-out rows have.
    """
    name = settings.solver
    default_passes = previous.default_passes if previous else DEFAULT_PASSES[name]
    settings = replace(settings, passes=settings.passes or default_passes, adapt_on=validation)
    stop_early = early_stopping and name != "mcmc"
    fixed = settings.l2 is not None and (name == "als" or settings.learning_rate is not None)
    recipes = [previous.recipe] if previous else [0] if fixed else list(range(len(RECIPES[name])))
    start = (previous.model, previous.state) if previous else (None, None)
    history = previous.history if previous else []

    def attempt(recipe: int, rows: Sample, held_out: Sample | None, patience: int | None, passes: int) -> Attempt:
        progress.begin(name if patience is None else f"{name}, trial {recipe + 1}", passes)
        solver = _SOLVERS["pairs" if isinstance(rows, Pairs) else name](
            rows, replace(settings, recipe=RECIPES[name][recipe]), *start
        )
        keep_best = patience is not None and validation is not None
        run = train(
            solver, passes, progress, held_out.validator(settings.threads) if held_out else None, patience, keep_best
        )
        return Attempt(recipe, run, solver if keep_best or patience is None else None)

    def best_attempt(rows: Sample, held_out: Sample) -> Attempt:
        best = attempt(recipes[0], rows, held_out, PATIENCE, settings.passes)
        for recipe in recipes[1:]:
            try:
                other = attempt(recipe, rows, held_out, PATIENCE, settings.passes)
            except DivergenceError:
                continue
            if other.run.best_loss < best.run.best_loss:
                best = other
            elif rows.design.stored > _SMALL:
                break
        return best

    # A model that goes on has seen any rows that could be held out, and a few passes cannot stop early anyway.
    can_split = previous is None and settings.passes > PATIENCE and sample.can_split
    with ProgressBar(verbose) as progress:
        if stop_early and validation is not None:
            shown = final = best_attempt(sample, validation)
        elif stop_early and can_split:
            kept, held_out = sample.split(derive_key(settings.seed, SPLIT))
            if sample.design.from_rows:
                kept = replace(kept, design=sample.design.from_rows(kept.used_rows()))
            shown = best_attempt(kept, replace(held_out, design=kept.design))
            default_passes = shown.run.best_pass
            final = attempt(shown.recipe, sample, None, None, default_passes)
        else:
            shown = final = attempt(recipes[0], sample, validation, None, settings.passes)
    model, state, best_iter = final.result()
    if sample.design.groups is not None:
        fill_unseen(model, sample.design.groups)
        model = fit_fallbacks(model, sample.design, settings.threads)
    model = with_doubt(model, sample.design)
    return Fit(name, model, state, settings.seed, final.recipe, history + shown.run.history, best_iter, default_passes)


@dataclass(frozen=True)
class Attempt:
    recipe: int
    run: Run
    solver: Solver | None  # dropped where only the run's losses matter

    def result(self) -> tuple[Model, dict[str, Any], int]:
        """The model of the best pass if that was kept, else of the last, with the solver's state and that pass."""
        assert self.solver is not None
        (model, state), best = self.solver.finish(), self.run.best_model
        if best is None:
            return model, state, self.solver.passes
        model.parameters.assign(best.parameters.unpadded())
        return replace(best, parameters=model.parameters), state, self.run.history[self.run.best_pass - 1]["iteration"]
