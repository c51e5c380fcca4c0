"""Reading CSV, TSV and Parquet files, with polars."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from fmkit.features.frames.assembly import map_columns
from fmkit.formats.column_types import typed
from fmkit.formats.files import PathLike, is_gzip, open_input, shown
from fmkit.formats.pieces import Mark, Piece, Places, after, fingerprint
from fmkit.formats.text_tables import TextFormat, text_pieces


def file_type(path: PathLike) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def table_pieces(path: PathLike, start: Mark, size: int, form: TextFormat) -> Iterator[Piece]:
    """The table as it stands: a text file's cells stay text."""
    return _parquet_pieces(path, start, size) if file_type(path) == ".parquet" else text_pieces(path, start, size, form)


def open_parquet(path: PathLike) -> tuple[pl.LazyFrame, int]:
    """Also returns the number of rows."""
    try:
        with open_input(path) as stream:
            table = pl.scan_parquet(stream.read() if is_gzip(path) else Path(path).resolve(), glob=False)
        return table, table.select(pl.len()).collect().item()
    except pl.exceptions.PolarsError as error:
        raise _not_parquet(path, error) from None


def _not_parquet(path: PathLike, error: BaseException) -> ValueError:
    return ValueError(f"{path} cannot be read as a table ({str(error).splitlines()[0]}). Copy or save it again.")


def _parquet_pieces(path: PathLike, start: Mark, size: int) -> Iterator[Piece]:
    (table, height), rows = open_parquet(path), max(1, size // 8)
    content = fingerprint(path)
    for first, end in after(start, path, range(0, max(1, height), rows), lambda first: f"{first} {content}".encode()):
        try:
            cells = table.slice(first, rows).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise _not_parquet(path, error) from None
        yield Piece(path, cells, first + 1 + np.arange(cells.height), int(cells.estimated_size()), end, "row")


def join_cells(pieces: list[Piece], expected: Collection[str] = ()) -> pl.DataFrame:
    """Columns are matched by name, and their names follow `expected` in case."""
    tables: list[pl.DataFrame] = []
    for piece in pieces:
        names = piece.content.columns
        absent = {
            name.casefold(): name for name in (*expected, *(tables[0].columns if tables else ())) if name not in names
        }
        table = piece.content.rename(
            {name: absent.pop(name.casefold(), name) for name in names if name not in expected}
        )
        if tables and (differing := set(table.columns) ^ set(tables[0].columns)):
            raise ValueError(
                f"Only one of {shown(pieces[0].path)} and {shown(piece.path)} has the column {min(differing)!r}. "
                "Give all files the same columns."
            )
        tables.append(table)
    try:
        return pl.concat([each[tables[0].columns] for each in tables], how="vertical_relaxed", rechunk=True)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"The files' columns differ in type ({error}). Save them alike.") from None


def with_types(
    cells: pl.DataFrame, places: Places, form: TextFormat, ids: Collection[str], threads: int
) -> pl.DataFrame:
    """Numbers, dates and flags for the columns of a text file that hold them. The columns in `ids` stay text."""
    if places.pieces[0].unit != "line":
        return cells

    def convert(column: pl.Series) -> pl.Series:
        if column.str.contains(r"^\s|\s$|\xa0|^$").any():
            column = column.str.replace_all("\xa0", " ", literal=True).str.strip_chars().replace("", None)
        return typed(column, places, form, column.name in ids)

    return pl.DataFrame(map_columns(convert, cells.get_columns(), cells.height, threads))
