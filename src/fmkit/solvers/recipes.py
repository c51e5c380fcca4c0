"""Learning rates and penalties as rules over the data's counts, for users who set neither.

No single rule suits all data: noisy clicks want small steps, and nearly deterministic logs want large steps and
little penalty on rare ids. So early stopping tries each recipe on its validation rows; without it, the first is used.
"""

from typing import NamedTuple

import numpy as np


class Recipe(NamedTuple):
    """With n a feature's number of rows, and R the mean squared norm of a row."""

    rate: float  # AdaGrad's learning rate is rate/√R
    floor: float  # added to AdaGrad's sum of squared gradients
    spread: float  # factors start with standard deviation spread/R^¼
    linear: float  # the penalty on w
    factors: float  # the penalty on V is factors·n^power·R^norm_power
    power: float
    norm_power: float = 0.0
    negatives: float = 0.0  # for the whole catalogue: the weight of all pairs over that of the chosen ones

    def penalties(self, counts: np.ndarray, norm: float) -> tuple[float, np.ndarray]:
        return self.linear, self.factors * norm**self.norm_power * np.maximum(counts, 1, dtype=np.float32) ** self.power


_STOCHASTIC = (
    Recipe(0.14, 1.0, 0.03, 3.0, 0.24, 0.5, 0.5),
    Recipe(0.25, 0.1, 0.2, 3.0, 3.0, 0.25),
    Recipe(0.65, 1e-3, 0.05, 1.0, 0.045, 1.0),
    Recipe(0.3, 0.1, 0.1, 0.1, 0.01, 0.5),
)
_ALS = (
    Recipe(0, 0, 0.1, 3.0, 0.8, 0.5, 0.5),
    Recipe(0, 0, 0.1, 10.0, 2.5, 0.5, 0.5),
    Recipe(0, 0, 0.1, 3.0, 3.0, 0.25),
    Recipe(0, 0, 0.1, 1.0, 0.045, 1.0),
    Recipe(0, 0, 0.1, 0.1, 0.05, 0.5),
)
RECIPES = dict.fromkeys(("adagrad", "sgd", "ftrl"), _STOCHASTIC) | {
    "sgda": _STOCHASTIC[:3],
    "als": _ALS,
    "mcmc": _ALS[:1],
}
