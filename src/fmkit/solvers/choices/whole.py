"""A squared loss over the whole catalogue, by alternating least squares with features (Bayer et al., 2017).

    Σ_chosen c·(s − 1)² + Σ_all mass(query)·mass(item)·s² + Σ_j λ_j·‖v_j‖²,    s = <Σ_query v·x, Σ_item v·x>

The middle sum is a quadratic form in the other side's Gram matrix. Rotating both sides makes that matrix diagonal,
so a few steps of conjugate gradients cost only what the choices do.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from fmkit.features.matrix import all_values, check_matrix
from fmkit.features.memory import require_memory
from fmkit.kernels import catalogue
from fmkit.kernels.conditional import BATCH
from fmkit.kernels.rows import Csr, frozen
from fmkit.kernels.special import f32
from fmkit.kernels.tables import aligned_empty, aligned_zeros
from fmkit.kernels.threads import for_slices, one_blas_thread, split
from fmkit.model.model import Model
from fmkit.model.sides import multiply
from fmkit.solvers.choices.problem import Choices
from fmkit.solvers.problem import Settings
from fmkit.solvers.start import start_model

_PARTS = 16  # fixed, so that the threads do not decide the order of a sum


def _rows(matrix: Any) -> Csr:
    csr = check_matrix(matrix.astype(np.float32)).csr
    return csr._replace(values=frozen(all_values(csr)))


def _bare_ids(matrices: list[Any]) -> np.ndarray | None:
    """Each row's one feature, if no two rows share it."""
    first = matrices[0]
    bare = len(matrices) == 1 and (np.diff(first.indptr) == 1).all() and (first.data == 1).all()
    return first.indices if bare and np.bincount(first.indices).max() == 1 else None


class _Side:
    """The queries or the items. Their feature matrix X is kept as a product, so that blocks are never expanded."""

    def __init__(
        self, matrices: list[Any], observed: Any, masses: np.ndarray, table: np.ndarray, penalties: Any, threads: int
    ) -> None:
        self.observed, self.masses, self.threads = _rows(observed), masses.astype(np.float32), threads
        work = self.observed.starts + 8 * np.arange(len(masses) + 1)
        self.edges = work.searchsorted(np.linspace(0, work[-1], _PARTS + 1)).tolist()
        # Where X only picks rows of the table, those rows are the vectors, and nothing needs multiplying.
        ids = _bare_ids(matrices)
        self.home, self.rows, matrices = table, slice(None) if ids is None else ids, matrices if ids is None else []
        self.penalties = penalties[self.rows].astype(np.float32)
        self.table = aligned_empty(len(self.penalties), table.shape[1])
        self.table[:] = table[self.rows]
        self.forward = [check_matrix(each).csr for each in reversed(matrices)]
        self.backward = [check_matrix(each.T.tocsr()).csr for each in matrices]
        self.squared = [check_matrix((each**2).T.tocsr()).csr for each in matrices]
        self.vectors = self.apply(self.forward, self.table)

    def apply(self, matrices: list[Csr], table: np.ndarray) -> np.ndarray:
        for matrix in matrices:
            table = multiply(matrix, table, self.threads)
        return table

    def gram(self) -> np.ndarray:
        width, scales = self.table.shape[1], np.sqrt(self.masses)
        rows, parts = split(0, len(scales), _PARTS), aligned_zeros(_PARTS, width, width)

        def work(some: slice) -> None:
            for part, gram in zip(rows[some], parts[some], strict=False):
                catalogue.add_gram(self.vectors, scales, part.start, part.stop, aligned_zeros(BATCH, width), gram)

        for_slices(work, len(rows), len(scales) * width**2 / 100 / len(rows), self.threads)
        return parts.sum(axis=0, dtype=np.float64)

    def rotate(self, rotation: np.ndarray) -> None:
        old, self.table = self.table, aligned_empty(*self.table.shape)

        def work(part: slice) -> None:
            catalogue.rotate(old, part.start, part.stop, rotation, self.table)

        for_slices(work, len(old), rotation.size / 50, self.threads)
        self.vectors = self.apply(self.forward, self.table)

    def _sum_over_table(self, work: Callable[[int, int], float]) -> float:
        """Of `work(first, stop)`, over all its rows."""
        parts = split(0, len(self.table), _PARTS)

        def run(some: slice) -> list[float]:
            return [work(part.start, part.stop) for part in parts[some]]

        return sum(chain(*for_slices(run, len(parts), 0.3 * self.table.size / len(parts), self.threads)))

    def _pass(self, own: np.ndarray, other: "_Side", target: int, spectrum: np.ndarray, wanted: int) -> tuple[Any, ...]:
        """The loss, then as many of its gradient and its Hessian's diagonal as are wanted."""
        tables = [aligned_empty(len(own) * (number < wanted), own.shape[1]) for number in range(2)]
        data, losses = (own, other.vectors, np.float32(target), spectrum, self.masses, *tables), np.zeros(_PARTS)

        def work(some: slice) -> None:
            for part in range(some.start, some.stop):
                losses[part] = catalogue.data_gradient(self.observed, *self.edges[part : part + 2], *data)

        for_slices(work, _PARTS, len(self.observed.features) * (1 + own.shape[1] / 16) / _PARTS, self.threads)
        return losses.sum(), *map(self.apply, (self.backward, self.squared), tables[:wanted])

    def improve(self, other: "_Side", spectrum: np.ndarray) -> float:
        """Two steps of conjugate gradients, preconditioned by the diagonal. Returns the loss before them."""
        loss, gradient, diagonal = self._pass(self.vectors, other, 1, spectrum, 2)
        direction, nothing = aligned_empty(*gradient.shape), aligned_empty(0, 0)
        search = catalogue.Search(self.table, self.penalties, gradient, diagonal, direction)

        def step(length: float, change: np.ndarray = nothing) -> float:
            return self._sum_over_table(partial(catalogue.take_step, search=search, step=f32(length), change=change))

        size, last = step(0), np.inf
        for goes_on in (True, False):
            pull = self._sum_over_table(partial(catalogue.turn, search=search, share=f32(size / last)))
            curvature, *change = self._pass(self.apply(self.forward, direction), other, 0, spectrum, goes_on)
            if not size > 0 or not curvature + pull > 0:
                break
            size, last = step(size / (curvature + pull), *change), size
        self.vectors = self.apply(self.forward, self.table)
        return float(loss)


class WholeCatalogue:
    def __init__(self, choices: Choices, settings: Settings, start: Model | None = None) -> None:
        self.choices, self.settings, self.passes = choices, settings, 0
        queries, recipe, popularity = choices.queries, settings.recipe, choices.popularity
        rows = queries.n_rows + queries.n_features + choices.items.height + choices.items.width
        require_memory(
            32.0 * rows * settings.structure.width,
            f"The squared loss on {queries.n_rows:,} distinct queries at rank {settings.structure.rank}",
            "Use loss='softmax', which needs little more than the model, or lower the rank.",
        )
        self.model = start_model(settings, choices.census(popularity.astype(float)), None, start)
        table, masses = self.model.parameters.tables.factors[0], choices.masses(recipe.negatives)
        penalties = np.full(len(table), settings.l2[1]) if settings.l2 else choices.squared_penalties(recipe)
        tables, shares = (np.split(each, [queries.n_features]) for each in (table, penalties))
        sides = zip(choices.sides, (choices.chosen, choices.chosen_by_item), masses, tables, shares, strict=True)
        self.queries, self.items = (_Side(*side, settings.threads) for side in sides)

    def run_pass(self, tick: Callable[[float], None]) -> dict[str, Any]:
        rank, width, losses = self.settings.structure.rank, self.settings.structure.width, []
        for side, other in [(self.queries, self.items), (self.items, self.queries)]:
            spectrum, rotation = aligned_zeros(1, width), aligned_zeros(width, width)
            with one_blas_thread():
                spectrum[0, :rank], rotation[:rank, :rank] = np.linalg.eigh(other.gram()[:rank, :rank], "U")
            self.queries.rotate(rotation)
            self.items.rotate(rotation)
            losses.append(side.improve(other, spectrum.clip(0)))
            tick(len(losses) / 2)
        self.passes += 1
        return {"train_loss": losses[0] / self.choices.chosen.nnz}

    def current(self) -> Model:
        for side in (self.queries, self.items):
            side.home[side.rows] = side.table
        return self.model

    def finish(self) -> tuple[Model, dict[str, Any]]:
        return self.current(), {"passes": self.passes}
