"""How one column is read: its kind, and the parts that encode it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmkit.features.frames.cells import Cells, Lists, objects
from fmkit.features.frames.kinds import WHOLE, holds_embeddings, infer_kind, split_kind
from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.parts import Ids, Ordered, Part, Piece, Sets, part_from_state
from fmkit.features.frames.sources import Source
from fmkit.features.frames.vocabulary import Buckets, Vocabulary

_BUCKETS = 1 << 18
_DAY = 86_400_000_000  # in microseconds
_CALENDAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "day": lambda ticks: ticks // _DAY,
    "weekday": lambda ticks: (ticks // _DAY + 3) % 7,
    "month": lambda ticks: ticks.view("M8[us]").astype("M8[M]").view(np.int64) % 12 + 1,
    "hour": lambda ticks: ticks % _DAY // (_DAY // 24),
}


@dataclass(frozen=True)
class Column:
    """`parts` are named after the view of the cells that they take: "" or, for a time, a field of the calendar."""

    name: str  # in its own frame
    label: str  # in reports; a side table's columns are called key.name
    kind: str
    separator: str | None
    parts: dict[str, Part]
    zoned: bool = False  # whether its times had a zone

    @classmethod
    def fit(
        cls,
        source: Source,
        name: str,
        label: str,
        given: Any,
        is_key: bool,
        shows_order: Callable[[Cells], bool],
        growing: bool = False,
    ) -> tuple["Column", Cells | Lists]:
        """Also returns the cells, for `pieces`. A key keeps all its ids, and so does any column that is `growing`."""
        if given in ("ignore", "target"):
            return cls(name, label, given.replace("ignore", "ignored"), None, {}), Cells(label, np.zeros(0))
        cells, pool = source.cells(name, label), not (is_key or growing)
        if isinstance(cells, Cells) and cells.values.dtype == object:
            cells = cells.factorized()
        kind, argument = split_kind(label, given) if given else ("category" if is_key else infer_kind(cells), None)
        if kind == "hash":
            return _hashed(name, label, cells, int(argument or _BUCKETS))
        if kind == "set":
            cells = cells.lists(argument)
            if not given and holds_embeddings(cells):
                raise ValueError(
                    f"Column {label!r} holds vectors of numbers, and a list is read as a set of ids. Make a column of "
                    "each number (on Spark, use array_to_vector), or leave it out."
                )
            sets = Sets(Vocabulary.fit(cells.members, pool, cells.counts))
            return cls(name, label, kind, argument, {"": sets}), cells
        if isinstance(cells, Lists):
            raise ValueError(f"Column {label!r} holds lists, so it cannot be a {kind}. Read it as a set.")
        parts: dict[str, Part] = {}
        zoned = cells.has_zone
        if kind in ("category", WHOLE):
            cells = cells.factorized()
            vocabulary = Vocabulary.fit(cells, pool)
            # With no id of its own, a column can still tell the rows that have a value from those that do not.
            if not pool or len(vocabulary.keys) or len(np.unique(vocabulary.slots(cells.keys()))) > 1:
                parts[""] = Ids(vocabulary)
        if kind == "number" or (kind == WHOLE and shows_order(cells)):
            parts["order"] = Ordered.fit(cells, growing)
        if kind == "time":
            cells = replace(cells, values=cells.instants()).factorized()
            parts = _calendar_parts(cells, growing)
        if kind == WHOLE:
            kind = " and ".join({"": "category", "order": "number"}[view] for view in parts)
        return cls(name, label, kind if parts else "ignored, since no value repeats", None, parts, zoned), cells

    @property
    def size(self) -> int:
        return sum(sum(part.groups) for part in self.parts.values())

    def read(self, source: Source) -> Any:
        is_set = isinstance(self.parts.get(""), Sets)
        cells = source.cells(self.name, self.label) if is_set else source.scalars(self.name, self.label)
        if isinstance(cells, Cells) and source.n_rows > 64 and (self.kind != "number" or cells.values.dtype == object):
            cells = cells.factorized()
        if isinstance(cells, Cells) and self.kind == "time":
            return replace(cells, values=cells.instants())
        return cells.lists(self.separator) if is_set else cells

    def view(self, cells: Any, view: str) -> Any:
        return _calendar_view(cells, view) if self.kind == "time" else cells

    def id_views(self, cells: Any) -> Iterator[tuple[str, Cells, Cells | Lists]]:
        """For each part that keeps a list of ids: its view, the single values in it, and the view's own cells."""
        for view, part in self.parts.items():
            if isinstance(part, Ids) and self.kind != "hash":
                seen = self.view(cells, view)
                yield view, seen.members if isinstance(seen, Lists) else seen, seen

    def pieces(self, cells: Any) -> list[Piece]:
        return [part.piece(self.view(cells, view)) for view, part in self.parts.items()]

    @property
    def vocabulary(self) -> Vocabulary:
        part = self.parts.get("")
        if not isinstance(part, Ids):
            raise ValueError(f"Column {self.label!r} was read as a {self.kind}, so it has no ids.")
        return part.vocabulary

    def feature_names(self) -> list[str]:
        prefixes = {view: f"{view} " if view in _CALENDAR else "" for view in self.parts}
        return [f"{self.label}={prefixes[view]}{each}" for view, part in self.parts.items() for each in part.labels()]

    def describe(self) -> str:
        sizes = [
            f"{len(part.knots)} knots"
            if isinstance(part, Ordered)
            else f"{part.vocabulary.size - FIRST_ID:,} {view or ('bucket' if self.kind == 'hash' else 'value')}s"
            for view, part in self.parts.items()
        ]
        return f"{self.kind}: {', '.join(sizes)}" if sizes else self.kind

    def state(self) -> dict[str, Any]:
        return vars(self) | {"parts": [part.state() | {"view": view} for view, part in self.parts.items()]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Column":
        column = replace(cls(**state), parts={part["view"]: part_from_state(part) for part in state["parts"]})
        views = ("order", *(_CALENDAR if column.kind == "time" else [""]))
        if not isinstance(column.name, str) or any(
            view not in views or isinstance(part, Ordered) != (view == "order") for view, part in column.parts.items()
        ):
            raise ValueError(f"the parts of column {column.name!r} are not valid")
        return column


def _hashed(name: str, label: str, cells: Cells | Lists, buckets: int) -> tuple[Column, Cells | Lists]:
    if isinstance(cells, Lists) or infer_kind(cells) == "set":
        cells = cells.lists(None)
        return Column(name, label, "hash", None, {"": Sets(Buckets(buckets, cells.members.has_text))}), cells
    return Column(name, label, "hash", None, {"": Ids(Buckets(buckets, cells.has_text))}), cells.factorized()


def _calendar_parts(cells: Cells, growing: bool) -> dict[str, Part]:
    """A trend over time, and each field of the calendar that varies. The month needs a year to tell from the trend."""
    trend = Ordered.fit(_calendar_view(cells, "order"), growing)
    parts: dict[str, Part] = {"order": trend}
    for view in _CALENDAR if np.ptp(trend.knots) > 366 else [view for view in _CALENDAR if view != "month"]:
        vocabulary = Vocabulary.fit(_calendar_view(cells, view), not growing, cells.counts)
        if len(vocabulary.keys) > 1 or (growing and (view != "hour" or vocabulary.keys.any())):
            parts[view] = Ids(vocabulary)
    return parts


def _calendar_view(cells: Cells, view: str) -> Cells:
    missing, ticks = np.isnat(cells.values), cells.values.view(np.int64)
    if view == "order":
        return replace(cells, values=np.where(missing, np.nan, ticks / _DAY))
    values = _CALENDAR[view](ticks)
    if missing.any():
        values = objects(values.tolist())
        values[missing] = None
    return replace(cells, values=values)
