"""A design matrix with repeated parts, given without repeating them (Rendle, 2013)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.matrix import Matrix, check_matrix


class Relational:
    """The matrix `hstack([main, block_1[index_1], block_2[index_2], …])`, which is never built.

    Pass it wherever X goes. `main` may be None. Each block is a sparse or dense matrix, and its index gives
    the block's row for each row of the data.
    """

    ndim = 2

    def __init__(self, main: Any, blocks: Iterable[tuple[Any, Any]]) -> None:
        pairs = [(block, np.asarray(index)) for block, index in blocks]
        if main is None and not pairs:
            raise ValueError("Relational needs a main matrix or at least one (block, index) pair.")
        self.main = sp.csr_array((len(pairs[0][1]), 0)) if main is None else main
        self.blocks = pairs

    @property
    def shape(self) -> tuple[int, int]:
        rows, width = np.shape(self.main)
        return rows, width + sum(np.shape(block)[1] for block, _ in self.blocks)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "Relational":
        """Some of the rows, over the same blocks. This is what scikit-learn's splitters call."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        main = sp.csr_array(self.main) if sp.issparse(self.main) else np.asarray(self.main)
        return Relational(main[rows], [(block, index[rows]) for block, index in self.blocks])

    def expand(self) -> Any:
        """The whole matrix, as a CSR array."""
        parts = [sp.csr_array(self.main), *(sp.csr_array(block)[index] for block, index in self.blocks)]
        return sp.hstack(parts, format="csr")


def check_parts(X: Any, name: str = "X") -> tuple[list[Matrix], list[np.ndarray]]:
    """The checked main matrix and blocks of any X, and each block's row index."""
    if not isinstance(X, Relational):
        return [check_matrix(X, name)], []
    parts = [check_matrix(X.main, f"{name}'s main matrix")]
    for number, (block, index) in enumerate(X.blocks):
        place = f"block {number} of {name}"
        parts.append(check_matrix(block, place))
        if index.shape != (parts[0].height,) or (len(index) and index.dtype.kind not in "iu"):
            raise ValueError(
                f"The index of {place} must hold one integer for each of the {parts[0].height} rows, "
                f"not {index.dtype} of shape {index.shape}."
            )
        outside = (index < 0) | (index >= parts[-1].height)
        if outside.any():
            row = int(np.argmax(outside))
            raise ValueError(
                f"The index of {place} is {index[row]} in row {row}, but the block has {parts[-1].height} rows. "
                "Number them from 0; a row without attributes can point to an empty row of the block."
            )
    return parts, [index for _, index in X.blocks]
