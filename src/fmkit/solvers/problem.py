"""What a solver is asked to do."""

from dataclasses import dataclass

import numpy as np

from fmkit.features.design import Census, Design
from fmkit.model.model import Response
from fmkit.model.parameters import Structure
from fmkit.solvers.recipes import RECIPES, Recipe


@dataclass(frozen=True)
class Sample:
    """The rows `order` of a design. Targets and weights are float32 and have an entry for every row of the design."""

    design: Design
    order: np.ndarray  # uint32, rising
    targets: np.ndarray  # standardised numbers, or the number of the class or level
    weights: np.ndarray  # empty when all are 1

    def chosen_weights(self) -> np.ndarray | None:
        return self.weights[self.order] if len(self.weights) else None

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of one value for each row in `order`."""
        return float(np.average(values.astype(np.float64, copy=False), weights=self.chosen_weights()))


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the solver. `l2` is (linear, factors), in the units of the standardised problem."""

    structure: Structure
    response: Response
    seed: int
    threads: int = 1
    learning_rate: float | None = None
    l2: tuple[float, float] | None = None
    lock_free: bool = False
    draw_budget: float = 512e6
    passes: int = 0  # 0 leaves it open
    recipe: Recipe = RECIPES["adagrad"][0]

    def penalties(self, census: Census) -> tuple[float, float | np.ndarray]:
        """On w and on V: one for all features, or one for each."""
        return self.l2 or self.recipe.penalties(census.counts, census.mean_square_norm)
