"""The solvers with libFM's penalties, priors and step sizes. `regular` is groups × (λ of w, λ of V)."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from fmkit.kernels.sweep import Prior
from fmkit.kernels.vector import LANES
from fmkit.solvers.adaptive import AdaptiveDescent
from fmkit.solvers.alternating import OFF, Als
from fmkit.solvers.mcmc import Mcmc
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.stochastic import RowDescent

# Drawing a feature's factors together would shrink them all before they have found their signal. So the first sweeps
# add this share of the initial variance to each group's.
_FLOOR, _FADING = 0.3, 0.9


class LibfmSgd(RowDescent):
    """A penalty acts in full on each occurrence."""

    def __init__(self, sample: Sample, settings: Settings, model: Any, regular: np.ndarray) -> None:
        super().__init__(sample, settings, model)
        self.model.parameters.tables.linear[0, :, -2:] = regular[0, 0] if settings.linear else -1, regular[0, 1]


class LibfmSgda(AdaptiveDescent):
    def __init__(self, sample: Sample, settings: Settings, model: Any, regular: np.ndarray) -> None:
        self.loss_scale = 2 if settings.response.loss == "squared" else 1
        super().__init__(sample, settings, model)
        self.model.parameters.slot().linear[:] = 0  # part of the method, which loaded weights undergo too
        # libFM measures the weights' spread when it last starts over on the validation rows, so a round ends there.
        rows, cycle = len(sample.order), len(self.held_out.order)
        self.restart = (rows - 1) // cycle * cycle + 1
        edges = sorted({0, self.restart, *(parts[-1].stop for parts in self.rounds)})
        self.rounds = [[slice(*pair)] for pair in pairwise(edges)]
        self.variances = self._variances()

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        def measure(done: float) -> None:
            if done == (self.restart / len(self.order) if self.passes and self.restart > 1 else 0):
                self.variances = self._variances()

        measure(0)
        return super().run_pass(measure)

    def _variances(self) -> np.ndarray:
        """Of w, then of each factor."""
        weights = self.model.parameters.unpadded()
        return np.append(weights["linear"].var(), weights["factors"][0].var(axis=0))


class LibfmAls(Als):
    def __init__(self, sample: Sample, settings: Settings, model: Any, regular: np.ndarray) -> None:
        super().__init__(sample, settings, model)
        precision = (self.prior.real * regular[:, 1:]).astype(np.float32)
        precision[:, -LANES] = regular[:, 0] if settings.linear else OFF
        means, few = np.zeros_like(precision), self.prior.few * bool(regular.min() >= 1e-2)
        self.prior = self.prior._replace(
            groups=np.array(sample.design.groups),
            precision=precision,
            mean=means,
            strength=self.prior.strength[:0],
            few=few,
        )


class LibfmMcmc(Mcmc):
    """Every constant of the hyper-priors is 1, and the noise precision is sampled for classes too."""

    def __init__(self, sample: Sample, settings: Settings, model: Any, regular: np.ndarray) -> None:
        super().__init__(sample, settings, model)

    def _next_prior(self, head: int, squared_error: float, generator: np.random.Generator) -> Prior:
        (sums, squares), n, rows = self._moments(head), self.sizes, len(self.labels)
        if self.settings.response.loss == "probit":
            squared_error = float(np.square(self.sweeper.residuals[0, :rows]).sum())
        self.noise_precision = generator.gamma((1 + rows) / 2, 2 / (1 + squared_error))
        floor = _FLOOR * _FADING**self.passes * self.settings.recipe.spread**2 / self.census.mean_square_norm**0.5
        precision = generator.gamma((1 + n) / 2, 2 / (1 + n * floor + np.maximum(squares - sums**2 / (n + 1), 0)))
        return self._with_precision(head, precision, sums, generator)
