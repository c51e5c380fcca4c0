"""The encoder for frames: which columns, side tables and histories make up a row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.design import Design
from fmkit.features.frames import relations
from fmkit.features.frames.assembly import assemble, first_features, map_columns
from fmkit.features.frames.columns import Column
from fmkit.features.frames.order import Signals
from fmkit.features.frames.parts import Ids, Ordered, Part, Sets
from fmkit.features.frames.relations import Relation
from fmkit.features.frames.sources import Source, is_frame
from fmkit.features.frames.vocabulary import Buckets
from fmkit.features.matrix import check_matrix
from fmkit.features.scaling import UNSCALED
from fmkit.kernels.rows import Rows, frozen

_MANY_IDS = 30
_PLAIN_FIELDS = ("names", "library", "n_rows")


@dataclass(frozen=True)
class Schema:
    """Features are numbered column after column: the frame's own, then those of each relation."""

    names: list[str]  # all columns of the frame that was fitted, used or not
    library: str
    n_rows: int
    columns: list[Column]
    relations: list[Relation]

    scaling = UNSCALED

    @property
    def target(self) -> str | None:
        return next((column.name for column in self.columns if column.kind == "target"), None)

    @classmethod
    def fit(
        cls,
        source: Source,
        signals: Signals | None = None,
        kinds: Mapping[str, str] | None = None,
        tables: Mapping[str, Any] | None = None,
        history: Any = None,
        keys: tuple[str, ...] = (),
        threads: int = 1,
        growing: bool = False,
    ) -> tuple["Schema", Design]:
        """The ids of `keys` are all kept, as are those of the columns that tables and histories name.

        If the schema is `growing`, no id or column is dropped for being rare in these rows.
        """
        kinds, pairs = by_name(kinds, "columns"), check_history(history)
        opened = {key: relations.open_table(key, table) for key, table in by_name(tables, "tables").items()}
        keys = (*keys, *opened, *(name for pair in pairs for name in pair))
        source.require(*keys)
        _check_kinds(kinds, source, {key: table[0] for key, table in opened.items()}, keys)

        among = source, [name for name in source.names if kinds.get(name) not in ("ignore", "target")]

        def fit_column(frame: Source, prefix: str, rows: Any, name: str) -> tuple[Column, Any]:
            given, is_key = kinds.get(prefix + name, kinds.get(name)), frame is source and name in keys
            shows_order = (
                partial(signals.show_order, rows=rows, among=among if frame is source else None)
                if signals
                else lambda _: False
            )
            return Column.fit(frame, name, prefix + name, given, is_key, shows_order, growing and frame is source)

        fitted = map_columns(partial(fit_column, source, "", None), source.names, source.n_rows, threads)
        columns, cells = {column.name: column for column, _ in fitted}, {column.name: each for column, each in fitted}
        joined = []
        for key, (table, ids, slots) in opened.items():
            rows = relations.first_rows(ids, slots)[ids.row_slots(cells[key])]
            if (rows < 0).all():
                raise ValueError(
                    f"No key of {table.name}, such as {ids.keys[:1].tolist()}, occurs in column {key!r}, which has "
                    f"{columns[key].vocabulary.keys[:1].tolist()}. Write the ids the same way in both."
                )
            attributes = [fit_column(table, f"{key}.", rows, name)[0] for name in table.names if name != key]
            joined.append(relations.side_table(key, table, ids, slots, attributes))
        row_slots = {name: columns[name].vocabulary.row_slots(cells[name]) for pair in pairs for name in pair}

        def with_histories(order: Any) -> "Schema":
            built = [
                relations.history(columns[a], columns[b], row_slots[a][order], row_slots[b][order]) for a, b in pairs
            ]
            return cls(source.names, source.library or "polars", source.n_rows, list(columns.values()), joined + built)

        schema = with_histories(slice(None))
        if schema.n_features == 0:
            raise ValueError(f"No column of {source.name} can be learned from: {schema.describe()}. Add one that can.")
        design = schema.encode(cells, source.n_rows, threads)
        if pairs:
            whole = design
            design = replace(whole, from_rows=lambda order: with_histories(order)._join(whole.rows, whole.longest))
        return schema, design

    def design(self, X: Any, name: str = "X", threads: int = 1) -> Design:
        return self.design_of(self.source(X, name), threads)

    def design_of(self, source: Source, threads: int) -> Design:
        return self.encode(self.read(source, threads), source.n_rows, threads)

    def read(self, source: Source, threads: int) -> dict[str, Any]:
        """The cells of the columns in use."""
        used = [column for column in self.columns if column.parts]
        return dict(map_columns(lambda column: (column.name, column.read(source)), used, source.n_rows, threads))

    def source(self, X: Any, name: str = "X") -> Source:
        """An array is taken as the fitted frame's columns, in their order."""
        if not is_frame(X) and not sp.issparse(X) and np.ndim(array := np.asarray(X, object)) == 2:
            X = dict(zip(self.names, array.T, strict=True)) if array.shape[1] == len(self.names) else X
        if not is_frame(X):
            raise ValueError(f"This model was fitted on a dataframe, so {name} needs its columns: {self.names[:40]}.")
        source = Source(X, name)
        source.prepare_to_predict()
        return source

    def encode(self, cells: dict[str, Any], n_rows: int, threads: int) -> Design:
        by_column = map_columns(lambda each: each.pieces(cells.get(each.name)), self.columns, n_rows, threads)
        main, longest = assemble([piece for pieces in by_column for piece in pieces], self._firsts, n_rows, threads)
        links = np.empty((n_rows, len(self.relations)), np.uint32)
        for b, relation in enumerate(self.relations):
            links[:, b] = relation.ids.row_slots(cells[relation.key]) + self._blocks.block_edges[b]
        return self._join(Rows(main, main, frozen(links)), longest + self._blocks.longest)

    def extended(self, design: Design, more: list[Relation], links: list[np.ndarray]) -> Design:
        """A design of this schema with further relations, and each row's row of their blocks."""
        schema = replace(self, relations=self.relations + more)
        edges = schema._blocks.block_edges[len(self.relations) :]
        joined = np.column_stack([design.rows.links, *(each + edge for each, edge in zip(links, edges, strict=False))])
        longest = design.longest + sum(relation.block.longest for relation in more)
        return schema._join(design.rows._replace(links=frozen(joined, np.uint32)), longest)

    def _join(self, rows: Rows, longest: int) -> Design:
        return replace(self._blocks, rows=rows._replace(blocks=self._blocks.rows.blocks), longest=longest)

    @cached_property
    def _firsts(self) -> list[int]:
        return first_features(self.columns)

    @cached_property
    def _blocks(self) -> Design:
        """A design of no rows, with all that designs of this schema share."""
        main = check_matrix(sp.csr_array((0, self._firsts[-1]), dtype=np.float32))
        parts, unknowns = [main, *(each.block for each in self.relations)], []
        for column in sorted(self.columns, key=lambda column: -column.size):
            histories = [b for b, each in enumerate(self.relations) if each.is_history and each.key == column.name]
            if histories or (column.kind == "category" and column.size > _MANY_IDS):
                unknowns.append((self.find(column.label)[1], *histories))
        sizes = [size for column in self.all_columns for part in column.parts.values() for size in part.groups]
        groups = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        design = Design.assemble(parts, [np.zeros(0, int)] * len(self.relations), groups)
        return replace(design, unknowns=tuple(unknowns))

    def with_tables(self, tables: Mapping[str, Any]) -> "Schema":
        """With other rows in the side tables. Their columns are read as before."""
        updated = list(self.relations)
        places = {each.key: b for b, each in enumerate(updated) if not each.is_history}
        for key, table in by_name(tables, "tables").items():
            if key not in places:
                raise ValueError(
                    f"The model has no table for {key!r}, only for {list(places)}. Fit it afresh with one."
                )
            updated[places[key]] = relations.side_table(
                key, *relations.open_table(key, table), updated[places[key]].columns
            )
        return replace(self, relations=updated)

    @cached_property
    def all_columns(self) -> list[Column]:
        return [*self.columns, *(column for relation in self.relations for column in relation.columns)]

    @cached_property
    def n_features(self) -> int:
        return sum(column.size for column in self.all_columns)

    @property
    def groups(self) -> Any:
        return self._blocks.groups

    def spans(self) -> dict[Any, tuple[int, int]]:
        """Each part's first feature and how many are in use, under a name that changes if their meaning does."""
        parts = [(column, view, part) for column in self.all_columns for view, part in column.parts.items()]
        return {
            (column.label, view, type(part), part.knots.tobytes() if isinstance(part, Ordered) else None): (
                first,
                sum(part.groups) - getattr(part, "spare", 0),
            )
            for (column, view, part), first in zip(parts, first_features(self.all_columns), strict=False)
        }

    def with_spare(self, spare: Callable[[Ids], int]) -> "Schema":
        def changed(part: Part) -> Part:
            grows = isinstance(part, Ids) and not isinstance(part.vocabulary, Buckets)
            return replace(part, spare=spare(part)) if grows else part  # type: ignore[arg-type]

        columns = [replace(each, parts={v: changed(p) for v, p in each.parts.items()}) for each in self.columns]
        return replace(self, columns=columns)

    def trimmed(self) -> "Schema":
        """Without spare features."""
        return (
            self if sum(used for _, used in self.spans().values()) == self.n_features else self.with_spare(lambda _: 0)
        )

    def with_same_layout(self, **changes: Any) -> "Schema":
        """For changes that move no feature. What depends only on the layout is not built again."""
        schema = replace(self, **changes)
        vars(schema)["_blocks"] = self._blocks
        return schema

    def placeholders(self) -> np.ndarray:
        """Per feature, whether it stands for an unknown or a missing value."""
        flags, parts = (
            np.zeros(self.n_features, bool),
            (part for each in self.all_columns for part in each.parts.values()),
        )
        for part, first in zip(parts, first_features(self.all_columns), strict=False):
            flags[first + np.array(part.placeholders)] = True
        return flags

    def group_masses(self, counts: np.ndarray) -> np.ndarray:
        """About what each group's values add up to in an average row: 0 for a trend, √n for sets of n, else 1."""
        totals, masses = np.bincount(self.groups, counts) / self.n_rows, list[float]()
        for part in (part for column in self.all_columns for part in column.parts.values()):
            masses += [totals[len(masses)] ** 0.5] if isinstance(part, Sets) else [0, 1][-len(part.groups) :]
        return np.array(masses)

    def find(self, label: str) -> tuple[Column, int]:
        """A column and its first feature."""
        first = 0
        for column in self.all_columns:
            if column.label == str(label):
                return column, first
            first += column.size
        raise ValueError(f"The model has no column {label!r}, only {[column.label for column in self.all_columns]}.")

    def terms(self) -> tuple[list[str], np.ndarray]:
        """The names of the columns in use, and each feature's number among them."""
        used = [column for column in self.all_columns if column.parts]
        return [each.label for each in used], np.repeat(
            np.arange(len(used), dtype=np.int32), [each.size for each in used]
        )

    def feature_names(self) -> list[str]:
        return [name for column in self.all_columns for name in column.feature_names()]

    def describe(self) -> dict[str, str]:
        return {column.label: column.describe() for column in self.all_columns}

    def state(self) -> dict[str, Any]:
        columns, related = [each.state() for each in self.columns], [each.state() for each in self.relations]
        return {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "kind": "frame",
            "columns": columns,
            "relations": related,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Schema":
        columns, related = map(Column.from_state, state["columns"]), map(Relation.from_state, state["relations"])
        schema = cls(columns=list(columns), relations=list(related), **{name: state[name] for name in _PLAIN_FIELDS})
        used = [column.name for column in schema.columns if column.parts]
        if (
            schema.names != [str(column.name) for column in schema.columns]
            or any(each.key not in used for each in schema.relations)
            or not (isinstance(schema.library, str) and schema.library.isidentifier())
        ):
            raise ValueError("its columns do not match their names")
        return schema

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without what is cached


def by_name(mapping: Any, name: str) -> dict[str, Any]:
    if mapping is not None and not isinstance(mapping, Mapping):
        raise ValueError(f"{name} must be a dict with column names as keys, not {type(mapping).__name__}.")
    return {str(key): value for key, value in (mapping or {}).items()}


def check_history(history: Any) -> list[tuple[str, str]]:
    pairs = history or []
    if not isinstance(pairs, list | tuple) or any(isinstance(p, str) or len(p) != 2 or p[0] == p[1] for p in pairs):
        raise ValueError(f"history={history!r} is not valid. Use pairs of columns, such as [('user', 'item')].")
    return list(dict.fromkeys((str(key), str(member)) for key, member in pairs))


def _check_kinds(kinds: dict[str, str], source: Source, tables: dict[str, Source], keys: tuple[str, ...]) -> None:
    known = {*source.names, *(label for key, each in tables.items() for n in each.names for label in (n, f"{key}.{n}"))}
    for name, kind in kinds.items():
        if name not in known:
            raise ValueError(f"columns names {name!r}, but the data has only {sorted(known)[:40]}. Check its spelling.")
        if name in keys and kind != "category":
            raise ValueError(f"Column {name!r} is a key, so it must be read as a category, not as {kind!r}.")
