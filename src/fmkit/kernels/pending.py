"""Gradients summed over several rows, so that a feature which they share gets one update."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import inline
from fmkit.kernels.loops import steps
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.vector import LANES, load, splat, store


class Pending(NamedTuple):
    places: np.ndarray  # a hash table of 2^n places: 1 + an entry's number, or 0
    entries: np.ndarray  # per entry: its feature, its place, and how often it occurred
    linear: np.ndarray  # per entry
    factors: np.ndarray  # per entry


def new_pending(entries: int, width: int) -> Pending:
    places = np.zeros(16 << entries.bit_length(), np.uint32)
    return Pending(places, np.zeros((entries, 3), np.uint32), aligned_zeros(entries), aligned_zeros(entries, width))


@inline
def add_gradient(
    structure: Any,
    factors: np.ndarray,
    j: int,
    x: float,
    memo: np.ndarray,
    slot: int,
    g: float,
    pending: Pending,
    count: int,
) -> int:
    """Add g·∂score/∂(w_j, v_j) to the `count` entries so far; returns the new count."""
    places, entries, mask = pending.places, pending.entries, len(pending.places) - 1
    place = (np.int64(j) * 40503 >> 4) & mask
    while places[place] and entries[places[place] - 1, 0] != j:
        place = (place + 1) & mask
    fresh = places[place] == 0
    if fresh:
        entries[count, 0], entries[count, 1], entries[count, 2], pending.linear[count] = j, place, 0, 0
        count += 1
        places[place] = count
    k = (places[place] - 1) & 0x7FFFFFFF
    entries[k, 2] += 1
    pending.linear[k] += g * x
    for lane in steps(0, structure.lanes(), LANES):
        gradient = structure.backward(j, x, lane, load(factors, j, lane), memo, slot) * (g * x)
        store(pending.factors, k, lane, gradient + (splat(0) if fresh else load(pending.factors, k, lane)))
    return count


@inline
def apply_pending(rule: Any, linear: np.ndarray, factors: np.ndarray, pending: Pending, count: int) -> None:
    """One update of each entry's feature along its gradient + λθ, λ being its penalty per occurrence."""
    width, penalties = pending.factors.shape[1], 1 + rule.slots()
    for k in steps(0, count):
        j, times = pending.entries[k, 0], np.float32(pending.entries[k, 2])
        pending.places[pending.entries[k, 1]] = 0
        w, factor_penalty = linear[j, 0], times * linear[j, penalties + 1]
        rule.update(linear, j, 0, 1, w, pending.linear[k] + times * linear[j, penalties] * w)
        step = rule.for_factors(linear, j)
        for lane in steps(0, width, LANES):
            v = load(factors, j, lane)
            step.update(factors, j, lane, width, v, load(pending.factors, k, lane) + v * factor_penalty)
