"""Scores for many rows, and the links that turn scores into expectations."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.kernels.compilation import kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.rows import Batch, Csr, Rows, batch_span, gather, span, value_at
from fmkit.kernels.special import f32, normal_cdf
from fmkit.kernels.structures import score_row
from fmkit.kernels.tables import Tables


class Fallbacks(NamedTuple):
    """A row that holds features[k], a column's unknown id, gains Σ_j weights[k, output, j]·x_j."""

    features: np.ndarray
    weights: np.ndarray


@kernel
def add_fallbacks(main: Csr, order: np.ndarray, fallbacks: Fallbacks, scores: np.ndarray) -> None:
    outputs, known = fallbacks.weights.shape[1:]
    for r in steps(0, len(order)):
        start, stop = span(main.starts, order[r])
        for at in steps(start, stop):
            for k in steps(0, len(fallbacks.features)):
                for output in steps(0, outputs if main.features[at] == fallbacks.features[k] else 0):
                    gain = f32(0)
                    for p in steps(start, stop):
                        if main.features[p] < known:
                            gain += fallbacks.weights[k, output, main.features[p]] * value_at(main, p)
                    for head in steps(output, len(scores), outputs):
                        scores[head, r] += gain


@kernel
def score_rows(
    rows: Rows, order: np.ndarray, structure: Any, tables: Tables, batch: Batch, memo: np.ndarray, scores: np.ndarray
) -> None:
    """scores[head, r] = that head's score of row order[r]."""
    done = 0
    while done < len(order):
        count = gather(rows, order[done:], batch)
        for head in steps(0, len(scores)):
            for r in steps(0, count):
                start, stop = batch_span(batch, r)
                scores[head, done + r] = score_row(structure, tables, head, batch, start, stop, memo, 0)
        done += count


@kernel
def refresh_rows(
    batch: Batch,
    first: int,
    stop: int,
    structure: Any,
    linear: np.ndarray,
    factors: np.ndarray,
    sums: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Each row's score without the bias, and its q unless `sums` has a single row."""
    for i in steps(first, stop):
        start, end = batch_span(batch, i)
        scores[i] = structure.forward(linear, factors, batch, start, end, sums, min(i, len(sums) - 1))


@kernel
def probit(scores: np.ndarray) -> None:
    """s ← Φ(s) in a flat array."""
    for r in range(len(scores)):
        scores[r] = normal_cdf(scores[r])
