"""`fmkit predict`"""

from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

import fmkit
from fmkit.cli.data import Data, Reader, expand
from fmkit.cli.display import label_text
from fmkit.formats.files import check_output
from fmkit.formats.pieces import BUFFER_ROWS, buffers
from fmkit.formats.table_output import write_table
from fmkit.kernels.threads import read_ahead


def run(options: dict[str, Any]) -> None:
    paths, reader = expand(options["data"]), Reader.from_options(options)
    if options["output"]:
        check_output(options["output"], *paths, options["model"])
    model = fmkit.load(options["model"]).set_params(n_jobs=options["n_jobs"])
    reading = reader.for_model(model, False)

    def answer(data: Data) -> pl.DataFrame:
        with data.naming_lines():
            table = pl.DataFrame(predictions(model, data.X, options["labels"], options["std"]))
        if not options["append"]:
            return table
        if data.cells is None:
            raise ValueError("--append is for tables, and this model reads libsvm text. Leave it out.")
        if taken := set(table.columns) & set(data.cells.columns):
            raise ValueError(f"{data.places} has a column {taken.pop()!r} already. Rename it, or leave out --append.")
        return data.cells.hstack(table)

    parts = read_ahead(map(reading.join, buffers(paths, reading.pieces, BUFFER_ROWS)), reader.threads)
    first = answer(next(parts))
    header = first.width > 1 or hasattr(model, "columns_")
    write_table(chain([first], map(answer, parts)), options["output"], header)


def predictions(model: Any, X: Any, labels: bool, std: bool) -> dict[str, Any]:
    if not is_classifier(model):
        if labels:
            raise ValueError("--labels is for classifiers, and this model predicts numbers. Leave it out.")
        if std and not model._model.is_posterior:
            raise ValueError("--std needs a posterior, and this model is a single FM. Train with --solver mcmc.")
        columns = model.predict(X, return_std=True) if std else [model.predict(X)]
        return dict(zip(("prediction", "std"), columns, strict=False))
    if std:
        raise ValueError("--std is for regression, and this model predicts classes. Leave it out.")
    names = np.array([label_text(label) for label in model.classes_.tolist()])
    if labels or not hasattr(model, "predict_proba"):
        return {"prediction": names[np.searchsorted(model.classes_, model.predict(X))]}
    columns = {f"probability_{name}": each for name, each in zip(names, model.predict_proba(X).T, strict=True)}
    return dict([columns.popitem()]) if len(names) == 2 else columns
