"""A model after its features have been renumbered, as new ids require."""

from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.kernels.scoring import Fallbacks
from fmkit.kernels.tables import Tables
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters, require_room
from fmkit.model.structure import Structure

Spans = dict[Any, tuple[int, int]]  # for each part of an encoder, its first feature and the number in use


def _matched(old: Spans, new: Spans) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    return [(old[name], new[name]) for name in old if name in new]


def same_places(old: Spans, new: Spans) -> bool:
    return old.keys() == new.keys() and all(before[0] == after[0] for before, after in _matched(old, new))


def move(values: np.ndarray, target: np.ndarray, old: Spans, new: Spans) -> np.ndarray:
    """Copy each part's entries to their new places, along the first axis."""
    for (source, used), (first, wanted) in _matched(old, new):
        part = values[source : source + min(used, wanted)]
        target[first : first + len(part)] = part
    return target


def moved(model: Model, old: Spans, new: Spans, n_features: int, structure: Structure) -> Model:
    """A copy in the new layout, or a view if only its end is cut. Features that it did not have are zero."""
    before = model.parameters
    (bias, *tables), slots = before.tables, before.slots
    if before.heads == 1 and n_features < before.n_features and old == new:
        parameters = Parameters(structure, Tables(bias, *(table[:, :n_features] for table in tables)), slots)
    else:
        require_room(structure, before.heads, n_features, slots)
        parameters = Parameters.zeros(structure, before.heads, n_features, slots)
        parameters.tables.bias[:] = bias
        for table, target in zip(tables, parameters.tables[1:], strict=True):
            move(table.swapaxes(0, 1), target.swapaxes(0, 1), old, new)
    fallbacks = model.fallbacks
    if fallbacks:
        weights = np.zeros((*fallbacks.weights.shape[:2], n_features), np.float32)
        move(fallbacks.weights.T, weights.T, old, new)
        firsts = {before[0]: after[0] for before, after in _matched(old, new)}
        fallbacks = Fallbacks(np.array([firsts[each] for each in fallbacks.features.tolist()]), weights)
    counts = move(model.counts, np.zeros(n_features, np.uint32), old, new)
    return replace(model, parameters=parameters, counts=counts, fallbacks=fallbacks)


def start_as_unknown(model: Model, old: Spans, new: Spans) -> None:
    """In place: a new id starts with the weights of its part's first feature, which it scored as until now."""
    for (_, used), (first, wanted) in _matched(old, new):
        for table in model.parameters.slot()[1:] if wanted > used else ():
            table[:, first + used : first + wanted] = table[:, first : first + 1]
