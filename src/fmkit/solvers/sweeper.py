"""The data and caches of MCMC and ALS, and one pass over all features. It knows nothing of losses or hyper-priors."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from fmkit.kernels import blocks, conditional
from fmkit.kernels.atomics import QUEUE_SIZE
from fmkit.kernels.rows import Batch
from fmkit.kernels.scoring import refresh_rows
from fmkit.kernels.sweep import Caches, Prior, run_tasks
from fmkit.kernels.tables import aligned_zeros, padded
from fmkit.kernels.threads import for_slices, run_together
from fmkit.kernels.vector import LANES
from fmkit.model.structure import Structure
from fmkit.solvers.catalog import swept_entries
from fmkit.solvers.problem import Sample
from fmkit.solvers.schedule import Schedule, transpose


class Sweeper:
    """Works on tables of `n_features` rows: the design's features, then a pseudo-feature for each block row."""

    def __init__(self, sample: Sample, structure: Structure, threads: int) -> None:
        design, n_rows, width = sample.design, len(sample.order), structure.width
        design = design if structure.is_plain or len(design.block_edges) == 1 else design.flattened()
        self.structure, self.threads, self.n_rows = structure, threads, n_rows
        self.first_pseudo, self.n_features = design.n_features, design.n_features + design.block_edges[-1]
        self.batch = design.linked().gathered(sample.order)
        self.block_batch = design.block_rows().gathered()
        has_blocks = len(design.block_edges) > 1
        self.paired = design.longest <= 2 and structure.is_plain and not has_blocks and int(self.batch.starts[-1]) > 0
        self.schedule = Schedule.plan(
            self.batch, self.n_features, design.n_features, structure.rank, self.paired, has_blocks
        )
        self.relations = [self._relation(sample, b) for b in range(len(design.block_edges) - 1)]

        weights = sample.chosen_weights()
        self.scores, self.residuals = aligned_zeros(1, padded(n_rows)), aligned_zeros(1, padded(n_rows))
        sums = aligned_zeros(0 if self.paired else n_rows, structure.memo_width)
        self.caches = Caches(sums, self.residuals[0], np.sqrt(weights) if weights is not None else aligned_zeros(0))
        self.partials = aligned_zeros(self.schedule.slots, width + 2, width + LANES)
        self.systems = [_new_system(width) for _ in range(threads if self.schedule.parallel else 1)]

    @staticmethod
    def size(sample: Sample, structure: Structure) -> int:
        """About the bytes that a sweeper allocates."""
        design = sample.design
        per_row = 32 + (0 if design.longest <= 2 and structure.is_plain else 4 * structure.memo_width)
        return per_row * len(sample.order) + 24 * swept_entries(design, structure) + 1400 * design.block_edges[-1]

    def _relation(self, sample: Sample, b: int) -> blocks.Relation:
        columns, design = self.schedule.columns, sample.design
        low, high = (self.first_pseudo + edge for edge in design.block_edges[b : b + 2])
        chosen = np.flatnonzero((columns.features >= low) & (columns.features < high))
        first, stop = chosen[0], chosen[-1] + 1
        users = columns._replace(features=columns.features[first:stop], starts=columns.starts[first : stop + 1])
        used = (users.features - self.first_pseudo).astype(np.uint32)
        features = transpose(design.block_rows().gathered(used), design.n_features)
        if len(features.values) == 0:
            features = features._replace(values=np.ones(len(features.rows), np.float32))
        return blocks.Relation(
            users, features, *(aligned_zeros(len(used), n, LANES) for n in (LANES, blocks.STATE_ROWS))
        )

    def refresh(self, linear: np.ndarray, factors: np.ndarray) -> None:
        """Rebuild the scores and caches from the parameters, so rounding never builds up and a chain can resume."""
        if self.relations:
            self._forward(
                self.block_batch, linear, factors, factors[self.first_pseudo :], linear[self.first_pseudo :, 0]
            )
        self._forward(self.batch, linear, factors, self.caches.sums, self.scores[0])

    def _forward(
        self, batch: Batch, linear: np.ndarray, factors: np.ndarray, sums: np.ndarray, scores: np.ndarray
    ) -> None:
        def work(part: slice) -> None:
            memo = sums if len(sums) else self.structure.memo(1)
            refresh_rows(batch, part.start, part.stop, self.structure.kernel, linear, factors, memo, scores)

        rows = len(batch.starts) - 1
        for_slices(work, rows, 3 + batch.starts[-1] / rows * (1 + self.structure.width / 16), self.threads)

    def sweep(self, linear: np.ndarray, factors: np.ndarray, prior: Prior, tick: Callable[[float], None]) -> None:
        """Update every feature once. `residuals` must hold target − score."""
        if self.paired:
            self.residuals += self.scores
        model = (self.schedule.columns, self.structure.kernel, linear, factors, self.caches, prior, self.partials)
        for done, tasks in enumerate(self.schedule.slices):
            run_together(partial(_work_through, tasks, np.zeros(QUEUE_SIZE, np.int64), model), self.systems)
            tick((done + 1) / (len(self.schedule.slices) + len(self.relations)))
        for relation in self.relations:
            for lane in range(0, max(self.structure.width, 1), LANES):
                self._sweep_block(relation, lane, linear, factors, prior)

    def _sweep_block(
        self, relation: blocks.Relation, lane: int, linear: np.ndarray, factors: np.ndarray, prior: Prior
    ) -> None:
        def summarise(part: slice) -> None:
            blocks.summarise(
                relation, part.start, part.stop, lane, factors, self.caches, aligned_zeros(conditional.BATCH, LANES)
            )

        def spread(part: slice) -> None:
            blocks.spread_changes(relation, part.start, part.stop, lane, factors, self.caches)

        used, columns, width = len(relation.states), relation.features, min(LANES, self.structure.width)
        for_slices(summarise, used, 100 + 8 * self.n_rows / used, self.threads)
        pivots = np.concatenate([[width], np.arange(min(LANES, self.structure.rank - lane))]).astype(np.int64)
        model = lane, linear, factors, prior._replace(pivots=pivots), _new_system(width)
        cost = 500 + 15 * len(columns.rows) / max(1, len(columns.features))
        for_slices(
            lambda part: blocks.sweep_block(relation, part.start, part.stop, *model), len(columns.features), cost, 1
        )
        if relation is not self.relations[-1] or lane + LANES < self.structure.width:
            for_slices(spread, used, 20 + 5 * self.n_rows / used, self.threads)


def _work_through(tasks: np.ndarray, queue: np.ndarray, model: tuple, system: conditional.System) -> None:
    task = -1
    try:
        while (task := run_tasks(tasks, queue, task, *model, system=system)) >= 0:  # type: ignore[misc]
            time.sleep(5e-5)  # another thread holds things up, and may need this core
    except BaseException:
        queue[:] = len(tasks)  # Ctrl-C: let the other threads stop instead of waiting for this one's task
        raise


def _new_system(width: int) -> conditional.System:
    heights = conditional.BATCH, width + 2, conditional.BATCH, conditional.VECTORS
    tables = [aligned_zeros(height, width + LANES) for height in heights]
    return conditional.System._make([*tables, aligned_zeros(3, conditional.BATCH)])
