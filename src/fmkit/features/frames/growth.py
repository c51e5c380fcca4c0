"""Making room in a schema for the new ids of further rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.features.design import Design
from fmkit.features.frames import relations
from fmkit.features.frames.assembly import map_columns
from fmkit.features.frames.columns import Column
from fmkit.features.frames.lookup import UNKNOWN
from fmkit.features.frames.parts import Ids
from fmkit.features.frames.relations import Relation
from fmkit.features.frames.schema import Schema
from fmkit.features.frames.sources import Source


def grow(
    schema: Schema, source: Source, threads: int, spare: bool = True, counted: bool = False
) -> tuple[Schema, Design]:
    """The schema with the source's new ids and histories, and the source's design. `schema` stays as it is.

    Rows that are `counted` have been here before.
    """
    cells = schema.read(source, threads)
    keys = map_columns(lambda each: new_keys(each, cells.get(each.name)), schema.columns, source.n_rows, threads)
    schema = with_keys(schema, keys, spare).with_same_layout(n_rows=schema.n_rows + source.n_rows * (not counted))
    if any(each.is_history for each in schema.relations):
        columns = {column.name: column for column in schema.columns}
        longer = [_longer(each, columns, cells) if each.is_history else each for each in schema.relations]
        schema = replace(schema, relations=longer)
    return schema, schema.encode(cells, source.n_rows, threads)


def new_keys(column: Column, cells: Any) -> dict[str, np.ndarray]:
    """By the view of each of the column's parts, the ids that it lacks."""
    found = {}
    for view, values, _ in column.id_views(cells):
        part: Any = column.parts[view]
        keys = values.keys()
        new = part.vocabulary.slots(keys) == UNKNOWN
        if column.kind == "category and number" and keys.dtype == object:
            new &= np.array([type(key) is int for key in keys], bool)  # a fraction is a number alone
        found[view] = keys[new]
    return found


def with_keys(schema: Schema, keys: list[dict[str, np.ndarray]], spare: bool) -> Schema:
    """When one column runs out of spare features, all get more, in proportion to the cost of moving the model."""
    if not any(len(each) for by_view in keys for each in by_view.values()):
        return schema

    def longer(part: Any, new: np.ndarray) -> Ids:
        vocabulary = part.vocabulary.with_keys(new)
        return replace(part, vocabulary=vocabulary, spare=sum(part.groups) - vocabulary.size)

    columns = [
        replace(column, parts=column.parts | {view: longer(column.parts[view], new) for view, new in by_view.items()})
        for column, by_view in zip(schema.columns, keys, strict=True)
    ]
    if all(getattr(part, "spare", 0) >= 0 for column in columns for part in column.parts.values()):
        return schema.with_same_layout(columns=columns)
    share = sum(used for _, used in schema.spans().values()) // (8 * len(columns)) + 16
    return replace(schema, columns=columns).with_spare(lambda part: spare * (part.vocabulary.size // 2 + share))


def _longer(history: Relation, columns: dict[str, Column], cells: dict[str, Any]) -> Relation:
    pair = columns[history.key], columns[history.columns[0].name]
    slots = (column.vocabulary.row_slots(cells[column.name]) for column in pair)
    return relations.history(*pair, *map(np.concatenate, zip(history.pairs(), slots, strict=True)))
