"""Stochastic solvers: the paper's SGD, and AdaGrad."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fmkit.features.design import Census
from fmkit.features.memory import require_memory
from fmkit.kernels import losses, updates
from fmkit.kernels.descent import Workspace, descend
from fmkit.kernels.randomness import derive_key, shuffle
from fmkit.kernels.rows import frozen
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.threads import rounds, run_together
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.start import SHUFFLE, constant_scores, start_model

BATCH_ROWS, BATCH_ENTRIES = 1024, 8192
_SLOTS = {"sgd": 0, "sgda": 1, "adagrad": 1}


class Descent:
    """Shuffled passes of single steps. A subclass says what a step is taken on: a row, a pair or an event."""

    slots: int | None = None  # of optimiser state for each weight, if not the rule's own number

    def __init__(
        self,
        settings: Settings,
        census: Census,
        steps: np.ndarray,
        cost: float,
        heaviest: float,
        model: Model | None,
        state: Any,
    ) -> None:
        """`steps` are shuffled for each pass, and one takes about `cost` nanoseconds."""
        self.settings, self.steps, self.order = settings, steps, steps.copy()
        self.passes: int = state["passes"] if state else 0
        structure, features = settings.structure, len(census.counts)
        slots = _SLOTS[settings.solver] if self.slots is None else self.slots
        require_memory(
            Parameters.size(structure, settings.response.outputs, features, slots),
            f"A model of {features:,} features with {structure.width:,} factors each",
            "Lower the rank, or number the features in use from 0, without gaps.",
        )
        self.model = start_model(settings, census, slots, model)

        # A feature's penalty is shared out over its rows, so that an epoch applies it once.
        counts, table = np.maximum(census.counts, 1, dtype=np.float32), self.model.parameters.tables.linear
        table[:, :, -2], table[:, :, -1] = (penalty / counts for penalty in settings.penalties(census))
        if settings.linear is not True:
            table[:, :, -2] = np.where(settings.linear, table[:, :, -2], -1)
        self.model.parameters.tables.bias[:, -2] = settings.bias_penalty if settings.bias else -1

        rate, recipe, norm = settings.learning_rate, settings.recipe, census.mean_square_norm
        if settings.solver != "adagrad":
            self.rule: Any = updates.Sgd(np.float32(rate or 0.3 * recipe.rate / (1 + norm) / heaviest**0.5))
        else:
            self.rule = updates.AdaGrad(np.float32(rate or recipe.rate / norm**0.5), np.float32(recipe.floor))
        self.rounds = rounds(len(steps), cost, settings.threads if settings.lock_free else 1)
        self.spaces = [self._workspace() for _ in range(max(map(len, self.rounds)))]

    def _workspace(self) -> Any:
        raise NotImplementedError

    def _descend(self, part: slice, space: Any) -> float:
        """Take the steps order[part]. Returns their summed loss."""
        raise NotImplementedError

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        if self.settings.shuffle:
            shuffle(self.steps, derive_key(self.settings.seed, SHUFFLE, self.passes), self.order)
        total = 0.0
        for parts in self.rounds:
            total += sum(run_together(lambda task: self._descend(*task), list(zip(parts, self.spaces, strict=False))))
            tick(parts[-1].stop / len(self.order))
        self.passes += 1
        return {"train_loss": total / len(self.order)}

    def current(self) -> Model:
        return self.model

    def finish(self) -> tuple[Model, dict[str, Any]]:
        return self.model, {"passes": self.passes}


class RowDescent(Descent):
    def __init__(self, sample: Sample, settings: Settings, model: Model | None = None, state: Any = None) -> None:
        self.sample, design, response = sample, sample.design, settings.response
        self.loss = losses.CODES["softmax" if response.loss == "logistic" and response.outputs > 1 else response.loss]
        cost = response.outputs * (60 + design.mean_length * (3 + settings.structure.width / 3))
        super().__init__(
            settings, sample.census(), sample.order, cost, float(sample.weights.max(initial=1)), model, state
        )
        if model is None:
            self.model.parameters.tables.bias[:, 0] = constant_scores(sample, response)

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
