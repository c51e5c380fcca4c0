"""Stochastic solvers: the paper's SGD, and AdaGrad."""

from collections.abc import Callable
from typing import Any

import numpy as np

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
from fmkit.solvers.start import SHUFFLE, start_model

_BATCH_ROWS, _BATCH_ENTRIES = 1024, 8192


class Stochastic:
    def __init__(
        self, name: str, sample: Sample, settings: Settings, model: Model | None = None, state: Any = None
    ) -> None:
        self.sample, self.settings = sample, settings
        self.passes: int = state["passes"] if state else 0
        design, structure, response = sample.design, settings.structure, settings.response
        slots = {"sgd": 0, "adagrad": 1}[name]
        require_memory(
            Parameters.size(structure, response.outputs, design.n_features, slots),
            f"A model of {design.n_features:,} features at rank {structure.rank}",
            "Lower the rank, or number the features in use from 0, without gaps.",
        )
        census = design.census(sample.order)
        self.model = start_model(sample, settings, census, slots, model)

        # A feature's penalty is shared out over its rows, so that an epoch applies it once.
        counts, table = np.maximum(census.counts, 1, dtype=np.float32), self.model.parameters.tables.linear
        table[:, :, -2], table[:, :, -1] = (penalty / counts for penalty in settings.penalties(census))

        rate, recipe, norm = settings.learning_rate, settings.recipe, census.mean_square_norm
        if name == "sgd":
            heaviest = float(sample.weights.max(initial=1))
            self.rule: Any = updates.Sgd(np.float32(rate or 0.3 * recipe.rate / (1 + norm) / heaviest**0.5))
        else:
            self.rule = updates.AdaGrad(np.float32(rate or recipe.rate / norm**0.5), np.float32(recipe.floor))
        self.loss = losses.CODES["softmax" if response.loss == "logistic" and response.outputs > 1 else response.loss]
        self.order = np.empty_like(sample.order)
        cost = response.outputs * (60 + design.mean_length * (3 + structure.width / 3))
        self.rounds = rounds(len(sample.order), cost, settings.threads if settings.lock_free else 1)
        self.spaces = [self._workspace() for _ in range(max(map(len, self.rounds)))]

    def _workspace(self) -> Workspace:
        heads = self.settings.response.outputs
        return Workspace(
            self.sample.design.batch(_BATCH_ROWS, _BATCH_ENTRIES),
            self.settings.structure.memo(heads),
            aligned_zeros(heads, _BATCH_ROWS),
            *aligned_zeros(3, _BATCH_ROWS),
        )

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        sample, parameters = self.sample, self.model.parameters
        shuffle(sample.order, derive_key(self.settings.seed, SHUFFLE, self.passes), self.order)
        data = frozen(sample.targets), frozen(sample.weights)

        def work(task: tuple[slice, Workspace]) -> float:
            rows, step = self.order[task[0]], (parameters.structure.kernel, self.loss, self.rule)
            return descend(sample.design.rows, rows, *data, *step, parameters.tables, task[1])

        total = 0.0
        for parts in self.rounds:
            total += sum(run_together(work, list(zip(parts, self.spaces, strict=False))))
            tick(parts[-1].stop / len(self.order))
        self.passes += 1
        return {"train_loss": total / len(self.order)}

    def current(self) -> Model:
        return self.model

    def finish(self) -> tuple[Model, dict[str, Any]]:
        return self.model, {"passes": self.passes}
