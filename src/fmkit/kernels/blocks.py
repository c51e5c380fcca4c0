"""The sweep over a relation block (Rendle, 2013), at a cost that follows the block's size.

A block row b acts on the data like one feature with vector q_b and weight y_b. For 16 factors at a time, the rows
that use b are reduced to their weight n, the mean c of q, the centred S = Σ qqᵀ, E = Σe and F = Σe·(q − c).
Those give the exact likelihood of any change to b, so the block's features are updated without the rows.
"""

from typing import NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.conditional import BATCH, STEP, System, add_outer_products, clear
from fmkit.kernels.loops import steps
from fmkit.kernels.rows import span
from fmkit.kernels.special import f32
from fmkit.kernels.sweep import Caches, Columns, Prior, solve_feature
from fmkit.kernels.vector import LANES, lane_sum, load, prefetch, splat, store

# The rows of a block row's state: c, F, Δq_b since the summary, and scalars: n, √n, E, and E as it was at first.
CENTRE, SLOPE, MOVE, SCALARS, STATE_ROWS = range(5)
_N, _ROOT, _E, _FIRST_E = range(4)


class Relation(NamedTuple):
    users: Columns  # a column per block row in use: the training rows that point to it
    features: Columns  # a column per feature of the block; `rows` counts the block rows in use
    spreads: np.ndarray  # S per block row in use
    states: np.ndarray


@kernel
def summarise(
    relation: Relation, first: int, stop: int, lane: int, factors: np.ndarray, caches: Caches, h: np.ndarray
) -> None:
    """The summaries of block rows [first, stop) for the factors from `lane`, or for w alone if there are none."""
    users, sums, weighted = relation.users, caches.sums, len(caches.root_weights) > 0
    for b in steps(first, stop):
        spread, state = relation.spreads[b], relation.states[b]
        clear(spread)
        start, end = span(users.starts, b)
        # Measured from the first row's q, the sums lose nothing when they are centred.
        anchor = load(sums, users.rows[start], lane) if factors.shape[1] else splat(0)
        n, total, mean, slope = 0.0, 0.0, splat(0), splat(0)
        for batch in steps(start, end, BATCH):
            count = min(BATCH, end - batch)
            for k in steps(0, count):
                i, ahead = users.rows[batch + k], users.rows[batch + k + BATCH]
                prefetch(sums, ahead * sums.shape[1] + lane)
                prefetch(caches.residuals, ahead)
                root = caches.root_weights[i] if weighted else f32(1)
                r = (load(sums, i, lane) - anchor) * root if factors.shape[1] else splat(0)
                store(h, k, 0, r)
                n, total = n + root * root, total + root * root * caches.residuals[i]
                mean, slope = mean + r * root, slope + r * (root * caches.residuals[i])
            for row in steps(0, LANES, 8):
                add_outer_products(h, count, row, 0, spread)
        mean /= n
        store(state, CENTRE, 0, mean)
        for f in steps(0, LANES):
            store(spread, f, 0, load(spread, f, 0) - mean * (state[CENTRE, f] * n))
        store(state, CENTRE, 0, mean + anchor)
        store(state, SLOPE, 0, slope - mean * total)
        store(state, MOVE, 0, splat(0))
        state[SCALARS, _N], state[SCALARS, _ROOT] = n, np.sqrt(n)
        state[SCALARS, _E] = state[SCALARS, _FIRST_E] = total


@inline
def _add_spreads(relation: Relation, start: int, stop: int, row: int, gram: np.ndarray) -> None:
    """Eight rows of Σ x²·S, held in registers, and their share of −Σ x·S·Δq_b."""
    columns, spreads, states = relation.features, relation.spreads, relation.states
    a0 = a1 = a2 = a3 = a4 = a5 = a6 = a7 = pull = splat(0)
    for p in steps(start, stop):
        b, x, ahead = columns.rows[p], columns.values[p], (columns.rows[p + 6] * LANES + row) * LANES
        for i in range(8):
            prefetch(spreads, ahead + i * LANES)
        s, move, square = spreads[b], states[b, MOVE], x * x
        s0, s1, s2, s3 = load(s, row, 0), load(s, row + 1, 0), load(s, row + 2, 0), load(s, row + 3, 0)
        s4, s5, s6, s7 = load(s, row + 4, 0), load(s, row + 5, 0), load(s, row + 6, 0), load(s, row + 7, 0)
        a0, a1, a2, a3 = a0 + s0 * square, a1 + s1 * square, a2 + s2 * square, a3 + s3 * square
        a4, a5, a6, a7 = a4 + s4 * square, a5 + s5 * square, a6 + s6 * square, a7 + s7 * square
        low = s0 * move[row] + s1 * move[row + 1] + s2 * move[row + 2] + s3 * move[row + 3]
        pull += (low + s4 * move[row + 4] + s5 * move[row + 5] + s6 * move[row + 6] + s7 * move[row + 7]) * x
    for i, total in enumerate((a0, a1, a2, a3, a4, a5, a6, a7)):
        store(gram, row + i, 0, load(gram, row + i, 0) + total)
    store(gram, LANES + 1, 0, load(gram, LANES + 1, 0) - pull)


@kernel
def sweep_block(
    relation: Relation,
    first: int,
    last: int,
    lane: int,
    linear: np.ndarray,
    factors: np.ndarray,
    prior: Prior,
    system: System,
) -> None:
    """Update w and 16 factors of the block's features [first, last). With a = c + Δq_b − x·v for each entry (b, x):

    Σhhᵀ = Σ x²·(n·(a, 1)(a, 1)ᵀ + S) and Σh·e = Σ x·((a, 1)·E + F − S·Δq_b). A change takes n·x·(a·Δv + Δw) from E.
    """
    columns, states, gram, width = relation.features, relation.states, system.gram, len(system.gram) - 2
    for c in steps(first, last):
        j, (start, stop) = columns.features[c], span(columns.starts, c)
        clear(gram)
        v, with_w, slope, own, cross = load(factors, j, lane) if width else splat(0), splat(0), splat(0), f32(0), f32(0)
        for batch in steps(start, stop, BATCH):
            count = min(BATCH, stop - batch)
            for k in steps(0, count):
                state, x = states[columns.rows[batch + k]], columns.values[batch + k]
                for row in range(STATE_ROWS):
                    prefetch(states, (columns.rows[batch + k + 8] * STATE_ROWS + row) * LANES)
                a, root, e = (
                    load(state, CENTRE, 0) + load(state, MOVE, 0) - v * x,
                    x * state[SCALARS, _ROOT],
                    state[SCALARS, _E],
                )
                store(system.regressors, k, 0, a * root)
                with_w, slope = with_w + a * (root * root), slope + (a * e + load(state, SLOPE, 0)) * x
                own, cross = own + root * root, cross + x * e
            for row in steps(0, width, 8):
                add_outer_products(system.regressors, count, row, 0, gram)
        if width:
            store(gram, width, 0, with_w)
            store(gram, width + 1, 0, slope)
        gram[width, width], gram[width + 1, width] = own, cross
        for row in steps(0, width, 8):
            _add_spreads(relation, start, stop, row, gram)
        solve_feature(j, 0, False, lane, linear, factors, prior, system)

        change, shift = load(system.vectors, STEP, 0) if width else splat(0), system.vectors[STEP, width]
        for p in steps(start, stop):
            state, x = states[columns.rows[p]], columns.values[p]
            a = load(state, CENTRE, 0) + load(state, MOVE, 0) - v * x
            state[SCALARS, _E] -= state[SCALARS, _N] * x * (lane_sum(a * change) + shift)
            store(state, MOVE, 0, load(state, MOVE, 0) + change * x)


@kernel
def spread_changes(relation: Relation, first: int, stop: int, lane: int, factors: np.ndarray, caches: Caches) -> None:
    """Pass each block row's change on to its rows: q += Δq_b and e += ΔE/n − (q − c)·Δq_b."""
    users, sums = relation.users, caches.sums
    for b in steps(first, stop):
        state = relation.states[b]
        move, centre = load(state, MOVE, 0), load(state, CENTRE, 0)
        shift = (state[SCALARS, _E] - state[SCALARS, _FIRST_E]) / state[SCALARS, _N]
        start, end = span(users.starts, b)
        for p in steps(start, end):
            i, ahead = users.rows[p], users.rows[p + BATCH]
            prefetch(sums, ahead * sums.shape[1] + lane)
            prefetch(caches.residuals, ahead)
            caches.residuals[i] += shift
            if factors.shape[1]:
                q = load(sums, i, lane)
                caches.residuals[i] -= lane_sum((q - centre) * move)
                store(sums, i, lane, q + move)
