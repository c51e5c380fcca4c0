"""Blocks of features that rows share through a key: side tables and histories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.frames.assembly import assemble, first_features
from fmkit.features.frames.cells import firsts
from fmkit.features.frames.columns import Column
from fmkit.features.frames.lookup import FIRST_ID, MISSING, UNKNOWN
from fmkit.features.frames.parts import Sets, set_rows
from fmkit.features.frames.sources import Source
from fmkit.features.frames.vocabulary import Vocabulary
from fmkit.features.matrix import Matrix, check_matrix, to_scipy
from fmkit.kernels.encoding import group_by
from fmkit.kernels.rows import frozen


@dataclass(frozen=True)
class Relation:
    """Row s of the block belongs to slot s of `ids`. Its features are numbered from 0, column after column."""

    key: str
    ids: Vocabulary
    columns: list[Column]
    block: Matrix

    @property
    def is_history(self) -> bool:
        return any(column.kind in ("history", "basket") for column in self.columns)

    def state(self) -> dict[str, Any]:
        columns, (starts, features, values) = [column.state() for column in self.columns], self.block.csr
        rows = {"starts": starts, "features": features, "values": values}
        return {"key": self.key, "ids": self.ids.state(), "columns": columns, **rows}

    def __reduce__(self) -> tuple[Any, ...]:
        return Relation.from_state, (self.state(),)  # so that the block's arrays are read-only again

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a history: the slots of the keys and of their members."""
        csr = self.block.csr
        keys, known = (
            np.repeat(np.arange(self.block.height, dtype=np.uint32), np.diff(csr.starts)),
            csr.features >= FIRST_ID,
        )
        return keys[known], csr.features[known]

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Relation":
        ids, columns = Vocabulary.from_state(state["ids"]), [Column.from_state(each) for each in state["columns"]]
        values = state["values"] if len(state["values"]) else np.ones(len(state["features"]), np.float32)
        shape = ids.size, first_features(columns)[-1]
        return cls(
            state["key"], ids, columns, _block(sp.csr_array((values, state["features"], state["starts"]), shape))
        )


def _block(matrix: Any) -> Matrix:
    """Sorted and checked, so that a block is the same after saving and loading."""
    return check_matrix(matrix.astype(np.float32), "a block")


def open_table(key: str, table: Any) -> tuple[Source, Vocabulary, np.ndarray]:
    """The table, its keys, and the slot of each of its rows. A pandas index of the key's name counts as a column."""
    if getattr(getattr(table, "index", None), "name", None) == key and key not in table.columns:
        table = table.reset_index()
    source = Source(table, f"tables[{key!r}]")
    source.require(key)
    if source.n_rows == 0:
        raise ValueError(f"{source.name} has no rows. Fill it or leave it out.")
    cells = source.scalars(key, f"{key}.{key}").factorized()
    ids = Vocabulary.fit(cells)
    return source, ids, ids.row_slots(cells)


def first_rows(ids: Vocabulary, slots: np.ndarray) -> np.ndarray:
    """For each slot, the table's first row with that key, or −1."""
    rows = firsts(slots, ids.size)
    rows[:FIRST_ID] = -1
    return rows


def side_table(key: str, source: Source, ids: Vocabulary, slots: np.ndarray, columns: list[Column]) -> Relation:
    """A key that the table lacks has every attribute missing."""
    edges, first = first_features(columns), first_rows(ids, slots)
    repeats = np.flatnonzero((first[slots] != np.arange(len(slots))) & (slots >= FIRST_ID))
    blank = Source({column.name: [None] for column in columns} | {key: [None]})
    encoded = []
    for frame in (source, blank):
        pieces = [piece for column in columns if column.parts for piece in column.pieces(column.read(frame))]
        encoded.append(to_scipy(assemble(pieces, edges, frame.n_rows)[0], edges[-1]))
    differences = (encoded[0][repeats] != encoded[0][first[slots[repeats]]]).tocoo()
    if differences.nnz:
        row, feature = repeats[differences.row[0]], differences.col[0]
        column = columns[int(np.searchsorted(np.cumsum([column.size for column in columns]), feature, side="right"))]
        raise ValueError(
            f"{source.name} repeats the key {ids.keys.tolist()[slots[row] - FIRST_ID]!r} in rows {first[slots[row]]} "
            f"and {row}, with different values of {column.name!r}. Keep one row for each key."
        )
    return Relation(key, ids, columns, _block(sp.vstack(encoded, format="csr")[first]))


def history(key: Column, member: Column, key_slots: np.ndarray, member_slots: np.ndarray) -> Relation:
    """For each key, the set of members that occur with it in the given rows.

    An unknown key gets the members' slot UNKNOWN.
    """
    ids, known = key.vocabulary, key_slots >= FIRST_ID
    block = member_sets(key_slots[known], member_slots[known], ids.size, member.vocabulary.size)
    return Relation(key.name, ids, [member_column(key, member, "history")], block)


def member_column(key: Column, member: Column, kind: str) -> Column:
    """A second copy of the member's ids."""
    return Column(member.name, f"{key.label}.{kind}({member.label})", kind, None, {"": Sets(member.vocabulary)})


def member_sets(rows: np.ndarray, slots: np.ndarray, height: int, width: int) -> Matrix:
    """Each row's n distinct slots at 1/√n. A row with none gets the slot UNKNOWN."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=height))])
    order = np.empty(len(rows), np.uint32)
    group_by(frozen(rows, np.uint32), starts.copy(), order)
    sets = set_rows(starts, slots[order], width)
    sets.features[sets.features == MISSING] = UNKNOWN
    return _block(to_scipy(sets, width))
