"""How often and how lately a key, such as a user, chose an item. Linear terms that are zero for pairs never seen.

Their weights are fitted on held-out events, from counts and an FM that have not seen those events.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import optimize

from fmkit.features.frames.vocabulary import FIRST_ID
from fmkit.recommend.log import Events

_PENALTY = 1.0
ROOT_SHARE = 2  # the feature that is √(the share of the key's occasions with this item)


def pair_table(events: Events, key: str, shape: tuple[int, int]) -> tuple[Any, np.ndarray]:
    """The pairs that occurred, as a CSR array of keys × items, and a row of features for each."""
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
    return counts, np.column_stack(features) * (rows >= FIRST_ID)[:, None]


def bonuses(table: tuple[Any, np.ndarray], weights: np.ndarray) -> Any:
    pairs, features = table
    return sp.csr_array(((features @ weights).astype(np.float32), pairs.indices, pairs.indptr), pairs.shape)


def fit_weights(scores: np.ndarray, features: np.ndarray, queries: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """By a softmax over each query's candidates, which come sorted by query. The FM's score keeps the weight 1."""
    spread = scores.std() or 1.0
    X, starts = np.column_stack([scores / spread, features]), np.flatnonzero(np.diff(queries, prepend=-1))
    group = np.cumsum(np.diff(queries, prepend=queries[0]) > 0)
    totals = np.add.reduceat(chosen, starts)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = X @ weights
        logits -= np.maximum.reduceat(logits, starts)[group]
        logits -= np.log(np.add.reduceat(np.exp(logits), starts))[group]
        loss = _PENALTY * weights @ weights / 2 - chosen @ logits
        return loss, _PENALTY * weights + (np.exp(logits) * totals[group] - chosen) @ X

    bounds = [(0.01, None)] + [(None, None)] * features.shape[1]
    weights = optimize.minimize(objective, np.eye(X.shape[1])[0], jac=True, bounds=bounds, options={"maxiter": 60}).x
    return weights[1:] * spread / weights[0]
