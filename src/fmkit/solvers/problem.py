"""What a solver is asked to do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fmkit.features.design import Census, Design
from fmkit.kernels.randomness import shuffle
from fmkit.model.model import Model, Response
from fmkit.model.structure import Structure
from fmkit.solvers.recipes import RECIPES, Recipe

FEWEST_TO_SPLIT = 100


@dataclass(frozen=True)
class Sample:
    """The rows `order` of a design. Targets and weights are float32 and have an entry for every row of the design."""

    design: Design
    order: np.ndarray  # uint32, rising
    targets: np.ndarray  # standardised numbers, or the number of the class or level
    weights: np.ndarray  # empty when all are 1

    def chosen_weights(self) -> np.ndarray | None:
        return self.weights[self.order] if len(self.weights) else None

    def used_rows(self) -> np.ndarray:
        return self.order

    def census(self) -> Census:
        return self.design.census(self.order)

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of one value for each row in `order`."""
        return float(np.average(values.astype(np.float64, copy=False), weights=self.chosen_weights()))

    @property
    def can_split(self) -> bool:
        return len(self.order) >= FEWEST_TO_SPLIT

    def split(self, key: int) -> tuple[Self, Self]:
        """The rows to keep and those to hold out."""
        held_out = held_out_mask(len(self.order), key)
        return replace(self, order=self.order[~held_out]), replace(self, order=self.order[held_out])

    def validator(self, threads: int) -> Callable[[Model], float]:
        """The loss of each model in turn. A sampler is judged on the running mean of its draws' predictions."""
        total, count = np.zeros(()), 0

        def validate(model: Model) -> float:
            nonlocal total, count
            expected = model.expect(self.design, threads, self.order)
            if model.is_posterior:
                total, count = total + expected, count + 1
                expected = total / count
            return mean_loss(model.response, expected, self)

        return validate


def held_out_mask(count: int, key: int, most: int = 200_000) -> np.ndarray:
    """A random tenth."""
    order, mask = np.empty(count, np.uint32), np.zeros(count, bool)
    shuffle(np.arange(count, dtype=np.uint32), key, order)
    mask[order[: min(max(1, count // 10), most, count - 1)]] = True
    return mask


def mean_loss(response: Response, expected: np.ndarray, sample: Sample) -> float:
    """Mean squared error, log loss or hinge loss of outputs × rows predictions."""
    targets = sample.targets[sample.order]
    if response.loss == "squared":
        return sample.mean((expected[0] - response.shift - response.scale * targets.astype(np.float64)) ** 2)
    classes = targets.astype(np.intp)
    if response.loss == "ordinal":
        return sample.mean((expected[0] - response.levels[classes]) ** 2)
    chosen = classes == np.arange(response.outputs)[:, None] + (response.outputs == 1)
    if response.loss == "hinge":
        return sample.mean(np.maximum(0, 1 - np.where(chosen, expected, -expected)).sum(axis=0))
    if response.outputs == 1:
        likelihood = np.where(chosen, expected, 1 - expected)[0]
    else:
        likelihood = (expected * chosen).sum(axis=0) / np.maximum(expected.sum(axis=0), 1e-300)
    return sample.mean(-np.log(np.maximum(likelihood, 1e-15)))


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
    l1: float = 1.0  # for ftrl
    draw_budget: float = 512e6
    passes: int = 0  # 0 leaves it open
    bias: bool = True
    linear: bool | np.ndarray = True  # whether features have a w; the stochastic solvers take one flag for each
    bias_penalty: float = 0.0
    shuffle: bool = True
    bounds: tuple[float, float] = (-np.inf, np.inf)  # a stochastic solver clips scores to these inside the gradient
    adapt_on: Sample | None = None  # for sgda
    solver: str = "adagrad"
    recipe: Recipe = RECIPES["adagrad"][0]

    def penalties(self, counts: np.ndarray, norm: float) -> tuple[float, float | np.ndarray]:
        """On w and on V: one for all features, or one for each."""
        return self.l2 or self.recipe.penalties(counts, norm)
