"""Held-out events, on which a recommender's settings and pair features are judged."""

import numpy as np
import scipy.sparse as sp

from fmkit.recommend import pair_features
from fmkit.recommend.engine import Engine, Queries
from fmkit.recommend.log import Events, firsts
from fmkit.recommend.training import Task, Training

_CANDIDATES, _K = 100, 10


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
        return float(np.mean(hits @ discounts[: hits.shape[1]] / ideal))

    def pair_weights(self, engine: Engine) -> np.ndarray:
        """The candidates of a query are the FM's best items, and those that have a pair feature."""
        task, queries, tables = self.training.task, self._queries(engine), self.training.pair_tables
        best = engine.top(queries, _CANDIDATES, False, None, task.threads)[0]
        starts = np.arange(len(best) + 1) * best.shape[1]
        candidates = sp.csr_array((np.ones(best.size), best.ravel(), starts), self.relevant.shape)
        numbered = {
            key: sp.csr_array((np.arange(1, pairs.nnz + 1), pairs.indices, pairs.indptr), pairs.shape)[self.keys[key]]
            for key, (pairs, _) in tables.items()
        }
        rows, items = sum(numbered.values(), candidates).nonzero()
        features = [
            np.vstack([np.zeros_like(values[:1]), values])[numbered[key][rows, items]]
            for key, (_, values) in tables.items()
        ]
        chosen = self._hits(rows, items) / np.sqrt(np.diff(self.relevant.indptr))[rows]
        return pair_features.fit_weights(
            engine.scores(queries, rows, items, task.threads), np.hstack(features), rows, chosen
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
