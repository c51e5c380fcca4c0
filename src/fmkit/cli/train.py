"""`fmkit train`"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import fmkit
from fmkit.cli.data import Data, Reader, pairs
from fmkit.cli.display import print_table
from fmkit.cli.evaluate import measure
from fmkit.cli.inspect import summary
from fmkit.formats.files import check_output

_MOST_NUMBERED_CLASSES = 10


def run(options: dict[str, Any]) -> None:
    path, output, target, reader = options["data"], options["output"], options["target"], Reader.from_options(options)
    files = {key: Path(name) for key, name in pairs("--table", options["table"]).items()}
    check_output(output, path, options["validation"], *files.values())
    settings = options | {"verbose": options["verbose"] or None, "history": None}
    extras: dict[str, Any] = {}
    if target:
        data, extras["tables"], settings["columns"], settings["history"] = _read_tables(reader, options, files)
    elif files or any(options[name] for name in ("column", "ignore", "history")):
        raise ValueError("--table, --column, --ignore and --history are for a table. Name its target with --target.")
    else:
        data = reader.sparse(path, None, True)
    assert data.y is not None

    task = guess_task(data.y, options["loss"]) if options["task"] == "auto" else options["task"]
    model = fmkit.FMClassifier() if task == "classification" else fmkit.FMRegressor()
    model.set_params(**{name: settings[name] for name in model.get_params() if name in settings})
    held_out = None
    if options["validation"]:
        ids = [name for name, kind in data.X.schema.items() if kind == pl.String] if target else []
        held_out = (
            reader.table(options["validation"], target, [], ids)
            if target
            else reader.sparse(options["validation"], data.X.shape[1], True)
        )
        extras |= {"X_val": held_out.X, "y_val": held_out.y}
    started = time.perf_counter()
    model.fit(data.X, target or data.y, **extras)
    seconds = time.perf_counter() - started
    model.save(output)
    scores = [(f"validation {name}", value) for name, value in measure(model, held_out)] if held_out else []
    print_table(
        [*summary(model), ("trained", f"on {len(data.y):,} rows in {seconds:.1f} s"), *scores, ("saved to", output)]
    )


def _read_tables(reader: Reader, options: dict[str, Any], files: dict[str, Path]) -> tuple[Data, Any, Any, Any]:
    """The main table, the side tables, and the estimator's `columns` and `history`."""
    ignored = [name for each in options["ignore"] or [] for name in each.split(",")]
    kinds = pairs("--column", options["column"]) | dict.fromkeys(ignored, "ignore")
    history = [tuple(each.split(",")) for each in options["history"] or []]
    keys = [*files, *(name for pair in history for name in pair)]

    def texts(prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name, kind in kinds.items() if kind not in ("number", "time")]

    data = reader.table(options["data"], options["target"], keys, texts(""))
    tables = {key: reader.table(file, None, [key], texts(f"{key}."), key).X for key, file in files.items()}
    if separator := options["list_separator"]:
        for prefix, table in {"": data.X, **{f"{key}.": table for key, table in tables.items()}}.items():
            for column in table.select(pl.col(pl.String)):
                if column.name not in (*kinds, *keys) and column.str.contains(separator, literal=True).any():
                    kinds.setdefault(prefix + column.name, f"set:{separator}")
    return data, tables or None, kinds or None, history or None


def guess_task(y: np.ndarray, loss: str) -> str:
    if loss != "auto":
        return "regression" if loss in ("squared", "ordinal") else "classification"
    if y.dtype.kind not in "fiu":
        labels = pl.Series(y).cast(pl.String).unique()
        # Numbers with some stray text among them are not classes. The regressor names the text.
        return (
            "regression"
            if labels.cast(pl.Float64, strict=False).count() > max(2, 0.7 * len(labels))
            else "classification"
        )
    values = np.unique(y)
    numbered = len(values) <= _MOST_NUMBERED_CLASSES and np.array_equal(values, np.arange(len(values)))
    return "classification" if len(values) == 2 or (numbered and len(values) > 2) else "regression"
