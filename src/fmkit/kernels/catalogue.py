"""The pieces of a squared loss over all query–item pairs. Tables are float32, with rows of whole vectors."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.conditional import BATCH, add_outer_products
from fmkit.kernels.loops import steps
from fmkit.kernels.rows import Csr, span, value_at
from fmkit.kernels.special import f32
from fmkit.kernels.vector import LANES, Vector, lane_sum, load, prefetch, splat, store


@inline
def _fetch_row(table: np.ndarray, matrix: Csr, p: int) -> None:
    row = matrix.features[min(p, len(matrix.features) - 1)] * table.shape[1]
    for lane in steps(0, table.shape[1], LANES):
        prefetch(table, row + lane)


@kernel
def multiply(matrix: Csr, first: int, stop: int, table: np.ndarray, out: np.ndarray) -> None:
    """out = matrix·table in rows [first, stop)."""
    for r in steps(first, stop):
        start, end = span(matrix.starts, r)
        for lane in steps(0, out.shape[1], LANES):
            total = splat(0)
            for p in steps(start, end):
                total += load(table, matrix.features[p], lane) * value_at(matrix, p)
            store(out, r, lane, total)


@kernel
def add_gram(table: np.ndarray, scales: np.ndarray, first: int, stop: int, h: np.ndarray, gram: np.ndarray) -> None:
    """gram += Σ scale²·row·rowᵀ over rows [first, stop), in the blocks on and above the diagonal."""
    for start in steps(first, stop, BATCH):
        count = min(BATCH, stop - start)
        for k in steps(0, count):
            for lane in steps(0, table.shape[1], LANES):
                store(h, k, lane, load(table, start + k, lane) * scales[start + k])
        for lane in steps(0, table.shape[1], LANES):
            for row in steps(0, lane + LANES, 8):
                add_outer_products(h, count, row, lane, gram)


@kernel
def rotate(table: np.ndarray, first: int, stop: int, rotation: np.ndarray, out: np.ndarray) -> None:
    """out = table·rotation in rows [first, stop), four at a time."""
    for r in steps(first, stop, 4):
        r1, r2, r3 = min(r + 1, stop - 1), min(r + 2, stop - 1), min(r + 3, stop - 1)
        for lane in steps(0, table.shape[1], LANES):
            a0 = a1 = a2 = a3 = splat(0)
            for f in steps(0, table.shape[1]):
                v = load(rotation, f, lane)
                a0, a1, a2, a3 = (
                    a0 + v * table[r, f],
                    a1 + v * table[r1, f],
                    a2 + v * table[r2, f],
                    a3 + v * table[r3, f],
                )
            store(out, r, lane, a0)
            store(out, r1, lane, a1)
            store(out, r2, lane, a2)
            store(out, r3, lane, a3)


@kernel
def data_gradient(
    observed: Csr,
    first: int,
    stop: int,
    own: np.ndarray,
    other: np.ndarray,
    target: Any,
    spectrum: np.ndarray,
    masses: np.ndarray,
    out: np.ndarray,
    diagonal: np.ndarray,
) -> float:
    """out_r = mass_r·spectrum∘u_r + Σ_observed c·(<u_r, h> − target)·h, and the Hessian's diagonal, unless empty.

    `spectrum` is the other side's Gram matrix, which has been made diagonal.
    Returns the loss: Σ mass·<u, spectrum∘u> + Σ c·(<u, h> − target)².
    """
    width, loss, items, weights = own.shape[1], 0.0, observed.features, observed.values
    for r in steps(first, stop):
        (start, end), everything, errors = span(observed.starts, r), splat(0), f32(0)
        for lane in steps(0, width, LANES):
            curvature, u = load(spectrum, 0, lane) * masses[r], load(own, r, lane)
            everything += curvature * u * u
            if len(out):
                store(out, r, lane, curvature * u)
            if len(diagonal):
                store(diagonal, r, lane, curvature)
        for p in steps(start, end, 4):  # four at a time, whose sums do not wait for each other
            for ahead in steps(p + 12, p + 16 if other.size > 1 << 19 else p):
                _fetch_row(other, observed, ahead)
            p1, p2, p3 = min(p + 1, end - 1), min(p + 2, end - 1), min(p + 3, end - 1)
            i0, i1, i2, i3 = items[p], items[p1], items[p2], items[p3]
            c0, c1, c2, c3 = (
                weights[p],
                weights[p1] * f32(p1 - p),
                weights[p2] * f32(p2 - p1),
                weights[p3] * f32(p3 - p2),
            )
            d0 = d1 = d2 = d3 = splat(0)
            for lane in steps(0, width, LANES):
                u = load(own, r, lane)
                d0, d1 = d0 + u * load(other, i0, lane), d1 + u * load(other, i1, lane)
                d2, d3 = d2 + u * load(other, i2, lane), d3 + u * load(other, i3, lane)
            e0, e1, e2, e3 = lane_sum(d0) - target, lane_sum(d1) - target, lane_sum(d2) - target, lane_sum(d3) - target
            g0, g1, g2, g3 = c0 * e0, c1 * e1, c2 * e2, c3 * e3
            errors += g0 * e0 + g1 * e1 + g2 * e2 + g3 * e3
            for lane in steps(0, width if len(out) else 0, LANES):
                h0, h1, h2, h3 = (
                    load(other, i0, lane),
                    load(other, i1, lane),
                    load(other, i2, lane),
                    load(other, i3, lane),
                )
                store(out, r, lane, load(out, r, lane) + (h0 * g0 + h1 * g1 + h2 * g2 + h3 * g3))
                if len(diagonal):
                    squares = h0 * h0 * c0 + h1 * h1 * c1 + h2 * h2 * c2 + h3 * h3 * c3
                    store(diagonal, r, lane, load(diagonal, r, lane) + squares)
        loss += errors + lane_sum(everything)
    return loss


class Search(NamedTuple):
    """Conjugate gradients on a table of factors, whose row j has the penalty λ_j·‖v_j‖²."""

    table: np.ndarray
    penalties: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray  # of the Hessian, without the penalties
    direction: np.ndarray


@inline
def _preconditioned(search: Search, j: int, lane: int, gradient: Vector) -> Vector:
    return gradient / (load(search.diagonal, j, lane) + (search.penalties[j] + f32(1e-12)))


@kernel
def take_step(first: int, stop: int, search: Search, step: Any, change: np.ndarray) -> float:
    """v ← v − step·d, and g ← g − step·(change + λd) unless `change` is empty. With step 0, g ← g + λv instead.

    Returns Σ g²/(diagonal + λ).
    """
    size = 0.0
    for j in steps(first, stop):
        total, penalty = splat(0), search.penalties[j]
        for lane in steps(0, search.table.shape[1], LANES):
            v, g = load(search.table, j, lane), load(search.gradient, j, lane)
            if step:
                d = load(search.direction, j, lane)
                store(search.table, j, lane, v - d * step)
                if len(change):
                    g -= (load(change, j, lane) + d * penalty) * step
            else:
                g += v * penalty
            store(search.gradient, j, lane, g)
            total += g * _preconditioned(search, j, lane, g)
        size += lane_sum(total)
    return size


@kernel
def turn(first: int, stop: int, search: Search, share: Any) -> float:
    """d ← g/(diagonal + λ) + share·d. Returns Σ λd², the penalties' curvature along it."""
    curvature = 0.0
    for j in steps(first, stop):
        total = splat(0)
        for lane in steps(0, search.table.shape[1], LANES):
            d = _preconditioned(search, j, lane, load(search.gradient, j, lane))
            if share:
                d += load(search.direction, j, lane) * share
            store(search.direction, j, lane, d)
            total += d * d
        curvature += search.penalties[j] * lane_sum(total)
    return curvature
