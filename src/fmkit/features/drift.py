"""An array's column scaling as batches arrive. It is restated once all rows so far have left it far behind."""

from typing import Any, NamedTuple

import numpy as np

from fmkit.features.matrix import Matrix
from fmkit.features.scaling import Scaling, add_moments, wanted_scaling

DRIFT = 3  # a factor in the scale, or a distance in scales


class Drift(NamedTuple):
    """What a batch changes. Nothing has been changed yet."""

    scaling: Scaling
    moments: Any  # per feature, as `column_moments` sums them; None while all values have been 1
    touched: np.ndarray
    sums: np.ndarray  # the new moments of those
    restated: np.ndarray  # the columns whose scaling is new

    def committed(self) -> Any:
        if self.moments is not None:
            self.moments[self.touched] = self.sums
        return self.moments


def follow(scaling: Scaling, matrix: Matrix, moments: Any, counts: np.ndarray, rows: int, shift_freely: bool) -> Drift:
    """`rows` have come before, and `counts` of them had each feature."""
    if moments is None and len(matrix.csr.values) == 0 and len(scaling.scale) == 0:
        return Drift(scaling, None, *(np.zeros(0, int),) * 3)
    if moments is None or len(moments) != len(counts):
        # Of rows that no moments were kept for, only the scaling that they led to is known.
        shift, scale = scaling.columns(len(counts))
        known, moments = moments, np.column_stack([shift, counts, 0 * shift, counts * scale**2, counts])
        if known is not None:
            moments[: len(known)] = known[: len(counts)]
    moments, features = np.require(moments, np.float64, ["C", "W"]), matrix.csr.features.view(np.int32)
    touched = np.flatnonzero(np.bincount(features)) if 64 * len(features) > len(counts) else np.unique(features)
    before = moments[touched]
    add_moments(matrix, np.ones(matrix.height), moments)
    sums, moments[touched] = moments[touched], before
    (shift, scale), (old_shift, old_scale) = (
        wanted_scaling(sums, touched, rows + matrix.height, shift_freely),
        scaling.at(touched),
    )
    far = (scale > DRIFT * old_scale) | (DRIFT * scale < old_scale) | (np.abs(shift - old_shift) > DRIFT * scale)
    if far.any():
        scaling = scaling.changed(len(counts), touched[far], shift[far], scale[far])
    return Drift(scaling, moments, touched, sums, touched[far])
