"""SGDA: SGD that learns a penalty for each group and factor from held-out rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.kernels.adaptive import Adaptation, descend_adapting
from fmkit.kernels.descent import Workspace
from fmkit.kernels.randomness import derive_key
from fmkit.kernels.rows import frozen
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.vector import LANES
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.start import DRAW
from fmkit.solvers.stochastic import RowDescent


class AdaptiveDescent(RowDescent):
    """Without `settings.adapt_on`, a tenth of the sample serves the penalties and does not train the weights."""

    loss_scale = 1.0

    def __init__(self, sample: Sample, settings: Settings, model: Model | None = None, state: Any = None) -> None:
        self.held_out = settings.adapt_on or sample
        if settings.adapt_on is None and sample.can_split:
            sample, self.held_out = sample.split(derive_key(settings.seed, DRAW))
        super().__init__(sample, replace(settings, lock_free=False), model, state)
        design, structure, heads = self.held_out.design, settings.structure, settings.response.outputs
        groups = np.zeros(design.n_features, np.int32) if design.groups is None else design.groups
        self.penalties = aligned_zeros(heads, int(groups.max(initial=0)) + 1, structure.width + LANES)
        if state:
            self.penalties[:] = state["penalties"]
        numbered = design.batch(1, 0)
        numbered.features[:] = np.arange(len(numbered.features))
        data = frozen(groups), self.penalties, design.rows, frozen(self.held_out.targets), design.batch(1, 0)
        ahead = Parameters.zeros(structure, heads, len(numbered.features)).tables
        self.adaptation = Adaptation(self.rule.rate, np.float32(self.loss_scale), *data, ahead, numbered)

    def _descend(self, part: slice, space: Workspace) -> float:
        sample, parameters, order = self.sample, self.model.parameters, self.held_out.order
        # In the first pass some gradients are still unknown, so the penalties wait.
        held_out = order[np.arange(part.start, part.stop if self.passes else 0) % len(order)]
        data = sample.design.rows, self.order[part], frozen(sample.targets), frozen(sample.weights), held_out
        step = parameters.structure.kernel, self.loss, self.settings.bounds, parameters.tables
        return descend_adapting(*data, *step, space, self.adaptation, aligned_zeros(parameters.heads))

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        record, lanes, penalties = super().run_pass(tick), self.settings.structure.lanes, self.penalties.mean(axis=0)
        factors = {"factor_penalty": penalties[:, lanes].mean(axis=1).tolist()} if len(lanes) else {}
        return record | {"linear_penalty": penalties[:, -LANES].tolist()} | factors

    def finish(self) -> tuple[Model, dict[str, Any]]:
        return self.model, {"passes": self.passes, "penalties": self.penalties}
