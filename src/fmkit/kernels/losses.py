"""Each loss and its derivative. `scores` is heads × rows; a class target is its number, from 0."""

import numpy as np

from fmkit.kernels.compilation import inline, kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.special import exp, f32, if_less, log, sigmoid

SQUARED, LOGISTIC, HINGE, SOFTMAX = range(4)
CODES = {"squared": SQUARED, "logistic": LOGISTIC, "hinge": HINGE, "softmax": SOFTMAX}


@inline
def side(target: float, head: int, heads: int) -> float:
    """+1 if the row is of this head's class, else −1. A single head stands for class 1."""
    return if_less(abs(target - f32(head + (heads == 1))), 0.5, 1.0, -1.0)


@inline
def _log_sum_exp(scores: np.ndarray, r: int) -> float:
    top, total = scores[0, r], f32(0)
    for head in steps(0, len(scores)):
        top = max(top, scores[head, r])
    for head in steps(0, len(scores)):
        total += exp(scores[head, r] - top)
    return top + log(total)


@inline
def normaliser(loss: int, scores: np.ndarray, r: int) -> float:
    """What the heads of a row share: ln Σ_k e^{s_k} under softmax."""
    return _log_sum_exp(scores, r) if loss == SOFTMAX else f32(0)


@inline
def slope(loss: int, score: float, target: float, head: int, heads: int, shared: float) -> float:
    """∂loss/∂s: squared s − y; logistic −y·σ(−ys); hinge −y·[ys < 1]; softmax p_k − [y = k]."""
    if loss == SQUARED:
        return score - target
    y = side(target, head, heads)
    if loss == LOGISTIC:
        return -y * sigmoid(-y * score)
    if loss == HINGE:
        return if_less(y * score, 1.0, -y, 0.0)
    return exp(score - shared) - if_less(0.0, y, 1.0, 0.0)


@kernel
def row_losses(loss: int, scores: np.ndarray, targets: np.ndarray, losses: np.ndarray) -> None:
    """(s − y)², twice the loss; logistic ln(1 + e^{−ys}); hinge Σ max(0, 1 − y_k s_k); softmax ln Σ e^{s_k} − s_y."""
    count, heads = len(targets), len(scores)
    if loss == SQUARED:
        for r in range(count):
            losses[r] = (scores[0, r] - targets[r]) * (scores[0, r] - targets[r])
    elif loss == LOGISTIC:
        for r in range(count):
            margin = side(targets[r], 0, 1) * scores[0, r]
            losses[r] = if_less(0.0, margin, 0.0, -margin) + log(f32(1) + exp(-abs(margin)))
    elif loss == HINGE:
        for r in range(count):
            losses[r] = 0
            for head in steps(0, heads):
                margin = side(targets[r], head, heads) * scores[head, r]
                losses[r] += if_less(1.0, margin, 0.0, f32(1) - margin)
    else:
        for r in range(count):
            losses[r] = _log_sum_exp(scores, r) - scores[int(targets[r]), r]
