"""Cutting CSV and TSV text into blocks of rows, and those into cells."""

import codecs
import contextlib
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fmkit.formats.files import PathLike, open_input, shown
from fmkit.formats.pieces import Mark, Piece, after

_LONGEST_CELL, _MOST_LINES_BACK = 1 << 26, 1000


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
    spellings: dict[str, str] = field(default_factory=dict)  # by column, of the dates that have been read so far


class _Layout(NamedTuple):
    separator: str
    quote: str | None
    names: list[str]  # "" for a column that is left out
    line: int  # the first


def text_pieces(path: PathLike, start: Mark, size: int, form: TextFormat) -> Iterator[Piece]:
    texts, name = _decoded(path, form.encoding, size), shown(path)
    layout, rest, first = _open_table(texts, name, form)
    table, rows = pl.DataFrame(), 0
    for (text, line), end in after(
        start, path, _blocks(chain([rest], texts), layout, first), lambda each: each[0].encode()
    ):
        cells, lines = _cells(text, line, layout, name)
        table, rows = cells if cells.height else table, rows + cells.height
        yield Piece(path, cells, lines, len(text), end)
    last = table[-1, 0] if rows > 2 else None
    if re.fullmatch(r"\s*(grand )?(totals?|sum):?\s*", last or "", re.IGNORECASE) and (table[:, 0] == last).sum() == 1:
        raise ValueError(f"{name}: the last row starts with {last!r}, so it sums the others. Delete it.")


def _decoded(path: PathLike, encoding: str, size: int) -> Iterator[str]:
    """With every kind of line ending as a newline, and one at the very end."""
    lines, remedy = 1, "Name its encoding, such as --encoding latin-1 or utf-16."
    try:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        with open_input(path) as stream:
            for data in chain(iter(lambda: stream.read(size), b""), [b""]):
                text = decoder.decode(data, final=not data)
                lines += text.count("\n")
                yield text if data else text + "\n"
    except (UnicodeError, LookupError) as error:
        lines += getattr(error, "object", b"").count(b"\n", 0, getattr(error, "start", 0))
        raise ValueError(f"{shown(path)}, line {lines}: not {encoding} text. {remedy}") from None


def _open_table(texts: Iterator[str], name: str, form: TextFormat) -> tuple[_Layout, str, int]:
    """The layout, the text that has been read past the header, and its first line."""
    text, first = "", None
    for more in texts:
        text = (text + more).removeprefix("\ufeff")
        *skipped, rest = text.split("\n", form.skip_rows)
        if len(skipped) == form.skip_rows and (first := re.search(r"^(?=.*[^\s,;|]).*\n", rest, re.MULTILINE)):
            break
    if first is None or "\0" in first[0]:
        raise ValueError(f"{name} has no rows of text. Check the file, and its --encoding.")
    bare = re.sub(r'"[^"]*"', "", first[0])
    separator = form.separator or ("::" if "::" in bare else max(",\t;|", key=bare.count))
    line = form.skip_rows + rest.count("\n", 0, first.start()) + 1
    layout, rest = _Layout(separator, '"' if separator in ",;\t" else None, [], line), rest[first.start() :]
    rows = _slow_rows(rest, layout)
    cells = next(rows)
    if form.header and not form.names:
        return (
            layout._replace(names=_header(cells, name, line)),
            rest.split("\n", rows.line_num)[-1],
            line + rows.line_num,
        )
    if len(form.names) > len(cells):
        raise ValueError(f"{name} has {len(cells)} columns, fewer than the names {form.names}. Check --separator.")
    names = [*form.names, *(f"column_{number + 1}" for number in range(len(form.names), len(cells)))]
    return layout._replace(names=names), rest, line


def _header(cells: list[str], path: str, line: int) -> list[str]:
    names = [cell.strip() for cell in cells]
    named = [name for name in names if name]
    if len(names) > 2 and len(named) == 1:
        raise ValueError(f"{path}, line {line}: {named[0]!r} looks like a title, not a header. Pass --skip-rows.")
    if repeated := [name for number, name in enumerate(named) if name in named[:number]]:
        raise ValueError(f"{path}, line {line}: the header repeats {repeated[0]!r}. Rename one, or pass --no-header.")
    return names


def _blocks(texts: Iterator[str], layout: _Layout, line: int) -> Iterator[tuple[str, int]]:
    """Whole rows and their first line. Blank lines wait for the next block, so those at the very end are dropped."""
    text = ""
    for more in texts:
        text += more
        cut = _end_of_rows(text, layout.quote)
        if cut:
            yield text[:cut], line
            text, line = text[cut:], line + text.count("\n", 0, cut)
    yield text if text.strip() else "", line


def _end_of_rows(text: str, quote: str | None) -> int:
    """Past the last row that is whole and not blank, or 0 to ask for more text."""
    filled = len(text[: text.rfind("\n") + 1].rstrip())
    cut = last = text.find("\n", filled) + 1 if filled else 0
    quotes = text.count(quote, 0, cut) if quote else 0
    for _ in range(_MOST_LINES_BACK):
        if quotes % 2 == 0:
            return cut
        earlier = text.rfind("\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - text.count('"', earlier, cut)
    return last if len(text) > _LONGEST_CELL else 0


def _one_byte(text: str, separator: str) -> tuple[str, str]:
    return (text, separator) if len(separator.encode()) == 1 else (text.replace(separator, "\x1f"), "\x1f")


def _slow_rows(text: str, layout: _Layout) -> Any:
    text, separator = _one_byte(text, layout.separator)
    return csv.reader(
        io.StringIO(text), delimiter=separator, quoting=csv.QUOTE_MINIMAL if layout.quote else csv.QUOTE_NONE
    )


def _cells(text: str, line: int, layout: _Layout, name: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows that are not blank, and their lines. In a table of one column, a blank line is a missing value."""
    width = len(layout.names)
    data, separator = _one_byte(text, layout.separator)
    data = separator.join(map(str, range(width))) + "\n" + data
    try:
        table = pl.read_csv(data.encode(), separator=separator, quote_char=layout.quote, infer_schema=False)
    except pl.exceptions.PolarsError as error:
        _check_widths(text, line, layout, name)
        stray = re.search(r'^[^"\n]*("[^"\n]*"[^"\n]*)*"[^"\n]*$', text, re.MULTILINE)
        line += text.count("\n", 0, stray.start()) if stray else 0
        cause = str(error).splitlines()[0][:100]
        raise ValueError(f"{name}, line {line} or below: not a table ({cause}). Check its quotes.") from None
    lines = line + np.arange(table.height)
    if text.count("\n") > table.height:
        inner = table.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))).to_series().to_numpy()
        lines += np.cumsum(inner, dtype=np.int64) - inner
    # A column with no name is the row numbers that pandas and R write, or follows a separator at the end of each line.
    table = table.select(pl.nth(number).alias(each) for number, each in enumerate(layout.names) if each)
    if table.width > 1 and (table[:, 0].str.strip_chars_start("\ufeff") == table.columns[0]).any():
        # Files that are joined with `cat` repeat their header.
        rows = ~table.select(
            pl.all_horizontal(
                pl.nth(n).str.strip_chars("\ufeff ").eq_missing(each) for n, each in enumerate(table.columns)
            )
        ).to_series()
        table, lines = table.filter(rows), lines[rows.to_numpy()]
    if table.width > 1 and table[:, -1].str.strip_chars().fill_null("").eq("").any():
        if data.count(separator) != (width - 1) * (table.height + 1) or (layout.quote and layout.quote in text):
            _check_widths(text, line, layout, name)
        filled = ~table.select(pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")).to_series()
        return table.filter(filled), lines[filled.to_numpy()]
    return table, lines


def _check_widths(text: str, line: int, layout: _Layout, name: str) -> None:
    rows, width, first = _slow_rows(text, layout), len(layout.names), line
    needed = max((number + 1 for number, each in enumerate(layout.names) if each), default=0)
    with contextlib.suppress(csv.Error):
        for row in rows:
            if len(row) > width or (len(row) < needed and "".join(row).strip()):
                remedy = (
                    "Complete the line or delete it"
                    if len(row) < width
                    else "If that is a title, pass --skip-rows. Otherwise quote the cells that hold the separator"
                )
                raise ValueError(
                    f"{name}, line {line}: {len(row)} cells, but line {layout.line} has {width}. {remedy}."
                )
            line = first + rows.line_num
