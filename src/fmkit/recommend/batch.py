"""A further batch of events as a small problem of its own."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.frames.cells import distinct_integers
from fmkit.features.matrix import check_matrix, to_scipy
from fmkit.recommend.seen import Seen
from fmkit.recommend.training import Training
from fmkit.solvers.choices.problem import Choices

_FEWEST_SAMPLED, _SAMPLED_PER_CHOICE = 2000, 8  # items that a batch draws its negatives from
_FEW_EVENTS = 5


def batch_choices(training: Training, seen: Seen, counts: np.ndarray, key: int) -> tuple[Choices, np.ndarray]:
    """The choices over just the features that they touch, and those features' numbers in the model.

    `seen` and the features' `counts` are those of earlier batches.
    """
    task, chosen, popularity = training.task, training.chosen, training.popularity
    sample = np.flatnonzero(popularity > 0)
    if len(sample) > (wanted := _FEWEST_SAMPLED + _SAMPLED_PER_CHOICE * chosen.nnz):
        sample = np.random.default_rng(key).choice(sample, wanted, replace=False)
    items = np.sort(distinct_integers(np.append(sample, chosen.indices))[1])
    (queries, own), (design, theirs) = training.queries.compacted(), task.catalogue.design(items).compacted()
    masks = training.masks, training.mask_of[own] if len(training.mask_of) else training.mask_of
    chosen = _among(items, chosen.data, chosen.tocoo().row, chosen.indices, queries.n_rows)
    choices = Choices(queries, check_matrix(design.expanded()), chosen, training.owners, *masks)
    choices = replace(choices, earlier=popularity[items] - choices.popularity, sampled=np.isin(items, sample))
    if training.users is not None and task.schema.names == [task.plan.user] and not task.plan.previous_basket:
        users, owners = np.unique(training.users, return_inverse=True)
        places, earlier = seen.of(users)
        spared = _among(items, np.ones(len(places), np.float32), places, earlier, len(users))
        choices = replace(choices, owners=owners, spared=spared)
    choices = replace(choices, repeated=_about_new_ids(choices, counts[own]))
    return choices, np.append(own, training.schema.n_features + theirs)


def _among(items: np.ndarray, values: np.ndarray, rows: np.ndarray, columns: np.ndarray, height: int) -> Any:
    """A CSR array of those entries whose column is one of the sorted items."""
    places = np.empty(1 + max(items[-1], columns.max(initial=0)), np.int32)
    places[columns], places[items] = -1, np.arange(len(items))
    kept = places[columns] >= 0
    return sp.csr_array((values[kept], (rows[kept], places[columns[kept]])), (height, len(items)))


def _about_new_ids(choices: Choices, counts: np.ndarray) -> np.ndarray:
    """The choices whose item, or a feature of whose query, had hardly more events before this batch than in it."""
    new_features = counts < _FEW_EVENTS + choices.queries.census(choices.query_of_choice).counts
    new_queries = to_scipy(choices.queries.rows.main, len(counts)).astype(bool) @ new_features
    new_items = choices.earlier < _FEW_EVENTS + choices.popularity
    return np.flatnonzero(new_queries[choices.query_of_choice] | new_items[choices.chosen.indices])
