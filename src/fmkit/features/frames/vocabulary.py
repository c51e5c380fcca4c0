"""The ids of one column, numbered."""

import zlib
from functools import cached_property
from typing import Any

import numpy as np

from fmkit.features.frames.cells import Cells, distinct_integers, narrowest, objects
from fmkit.features.frames.lookup import FIRST_ID, MISSING, UNKNOWN, Lookup
from fmkit.features.frames.sources import Source

# Ids that occur once teach the model what an unknown id is like, if there are enough of them to learn that from.
_FEWEST_TO_POOL = 30
MOST_BUCKETS = 1 << 30


class Vocabulary:
    """`keys` are int64, or else Python ints and strings. Key k has slot FIRST_ID + k."""

    def __init__(self, keys: np.ndarray, as_text: bool = False) -> None:
        self.keys = keys
        self.as_text = as_text  # whether the column held text, even if all of it spelt whole numbers

    @classmethod
    def fit(cls, cells: Cells, pool: bool = False, counts: np.ndarray | None = None) -> "Vocabulary":
        """Whole numbers in their order, and any other ids in the order of their appearance."""
        keys, counts = cells.keys(), cells.counts if counts is None else counts
        if keys.dtype == object:
            totals: dict[Any, int] = {}
            for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
                totals[key] = totals.get(key, 0) + count
            totals.pop(None, None)
            keys, counts = narrowest(list(totals)), np.fromiter(totals.values(), np.int64, len(totals))
        if keys.dtype != object:
            keys, merged = np.unique(keys, return_inverse=True)
            counts = np.bincount(merged, counts, len(keys))
        return cls(keys[counts > (pool and np.count_nonzero(counts == 1) >= _FEWEST_TO_POOL)], cells.has_text)

    def with_keys(self, keys: np.ndarray) -> "Vocabulary":
        """With those of the keys that are new at the end, in amortised time."""
        new, lookup = keys[self.slots(keys) == UNKNOWN], self._lookup
        if len(new) == 0:
            return self
        new = narrowest(list(dict.fromkeys(new.tolist()))) if new.dtype == object else distinct_integers(new)[1]
        if lookup.count == len(self.keys) and lookup.has_room(new):
            lookup.append(new)
        else:
            lookup = Lookup(np.concatenate([self.keys, new]), len(self.keys) // 2)
        grown = Vocabulary(lookup.keys, self.as_text or (new.dtype == object and any(type(key) is str for key in new)))
        grown._lookup = lookup
        return grown

    @property
    def size(self) -> int:
        return FIRST_ID + len(self.keys)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.keys)

    def slots(self, keys: np.ndarray) -> np.ndarray:
        return self._lookup.slots(keys, self.size)

    def row_slots(self, cells: Cells) -> np.ndarray:
        cells = cells.factorized() if cells.n_rows > 64 else cells
        return cells.per_row(self.slots(cells.keys()))

    def known_slots(self, column: str, ids: Any) -> np.ndarray:
        cells = Source({column: ids}).scalars(column)
        slots = self.row_slots(cells)
        if (slots < FIRST_ID).any():
            stranger = cells.per_row(cells.values)[slots < FIRST_ID].tolist()[0]
            raise ValueError(f"The model does not know {stranger!r} in column {column!r}. Use ids that it trained on.")
        return slots

    def ids(self, slots: np.ndarray) -> np.ndarray:
        """As the user wrote them."""
        keys = self.keys[slots - FIRST_ID]
        return objects([str(key) for key in keys.tolist()]) if self.as_text else keys

    def all_ids(self) -> np.ndarray:
        return self.ids(np.arange(FIRST_ID, self.size))

    def labels(self) -> list[str]:
        return ["(unknown)", "(missing)", *map(str, self.keys.tolist())]

    def state(self) -> dict[str, Any]:
        """Text goes into a tensor of UTF-8 bytes, since a safetensors header is limited to 100 MB."""
        if self.keys.dtype != object:
            return {"integers": self.keys, "as_text": self.as_text}
        texts = [str(key).encode(errors="surrogatepass") for key in self.keys.tolist()]
        ends = np.cumsum([len(text) for text in texts], dtype=np.int64)
        return {"text": np.frombuffer(b"".join(texts), np.uint8), "ends": ends, "as_text": self.as_text}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Vocabulary":
        if "buckets" in state:
            return Buckets(state["buckets"], state["as_text"])
        if "integers" in state:
            return cls(state["integers"].astype(np.int64).reshape(-1), state["as_text"])
        data, ends = state["text"].tobytes(), state["ends"].tolist()
        texts = [data[start:end].decode(errors="surrogatepass") for start, end in zip([0, *ends], ends, strict=False)]
        return cls(Cells("ids", objects(texts)).keys(), state["as_text"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.keys, self.as_text)  # without the lookup tables


class Buckets(Vocabulary):
    """Hashed ids. A key has slot FIRST_ID + CRC-32(its text in UTF-8) mod `count`, everywhere and always."""

    def __init__(self, count: int, as_text: bool) -> None:
        if not (isinstance(count, int) and 0 < count <= MOST_BUCKETS):
            raise ValueError(f"{count} buckets are not valid. Use 1 to {MOST_BUCKETS:,}.")
        super().__init__(np.zeros(0, np.int64), as_text)
        self.count = count

    @property
    def size(self) -> int:
        return FIRST_ID + self.count

    def slots(self, keys: np.ndarray) -> np.ndarray:
        crc, count = zlib.crc32, self.count
        slots = [
            MISSING if key is None else FIRST_ID + crc(str(key).encode(errors="surrogatepass")) % count
            for key in keys.tolist()
        ]
        return np.array(slots, np.uint32)

    def ids(self, slots: np.ndarray) -> np.ndarray:
        return objects([f"(bucket {slot - FIRST_ID})" for slot in slots.tolist()])

    def labels(self) -> list[str]:
        return [*super().labels(), *self.all_ids()]

    def state(self) -> dict[str, Any]:
        return {"buckets": self.count, "as_text": self.as_text}

    def __reduce__(self) -> tuple[Any, ...]:
        return Buckets, (self.count, self.as_text)
