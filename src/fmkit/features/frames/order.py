"""Whether whole numbers act on the target as a quantity, like a price, and not merely as names, like an id."""

import threading
from typing import Any

import numpy as np
from scipy import special

from fmkit.features.frames.cells import Cells
from fmkit.features.frames.context import Context
from fmkit.features.frames.sources import Source

_SIGNIFICANCE, _BINS, _MOST_ROWS = 0.002, 10, 300_000
# Where every value is common, the ids can carry any shape, so order is added only if it explains this much of it.
_COMMON, _EXPLAINED = 10, 0.25


class Signals:
    """What order is tested against: the target and its squared deviation, or the commonest classes."""

    def __init__(self, target: np.ndarray, classes: bool, groups: np.ndarray | None = None) -> None:
        """`groups` numbers each row's query, where rows are ranked."""
        self.groups, self._context, self._lock = groups, None, threading.Lock()
        self.rows = np.arange(len(target))
        if len(target) > _MOST_ROWS:
            self.rows = np.flatnonzero(np.random.default_rng(0).random(len(target)) < _MOST_ROWS / len(target))
        target = target[self.rows]
        if classes:
            _, numbers, counts = np.unique(target, return_inverse=True, return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[: min(3, len(counts) - 1)]
            self.values = [(numbers == each).astype(np.float64) for each in commonest]
        else:
            deviation = (target - target.mean()) / (np.ptp(target) or 1)
            self.values = [deviation, np.abs(deviation)]

    _context: Any

    def show_order(
        self, cells: Cells, rows: np.ndarray | None = None, among: tuple[Source, list[str]] | None = None
    ) -> bool:
        """`rows` gives each training row's row in a side table, or −1. `among` is the frame and its columns in use."""
        chosen = self.rows if rows is None else rows[self.rows]
        numbers, codes = cells.numbers(), cells.codes[chosen].astype(np.intp)
        known = ~np.isnan(numbers)[codes] & (chosen >= 0)
        counts = np.bincount(codes[known], minlength=len(numbers))
        used = np.flatnonzero(counts)
        used = used[np.argsort(numbers[used])]
        for signal in self.values if len(used) >= 3 else []:
            sums = np.bincount(codes[known], signal[known], len(numbers))
            if _follows_order(counts[used], sums[used] / counts[used], float(signal[known] @ signal[known])):
                return True
        if among is None or len(used) < _BINS or not self.values or not _seldom_repeat(counts[used]):
            return False
        with self._lock:
            self._context = self._context or Context(*among, self.rows, self.values, self.groups)
        return self._context.chance(cells) < _SIGNIFICANCE


def _seldom_repeat(counts: np.ndarray) -> bool:
    return counts[counts < _COMMON].sum() > 0.1 * counts.sum()


def _follows_order(counts: np.ndarray, means: np.ndarray, squares: float) -> bool:
    """F-tests of a slope and of steps. Each value is one observation, so a few frequent ids cannot fake a trend."""
    rows, size = counts.sum(), len(counts)
    noise = max(squares - counts @ means**2, 0) / (rows - size) if rows > size + 10 else means.var()
    own = max(means.var() - noise * np.mean(1 / counts), 0.01 * noise)  # the variance of the values' true effects
    if own + noise < 1e-18:
        return False
    weights = 1 / (own + noise / counts)
    means = means - np.average(means, weights=weights)
    total, ranks = weights @ means**2, np.cumsum(weights) - weights / 2
    bins = (ranks / weights.sum() * np.clip(size // 3, 2, _BINS)).astype(int)
    ranks -= np.average(ranks, weights=weights)
    masses = np.bincount(bins, weights)
    steps = (np.bincount(bins, weights * means)[masses > 0] ** 2 / masses[masses > 0]).sum()
    slope = (weights @ (ranks * means)) ** 2 / (weights @ ranks**2)
    sparse = _seldom_repeat(counts)
    for explained, freedom in ((slope, 1), (steps, np.count_nonzero(masses) - 1)):
        if freedom and explained > 1e-9 and (sparse or explained > _EXPLAINED * own * weights.sum()):
            left = size - freedom - 1
            if (
                special.fdtrc(freedom, left, explained / freedom / max((total - explained) / left, 1e-12))
                < _SIGNIFICANCE
            ):
                return True
    return False
