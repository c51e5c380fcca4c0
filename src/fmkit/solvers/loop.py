"""The one training loop: passes, history, progress, validation, stopping and divergence."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from fmkit.model.model import Model, Response
from fmkit.solvers.problem import Sample
from fmkit.solvers.progress import ProgressBar

# A pass counts as progress if it beats the best validation loss by this share.
_TOLERANCE = 1e-4
# A constant prediction has a standardised loss near 1 per output.
_DIVERGED = 1e3


class Solver(Protocol):
    passes: int  # those of earlier fits included

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        """One epoch or sweep. Returns its entry for the history, with a standardised "train_loss"."""

    def current(self) -> Model:
        """The model of this moment. It shares the solver's memory."""

    def finish(self) -> tuple[Model, dict[str, Any]]:
        """The result, and the state from which a later fit can go on."""


class DivergenceError(ArithmeticError, ValueError):
    pass


@dataclass
class Run:
    history: list[dict[str, Any]] = field(default_factory=list)
    best_pass: int = 0  # counted within this run
    best_loss: float = np.inf
    best_model: Model | None = None


def mean_loss(response: Response, expected: np.ndarray, sample: Sample) -> float:
    """Mean squared error, log loss or hinge loss of outputs × rows predictions."""
    targets = sample.targets[sample.order]
    if response.loss == "squared":
        return sample.mean((expected[0] - response.shift - response.scale * targets.astype(np.float64)) ** 2)
    classes = targets.astype(np.intp)
    if response.loss == "ordinal":
        return sample.mean((expected[0] - response.levels[classes]) ** 2)
    chosen = classes == np.arange(response.outputs)[:, None] + (response.outputs == 1)
    if response.loss == "hinge":
        return sample.mean(np.maximum(0, 1 - np.where(chosen, expected, -expected)).sum(axis=0))
    if response.outputs == 1:
        likelihood = np.where(chosen, expected, 1 - expected)[0]
    else:
        likelihood = (expected * chosen).sum(axis=0) / np.maximum(expected.sum(axis=0), 1e-300)
    return sample.mean(-np.log(np.maximum(likelihood, 1e-15)))


def train(
    solver: Solver,
    passes: int,
    progress: ProgressBar,
    validation: Sample | None = None,
    patience: int | None = None,
    keep_best: bool = False,
    threads: int = 1,
) -> Run:
    """Run up to `passes` passes. A sampler is validated on the running mean of its draws' predictions."""
    run, last_gain, total = Run(), 0, 0.0
    for number in range(1, passes + 1):
        record = solver.run_pass(progress.tick)
        model = solver.current()
        if not record["train_loss"] < _DIVERGED * model.response.outputs:
            raise DivergenceError(
                f"Training diverged in epoch {solver.passes}: the loss is {record['train_loss']:.3g}. "
                "Lower learning_rate, or leave it unset."
            )
        record = {"iteration": solver.passes, **record, "train_loss": record["train_loss"] * model.response.scale**2}
        if validation is not None:
            expected = model.expect(validation.design, threads, validation.order)
            if model.is_posterior:
                total = total + expected
                expected = total / number
            loss = record["val_loss"] = mean_loss(model.response, expected, validation)
            if loss < run.best_loss * (1 - _TOLERANCE):
                last_gain = number
            if loss < run.best_loss:
                run.best_loss, run.best_pass = loss, number
                if keep_best:
                    run.best_model = None  # first, so that two copies never exist at once
                    run.best_model = replace(model, parameters=model.parameters.copy(n_features=len(model.counts)))
        run.history.append(record)
        progress.end_pass(record)
        if patience and number - last_gain >= patience:
            break
    return run
