"""Learning to rank from pairs of rows: given ones, or ones drawn within query groups."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fmkit.features.design import Census
from fmkit.kernels import losses
from fmkit.kernels.descent import Workspace
from fmkit.kernels.pairs import descend_pairs
from fmkit.kernels.pending import Pending, new_pending
from fmkit.kernels.randomness import derive_key
from fmkit.kernels.rows import new_batch
from fmkit.kernels.tables import aligned_zeros
from fmkit.model.model import Model
from fmkit.solvers.problem import FEWEST_TO_SPLIT, Sample, Settings
from fmkit.solvers.start import DRAW
from fmkit.solvers.stochastic import BATCH_ENTRIES, BATCH_ROWS, Descent, prepare


@dataclass(frozen=True)
class Pairs(Sample):
    """Each entry of `order` is one pair per pass, and `weights` has an entry for each. `targets` is unused.

    Entry k pairs the row rows[k] with rows[j], for a j drawn from its group less its own level: bounds[k] holds where
    the group starts, where the level starts, and where both stop. The later of two rows is the better one.
    """

    rows: np.ndarray
    bounds: np.ndarray

    @classmethod
    def within_groups(cls, sample: Sample, relevance: np.ndarray, groups: np.ndarray) -> Self:
        rows = sample.order[np.lexsort((relevance[sample.order], groups[sample.order]))]
        new_group = np.append(True, groups[rows[1:]] != groups[rows[:-1]])
        new_level = new_group | np.append(True, relevance[rows[1:]] != relevance[rows[:-1]])
        (start, stop), (low, high) = _runs(new_group), _runs(new_level)
        order = np.flatnonzero(stop - start > high - low).astype(np.uint32)
        if len(order) == 0:
            raise ValueError("No query group has two rows of different relevance, so there is nothing to rank.")
        weights = sample.weights[rows] if len(sample.weights) else np.ones(len(rows), np.float32)
        return cls(sample.design, order, sample.targets, weights, rows, np.column_stack([start, low, high, stop]))

    @classmethod
    def given(cls, sample: Sample, pairs: np.ndarray) -> Self:
        """`sample`'s order and weights are those of the (better, worse) pairs."""
        bounds = (np.arange(2 * len(pairs)) & ~1)[:, None] + [0, 1, 2, 2]
        weights = np.repeat(sample.weights, 2) if len(sample.weights) else np.ones(len(bounds), np.float32)
        rows = pairs[:, ::-1].astype(np.uint32).ravel()
        return cls(sample.design, 2 * sample.order + np.uint32(1), sample.targets, weights, rows, bounds)

    def _partners(self, entries: np.ndarray, key: int) -> np.ndarray:
        start, low, high, stop = self.bounds[entries].T
        other = start + np.random.default_rng(key).integers(stop - start - (high - low))
        return other + (other >= low) * (high - low)

    def draw(self, entries: np.ndarray, key: int) -> np.ndarray:
        """Entries × (better row, worse row)."""
        other = self._partners(entries, key)
        return np.column_stack([self.rows[np.maximum(entries, other)], self.rows[np.minimum(entries, other)]])

    def used_rows(self) -> np.ndarray:
        return self.rows[np.isin(self.bounds[:, 0], self.bounds[self.order, 0])]

    def census(self) -> Census:
        """A row of a group is in two pairs a pass on average, and a row of a given pair in one."""
        rows = self.used_rows()
        census = self.design.census(rows)
        return census._replace(counts=census.counts * np.uint32(2 * len(self.order) // len(rows)))

    def _scarcity(self) -> np.ndarray:
        """Per entry, its share of a pair if no row were in two: many negatives have one positive between them."""
        start, low, high, stop = self.bounds[self.order].T
        return np.minimum(1, (stop - start) / (high - low) - 1)

    @property
    def can_split(self) -> bool:
        return self._scarcity().sum() >= FEWEST_TO_SPLIT

    def split(self, key: int) -> tuple[Self, Self]:
        """Some pairs are held out, and their rows leave training. Whole groups would take their user with them."""
        scarcity = self._scarcity()
        count = min(int(scarcity.sum() / 14) + 1, 100_000)
        entries = np.random.default_rng(key + 1).choice(self.order, count, p=scarcity / scarcity.sum())
        kept = np.ones(len(self.rows), bool)
        kept[entries] = kept[self._partners(entries, key)] = False
        before = np.append(0, np.cumsum(kept))
        bounds, order = before[self.bounds[kept]], before[self.order[kept[self.order]]].astype(np.uint32)
        order = order[bounds[order, 3] - bounds[order, 0] > bounds[order, 2] - bounds[order, 1]]
        held_out = Sample(self.design, np.arange(count, dtype=np.uint32), self.targets, self.weights[entries])
        training = replace(self, order=order, weights=self.weights[kept], rows=self.rows[kept], bounds=bounds)
        return training if len(order) else self, self.given(held_out, self.draw(entries, key))

    def validator(self, threads: int) -> Callable[[Model], float]:
        pairs = self.draw(self.order, 0)

        def validate(model: Model) -> float:
            margins = np.subtract(*model.scores(self.design, threads, pairs.T.ravel()).reshape(2, -1))
            return self.mean(
                np.maximum(0, 1 - margins) if model.response.loss == "hinge" else np.logaddexp(0, -margins)
            )

        return validate


def _runs(begins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each position, where its run starts and stops."""
    edges, run = np.append(np.flatnonzero(begins), len(begins)), np.cumsum(begins)
    return edges[run - 1], edges[run]


class PairDescent(Descent):
    def __init__(self, pairs: Pairs, settings: Settings, model: Model | None = None, state: Any = None) -> None:
        self.pairs, cost = pairs, 150 + pairs.design.mean_length * (15 + settings.structure.width)
        census = pairs.census()
        model = prepare(settings, census, model)
        super().__init__(settings, model, census.mean_square_norm, pairs.order, cost, float(pairs.weights.max()), state)

    def _workspace(self) -> tuple[Workspace, Pending]:
        entries, structure = 2 * self.pairs.design.longest, self.settings.structure
        batch = new_batch(BATCH_ROWS, max(entries, BATCH_ENTRIES))
        space = Workspace(batch, structure.memo(2), aligned_zeros(1, BATCH_ROWS), *aligned_zeros(3, BATCH_ROWS))
        return space, new_pending(entries, structure.width)

    def _descend(self, part: slice, space: tuple[Workspace, Pending]) -> float:
        pairs, parameters, entries = self.pairs, self.model.parameters, self.order[part]
        drawn = pairs.draw(entries, derive_key(self.settings.seed, DRAW, self.passes, part.start)).ravel()
        step = parameters.structure.kernel, losses.CODES[self.settings.response.loss], self.rule
        return descend_pairs(pairs.design.rows, drawn, pairs.weights[entries], *step, parameters.tables, *space)
