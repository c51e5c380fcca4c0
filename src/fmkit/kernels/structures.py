"""Which features interact: the forward and backward halves of a step. Everything else is shared.

`forward` returns a row's score without the bias and leaves in `memo[slot]` what `backward` needs.
`backward` returns one vector of ∂score/∂v_j, divided by x_j. A structure that sweeps can take also has `revise`
and `prefetch_memo`.
"""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import compiled_methods, inline
from fmkit.kernels.loops import steps
from fmkit.kernels.rows import LOOKAHEAD, Batch, span
from fmkit.kernels.special import f32
from fmkit.kernels.tables import Tables
from fmkit.kernels.vector import LANES, QUAD, Vector, lane_sum, load, prefetch, splat, store, transpose_quads

_QUARTERS = np.repeat(np.eye(QUAD, dtype=np.float32), QUAD, axis=1)  # per field of a band, 1 in its lanes


@inline
def linear_term(linear: np.ndarray, batch: Batch, p: int) -> float:
    """w_j x_j of the batch's p-th non-zero."""
    prefetch(linear, batch.features[p + LOOKAHEAD] * linear.shape[1])
    return linear[batch.features[p], 0] * batch.values[p]


@inline
def linear_terms(linear: np.ndarray, batch: Batch, start: int, stop: int) -> float:
    total = f32(0)
    for p in steps(start, stop):
        total += linear_term(linear, batch, p)
    return total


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

    def prefetch_memo(self, memo: np.ndarray, slot: int, lane: int) -> None:
        prefetch(memo, slot * memo.shape[1] + lane)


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
        return linear_terms(linear, batch, start, stop)


@compiled_methods
class HigherOrder(NamedTuple):
    """Degree d. A factor of order l adds e_l, the elementary symmetric polynomial of its terms t_j = v_j x_j."""

    width: int
    homes: np.ndarray  # per vector of factors, and one more: where in the memo its e_1 … e_{l−1} start

    def lanes(self) -> int:
        return self.width

    def forward(
        self, linear: np.ndarray, factors: np.ndarray, batch: Batch, start: int, stop: int, memo: np.ndarray, slot: int
    ) -> float:
        """Each non-zero takes e_m to e_m + t·e_{m−1} (Blondel et al., 2016)."""
        total = splat(0)
        for lane in steps(0, self.width, LANES):
            (home, end), first = span(self.homes, lane >> 4), splat(0)
            for at in steps(home, end, LANES):
                store(memo, slot, at, splat(0))
            for p in steps(start, stop):
                term, lower = factor_term(factors, batch, p, lane), first
                first += term
                for at in steps(home + LANES, end, LANES):
                    e = load(memo, slot, at)
                    store(memo, slot, at, e + term * lower)
                    lower = e
                total += term * lower
            store(memo, slot, home, first)
        return linear_terms(linear, batch, start, stop) + lane_sum(total)

    def backward(self, j: int, x: float, lane: int, v: Vector, memo: np.ndarray, slot: int) -> Vector:
        """∂e_l/∂t_j = d_{l−1}, where d_m = e_m − t_j·d_{m−1} is e_m without feature j."""
        (home, end), without = span(self.homes, lane >> 4), splat(1)
        for at in steps(home, end, LANES):
            without = load(memo, slot, at) - v * x * without
        return without

    def revise(self, x: float, lane: int, v: Vector, change: Vector, memo: np.ndarray, slot: int) -> Vector:
        (home, end), without = span(self.homes, lane >> 4), splat(1)
        for at in steps(home, end, LANES):
            e = load(memo, slot, at) + change * x * without
            store(memo, slot, at, e)
            without = e - v * x * without
        return without

    def prefetch_memo(self, memo: np.ndarray, slot: int, lane: int) -> None:
        home, end = span(self.homes, lane >> 4)
        for at in steps(home, end, LANES):
            prefetch(memo, slot * memo.shape[1] + at)


@compiled_methods
class FieldAware(NamedTuple):
    """Σ_{i<j} <v_{i,field(j)}, v_{j,field(i)}> x_i x_j (Juan et al., 2016).

    Fields come in bands of four, and a vector holds four factors for each field of one band.
    With Q[a, b] = Σ x_j v_{j,b} over the features of field a, the memo holds Q's transpose, then a flag for each band
    and a list of the row's bands.
    """

    width: int
    band: int  # floats
    fields: np.ndarray  # per feature

    def lanes(self) -> int:
        return self.width

    def forward(
        self, linear: np.ndarray, factors: np.ndarray, batch: Batch, start: int, stop: int, memo: np.ndarray, slot: int
    ) -> float:
        """½ Σ_{a,b} <Q[a, b], Q[b, a]> − ½ Σ_j |x_j v_{j,field(j)}|²"""
        width, band, present, pairs = self.width, self.band, 0, splat(0)
        flags = QUAD * (width // band) * width
        listed = memo[slot, flags + width // band :].view(np.uint32)
        for p in steps(start, stop):
            g = self.fields[batch.features[p]] >> 2
            if not memo[slot, flags + g]:
                memo[slot, flags + g], listed[present] = 1, g
                present += 1
                for at in range(QUAD * g * width, QUAD * (g + 1) * width, LANES):
                    store(memo, slot, at, splat(0))
        for first in steps(0, band, LANES):
            for p in steps(start, stop):
                a = self.fields[batch.features[p]]
                for n in steps(0, present):
                    lane = listed[n] * band + first
                    store(
                        memo,
                        slot,
                        a * width + lane,
                        load(memo, slot, a * width + lane) + factor_term(factors, batch, p, lane),
                    )
                own = load(factors, batch.features[p], (a >> 2) * band + first) * batch.values[p]
                pairs -= own * own * load(_QUARTERS, a & 3, 0) * 0.5
            for n in steps(0, present):
                for m in steps(0, n + 1):
                    here, there = (
                        QUAD * listed[n] * width + listed[m] * band,
                        QUAD * listed[m] * width + listed[n] * band,
                    )
                    pairs += _swap_blocks(memo, slot, here + first, there + first, width) * (0.5 if m == n else 1.0)
        for n in steps(0, present):
            memo[slot, flags + listed[n]] = 0
        return linear_terms(linear, batch, start, stop) + lane_sum(pairs)

    def backward(self, j: int, x: float, lane: int, v: Vector, memo: np.ndarray, slot: int) -> Vector:
        a = self.fields[j]
        others, is_own = load(memo, slot, a * self.width + lane), 0 <= lane - (a >> 2) * self.band < self.band
        return others - v * load(_QUARTERS, a & 3, 0) * (x * f32(is_own))


@inline
def _swap_blocks(memo: np.ndarray, slot: int, here: int, there: int, width: int) -> Vector:
    """Replace each of two blocks of 4 × 4 quads with the other's transpose. Returns the products of old and new."""
    a = (
        load(memo, slot, here),
        load(memo, slot, here + width),
        load(memo, slot, here + 2 * width),
        load(memo, slot, here + 3 * width),
    )
    b = (
        load(memo, slot, there),
        load(memo, slot, there + width),
        load(memo, slot, there + 2 * width),
        load(memo, slot, there + 3 * width),
    )
    new_a, new_b = transpose_quads(b), transpose_quads(a)
    for i in range(QUAD):
        store(memo, slot, here + i * width, new_a[i])
        store(memo, slot, there + i * width, new_b[i])
    return a[0] * new_a[0] + a[1] * new_a[1] + a[2] * new_a[2] + a[3] * new_a[3]


@compiled_methods
class TwoSided(NamedTuple):
    """<q_0, q_1>: each feature is on side 0 or 1, and only the sides interact. The memo holds q_1, then q_0."""

    width: int
    sides: np.ndarray  # per feature

    def lanes(self) -> int:
        return self.width

    def forward(
        self, linear: np.ndarray, factors: np.ndarray, batch: Batch, start: int, stop: int, memo: np.ndarray, slot: int
    ) -> float:
        pairs = splat(0)
        for lane in steps(0, self.width, LANES):
            first, second = splat(0), splat(0)
            for p in steps(start, stop):
                term, side = factor_term(factors, batch, p, lane), self.sides[batch.features[p]]
                first, second = first + term * (1 - side), second + term * side
            store(memo, slot, lane, second)
            store(memo, slot, self.width + lane, first)
            pairs += first * second
        return linear_terms(linear, batch, start, stop) + lane_sum(pairs)

    def backward(self, j: int, x: float, lane: int, v: Vector, memo: np.ndarray, slot: int) -> Vector:
        return load(memo, slot, self.sides[j] * self.width + lane)


@inline
def score_row(
    structure: Any, tables: Tables, head: int, batch: Batch, start: int, stop: int, memo: np.ndarray, slot: int
) -> float:
    """w0 + Σ_j w_j x_j + the interactions."""
    return (
        structure.forward(tables.linear[head], tables.factors[head], batch, start, stop, memo, slot)
        + tables.bias[head, 0]
    )
