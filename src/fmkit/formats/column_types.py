"""The type of a text table's column. Where a spelling could mean two things, the user is asked."""

from collections.abc import Callable

import polars as pl

from fmkit.formats.pieces import Places
from fmkit.formats.text_tables import TextFormat

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n"]  # in a column that is not text
# No zero in front: "007" is an id. No bare exponent: "12e4" is a hexadecimal id.
_WHOLE = r"^(0|-?[1-9]\d*)$"
_NUMBER = r"^[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]\d+)?$|^[-+]?\d\.\d+[eE]\d+$"
_DECORATED = r"^[-+−(]?[$€£¥]?\s?-?(\d{1,3}([,.'’\s]\d{3})+|\d+)([.,]\d+)?\s?[%$€£)-]?$"
_GROUPED = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
_DATE_LIKE = r"^\d{1,4}[-/. ]+(\d{1,2}|\p{L}{3,9})[-/., ]+\d{2,4}\b|^\p{L}{3,9}\.? \d{1,2},? \d{4}\b"
_DAYS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%d-%b-%Y", "%d %B %Y", "%B %d, %Y")
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_SAMPLE = 2000
Fault = Callable[[pl.Series, pl.Series, str], ValueError]  # from the good rows, the cells and the remedy


def is_whole(column: pl.Series) -> bool:
    return bool(column.str.contains(_WHOLE).all())


def typed(column: pl.Series, places: Places, form: TextFormat, is_id: bool) -> pl.Series:
    """ISO dates, and whole numbers too long for 64 bits, stay text, which the encoder reads."""
    if is_id:
        return column
    present = column.drop_nulls()
    sample = present.gather_every(1 + len(present) // _SAMPLE).unique(maintain_order=True)
    sample = sample.filter(~sample.str.to_lowercase().is_in(_MISSING))

    def mostly(pattern: str) -> bool:
        return sample.str.contains(pattern).sum() > 0.7 * len(sample)

    def without_gaps() -> pl.Series:
        return column.set(column.str.to_lowercase().is_in(_MISSING).fill_null(False), None)

    def fault(good: pl.Series, cells: pl.Series, remedy: str) -> ValueError:
        row = int((cells.is_not_null() & ~good.fill_null(False)).arg_max() or 0)
        keep = f"or keep the column as text with --column '{column.name}=category'"
        return ValueError(f"{places(row)}, column {column.name!r}: {column[row]!r} {remedy}, {keep}.")

    if mostly("^(?i:true|false)$") and without_gaps().str.contains("^(?i:true|false)$").all():
        return without_gaps().str.to_lowercase() == "true"
    if mostly(f"{_NUMBER}|{_DECORATED}"):
        if is_whole(sample):
            whole = column.cast(pl.Int64, strict=False)
            if whole.null_count() == column.null_count() and is_whole(column):
                return whole
        elif form.decimal != "," and sample.str.contains(r"\.\d*[1-9]").any() and column.str.contains(_NUMBER).all():
            return column.cast(pl.Float64)
        return _numbers(without_gaps(), form.decimal, fault)
    if mostly(r"^\d{4}-\d\d-\d\d") and not form.date_format:
        return without_gaps()
    if mostly(_DATE_LIKE) and not mostly(r"^\d+\.\d+\.\d+\.\d"):
        return _dates(without_gaps(), sample, form, fault)
    return column


def _numbers(cells: pl.Series, decimal: str | None, fault: Fault) -> pl.Series:
    if not cells.str.contains(r"[.,%$€£¥()'’−+\s]|[eE]-").any():  # ids, with leading zeros or letters among them
        whole = cells.cast(pl.Int64, strict=False)
        return whole if cells.str.contains(_WHOLE).all() and whole.null_count() == cells.null_count() else cells
    if decimal is None and cells.str.contains(",").any():
        unsure = cells.filter(cells.str.contains(",")).str.contains(_GROUPED).all() or cells.str.contains(r"\.").any()
        if unsure:
            raise fault(~cells.str.contains(","), cells, "could be read in two ways. Pass --decimal . or --decimal ,")
        decimal = ","
    if decimal:
        group = "," if decimal == "." else "."
        grouped = cells.str.contains(rf"^[-+]?\d{{1,3}}([{group}'’\s]\d{{3}})+(\{decimal}\d+)?$".replace(r"\,", ","))
        cells = (
            cells.str.replace_all(rf"[{group}'’\s]", "")
            .zip_with(grouped, cells)
            .str.replace(decimal, ".", literal=True)
        )
    good = cells.str.contains(_NUMBER)
    if not good.all():
        raise fault(good, cells, "is not a plain number. Fix it, leave the cell empty")
    trimmed = cells.str.replace(r"\.0*$", "")  # as a gap makes pandas write whole numbers
    if trimmed.str.contains(_WHOLE).all():
        whole = trimmed.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == cells.null_count() else trimmed
    return cells.cast(pl.Float64)


def _dates(cells: pl.Series, sample: pl.Series, form: TextFormat, fault: Fault) -> pl.Series:
    def parse(text: pl.Series, spelling: str) -> pl.Series:
        times = text.str.to_datetime(spelling, strict=False, time_unit="us")
        return pl.select(pl.when(times.dt.year() >= 100).then(times)).to_series()  # not a two-digit year read as %Y

    settled = form.date_format or form.spellings.get(cells.name)
    spellings = [settled] if settled else [day + clock for day in _DAYS for clock in _CLOCKS]
    readings = {each: parse(cells, each) for each in spellings if parse(sample, each).null_count() < len(sample)}
    whole = [spelling for spelling, each in readings.items() if each.null_count() == cells.null_count()]
    remedy = "Name the spelling, such as --date-format '%d/%m/%Y'"
    if not whole:
        best = min(readings.values(), key=pl.Series.null_count).is_not_null() if readings else cells.is_null()
        raise fault(best, cells, f"is not a date in the column's spelling. {remedy}")
    first, last = readings[whole[0]], readings[whole[-1]]
    if not first.equals(last):
        raise fault(first == last, cells, f"could have the day or the month first. {remedy}")
    if len(whole) == 1:
        form.spellings[cells.name] = whole[0]
    return first
