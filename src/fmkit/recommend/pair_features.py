"""How often and how lately a key, such as a user, chose an item. Linear terms that are zero for pairs never seen.

Their weights are fitted on held-out events, from counts and an FM that have not seen those events.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy import optimize

from fmkit.features.frames.lookup import FIRST_ID
from fmkit.kernels.threads import one_blas_thread
from fmkit.recommend.log import Events

_PENALTY = 1.0
ROOT_SHARE = 2  # the feature that is √(the share of the key's occasions with this item)


class PairTable(NamedTuple):
    pairs: Any  # a CSR array of keys × items, with an entry for each pair that occurred
    features: np.ndarray  # a row for each entry
    # Per item: how many keys chose it, and how often again. With these its bias can give way to the pair features.
    item_features: np.ndarray

    @property
    def size(self) -> int:
        return self.features.shape[1] + self.item_features.shape[1]

    def rows(self, slots: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Both kinds of features for the pairs (slots[p], items[p])."""
        numbered = sp.csr_array(
            (np.arange(1, self.pairs.nnz + 1), self.pairs.indices, self.pairs.indptr), self.pairs.shape
        )
        entries = numbered[slots, items]
        return np.hstack([self.features[entries - 1] * (entries > 0)[:, None], self.item_features[items]])

    def weighted(self, weights: np.ndarray) -> tuple[Any, np.ndarray]:
        """The pairs' bonuses as a CSR array, and what each item's bias gains."""
        own, pairs = self.features.shape[1], self.pairs
        bonuses = np.einsum("ij,j->i", self.features, weights[:own]).astype(np.float32)
        return sp.csr_array((bonuses, pairs.indices, pairs.indptr), pairs.shape), self.item_features @ weights[own:]


def pair_table(events: Events, key: str, shape: tuple[int, int]) -> PairTable:
    slots = events.keys[key]
    counts = events.counts(slots, shape)
    rows = np.repeat(np.arange(shape[0]), np.diff(counts.indptr))
    stamps = events.query if events.time is None else events.time
    occasions, occasion = np.unique(slots.astype(np.int64) << 32 | stamps, return_inverse=True)
    totals = np.bincount(occasions >> 32, minlength=shape[0])
    share = counts.data / totals[rows]
    features = [np.ones(counts.nnz), np.log(counts.data), np.sqrt(share), np.log(totals[rows]), np.minimum(share, 1)]
    if events.time is not None:
        ages = np.cumsum(totals)[slots] - occasion  # 1 for the latest occasion
        features += [np.log1p(events.counts(slots, shape, weights).data) for weights in (1 / ages, 0.5**ages + 1e-9)]
    reach, again = (np.bincount(counts.indices, each, shape[1]) for each in (None, counts.data - 1))
    by_item = np.column_stack([np.log1p(reach), np.log((again + 1) / (reach + 10))])
    by_item -= by_item[counts.indices].mean(axis=0)
    return PairTable(
        counts, np.column_stack([*features, by_item[counts.indices]]) * (rows >= FIRST_ID)[:, None], by_item
    )


def fit_weights(
    scores: np.ndarray, features: np.ndarray, queries: np.ndarray, chosen: np.ndarray, stands_for: np.ndarray
) -> np.ndarray:
    """By a softmax over each query's candidates, which come sorted by query. The FM's score keeps the weight 1."""
    spread = scores.std() or 1.0
    X, starts = np.column_stack([scores / spread, features]), np.flatnonzero(np.diff(queries, prepend=-1))
    group = np.cumsum(np.diff(queries, prepend=queries[0]) > 0)
    totals, offsets = np.add.reduceat(chosen, starts), np.log(stands_for)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = X @ weights + offsets
        logits -= np.maximum.reduceat(logits, starts)[group]
        logits -= np.log(np.add.reduceat(np.exp(logits), starts))[group]
        loss = _PENALTY * weights @ weights / 2 - chosen @ logits
        return loss, _PENALTY * weights + (np.exp(logits) * totals[group] - chosen) @ X

    bounds, start = [(0.05, None)] + [(None, None)] * features.shape[1], np.eye(X.shape[1])[0]
    with one_blas_thread():
        weights = optimize.minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 40, "ftol": 1e-5}).x
    return weights[1:] * spread / weights[0]
