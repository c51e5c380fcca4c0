"""The one form in which solvers and models see data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fmkit.features.matrix import Matrix, all_values, to_scipy
from fmkit.kernels.matrices import count_features
from fmkit.kernels.rows import NO_VALUES, Batch, Csr, Rows, frozen, gather, new_batch

_NO_BLOCKS = Csr(frozen(np.zeros(1, np.int64)), frozen(np.zeros(0, np.uint32)), NO_VALUES)


class Census(NamedTuple):
    """What a set of rows holds."""

    counts: np.ndarray  # per feature, the rows that have it
    uses: np.ndarray  # per block row, the rows that point to it
    mean_square_norm: float  # of a row


@dataclass(frozen=True)
class Design:
    """Checked float32 rows over `n_features` features.

    `groups` numbers the features that are alike in size. The fields of a field-aware model are a separate notion,
    and belong to its structure.
    """

    rows: Rows
    n_features: int
    longest: int  # no expanded row has more non-zeros
    block_edges: tuple[int, ...] = (0,)  # relation b owns the stacked rows block_edges[b] to block_edges[b + 1]
    groups: np.ndarray | None = None
    unknowns: tuple[tuple[int, ...], ...] = ()  # a column's unknown id, then the relations that hold its histories
    from_rows: Callable[[np.ndarray], "Design"] | None = None  # rebuilds features that derive from other rows

    @classmethod
    def assemble(cls, parts: list[Matrix], indexes: list[np.ndarray], groups: np.ndarray | None = None) -> "Design":
        """From a float32 main matrix and blocks, whose columns are numbered one part after the other."""
        main, *blocks = parts
        links = np.empty((main.height, len(blocks)), np.uint32)
        if not blocks:
            return cls(Rows(main.csr, _NO_BLOCKS, frozen(links)), main.width, main.longest, groups=groups)
        edges = np.cumsum([0, *(block.height for block in blocks)])
        offsets = np.cumsum([part.width for part in parts])
        for b, index in enumerate(indexes):
            links[:, b] = index + edges[b]
        lengths = np.concatenate([[0], *(np.diff(block.csr.starts) for block in blocks)])
        stack = Csr(
            frozen(np.cumsum(lengths), np.int64),
            frozen(np.concatenate([block.csr.features + np.uint32(offsets[b]) for b, block in enumerate(blocks)])),
            frozen(np.concatenate([all_values(block.csr) for block in blocks])),
        )
        longest = sum(part.longest for part in parts)
        return cls(Rows(main.csr, stack, frozen(links)), int(offsets[-1]), longest, tuple(edges.tolist()), groups)

    @property
    def n_rows(self) -> int:
        return len(self.rows.links)

    @property
    def stored(self) -> int:
        """The non-zeros held in memory, a link counting as one."""
        return len(self.rows.main.features) + len(self.rows.blocks.features) + self.rows.links.size

    @property
    def mean_length(self) -> float:
        """Non-zeros per expanded row."""
        entries, links, starts = len(self.rows.main.features), self.rows.links, self.rows.blocks.starts
        if links.size:
            entries += int((starts[links + 1] - starts[links]).sum())
        return entries / max(1, self.n_rows)

    def all_rows(self) -> np.ndarray:
        return np.arange(self.n_rows, dtype=np.uint32)

    def batch(self, rows: int, entries: int) -> Batch:
        """Scratch space for `rows` rows or about `entries` non-zeros, and always for the longest row."""
        return new_batch(rows, max(self.longest, min(entries, rows * self.longest)))

    def gathered(self, order: np.ndarray | None = None) -> Batch:
        """The rows in `order`, or all rows, written out in one batch."""
        order = self.all_rows() if order is None else order
        main, blocks, links = self.rows.main.starts, self.rows.blocks.starts, self.rows.links[order]
        entries = int((main[order + 1] - main[order]).sum() + (blocks[links + 1] - blocks[links]).sum())
        if entries >= 2**32 - 256:
            raise MemoryError(f"{entries:,} non-zeros are too many to sweep. Use solver='adagrad'.")
        batch = new_batch(len(order), entries)
        gather(self.rows, frozen(order), batch)
        return batch

    def take(self, rows: np.ndarray) -> "Design":
        """Some of the rows, over the same blocks."""
        main, rows = self.rows.main, frozen(rows, np.uint32)
        batch = new_batch(len(rows), int((main.starts[rows + 1] - main.starts[rows]).sum()))
        gather(Rows(main, _NO_BLOCKS, frozen(self.rows.links[:, :0])), rows, batch)
        main = _as_csr(batch, valued=len(main.values) > 0)
        return replace(self, rows=Rows(main, self.rows.blocks, frozen(self.rows.links[rows])), from_rows=None)

    def compacted(self) -> tuple["Design", np.ndarray]:
        """Over just the features and block rows that its rows have; and those features."""
        (main, _, links), census = self.rows, self.census(self.all_rows())
        features, numbers = self.features_in(self.all_rows(), census), np.empty(self.n_features, np.uint32)
        numbers[features] = np.arange(len(features))
        used, places = np.unique(links, return_inverse=True)
        parts = main, _as_csr(self.block_rows().gathered(used), valued=True)
        main, blocks = (each._replace(features=frozen(numbers[each.features])) for each in parts)
        rows = Rows(main, blocks, frozen(places.reshape(links.shape), np.uint32))
        return Design(rows, len(features), self.longest, tuple(used.searchsorted(self.block_edges).tolist())), features

    def expanded(self) -> Any:
        """As a SciPy CSR array."""
        return to_scipy((self.flattened() if self.rows.links.size else self).rows.main, self.n_features)

    def flattened(self) -> "Design":
        """With the blocks written out in each row."""
        main = _as_csr(self.gathered(), valued=True)
        return replace(self, rows=Rows(main, _NO_BLOCKS, frozen(self.rows.links[:, :0])), block_edges=(0,))

    def block_rows(self) -> "Design":
        """The stacked blocks as a design of their own."""
        links = frozen(np.zeros((self.block_edges[-1], 0), np.uint32))
        return Design(Rows(self.rows.blocks, _NO_BLOCKS, links), self.n_features, self.longest)

    def linked(self) -> "Design":
        """The design with each block row b replaced by one pseudo-feature, n_features + b.

        Give that feature the block row's own score as its weight and its q as factors, and all scores stay the same.
        """
        count = self.block_edges[-1]
        pseudo = Csr(
            frozen(np.arange(count + 1), np.int64), frozen(self.n_features + np.arange(count), np.uint32), NO_VALUES
        )
        return Design(
            self.rows._replace(blocks=pseudo), self.n_features + count, self.longest + self.rows.links.shape[1]
        )

    def census(self, order: np.ndarray) -> Census:
        counts, uses = np.zeros(self.n_features, np.uint32), np.zeros(self.block_edges[-1], np.uint32)
        return Census(counts, uses, max(count_features(self.rows, order, uses, counts) / len(order), 0.01))

    def features_in(self, sample_rows: np.ndarray, census: Census) -> np.ndarray:
        """Those that the census of these rows counted, at a cost that follows the rows if they are few."""
        if 64 * len(sample_rows) * self.longest > self.n_features:
            return np.flatnonzero(census.counts > 0)
        batch = self.gathered(sample_rows)
        return np.unique(batch.features[: batch.starts[-1]]).astype(np.int64)


def _as_csr(batch: Batch, valued: bool) -> Csr:
    """Without the batch's spare room, and without its values if they are all 1."""
    count = batch.starts[-1]
    return Csr(frozen(batch.starts, np.int64), frozen(batch.features[:count]), frozen(batch.values[: count * valued]))
