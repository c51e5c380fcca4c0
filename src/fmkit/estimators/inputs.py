"""Choosing and fitting the encoder for whatever X is."""

from typing import Any, TypeAlias

import numpy as np

from fmkit.features.arrays import ArrayEncoder
from fmkit.features.design import Design
from fmkit.features.frames.order import Signals
from fmkit.features.frames.schema import Schema, by_name
from fmkit.features.frames.sources import Source, is_frame
from fmkit.features.normalised import NormalisedEncoder
from fmkit.kernels.threads import thread_count

Encoder: TypeAlias = ArrayEncoder | Schema
_FEW_LEVELS = 5


def encoder_from_state(state: dict[str, Any]) -> Encoder:
    kinds: dict[str, Any] = {"array": ArrayEncoder, "normalised": NormalisedEncoder, "frame": Schema}
    return kinds[state["kind"]].from_state(state)


def reads_as_frame(estimator: Any, X: Any, tables: Any) -> bool:
    """A pandas frame that merely wraps an array, with no column names and nothing like an id, is that array."""
    asked = {"columns": estimator.columns, "history": estimator.history, "tables": tables}
    if not is_frame(X):
        for name in filter(asked.get, asked):
            raise ValueError(f"{name} refers to columns by name, so X must be a dataframe, not {type(X).__name__}.")
        return False
    if type(getattr(X, "columns", None)).__name__ == "RangeIndex" and not any(asked.values()):
        values = X.to_numpy()
        numeric = values.dtype.kind in "fiu" and np.isfinite(values).all()
        if numeric and all((column % 1).any() or len(np.unique(column)) <= _FEW_LEVELS for column in values.T):
            return False
    if estimator.groups is not None:
        raise ValueError("groups is for arrays: a dataframe's columns are their own groups. Leave it out.")
    return True


def take_target(X: Any, y: Any, name: str = "X") -> tuple[Source, Any, list[str]]:
    """The frame, the target, and the frame's column that holds the target, if any. y may be that column's name."""
    source = Source(X, name)
    if source.n_rows == 0:
        raise ValueError(f"{name} has no rows. Training needs at least one.")
    column = y if isinstance(y, str) else str(getattr(y, "name", None))
    if isinstance(y, str):
        y = source.values(column)
    elif column not in source.names or not np.array_equal(source.values(column), np.asarray(y)):
        return source, y, []
    return source, y, [column]


def fit_schema(
    estimator: Any,
    source: Source,
    target: np.ndarray | None,
    classes: bool,
    tables: Any,
    ignored: list[str],
    only: tuple[str, ...] = (),
    growing: bool = False,
    groups: np.ndarray | None = None,
) -> tuple[Schema, Design]:
    signals = None if target is None else Signals(target, classes, groups)
    kinds = by_name(estimator.columns, "columns") | dict.fromkeys(ignored, "target")
    if only:
        source = source.only([*only, *ignored])
    return Schema.fit(source, signals, kinds, tables, estimator.history, only, thread_count(estimator.n_jobs), growing)
