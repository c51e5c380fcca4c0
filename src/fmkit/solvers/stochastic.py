"""Stochastic solvers: the paper's SGD, AdaGrad and FTRL."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fmkit.features.design import Census
from fmkit.kernels import losses, updates
from fmkit.kernels.descent import Workspace, descend
from fmkit.kernels.randomness import derive_key, shuffle
from fmkit.kernels.rows import frozen
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.threads import rounds, run_together, split
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters, require_room
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.start import SHUFFLE, constant_scores, start_model

BATCH_ROWS, BATCH_ENTRIES = 1024, 8192
_FTRL_ROUNDS = 16  # the steps in which an epoch adds its L1 penalty, since one lump would bias the weights
SLOTS = {"sgd": 0, "sgda": 1, "adagrad": 1, "ftrl": 2}  # of optimiser state for each weight


def prepare(settings: Settings, census: Census, previous: Model | None, slots: int | None = None) -> Model:
    """The model that a descent starts from."""
    slots = SLOTS[settings.solver] if slots is None else slots
    require_room(settings.structure, settings.response.outputs, len(census.counts), slots)
    model = start_model(settings, census, slots, previous)
    set_penalties(model.parameters, slice(None), census.counts, census.mean_square_norm, settings)
    return model


def set_penalties(parameters: Parameters, features: Any, counts: np.ndarray, norm: float, settings: Settings) -> None:
    """A feature's penalty is shared out over its `counts` rows, so that an epoch applies it once."""
    shares, table = np.maximum(counts, 1, dtype=np.float32), parameters.tables.linear
    linear, factors = (penalty / shares for penalty in settings.penalties(counts, norm))
    if settings.linear is not True:
        linear = np.where(np.broadcast_to(settings.linear, parameters.n_features)[features], linear, -1)
    table[:, features, -2], table[:, features, -1] = linear, factors
    parameters.tables.bias[:, -2] = settings.bias_penalty if settings.bias else -1


class Descent:
    """Shuffled passes of single steps, in place. A subclass says what a step is taken on: a row, a pair or an event."""

    whole_epochs = True  # whether a pass goes over all the data

    def __init__(
        self, settings: Settings, model: Model, norm: float, steps: np.ndarray, cost: float, heaviest: float, state: Any
    ) -> None:
        """`norm` is a row's mean squared norm. `steps` are shuffled for each pass, and one takes `cost` nanoseconds."""
        self.settings, self.model, self.norm, self.steps, self.order = settings, model, norm, steps, steps.copy()
        self.passes: int = state["passes"] if state else 0
        self.epochs: int = state.get("epochs", 0) if state else 0  # the times that each row has been seen
        self.rate = settings.learning_rate or settings.recipe.rate / norm**0.5
        if settings.solver in ("sgd", "sgda") and not settings.learning_rate:
            self.rate = 0.3 * settings.recipe.rate / (1 + norm) / heaviest**0.5
        self.rounds = rounds(len(steps), cost, settings.threads if settings.lock_free else 1)
        if settings.solver == "ftrl" and len(self.rounds) < _FTRL_ROUNDS and self.whole_epochs:
            self.rounds = [
                split(part.start, part.stop, len(self.rounds[0])) for part in split(0, len(steps), _FTRL_ROUNDS)
            ]
        self.reached = 1.0  # the share of the epoch that is done when this round ends
        self.spaces = [self._workspace() for _ in range(max(map(len, self.rounds)))]

    @property
    def rule(self) -> Any:
        rate, floor, l1 = np.float32(self.rate), np.float32(self.settings.recipe.floor), min(self.settings.l1, 1e12)
        if self.settings.solver == "ftrl":  # its sums run over all epochs, so each epoch adds the penalty once more
            times = max(1, self.epochs + self.reached)
            return updates.Ftrl(rate, floor, np.float32(times * l1), np.float32(times * l1**2))
        return updates.AdaGrad(rate, floor) if self.settings.solver == "adagrad" else updates.Sgd(rate)

    def _workspace(self) -> Any:
        raise NotImplementedError

    def _descend(self, part: slice, space: Any) -> float:
        """Take the steps order[part]. Returns their summed loss."""
        raise NotImplementedError

    def _round(self, parts: list[slice]) -> float:
        """One thread for each part."""
        return sum(run_together(lambda task: self._descend(*task), list(zip(parts, self.spaces, strict=False))))

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        if self.settings.shuffle:
            shuffle(self.steps, derive_key(self.settings.seed, SHUFFLE, self.passes), self.order)
        total = 0.0
        for parts in self.rounds:
            self.reached = parts[-1].stop / len(self.order) if self.whole_epochs else 1
            total += self._round(parts)
            tick(parts[-1].stop / len(self.order))
        self.passes, self.epochs = self.passes + 1, self.epochs + 1
        return {"train_loss": total / len(self.order)}

    def current(self) -> Model:
        return self.model

    def finish(self) -> tuple[Model, dict[str, Any]]:
        return self.model, {"passes": self.passes, "epochs": self.epochs, "norm": self.norm}


class RowDescent(Descent):
    def __init__(self, sample: Sample, settings: Settings, model: Model | None = None, state: Any = None) -> None:
        self.sample, design, response = sample, sample.design, settings.response
        self.loss = losses.CODES["softmax" if response.loss == "logistic" and response.outputs > 1 else response.loss]
        cost = response.outputs * (60 + design.mean_length * (3 + settings.structure.width / 3))
        start = self._start(settings, model, state)
        super().__init__(settings, *start, sample.order, cost, float(sample.weights.max(initial=1)), state)

    def _start(self, settings: Settings, previous: Model | None, state: Any) -> tuple[Model, float]:
        census = self.sample.census()
        model = prepare(settings, census, previous)
        if previous is None:
            model.parameters.tables.bias[:, 0] = constant_scores(self.sample, settings.response)
        return model, census.mean_square_norm

    def _workspace(self) -> Workspace:
        heads = self.settings.response.outputs
        batch, memo = self.sample.design.batch(BATCH_ROWS, BATCH_ENTRIES), self.settings.structure.memo(heads)
        return Workspace(batch, memo, aligned_zeros(heads, BATCH_ROWS), *aligned_zeros(3, BATCH_ROWS))

    def _descend(self, part: slice, space: Workspace) -> float:
        sample, parameters = self.sample, self.model.parameters
        data = sample.design.rows, self.order[part], frozen(sample.targets), frozen(sample.weights)
        return descend(
            *data, parameters.structure.kernel, self.loss, self.settings.bounds, self.rule, parameters.tables, space
        )
