"""A log of events as numbers, and the encoding that turns queries and items into features."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.estimators.targets import check_weights
from fmkit.features.design import Design
from fmkit.features.frames.cells import distinct_integers
from fmkit.features.frames.growth import grow, with_keys
from fmkit.features.frames.kinds import infer_kind
from fmkit.features.frames.lookup import FIRST_ID, MISSING
from fmkit.features.frames.order import Signals
from fmkit.features.frames.relations import open_table
from fmkit.features.frames.revision import revised
from fmkit.features.frames.schema import Schema, by_name
from fmkit.features.frames.sources import Source, is_frame
from fmkit.features.frames.vocabulary import Vocabulary
from fmkit.features.matrix import Matrix, check_matrix
from fmkit.kernels.encoding import hash_rows
from fmkit.recommend.plan import Plan


@dataclass(frozen=True)
class Events:
    """One entry per event. Items are numbered by their place in the catalogue, all other ids by their slot."""

    design: Any  # the query's own features; None for events of earlier batches
    item: np.ndarray
    weight: np.ndarray
    keys: dict[str, np.ndarray]  # the user, and the other columns that histories or pair features are kept for
    time: np.ndarray | None  # the rank of the `order` column
    query: np.ndarray  # events with the same features and time share a number
    clock: Any = None  # the distinct values of the `order` column

    def take(self, rows: np.ndarray) -> "Events":
        keys = {name: slots[rows] for name, slots in self.keys.items()}
        time = None if self.time is None else self.time[rows]
        return Events(
            self.design.take(rows), self.item[rows], self.weight[rows], keys, time, self.query[rows], self.clock
        )

    def after(self, earlier: "Events") -> "Events":
        """Both, without their features."""
        time, clock = None, None
        if self.clock is not None:
            clock, time = np.unique(np.append(earlier.clock[earlier.time], self.clock[self.time]), return_inverse=True)
        keys = {name: np.append(earlier.keys[name], slots) for name, slots in self.keys.items()}
        item, query = np.append(earlier.item, self.item), np.append(earlier.query, self.query + earlier.query.max() + 1)
        return Events(None, item, np.zeros(0), keys, time, query, clock)

    def counts(self, rows: np.ndarray, shape: tuple[int, int], values: np.ndarray | None = None) -> Any:
        """A CSR array with the sum of `values`, or the number of events, at (row, item)."""
        values = np.ones(len(rows), np.float32) if values is None else values
        return sp.csr_array((values, (rows.astype(np.int32), self.item.astype(np.int32))), shape)


@dataclass(frozen=True)
class Catalogue:
    """The values of the ranked column, from the log and from its table."""

    schema: Schema

    @property
    def ids(self) -> Vocabulary:
        return self.schema.columns[0].vocabulary

    @property
    def name(self) -> str:
        return self.schema.names[0]

    def among(self, ids: Any) -> np.ndarray:
        """The sorted numbers of those ids that the catalogue has."""
        numbers = self.numbers(
            Source(ids if is_frame(ids) else {self.name: list(ids) if isinstance(ids, set) else ids})
        )
        return np.unique(numbers[numbers >= 0])

    def __len__(self) -> int:
        return len(self.ids.keys)

    def numbers(self, source: Source) -> np.ndarray:
        """Each row's item, or a number below 0 if the catalogue lacks it."""
        return self.ids.row_slots(source.scalars(self.name)).astype(np.int64) - FIRST_ID

    def design(self, items: np.ndarray | slice) -> Design:
        return self.schema.design({self.name: self.ids.keys[items]})

    def matrix(self) -> Matrix:
        return check_matrix(self.design(slice(None)).expanded())


def read_log(
    plan: Plan,
    log: Any,
    weights: Any,
    tables: Any,
    threads: int,
    growing: bool = False,
    known: tuple[Schema, Catalogue] | None = None,
    spare: bool = False,
) -> tuple[Schema, Catalogue, Events]:
    """The queries' schema, without any features that derive from the chosen items; the catalogue; the events.

    The first two are those that are `known`, if any, with the log's new ids and, if asked, room to `spare`.
    """
    item, user, order = plan.item, plan.user, plan.order
    source, tables, kinds = Source(log, "The log"), by_name(tables, "tables"), by_name(plan.columns, "columns")
    source.require(*filter(None, (item, user, order)))
    if source.n_rows == 0:
        raise ValueError("The log is empty. It needs a row for each event.")
    not_context = [item, order, weights if isinstance(weights, str) else getattr(weights, "name", None)]
    weights = event_weights(source, weights)
    table, listed = tables.pop(item, None), known[1] if known else None
    catalogue, item_kinds = _fit_catalogue(source, item, table, kinds, listed, spare)
    chosen = catalogue.numbers(source)

    history = plan.history
    if any(key == item for key, _ in history):
        raise ValueError(
            f"A history of each {item!r} would hold the answer, since that column is ranked. Use ({user!r}, {item!r})."
        )
    keys = (*filter(None, [user]), *plan.history_keys, *plan.pair_keys, *(plan.context or ()))
    source.require(*keys)
    if item in keys or order in (item, *keys):
        raise ValueError(f"The ranked column {item!r}, the order and the keys {list(keys)} must be different columns.")
    context = (
        [name for name in source.names if name not in not_context] if plan.context is None else [*dict.fromkeys(keys)]
    )
    if not context:
        raise ValueError(f"The log has only {source.names}. It needs a user or some context to recommend for.")
    kinds = {name: kind for name, kind in kinds.items() if name not in (*item_kinds, *not_context)}
    history = [pair for pair in history if pair[1] != item]
    if known:
        schema = known[0].with_tables(tables) if tables else known[0]
        schema = revised(schema, source, (*keys, *kinds), partial(Signals, chosen, True))
        schema, design = grow(schema, source, threads, spare)
    else:
        signals = Signals(chosen, True)
        schema, design = Schema.fit(source.only(context), signals, kinds, tables, history, keys, threads, growing)

    slots = {key: schema.find(key)[0].vocabulary.row_slots(source.scalars(key)) for key in keys}
    time, clock = (None, None) if order is None else ranks(source, order)
    events = Events(design, chosen, weights, slots, time, number_queries(design, time), clock)
    return schema, catalogue, events if weights.all() else events.take(np.flatnonzero(weights))


def event_weights(source: Source, weights: Any) -> np.ndarray:
    name = weights if isinstance(weights, str) else "sample_weight"
    weights = check_weights(source.values(weights) if isinstance(weights, str) else weights, source.n_rows, name)
    if weights is not None and not weights.any():
        raise ValueError(f"{name} is zero for every event. Give at least one a positive weight.")
    return np.ones(source.n_rows, np.float32) if weights is None else weights / weights[weights > 0].mean()


def _fit_catalogue(
    source: Source, item: str, table: Any, kinds: dict[str, str], known: Catalogue | None, spare: bool
) -> tuple[Catalogue, dict[str, str]]:
    """Also returns the entries of `kinds` that belong to the items' table."""
    cells = source.scalars(item).factorized()
    ids = Vocabulary.fit(cells)
    slots = ids.row_slots(cells)
    if (slots == MISSING).any():
        raise ValueError(f"The log has no {item!r} in row {np.argmax(slots == MISSING)}. Drop that row.")
    own: dict[str, str] = {}
    if table is not None:
        table_source, listed, _ = open_table(item, table)
        own = {
            label: kinds[label] for name in table_source.names for label in (name, f"{item}.{name}") if label in kinds
        }
        ids = ids.with_keys(listed.keys)
    if known:
        schema = with_keys(known.schema, [{"": ids.keys}], spare)
        return Catalogue(schema if table is None else schema.with_tables({item: table})), own
    popularity = np.log1p(np.bincount(slots, minlength=ids.size)[FIRST_ID:])
    frame, tables = Source({item: ids.all_ids()}), None if table is None else {item: table}
    return Catalogue(Schema.fit(frame, Signals(popularity, False), own, tables, keys=(item,))[0]), own


def ranks(source: Source, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The place of each row's number or time among the column's distinct ones, and those as numbers."""
    cells = source.scalars(column).factorized()
    values = cells.values
    if values.dtype.kind != "i":
        values = cells.instants() if infer_kind(cells) == "time" else cells.numbers()
    if (missing := values != values).any():
        raise cells.fault(int(missing.argmax()), "cannot be put in order. Give each event its time or number")
    clock, places = np.unique(values.view(np.int64) if values.dtype.kind == "M" else values, return_inverse=True)
    return cells.per_row(places), clock


def number_queries(design: Design, *more: np.ndarray | None) -> np.ndarray:
    """The same number for rows with the same features and the same values in `more`."""
    hashes = np.zeros(design.n_rows, np.int64)
    for column in (each for each in more if each is not None):
        hashes = hashes * 0x100000001B3 + column
    hash_rows(design.rows, hashes)
    return distinct_integers(hashes)[0]
