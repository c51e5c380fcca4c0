"""Arranging the data by feature for a sweep."""

import numpy as np

from fmkit.kernels.compilation import kernel
from fmkit.kernels.loops import steps
from fmkit.kernels.rows import Batch, batch_span, span
from fmkit.kernels.sweep import Columns

COLOURS = 63


@kernel
def colour_features(starts: np.ndarray, rows: np.ndarray, taken: np.ndarray, colours: np.ndarray) -> None:
    """Give each column the lowest colour that none of its rows has yet, or COLOURS if there is none.

    Columns of one colour share no row, so they can be updated at the same time.
    """
    for j in range(len(colours)):
        start, stop = span(starts, j)
        used = colour = 0
        for p in steps(start, stop):
            used |= taken[rows[p]]
        while colour < COLOURS and used >> colour & 1:
            colour += 1
        colours[j] = colour
        if colour < COLOURS:
            for p in steps(start, stop):
                taken[rows[p]] |= 1 << colour


@kernel
def fill_columns(batch: Batch, cursors: np.ndarray, columns: Columns) -> None:
    """Transpose the batch. `cursors` holds where each feature's entries go."""
    for i in range(len(batch.starts) - 1):
        start, stop = batch_span(batch, i)
        for p in steps(start, stop):
            at = cursors[batch.features[p]]
            cursors[batch.features[p]] += 1
            columns.rows[at] = i
            if len(columns.values):
                columns.values[at] = batch.values[p]
            if len(columns.partners):
                other = start + stop - 1 - p
                columns.partners[at] = batch.features[other]
                if len(columns.partner_values):
                    columns.partner_values[at] = batch.values[other] * (other != p)
