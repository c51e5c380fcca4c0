"""The data files that commands take."""

from pathlib import Path
from typing import Any

from fmkit.formats.libsvm import read_libsvm


def read_labelled(path: Path, n_features: int | None, n_jobs: int | None) -> Any:
    data = read_libsvm(path, n_features, n_jobs=n_jobs)
    if data.y is None:
        raise ValueError(f"{path} has no labels. Start each line with its label.")
    return data
