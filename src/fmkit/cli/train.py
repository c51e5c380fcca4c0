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
_ESTIMATORS = {"regression": "FMRegressor", "classification": "FMClassifier", "ranking": "FMRanker"}
_FOR_TABLES = ("table", "column", "ignore", "history", "weight", "qid")
_FOR_RECOMMENDERS = ("user", "order", "pair_features")
_NOT_FOR_RECOMMENDERS = ("target", "qid", "validation", "degree", "field_aware")


def run(options: dict[str, Any]) -> None:
    reader, files = (
        Reader.from_options(options),
        {key: Path(name) for key, name in pairs("--table", options["table"]).items()},
    )
    check_output(options["output"], options["data"], options["validation"], *files.values())
    recommending = options["rank_column"] is not None
    _refuse(
        options,
        _NOT_FOR_RECOMMENDERS if recommending else _FOR_RECOMMENDERS,
        f"{'does not go with' if recommending else 'needs'} --rank-column",
    )
    settings = {name: value for name, value in options.items() if value is not None}
    settings |= {"verbose": options["verbose"] or None} | ({"rank": _ranks(options["rank"])} if options["rank"] else {})
    if recommending:
        settings |= {"item": options["rank_column"], "user": settings.get("user", "user") or None}
    extras: dict[str, Any] = {}
    if options["target"] or recommending:
        data, extras = _read_tables(reader, settings, files)
    else:
        _refuse(options, _FOR_TABLES, "is for a table. Name its target with --target")
        data = reader.sparse(options["data"], None, True)
        settings["groups"] = data.fields

    task = options["task"]
    if task == "auto" and data.y is not None:
        task = "ranking" if data.qid is not None else guess_task(data.y, options["loss"])
    model = getattr(fmkit, "FMRecommender" if recommending else _ESTIMATORS[task])()
    model.set_params(**{name: settings[name] for name in model.get_params() if name in settings})
    held_out = _read_validation(reader, options, data)
    extras |= {"X_val": held_out.X, "y_val": held_out.y} if held_out else {}
    extras |= {"qid": data.qid, "qid_val": held_out and held_out.qid} if task == "ranking" else {}
    started = time.perf_counter()
    model.fit(data.X, *([] if recommending else [options["target"] or data.y]), **extras)
    trained = f"on {data.X.shape[0]:,} rows in {time.perf_counter() - started:.1f} s"
    model.save(options["output"])
    scores = [(f"validation {name}", value) for name, value in measure(model, held_out)] if held_out else []
    print_table([*summary(model), ("trained", trained), *scores, ("saved to", options["output"])])


def _refuse(options: dict[str, Any], names: tuple[str, ...], reason: str) -> None:
    for name in filter(options.get, names):
        raise ValueError(f"--{name.replace('_', '-')} {reason}.")


def _ranks(text: str) -> int | tuple[int, ...]:
    if not text.replace(",", "").isdecimal() or "" in text.split(","):
        raise ValueError(f"--rank {text} is not valid. Use a whole number, or one for each order, such as 16,8.")
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def _read_tables(reader: Reader, settings: dict[str, Any], files: dict[str, Path]) -> tuple[Data, dict[str, Any]]:
    """The main table, and the arguments of `fit` that go with it. Adds `columns` and `history` to the settings."""
    ignored = [name for each in settings.get("ignore", []) for name in each.split(",")]
    kinds = pairs("--column", settings.get("column")) | dict.fromkeys(ignored, "ignore")
    history = [tuple(each.split(",")) for each in settings.get("history", [])]
    keys = [*files, *(name for pair in history for name in pair), *filter(None, map(settings.get, ("item", "user")))]
    needed = [*keys, *filter(None, map(settings.get, ("order", "weight", "qid")))]

    def texts(prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name, kind in kinds.items() if kind not in ("number", "time")]

    data = reader.table(settings["data"], settings.get("target"), needed, texts(""), keys=keys)
    tables = {key: reader.table(file, None, [key], texts(f"{key}."), key, keys=[key]).X for key, file in files.items()}
    if separator := settings.get("list_separator"):
        for prefix, table in {"": data.X, **{f"{key}.": table for key, table in tables.items()}}.items():
            for column in table.select(pl.col(pl.String)):
                if column.name not in (*kinds, *needed) and column.str.contains(separator, literal=True).any():
                    kinds.setdefault(prefix + column.name, f"set:{separator}")
    extras = {"tables": tables or None}
    if weight := settings.get("weight"):
        extras["sample_weight"], kinds[weight] = data.X[weight], "ignore"
    settings |= {"columns": kinds or None, "history": history or None}
    return data.with_groups(settings.get("qid")), extras


def _read_validation(reader: Reader, options: dict[str, Any], data: Data) -> Data | None:
    path, qid = options["validation"], options["qid"]
    if path is None or data.cells is None:
        return path and reader.sparse(path, data.X.shape[1], True)
    ids = [name for name, kind in data.X.schema.items() if kind == pl.String]
    return reader.table(path, options["target"], [qid] if qid else [], ids).with_groups(qid)


def guess_task(y: np.ndarray, loss: str) -> str:
    if loss != "auto":
        return "regression" if loss in ("squared", "ordinal") else "classification"
    if y.dtype.kind not in "fiu":
        # Numbers with some stray text among them are not classes. The regressor names the text.
        labels = pl.Series(y).cast(pl.String).unique()
        numeric = labels.cast(pl.Float64, strict=False).count() > max(2, 0.7 * len(labels))
        return "regression" if numeric else "classification"
    values = np.unique(y)
    numbered = len(values) <= _MOST_NUMBERED_CLASSES and np.array_equal(values, np.arange(len(values)))
    return "classification" if len(values) == 2 or (numbered and len(values) > 2) else "regression"
