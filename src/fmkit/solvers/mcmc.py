"""Gibbs sampling with a Normal-Gamma prior per group and factor (Freudenthaler et al., 2011; Rendle, 2012)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.kernels.rows import NO_VALUES
from fmkit.kernels.sweep import Prior, group_moments
from fmkit.kernels.vector import LANES
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters
from fmkit.solvers.alternating import OFF, Als
from fmkit.solvers.draws import Draws
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.start import SWEEP

# The precision of a group's w has a Gamma prior of shape ½ and rate ½·(_RATE + n·floor), n being the group's size.
# Those of its factors have shape ½·_POOLING and share a rate that is sampled too, so a small group learns one scale.
_RATE, _POOLING, _FIRST_RATE = 0.001, 8, 0.1
# That rate has a Gamma prior of this shape, and of this scale over R·√rank for rows of mean squared norm R.
# Then the interactions of many small groups, as of a table's numbers, add up to little until the data shows otherwise.
_RATE_SHAPE, _RATE_SCALE = 0.25, 1.3
# The floor under a group's variance, times R·√rank. It keeps a factor that has not yet found its signal from
# collapsing, which a Gibbs sampler would take thousands of sweeps to undo.
# Most of it fades with the sweeps, since it also keeps idle factors noisy.
_FLOOR, _EARLY_FLOOR, _FADING = 0.0005, 0.008, 0.985
# A probit's scale grows just as slowly. So its floor starts higher, by this share of the scores' variance, and fades.
_WARMTH, _COOLING = {"probit": 0.12, "ordinal": 0.04}, 0.96
# Over-relaxed draws cross the posterior sooner and cancel some of each other's noise.
RELAXATION = 1.5


class Mcmc(Als):
    """A given `l2` fixes each prior at N(0, 1/(α·l2)), α being the precision of the noise.

    Features without rows are integrated out: they do not count in their group.
    """

    def __init__(self, sample: Sample, settings: Settings, model: Model | None = None, state: Any = None) -> None:
        design, outputs = sample.design, settings.response.outputs
        self.draws = Draws(settings, design.n_features, state["passes"] if state else 0, model, state and state["kept"])
        if model is not None and state:
            model = replace(model, parameters=Parameters.from_state(state["current"]), cutpoints=state["cutpoints"])
        super().__init__(sample, settings, model, state)

        # Without groups the mean stays 0, so that a feature that training never saw adds nothing.
        self.learns_means = design.groups is not None and settings.l2 is None
        if design.groups is not None and self.learns_means:
            self.prior = self.prior._replace(groups=design.groups.copy())
        self.swept = np.flatnonzero(self.census.counts)
        self.sizes = np.bincount(self.prior.groups[self.swept], minlength=self.prior.groups.max() + 1)[:, None]
        self.precisions = np.ones((outputs, len(self.sizes), self.prior.real.shape[1]))
        self.means = state["means"].copy() if state and self.learns_means else np.zeros_like(self.precisions)
        self.rates = (
            state["rates"].copy()
            if state
            else np.full((outputs, len(settings.structure.ranks), len(self.sizes)), _FIRST_RATE)
        )
        self.noise_precision = 1.0

    def _parameter_bytes(self, n_features: int) -> int:
        return super()._parameter_bytes(n_features) + self.draws.size

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.settings.seed, spawn_key=(SWEEP, self.passes)))

    def _moments(self, head: int) -> tuple[np.ndarray, np.ndarray]:
        """Σθ and Σθ² per group."""
        (_, linear, factors), moments = (
            self.model.parameters.tables,
            np.zeros((len(self.sizes), 2, self.prior.real.shape[1])),
        )
        group_moments(self.swept, self.prior.groups, NO_VALUES, linear[head], factors[head], moments)
        return moments[:, 0], moments[:, 1]

    def _next_prior(self, head: int, squared_error: float, generator: np.random.Generator) -> Prior:
        (sums, squares), n, given = self._moments(head), self.sizes, self.prior.precision
        fixed, count = self.settings.l2 is not None, len(self.labels)
        if self.settings.response.loss == "squared":
            if fixed:
                count += int(n.sum()) * int(np.count_nonzero(given[given < OFF / 2]))
                squared_error += float((given * squares).sum())
            self.noise_precision = generator.gamma((1 + count) / 2, 2 / (_RATE + squared_error))
        if fixed:
            return self._with_precision(head, self.noise_precision * given.astype(np.float64), sums, generator)

        # (λ, μ) are drawn together: λ with μ integrated out, then μ given λ.
        spread = np.maximum(squares - sums**2 / (n + 1), 0) if self.learns_means else squares
        orders, shapes, rates = self.settings.structure.order_lanes, np.ones(spread.shape), np.full(spread.shape, _RATE)
        for order, lanes in enumerate(orders):
            shapes[:, lanes], rates[:, lanes] = _POOLING, self.rates[head, order, :, None]
        precision = generator.gamma((shapes + n) / 2, 2 / (rates + n * self._variances(self._floor()) + spread))
        for order, lanes in enumerate(orders):
            scale = self._variances(_RATE_SCALE)[lanes[0] if len(lanes) else 0]
            self.rates[head, order] = generator.gamma(
                _RATE_SHAPE + len(lanes) * _POOLING / 2, 1 / (1 / scale + precision[:, lanes].sum(axis=1) / 2)
            )
        return self._with_precision(head, precision, sums, generator)

    def _with_precision(
        self, head: int, precision: np.ndarray, sums: np.ndarray, generator: np.random.Generator
    ) -> Prior:
        """The sweep's prior, with the groups' means drawn given these precisions."""
        prior, n, alpha = self.prior, self.sizes, self.noise_precision
        if self.settings.linear is False:
            precision[:, -LANES] = OFF
        self.precisions[head] = precision
        if self.learns_means:
            noise = generator.standard_normal(sums.shape) / np.sqrt((n + 1) * precision)
            self.means[head] = (sums / (n + 1) + noise) * prior.real
        return prior._replace(
            precision=(precision / alpha).astype(np.float32),
            mean=self.means[head].astype(np.float32),
            strength=prior.strength[:0],
            sigma=np.float32(alpha**-0.5),
            key=int(generator.integers(2**62)),
            relaxation=np.float32(RELAXATION),
        )

    def _floor(self) -> float:
        floor = _FLOOR + _EARLY_FLOOR * _FADING**self.passes
        if self.settings.response.loss in _WARMTH and self.passes < 150:
            scores = self.sweeper.scores[0, : len(self.labels) : 1 + len(self.labels) // 4096]
            floor += _WARMTH[self.settings.response.loss] * _COOLING**self.passes * min(4.0, float(scores.var()))
        return floor

    def _variances(self, size: float) -> np.ndarray:
        """Per lane, a variance of size/(R·√rank), or its equal in a higher order."""
        structure, norm = self.settings.structure, self.census.mean_square_norm
        size /= norm * max(1, *structure.ranks) ** 0.5
        return np.append(structure.variances(size, norm), np.full(LANES, size))

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        record = super().run_pass(tick)
        if self.draws.wants(self.passes):
            self.draws.keep(self.passes, self.current())
        w, lanes = self.prior.pivots[0], self.prior.pivots[1:]
        record["linear_precision"] = self.precisions[:, :, w].mean(axis=0).tolist()
        record["linear_mean"] = self.means[:, :, w].mean(axis=0).tolist()
        if len(lanes):
            record["factor_precision"] = self.precisions[:, :, lanes].mean(axis=(0, 2)).tolist()
        if self.settings.response.loss == "squared":
            record["noise_std"] = float(self.settings.response.scale * self.noise_precision**-0.5)
        elif self.settings.response.loss == "ordinal":
            record["cutpoints"] = self.cutpoints.tolist()
        return record

    def current(self) -> Model:
        return replace(super().current(), noise=np.array([1 / self.noise_precision]))

    def finish(self) -> tuple[Model, dict[str, Any]]:
        last, state = super().finish()
        state |= {"current": last.parameters.state(), "cutpoints": last.cutpoints, "means": self.means}
        return self.draws.posterior(last), state | {"rates": self.rates, "kept": self.draws.sweeps}
