"""A task queue that threads share without leaving compiled code.

Tasks are claimed in order, and each waits until a given number of tasks are done. Any one thread can finish the
whole queue, so a helper that starts late or never does no harm.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from fmkit.kernels.compilation import inline
from fmkit.kernels.vector import address

CLAIMED, DONE, QUEUE_SIZE = 0, 16, 32  # the two counters lie in different cache lines
_SPINS = 2_000_000


@intrinsic
def increment(typing: Any, counters: Any, index: Any) -> Any:
    """Add 1 atomically; returns the old value."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", address(context, builder, sig.args, args), args[1].type(1), "acq_rel")

    return types.int64(counters, types.int64), generate


@intrinsic
def _read(typing: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load_atomic(address(context, builder, sig.args, args), "acquire", 8)

    return types.int64(counters, types.int64), generate


@inline
def await_done(queue: np.ndarray, count: int) -> bool:
    """Spin for about a millisecond. False means that the caller should give up its core and come back."""
    spins = 0
    while _read(queue, DONE) < count and spins < _SPINS:
        spins += 1
    return spins < _SPINS
