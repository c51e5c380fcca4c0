"""A ranking model's two sides. An item scores its bias plus the dot product of its vector and the query's."""

import numpy as np

from fmkit.kernels import catalogue
from fmkit.kernels.rows import Csr
from fmkit.kernels.tables import aligned_empty
from fmkit.kernels.threads import for_slices


def multiply(matrix: Csr, table: np.ndarray, threads: int, width: int | None = None) -> np.ndarray:
    """The sparse matrix times the first `width` columns of the table, a whole number of vectors."""
    rows, width = len(matrix.starts) - 1, table.shape[1] if width is None else width
    out, cost = aligned_empty(rows, width), (1 + len(matrix.features) / max(1, rows)) * width / 16
    for_slices(lambda part: catalogue.multiply(matrix, part.start, part.stop, table, out), rows, cost, threads)
    return out
