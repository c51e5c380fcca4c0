"""Query features made of the items chosen before: a key's history, and a user's previous basket.

Each has one block for serving, with a row per key, and another for training that never holds the event's own item.
"""

from typing import NamedTuple

import numpy as np

from fmkit.features.frames.columns import Column
from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.relations import Relation, member_column, member_sets
from fmkit.features.matrix import Matrix
from fmkit.kernels.rows import frozen
from fmkit.recommend.log import Events

_FOLDS = 5


class Memory(NamedTuple):
    serving: Relation
    training: Matrix
    links: np.ndarray  # per event, its row of `training`


def history(key: Column, item: Column, events: Events) -> Memory:
    """A key's items are dealt into folds, and an event sees all folds but its own."""
    ids, size, slots, members = key.vocabulary, item.size, events.keys[key.name], events.item + FIRST_ID
    fold = (np.random.default_rng(0).integers(_FOLDS, size=4099)[(slots * np.int64(31) + members) % 4099]).astype(
        np.uint32
    )
    known = slots >= FIRST_ID
    others = [(slots * _FOLDS + (fold + step) % _FOLDS)[known] for step in range(1, _FOLDS)]
    training = member_sets(np.concatenate(others), np.tile(members[known], _FOLDS - 1), ids.size * _FOLDS, size)
    serving = member_sets(slots[known], members[known], ids.size, size)
    return Memory(
        Relation(key.name, ids, [member_column(key, item, "history")], serving), training, slots * _FOLDS + fold
    )


def previous_basket(user: Column, item: Column, events: Events) -> Memory:
    """1/n for each of the n items that the user chose at the latest earlier time."""
    assert events.time is not None
    ids, slots, members = user.vocabulary, events.keys[user.name], events.item + FIRST_ID
    baskets, basket = np.unique(slots.astype(np.int64) << 32 | events.time, return_inverse=True)
    owner = baskets >> 32
    continues = np.append(owner[1:] == owner[:-1], False)[basket] & (slots >= FIRST_ID)
    last = ~continues & (slots >= FIRST_ID)
    training = _as_means(member_sets(basket[continues] + 1, members[continues], len(baskets), item.size))
    serving = _as_means(member_sets(slots[last], members[last], ids.size, item.size))
    return Memory(Relation(user.name, ids, [member_column(user, item, "basket")], serving), training, basket)


def _as_means(sets: Matrix) -> Matrix:
    return sets._replace(csr=sets.csr._replace(values=frozen(sets.csr.values**2)))
