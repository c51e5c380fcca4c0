"""Reading and writing CSV, TSV and Parquet files, with polars."""

import csv
import io
import re
import sys
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path

import polars as pl

from fmkit.formats.column_types import typed
from fmkit.formats.files import PathLike, open_input, open_output

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class TextFormat:
    """How a text table is written. Without `separator`, the commonest candidate in the first line is taken."""

    separator: str | None = None
    encoding: str = "utf-8"
    header: bool = True
    names: tuple[str, ...] = ()  # of the first columns of a file without a header
    skip_rows: int = 0
    decimal: str | None = None
    date_format: str | None = None


def file_type(path: PathLike) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def read_cells(path: PathLike, form: TextFormat, expected: Collection[str] = ()) -> pl.DataFrame:
    """The table as it stands: a text file's cells stay text. Column names follow `expected` in case."""
    try:
        with open_input(path) as stream:
            table = pl.read_parquet(stream) if file_type(path) == ".parquet" else _parse(stream.read(), path, form)
    except (pl.exceptions.PolarsError, BadGzipFile, EOFError, zlib.error) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{path} cannot be read as a table ({cause}). Check its quotes, or save it again.") from None
    absent = {name.casefold(): name for name in expected if name not in table.columns}
    names = {name: absent.pop(name.casefold(), name) for name in table.columns if name not in expected}
    return table.rename(names)


def with_types(cells: pl.DataFrame, path: PathLike, form: TextFormat, ids: Collection[str] = ()) -> pl.DataFrame:
    """Numbers, dates and flags for the columns of a text file that hold them. The columns in `ids` stay text."""
    if file_type(path) == ".parquet":
        return cells
    columns = cells.select(pl.all().str.replace_all("\xa0", " ", literal=True).str.strip_chars().replace("", None))
    return pl.DataFrame([typed(each, path, form.decimal, form.date_format, each.name in ids) for each in columns])


def _parse(data: bytes, path: PathLike, form: TextFormat) -> pl.DataFrame:
    try:
        text = data.decode(form.encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        place = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(
            f"{path}, line {place}: not {form.encoding} text. Name its encoding, such as --encoding latin-1 or utf-16."
        ) from None
    text = (
        io.StringIO(text, newline=None).read().split("\n", form.skip_rows)[-1]
        if "\r" in text or form.skip_rows
        else text
    )
    first = re.search(r"^.*[^\s,;|].*$", text, re.MULTILINE)
    if first is None or "\0" in first[0]:
        raise ValueError(f"{path} has no rows of text. Check the file, and its --encoding.")
    line = re.sub(r'"[^"]*"', "", first[0])
    separator = form.separator or ("::" if "::" in line else max(",\t;|", key=line.count))
    quote = '"' if separator in ",;\t" else None
    text, start = text[first.start() :], form.skip_rows + text.count("\n", 0, first.start()) + 1
    if len(separator.encode()) > 1:
        text, separator = text.replace(separator, "\x1f"), "\x1f"
    try:
        table = pl.read_csv(text.encode(), has_header=False, separator=separator, quote_char=quote, infer_schema=False)
    except pl.exceptions.PolarsError:
        _name_long_line(text, path, separator, quote, start)
        raise
    if form.header and not form.names:
        names, table = _header(table.row(0), path, start), table[1:]
    elif len(form.names) > table.width:
        raise ValueError(f"{path} has {table.width} columns, fewer than the names {form.names}. Check --separator.")
    else:
        names = [*form.names, *(f"column_{number + 1}" for number in range(len(form.names), table.width))]
    # A column with no name is the row numbers that pandas and R write, or follows a separator at the end of each line.
    table = table.select(pl.nth(number).alias(name) for number, name in enumerate(names) if name)
    blank = pl.all_horizontal(pl.all().fill_null("").str.contains(r"^\s*$"))
    table = table.filter(~blank) if table.width > 1 else table.slice(0, table.height - _blank_tail(text))
    last = table[-1, 0] if table.height > 2 and table.width else None
    if re.fullmatch(r"\s*(grand )?(totals?|sum):?\s*", last or "", re.IGNORECASE) and (table[:, 0] == last).sum() == 1:
        raise ValueError(f"{path}: the last row starts with {last!r}, so it sums the others. Delete it.")
    return table


def _blank_tail(text: str) -> int:
    """In a table of one column a blank line is a missing value, except at the end."""
    return max(0, text[len(text.rstrip()) :].count("\n") - 1)


def _header(cells: tuple[str | None, ...], path: PathLike, line: int) -> list[str]:
    names = [(cell or "").strip() for cell in cells]
    named = [name for name in names if name]
    if len(names) > 2 and len(named) == 1:
        raise ValueError(f"{path}, line {line}: {named[0]!r} looks like a title, not a header. Pass --skip-rows.")
    if repeated := [name for number, name in enumerate(named) if name in named[:number]]:
        raise ValueError(f"{path}, line {line}: the header repeats {repeated[0]!r}. Rename one, or pass --no-header.")
    return names


def _name_long_line(text: str, path: PathLike, separator: str, quote: str | None, start: int) -> None:
    rows = csv.reader(io.StringIO(text), delimiter=separator, quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE)
    width = len(next(rows))
    for row in rows:
        if len(row) > width:
            raise ValueError(
                f"{path}, line {start + rows.line_num - 1}: {len(row)} cells, but line {start} has {width}. If that is "
                "a title above the header, pass --skip-rows. Otherwise quote the cells that hold the separator."
            )


def write_table(table: pl.DataFrame, path: PathLike | None, header: bool = True) -> None:
    """Parquet or TSV by the file's name, else CSV; to standard output if there is no path."""
    if path and file_type(path) == ".parquet":
        with open_output(path) as stream:
            table.write_parquet(stream)
        return
    names = _as_text(pl.Series(table.columns), False).to_list()
    to_terminal, separator = path is None and sys.stdout.isatty(), "\t" if path and file_type(path) == ".tsv" else ","
    table = pl.DataFrame([_as_text(column, to_terminal).alias(name) for column, name in zip(table, names, strict=True)])
    if path is None:
        sys.stdout.write(table.write_csv(include_header=header))
        return
    with open_output(path) as stream:
        table.write_csv(stream, include_header=header, separator=separator)


def _as_text(column: pl.Series, to_terminal: bool) -> pl.Series:
    """A spreadsheet would run a cell that starts like a formula, and a terminal would obey a control character."""
    if column.dtype == pl.List:
        column = column.cast(pl.List(pl.String)).list.join("|")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    text = ("'" + text).zip_with(text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER), text)
    return text.str.replace_all(r"\p{Cc}", "\ufffd") if to_terminal else text
