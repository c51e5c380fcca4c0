"""`fmkit train`"""

import time
from pathlib import Path
from typing import Any

import numpy as np

import fmkit
from fmkit.cli.data import read_labelled
from fmkit.cli.display import print_table
from fmkit.cli.evaluate import measure
from fmkit.cli.inspect import summary
from fmkit.formats.files import check_output

_MOST_NUMBERED_CLASSES = 10


def run(path: Path, output: Path, task: str, validation: Path | None, settings: dict[str, Any]) -> None:
    check_output(output, path, validation)
    data = read_labelled(path, None, settings["n_jobs"])
    held_out = validation and read_labelled(validation, data.X.shape[1], settings["n_jobs"])
    task = guess_task(data.y, settings["loss"]) if task == "auto" else task
    model = (fmkit.FMClassifier if task == "classification" else fmkit.FMRegressor)(**settings)
    started = time.perf_counter()
    model.fit(data.X, data.y, **({"X_val": held_out.X, "y_val": held_out.y} if held_out else {}))
    seconds = time.perf_counter() - started
    model.save(output)
    scores = [(f"validation {name}", value) for name, value in measure(model, held_out)] if held_out else []
    print_table([*summary(model), ("trained", f"on {len(data.y):,} rows in {seconds:.1f} s"), *scores])
    print_table([("saved to", output)])


def guess_task(y: np.ndarray, loss: str) -> str:
    if loss != "auto":
        return "regression" if loss in ("squared", "ordinal") else "classification"
    if y.dtype.kind not in "fiu":
        return "classification"
    values = np.unique(y)
    numbered = len(values) <= _MOST_NUMBERED_CLASSES and np.array_equal(values, np.arange(len(values)))
    return "classification" if len(values) == 2 or (numbered and len(values) > 2) else "regression"
