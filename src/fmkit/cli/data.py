"""The data files that commands take: tables, and libsvm or libffm text."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fmkit.formats.column_types import is_whole
from fmkit.formats.libsvm import read_libsvm
from fmkit.formats.tables import TextFormat, file_type, read_cells, with_types

TABLE_TYPES = (".csv", ".tsv", ".parquet")


@dataclass(frozen=True)
class Data:
    X: Any
    y: np.ndarray | None
    cells: pl.DataFrame | None = None  # a table as it stands
    qid: Any = None
    fields: np.ndarray | None = None

    def with_groups(self, column: str | None) -> "Data":
        return replace(self, qid=self.X[column]) if column else self


def pairs(option: str, values: list[str] | None) -> dict[str, str]:
    """Repeated NAME=VALUE options."""
    for value in values or []:
        if "=" not in value:
            raise ValueError(f"{option} {value} needs two parts with = between them. See --help.")
    return dict(value.split("=", 1) for value in values or [])


@dataclass(frozen=True)
class Reader:
    """The options on how files are read."""

    form: TextFormat = field(default_factory=TextFormat)
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by a side table's key; "" for the main file
    n_jobs: int | None = None

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Reader":
        names = (each.rpartition("=") for each in options["names"] or [])
        form = TextFormat(**{name: options[name] for name in TextFormat.__dataclass_fields__ if name != "names"})
        if form.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal {form.decimal} is not valid. Use . or ,")
        form = replace(form, separator=form.separator and form.separator.replace("\\t", "\t"))
        return cls(form, {key: tuple(listed.split(",")) for key, _, listed in names}, options["n_jobs"])

    def table(
        self,
        path: Path,
        target: str | None,
        needed: Collection[str],
        ids: Collection[str],
        key: str = "",
        only: bool = False,
        keys: Collection[str] = (),
    ) -> Data:
        """`ids` stay text, as do `keys` unless they are whole numbers. `only` leaves unneeded columns unread."""
        form = replace(self.form, names=self.names.get(key, (key,) if key and not self.form.header else ()))
        needed = [*needed, *filter(None, [target])]
        cells = read_cells(path, form, [*needed, *ids])
        for name in needed:
            if name not in cells.columns:
                raise ValueError(
                    f"{path} has no column {name!r}, only {cells.columns[:40]}. Check the name; for a file without a "
                    "header, pass --names; for a title above the header, --skip-rows."
                )
        table = cells[list(dict.fromkeys(needed))] if only else cells
        ids = [*ids, *(key for key in keys if table[key].dtype == pl.String and not is_whole(table[key]))]
        table = with_types(table, path, form, ids)
        if target is None:
            return Data(table, None, cells)
        if table.height == 0 or table[target].null_count():
            place = f"data row {(table[target].is_null().arg_max() or 0) + 1}" if table.height else "any row"
            raise ValueError(f"{path} has no {target!r} in {place}. Each row needs its target: fill or drop it.")
        return Data(table, table[target].to_numpy(), cells)

    def sparse(self, path: Path, n_features: int | None, labelled: bool) -> Data:
        if file_type(path) in TABLE_TYPES:
            remedy = "Name its target with --target" if n_features is None else "This model needs libsvm text"
            raise ValueError(f"{path} is a table. {remedy}.")
        data = read_libsvm(path, n_features, n_jobs=self.n_jobs)
        if labelled and data.y is None:
            raise ValueError(f"{path} has no labels. Start each line with its label.")
        return Data(data.X, data.y, None, data.qid, data.fields)

    def for_model(
        self, path: Path, model: Any, labelled: bool, target: str | None = None, qid: str | None = None
    ) -> Data:
        if hasattr(model, "recommend"):
            return self.for_schemas(path, [model._engine.schema, model._engine.catalogue.schema])
        if not hasattr(model, "feature_names_in_"):
            return self.sparse(path, None if hasattr(model._encoder, "power") else model.n_features_in_, labelled)
        if labelled and not (target := target or model._schema.target):
            raise ValueError("The model does not know its target's name. Pass --target.")
        if not self.form.header and "" not in self.names:
            return replace(self, names={"": tuple(model._schema.names)}).for_model(path, model, labelled, target, qid)
        return self.for_schemas(path, [model._schema], target, qid)

    def for_schemas(self, path: Path, schemas: list[Any], target: str | None = None, qid: str | None = None) -> Data:
        """The columns that these encoders read, each typed as it was in training."""
        used = [column for schema in schemas for column in schema.columns if column.parts]
        texts = [each for each in used if each.kind in ("category", "set") and each.vocabulary.as_text]
        data = self.table(
            path,
            target,
            [*(each.name for each in used), *filter(None, [qid])],
            [each.name for each in texts],
            only=True,
        )
        for column in texts:
            _check_letter_case(path, data.X[column.name], column.vocabulary.keys)
        return data.with_groups(qid)


def _check_letter_case(path: Path, column: pl.Series, keys: np.ndarray) -> None:
    """Ids differ by case. But where that alone makes most of a file's new values new, the file is at fault."""
    if column.dtype != pl.String:
        return
    known = pl.Series([str(key) for key in keys.tolist()], dtype=pl.String)
    new = column.filter(~column.is_in(known.implode())).drop_nulls()
    twins = new.filter(new.str.to_lowercase().is_in(known.str.to_lowercase().implode()))
    if len(twins) > len(new) / 2:
        trained = known.filter(known.str.to_lowercase() == twins[0].lower())[0]
        raise ValueError(
            f"{path}, column {column.name!r}: {twins[0]!r} differs from the model's {trained!r} only in letter case. "
            "Write it as in training."
        )
