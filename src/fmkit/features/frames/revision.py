"""Reading a column anew when further rows show that the first ones told too little of it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.features.frames.cells import Cells
from fmkit.features.frames.columns import Column
from fmkit.features.frames.kinds import WHOLE, infer_kind
from fmkit.features.frames.lookup import UNKNOWN
from fmkit.features.frames.order import Signals
from fmkit.features.frames.parts import Ordered
from fmkit.features.frames.schema import Schema
from fmkit.features.frames.sources import Source

_FEW_KNOTS, _FEWEST_NEW = 5, 10


def revised(schema: Schema, source: Source, settled: Collection[str], signals: Callable[[], Signals]) -> Schema:
    """The kinds of the `settled` columns, and of keys, stay as they are."""
    keys = {
        name for each in schema.relations for name in (each.key, *(c.name for c in each.columns if each.is_history))
    }
    columns = []
    for column in schema.columns:
        order = column.parts.get("order")
        if isinstance(order, Ordered) and len(order.knots) <= _FEW_KNOTS:
            column = _with_more_knots(column, order, column.view(column.read(source), "order"))
        elif column.kind == "category" and column.name not in (*settled, *keys) and not column.vocabulary.as_text:
            column = _with_kind(column, source, signals)
        columns.append(column)
    same = all(new is old for new, old in zip(columns, schema.columns, strict=True))
    return schema if same else replace(schema, columns=columns)


def _with_more_knots(column: Column, order: Ordered, cells: Cells) -> Column:
    numbers, (low, high) = cells.per_row(cells.numbers()), order.knots[[0, -1]]
    outside = np.count_nonzero((numbers < 2 * low - high) | (numbers > 2 * high - low))
    if outside > np.count_nonzero(numbers == numbers) / 4:
        better = Ordered.fit(cells, growing=True)
        if len(better.knots) > len(order.knots) or (order.centre == 0 and not order.knots.any()):
            return replace(column, parts=column.parts | {"order": better})
    return column


def _with_kind(column: Column, source: Source, signals: Callable[[], Signals]) -> Column:
    """For a column of whole numbers, or of nothing so far. Order is tested again whenever its ids double."""
    cells: Any = source.cells(column.name)
    vocabulary, kind = column.vocabulary, infer_kind(cells)
    if len(vocabulary.keys) == 0 and kind not in (WHOLE, "category"):
        return Column.fit(source, column.name, column.label, None, False, bool, growing=True)[0]
    if kind == WHOLE and cells.n_rows >= len(vocabulary.keys):
        cells = cells.factorized()
        new = np.count_nonzero(vocabulary.slots(cells.keys()) == UNKNOWN)
        kind = "number" if new >= max(_FEWEST_NEW, len(vocabulary.keys)) and signals().show_order(cells) else kind
    if kind != "number":
        return column
    return replace(column, kind="category and number", parts=column.parts | {"order": Ordered.fit(cells, growing=True)})
