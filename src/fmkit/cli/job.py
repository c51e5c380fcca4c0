"""What the options of `fmkit train` ask for: how to read the data, which estimator to make, and what to pass it."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import fmkit
from fmkit.cli.data import Data, Reader, Reading, expand, pairs
from fmkit.formats.files import check_output

_MOST_NUMBERED_CLASSES = 10
_ESTIMATORS = {"regression": "FMRegressor", "classification": "FMClassifier", "ranking": "FMRanker"}
_FOR_TABLES = ("table", "column", "ignore", "history", "weight", "qid")
_FOR_RECOMMENDERS = ("user", "order", "pair_features")
_NOT_FOR_RECOMMENDERS = ("target", "qid", "validation", "degree", "field_aware")


class Job:
    def __init__(self, options: dict[str, Any]) -> None:
        self.options, self.paths, self.reader = options, expand(options["data"]), Reader.from_options(options)
        self.files = {key: Path(name) for key, name in pairs("--table", options["table"]).items()}
        self.inputs = [*self.paths, options["validation"], *self.files.values()]
        check_output(options["output"], *self.inputs)
        self.weight, self.recommending = options["weight"], options["rank_column"] is not None
        if self.recommending:
            self.refuse(_NOT_FOR_RECOMMENDERS, "does not go with --rank-column")
        else:
            self.refuse(_FOR_RECOMMENDERS, "needs --rank-column")
        settings = self.settings = {name: value for name, value in options.items() if value is not None}
        settings |= {"verbose": options["verbose"] or None} | (
            {"rank": _ranks(options["rank"])} if options["rank"] else {}
        )
        if self.recommending:
            settings |= {"item": options["rank_column"], "user": settings.get("user", "user") or None}
        self.is_table = bool(options["target"]) or self.recommending
        if not self.is_table and not options["start_from"]:
            self.refuse(_FOR_TABLES, "is for a table. Name its target with --target")

        ignored = [name for each in settings.get("ignore", []) for name in each.split(",")]
        self._kinds = pairs("--column", options["column"]) | dict.fromkeys(ignored, "ignore")
        history = [tuple(each.split(",")) for each in settings.get("history", [])]
        settings["history"] = history or None
        self._keys = [*self.files, *(name for pair in history for name in pair)]
        self._keys += filter(None, map(settings.get, ("item", "user")))
        self._needed = [*self._keys, *filter(None, map(settings.get, ("order", "weight", "qid")))]
        self.tables = {
            key: self.reader.table(None, [key], self._texts(f"{key}."), key, keys=[key]).whole(file).X
            for key, file in self.files.items()
        }

    def refuse(self, names: tuple[str, ...], reason: str) -> None:
        for name in filter(self.options.get, names):
            raise ValueError(f"--{name.replace('_', '-')} {reason}.")

    def _texts(self, prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name, kind in self._kinds.items() if kind not in ("number", "time")]

    def reading(self) -> Reading:
        if not self.is_table:
            return self.reader.sparse(None, True)
        return self.reader.table(
            self.options["target"], self._needed, self._texts(""), keys=self._keys, qid=self.options["qid"]
        )

    def estimator(self, data: Data) -> Any:
        task = self.options["task"]
        if task == "auto" and self.options["classes"]:
            task = "classification"
        elif task == "auto" and data.y is not None:
            task = "ranking" if data.qid is not None else guess_task(data.y, self.options["loss"])
        settings = self.settings | {"groups": data.fields, "columns": self._columns(data) if self.is_table else None}
        model = getattr(fmkit, "FMRecommender" if self.recommending else _ESTIMATORS[task])()
        return model.set_params(**{name: settings[name] for name in model.get_params() if name in settings})

    def _columns(self, data: Data) -> dict[str, str] | None:
        kinds = dict(self._kinds)
        if separator := self.options["list_separator"]:
            for prefix, table in {"": data.X, **{f"{key}.": table for key, table in self.tables.items()}}.items():
                for column in table.select(pl.col(pl.String)):
                    if (
                        column.name not in (*kinds, *self._needed)
                        and column.str.contains(separator, literal=True).any()
                    ):
                        kinds.setdefault(prefix + column.name, f"set:{separator}")
        return kinds | dict.fromkeys(filter(None, [self.options["weight"]]), "ignore") or None

    def weights(self, data: Data) -> Any:
        return data.X[self.weight] if self.weight else None

    def validation(self, data: Data) -> Data | None:
        """Read as the training data was."""
        path = self.options["validation"]
        if path is None or not self.is_table:
            return path and self.reader.sparse(data.X.shape[1], True).whole(path)
        ids = [name for name, kind in data.X.schema.items() if kind == pl.String]
        return self.reader.table(self.options["target"], [], ids, qid=self.options["qid"]).whole(path)


def _ranks(text: str) -> int | tuple[int, ...]:
    if not text.replace(",", "").isdecimal() or "" in text.split(","):
        raise ValueError(f"--rank {text} is not valid. Use a whole number, or one for each order, such as 16,8.")
    return tuple(map(int, text.split(","))) if "," in text else int(text)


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
