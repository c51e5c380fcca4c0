"""The encoder for a model that xLearn trained with its instance normalisation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.arrays import ArrayEncoder
from fmkit.features.design import Design
from fmkit.features.matrix import check_matrix, to_scipy
from fmkit.features.relational import Relational


@dataclass(frozen=True)
class NormalisedEncoder(ArrayEncoder):
    """With r = 1/Σx², xLearn's linear terms see √r·x and its pairs see r^power·x.

    So each column is two features: the first half carries the weights, and the second half the factors.
    """

    power: float

    @property
    def n_columns(self) -> int:
        return self.n_features // 2

    def design(self, X: Any, name: str = "X", threads: int = 1) -> Design:
        """Columns that the model lacks add nothing, but count in Σx², as in xLearn."""
        matrix = check_matrix(X.expand() if isinstance(X, Relational) else X, name)
        X = to_scipy(matrix.csr, matrix.width).astype(np.float64)
        r = 1 / (X**2).sum(axis=1).clip(1e-300)
        X.resize(matrix.height, self.n_columns)
        return super().design(sp.hstack([sp.diags_array(r**power) @ X for power in (0.5, self.power)], "csr"), name)

    def following(self, X: Any, *history: Any) -> tuple[ArrayEncoder, Design, None]:
        return self, self.design(X), None

    def terms(self) -> tuple[list[str], np.ndarray]:
        names, columns = super().terms()
        return (names, columns) if self.groups is not None else (names[: self.n_columns], columns % self.n_columns)

    def state(self) -> dict[str, Any]:
        return super().state() | {"kind": "normalised", "power": self.power}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "NormalisedEncoder":
        return cls(**vars(ArrayEncoder.from_state(state)), power=float(state["power"]))
