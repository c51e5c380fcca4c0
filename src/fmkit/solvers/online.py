"""Learning from one batch after another, in place, at a cost that follows the batch and not the model."""

from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.features.drift import DRIFT
from fmkit.model.model import Model, Response, scaled
from fmkit.model.parameters import Parameters, require_room
from fmkit.solvers.fitting import Fit
from fmkit.solvers.loop import DivergenceError, train
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.progress import ProgressBar
from fmkit.solvers.recipes import RECIPES
from fmkit.solvers.start import constant_scores, randomise
from fmkit.solvers.stochastic import SLOTS, RowDescent, set_penalties

_FEWEST_TO_RACE, _MOST_COUNTED = 1000, 2**32 - 1
_SMALL = 2_000_000  # non-zeros up to which every recipe is tried
_ROWS_TO_TRUST = 200
_TYPICAL_SQUARE = 0.1  # of a gradient
_PROBIT_TO_LOGIT, _SEVERAL_PROBITS_TO_LOGITS = 1.7, 1.3


class InPlace(RowDescent):
    """For a model whose penalties are set."""

    whole_epochs = False

    def _start(self, settings: Settings, previous: Any, state: Any) -> tuple[Model, float]:
        return previous, state["norm"]


def learn_first(sample: Sample, settings: Settings) -> Fit:
    """The recipes race on the first batch. Each row is scored before it is learned from, so none is held out."""
    losses = []
    if len(sample.order) >= _FEWEST_TO_RACE and (settings.learning_rate is None or settings.l2 is None):
        for recipe in range(len(RECIPES[settings.solver])):
            try:
                losses.append(_begin(sample, settings, recipe).history[0]["train_loss"])
            except DivergenceError:
                losses.append(np.inf)
            if losses[-1] > min(losses) and sample.design.stored > _SMALL:
                break
    return _begin(sample, settings, int(np.argmin(losses or [0])))  # again, so that only one model exists at a time


def _begin(sample: Sample, settings: Settings, recipe: int) -> Fit:
    shape = settings.structure, settings.response.outputs, sample.design.n_features, SLOTS[settings.solver]
    require_room(*shape)
    model = Model(Parameters.zeros(*shape), settings.response, np.zeros(sample.design.n_features, np.uint32))
    model.parameters.tables.bias[:, 0] = constant_scores(sample, settings.response)
    return learn(
        sample, settings, Fit(settings.solver, model, {"passes": 0, "rows": 0}, settings.seed, recipe, [], 0, 1)
    )


def learn(sample: Sample, settings: Settings, fit: Fit, epoch: int = 0, undo: bool = False) -> Fit:
    """One pass. The rows of a later `epoch` have been counted already. With `undo`, a failure changes nothing."""
    model, state, census = fit.model, fit.state, sample.census()
    settings = replace(settings, recipe=RECIPES[settings.solver][fit.recipe])
    touched, rows = sample.design.features_in(sample.order, census), len(sample.order)
    before, seen = model.counts[touched], state["rows"]
    counts = np.minimum(before + census.counts[touched].astype(np.int64) * (epoch == 0), _MOST_COUNTED)
    norm = (seen * state.get("norm", census.mean_square_norm) + rows * census.mean_square_norm) / (seen + rows)
    state = state | {"norm": norm, "rows": seen + rows, "epochs": max(epoch, state.get("epochs", 0))}
    kept = model.parameters.take(touched) if undo else None
    try:
        _add_noise(model.parameters, touched[before == 0], norm, settings, state["passes"])
        set_penalties(model.parameters, touched, counts, norm, settings)
        (record,) = train(InPlace(sample, settings, model, state), 1, ProgressBar(False)).history
    except BaseException:
        if kept:
            model.parameters.put(touched, kept)
        raise
    model.counts[touched] = counts
    fit.history.append(record | {"rows": rows})
    return replace(fit, state=state | {"passes": state["passes"] + 1}, best_iter=fit.best_iter + 1)


def _add_noise(parameters: Parameters, features: np.ndarray, norm: float, settings: Settings, batch: int) -> None:
    """Drawn by position among the features, so that spare ones, which a saved model lacks, change nothing."""
    noise = Parameters.zeros(parameters.structure, parameters.heads, len(features))
    randomise(noise, np.arange(len(features)), norm, settings, batch)
    parameters.slot().factors[:, features] += noise.tables.factors


def resumable(fit: Fit, solver: str) -> Fit:
    """The fit of a plain FM, ready for `learn`. A probit link becomes a logistic one.

    If another solver trained it, the new state says that each feature has had its rows, so well-known ones move slowly.
    """
    model = fit.model
    if model.response.loss == "probit":
        factor = _PROBIT_TO_LOGIT if model.response.outputs == 1 else _SEVERAL_PROBITS_TO_LOGITS
        model = replace(scaled(model, factor), response=replace(model.response, loss="logistic"))
    if fit.solver != solver or model.parameters.slots != SLOTS[solver]:
        model = replace(model, parameters=model.parameters.copy().copy(SLOTS[solver]))
        for table in model.parameters.slot(1) if SLOTS[solver] else ():
            counts = (
                model.counts.max(initial=0) if table.ndim == 1 else model.counts.reshape(-1, *[1] * (table.ndim - 2))
            )
            table[:] = _TYPICAL_SQUARE * counts
        fit = replace(fit, solver=solver, recipe=0, state={"passes": fit.best_iter, "unit": fit.state.get("unit", 1.0)})
    if "rows" not in fit.state or not model.counts.flags.writeable:
        model = replace(model, counts=model.counts.astype(np.uint32))
        fit = replace(fit, state={"rows": int(model.counts.max(initial=0))} | fit.state, history=list(fit.history))
    return replace(fit, model=model)


def following(fit: Fit, targets: np.ndarray) -> Fit:
    """A regression whose shift and scale are restated once all targets so far have left them far behind."""
    model, old, rows = fit.model, fit.model.response, fit.state["rows"]
    mean, variance = fit.state.get("moments", (old.shift, old.scale**2))
    share, gap = len(targets) / (rows + len(targets)), float(targets.mean()) - mean
    mean, variance = mean + share * gap, (1 - share) * (variance + share * gap**2) + share * float(targets.var())
    new = Response.standardising(mean, variance**0.5)
    if not old.scale / DRIFT < new.scale < old.scale * DRIFT or abs(mean - old.shift) > DRIFT * old.scale:
        # After a constant target, the weights are still those that any scale starts from.
        learned = old.scale > 2 * Response.standardising(old.shift, 0).scale
        model = replace(model, parameters=model.parameters.copy(model.parameters.slots), response=new)
        model.parameters.slot().bias[:] += (old.shift - new.shift) / old.scale * learned
        model = scaled(model, old.scale / new.scale if learned else 1)
    return replace(fit, model=model, state=fit.state | {"moments": (mean, variance)})


def with_columns_restated(model: Model, columns: np.ndarray, old: Any, new: Any) -> Model:
    """For the (shift, scale) of these columns going from `old` to `new`, so that x was a·x' + b.

    A well-known column keeps its effect; the shift of its interactions is made up for in the plain model. What a few
    rows have taught would be magnified, so such a column starts again from its weights as they are, or smaller.
    """
    parameters, trusted = model.parameters, model.counts[columns] >= _ROWS_TO_TRUST
    if model.counts[columns].any():
        parameters = parameters.copy(parameters.slots)
        a, b = new[1] / old[1], (new[0] - old[0]) / old[1] * trusted
        a, (bias, linear, factors) = np.where(trusted, a, np.minimum(a, 1)), parameters.slot()
        bias += linear[:, columns] @ b
        for head in range(parameters.heads) if parameters.structure.is_plain and b.any() else ():
            shifts = b[:, None] * factors[head, columns]
            bias[head] += (np.sum(shifts.sum(axis=0) ** 2) - np.sum(shifts**2)) / 2
            linear[head] += factors[head] @ shifts.sum(axis=0).astype(np.float32)
            linear[head, columns] -= (factors[head, columns] * shifts).sum(axis=1)
        linear[:, columns] *= a
        factors[:, columns] *= a[:, None]
        for table in (table for slot in range(parameters.slots or 0) for table in parameters.slot(1 + slot)[1:]):
            table[:, columns[~trusted]] = 0
    return replace(model, parameters=parameters)
