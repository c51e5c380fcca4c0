"""The shape of an FM: which features interact, and where in a feature's row its factors lie."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fmkit.kernels import structures
from fmkit.kernels.rows import frozen
from fmkit.kernels.tables import aligned_zeros, padded
from fmkit.kernels.vector import LANES, QUAD

ALL_PAIRS, FIELD_AWARE, TWO_SIDED = "all pairs", "field-aware", "two-sided"
MAX_DEGREE = 32


@dataclass(frozen=True)
class Structure:
    """`ranks[l - 2]` is the rank of order l. The linear model has rank 0."""

    ranks: tuple[int, ...]
    pairing: str = ALL_PAIRS
    n_fields: int = 1  # the vectors that each feature has
    fields: np.ndarray | None = field(default=None, compare=False)  # per feature, its field or its side

    @property
    def is_plain(self) -> bool:
        """The paper's degree-2 model, in which any part of a row acts on the rest like a single feature."""
        return len(self.ranks) == 1 and self.pairing == ALL_PAIRS

    @property
    def _band(self) -> int:
        """The floats that a field-aware model has for every four fields."""
        return padded(QUAD * self.ranks[0])

    @cached_property
    def _widths(self) -> list[int]:
        """Each order is padded to whole vectors."""
        return (
            [-(-self.n_fields // QUAD) * self._band] if self.pairing == FIELD_AWARE else list(map(padded, self.ranks))
        )

    @cached_property
    def width(self) -> int:
        """Floats per feature."""
        return sum(self._widths)

    @cached_property
    def order_lanes(self) -> list[np.ndarray]:
        """For each order, where in a padded row its factors are."""
        if self.pairing == FIELD_AWARE:
            (band, place), (vector, lane) = (
                divmod(np.arange(self.n_fields)[:, None], QUAD),
                divmod(np.arange(self.ranks[0]), QUAD),
            )
            return [(band * self._band + vector * LANES + place * QUAD + lane).ravel()]
        return [start + np.arange(rank) for start, rank in zip(np.cumsum([0, *self._widths]), self.ranks, strict=False)]

    @cached_property
    def lanes(self) -> np.ndarray:
        return np.concatenate(self.order_lanes)

    @property
    def rank(self) -> int:
        """Factors per feature, over all orders and fields."""
        return self.n_fields * sum(self.ranks)

    def variances(self, pair_variance: float, norm: float) -> np.ndarray:
        """Per lane, a factor's variance at which each order adds as much to a score as `pair_variance` does to order 2.

        Over rows of squared norm R, a factor of order l and variance s adds a variance of about (R·s)^l/l!.
        """
        variances, share = np.zeros(self.width), (norm * pair_variance) ** 2 / 2
        for order, lanes in enumerate(self.order_lanes, 2):
            variances[lanes] = (share * math.factorial(order)) ** (1 / order) / norm
        return variances

    @cached_property
    def kernel(self) -> Any:
        if self.width == 0:
            return structures.Linear(0)
        if self.fields is not None and self.pairing == FIELD_AWARE:
            return structures.FieldAware(self.width, self._band, frozen(self.fields, np.int32))
        if self.fields is not None:
            return structures.TwoSided(self.width, frozen(self.fields, np.uint32))
        if len(self.ranks) > 1:
            levels = np.repeat(np.arange(len(self.ranks)) + 1, np.array(self._widths) // LANES)
            return structures.HigherOrder(self.width, frozen(LANES * np.append(0, np.cumsum(levels)), np.int64))
        return (structures.NarrowPairwise if self.width == LANES else structures.Pairwise)(self.width)

    @cached_property
    def memo_width(self) -> int:
        """Floats that the forward pass leaves for the backward pass."""
        if self.pairing == FIELD_AWARE:
            return -(-self.n_fields // QUAD) * QUAD * self.width + padded(2 * self.n_fields)
        return sum(levels * width for levels, width in enumerate(self._widths, 1 + (self.pairing == TWO_SIDED)))

    def memo(self, slots: int) -> np.ndarray:
        return aligned_zeros(slots, self.memo_width)

    def describe(self) -> str:
        ranks = f"rank {', '.join(map(str, self.ranks))}"
        if self.pairing != ALL_PAIRS:
            return f"{self.pairing}, {ranks}" + f", {self.n_fields} fields" * (self.pairing == FIELD_AWARE)
        return f"degree {len(self.ranks) + 1}, {ranks}" if self.rank else "linear"

    def state(self) -> dict[str, Any]:
        return {"ranks": list(self.ranks), "pairing": self.pairing, "n_fields": self.n_fields, "fields": self.fields}

    @classmethod
    def from_state(cls, state: dict[str, Any], n_features: int) -> "Structure":
        structure = cls(tuple(map(int, state["ranks"])), state["pairing"], int(state["n_fields"]), state["fields"])
        ranks, fields, count = structure.ranks, structure.fields, structure.n_fields
        sound = 0 < len(ranks) < MAX_DEGREE and min(ranks) >= 0 and (count == 1 or structure.pairing == FIELD_AWARE)
        if structure.pairing != ALL_PAIRS or fields is not None:
            limit = {FIELD_AWARE: count, TWO_SIDED: 2}[structure.pairing]
            sound &= fields is not None and fields.shape == (n_features,) and 0 <= fields.min() <= fields.max() < limit
        if not sound:
            raise ValueError("its ranks or fields are not valid")
        return structure
