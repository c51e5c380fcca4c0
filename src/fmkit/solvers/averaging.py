"""AdaGrad on many workers: each makes a pass over its share of the rows, and their changes are averaged.

Who runs the workers, and how their results travel, is the caller's business.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fmkit.features.design import Census, Design
from fmkit.features.matrix import Matrix
from fmkit.kernels.randomness import derive_key
from fmkit.kernels.rows import Csr, Rows, frozen
from fmkit.kernels.tables import Tables
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters
from fmkit.solvers.online import InPlace
from fmkit.solvers.problem import Sample, Settings, held_out_mask
from fmkit.solvers.start import DRAW, SPLIT
from fmkit.solvers.stochastic import prepare

# A mean of k changes is quieter than one, so steps can be √k times as long. Momentum makes up for the rest of what
# a single pass over all rows would gain, but only for features with enough rows: it would overfit the rare ones.
_MOST_BOOST, _MOMENTUM, _ROWS_FOR_MOMENTUM = 3.0, 0.6, 5
_COUNT, _WORKERS, _VALUES = range(3)  # the columns of a table of changes


class Changes(NamedTuple):
    """Sums over workers, per feature and head: its rows, its workers, Δw and Δv times those rows, and their ΔA."""

    features: np.ndarray  # rising; −1 is the bias
    table: np.ndarray

    def between(self, start: int, stop: int) -> "Changes":
        part = slice(*self.features.searchsorted([start, stop]))
        return Changes(self.features[part], self.table[part])


def merge(changes: list[Changes]) -> Changes:
    """Each feature's sums over the workers that touched it, added in the order given."""
    features = np.unique(np.concatenate([each.features for each in changes]))
    table = np.zeros((len(features), *changes[0].table.shape[1:]), np.float32)
    for each in changes:
        table[features.searchsorted(each.features)] += each.table
    return Changes(features, table)


@dataclass(frozen=True)
class Share:
    """A worker's rows, over its own numbering of the features that they have."""

    features: np.ndarray
    sample: Sample
    held_out: np.ndarray  # per row

    @classmethod
    def of(cls, matrix: Matrix, targets: np.ndarray, weights: np.ndarray, key: int, held_out: int) -> "Share":
        design, features = Design.assemble([matrix], []).compacted()
        mask = held_out_mask(matrix.height, derive_key(key, SPLIT), held_out)
        return cls(features, Sample(design, design.all_rows(), targets, weights), mask)

    def rows(self, held_out: bool | None) -> Sample:
        """Those that are held out, or those that are not; None means all."""
        sample, (main, blocks, links) = self.sample, self.sample.design.rows
        rows = Rows(Csr(*map(frozen, main)), Csr(*map(frozen, blocks)), frozen(links))  # unpickled arrays are writable
        design = replace(sample.design, rows=rows)
        return replace(
            sample, design=design, order=sample.order if held_out is None else sample.order[self.held_out == held_out]
        )


@dataclass(frozen=True)
class Round:
    """What every worker is sent. The first model never sees the held-out rows, and any second one does."""

    number: int
    settings: Settings
    norm: float
    models: list[Tables]  # with their state and penalties

    def run(self, share: Share, worker: int) -> tuple[list[Changes], np.ndarray]:
        """Each model's changes; and the summed loss and weight of the training rows and of the held-out ones."""
        settings, changes, totals = self.settings, [], np.zeros(4)
        settings = replace(settings, seed=derive_key(settings.seed, DRAW, worker), threads=1)
        for number, tables in enumerate(self.models):
            sample = share.rows(None if number else False)
            counts = sample.census().counts
            before = Parameters(settings.structure, tables, 1).take(share.features)
            model = Model(before.take(np.arange(len(counts))), settings.response, counts)
            if number == 0 and share.held_out.any():
                held_out = share.rows(True)
                totals[2:] = held_out.validator(1)(model) * len(held_out.order), len(held_out.order)
            solver = InPlace(
                sample, replace(settings, structure=before.structure), model, {"passes": self.number, "norm": self.norm}
            )
            totals[:2] = solver.run_pass(lambda _: None)["train_loss"] * len(sample.order), len(sample.order)
            changes.append(_changes(before, model.parameters, share.features, counts, len(sample.order)))
        return changes, totals


def _changes(before: Parameters, after: Parameters, features: np.ndarray, counts: np.ndarray, rows: int) -> Changes:
    size = 1 + before.structure.width
    table = np.zeros((1 + len(features), before.heads, _VALUES + 2 * size), np.float32)
    table[:, :, _COUNT], table[:, :, _WORKERS] = np.append(rows, counts)[:, None], 1
    for slot in range(2):
        target, new, old = table[:, :, _VALUES + slot * size :], after.slot(slot), before.slot(slot)
        target[0, :, 0], target[1:, :, 0] = new.bias - old.bias, (new.linear - old.linear).T
        np.subtract(new.factors, old.factors, out=target[1:, :, 1:size].swapaxes(0, 1))
    table[:, :, _VALUES : _VALUES + size] *= table[:, :, :1]
    touched = np.append(True, counts > 0)
    return Changes(np.append(-1, features)[touched], table[touched])


Exchange = Callable[[Round], tuple[list[Changes], np.ndarray]]  # runs a round on all workers and merges their results


class Averaging:
    """Workers score the held-out rows before they train, so validating a model also yields the next round's changes."""

    def __init__(self, exchange: Exchange, settings: Settings, censuses: list[Census], bias: Any, workers: int) -> None:
        self.exchange, self.workers, self.passes, self.norm = exchange, workers, 0, censuses[0].mean_square_norm
        rate = settings.learning_rate or settings.recipe.rate / self.norm**0.5
        self.settings = replace(settings, learning_rate=rate * min(workers**0.5, _MOST_BOOST))
        self.models = [prepare(settings, census, None) for census in censuses]
        for model in self.models:
            model.parameters.tables.bias[:, 0] = bias
        self._velocities: list[Any] = [0] * len(censuses)
        self._coming: Any = None

    def _next(self) -> tuple[list[Changes], np.ndarray]:
        if self._coming is None:
            models = [model.parameters.tables for model in self.models]
            self._coming = self.exchange(Round(self.passes, self.settings, self.norm, models))
        return self._coming

    def validate(self, model: Model) -> float:
        return float(np.divide(*self._next()[1][2:]))

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        (changes, totals), self._coming = self._next(), None
        size = 1 + self.settings.structure.width
        for number, (features, table) in enumerate(changes):
            counts, workers = table[:, :, :_WORKERS], table[:, :, _WORKERS:_VALUES]
            step = table[:, :, _VALUES : _VALUES + size] * (np.sqrt(workers / self.workers) / counts)
            momentum = min(_MOMENTUM, self.passes / (self.passes + 3)) * (self.workers > 1)
            momentum *= np.minimum(1, counts / (_ROWS_FOR_MOMENTUM * self.workers))
            self._velocities[number] = momentum * self._velocities[number] + step
            step += momentum * self._velocities[number]
            for slot, values in enumerate((step, table[:, :, _VALUES + size :] / workers)):
                bias, linear, factors = self.models[number].parameters.slot(slot)
                bias += values[0, :, 0]
                linear[:, features[1:]] += values[1:, :, 0].T
                factors[:, features[1:]] += values[1:, :, 1:].swapaxes(0, 1)
        self.passes += 1
        return {"train_loss": float(totals[0] / totals[1])}

    def current(self) -> Model:
        return self.models[-1]

    def finish(self) -> tuple[Model, dict[str, Any]]:
        """Sums of squares become what one worker would have had, so that `partial_fit` goes on with fitting steps."""
        for squares in self.current().parameters.slot(1):
            squares *= self.workers
        return self.current(), {"passes": self.passes, "epochs": self.passes, "norm": self.norm}
