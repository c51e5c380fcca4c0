"""Checks of targets and weights, with the row at fault."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

_MISSING = {"None", "nan", "inf", "-inf", "<NA>", "NaT"}


def check_column(values: Any, rows: int, name: str) -> np.ndarray:
    """One value per row, none of them missing or infinite."""
    if values is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None.")
    column = column_or_1d(np.asarray(values), warn=True)
    if len(column) != rows or rows == 0:
        raise ValueError(f"{name} has {len(column)} values for {rows} rows. Give one for each row, and at least one.")
    missing = np.zeros(0, bool)
    if column.dtype.kind == "f":
        missing = ~np.isfinite(column)
    elif column.dtype == object and set(map(type, column)) != {str}:
        missing = np.array([not isinstance(value, str) and str(value) in _MISSING for value in column])
    if missing.any():
        row = int(np.argmax(missing))
        raise ValueError(
            f"{name} contains NaN, infinity or a missing value ({column[row]}) in row {row}. Drop or fill it."
        )
    return column


def check_numbers(values: Any, rows: int, name: str) -> np.ndarray:
    column = check_column(values, rows, name)
    try:
        numbers = column.astype(np.float64, copy=False)
    except (ValueError, TypeError):
        row = next(row for row, value in enumerate(column) if not _is_number(value))
        raise ValueError(
            f"{name} must hold numbers, but has {str(column[row])!r} in row {row}. To predict labels, use a classifier."
        ) from None
    return numbers if column.dtype.kind in "fiub" else check_column(numbers, rows, name)


def _is_number(value: Any) -> bool:
    try:
        np.array([value], object).astype(np.float64)
    except (ValueError, TypeError):
        return False
    return True


def check_weights(weights: Any, rows: int, name: str = "sample_weight") -> np.ndarray | None:
    if weights is None:
        return None
    weights = np.asarray(weights)
    if weights.ndim > 1:
        raise ValueError(f"{name} has shape {weights.shape}. Give one number for each row.")
    weights = check_numbers(np.full(rows, weights) if weights.ndim == 0 else weights, rows, name)
    if (weights < 0).any():
        row = int(np.argmax(weights < 0))
        raise ValueError(f"{name} is negative ({weights[row]}) in row {row}. Use 0 to leave a row out.")
    return weights


def number_values(values: np.ndarray, known: np.ndarray, name: str) -> np.ndarray:
    """Each value's position among the sorted `known`, as the float32 that kernels take."""
    try:
        numbers = np.searchsorted(known, values).clip(max=len(known) - 1)
        unknown = known[numbers] != values
    except TypeError:
        unknown = np.ones(len(values), bool)
    if unknown.any():
        row = int(np.argmax(unknown))
        raise ValueError(
            f"{name} has {values[row : row + 1].tolist()[0]!r} in row {row}, which training did not have "
            f"(it had {known[:10].tolist()}). Drop the row, or train afresh with all the classes."
        )
    return numbers.astype(np.float32)
