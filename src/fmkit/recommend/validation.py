"""Held-out events, on which a recommender's settings and pair features are judged."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.frames.cells import firsts
from fmkit.recommend import pair_features
from fmkit.recommend.engine import Engine, Queries
from fmkit.recommend.log import Events
from fmkit.recommend.training import Task, Training

_BEST, _DRAWN, _K = 60, 40, 10


class Validation:
    """Held-out queries, encoded as they would be served by a model of the other events."""

    def __init__(self, training: Training, events: Events) -> None:
        self.training, task = training, training.task
        query = np.unique(events.query, return_inverse=True)[1]
        first = firsts(query)
        self.keys = {name: slots[first] for name, slots in events.keys.items()}
        links = [self.keys[relation.key] for relation in training.memories]
        self.design = task.schema.extended(events.design.take(first), training.memories, links)
        self.relevant = events.counts(query, (len(first), len(task.catalogue))) > 0

    def _queries(self, engine: Engine) -> Queries:
        task = self.training.task
        return Queries(engine.embed(self.design, task.threads), self.keys, engine.seen_by(self.keys))

    def _hits(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.asarray(self.relevant[rows, items.clip(0)]) & (items >= 0)

    def ndcg(self, engine: Engine) -> float:
        task = self.training.task
        items = engine.top(self._queries(engine), _K, task.plan.exclude_seen, None, task.threads)[0]
        hits = self._hits(np.repeat(np.arange(len(items)), items.shape[1]), items.ravel()).reshape(items.shape)
        discounts = 1 / np.log2(np.arange(_K) + 2)
        ideal = np.cumsum(discounts)[np.diff(self.relevant.indptr).clip(max=_K) - 1]
        return float(np.mean(hits @ discounts[: len(hits.T)] / ideal))

    def pair_weights(self, engine: Engine) -> np.ndarray:
        """A query's candidates are the FM's best items, those with a pair feature, and a sample of the others."""
        task, queries, tables = self.training.task, self._queries(engine), self.training.pair_tables
        count, size = self.relevant.shape
        best, drawn = (
            engine.top(queries, _BEST, False, None, task.threads)[0],
            np.random.default_rng(0).integers(size, size=(count, _DRAWN)),
        )

        def marked(items: np.ndarray) -> Any:
            return sp.csr_array(
                (np.ones(items.size), (np.repeat(np.arange(count), items.shape[1]), items.ravel())), (count, size)
            )

        sure = sum((table.pairs[self.keys[key]] for key, table in tables.items()), marked(best) + self.relevant)
        rows, items = (sure + marked(drawn)).nonzero()
        features = np.hstack([table.rows(self.keys[key][rows], items) for key, table in tables.items()])
        chosen = self._hits(rows, items) / np.sqrt(np.diff(self.relevant.indptr))[rows]
        stands_for = np.where(sure[rows, items] > 0, 1, max(1, size / _DRAWN))
        return pair_features.fit_weights(
            engine.scores(queries, rows, items, task.threads), features, rows, chosen, stands_for
        )


def hold_out(task: Task, events: Events, key: int, most: int = 3000) -> np.ndarray:
    """Per event, whether it is held out: users' last baskets; else whole queries with context; else single choices.

    At most `most` queries lose events, and no user loses all.
    """
    rng, users = (
        np.random.default_rng(key),
        events.keys[task.plan.user] if task.plan.user else np.zeros(len(events.item), int),
    )
    if events.time is not None and task.plan.user:
        latest = np.zeros(users.max() + 1, events.time.dtype)
        np.maximum.at(latest, users, events.time)
        held_out = events.time == latest[users]
    elif task.schema.names != [task.plan.user]:
        held_out = rng.random(events.query.max() + 1)[events.query] < 0.1
    else:
        held_out = rng.random(65_537)[(users * np.int64(40_507) + events.item) % 65_537] < 0.1
    held_out &= (np.bincount(users, ~held_out) > 0)[users]
    queries = np.flatnonzero(np.bincount(events.query, held_out))
    chosen = np.zeros(events.query.max() + 1, bool)
    chosen[rng.permutation(queries)[:most]] = True
    return held_out & chosen[events.query]
