"""Bringing badly scaled columns near 1 before the cast to float32. Columns that are fine stay as they are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fmkit.features.matrix import Matrix, all_values
from fmkit.kernels import matrices
from fmkit.kernels.rows import Csr, frozen


@dataclass(frozen=True)
class Scaling:
    """The model sees (x − shift)/scale for each column of one matrix. Both are empty if no column changes."""

    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, matrix: Matrix, uses: np.ndarray, shift_freely: bool = True) -> "Scaling":
        """`uses` says how many training rows each row of the matrix stands for.

        Only the plain model can undo a shift in the weights that it shows, so the others shift when they must.
        """
        if len(matrix.csr.values) == 0:
            return UNSCALED
        moments = np.zeros((matrix.width, 5))
        add_moments(matrix, uses, moments)
        present = np.flatnonzero(moments[:, 1])
        wanted = wanted_scaling(moments[present], present, uses.sum(), shift_freely)
        return (
            UNSCALED.changed(matrix.width, present, *wanted) if wanted[0].any() or (wanted[1] != 1).any() else UNSCALED
        )

    def changed(self, width: int, columns: np.ndarray, shift: np.ndarray, scale: np.ndarray) -> "Scaling":
        changed = Scaling(*(each.copy() for each in self.columns(width)))
        changed.shift[columns], changed.scale[columns] = shift, scale
        return changed

    def resized(self, width: int) -> "Scaling":
        """Cut to `width` columns, or with unscaled ones up to it."""
        if len(self.scale) == 0:
            return self
        shift, scale = self.shift[:width], self.scale[:width]
        more = 0, width - len(scale)
        return Scaling(np.pad(shift, more), np.pad(scale, more, constant_values=1))

    def at(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (self.shift[columns], self.scale[columns]) if len(self.scale) else self.columns(len(columns))

    def columns(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Shift and scale, written out."""
        return (self.shift, self.scale) if len(self.scale) else (np.zeros(width), np.ones(width))

    def between(self, start: int, stop: int) -> "Scaling":
        return Scaling(self.shift[start:stop], self.scale[start:stop])

    @cached_property
    def _absent(self) -> tuple[np.ndarray, np.ndarray]:
        """The shifted columns, and what a zero in each becomes."""
        columns = np.flatnonzero(self.shift)
        return columns, -self.shift[columns] / self.scale[columns]

    def apply(self, matrix: Matrix) -> Matrix:
        """The matrix in float32. It shares the input's arrays where it can."""
        csr = matrix.csr
        if len(self.scale) == 0:
            with np.errstate(over="ignore"):  # an infinite score is reported with its row
                return Matrix(Csr(csr.starts, csr.features, frozen(csr.values, np.float32)), *matrix[1:])
        values = np.empty(len(csr.features), np.float32)
        present = matrices.scale_values(csr, frozen(self.shift, np.float64), frozen(self.scale, np.float64), values)
        csr = Csr(csr.starts, csr.features, frozen(values))
        columns, fills = self._absent
        if absent := matrix.height * len(columns) - present:
            size = len(values) + absent
            filled = Csr(np.zeros(matrix.height + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.float32))
            matrices.fill_absent(csr, columns, fills, filled)
            return Matrix(Csr(*map(frozen, filled)), matrix.width, matrix.longest + len(columns))
        return Matrix(csr, *matrix[1:])


UNSCALED = Scaling(np.zeros(0), np.zeros(0))


def add_moments(matrix: Matrix, uses: np.ndarray, moments: np.ndarray) -> None:
    matrices.column_moments(
        matrix.csr._replace(values=frozen(all_values(matrix.csr))), frozen(uses, np.float64), moments
    )


def wanted_scaling(
    moments: np.ndarray, columns: np.ndarray, rows: float, shift_freely: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The shift and scale of these columns, given their `column_moments` over so many rows."""
    if not np.isfinite(moments).all():
        column = columns[np.argmin(np.isfinite(moments).all(axis=1))]
        raise ValueError(f"Column {column} of X has values too large to square. Take their logarithm.")
    anchor, count, gaps, squares, row_mass = moments.T
    share, mean = np.minimum(count / rows, 1), anchor + gaps / count
    variance = np.maximum(squares / count - (gaps / count) ** 2, 0)  # of the non-zeros alone
    spread = np.sqrt(share) * np.hypot(np.sqrt(variance), mean * np.sqrt(1 - share))  # zeros included

    # Only a mostly non-zero column can lie further from 0 than it is wide, so shifting keeps X sparse.
    shifted = (variance > 0) & (np.abs(share * mean) > spread * (1 if shift_freely else 6))
    size = np.where(shifted, spread, np.hypot(np.sqrt(variance), mean))
    # Small values that add up over a row, such as 1/n for a set of n, are small on purpose.
    small = np.where(shifted | (share > 0.9), size, np.maximum(size, row_mass / count)) < 0.25
    return share * mean * shifted, np.where(small | (size > 2), size, 1)
