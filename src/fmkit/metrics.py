"""Measures of top-k lists. Tied items count as their average over all orders, so a tie earns nothing."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.frames.cells import firsts
from fmkit.features.frames.sources import Source, make_frame
from fmkit.recommend.log import number_queries

NAMES = ("precision", "recall", "f1", "ndcg", "map", "mrr", "auc", "coverage")
_SCORES_AT_ONCE = 1 << 23


def ranking_metrics(scores: Iterable[Any], relevant: Iterable[Any], k: int = 10) -> dict[str, float]:
    """Means over the queries that have a relevant item. docs/recommendation.md gives the formulas.

    Each query has a row of `scores`, −inf for an item that is not eligible, and the numbers of its `relevant` items.
    A number below 0 is a relevant item that is not in the catalogue.
    """
    if k < 1:
        raise ValueError(f"k={k!r} is not valid. Use a whole number from 1.")
    results, never_shown = list[Any](), np.ones(())
    for row, items in zip(scores, relevant, strict=True):
        row, items = np.asarray(row), np.unique(np.asarray(items, np.intp))
        if np.isnan(row).any() or items.max(initial=-1) >= len(row):
            raise ValueError(f"Query {len(results)} has a score that is NaN, or a relevant item that has no score.")
        if len(items):
            ordered = np.sort(row)
            ordered = ordered[ordered.searchsorted(-np.inf, "right") :]
            results.append(_one_query(ordered, row[items[items >= 0]], len(items), k))
            last = ordered[-min(k, len(ordered))] if len(ordered) else np.inf
            above, tied = row > last, row == last
            never_shown = never_shown * (1 - above - tied * min(1, (k - above.sum()) / max(1, tied.sum())))
    if not results:
        raise ValueError("No query has a relevant item, so there is nothing to measure.")
    table = np.array(results)
    precision, recall, ndcg, average_precision, reciprocal_rank = table[:, :5].mean(axis=0).tolist()
    defined = table[~np.isnan(table[:, 5]), 5]
    f1, auc = 2 * precision * recall / (precision + recall or 1), float(defined.mean()) if len(defined) else np.nan
    values = precision, recall, f1, ndcg, average_precision, reciprocal_rank, auc, float(1 - never_shown.mean())
    return dict(zip(NAMES, values, strict=True))


def _one_query(ordered: np.ndarray, wanted: np.ndarray, total: int, k: int) -> tuple[Any, ...]:
    """From the eligible scores in rising order, the relevant items' scores, and their number with the absent ones."""
    levels, counts = (each[::-1] for each in np.unique(wanted[wanted > -np.inf], return_counts=True))
    below, not_above = ordered.searchsorted(levels, "left"), ordered.searchsorted(levels, "right")
    hits = gain = precisions = reciprocal = 0.0
    earlier = 0
    for above, tied, count in zip(
        (len(ordered) - not_above).tolist(), (not_above - below).tolist(), counts.tolist(), strict=True
    ):
        if above >= k:
            break
        none_yet = float(earlier == 0)
        for offset in range(min(tied, k - above)):
            place, chance = above + offset + 1, count / tied
            hits, gain = hits + chance, gain + chance / np.log2(place + 1)
            precisions += chance * (earlier + 1 + offset * (count - 1) / max(1, tied - 1)) / place
            first = none_yet * min(1, count / (tied - offset))
            reciprocal, none_yet = reciprocal + first / place, none_yet - first
        earlier += count
    found, ideal = int(counts.sum()), (1 / np.log2(np.arange(min(k, total)) + 2)).sum()
    pairs, wins = found * (len(ordered) - found), counts @ (below + not_above) / 2 - found**2 / 2
    return (
        hits / k,
        hits / total,
        gain / ideal,
        precisions / min(k, total),
        reciprocal,
        wins / pairs if pairs else np.nan,
    )


def evaluate(recommender: Any, test: Any, k: int = 10, exclude_seen: bool | None = None, candidates: Any = None) -> Any:
    """A frame of `metric`, `model` and `popularity`, the baseline that ranks items by their training events.

    The events of `test` with the same user and context are one query. If seen items are excluded, they are not
    relevant either. With `candidates`, only those items are ranked and relevant.
    """
    engine, source, threads = recommender._engine, Source(test, "The test log"), recommender._threads
    if source.n_rows == 0:
        raise ValueError("The test log is empty, so there is nothing to measure.")
    exclude_seen = recommender._plan().exclude_seen if exclude_seen is None else exclude_seen
    users = [source.codes(engine.user)] if engine.user else []
    query = number_queries(engine.schema.design_of(source, threads), *users)
    queries, size = engine.queries(source, threads).take(firsts(query)), len(engine.catalogue)
    items = engine.catalogue.numbers(source)
    items = np.where(items < 0, size + source.codes(engine.catalogue.name), items)  # unknown ones stay distinct
    relevant = sp.csr_array((np.ones(len(items)), (query, items)), (len(queries.vectors), items.max(initial=size) + 1))
    ranked = np.arange(size) if candidates is None else engine.catalogue.among(candidates)
    places = -1 - np.arange(relevant.shape[1])
    places[ranked] = np.arange(len(ranked))

    def seen(number: int) -> np.ndarray:
        if not (exclude_seen and queries.seen):
            return ranked[:0]
        matrix, row = queries.seen[0], queries.seen[1][number]
        return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]

    def scores(of_model: bool) -> Iterator[np.ndarray]:
        numbers = np.arange(len(queries.vectors))
        for part in np.array_split(numbers, 1 + len(numbers) * size // _SCORES_AT_ONCE):
            table = (
                engine.all_scores(queries.take(part), threads)
                if of_model
                else np.tile(engine.popularity * 1.0, (len(part), 1))
            )
            for number, row in zip(part, table, strict=True):
                row[seen(number)] = -np.inf
                yield row if candidates is None else row[ranked]

    wanted = [
        places[np.setdiff1d(each, seen(n), True)]
        for n, each in enumerate(np.split(relevant.indices, relevant.indptr[1:-1]))
    ]
    wanted = wanted if candidates is None else [each[each >= 0] for each in wanted]
    table = {
        name: np.array(list(ranking_metrics(scores(name == "model"), wanted, k).values()))
        for name in ("model", "popularity")
    }
    return make_frame({"metric": np.array(NAMES, object), **table}, engine.schema.library)
