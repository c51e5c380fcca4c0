"""The one training loop: passes, history, progress, validation, stopping and divergence."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from fmkit.model.model import Model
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


def train(
    solver: Solver,
    passes: int,
    progress: ProgressBar,
    validate: Callable[[Model], float] | None = None,
    patience: int | None = None,
    keep_best: bool = False,
) -> Run:
    """Run up to `passes` passes."""
    run, last_gain = Run(), 0
    for number in range(1, passes + 1):
        record = solver.run_pass(progress.tick)
        model = solver.current()
        if not record["train_loss"] < _DIVERGED * model.response.outputs:
            raise DivergenceError(
                f"Training diverged in epoch {solver.passes}: the loss is {record['train_loss']:.3g}. "
                "Lower learning_rate, or leave it unset."
            )
        record = {"iteration": solver.passes, **record, "train_loss": record["train_loss"] * model.response.scale**2}
        if validate is not None:
            loss = record["val_loss"] = validate(model)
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
