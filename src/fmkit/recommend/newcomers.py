"""A vector for a user from a few events, without training."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.sources import Source
from fmkit.features.frames.vocabulary import Vocabulary
from fmkit.kernels.threads import one_blas_thread
from fmkit.recommend.engine import Engine, Queries

_RIDGE = 0.3


def with_events(engine: Engine, source: Source, queries: Queries, events: Source) -> Queries:
    """The queries, with a new vector for each user who has `events`. Those events count as seen."""
    if engine.user is None or queries.seen is None:
        raise ValueError("events are those of users, and this model has no user column. Fit it with one.")
    asked = source.scalars(engine.user).factorized()
    users = Vocabulary.fit(asked)
    rows, owners, items = (
        users.row_slots(asked),
        users.row_slots(events.scalars(engine.user)),
        engine.catalogue.numbers(events),
    )
    usable, shape = (owners >= FIRST_ID) & (items >= 0), (users.size, len(engine.catalogue))
    recent = sp.csr_array((np.ones(usable.sum(), np.float32), (owners[usable], items[usable])), shape)[rows]
    chosen, changed = recent + queries.seen[0][queries.seen[1]], np.diff(recent.indptr) > 0
    chosen.sort_indices()

    bare = Source({engine.user: source.ids(engine.user)}).with_missing(engine.schema.names)
    context = np.subtract(*(engine.embed(engine.schema.design_of(each, 1), 1) for each in (source, bare)))
    vectors = np.where(
        changed[:, None], _fit_vectors(engine, (chosen > 0).astype(np.float32)) + context, queries.vectors
    )
    return queries._replace(vectors=vectors, seen=(chosen, np.arange(len(rows))))


def _fit_vectors(engine: Engine, chosen: Any) -> np.ndarray:
    """The ridge regression of "chosen or not" on the items' vectors and biases, at a trained user's length."""
    items, (mean, gram, length) = engine.index.vectors[:-1], engine.item_moments
    sums, vectors = (
        (chosen @ items)[:, :-1] - chosen.sum(axis=1)[:, None] * mean,
        np.zeros((chosen.shape[0], items.shape[1]), np.float32),
    )
    with one_blas_thread():
        vectors[:, :-1] = np.linalg.solve(
            gram + (_RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(gram)), sums.T
        ).T
    return vectors * (length / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30))
