"""`fmkit predict`"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

import fmkit
from fmkit.cli.display import label_text
from fmkit.formats.files import check_output, open_output
from fmkit.formats.libsvm import read_libsvm


def run(model_path: Path, path: Path, output: Path | None, labels: bool, std: bool, n_jobs: int | None) -> None:
    if output:
        check_output(output, path, model_path)
    model = fmkit.load(model_path).set_params(n_jobs=n_jobs)
    table = pl.DataFrame(predictions(model, read_libsvm(path, model.n_features_in_, n_jobs=n_jobs).X, labels, std))
    if output is None:
        sys.stdout.write(table.write_csv(include_header=table.width > 1))
        return
    with open_output(output) as stream:
        table.write_csv(stream, include_header=table.width > 1)


def predictions(model: Any, X: Any, labels: bool, std: bool) -> dict[str, Any]:
    if not is_classifier(model):
        if labels:
            raise ValueError("--labels is for classifiers, and this model predicts numbers. Leave it out.")
        columns = model.predict(X, return_std=True) if std else [model.predict(X)]
        return dict(zip(("prediction", "std"), columns, strict=False))
    if std:
        raise ValueError("--std is for regression, and this model predicts classes. Leave it out.")
    names = np.array([label_text(label) for label in model.classes_.tolist()])
    if labels or not hasattr(model, "predict_proba"):
        return {"prediction": names[np.searchsorted(model.classes_, model.predict(X))]}
    columns = {f"probability_{name}": each for name, each in zip(names, model.predict_proba(X).T, strict=True)}
    return dict([columns.popitem()]) if len(names) == 2 else columns
