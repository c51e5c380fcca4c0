"""FMRanker."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from fmkit.estimators.base import BaseFM, weighted_sample
from fmkit.estimators.targets import check_numbers, check_weights
from fmkit.features.frames.lookup import MISSING
from fmkit.features.frames.sources import Source, is_frame
from fmkit.features.frames.vocabulary import Vocabulary
from fmkit.kernels.rows import NO_VALUES
from fmkit.model.model import Response
from fmkit.solvers.pairwise import Pairs


class FMRanker(BaseFM):
    """A factorization machine that learns which of two rows should score higher.

    `loss` is "logistic" (which "auto" means) or "hinge", of the difference of their scores.
    docs/reference.md describes all parameters.
    """

    _kind = "FMRanker"

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        pairs: Any = None,
        tables: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
    ) -> Self:
        """Rank the rows of each `qid` by their relevance y; or learn from `pairs` of row numbers, (better, worse).

        Without `qid`, all rows are one group. With a dataframe, y and `qid` may be names of its columns.
        `sample_weight` has a weight for each row, or for each pair.
        """
        self._check_parameters()
        if (y is None) == (pairs is None) or (pairs is not None and qid is not None):
            raise ValueError("Give either the relevance y with its qid, or pairs.")
        rows = Source(X).n_rows if is_frame(X) else np.shape(X)[0]
        if pairs is None:
            groups = _groups(X, qid, rows, "qid")
        else:
            pairs, y = _check_pairs(pairs, rows)
            groups = connected_components(
                sp.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (rows, rows)), directed=False
            )[1]
        encoder, design, relevance = self._read_training(X, y, tables, groups=groups)
        weights = check_weights(sample_weight, design.n_rows if pairs is None else len(pairs))
        if pairs is None:
            sample, unit = weighted_sample(design, NO_VALUES, weights)
            sample = Pairs.within_groups(sample, relevance, groups)
        else:
            sample, unit = weighted_sample(design, NO_VALUES, np.ones(len(pairs)) if weights is None else weights)
            sample = Pairs.given(sample, pairs)

        validation = None
        if X_val is not None:
            y_val, qid_val = (a if b is None and isinstance(a, str) else b for a, b in ((y, y_val), (qid, qid_val)))
            if qid is not None and qid_val is None:
                raise ValueError("X_val needs its query groups too. Pass qid_val.")
            held_out, y_val = self._read(encoder, X_val, y_val, "_val")
            groups = _groups(X_val, qid_val, held_out.n_rows, "qid_val")
            validation = Pairs.within_groups(weighted_sample(held_out, NO_VALUES, None)[0], y_val, groups)
        return self._adopt(encoder, self._train(encoder, sample, validation, Response("logistic"), unit), None)

    def _check_targets(self, y: Any, rows: int, name: str) -> np.ndarray:
        return check_numbers(y, rows, name)

    def predict(self, X: Any) -> np.ndarray:
        """A score for each row. Only its order among the rows of one query means anything."""
        return self._model.scores(*self._inputs(X))[0]

    def score(self, X: Any, y: Any, qid: Any = None, k: int = 10) -> float:
        """NDCG@k with the relevance as gain, averaged over the groups that have any. Tied rows share their places."""
        model = self._model
        design, relevance = self._read(self._encoder, X, y, "")
        groups, gains = _groups(X, qid, design.n_rows, "qid"), relevance - min(0, relevance.min())

        def discounted(scores: np.ndarray) -> np.ndarray:
            order = np.lexsort((-scores, groups))
            group, place = groups[order], np.arange(len(order)) - groups[order].searchsorted(groups[order])
            tie = np.cumsum(np.append(False, (np.diff(group) != 0) | (np.diff(scores[order]) != 0)))
            shared = np.bincount(tie, gains[order]) / np.bincount(tie)
            return np.bincount(group, shared[tie] * (place < k) / np.log2(place + 2))

        reached, ideal = discounted(model.scores(design, self._threads)[0]), discounted(gains)
        return float(np.mean(reached[ideal > 0] / ideal[ideal > 0])) if ideal.any() else 0.0


def _groups(X: Any, qid: Any, rows: int, name: str) -> np.ndarray:
    if qid is None:
        return np.zeros(rows, np.intp)
    cells = (Source(X).scalars(qid) if isinstance(qid, str) else Source({name: qid}).scalars(name)).factorized()
    if cells.n_rows != rows:
        raise ValueError(f"{name} has {cells.n_rows} values for {rows} rows. Give each row its query's id.")
    groups = Vocabulary.fit(cells).row_slots(cells).astype(np.intp)
    if (groups == MISSING).any():
        raise ValueError(f"{name} is missing in row {np.argmax(groups == MISSING)}. Give each row its query's id.")
    return groups


def _check_pairs(pairs: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs, and each row's wins less its losses, from which a frame's encoder learns."""
    pairs = np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu" or len(pairs) == 0:
        raise ValueError(f"pairs must be row numbers of shape (n, 2), not {pairs.dtype} of shape {pairs.shape}.")
    outside = ((pairs < 0) | (pairs >= rows)).any(axis=1)
    if outside.any():
        raise ValueError(f"pairs[{outside.argmax()}] is {pairs[outside.argmax()]}, but X has rows 0 to {rows - 1}.")
    wins, losses = (np.bincount(side.astype(np.intp), minlength=rows) for side in pairs.T)
    return pairs, (wins - losses) / np.maximum(wins + losses, 1)
