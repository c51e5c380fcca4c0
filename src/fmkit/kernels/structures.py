"""Which features interact: the forward and backward halves of a step. Everything else is shared.

`forward` returns a row's score without the bias and leaves in `memo[slot]` what `backward` needs.
`backward` returns one vector of ∂score/∂v_j, divided by x_j.
"""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import compiled_methods, inline
from fmkit.kernels.loops import steps
from fmkit.kernels.rows import LOOKAHEAD, Batch
from fmkit.kernels.special import f32
from fmkit.kernels.tables import Tables
from fmkit.kernels.vector import LANES, Vector, lane_sum, load, prefetch, splat, store


@inline
def linear_term(linear: np.ndarray, batch: Batch, p: int) -> float:
    """w_j x_j of the batch's p-th non-zero."""
    prefetch(linear, batch.features[p + LOOKAHEAD] * linear.shape[1])
    return linear[batch.features[p], 0] * batch.values[p]


@inline
def factor_term(factors: np.ndarray, batch: Batch, p: int, lane: int) -> Vector:
    """One vector of v_j x_j of the batch's p-th non-zero."""
    prefetch(factors, batch.features[p + LOOKAHEAD] * factors.shape[1] + lane)
    return load(factors, batch.features[p], lane) * batch.values[p]


@compiled_methods
class Pairwise(NamedTuple):
    """The paper's degree-2 model."""

    width: int

    def lanes(self) -> int:
        return self.width

    def forward(
        self, linear: np.ndarray, factors: np.ndarray, batch: Batch, start: int, stop: int, memo: np.ndarray, slot: int
    ) -> float:
        """Σ_{i<j} <v_i, v_j> x_i x_j = Σ_j <x_j v_j, Σ_{i<j} x_i v_i>; memo[slot] = q = Σ_j x_j v_j.

        This form of the paper's identity costs the same and subtracts no large squares.
        """
        pairs, singles = splat(0), f32(0)
        for lane in steps(0, self.lanes(), LANES):
            q = splat(0)
            for p in steps(start, stop):
                if lane == 0:  # here, not in a loop of its own, so that the two sums wait side by side
                    singles += linear_term(linear, batch, p)
                term = factor_term(factors, batch, p, lane)
                pairs += term * q
                q += term
            store(memo, slot, lane, q)
        return singles + lane_sum(pairs)

    def backward(self, j: int, x: float, lane: int, v: Vector, memo: np.ndarray, slot: int) -> Vector:
        """∂score/∂v_j = x_j (q − x_j v_j)"""
        return load(memo, slot, lane) - v * x

    def revise(self, x: float, lane: int, v: Vector, change: Vector, memo: np.ndarray, slot: int) -> Vector:
        """Bring the memo up to date after v_j has moved by `change` to `v`; returns what `backward` would."""
        q = load(memo, slot, lane) + change * x
        store(memo, slot, lane, q)
        return q - v * x


class NarrowPairwise(Pairwise):
    """Ranks 1 to 16, where the loops over vectors compile away."""

    def lanes(self) -> int:
        return LANES


class Linear(Pairwise):
    """Rank 0: no interactions."""

    def lanes(self) -> int:
        return 0

    def forward(
        self, linear: np.ndarray, factors: np.ndarray, batch: Batch, start: int, stop: int, memo: np.ndarray, slot: int
    ) -> float:
        singles = f32(0)
        for p in steps(start, stop):
            singles += linear_term(linear, batch, p)
        return singles


@inline
def score_row(
    structure: Any, tables: Tables, head: int, batch: Batch, start: int, stop: int, memo: np.ndarray, slot: int
) -> float:
    """w0 + Σ_j w_j x_j + the interactions."""
    return (
        structure.forward(tables.linear[head], tables.factors[head], batch, start, stop, memo, slot)
        + tables.bias[head, 0]
    )
