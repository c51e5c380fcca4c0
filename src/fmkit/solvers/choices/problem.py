"""What a recommender's solver is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.design import Census, Design
from fmkit.features.matrix import Matrix, to_scipy
from fmkit.solvers.recipes import Recipe


@dataclass(frozen=True)
class Choices:
    """The model's features are those of the queries, then those of the items."""

    queries: Design
    items: Matrix
    chosen: Any  # a CSR array of queries × items, with positive float32 weights around 1
    owners: np.ndarray  # per query: queries with the same owner share their choices when negatives are drawn
    masks: np.ndarray  # see `Events`
    mask_of: np.ndarray
    # For a further batch:
    earlier: np.ndarray | int = 0  # per item, its choices in earlier batches
    spared: Any = None  # a sparse array of owners × items, of earlier choices, which are no negatives either
    repeated: np.ndarray | None = None  # the choices that a pass takes twice
    sampled: np.ndarray | bool = True  # per item, whether it is in the even sample that stands for the catalogue

    @cached_property
    def query_of_choice(self) -> np.ndarray:
        return np.repeat(np.arange(self.queries.n_rows, dtype=np.uint32), np.diff(self.chosen.indptr))

    @cached_property
    def chosen_by_item(self) -> Any:
        return self.chosen.T.tocsr()

    @cached_property
    def popularity(self) -> np.ndarray:
        return np.bincount(self.chosen.indices, minlength=self.items.height)

    @cached_property
    def can_be_negative(self) -> np.ndarray:
        """An item that nobody chose is no negative: it may be new."""
        return (self.popularity + self.earlier > 0) & self.sampled

    @cached_property
    def sides(self) -> tuple[list[Any], list[Any]]:
        """The feature matrices of the queries and of the items, each as a product, so that blocks are not expanded."""
        queries, items = self.queries, [to_scipy(self.items.csr, self.items.width)]
        if queries.rows.links.size == 0:
            return [queries.expanded()], items
        blocks = sp.eye_array(queries.n_features, dtype=np.float32), to_scipy(queries.rows.blocks, queries.n_features)
        return [queries.linked().expanded(), sp.vstack(blocks, "csr")], items

    def masses(self, negatives: float) -> tuple[np.ndarray, np.ndarray]:
        """Under the squared loss, a pair of a query and an item weighs the product of their masses."""
        queries, items = np.sqrt(np.diff(self.chosen.indptr)), self.can_be_negative * 1.0
        return queries, items * (negatives * self.chosen.sum() / queries.sum() / items.sum())

    def squared_penalties(self, recipe: Recipe) -> np.ndarray:
        """A feature's penalty follows the weight of the pairs that it is in."""
        masses, penalties = self.masses(recipe.negatives), []
        for side, matrices in enumerate(self.sides):
            weights = self.chosen.sum(axis=1 - side) + masses[side] * masses[1 - side].sum()
            for matrix in matrices:
                weights = weights @ matrix**2
            penalties.append(weights)
        return recipe.factors / (1 + recipe.negatives) * np.concatenate(penalties)

    def census(self, item_uses: np.ndarray) -> Census:
        """How often a pass meets each feature, if it meets each item so often."""
        census, items = self.queries.census(self.query_of_choice), self.sides[1][0]
        counts = np.ceil(item_uses @ (items != 0)).astype(np.uint32)
        norm = census.mean_square_norm + float(item_uses @ (items**2).sum(axis=1) / item_uses.sum())
        return Census(np.concatenate([census.counts, counts]), census.uses, norm)
