"""The data files that commands take: tables, and libsvm or libffm text."""

import glob
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fmkit.estimators.targets import check_numbers
from fmkit.formats.column_types import is_whole
from fmkit.formats.files import STANDARD_INPUT
from fmkit.formats.libsvm import join_libsvm, libsvm_pieces
from fmkit.formats.pieces import Mark, Piece, Places, ReadPieces, all_pieces
from fmkit.formats.tables import file_type, join_cells, table_pieces, with_types
from fmkit.formats.text_tables import TextFormat
from fmkit.kernels.threads import thread_count

TABLE_TYPES = (".csv", ".tsv", ".parquet")


@dataclass(frozen=True)
class Data:
    X: Any
    y: np.ndarray | None
    places: Places
    cells: pl.DataFrame | None = None  # a table as it stands
    qid: Any = None
    fields: np.ndarray | None = None

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """An estimator names a row of X. The user needs the file and the line."""
        try:
            yield
        except (ValueError, OverflowError) as error:
            columns = "|".join(re.escape(f"Column {name!r}") for name in getattr(self.X, "columns", ()))
            about = rf"({columns or 'X'}|(?:X|y|sample_weight|The \w+) .*?)(?:,| in| of) row (\d+)(.*)"
            if not (found := re.match(about, str(error), re.DOTALL)):
                raise
            raise ValueError(
                f"{self.places(int(found[2]))}: {re.sub('^y ', 'the target ', found[1])}{found[3]}"
            ) from None


class Reading(NamedTuple):
    """How files are cut into pieces, and how some pieces become data."""

    pieces: ReadPieces
    join: Callable[[list[Piece]], Data]

    def whole(self, *paths: Path) -> Data:
        return self.join(list(all_pieces(paths, self.pieces)))


def expand(patterns: Sequence[Path]) -> list[Path]:
    """The files that the names stand for, each pattern's in sorted order."""
    paths = []
    for each in patterns:
        is_pattern = glob.has_magic(str(each)) and not each.exists()
        found = sorted(map(Path, glob.glob(str(each), recursive=True))) if is_pattern else [each]  # noqa: PTH207
        if not found:
            raise ValueError(f"No file matches {each}. Check the pattern.")
        paths += found
    for path in paths:
        if str(path) != STANDARD_INPUT:
            path.stat()  # so that a wrong name fails now, and not hours into a stream
    if len({file_type(path) == ".parquet" for path in paths}) > 1:
        raise ValueError("Some of the files are Parquet and some are text. Give files of one kind.")
    return paths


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
        form = TextFormat(
            **{name: options[name] for name in TextFormat.__dataclass_fields__ if name not in ("names", "spellings")}
        )
        if form.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal {form.decimal} is not valid. Use . or ,")
        form = replace(form, separator=form.separator and form.separator.replace("\\t", "\t"))
        return cls(form, {key: tuple(listed.split(",")) for key, _, listed in names}, options["n_jobs"])

    @property
    def threads(self) -> int:
        return thread_count(self.n_jobs)

    def table(
        self,
        target: str | None,
        needed: Collection[str],
        ids: Collection[str],
        key: str = "",
        only: bool = False,
        keys: Collection[str] = (),
        qid: str | None = None,
    ) -> Reading:
        """`ids` stay text, as do `keys` unless they are whole numbers. `only` leaves unneeded columns unread."""
        form = replace(self.form, names=self.names.get(key, (key,) if key and not self.form.header else ()))
        form = replace(form, spellings={}) if key else form
        needed = [*needed, *filter(None, [target, qid])]

        def join(pieces: list[Piece]) -> Data:
            cells, places = join_cells(pieces, [*needed, *ids]), Places.of(pieces)
            for name in needed:
                if name not in cells.columns:
                    raise ValueError(
                        f"{places} has no column {name!r}, only {cells.columns[:40]}. Check the name; for a file "
                        "without a header, pass --names; for a title above the header, --skip-rows."
                    )
            table = cells[list(dict.fromkeys(needed))] if only else cells
            texts = [*ids, *(key for key in keys if table[key].dtype == pl.String and not is_whole(table[key]))]
            table = with_types(table, places, form, texts, self.threads)
            if target and table.height == 0:
                raise ValueError(f"{places} has no rows below its header. Check the file.")
            if target and table[target].null_count():
                place = places(table[target].is_null().arg_max() or 0)
                raise ValueError(f"{place} has no {target!r}. Each row needs its target: fill or drop it.")
            return Data(table, table[target].to_numpy() if target else None, places, cells, table[qid] if qid else None)

        return Reading(partial(table_pieces, form=form), join)

    def sparse(self, n_features: int | None, labelled: bool) -> Reading:
        def pieces(path: Any, start: Mark, size: int) -> Iterator[Piece]:
            if file_type(path) in TABLE_TYPES:
                remedy = "Name its target with --target" if n_features is None else "This model needs libsvm text"
                raise ValueError(f"{path} is a table. {remedy}.")
            return libsvm_pieces(path, start, size, n_features, self.threads)

        def join(pieces: list[Piece]) -> Data:
            data, places = join_libsvm(pieces, n_features), Places.of(pieces)
            if labelled and data.y is None:
                raise ValueError(f"{places(0)} has no labels. Start each line with its label.")
            return Data(data.X, data.y, places, None, data.qid, data.fields)

        return Reading(pieces, join)

    def for_model(
        self, model: Any, labelled: bool, target: str | None = None, qid: str | None = None, more: Collection[str] = ()
    ) -> Reading:
        """`more` names further columns that are needed."""
        if hasattr(model, "recommend"):
            return self.for_schemas([model._engine.schema, model._engine.catalogue.schema], more=more)
        if not hasattr(model, "feature_names_in_"):
            return self.sparse(None if hasattr(model._encoder, "power") else model.n_features_in_, labelled)
        if labelled and not (target := target or model._schema.target):
            raise ValueError("The model does not know its target's name. Pass --target.")
        reader = self if self.form.header else replace(self, names={"": tuple(model._schema.names)} | self.names)
        return reader.for_schemas([model._schema], target, qid, more, getattr(model, "classes_", np.zeros(0)))

    def for_schemas(
        self,
        schemas: list[Any],
        target: str | None = None,
        qid: str | None = None,
        more: Collection[str] = (),
        classes: np.ndarray | None = None,
    ) -> Reading:
        """The columns that these encoders read, each typed as it was in training."""
        used = [column for schema in schemas for column in schema.columns if column.parts]
        texts = [each for each in used if each.kind in ("category", "set", "hash") and each.vocabulary.as_text]
        text_labels = classes is not None and classes.dtype.kind in "OU"
        ids = [*(each.name for each in texts), *filter(None, [text_labels and target])]
        reading = self.table(target, [*(each.name for each in used), *more], ids, only=True, qid=qid)  # type: ignore[arg-type]

        def join(pieces: list[Piece]) -> Data:
            data = reading.join(pieces)
            starts_a_file = any(piece.end[1] == 1 for piece in pieces)
            for column in texts if starts_a_file else ():  # it costs as much as the vocabulary is long
                _check_letter_case(data.places, data.X[column.name], column.vocabulary.keys)
            if data.y is not None and data.y.dtype == object and not text_labels:
                with data.naming_lines():
                    return replace(data, y=check_numbers(data.y, len(data.y), "y"))
            return data

        return reading._replace(join=join)


def _check_letter_case(path: Places, column: pl.Series, keys: np.ndarray) -> None:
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
