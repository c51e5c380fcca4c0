"""Update rules. Each moves one weight or one vector of factors; its state lies `gap` columns further on."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import compiled_methods
from fmkit.kernels.special import rsqrt
from fmkit.kernels.vector import load_like, prefetch, store


@compiled_methods
class Sgd(NamedTuple):
    rate: np.float32

    def slots(self) -> int:
        return 0

    def prefetch_state(self, table: np.ndarray, position: int, gap: int) -> None:
        pass

    def update(self, table: np.ndarray, row: int, column: int, gap: int, theta: Any, gradient: Any) -> None:
        """θ ← θ − η·g"""
        store(table, row, column, theta - self.rate * gradient)

    def for_row(self, squares: np.ndarray, row: int, square: float) -> "Sgd":
        return self


@compiled_methods
class AdaGrad(NamedTuple):
    rate: np.float32
    floor: np.float32

    def slots(self) -> int:
        return 1

    def prefetch_state(self, table: np.ndarray, position: int, gap: int) -> None:
        prefetch(table, position + gap)

    def update(self, table: np.ndarray, row: int, column: int, gap: int, theta: Any, gradient: Any) -> None:
        """A ← A + g², θ ← θ − η·g/√(A + floor)"""
        squares = load_like(theta, table, row, column + gap) + gradient * gradient
        store(table, row, column + gap, squares)
        store(table, row, column, theta - self.rate * gradient * rsqrt(squares + self.floor))

    def for_row(self, squares: np.ndarray, row: int, square: float) -> Sgd:
        """One step's rule where a whole row shares one A, which halves the memory that a step touches."""
        squares[row] += square
        return Sgd(self.rate * rsqrt(squares[row] + self.floor))
