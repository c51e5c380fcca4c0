"""From a vocabulary's keys to their slots, in tables that can grow."""

from itertools import repeat
from typing import Any

import numpy as np

from fmkit.kernels.encoding import factorize, look_up
from fmkit.kernels.rows import frozen

UNKNOWN, MISSING, FIRST_ID = range(3)  # the slots of a vocabulary


class Lookup:
    """Keys are only ever appended, so a vocabulary and the longer ones made from it can share one lookup."""

    def __init__(self, keys: np.ndarray, room: int = 0) -> None:
        self._keys, self.count = np.empty(len(keys) + room, keys.dtype), 0
        self._table = None if keys.dtype == object else np.zeros(2 << len(self._keys).bit_length(), np.uint32)
        self._dict: dict[Any, int] | None = None
        self.append(keys)

    def has_room(self, keys: np.ndarray) -> bool:
        return self.count + len(keys) <= len(self._keys) and (self._table is None or keys.dtype != object)

    def append(self, keys: np.ndarray) -> None:
        """The keys are distinct and new."""
        start, stop = self.count, self.count + len(keys)
        if self._table is None:
            self._keys[start:stop] = keys
        elif factorize(frozen(keys, np.int64), self._table, np.empty(len(keys), np.uint32), self._keys, start) != stop:
            raise ValueError("a column's ids repeat")
        if self._dict is not None:
            self._dict.update(zip(keys.tolist(), range(FIRST_ID + start, FIRST_ID + stop), strict=True))
        self.count = stop

    @property
    def keys(self) -> np.ndarray:
        return self._keys[: self.count]

    def slots(self, keys: np.ndarray, size: int) -> np.ndarray:
        """For a vocabulary of `size` slots."""
        if self._table is not None and keys.dtype != object:
            slots = np.empty(len(keys), np.uint32)
            look_up(frozen(keys, np.int64), self._table, self._keys, FIRST_ID, size, slots)
            return slots
        if self._dict is None:
            self._dict = dict(zip([None, *self.keys.tolist()], range(MISSING, FIRST_ID + self.count), strict=True))
        slots = np.fromiter(map(self._dict.get, keys.tolist(), repeat(UNKNOWN)), np.uint32, len(keys))
        return slots if size == FIRST_ID + self.count else slots * (slots < size)
