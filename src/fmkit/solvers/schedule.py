"""The plan of a sweep: the data by feature, and tasks that threads can share without changing the result."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fmkit.kernels.columns import COLOURS, colour_features, fill_columns
from fmkit.kernels.conditional import BATCH
from fmkit.kernels.rows import Batch
from fmkit.kernels.sweep import GATHER, SCATTER, SOLVE, WHOLE, Columns

_SLICE_NANOSECONDS = 1e8


def transpose(batch: Batch, n_features: int, features: np.ndarray | None = None, paired: bool = False) -> Columns:
    """The batch's columns that have entries: in the order of `features`, or else rising."""
    entries = int(batch.starts[-1])
    counts = np.bincount(batch.features[:entries].view(np.int32), minlength=n_features)
    features = np.flatnonzero(counts) if features is None else features
    starts = np.concatenate([[0], np.cumsum(counts[features])])
    cursors = np.zeros(n_features, np.int64)
    cursors[features] = starts[:-1]
    ones = bool((batch.values[:entries] == 1).all())
    partners_are_ones = ones and entries == 2 * (len(batch.starts) - 1)

    def per_entry(dtype: type, wanted: bool) -> np.ndarray:
        return np.zeros(entries + 2 * BATCH if wanted else 0, dtype)

    columns = Columns(
        features,
        starts,
        per_entry(np.uint32, True),
        per_entry(np.float32, not ones),
        per_entry(np.uint32, paired),
        per_entry(np.float32, paired and not partners_are_ones),
    )
    fill_columns(batch, cursors.view(np.uint64), columns)
    return columns


@dataclass(frozen=True)
class Schedule:
    columns: Columns
    slices: list[np.ndarray]  # lists of tasks, each about 100 ms of work
    slots: int  # partial Gram matrices needed at once
    parallel: bool  # whether the tasks are worth sharing

    @classmethod
    def plan(
        cls, batch: Batch, n_features: int, swept: int, rank: int, paired: bool, blocks_follow: bool
    ) -> "Schedule":
        """Features from `swept` on stand for block rows: they get columns, but no tasks."""
        columns = transpose(batch, n_features, paired=paired)
        count, n_rows = int(np.searchsorted(columns.features, swept)), len(batch.starts) - 1
        colours = np.empty(count, np.int64)
        colour_features(columns.starts, columns.rows, np.zeros(n_rows, np.int64), colours)
        if (np.diff(colours) < 0).any():
            order = np.argsort(colours, kind="stable")
            features, colours = np.concatenate([columns.features[order], columns.features[count:]]), colours[order]
            columns = transpose(batch, n_features, features, paired)

        # A level is a run of columns that share no row. A column that found no colour is a level of its own.
        edges = np.flatnonzero((np.diff(colours, prepend=-1) > 0) | (colours == COLOURS))
        planner = _Planner(columns.starts, rank, n_rows)
        for first, stop in zip(edges.tolist(), [*edges[1:].tolist(), count], strict=False):
            # Every sweep starts by rebuilding the caches, so the last level need not keep them current.
            planner.add_level(first, stop, scatter=not paired and (stop < count or blocks_follow))
        return cls(columns, planner.slices(), planner.slots, planner.shared > 3e5)


class _Planner:
    """Sizes depend on the data alone, never on the threads: they decide the order in which floats are added."""

    def __init__(self, starts: np.ndarray, rank: int, n_rows: int) -> None:
        self.starts, self.tasks, self.costs = starts, list[list[int]](), list[float]()
        self.per_entry = 4 + rank / 4 + rank**2 / 200
        lengths = np.diff(starts)
        solves = np.minimum(100 + 3 * rank + lengths**2 * (3 + rank / 16), 200 + 15 * rank + rank**3 / 150)
        self.work = np.concatenate([[0], np.cumsum(lengths * self.per_entry + solves)])
        self.part = max(1024, 8 * rank, n_rows // 64)
        self.slots, self.shared, self.serial = 0, 0.0, False

    def add_level(self, first: int, stop: int, scatter: bool) -> None:
        starts, work, after = self.starts, self.work, len(self.tasks)
        cost = float(work[stop] - work[first])
        large = (first + np.flatnonzero(np.diff(starts[first : stop + 1]) > 2 * self.part)).tolist()
        if cost < 2e4 and not large:  # too small to share: it joins the run of such levels before it
            if self.serial and self.costs[-1] < 1e6 and scatter == self.tasks[-1][3]:
                self.tasks[-1][2] = stop
                self.costs[-1] += cost
            else:
                self._add(WHOLE, first, stop, scatter, 0, after, cost)
            self.serial = True
            return
        self.serial, self.shared = False, self.shared + cost

        parts, slot = [], 0
        for c in large:
            bounds = np.linspace(starts[c], starts[c + 1], (starts[c + 1] - starts[c]) // self.part + 1).astype(int)
            parts.append((c, slot, list(pairwise(bounds.tolist()))))
            for start, end in parts[-1][2]:
                self._add(GATHER, c, start, end, slot, after, (end - start) * self.per_entry)
                slot += 1
        self.slots = max(self.slots, slot)
        goals = np.linspace(work[first], work[stop], max(int(min(cost / 1.5e4, 48)), int(cost / 2e6)) + 2)
        cuts = sorted({first, stop, *np.searchsorted(work, goals[1:-1]).tolist(), *large, *(c + 1 for c in large)})
        for start, end in pairwise(cuts):
            if start not in large:
                self._add(WHOLE, start, end, scatter, 0, after, work[end] - work[start])
        # Tasks finish out of order, so "n are done" is safe only where n counts all tasks before a barrier.
        gathered = len(self.tasks)
        for c, slot, pieces in parts:
            self._add(SOLVE, c, 0, len(pieces), slot, gathered, 0)
        solved = len(self.tasks)
        for c, slot, pieces in parts if scatter else []:
            for start, end in pieces:
                self._add(SCATTER, c, start, end, slot, solved, (end - start) * self.per_entry / 2)

    def _add(self, kind: int, column: int, second: int, third: int, slot: int, after: int, cost: float) -> None:
        self.tasks.append([kind, column, second, third, slot, after])
        self.costs.append(cost)

    def slices(self) -> list[np.ndarray]:
        tasks = np.array(self.tasks, np.int64).reshape(-1, 6)
        cuts = np.flatnonzero(np.diff(np.cumsum(self.costs) // _SLICE_NANOSECONDS)) + 1
        slices = np.split(tasks, cuts)
        for first, some in zip([0, *cuts], slices, strict=True):
            some[:, 5] -= first
        return slices
