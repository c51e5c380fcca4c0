"""What another language needs in order to turn a row into indices and values. docs/serving.md describes it."""

from itertools import pairwise
from typing import Any

from fmkit.features.frames.assembly import first_features
from fmkit.features.frames.columns import Column
from fmkit.features.frames.lookup import FIRST_ID, MISSING, UNKNOWN
from fmkit.features.frames.parts import Ordered, Sets
from fmkit.features.frames.schema import Schema
from fmkit.features.frames.vocabulary import Buckets, Vocabulary
from fmkit.features.matrix import all_values
from fmkit.kernels.encoding import FIRST_KNOT, NO_NUMBER, TREND


def feature_table(schema: Schema) -> dict[str, Any]:
    firsts = iter(first_features(schema.columns))
    parts = [
        _part(column, view, part, next(firsts)) for column in schema.columns for view, part in column.parts.items()
    ]
    blocks, first = [], next(firsts)
    for relation in schema.relations:
        csr = relation.block.csr
        indices, values = (csr.features + first).tolist(), all_values(csr).tolist()
        rows = [{"indices": indices[a:b], "values": values[a:b]} for a, b in pairwise(csr.starts.tolist())]
        blocks.append({"column": relation.key, **_by_id(relation.ids, rows)})
        first += relation.block.width
    return {"parts": parts, "blocks": blocks}


def _by_id(ids: Vocabulary, per_slot: Any) -> dict[str, Any]:
    """Ids are written as text, since JSON's numbers cannot hold them all."""
    if isinstance(ids, Buckets):
        return {"buckets": ids.count, "first_bucket": per_slot[FIRST_ID], "missing": per_slot[MISSING]}
    known = dict(zip(map(str, ids.keys.tolist()), per_slot[FIRST_ID:], strict=True))
    return {"ids": known, "unknown": per_slot[UNKNOWN], "missing": per_slot[MISSING]}


def _part(column: Column, view: str, part: Any, first: int) -> dict[str, Any]:
    described = {"column": column.name} | ({"time": view.replace("order", "days")} if column.kind == "time" else {})
    if isinstance(part, Ordered):
        scaling = {"centre": part.centre, "spread": min(part.spread, 1e300), "knots": part.knots.tolist()}
        return (
            described
            | {"type": "number", "trend": first + TREND, "missing": first + NO_NUMBER, "first_knot": first + FIRST_KNOT}
            | scaling
        )
    kind = {"type": "set", "separator": column.separator} if isinstance(part, Sets) else {"type": "id"}
    return described | kind | _by_id(part.vocabulary, range(first, first + part.vocabulary.size))
