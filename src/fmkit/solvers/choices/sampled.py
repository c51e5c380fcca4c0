"""Single steps against drawn negatives: BPR, WARP, sampled softmax, and for further batches, the squared loss."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.matrix import check_matrix
from fmkit.kernels import events
from fmkit.kernels.events import RUN
from fmkit.kernels.randomness import derive_key
from fmkit.kernels.rows import frozen
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.threads import run_together
from fmkit.model.model import Model
from fmkit.solvers.choices.problem import Choices
from fmkit.solvers.problem import Settings
from fmkit.solvers.start import DRAW
from fmkit.solvers.stochastic import BATCH_ENTRIES, Descent, prepare

# The kernel's code, the negatives drawn for an event, and how many of them move.
_LOSSES = {
    "bpr": (events.BPR, 1, 1),
    "warp": (events.WARP, 10, 1),
    "softmax": (events.SOFTMAX, 12, 12),
    "squared": (events.SQUARED, 12, 12),
}
_EVENTS_AT_ONCE = 256
_NEIGHBOURS, _FEWEST_GROUPS = 16, 16  # items whose biases share a cache line, and such groups for each thread


class EventDescent(Descent):
    def __init__(self, choices: Choices, settings: Settings, model: Model | None = None, state: Any = None) -> None:
        self.choices, (self.loss, self.draws, moved) = choices, _LOSSES[settings.response.loss]
        popularity, count, squared = (
            choices.popularity + choices.earlier,
            choices.chosen.nnz,
            self.loss == events.SQUARED,
        )
        # Softmax corrects for its draws, so they can lean towards popular items, which are the harder negatives.
        odds = np.rint(np.maximum(popularity, 1) ** (0.5 * (self.loss == events.SOFTMAX))).astype(np.intp)
        copies = odds * choices.can_be_negative
        shares, first_item = copies / copies.sum(), np.uint32(choices.queries.n_features)

        owners = np.unique(choices.owners, return_inverse=True)[1].astype(np.uint32)
        places = owners[choices.query_of_choice], choices.chosen.indices
        spared = choices.chosen.data * (not squared)  # the squared loss pulls all pairs to zero, chosen or not
        chosen = sp.csr_array((spared, places), (owners.max() + 1, len(copies)))
        chosen = check_matrix(chosen if choices.spared is None else chosen + choices.spared).csr
        negative_weights = np.zeros(0)
        if squared:
            masses = choices.masses(settings.recipe.negatives)
            negative_weights = masses[0] * masses[1].sum() / choices.chosen.sum(axis=1)
        bits = min(len(chosen.starts) * (len(copies) | 1), max(32 * count, 1 << 25))
        self.events = events.Events(
            choices.queries.rows,
            choices.items.csr._replace(features=frozen(choices.items.csr.features + first_item)),
            np.repeat(np.arange(len(copies), dtype=np.uint32), copies),
            np.log(odds / copies.sum()).astype(np.float32),
            owners,
            chosen,
            np.zeros(1 << max(0, bits.bit_length() - 3), np.uint8),
            choices.masks,
            choices.mask_of,
            negative_weights.astype(np.float32),
        )
        events.set_marks(self.events)

        lengths = choices.queries.mean_length + (1 + moved) * len(choices.items.csr.features) / len(copies)
        cost, census = (
            40 + lengths * (10 + settings.structure.width / 2),
            choices.census(choices.popularity + moved * count * shares),
        )
        listed = np.column_stack([choices.query_of_choice, choices.chosen.indices, choices.chosen.data.view(np.uint32)])
        listed = listed if choices.repeated is None else np.vstack([listed, listed[choices.repeated]])
        self.n_steps = len(listed)
        self.runs = np.zeros((-(-len(listed) // RUN), RUN, 3), np.uint32)  # the last one ends in events of weight 0
        self.runs.reshape(-1, 3)[: len(listed)] = listed
        steps = np.arange(len(self.runs), dtype=np.uint32)
        totals = (
            census
            if model is None
            else census._replace(
                counts=(model.counts + census.counts.astype(int)).clip(max=2**32 - 1).astype(np.uint32)
            )
        )
        model = prepare(settings, totals, model, slots=0)
        if squared and settings.l2 is None:
            model.parameters.tables.linear[0, :, -1] = choices.squared_penalties(settings.recipe) / census.counts.clip(
                1
            )
        super().__init__(
            settings, model, census.mean_square_norm, steps, RUN * cost, float(choices.chosen.data.max()), state
        )
        # AdaGrad keeps one sum of squares for each feature.
        self.squares = state["squares"].astype(np.float32) if state else np.zeros(len(census.counts), np.float32)
        if len(choices.mask_of):
            self.model.parameters.slot().factors[0, :first_item] *= choices.masks[choices.mask_of]

    def finish(self) -> tuple[Model, dict[str, Any]]:
        return self.model, {"passes": self.passes, "squares": self.squares}

    def _workspace(self) -> events.Scratch:
        queries, width, size = self.choices.queries, self.settings.structure.width, 1 + self.draws
        return events.Scratch(
            queries.batch(_EVENTS_AT_ONCE, BATCH_ENTRIES),
            aligned_zeros(events.TOGETHER, events.FIRST_ITEM + size, width),
            np.zeros((_EVENTS_AT_ONCE, size), np.uint32),
            aligned_zeros(events.TOGETHER, size + 1),
            np.zeros(events.TOGETHER, np.int64),
        )

    def _round(self, parts: list[slice]) -> float:
        """Threads that write the same rows hold each other up.

        So each keeps to its own queries, and they take turns at separate hands of the items.
        """
        threads, order = len(parts), self.order[parts[0].start : parts[-1].stop]
        key = derive_key(self.settings.seed, DRAW, self.passes, parts[0].start)
        hands, thread_of = self._deal(threads, key), order.astype(np.int64) * threads // len(self.order)

        def work(thread: int, turn: int) -> float:
            runs, (wanted, pool) = order[thread_of == thread], hands[(thread + turn) % len(hands)]
            steps = np.empty((3, (len(runs) + 2 * events.TOGETHER) * RUN), np.uint32)
            queries, items, weights = steps[:, : events.interleave(self.runs, runs, wanted, steps)]
            data = self.events._replace(pool=pool), queries, items, weights.view(np.float32)
            model = self.rule, self.model.parameters.tables, self.squares
            own_key = derive_key(key, thread, turn) >> 1
            return events.descend_events(*data, self.loss, own_key, *model, self.spaces[thread])

        turns = (run_together(partial(work, turn=turn), range(threads)) for turn in range(len(hands)))
        return sum(map(sum, turns)) * len(self.order) / self.n_steps

    def _deal(self, threads: int, key: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Random hands with about equally many choices, as flags per item and pools of negatives; or one of all."""
        pool, popularity = self.events.pool, self.choices.popularity
        if threads > 1 and len(popularity) >= threads * _NEIGHBOURS * _FEWEST_GROUPS:
            groups = np.arange(len(popularity)) // _NEIGHBOURS
            order, hand_of = np.random.default_rng(key).permutation(groups[-1] + 1), np.empty(groups[-1] + 1, int)
            sizes = np.bincount(groups, popularity)[order]
            hand_of[order] = ((np.cumsum(sizes) - sizes / 2) * threads / (sizes.sum() + 1)).astype(int)
            flags = hand_of[groups] == np.arange(threads)[:, None]
            hands = [(wanted, pool[wanted[pool]]) for wanted in flags]
            if min(len(negatives) for _, negatives in hands) > len(pool) / threads / 4:
                return hands
        return [(np.ones(len(popularity), bool), pool)]
