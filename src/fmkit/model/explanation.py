"""A model's scores as sums of terms, and how strongly its columns interact."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fmkit.features.design import Design
from fmkit.features.matrix import check_matrix
from fmkit.model.model import Model

NO_COLUMN = -1
_MOST_COLUMNS, _TERMS_AT_ONCE = 1000, 200_000


class Terms(NamedTuple):
    """Sorted by row. The bias has no column, and a column's own term no second one."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray
    values: np.ndarray  # outputs × terms


def terms(model: Model, design: Design, columns: np.ndarray, threads: int) -> Terms:
    """With f the mean raw score of a part of a row: f(∅), then f(a) − f(∅), then f(a, b) − f(a) − f(b) + f(∅).

    `columns` gives each feature's column. Only scores are needed, so this holds for every kind of model.
    """
    X, count = design.expanded().tocoo(), int(columns.max()) + 1
    found, segment = np.unique(X.row.astype(np.int64) * count + columns[X.col], return_inverse=True)
    (rows, names), own = np.divmod(found, count), np.arange(len(found))
    segments = sp.csr_array((X.data, (segment, X.col)), shape=(len(found), design.n_features))
    later = rows.searchsorted(rows, side="right") - own - 1  # the segments that follow in the same row
    if later.max(initial=0) >= _MOST_COLUMNS:
        raise ValueError(f"Row {rows[later.argmax()]} has too many columns to explain in pairs. Fit with `groups`.")
    a = np.repeat(own, later)
    b = a + 1 + np.arange(len(a)) - np.repeat(np.cumsum(later) - later, later)

    def score(matrix: sp.csr_array) -> np.ndarray:
        return model.scores(Design.assemble([check_matrix(matrix)], []), threads)

    bias, singles = score(sp.csr_array((1, design.n_features), dtype=np.float32)), score(segments)
    cuts = [slice(start, start + _TERMS_AT_ONCE) for start in range(0, len(a) + 1, _TERMS_AT_ONCE)]
    pairs = np.hstack([score(segments[a[cut]] + segments[b[cut]]) for cut in cuts]) - singles[:, a] - singles[:, b]
    values = np.hstack([np.repeat(bias, design.n_rows, axis=1), singles - bias, pairs + bias])
    first = np.concatenate([np.full(design.n_rows, NO_COLUMN), names, names[a]])
    second = np.concatenate([np.full(design.n_rows + len(own), NO_COLUMN), names[b]])
    rows = np.concatenate([np.arange(design.n_rows), rows, rows[a]])
    order = np.argsort(rows, kind="stable")
    return Terms(rows[order], first[order], second[order], values[:, order])


def interaction_strengths(model: Model, groups: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Columns × columns of a plain FM: √tr(C_a·C_b), the standard deviation of a pair's term without main effects.

    C is the covariance of a column's factors over the training rows, and columns are taken as independent.
    """
    count, factors = int(columns.max()) + 1, model.parameters.unpadded()["factors"]
    factors = factors[:, :, : model.parameters.structure.ranks[0]]
    covariances = np.zeros((count, len(factors), factors.shape[2], factors.shape[2]))
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        shares = model.counts[members] / max(1, model.counts[members].sum())
        centred = factors[:, members] - (shares @ factors[:, members])[:, None] * (len(members) > 1)
        covariances[columns[members[0]]] += centred.transpose(0, 2, 1) @ (shares[:, None] * centred)
    flat = covariances.reshape(count, -1)
    return np.sqrt(np.maximum(flat @ flat.T, 0) / len(factors)) * (1 - np.eye(count))
