"""A second test of order, for whole numbers that seldom repeat: given the other columns, and within query groups."""

from typing import Any

import numpy as np
from scipy import special

from fmkit.features.frames.cells import Cells
from fmkit.features.frames.sources import Source
from fmkit.kernels.threads import one_blas_thread

_MOST_ROWS, _MOST_REGRESSORS, _LEVELS, _RIDGE = 20_000, 300, 8, 1e-3


class Context:
    """A linear regression of the signals on each number's rank and on each other column's commonest values."""

    def __init__(
        self, source: Source, names: list[str], rows: np.ndarray, signals: list[np.ndarray], groups: Any
    ) -> None:
        chosen = (
            np.argsort(groups[rows], kind="stable")
            if groups is not None
            else np.random.default_rng(0).permutation(len(rows))
        )
        chosen = chosen[: min(_MOST_ROWS, len(chosen))]
        self.rows, self.places, regressors = rows[chosen], dict[str, int](), list[np.ndarray]()
        for name in names:
            if len(regressors) >= min(_MOST_REGRESSORS, len(chosen) // 5):
                break
            if isinstance(cells := source.cells(name), Cells):
                self.places[name] = len(regressors)
                regressors += _regressors(cells, self.rows)
        table = np.column_stack([*regressors, *(each[chosen] for each in signals)]).astype(float)
        group = np.zeros(len(chosen), int) if groups is None else np.unique(groups[self.rows], return_inverse=True)[1]
        table -= np.column_stack([np.bincount(group, each) / np.bincount(group) for each in table.T])[group]
        self.X, Y = np.split(table / table.std(axis=0).clip(1e-12), [len(regressors)], axis=1)
        with one_blas_thread():
            self.inverse = np.linalg.inv(self.X.T @ self.X + _RIDGE * np.eye(len(regressors)))
            self.slopes = self.inverse @ (self.X.T @ Y)
            self.errors = Y - self.X @ self.slopes

    def chance(self, cells: Cells) -> float:
        """Of so clear a slope if the column were ids. Each of its values is one observation in a t-test."""
        if cells.name not in self.places:
            return 1.0
        j, codes = self.places[cells.name], np.unique(cells.codes[self.rows], return_inverse=True)[1]
        own = np.einsum("ij,j->i", self.X, self.inverse[j] / self.inverse[j, j])  # what the others cannot tell of it
        counts, chances = np.bincount(codes), [1.0]
        for error, slope in zip(self.errors.T, self.slopes[j], strict=True):
            x, y = (np.bincount(codes, each) / counts for each in (own, error + slope * own))
            votes = (x - x.mean()) * (y - y.mean())
            if len(votes) > 2 and votes.std() > 0:
                chances.append(
                    2 * special.stdtr(len(votes) - 1, -abs(votes.mean()) / votes.std(ddof=1) * len(votes) ** 0.5)
                )
        return min(chances)


def _regressors(cells: Cells, rows: np.ndarray) -> list[np.ndarray]:
    """The first is the rank of a number, where a missing one is in the middle."""
    values = cells.values[cells.codes[rows] if len(cells.codes) else rows]
    if values.dtype == object and all(type(each) in (int, type(None)) for each in values):
        values = np.array([np.nan if each is None else float(each) for each in values])
    if values.dtype != object:
        known = values == values
        ordered = np.sort(values[known])
        return [np.where(known, ordered.searchsorted(values) + ordered.searchsorted(values, "right"), len(ordered))]
    codes = cells.codes[rows] if len(cells.codes) else np.unique([str(each) for each in values], return_inverse=True)[1]
    return [np.zeros(len(rows)), *(codes == each for each in np.argsort(-np.bincount(codes), kind="stable")[:_LEVELS])]
