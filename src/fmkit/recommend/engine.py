"""A trained recommender: from rows of queries to vectors, scores and lists."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fmkit.features.design import Design
from fmkit.features.frames.cells import firsts
from fmkit.features.frames.lookup import FIRST_ID
from fmkit.features.frames.schema import Schema
from fmkit.features.frames.sources import Source
from fmkit.features.frames.vocabulary import Vocabulary
from fmkit.features.matrix import Matrix, to_scipy
from fmkit.kernels.rows import Csr, frozen
from fmkit.model.model import Model
from fmkit.model.sides import multiply
from fmkit.recommend.log import Catalogue, number_queries
from fmkit.recommend.retrieval import Index, special_rows
from fmkit.recommend.seen import Seen


class Queries(NamedTuple):
    vectors: np.ndarray
    keys: dict[str, np.ndarray]  # slots
    seen: tuple[Any, np.ndarray] | None  # a CSR array of items, and each query's row of it

    def take(self, rows: np.ndarray) -> "Queries":
        seen = self.seen and (self.seen[0], self.seen[1][rows])
        return Queries(self.vectors[rows], {name: slots[rows] for name, slots in self.keys.items()}, seen)


@dataclass(frozen=True)
class Engine:
    """A score is a dot product, of (q, 1, 0) for a query and (v, bias, popularity) for an item, plus the bonuses.

    A query that says nothing, such as an unknown user alone, is (0, 0, 1).
    """

    schema: Schema  # of the queries
    catalogue: Catalogue
    user: str | None
    model: Model
    popularity: np.ndarray  # per item, its events
    seen: Seen
    bonuses: dict[str, Any] = field(default_factory=dict)  # per key column, a CSR array of its slots × items

    @cached_property
    def item_matrix(self) -> Matrix:
        return self.catalogue.matrix()

    @cached_property
    def index(self) -> Index:
        (_, linear, factors), first, csr = self.model.parameters.tables, self.schema.n_features, self.item_matrix.csr
        vectors = self._factors(csr, factors[0, first:], 1)
        vectors[:, -2] = to_scipy(csr, self.item_matrix.width) @ linear[0, first:, 0]
        vectors[:, -1] = self.popularity / self.popularity.sum()
        return Index(
            np.vstack([vectors, vectors.mean(axis=0)]), np.arange(len(vectors))
        )  # the last is for unknown items

    @cached_property
    def item_moments(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The mean and scatter of the chosen items' vectors and biases, and the typical length of a user's vector."""
        assert self.user
        items, users = self.index.vectors[:-1][self.popularity > 0, :-1], self.schema.find(self.user)[0].vocabulary.keys
        source = Source({self.user: users[:: 1 + len(users) // 1000]}).with_missing(self.schema.names)
        length = np.linalg.norm(self.embed(self.schema.design_of(source, 1), 1)[:, :-2], axis=1).mean()
        return items.mean(axis=0), np.atleast_2d(np.cov(items.T, bias=True)), float(length) or 1.0

    @cached_property
    def _directions(self) -> dict[str, tuple[Vocabulary, Index]]:
        return {}

    def directions(self, column: str) -> tuple[Vocabulary, Index]:
        """A column's ids, and their vectors at unit length. Those of items and users include their attributes."""
        if column not in self._directions:
            if column == self.catalogue.name:
                ids, vectors = self.catalogue.ids, self.index.vectors[:-1, :-2]
            elif column in self.schema.names:
                ids = self.schema.find(column)[0].vocabulary
                source = Source({column: ids.keys}).with_missing(self.schema.names)
                blank = self.embed(self.schema.design_of(Source({name: [None] for name in self.schema.names}), 1), 1)
                vectors = (self.embed(self.schema.design_of(source, 1), 1) - blank * (len(self.schema.names) > 1))[
                    :, :-2
                ]
            else:
                raise ValueError(
                    f"The model has no column {column!r}, only {[*self.schema.names, self.catalogue.name]}."
                )
            self._directions[column] = ids, Index(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30))
        return self._directions[column]

    def users(self) -> np.ndarray:
        return self.schema.find(self.user or "")[0].vocabulary.all_ids()

    def seen_by(self, keys: dict[str, np.ndarray]) -> tuple[Any, np.ndarray] | None:
        return None if self.user is None else (self.seen.matrix, keys[self.user])

    def _factors(self, rows: Csr, table: np.ndarray, threads: int) -> np.ndarray:
        """Σ v·x, with two columns to spare."""
        structure = self.model.parameters.structure
        vectors = np.zeros((len(rows.starts) - 1, structure.rank + 2), np.float32)
        vectors[:, :-2] = multiply(rows, table, threads, structure.width)[:, : structure.rank]
        return vectors

    def embed(self, design: Design, threads: int) -> np.ndarray:
        table = self.model.parameters.tables.factors[0]
        vectors = self._factors(design.rows.main, table, threads)
        for links in design.rows.links.T:
            used, back = np.unique(links, return_inverse=True)
            starts, features, values = design.block_rows().gathered(used)
            vectors += self._factors(Csr(frozen(starts, np.int64), frozen(features), frozen(values)), table, threads)[
                back
            ]
        vectors[:, -2] = 1
        return vectors

    def queries(self, source: Source, threads: int) -> Queries:
        return self._queries(*self._encode(source, threads), threads)

    def distinct_queries(self, source: Source, threads: int) -> tuple[Queries, np.ndarray]:
        """Each one once, and each row's place among them."""
        design, keys = self._encode(source, threads)
        numbers = number_queries(design)
        first = firsts(numbers)
        return self._queries(design.take(first), {name: slots[first] for name, slots in keys.items()}, threads), numbers

    def _encode(self, source: Source, threads: int) -> tuple[Design, dict[str, np.ndarray]]:
        names = filter(None, {self.user, *self.bonuses})
        keys = {name: self.schema.find(name)[0].vocabulary.row_slots(source.scalars(name)) for name in names}
        return self.schema.design_of(source, threads), keys

    def _queries(self, design: Design, keys: dict[str, np.ndarray], threads: int) -> Queries:
        vectors = self.embed(design, threads)
        main, edges = design.rows.main, np.array(design.block_edges[:-1], np.uint32)
        told = (
            np.logical_or.reduceat(self._informative[main.features], main.starts[:-1])
            if design.n_rows
            else np.zeros(0, bool)
        )
        if len(edges):
            told |= (design.rows.links >= edges + FIRST_ID).any(axis=1)
        vectors[~told] = self._blank
        return Queries(vectors, keys, self.seen_by(keys))

    @cached_property
    def _blank(self) -> np.ndarray:
        return np.eye(self.model.parameters.structure.rank + 2, dtype=np.float32)[-1]

    @cached_property
    def _informative(self) -> np.ndarray:
        return (self.model.counts[: self.schema.n_features] > 0) & ~self.schema.placeholders()

    def bonus_rows(self, queries: Queries) -> Any:
        """Queries × items."""
        return sum(matrix[queries.keys[key]] for key, matrix in self.bonuses.items())

    def top(
        self, queries: Queries, k: int, exclude_seen: bool, eligible: np.ndarray | None, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        index = self.index if eligible is None else Index(self.index.vectors, eligible)
        seen = queries.seen if exclude_seen else None
        special = seen and special_rows(*seen)
        if self.bonuses:
            matrix = self.bonus_rows(queries)
            if eligible is not None:
                matrix.data[~np.isin(matrix.indices, eligible)] = -np.inf
            if seen:
                excluded = seen[0][seen[1]]
                matrix = matrix + sp.csr_array(
                    (np.full(excluded.nnz, -np.inf), excluded.indices, excluded.indptr), excluded.shape
                )
            matrix.sort_indices()
            special = special_rows(matrix, np.arange(len(queries.vectors)), bonuses=True)
        return index.top(queries.vectors, k, special, threads)

    def scores(self, queries: Queries, rows: np.ndarray, items: np.ndarray, threads: int) -> np.ndarray:
        """Of the pairs (query rows[p], items[p]); an item below 0 is unknown."""
        scores = self.index.scores(queries.vectors, rows, np.where(items < 0, len(self.catalogue), items), threads)
        if self.bonuses and len(rows):
            scores += self.bonus_rows(queries)[rows, items.clip(0)] * (items >= 0)
        return scores

    def all_scores(self, queries: Queries, threads: int) -> np.ndarray:
        """Queries × items."""
        scores = self.index.all_scores(queries.vectors, threads)
        return scores + self.bonus_rows(queries).toarray() if self.bonuses else scores

    def state(self) -> dict[str, Any]:
        """All but the model."""
        sparse = {
            "seen": _sparse_state(self.seen.matrix),
            "bonuses": [[key, _sparse_state(m)] for key, m in self.bonuses.items()],
        }
        schemas = {"queries": self.schema.state(), "items": self.catalogue.schema.state()}
        return schemas | sparse | {"user": self.user, "popularity": self.popularity}

    @classmethod
    def from_state(cls, state: dict[str, Any], model: Model) -> "Engine":
        schema, catalogue = Schema.from_state(state["queries"]), Catalogue(Schema.from_state(state["items"]))
        if schema.n_features + catalogue.schema.n_features != model.parameters.n_features:
            raise ValueError("the weights do not match the encoders")
        if state["popularity"].shape != (len(catalogue),):
            raise ValueError("the popularity does not match the items")

        def sparse(key: str | None, saved: dict[str, Any]) -> Any:
            shape = schema.find(key)[0].vocabulary.size if key else 0, len(catalogue)
            matrix = sp.csr_array((saved["values"], saved["items"], saved["starts"]), shape)
            matrix.check_format()
            return matrix

        bonuses = {key: sparse(key, saved) for key, saved in state["bonuses"]}
        seen = Seen(sparse(state["user"], state["seen"]))
        return cls(schema, catalogue, state["user"], model, state["popularity"], seen, bonuses)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without what is cached


def _sparse_state(matrix: Any) -> dict[str, np.ndarray]:
    return {"starts": matrix.indptr, "items": matrix.indices, "values": matrix.data}
