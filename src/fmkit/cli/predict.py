"""`fmkit predict`"""

from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

import fmkit
from fmkit.cli.data import Reader
from fmkit.cli.display import label_text
from fmkit.formats.files import check_output
from fmkit.formats.tables import write_table


def run(options: dict[str, Any]) -> None:
    if options["output"]:
        check_output(options["output"], options["data"], options["model"])
    model = fmkit.load(options["model"]).set_params(n_jobs=options["n_jobs"])
    data = Reader.from_options(options).for_model(options["data"], model, False)
    table = pl.DataFrame(predictions(model, data.X, options["labels"], options["std"]))
    if options["append"]:
        if data.cells is None:
            raise ValueError("--append is for tables, and this model reads libsvm text. Leave it out.")
        if taken := set(table.columns) & set(data.cells.columns):
            raise ValueError(
                f"{options['data']} has a column {taken.pop()!r} already. Rename it, or leave out --append."
            )
        table = data.cells.hstack(table)
    write_table(table, options["output"], header=data.cells is not None or table.width > 1)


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
