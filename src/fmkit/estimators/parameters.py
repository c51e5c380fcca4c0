"""Checks of the constructor parameters that the estimators share."""

from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from fmkit.model.structure import MAX_DEGREE

MAX_RANK = 4096


def within(kind: type, low: float, high: float = 1e38) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind) and low <= value <= high  # type: ignore[operator]


def _penalty(value: Any) -> bool:
    return all(map(within(Real, 0), value if isinstance(value, tuple | list) and len(value) == 2 else [value]))


_FLAG = (lambda value: value in (True, False), "True or False")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "rank": (
        lambda value: all(map(within(Integral, 0, MAX_RANK), np.ravel(value).tolist())),
        f"whole numbers from 0 to {MAX_RANK}",
    ),
    "degree": (within(Integral, 1, MAX_DEGREE), f"1 (linear) to {MAX_DEGREE}"),
    "max_iter": (lambda value: value is None or within(Integral, 1)(value), "1 or more, or None"),
    "learning_rate": (lambda value: value is None or within(Real, 1e-30)(value), "a positive number, or None"),
    "l2": (lambda value: value is None or _penalty(value), "a number from 0, a pair, or None"),
    "l1": (lambda value: value is None or within(Real, 0)(value), "a number from 0, or None"),
    "draw_budget_mb": (within(Real, 1e-30), "a positive number"),
    "early_stopping": _FLAG,
    "warm_start": _FLAG,
    "lock_free": _FLAG,
    "field_aware": _FLAG,
    "exact": _FLAG,
}


def keep_parameters(arguments: dict[str, Any]) -> None:
    """Store a constructor's `locals()` unchanged, as scikit-learn asks."""
    vars(arguments["self"]).update({name: value for name, value in arguments.items() if name != "self"})


def check_parameters(estimator: Any, **choices: Collection[str]) -> None:
    rules = _RULES | {name: (tuple(each).__contains__, f"one of: {', '.join(each)}") for name, each in choices.items()}
    for name, (valid, wanted) in rules.items():
        if hasattr(estimator, name) and not valid(getattr(estimator, name)):
            raise ValueError(f"{name}={getattr(estimator, name)!r} is not valid. Use {wanted}.")
    if np.ndim(estimator.rank) and np.shape(estimator.rank) != (getattr(estimator, "degree", 0) - 1,):
        raise ValueError(
            f"rank={estimator.rank!r} is not valid. Use one number, or one for each order from 2 to degree."
        )
