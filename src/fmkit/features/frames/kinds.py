"""What kind of column a frame holds, where the user does not say."""

import datetime
import re
from decimal import Decimal
from typing import Any

import numpy as np

from fmkit.features.frames.cells import LISTS, Cells, Lists, is_missing

KINDS = ("category", "number", "time", "set", "hash", "ignore")
WHOLE = "whole"  # ids that also get an ordered effect if the target shows one
_SAMPLE = 1000
_is_number = re.compile(r"\s*[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]\d+)?\s*", re.ASCII).fullmatch
_is_date = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?", re.ASCII).fullmatch


def split_kind(column: str, kind: Any) -> tuple[str, str | None]:
    """ "set:|" is the kind "set" with an argument, here the separator within text."""
    name, _, argument = str(kind).partition(":")
    if name not in KINDS or (argument and name != "set" and not (name == "hash" and argument.isdecimal())):
        kinds = f"{', '.join(KINDS)}, set:SEPARATOR, hash:BUCKETS"
        raise ValueError(f"{kind!r} is no kind for column {column!r}. Use one of: {kinds}.")
    return name, argument or None


def infer_kind(cells: Cells | Lists) -> str:
    if isinstance(cells, Lists):
        return "set"
    values = cells.values
    if cells.categorical:
        return "category"
    if values.dtype.kind in "iM":
        return WHOLE if values.dtype.kind == "i" else "time"
    if values.dtype.kind == "f":
        return _kind_of_numbers(values)
    sample = [value for value in values[:: 1 + len(values) // _SAMPLE].tolist() if not is_missing(value)]
    if any(issubclass(kind, LISTS) for kind in set(map(type, values))):
        return "set"

    def mostly(test: Any) -> bool:
        """A few stray cells do not turn a column into ids. Reading it then names them."""
        return sum(map(bool, map(test, sample))) > 0.7 * len(sample)

    if mostly(lambda value: isinstance(value, datetime.date | np.datetime64) or _is_date(str(value))):
        return "time"
    if mostly(lambda value: isinstance(value, datetime.time | datetime.timedelta)):
        return "number"
    numbers = [value for value in sample if isinstance(value, Decimal) or _is_number(str(value))]
    if len(numbers) > 0.7 * len(sample) and any(float(value) % 1 for value in numbers):
        # Text such as "1.1" beside "1.10" is a code, not a quantity.
        return "number" if len(set(map(float, numbers))) == len(numbers) else "category"
    kinds = set(map(type, values))
    return WHOLE if numbers and not any(issubclass(kind, str | bytes | bool) for kind in kinds) else "category"


def holds_embeddings(lists: Lists) -> bool:
    """Lists of fractions that seldom repeat, like embeddings. As ids they would teach nothing."""
    members = lists.members
    return len(members.values) > max(10, members.n_rows / 2) and infer_kind(members) == "number"


def _kind_of_numbers(values: np.ndarray) -> str:
    for part in (values[:_SAMPLE], values):
        if not (np.isnan(part) | ((part == np.rint(part)) & (np.abs(part) < 2**53))).all():
            return "number"
    return WHOLE
