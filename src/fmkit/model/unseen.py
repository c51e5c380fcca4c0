"""What a feature scores if no training row had it, where groups say what it should resemble."""

import numpy as np

from fmkit.features.design import Design
from fmkit.kernels.scoring import refresh_rows
from fmkit.kernels.sweep import copy_group_rows, group_moments
from fmkit.kernels.vector import LANES
from fmkit.model.model import Model


def fill_unseen(model: Model, design: Design) -> None:
    """In place: its group's mean, which a sampler has drawn already; or the mean of the block rows it stands for."""
    parameters, (_, linear, factors) = model.parameters, model.parameters.slot()
    width, seen, unseen = factors.shape[2], np.flatnonzero(model.counts), np.flatnonzero(model.counts == 0)
    if design.groups is not None and not model.is_posterior and len(unseen):
        sizes = np.bincount(design.groups[seen], minlength=design.groups.max() + 1)[:, None]
        for weights, vectors in zip(parameters.tables.linear, parameters.tables.factors, strict=True):
            moments = np.zeros((len(sizes), 2, width + LANES))
            group_moments(seen, design.groups, weights, vectors, moments)
            copy_group_rows(unseen, design.groups, (moments[:, 0] / (sizes + 1)).astype(np.float32), weights, vectors)
    for feature, rows in design.averages:
        if len(rows) and not model.counts[feature]:
            batch = design.block_rows().gathered(rows)
            scores, sums = np.empty(len(rows), np.float32), parameters.structure.memo(len(rows))
            for head in range(parameters.heads):
                tables = parameters.tables.linear[head], parameters.tables.factors[head]
                refresh_rows(batch, 0, len(rows), parameters.structure.kernel, *tables, sums, scores)
                linear[head, feature], factors[head, feature] = scores.mean(), sums[:, :width].mean(axis=0)
