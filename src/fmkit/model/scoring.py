"""Raw scores of a design's rows, in bounded memory and on threads."""

from collections.abc import Callable

import numpy as np

from fmkit.features.design import Design
from fmkit.kernels.scoring import Fallbacks, add_fallbacks, refresh_rows, score_rows
from fmkit.kernels.threads import for_slices, split
from fmkit.model.parameters import Parameters

_SCORES_AT_ONCE, _LINKED_FLOATS = 1 << 22, 1 << 29


def map_scores(
    parameters: Parameters,
    design: Design,
    reduce: Callable[[np.ndarray], np.ndarray],
    threads: int = 1,
    order: np.ndarray | None = None,
    fallbacks: Fallbacks | None = None,
) -> np.ndarray:
    """`reduce` of the heads × rows scores, a piece of the rows at a time, joined along the last axis."""
    if design.n_features > parameters.n_features:
        raise ValueError(f"The data has {design.n_features} features, but the model only {parameters.n_features}.")
    rows = design.all_rows() if order is None else order
    structure, heads = parameters.structure, parameters.heads
    if design.rows.links.size and len(rows) > 1 and structure.is_plain:
        # Scoring each block row once pays unless the call is small beside the blocks or the model.
        linked = design.linked()
        once = len(design.rows.blocks.features) + 2 * linked.n_features
        if once < len(rows) * (design.mean_length - linked.mean_length) and (
            heads * linked.n_features * (1 + structure.width) < _LINKED_FLOATS
        ):
            parameters, design = _with_block_rows(parameters, design, threads), linked

    def score(part: slice) -> np.ndarray:
        scores = np.empty((heads, part.stop - part.start), np.float32)
        # Several heads take turns on a batch, so a large one keeps each head's table in the cache for longer.
        batch = design.batch(min(scores.shape[1], 1 << 15), 1 << (14 if heads == 1 else 17))
        score_rows(design.rows, rows[part], structure.kernel, parameters.tables, batch, structure.memo(1), scores)
        if fallbacks:
            add_fallbacks(design.rows.main, rows[part], fallbacks, scores)
        if not np.isfinite(scores).all():
            row = rows[part][np.argmin(np.isfinite(scores).all(axis=0))]
            raise OverflowError(f"The score of row {row} overflows: its values lie far outside the training data.")
        return reduce(scores)

    def score_pieces(part: slice) -> list[np.ndarray]:
        return [
            score(piece)
            for piece in split(part.start, part.stop, 1 + heads * (part.stop - part.start) // _SCORES_AT_ONCE)
        ]

    if len(rows) <= 1:
        return score(slice(0, len(rows)))
    cost = heads * (5 + design.mean_length * (1 + structure.width / 12))
    pieces = [piece for some in for_slices(score_pieces, len(rows), cost, threads) for piece in some]
    return np.concatenate(pieces, axis=-1)


def _with_block_rows(parameters: Parameters, design: Design, threads: int) -> Parameters:
    """A copy that has the pseudo-features of `design.linked()`."""
    first, batch = design.n_features, design.block_rows().gathered()
    extended = parameters.copy(n_features=first + design.block_edges[-1])
    structure = parameters.structure

    def fill(heads: slice) -> None:
        for linear, factors in zip(extended.tables.linear[heads], extended.tables.factors[heads], strict=True):
            refresh_rows(
                batch, 0, len(batch.starts) - 1, structure.kernel, linear, factors, factors[first:], linear[first:, 0]
            )

    for_slices(fill, parameters.heads, len(batch.values) * (1 + structure.width / 16), threads)
    return extended
