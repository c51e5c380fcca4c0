"""A squared loss over the whole catalogue, by alternating least squares with features (Bayer et al., 2017).

    Σ_chosen c·(s − 1)² + Σ_all mass(query)·mass(item)·s² + Σ_j λ_j·‖v_j‖²,    s = <Σ_query v·x, Σ_item v·x>

The middle sum is a quadratic form in the other side's Gram matrix. Rotating both sides makes that matrix diagonal,
so a few steps of conjugate gradients cost only what the choices do.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fmkit.features.matrix import all_values, check_matrix
from fmkit.features.memory import require_memory
from fmkit.kernels import catalogue
from fmkit.kernels.conditional import BATCH
from fmkit.kernels.rows import Csr, frozen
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


class _Side:
    """The queries or the items. Their feature matrix X is kept as a product, so that blocks are never expanded."""

    def __init__(self, matrices: list[Any], observed: Any, masses: np.ndarray, table: np.ndarray, threads: int) -> None:
        self.observed, self.masses, self.table, self.threads = (
            _rows(observed),
            masses.astype(np.float32),
            table,
            threads,
        )
        work = self.observed.starts + 8 * np.arange(len(masses) + 1)
        self.edges = work.searchsorted(np.linspace(0, work[-1], _PARTS + 1)).tolist()
        self.forward = [check_matrix(each).csr for each in reversed(matrices)]
        self.backward = [check_matrix(each.T.tocsr()).csr for each in matrices]
        self.squared = [check_matrix((each**2).T.tocsr()).csr for each in matrices]
        self.vectors = self.apply(self.forward, table)
        self.penalties = np.zeros((len(table), 1), np.float32)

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
        old = self.table.copy()

        def work(part: slice) -> None:
            catalogue.rotate(old, part.start, part.stop, rotation, self.table)

        for_slices(work, len(old), rotation.size / 50, self.threads)
        self.vectors = self.apply(self.forward, self.table)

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
        gradient += self.penalties * self.table
        diagonal += self.penalties + 1e-12
        direction, last = np.zeros(1, np.float32), np.inf
        for goes_on in (True, False):
            scaled = np.divide(gradient, diagonal, out=aligned_empty(*gradient.shape))
            size = _inner(gradient, scaled)
            scaled += direction * np.float32(size / last)
            direction, last, pull = scaled, size, self.penalties * scaled
            curvature, *change = self._pass(self.apply(self.forward, direction), other, 0, spectrum, goes_on)
            if not size > 0 or not (curvature := curvature + _inner(direction, pull)) > 0:
                break
            self.table -= np.float32(size / curvature) * direction
            if goes_on:
                gradient -= np.float32(size / curvature) * (change[0] + pull)
        self.vectors = self.apply(self.forward, self.table)
        return float(loss)


def _inner(left: np.ndarray, right: Any) -> float:
    """Not by BLAS, whose threads would go on spinning on the cores that the kernels need."""
    return float(np.einsum("ij,ij->i", left, right).sum(dtype=np.float64))


class WholeCatalogue:
    def __init__(self, choices: Choices, settings: Settings) -> None:
        self.choices, self.settings, self.passes = choices, settings, 0
        queries, recipe, popularity = choices.queries, settings.recipe, choices.popularity
        rows = queries.n_rows + queries.n_features + choices.items.height + choices.items.width
        require_memory(
            32.0 * rows * settings.structure.width,
            f"The squared loss on {queries.n_rows:,} distinct queries at rank {settings.structure.rank}",
            "Use loss='softmax', which needs little more than the model, or lower the rank.",
        )
        self.model = start_model(settings, choices.census(popularity.astype(float)), None, None)
        table, chosen, masses = (
            self.model.parameters.tables.factors[0],
            choices.chosen,
            choices.masses(recipe.negatives),
        )
        self.queries = _Side(choices.sides[0], chosen, masses[0], table[: queries.n_features], settings.threads)
        self.items = _Side(choices.sides[1], chosen.T.tocsr(), masses[1], table[queries.n_features :], settings.threads)
        penalties = np.full(len(table), settings.l2[1]) if settings.l2 else choices.squared_penalties(recipe)
        self.queries.penalties[:, 0], self.items.penalties[:, 0] = np.split(penalties, [queries.n_features])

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
        return self.model

    def finish(self) -> tuple[Model, dict[str, Any]]:
        return self.model, {"passes": self.passes}
