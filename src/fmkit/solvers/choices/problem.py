"""What a recommender's solver is given."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fmkit.features.design import Census, Design
from fmkit.features.matrix import Matrix, to_scipy


@dataclass(frozen=True)
class Choices:
    """The model's features are those of the queries, then those of the items."""

    queries: Design
    items: Matrix
    chosen: Any  # a CSR array of queries × items, with positive float32 weights around 1
    owners: np.ndarray  # per query: queries with the same owner share their choices when negatives are drawn
    masks: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # see `Events`
    mask_of: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    @cached_property
    def query_of_choice(self) -> np.ndarray:
        return np.repeat(np.arange(self.queries.n_rows, dtype=np.uint32), np.diff(self.chosen.indptr))

    @cached_property
    def popularity(self) -> np.ndarray:
        return np.bincount(self.chosen.indices, minlength=self.items.height)

    def census(self, item_uses: np.ndarray) -> Census:
        """How often a pass meets each feature, if it meets each item so often."""
        census, items = self.queries.census(self.query_of_choice), to_scipy(self.items.csr, self.items.width)
        counts = np.ceil(item_uses @ (items != 0)).astype(np.uint32)
        norm = census.mean_square_norm + float(item_uses @ (items**2).sum(axis=1) / item_uses.sum())
        return Census(np.concatenate([census.counts, counts]), census.uses, norm)
