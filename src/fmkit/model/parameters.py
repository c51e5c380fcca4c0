"""An FM's parameters, with room for heads and for a solver's state."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmkit.features.memory import require_memory
from fmkit.kernels.tables import Tables, aligned_zeros
from fmkit.model.structure import Structure


@dataclass(frozen=True)
class Parameters:
    """FMs of one structure. `slots` counts a stochastic solver's values per weight; None means bare weights."""

    structure: Structure
    tables: Tables
    slots: int | None = None

    @staticmethod
    def size(structure: Structure, heads: int, n_features: int, slots: int | None = None) -> int:
        """The bytes that `zeros` would allocate."""
        return 4 * heads * n_features * sum(_columns(structure, slots))

    @classmethod
    def zeros(cls, structure: Structure, heads: int, n_features: int, slots: int | None = None) -> "Parameters":
        linear, factors = _columns(structure, slots)
        shapes = (heads, linear), (heads, n_features, linear), (heads, n_features, factors)
        return cls(structure, Tables(*(aligned_zeros(*shape) for shape in shapes)), slots)

    @property
    def heads(self) -> int:
        return len(self.tables.bias)

    @property
    def n_features(self) -> int:
        return self.tables.linear.shape[1]

    def slot(self, number: int = 0) -> Tables:
        """Views of the weights (slot 0) or of one slot of state: bias, linear, and factors with their padding."""
        width = self.structure.width
        bias, linear, factors = self.tables
        return Tables(bias[:, number], linear[:, :, number], factors[:, :, number * width : (number + 1) * width])

    def head(self, number: int) -> "Parameters":
        """A view of one FM."""
        return self.heads_at(slice(number, number + 1))

    def heads_at(self, numbers: np.ndarray | slice) -> "Parameters":
        return replace(self, tables=Tables(*(table[numbers] for table in self.tables)))

    def take(self, features: np.ndarray) -> "Parameters":
        """A copy of the bias and of these features, state included."""
        fields = self.structure.fields
        structure = self.structure if fields is None else replace(self.structure, fields=fields[features])
        taken = Parameters.zeros(structure, self.heads, len(features), self.slots)
        taken.tables.bias[:] = self.tables.bias
        for target, table in zip(taken.tables[1:], self.tables[1:], strict=True):
            table.take(features, axis=1, out=target, mode="clip")
        return taken

    def put(self, features: np.ndarray, taken: "Parameters") -> None:
        """The reverse of `take`."""
        bias, linear, factors = self.tables
        bias[:], linear[:, features], factors[:, features] = taken.tables

    def select(self, features: np.ndarray, more: "Parameters") -> "Parameters":
        """The weights of the given features, followed by all the features of `more`."""
        fields: Any = self.structure.fields
        structure = replace(
            self.structure,
            fields=fields if fields is None else np.append(fields[features], np.asarray(more.structure.fields)),
        )
        chosen = Parameters.zeros(structure, self.heads, len(features) + more.n_features)
        chosen.slot().bias[:] = self.slot().bias
        for target, mine, theirs in zip(chosen.slot()[1:], self.slot()[1:], more.slot()[1:], strict=True):
            target[:, : len(features)], target[:, len(features) :] = mine[:, features], theirs
        return chosen

    def copy(self, slots: int | None = None, n_features: int | None = None) -> "Parameters":
        """The same weights, cut or padded to `n_features`, with room for `slots`. State of that layout comes along."""
        copy = Parameters.zeros(self.structure, self.heads, n_features or self.n_features, slots)
        shared = min(copy.n_features, self.n_features)
        for number in range(1 + (slots or 0) if slots == self.slots else 1):
            target, source = copy.slot(number), self.slot(number)
            target.bias[:], target.linear[:, :shared] = source.bias, source.linear[:, :shared]
            target.factors[:, :shared] = source.factors[:, :shared]
        return copy

    def unpadded(self, number: int = 0) -> dict[str, np.ndarray]:
        bias, linear, factors = self.slot(number)
        return {"bias": bias, "linear": linear, "factors": factors[:, :, self._real_lanes]}

    def assign(self, values: dict[str, np.ndarray], number: int = 0) -> None:
        """The reverse of `unpadded`."""
        bias, linear, factors = self.slot(number)
        bias[...], linear[...], factors[:, :, self._real_lanes] = values["bias"], values["linear"], values["factors"]

    @property
    def _real_lanes(self) -> Any:
        lanes = self.structure.lanes
        return slice(len(lanes)) if np.array_equal(lanes, np.arange(len(lanes))) else lanes

    def state(self) -> dict[str, Any]:
        slots = None if self.slots is None else [self.unpadded(1 + number) for number in range(self.slots)]
        return {**self.structure.state(), **self.unpadded(), "optimizer": slots}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Parameters":
        heads, n_features, rank = state["factors"].shape
        structure, slots = Structure.from_state(state, n_features), state["optimizer"]
        if rank != structure.rank or state["linear"].shape != (heads, n_features):
            raise ValueError("the shapes of the weights disagree")
        parameters = cls.zeros(structure, heads, n_features, None if slots is None else len(slots))
        for number, values in enumerate([state, *(slots or [])]):
            parameters.assign(values, number)
        return parameters

    def __reduce__(self) -> tuple[Any, ...]:
        # Through `from_state`, unpickled tables are aligned and writable again.
        return Parameters.from_state, (self.state(),)


def require_room(structure: Structure, heads: int, n_features: int, slots: int | None) -> None:
    require_memory(
        Parameters.size(structure, heads, n_features, slots),
        f"A model of {n_features:,} features with {structure.width:,} factors each",
        "Lower the rank, hash the largest columns, or number the features in use from 0, without gaps.",
    )


def _columns(structure: Structure, slots: int | None) -> tuple[int, int]:
    """Of a row of `Tables.linear` and of `Tables.factors`."""
    return (1, structure.width) if slots is None else (3 + slots, (1 + slots) * structure.width)
