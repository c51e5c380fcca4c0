"""How parameters lie in memory for the kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.vector import LANES


class Tables(NamedTuple):
    """Float32 parameters of one or more FMs ("heads": the classes, or the draws of a posterior).

    A feature's optimiser state lies beside its weights, so one fetch brings both. A row of `factors` is `width`
    factors, zero-padded to whole vectors, then `width` values for each slot of state. A row of `linear` or
    `bias` is the weight, then one value per slot, then (while a stochastic solver trains) two penalties.
    """

    bias: np.ndarray  # heads × columns
    linear: np.ndarray  # heads × features × columns
    factors: np.ndarray  # heads × features × (width · (1 + slots))


def padded(rank: int) -> int:
    return -(-rank // LANES) * LANES


def aligned_zeros(*shape: int) -> np.ndarray:
    return _aligned(np.zeros, shape)


def aligned_empty(*shape: int) -> np.ndarray:
    return _aligned(np.empty, shape)


def _aligned(allocate: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array that starts on a pair of cache lines, which processors fetch together."""
    size = math.prod(shape)
    memory = allocate(size + 32, np.float32)
    skip = -memory.__array_interface__["data"][0] % 128 // 4
    return memory[skip : skip + size].reshape(shape)
