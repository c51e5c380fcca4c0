"""Update rules. Each moves one weight or one vector of factors; its state lies `gap` columns further on."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import compiled_methods
from fmkit.kernels.special import clip, f32, if_less, magnitude, rsqrt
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

    def for_bias(self) -> "Sgd":
        return self

    def for_factors(self, linear: np.ndarray, row: int) -> "Sgd":
        return self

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

    def for_bias(self) -> "AdaGrad":
        return self

    def for_factors(self, linear: np.ndarray, row: int) -> "AdaGrad":
        return self

    def for_row(self, squares: np.ndarray, row: int, square: float) -> Sgd:
        """One step's rule where a whole row shares one A, which halves the memory that a step touches."""
        squares[row] += square
        return Sgd(self.rate * rsqrt(squares[row] + self.floor))


@compiled_methods
class Ftrl(NamedTuple):
    """FTRL-Proximal (McMahan et al., 2013). It keeps r = −z − θ/η in place of z, so that any θ can start with r = 0."""

    rate: np.float32
    floor: np.float32
    l1: np.float32
    evidence: np.float32  # the A that a feature's w needs before its factors leave zero

    def slots(self) -> int:
        return 2

    def prefetch_state(self, table: np.ndarray, position: int, gap: int) -> None:
        prefetch(table, position + gap)
        prefetch(table, position + 2 * gap)

    def update(self, table: np.ndarray, row: int, column: int, gap: int, theta: Any, gradient: Any) -> None:
        """A ← A + g², η = rate/√(A + floor), y = r + θ/η − g, r ← y clipped to ±l1, θ ← η·(y − r)"""
        squares = load_like(theta, table, row, column + gap) + gradient * gradient
        pull, root = load_like(theta, table, row, column + 2 * gap) - gradient, rsqrt(squares + self.floor)
        y = pull + theta * ((squares + self.floor) * root) * (f32(1) / self.rate)
        held = clip(y, -self.l1, self.l1)
        store(table, row, column + gap, squares)
        store(table, row, column + 2 * gap, held)
        store(table, row, column, if_less(magnitude(y), self.l1, 0.0, theta + (pull - held) * root * self.rate))

    def for_bias(self) -> AdaGrad:
        return AdaGrad(self.rate, self.floor)

    def for_factors(self, linear: np.ndarray, row: int) -> "Ftrl":
        """All or nothing. With an L1 penalty of their own, factors would stick at zero, which has no gradient."""
        waits = linear[row, 1] < self.evidence and linear[row, 3] >= 0
        return Ftrl(self.rate, self.floor, f32(3e38) if waits else f32(0), self.evidence)
