"""Which draws of a chain are kept, and their storage."""

from dataclasses import replace

import numpy as np

from fmkit.model.model import Model
from fmkit.model.parameters import Parameters
from fmkit.solvers.problem import Settings

BURN_IN_SHARE = 0.05


def kept_sweeps(total: int, capacity: int) -> list[int]:
    """After the burn-in, every sweep whose number is a multiple of the smallest power of two that fits.

    A longer chain keeps no early sweep that a shorter one dropped, so a chain run in pieces keeps the same draws.
    Where one draw is all that fits, it is the last.
    """
    burn_in, stride = int(BURN_IN_SHARE * total), 1
    while total - burn_in > capacity * stride:
        stride *= 2
    return list(range((burn_in // stride + 1) * stride, total + 1, stride)) if capacity > 1 else [total]


class Draws:
    """Room for the draws that the chain will hold at the end of this fit."""

    def __init__(self, settings: Settings, n_features: int, done: int, earlier: Model | None, kept: list[int]) -> None:
        self._settings, self._n_features = settings, n_features
        one = Parameters.size(settings.structure, settings.response.outputs, n_features)
        if one > settings.draw_budget:
            raise ValueError(
                f"One draw takes {one / 1e6:,.3g} MB, more than draw_budget_mb={settings.draw_budget / 1e6:g}. "
                "Raise draw_budget_mb to hold ten or more, lower the rank, or use solver='adagrad'."
            )
        wanted = kept_sweeps(done + settings.passes, int(settings.draw_budget // one))
        self.sweeps = [sweep for sweep in wanted if sweep > done or sweep in kept]
        self.size = one * len(self.sweeps)
        self._places = {sweep: place for place, sweep in enumerate(self.sweeps)}
        self._earlier = earlier, kept or []
        self._model: Model | None = None

    def wants(self, sweep: int) -> bool:
        return sweep in self._places

    def keep(self, sweep: int, source: Model, draw: int = 0) -> None:
        outputs, place, count = source.response.outputs, self._places[sweep], len(self.sweeps)
        if self._model is None:
            parameters = Parameters.zeros(self._settings.structure, count * outputs, self._n_features)
            cutpoints = np.zeros((count, source.cutpoints.shape[1]))
            self._model = replace(source, parameters=parameters, cutpoints=cutpoints, noise=np.zeros(count))
        for target, table in zip(self._model.parameters.tables, source.parameters.tables, strict=True):
            target[place * outputs : (place + 1) * outputs] = table[
                draw * outputs : (draw + 1) * outputs, : target.shape[1]
            ]
        self._model.noise[place] = source.noise[draw]
        if source.cutpoints.size:
            self._model.cutpoints[place] = source.cutpoints[draw]

    def posterior(self, last: Model) -> Model:
        earlier, kept = self._earlier
        for draw, sweep in enumerate(kept):
            if earlier is not None and self.wants(sweep):
                self.keep(sweep, earlier, draw)
        assert self._model is not None
        return replace(self._model, counts=last.counts)
