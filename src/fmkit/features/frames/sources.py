"""The door for frames: pandas, polars, pyarrow and plain dicts in, `Cells` out; and results in the same kind."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np

from fmkit.features.frames.cells import Cells, Lists, distinct_integers, is_missing, narrowest, objects
from fmkit.kernels.rows import frozen

_FEW_ROWS = 4  # up to here, one conversion of the whole frame to Python beats a library call for each column


def is_frame(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return len(X) > 0 and isinstance(X[0], Mapping)
    if isinstance(X, np.ndarray) or hasattr(X, "nnz"):
        return False
    return isinstance(X, Mapping) or nw.dependencies.is_into_dataframe(X) or nw.dependencies.is_polars_lazyframe(X)


@cache
def _installed(library: str) -> str:
    """A model may be served where its library is not installed. Polars always is."""
    return library if find_spec(library) else "polars"


def _one_type(values: list[Any]) -> list[Any]:
    mixed = len(set(map(type, values)) - {type(None)}) > 1
    return [each if each is None else str(each) for each in values] if mixed else values


def make_frame(columns: dict[str, Any], library: str) -> Any:
    library = _installed(library)
    if library != "pandas":  # the only one that takes arrays of objects
        columns = {name: _one_type(each.tolist()) if each.dtype == object else each for name, each in columns.items()}
    return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]


class Source:
    """A frame, a dict of columns, a dict that is one row, or a list of such rows."""

    def __init__(self, X: Any, name: str = "X") -> None:
        self.name, self.library = name, ""
        self._plain: dict[str, Any] = {}
        if not is_frame(X):
            raise TypeError(f"{name} must be a dataframe or a dict, with named columns, not {type(X).__name__}.")
        if isinstance(X, list | tuple):
            self._plain = {str(key): [row.get(key) for row in X] for key in {key: 0 for row in X for key in row}}
        elif isinstance(X, Mapping):
            whole = all(map(_is_column, X.values()))
            self._plain = {str(key): values if whole else [values] for key, values in X.items()}
        else:
            self._frame = nw.from_native(X.collect() if hasattr(X, "collect") else X, eager_only=True)
            self.library = str(self._frame.implementation)
            self._labels = {str(label): label for label in self._frame.columns}
            self.n_rows, self.names = len(self._frame), list(self._labels)
            return
        lengths = {key: len(values) for key, values in self._plain.items()}
        self.n_rows, self.names = max(lengths.values(), default=0), list(self._plain)
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The columns of {name} differ in length: {lengths}. Give each a value for every row.")

    def only(self, columns: list[str]) -> "Source":
        self.require(*columns)
        narrow = copy(self)
        narrow.names = columns
        return narrow

    def with_missing(self, columns: list[str]) -> "Source":
        """For a source of plain values: with an empty cell in each of those columns that it lacks."""
        return Source({name: [None] * self.n_rows for name in columns} | self._plain, self.name)

    def ids(self, column: str) -> np.ndarray:
        """A column's values for output, where a gap does not turn whole numbers into floats."""
        cells = self.scalars(column)
        values = cells.values
        return cells.per_row(
            narrowest([None if is_missing(each) else each for each in values.tolist()])
            if values.dtype == object
            else values
        )

    def codes(self, column: str) -> np.ndarray:
        """The same int64 for rows with the same id."""
        cells = self.scalars(column).factorized()
        numbers: dict[Any, int] = {}
        return cells.per_row(
            np.array([numbers.setdefault(key, len(numbers)) for key in cells.keys().tolist()], np.int64)
        )

    def require(self, *columns: str) -> None:
        for column in columns:
            if column not in self.names:
                raise ValueError(f"{self.name} has no column {column!r}, only {self.names[:40]}. Add or rename it.")

    def prepare_to_predict(self) -> None:
        if self.library and 0 < self.n_rows <= _FEW_ROWS:
            native = self._frame.to_native()
            if self.library == "pandas":
                columns = native.to_numpy(object).T
            else:
                columns = self._frame.to_dict(as_series=False).values()
            self._plain = dict(zip(self.names, columns, strict=True))

    def cells(self, column: str, label: str | None = None) -> Cells | Lists:
        """`label` is the column's name in messages."""
        if column in self._plain:
            return _from_python(label or column, self._plain[column])
        self.require(column)
        return _from_series(label or column, self._frame.get_column(self._labels[column]))

    def values(self, column: str) -> np.ndarray:
        """A column as it stands, such as the target."""
        self.require(column)
        return np.asarray(
            self._plain[column] if self._plain else self._frame.get_column(self._labels[column]).to_numpy()
        )

    def scalars(self, column: str, label: str | None = None) -> Cells:
        cells = self.cells(column, label)
        if isinstance(cells, Lists):
            raise ValueError(f"Column {cells.name!r} holds lists, but a single value is needed in each row.")
        return cells


def _is_column(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | bytes | set | frozenset)


def _from_python(name: str, values: Any) -> Cells | Lists:
    if isinstance(values, np.ndarray):
        if values.ndim == 1 and (values.dtype.kind in "ifMm" or (values.dtype.kind == "u" and values.itemsize < 8)):
            return _from_numpy(name, values)
        return Cells(name, values if values.dtype == object and values.ndim == 1 else objects(values.tolist()))
    if not isinstance(values, list) and nw.dependencies.is_into_series(values):
        return _from_series(name, nw.from_native(values, series_only=True))
    return Cells(name, objects(values))


def _from_numpy(name: str, values: np.ndarray) -> Cells:
    if values.dtype.kind == "m":
        return Cells(name, values / np.timedelta64(1, "s"))
    kind = {"f": "f8", "M": "M8[us]"}.get(values.dtype.kind, "i8")
    return Cells(name, np.ascontiguousarray(values, kind))


def _from_series(name: str, series: Any) -> Cells | Lists:
    kind, library = series.dtype, str(series.implementation)
    if len(series) == 0:
        return Cells(name, np.zeros(0, np.int64))
    if kind.is_float():
        return _from_numpy(name, series.to_numpy())
    if kind == nw.Boolean or (kind.is_integer() and kind not in (nw.Int128, nw.UInt128)):
        return _from_integers(name, series)
    if kind in (nw.Datetime, nw.Duration) or (kind == nw.Date and library != "pandas"):
        if getattr(kind, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return replace(_from_numpy(name, series.to_numpy()), from_zone=True)
        return _from_numpy(name, series.to_numpy())
    if kind in (nw.List, nw.Array):
        return _from_lists(name, series, library)
    if kind in (nw.String, nw.Categorical, nw.Enum) or (kind == nw.Object and library == "pandas"):
        try:
            codes, values = _factorize_text(series, library)
            return Cells(name, objects(values), frozen(codes, np.uint32), kind in (nw.Categorical, nw.Enum))
        except TypeError:  # a column of objects that holds lists
            pass
    return Cells(name, objects(series.to_list()))


def _from_integers(name: str, series: Any) -> Cells:
    """Nulls are filled first: with them `to_numpy` gives floats, which merge ids above 2^53."""
    flags, nulls = series.dtype == nw.Boolean, series.null_count()
    values = (series.fill_null(False if flags else 0) if nulls else series).to_numpy()
    if not nulls and (values.dtype != np.uint64 or values.max() < 2**63):
        return Cells(name, np.ascontiguousarray(values, np.int64), categorical=flags)
    codes, distinct = distinct_integers(values.astype(np.int64))
    codes = np.where(series.is_null().to_numpy(), np.uint32(len(distinct)), codes)
    return Cells(name, objects([*distinct.astype(values.dtype).tolist(), None]), frozen(codes), flags)


def _factorize_text(series: Any, library: str) -> tuple[np.ndarray, list[Any]]:
    """Codes and values in order of appearance, by each library's own hash table."""
    if library == "pandas":
        codes, values = series.to_native().factorize(use_na_sentinel=False)
        return codes, values.tolist()
    if library == "polars":
        import polars as pl

        text = series.to_native().cast(pl.String).fill_null("")
        values = text.unique(maintain_order=True)
        return text.cast(pl.Enum(values)).to_physical().to_numpy(), values.to_list()
    column = series.to_native() if library == "pyarrow" else series.to_arrow()
    column = column.cast(column.type.value_type) if series.dtype != nw.String else column
    encoded = column.dictionary_encode(null_encoding="encode")
    encoded = encoded.combine_chunks() if hasattr(encoded, "chunks") else encoded
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def _from_lists(name: str, series: Any, library: str) -> Lists:
    if library == "polars":
        lists = series.to_native()
        lists = lists.arr.to_list() if series.dtype == nw.Array else lists
        lengths = lists.list.len().fill_null(0)
        members = lists.filter(lengths > 0).explode()
    else:
        import pyarrow as pa
        import pyarrow.compute as pc

        lists = pa.chunked_array([series.to_arrow()])
        lengths, members = pc.list_value_length(lists).fill_null(0), pc.list_flatten(lists)
    flat = _from_series(name, nw.from_native(members, series_only=True))
    if isinstance(flat, Lists):
        raise ValueError(f"Column {name!r} holds lists of lists. Flatten them.")
    return Lists(name, np.concatenate([[0], np.cumsum(lengths.to_numpy(), dtype=np.int64)]), flat.factorized())
