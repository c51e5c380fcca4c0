"""Writing CSV, TSV and Parquet files, a part at a time."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import polars as pl

from fmkit.formats.files import PathLike, open_output
from fmkit.formats.tables import file_type

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?$"


def write_table(parts: Iterable[pl.DataFrame], path: PathLike | None, header: bool = True) -> None:
    """Parquet or TSV by the file's name, else CSV; to standard output if there is no path."""
    if path and file_type(path) == ".parquet":
        _write_parquet(parts, path)
        return
    to_terminal, separator = path is None and sys.stdout.isatty(), "\t" if path and file_type(path) == ".tsv" else ","
    with open_output(path) if path else nullcontext(sys.stdout.buffer) as stream:
        for number, part in enumerate(parts):
            names = _as_text(pl.Series(part.columns), False).to_list()
            part = pl.DataFrame(
                [_as_text(each, to_terminal).alias(name) for each, name in zip(part, names, strict=True)]
            )
            stream.write(part.write_csv(include_header=header and number == 0, separator=separator).encode())


def _write_parquet(parts: Iterable[pl.DataFrame], path: PathLike) -> None:
    """Polars cannot append to a Parquet file, but it can stream several into one."""
    with open_output(path) as stream, tempfile.TemporaryDirectory(dir=Path(stream.name or path).parent) as folder:
        files = []
        for number, part in enumerate(parts):
            files.append(Path(folder, f"{number}.parquet"))
            part.write_parquet(files[-1], compression="lz4")
        pl.concat([pl.scan_parquet(each, glob=False) for each in files], how="vertical_relaxed").sink_parquet(stream)


def _as_text(column: pl.Series, to_terminal: bool) -> pl.Series:
    """A spreadsheet would run a cell that starts like a formula, and a terminal would obey a control character."""
    if column.dtype == pl.List:
        column = column.cast(pl.List(pl.String)).list.join("|")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    text = ("'" + text).zip_with(text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER), text)
    return text.str.replace_all(r"\p{Cc}", "\ufffd") if to_terminal else text
