"""The rows of libFM's binary matrices: a count, then that many pairs of an index and a value."""

from typing import Any

import numpy as np

from fmkit.kernels.compilation import kernel


@kernel
def find_rows(words: np.ndarray, starts: np.ndarray) -> int:
    """Fill `starts` with the running number of entries. Returns the first row that overruns the words, or −1."""
    at: Any = 0
    for row in range(len(starts) - 1):
        if at >= len(words) or at + 1 + 2 * np.int64(words[at]) > len(words):
            return row
        starts[row + 1] = starts[row] + words[at]
        at += 1 + 2 * np.int64(words[at])
    return -1
