"""A model's scores as sums of terms, and how strongly its columns interact."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fmkit.features.design import Design
from fmkit.features.matrix import check_matrix
from fmkit.model.model import Model
from fmkit.model.parameters import Parameters
from fmkit.model.structure import TWO_SIDED

NO_COLUMN = -1
_MOST_COLUMNS, _TERMS_AT_ONCE = 1000, 50_000


class Terms(NamedTuple):
    """Sorted by row. The bias has no column, and a column's own term no second one."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray
    values: np.ndarray  # outputs × terms


def group_averages(model: Model, groups: np.ndarray, masses: np.ndarray, examples: np.ndarray) -> Parameters:
    """A feature for each group that acts like an average row's features of that group, whose values sum to `masses`.

    `examples` has one feature of each group.
    """
    shares = model.counts * (masses / np.bincount(groups, model.counts).clip(1))[groups]
    mixing = sp.csr_array((shares.astype(np.float32), (groups, np.arange(len(groups)))))
    structure = model.parameters.structure
    structure = replace(structure, fields=None if structure.fields is None else structure.fields[examples])
    averages = Parameters.zeros(structure, model.parameters.heads, len(masses))
    for target, table in zip(averages.slot()[1:], model.parameters.slot()[1:], strict=True):
        for head, values in enumerate(table):
            target[head] = mixing @ values
    pairs = averages.tables.factors[:, :, : model.parameters.structure.ranks[0]]
    averages.tables.linear[:, :, 0] += (
        (structure.fields is None) * (masses > 1) * (pairs**2).sum(axis=2) / 2
    )  # a set's members meet each other
    return averages


def terms(
    model: Model, design: Design, columns: np.ndarray, averages: Parameters, owners: np.ndarray, threads: int
) -> Terms:
    """f(∅), then f(a) − f(∅), then f(a, b) − f(a) − f(b) + f(∅), f being the mean raw score of some of a row's columns.

    The other columns are replaced by their `averages`, or left out if they have none. `columns` and `owners` give
    the column of each feature and of each average. Only scores are needed, so this holds for every kind of model.
    """
    X, count = design.expanded().tocoo(), int(columns.max()) + 1
    found, segment = np.unique(X.row.astype(np.int64) * count + columns[X.col], return_inverse=True)
    (rows, names), own = np.divmod(found, count), np.arange(len(found))
    later = rows.searchsorted(rows, side="right") - own - 1  # the segments that follow in the same row
    if later.max(initial=0) >= _MOST_COLUMNS:
        raise ValueError(f"Row {rows[later.argmax()]} has too many columns to explain in pairs. Fit with `groups`.")
    a = np.repeat(own, later)
    b = a + 1 + np.arange(len(a)) - np.repeat(np.cumsum(later) - later, later)

    used, feature = np.unique(X.col, return_inverse=True)
    small = replace(model, parameters=model.parameters.select(used, averages), fallbacks=None)
    segments = sp.csr_array((X.data, (segment, feature)), shape=(len(found), len(used)))
    ownership = sp.csr_array((np.ones(len(owners), np.float32), (owners, np.arange(len(owners)))), (count, len(owners)))

    def score(*chosen: np.ndarray) -> np.ndarray:
        others = 1 - sum(ownership[names[each]].toarray() for each in chosen)
        matrix = sp.hstack([sum(segments[each] for each in chosen), sp.csr_array(others)], format="csr")
        return small.scores(Design.assemble([check_matrix(matrix.astype(np.float32))], []), threads)

    nothing = np.concatenate([np.zeros(len(used), np.float32), np.ones(len(owners), np.float32)])[None]
    bias, singles = small.scores(Design.assemble([check_matrix(nothing)], [])), score(own)
    cuts = [slice(start, start + _TERMS_AT_ONCE) for start in range(0, len(a) + 1, _TERMS_AT_ONCE)]
    pairs = np.hstack([score(a[cut], b[cut]) for cut in cuts]) - singles[:, a] - singles[:, b]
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
    count, structure = int(columns.max()) + 1, model.parameters.structure
    heads, fields, rank = model.parameters.heads, structure.n_fields, structure.ranks[0]
    factors = model.parameters.unpadded()["factors"][:, :, : fields * rank].reshape(heads, len(groups), fields, rank)
    factors, covariances = factors.transpose(2, 0, 1, 3), np.zeros((count, fields, heads, rank, rank))
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        shares = model.counts[members] / max(1, model.counts[members].sum())
        centred = factors[:, :, members] - (shares @ factors[:, :, members])[:, :, None] * (len(members) > 1)
        covariances[columns[members[0]]] += centred.swapaxes(2, 3) @ (shares[:, None] * centred)
    flat = covariances.reshape(count, fields, -1)
    variances = flat[:, 0] @ flat[:, 0].T if fields == 1 else np.einsum("abk,bak->ab", flat, flat)
    sides = np.arange(count) if structure.pairing != TWO_SIDED else np.bincount(columns, structure.fields) > 0
    return np.sqrt(np.maximum(variances, 0) / heads) * (sides[:, None] != sides)
