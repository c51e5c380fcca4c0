"""The three ways in which cells become features: as ids, as sets of ids, and as an ordered quantity."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fmkit.features.frames.cells import Cells, Lists
from fmkit.features.frames.lookup import MISSING, UNKNOWN
from fmkit.features.frames.vocabulary import Vocabulary
from fmkit.kernels import encoding
from fmkit.kernels.rows import NO_VALUES, Csr, frozen

ONE_EACH = frozen(np.zeros(0, np.int64))  # the `starts` of a piece that has one entry in each row
_KNOT_SAMPLE = 100_000


class Piece(NamedTuple):
    """Row i of the frame gets the entries of row codes[i], or of row i if there are no codes."""

    entries: Csr
    codes: np.ndarray


@dataclass(frozen=True)
class Ids:
    """One feature for each id, and `spare` ones that new ids can take without moving any other column's."""

    vocabulary: Vocabulary
    spare: int = 0

    placeholders = (UNKNOWN, MISSING)

    @property
    def groups(self) -> list[int]:
        """The sizes of the prior groups, in the order of the slots."""
        return [self.vocabulary.size + self.spare]

    def labels(self) -> list[str]:
        return self.vocabulary.labels()

    def piece(self, cells: Any) -> Piece:
        return Piece(Csr(ONE_EACH, self.vocabulary.slots(cells.keys()), NO_VALUES), cells.codes)

    def state(self) -> dict[str, Any]:
        return {"part": type(self).__name__, "vocabulary": self.vocabulary.state()}


class Sets(Ids):
    """A row's n distinct members at 1/√n each."""

    def piece(self, cells: Lists) -> Piece:
        return Piece(
            set_rows(cells.starts, self.vocabulary.row_slots(cells.members), self.vocabulary.size), cells.codes
        )


def set_rows(starts: np.ndarray, slots: np.ndarray, size: int) -> Csr:
    """Missing members are skipped, and a list with no others is missing as a whole."""
    rows, present = (
        _room(len(starts) - 1, len(slots) + len(starts)),
        np.where(slots == MISSING, -1, slots.astype(np.int64)),
    )
    return _trimmed(
        rows, encoding.place_sets(frozen(starts, np.int64), present, MISSING, np.zeros(size, np.uint32), rows)
    )


@dataclass(frozen=True)
class Ordered:
    """A standardised trend, and linear interpolation between quantiles for whatever bends."""

    knots: np.ndarray
    centre: float
    spread: float

    placeholders = (encoding.NO_NUMBER,)

    @classmethod
    def fit(cls, cells: Cells, growing: bool = False) -> "Ordered":
        """A column that does not vary gets no trend, unless more rows are to come."""
        numbers = cells.numbers()
        numbers = cells.per_row(numbers)[:: 1 + cells.n_rows // _KNOT_SAMPLE] if len(numbers) else numbers
        numbers = numbers[~np.isnan(numbers)]
        if len(numbers) == 0:
            return cls(np.zeros(1), 0.0, 1.0 if growing else np.inf)
        values, counts = np.unique(numbers, return_counts=True)
        wanted = int(np.clip(len(numbers) ** (1 / 3) / 2, 3, 40))
        # A common value, such as the zero of a mostly-zero column, gets one knot and leaves the rest to the others.
        mass = counts
        for _ in range(10):
            mass = np.minimum(counts, max(1, mass.sum() / wanted))
        ends = np.cumsum(mass)
        chosen = ends.searchsorted(np.linspace(0, ends[-1], wanted + 2)).clip(max=len(values) - 1)
        spread = float(numbers.std()) if len(values) > 1 else (abs(values[0]) or 1.0) if growing else np.inf
        return cls(
            values if len(values) <= wanted else values[np.unique(chosen)], float(numbers.mean()), spread or np.inf
        )

    @property
    def groups(self) -> list[int]:
        return [1, 1 + len(self.knots)]

    def labels(self) -> list[str]:
        return ["(trend)", "(no number)", *(f"(near {knot:.15g})" for knot in self.knots)]

    def piece(self, cells: Any) -> Piece:
        numbers = frozen(cells.numbers())
        rows = _room(len(numbers), 3 * len(numbers) + 1)
        filled = encoding.place_numbers(numbers, frozen(self.knots, np.float64), self.centre, self.spread, rows)
        return Piece(_trimmed(rows, filled), cells.codes)

    def state(self) -> dict[str, Any]:
        return {"part": "Ordered", "knots": self.knots, "scaling": np.array([self.centre, self.spread])}


Part = Ids | Ordered


def part_from_state(state: dict[str, Any]) -> Part:
    if state["part"] != "Ordered":
        return {"Ids": Ids, "Sets": Sets}[state["part"]](Vocabulary.from_state(state["vocabulary"]))
    knots, (centre, spread) = state["knots"], state["scaling"].tolist()
    if knots.ndim != 1 or len(knots) == 0 or not np.isfinite(knots).all() or (np.diff(knots) <= 0).any():
        raise ValueError("a column's knots do not rise")
    return Ordered(knots, float(centre), float(spread))


def _room(rows: int, entries: int) -> Csr:
    return Csr(np.zeros(rows + 1, np.int64), np.empty(entries, np.uint32), np.empty(entries, np.float32))


def _trimmed(rows: Csr, filled: int) -> Csr:
    return Csr(frozen(rows.starts), rows.features[:filled], frozen(rows.values[:filled]))
