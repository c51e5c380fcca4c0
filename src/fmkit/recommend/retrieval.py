"""Exact top-k over item vectors, in memory that does not grow with queries × items."""

from functools import cached_property
from typing import Any

import numpy as np

from fmkit.kernels import retrieval
from fmkit.kernels.retrieval import QUERIES, TILE, Shelves, Special
from fmkit.kernels.rows import NO_VALUES, frozen
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.threads import for_slices

_QUERIES_IN_CACHE = 96
_NO_ITEMS = frozen(np.zeros(0, np.uint32))


def special_rows(matrix: Any, rows: np.ndarray, bonuses: bool = False) -> Special:
    """Rows of a sorted CSR array as the items to exclude, or to add its values to."""
    spans = np.empty((len(rows), 2), np.int64)
    spans[:, 0], spans[:, 1] = matrix.indptr[rows], matrix.indptr[rows + 1]
    values = frozen(matrix.data, np.float32) if bonuses else NO_VALUES
    return Special(spans, frozen(matrix.indices, np.int32).view(np.uint32), values)


def excluding_self(items: np.ndarray) -> Special:
    return Special(np.arange(len(items))[:, None] + np.arange(2), frozen(items, np.uint32), NO_VALUES)


def _padded(queries: np.ndarray) -> np.ndarray:
    return frozen(np.concatenate([queries, np.zeros((QUERIES, queries.shape[1]), np.float32)]), np.float32)


class Index:
    def __init__(self, vectors: np.ndarray, eligible: np.ndarray | None = None) -> None:
        self.vectors, self._eligible = frozen(vectors, np.float32), eligible

    @cached_property
    def _shelves(self) -> Shelves:
        items = np.arange(len(self.vectors)) if self._eligible is None else self._eligible
        lengths = _lengths(self.vectors)[items]
        order, count = np.argsort(-lengths, kind="stable"), -(-len(items) // TILE)
        tiles = aligned_zeros(count, self.vectors.shape[1], TILE)
        tiles[:] = self.vectors[np.resize(items[order], (count, TILE))].transpose(0, 2, 1)
        return Shelves(tiles, items[order], lengths[order[::TILE]], self.vectors)

    def top(self, queries: np.ndarray, k: int, special: Special | None, threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Queries × k items and scores, best first. Where fewer are eligible, a list ends in items of −1."""
        shelves, count = self._shelves, len(queries)
        special = special or Special(np.zeros((count, 2), np.int64), _NO_ITEMS, NO_VALUES)
        k = min(k, len(shelves.items))
        items, scores = np.full((count, k), -1), np.full((count, k), -np.inf, np.float32)
        padded = _padded(queries)
        lengths = _lengths(padded)

        def search(part: slice) -> None:
            rough = aligned_zeros(QUERIES, TILE)
            for first in range(part.start * QUERIES, min(count, part.stop * QUERIES), _QUERIES_IN_CACHE):
                stop = min(first + _QUERIES_IN_CACHE, part.stop * QUERIES, count)
                retrieval.top_items(padded, lengths, first, stop, shelves, special, rough, scores, items)

        if k:
            for_slices(search, -(-count // QUERIES), shelves.tiles.size / 10, threads)
        return items, scores

    def all_scores(self, queries: np.ndarray, threads: int) -> np.ndarray:
        shelves, padded = self._shelves, _padded(queries)
        out = np.empty((len(queries), shelves.items.max() + 1), np.float32)

        def work(part: slice) -> None:
            retrieval.score_shelves(padded, part.start, part.stop, shelves, aligned_zeros(QUERIES, TILE), out)

        for_slices(work, len(queries), shelves.tiles.size / 20, threads)
        return out

    def scores(self, queries: np.ndarray, rows: np.ndarray, items: np.ndarray, threads: int = 1) -> np.ndarray:
        """Of the pairs (queries[rows[p]], items[p])."""
        out, queries = np.empty(len(rows), np.float32), frozen(queries, np.float32)
        rows, items = frozen(rows, np.int64), frozen(items, np.int64)

        def work(part: slice) -> None:
            retrieval.pair_scores(queries, rows[part], self.vectors, items[part], out[part])

        for_slices(work, len(rows), 5 + queries.shape[1] / 4, threads)
        return out


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
