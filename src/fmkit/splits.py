"""Dividing a log into a training part and a test part. Each function returns both, in frames of the log's kind."""

from typing import Any

import narwhals as nw
import numpy as np

from fmkit.features.frames.sources import Source
from fmkit.recommend.log import ranks


def at_random(log: Any, test_share: float = 0.1, random_state: Any = None) -> tuple[Any, Any]:
    rows = Source(log, "The log").n_rows
    return _divide(log, np.random.default_rng(random_state).permutation(rows) < _count(rows, test_share))


def by_time(log: Any, time: str, test_share: float = 0.1) -> tuple[Any, Any]:
    """The latest events are the test part. Events of one moment stay together."""
    times = ranks(Source(log, "The log"), time)[0]
    return _divide(log, times >= max(1, np.sort(times)[-_count(len(times), test_share)]))


def last_per_user(log: Any, user: str, time: str, n: int = 1) -> tuple[Any, Any]:
    """Each user's events of their last n moments are the test part. A user's first moment always trains."""
    if n < 1:
        raise ValueError(f"n={n!r} is not valid. Use a whole number from 1.")
    source = Source(log, "The log")
    moments, moment = np.unique(source.codes(user) << 32 | ranks(source, time)[0], return_inverse=True)
    users, place = moments >> 32, np.arange(len(moments))
    late = (users.searchsorted(users, "right") - place <= n) & (place > users.searchsorted(users))
    return _divide(log, late[moment])


def _count(rows: int, share: float) -> int:
    if not 0 < share < 1 or rows < 2:
        raise ValueError(f"Cannot hold out test_share={share!r} of {rows} rows. Use a share between 0 and 1.")
    return min(max(1, round(rows * share)), rows - 1)


def _divide(log: Any, test: np.ndarray) -> tuple[Any, Any]:
    frame = nw.from_native(log, eager_only=True)
    return frame[np.flatnonzero(~test)].to_native(), frame[np.flatnonzero(test)].to_native()
