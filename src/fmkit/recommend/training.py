"""From events to what a solver is given, and from the solver's model to an engine."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.frames.cells import firsts
from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.schema import Schema
from fmkit.model.model import Model
from fmkit.model.structure import Structure
from fmkit.model.unseen import fill_unseen
from fmkit.recommend import memories, pair_features
from fmkit.recommend.engine import Engine
from fmkit.recommend.log import Catalogue, Events, number_queries
from fmkit.recommend.plan import Plan
from fmkit.recommend.seen import Seen
from fmkit.solvers.choices.problem import Choices


def confidence(weights: np.ndarray) -> np.ndarray:
    """1 for a typical pair, and growing slowly: a song played 1,000 times is not liked 1,000 times as much."""
    return np.log2(1 + weights / np.median(weights[:: 1 + len(weights) // 100_000])).astype(np.float32).clip(1e-6)


@dataclass(frozen=True)
class Task:
    """A plan, with the encoders of its log."""

    plan: Plan
    schema: Schema
    catalogue: Catalogue
    threads: int

    def shape(self, key: str) -> tuple[int, int]:
        return self.schema.find(key)[0].vocabulary.size, len(self.catalogue)


class Training:
    """Given the engine of earlier batches, and their `past` events if the plan needs them, it learns from new ones."""

    def __init__(
        self,
        task: Task,
        events: Events,
        structure: Structure,
        earlier: Engine | None = None,
        past: Events | None = None,
    ) -> None:
        self.task, schema, item = task, task.schema, task.catalogue.schema.columns[0]
        user, size = task.plan.user, len(task.catalogue)
        self.events = whole = events.after(past) if past else events
        built = [memories.history(schema.find(key)[0], item, whole) for key in task.plan.history_keys]
        if task.plan.previous_basket and user:
            built.append(memories.previous_basket(schema.find(user)[0], item, whole))
        self.memories, self.schema, design = [each.serving for each in built], schema, events.design
        if built:
            self.schema = replace(schema, relations=schema.relations + self.memories)
            blocks = [replace(each.serving, block=each.training) for each in built]
            design = schema.extended(design, blocks, [each.links[-len(events.item) :] for each in built])
        query = number_queries(design)
        first = firsts(query)
        self.queries, self.chosen = design.take(first), events.counts(query, (len(first), size), events.weight)
        self.chosen.data = confidence(self.chosen.data)
        # An item in one fold of a history is no negative for the other folds.
        shared = task.plan.history_keys and not task.plan.previous_basket
        self.owners = number_queries(events.design)[first] if shared else np.arange(len(first))
        self.users = events.keys[user][first] if user else None
        self.masks, self.mask_of = np.zeros((0, 0), np.float32), np.zeros(0, np.int32)
        if task.plan.lanes:
            self.mask_of, share = self.schema.terms()[1], structure.rank // len(task.plan.lanes)
            lanes = np.arange(structure.width) // max(1, share)
            self.masks = (lanes == np.arange(self.mask_of.max() + 1)[:, None]).astype(np.float32)
        self.popularity = np.bincount(events.item, minlength=size)
        self.seen = earlier.seen if earlier and user else Seen(sp.csr_array((0, size), dtype=np.float32))
        if earlier:
            self.popularity[: len(earlier.popularity)] += earlier.popularity
        if user:
            self.seen = self.seen.extended(events.keys[user], events.item, events.weight, task.shape(user))
        self.pair_tables = {key: pair_features.pair_table(whole, key, task.shape(key)) for key in task.plan.pair_keys}

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.queries, self.task.catalogue.matrix(), self.chosen, self.owners, self.masks, self.mask_of)

    def guess_pair_weights(self) -> np.ndarray:
        """For a log too small to hold any events out."""
        return np.concatenate([np.eye(table.size)[pair_features.ROOT_SHARE] for table in self.pair_tables.values()])

    def _pair_terms(self, pair_weights: np.ndarray | None) -> tuple[dict[str, Any], np.ndarray]:
        """The bonuses by key, and what each item's bias gains."""
        bonuses, gains = {}, np.zeros(len(self.task.catalogue) * bool(self.pair_tables), np.float32)
        for number, (key, table) in enumerate(self.pair_tables.items() if pair_weights is not None else ()):
            bonuses[key], gain = table.weighted(np.reshape(pair_weights, (len(self.pair_tables), -1))[number])  # type: ignore[arg-type]
            gains += gain
        return bonuses, gains

    def engine(self, model: Model, pair_weights: np.ndarray | None = None) -> Engine:
        """Of a copy of a solver's model."""
        return self.engine_around(replace(model, parameters=model.parameters.copy()), pair_weights)

    def engine_around(self, model: Model, pair_weights: np.ndarray | None, fill: bool = True) -> Engine:
        """Changes the model in place. With `fill`, features without events become their group's average."""
        task, (bonuses, gains) = self.task, self._pair_terms(pair_weights)
        if fill:
            groups = self.schema.groups
            fill_unseen(model, np.concatenate([groups, task.catalogue.schema.groups + groups.max() + 1]))
        item_biases(model, self.schema)[: len(gains)] += gains
        return Engine(self.schema, task.catalogue, task.plan.user, model, self.popularity, self.seen, bonuses)

    def state(self, pair_weights: np.ndarray | None) -> dict[str, Any]:
        """What further batches need."""
        state = {"roles": self.task.plan.roles}
        if not self.task.plan.keeps_events:
            return state
        past = vars(self.events) | {"design": None, "weight": np.zeros(0), "item": self.events.item.astype(np.int32)}
        return state | {"past": past, "pair_weights": pair_weights, "gains": self._pair_terms(pair_weights)[1]}


def item_biases(model: Model, queries: Schema) -> np.ndarray:
    """A view that starts with those of the catalogue's items."""
    return model.parameters.tables.linear[0, queries.n_features + FIRST_ID :, 0]
