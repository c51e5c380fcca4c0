"""ALS. MCMC is the same sweep with noise, and with priors that are learned."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from fmkit.features.memory import require_memory
from fmkit.kernels.multinomial import NODES, fill_latent
from fmkit.kernels.residuals import CHUNK, Observed, fill_residuals
from fmkit.kernels.sweep import Prior
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.threads import for_slices
from fmkit.kernels.vector import LANES
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters
from fmkit.solvers.cutpoints import update_cutpoints
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.start import class_shares, constant_scores, start_model
from fmkit.solvers.sweeper import Sweeper

OFF = 1e20  # the precision that holds a weight at zero


class Als:
    """Minimises Σ weight·loss + ½·l2·‖θ‖² one feature at a time; a probit loss through its latent values (EM)."""

    def __init__(self, sample: Sample, settings: Settings, model: Model | None = None, state: Any = None) -> None:
        self.settings, self.passes = settings, state["passes"] if state else 0
        design, structure, response = sample.design, settings.structure, settings.response
        require_memory(
            Sweeper.size(sample, structure) + self._parameter_bytes(design.n_features + design.block_edges[-1]),
            f"Sweeping {len(sample.order):,} rows and {design.n_features:,} features at rank {structure.rank}",
            "Use solver='adagrad', which needs little more than the model, or lower the rank.",
        )
        census = self.census = sample.census()
        self.sweeper = Sweeper(sample, structure, settings.threads)
        self.model = start_model(settings, census, None, model, self.sweeper.n_features)
        if model is None:
            self.model.parameters.tables.bias[:, 0] = constant_scores(sample, response)
        self.cutpoints = np.zeros(int(response.loss == "probit" and response.outputs == 1))
        if response.loss == "ordinal":
            shares = class_shares(sample, len(response.levels))
            self.cutpoints = model.cutpoints[-1] if model else special.ndtri(np.cumsum(shares)[:-1])

        self.observed = Observed(
            np.zeros_like(self.sweeper.scores), np.zeros_like(self.sweeper.scores), self.sweeper.scores
        )
        self.labels, weights = sample.targets[sample.order], sample.chosen_weights()
        self.observed.targets[0, : len(self.labels)] = self.labels
        self.observed.weights[0, : len(self.labels)] = 1 if weights is None else weights

        pivots = np.concatenate([[structure.width], structure.lanes]).astype(np.int64)
        real = aligned_zeros(1, structure.width + LANES)
        real[0, pivots] = 1
        linear, factors = settings.penalties(census.counts, census.mean_square_norm)
        precision = real * (1 if isinstance(factors, np.ndarray) else factors)
        precision[0, structure.width] = OFF if settings.linear is False else linear
        strength = np.zeros(0, np.float32) if np.isscalar(factors) else np.asarray(factors, np.float32)
        # Starting from the prior and correcting is cheap for few rows, but needs a prior that is not nearly flat.
        few = min(LANES - 1, 2 + structure.rank // 3) if min(linear, np.min(factors)) >= 1e-2 else 0
        groups = np.zeros(design.n_features, np.int32)
        self.prior = Prior(groups, precision, np.zeros_like(real), strength, pivots, real, few, np.float32(0), 0)

    def centre_prior(self) -> None:
        """Penalise the distance from the present weights instead of from zero."""
        weights, count = self.model.parameters.slot(), len(self.prior.groups)
        mean, precision = (np.repeat(table, count, axis=0) for table in (self.prior.mean, self.prior.precision))
        mean[:, :-LANES], mean[:, -LANES] = weights.factors[0, :count], weights.linear[0, :count]
        self.prior = self.prior._replace(groups=np.arange(count, dtype=np.int32), mean=mean, precision=precision)

    def _parameter_bytes(self, n_features: int) -> int:
        return 2 * Parameters.size(self.settings.structure, self.settings.response.outputs, n_features)

    def _generator(self) -> np.random.Generator | None:
        """The source of this sweep's noise, if there is any."""
        return None

    def _next_prior(self, head: int, squared_error: float, generator: Any) -> Prior:
        return self.prior

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        """The loss that it reports is that of the parameters before the sweep."""
        (bias, linear, factors), generator = self.model.parameters.tables, self._generator()
        heads, rows, ordinal = len(bias), len(self.labels), self.settings.response.loss == "ordinal"
        latent = self._latent_classes(generator) if heads > 1 else None
        for head in range(heads):
            if latent is not None:
                self.observed.targets[0] = latent[head]
            self.sweeper.refresh(linear[head], factors[head])
            if ordinal:
                self.cutpoints = update_cutpoints(self.cutpoints, self.observed, self.settings.threads, generator)
            residual_sum, loss = self._fill_residuals(float(bias[head, 0]), _key(generator))
            prior = self._next_prior(head, loss, generator)
            if self.settings.bias and not ordinal:  # whose cutpoints take the place of a bias
                penalty = self.settings.bias_penalty * float(prior.sigma or 1) ** 2
                noise = generator.standard_normal() * float(prior.sigma) * np.sqrt(rows + penalty) if generator else 0.0
                change = np.float32((residual_sum - penalty * bias[head, 0] + noise) / (rows + penalty))
                bias[head, 0] += change
                self.sweeper.residuals -= change
            self.sweeper.sweep(linear[head], factors[head], prior, lambda done: tick((head + done) / heads))  # noqa: B023
            if self.settings.linear is False:
                linear[head] = 0
        self.passes += 1
        return {"train_loss": (loss if latent is None else float(latent[-1] @ self.observed.weights[0])) / rows}

    def _latent_classes(self, generator: np.random.Generator | None) -> np.ndarray:
        """For several classes: the targets that each class then regresses on, and a last row of losses."""
        (bias, linear, factors), key = self.model.parameters.tables, _key(generator)
        table, winners = aligned_zeros(len(bias) + 1, self.sweeper.scores.size), np.zeros_like(self.sweeper.scores)
        winners[0, : len(self.labels)] = self.labels
        for head in range(len(bias)):
            self.sweeper.refresh(linear[head], factors[head])
            table[head] = self.sweeper.scores[0] + bias[head, 0]

        def work(part: slice) -> None:
            fill_latent(table, winners, self.observed.weights, part.start, part.stop, key, aligned_zeros(NODES, LANES))

        for_slices(work, table.shape[1] // LANES, 250 * len(bias), self.settings.threads)
        return table

    def _fill_residuals(self, bias: float, key: int) -> tuple[float, float]:
        totals, cutpoints = np.empty((-(-self.sweeper.scores.size // CHUNK), 2)), self.cutpoints.astype(np.float32)

        def work(part: slice) -> None:
            fill_residuals(self.observed, part.start, part.stop, bias, cutpoints, key, self.sweeper.residuals, totals)

        for_slices(work, len(totals), CHUNK * (3 if len(cutpoints) else 0.3), self.settings.threads)
        return tuple(totals.sum(axis=0).tolist())

    def current(self) -> Model:
        if self.settings.response.loss == "ordinal":
            return replace(self.model, cutpoints=self.cutpoints[None])
        return self.model

    def finish(self) -> tuple[Model, dict[str, Any]]:
        model = self.current()
        return replace(model, parameters=model.parameters.copy(n_features=len(model.counts))), {"passes": self.passes}


def _key(generator: np.random.Generator | None) -> int:
    return -1 if generator is None else int(generator.integers(2**62))
