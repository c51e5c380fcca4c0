"""One column's content, whichever library it came from, and its reading as ids, numbers, times or lists."""

import datetime
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from fmkit.kernels.encoding import factorize, tally
from fmkit.kernels.rows import frozen

LISTS = (list, tuple, set, frozenset, np.ndarray)
NO_CODES = frozen(np.zeros(0, np.uint32))
_whole_text = re.compile(r"(0|-?[1-9]\d{0,38})(\.0+)?", re.ASCII).fullmatch
_ends_in_zone = re.compile(r"[T ]\d\d:[\d:.]+ ?(Z|[+-][\d:]+)$", re.ASCII).search
_NUMBER_KINDS: Any = (Real, Decimal, np.bool_)


def is_missing(value: Any) -> bool:
    """None, empty text, and the NaN, NaT and NA of every library."""
    if value is None or isinstance(value, str):
        return not value
    return not isinstance(value, LISTS) and (value != value) is not False and (value != value) is not np.False_


def key_of(value: Any) -> int | str | None:
    """The id that a value stands for: 7, 7.0 and "7" are one id, "007" is another."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        whole = _whole_text(value)
        return int(whole[1]) if whole else str(value) or None
    if is_missing(value):
        return None
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, _NUMBER_KINDS):
        if isinstance(value, float | np.floating) and abs(float(value)) >= 2**53:
            raise ValueError("is a float too large to be an exact id. Keep such ids as integers or text")
        return int(value) if value == int(value) else repr(float(value))
    if isinstance(value, (*LISTS, dict)):
        raise ValueError("is a list or a dict, not a single value. Make the whole column lists, or none of it")
    return str(_instant_of(value)) if isinstance(value, datetime.date | np.datetime64) else str(value)


def _number_of(value: Any) -> float:
    if is_missing(value):
        return np.nan
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second
    try:
        return value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)
    except (TypeError, ValueError):
        raise ValueError("is not a number. Fix it, leave the cell empty, or read the column as a category") from None


def _instant_of(value: Any) -> np.datetime64:
    if is_missing(value):
        return np.datetime64("NaT", "us")
    try:
        if isinstance(value, Real) and abs(float(value)) < 1e11:
            return np.datetime64(round(1e6 * float(value)), "us")
        value = datetime.datetime.fromisoformat(value) if isinstance(value, str) else value
        if getattr(value, "tzinfo", None):
            value = value.astimezone(datetime.UTC).replace(tzinfo=None)
        if isinstance(value, datetime.date | np.datetime64):
            return np.datetime64(value).astype("M8[us]")
    except ValueError:
        pass
    raise ValueError("is not a date such as 2024-01-31. Fix it, leave the cell empty, or read the column as a category")


def objects(values: Sequence[Any]) -> np.ndarray:
    """A 1-D array of Python objects, even if they are lists."""
    return np.fromiter(values, object, len(values))


def narrowest(values: list[Any]) -> np.ndarray:
    """Int64 if that holds all the values, else objects."""
    fit = all(isinstance(value, int | np.signedinteger) and -(2**63) <= value < 2**63 for value in values)
    return np.array(values, np.int64) if fit else objects(values)


@dataclass(frozen=True)
class Cells:
    """Row i holds values[codes[i]], or values[i] if there are no codes. Work is done once per value, not per row.

    `values` are int64, float64, datetime64[us] or Python objects.
    """

    name: str
    values: np.ndarray
    codes: np.ndarray = field(default_factory=lambda: NO_CODES)  # uint32
    categorical: bool = False  # the frame's own type says so
    from_zone: bool = False  # times of a type with a zone, which are now in UTC

    @property
    def n_rows(self) -> int:
        return len(self.codes) or len(self.values)

    @property
    def has_text(self) -> bool:
        return self.values.dtype == object and any(isinstance(value, str) and value for value in self.values)

    @property
    def has_zone(self) -> bool:
        """Whether times name an instant, and not just a reading of some clock."""
        sample = self.values[:: 1 + len(self.values) // 100].tolist() if self.values.dtype == object else []
        return self.from_zone or any(_ends_in_zone(str(value)) for value in sample)

    def per_row(self, per_value: np.ndarray) -> np.ndarray:
        return per_value[self.codes] if len(self.codes) else per_value

    @cached_property
    def counts(self) -> np.ndarray:
        """The rows of each value."""
        counts = np.full(len(self.values), len(self.codes) == 0, np.int64)
        tally(self.codes, counts)
        return counts

    def factorized(self) -> "Cells":
        """With each value once, unless the values are lists."""
        if len(self.codes) or len(self.values) == 0:
            return self
        if self.values.dtype == object:
            numbers: dict[Any, int] = {}
            try:
                listed = [numbers.setdefault(value, len(numbers)) for value in self.values]
            except TypeError:
                return self
            return replace(self, values=objects(list(numbers)), codes=frozen(np.array(listed, np.uint32)))
        codes, distinct = distinct_integers(self.values.view(np.int64))
        return replace(self, values=distinct.view(self.values.dtype), codes=codes)

    def fault(self, index: int, problem: Any) -> ValueError:
        row = int(np.argmax(self.codes == index)) if len(self.codes) else index
        return ValueError(f"Column {self.name!r}, row {row}: {self.values[index : index + 1].tolist()[0]!r} {problem}.")

    def _converted(self, convert: Callable[[Any], Any]) -> list[Any]:
        done: list[Any] = []
        try:
            done.extend(map(convert, self.values.tolist()))
        except ValueError as error:
            raise self.fault(len(done), error) from None
        return done

    def keys(self) -> np.ndarray:
        """Each value's id: int64 if that holds them all, else objects with None for missing."""
        if "_keys" not in vars(self):  # not a cached_property, whose lock would hold up the other columns' threads
            vars(self)["_keys"] = self._find_keys()
        return vars(self)["_keys"]

    def _find_keys(self) -> np.ndarray:
        values = self.values
        if values.dtype.kind == "i":
            return values
        if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values == np.rint(values)).all():
            return values.astype(np.int64)
        return objects(self._converted(key_of))

    def numbers(self) -> np.ndarray:
        """Float64, with NaN for missing."""
        numbers = self.values.astype(np.float64, copy=False) if self.values.dtype.kind in "if" else None
        numbers = np.array(self._converted(_number_of), np.float64) if numbers is None else numbers
        huge = np.abs(numbers) > 1e150
        if huge.any():
            raise self.fault(int(huge.argmax()), "is infinite or too large. Replace it, or leave the cell empty")
        return numbers

    def instants(self) -> np.ndarray:
        """Datetime64[us], in UTC where a zone is given, with NaT for missing. A number counts seconds since 1970."""
        return self.values if self.values.dtype.kind == "M" else np.array(self._converted(_instant_of), "M8[us]")

    def lists(self, separator: str | None) -> "Lists":
        """A single value is a list of one, or of the pieces between its separators."""

        def members(value: Any) -> Any:
            if isinstance(value, LISTS):
                return sorted(value, key=str) if isinstance(value, set | frozenset) else value
            if separator and isinstance(value, str):
                return [piece.strip() for piece in value.split(separator)]
            return [value]

        lists = self._converted(members)
        flat = Cells(self.name, objects([member for each in lists for member in each]))
        return Lists(self.name, np.cumsum([0, *map(len, lists)]), flat.factorized(), self.codes)


@dataclass(frozen=True)
class Lists:
    """Row i holds list codes[i], or list i if there are no codes. List u is members[starts[u]:starts[u + 1]]."""

    name: str
    starts: np.ndarray
    members: Cells
    codes: np.ndarray = field(default_factory=lambda: NO_CODES)

    def lists(self, separator: str | None) -> "Lists":
        return self

    @property
    def counts(self) -> np.ndarray:
        """How often each of the members' values occurs in the rows."""
        if not (len(self.codes) and len(self.members.codes)):
            return self.members.counts
        uses = np.repeat(np.bincount(self.codes, minlength=len(self.starts) - 1), np.diff(self.starts))
        return np.bincount(self.members.codes, uses, len(self.members.values)).astype(np.int64)


def distinct_integers(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes, and the distinct keys in order of appearance."""
    codes, keys, room = np.empty(len(keys), np.uint32), frozen(keys, np.int64), min(len(keys), 1 << 13)
    while True:
        distinct = np.empty(room, np.int64)
        count = factorize(keys, np.zeros(2 << room.bit_length(), np.uint32), codes, distinct, 0)
        if count >= 0:
            return frozen(codes), distinct[:count]
        room = min(len(keys), 12 * room)


def firsts(numbers: np.ndarray, size: int | None = None) -> np.ndarray:
    """The first position of each of the numbers 0, 1, …, or −1."""
    positions = np.full(int(numbers.max(initial=0)) + (len(numbers) > 0) if size is None else size, -1)
    positions[numbers[::-1]] = np.arange(len(numbers))[::-1]
    return positions
