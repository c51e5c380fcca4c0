"""The rounds of training as Spark jobs. Every task is a pure function of its input, so a retry changes nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import scipy.sparse as sp
from pyspark import StorageLevel
from pyspark.sql import DataFrame

from fmkit.estimators.base import weighted_sample
from fmkit.estimators.targets import check_weights
from fmkit.features.design import Census
from fmkit.features.matrix import check_matrix
from fmkit.kernels.encoding import hash_rows
from fmkit.kernels.rows import NO_VALUES
from fmkit.model.unseen import fill_unseen
from fmkit.solvers.averaging import Averaging, Changes, Round, Share, merge
from fmkit.solvers.fitting import DEFAULT_PASSES, PATIENCE, Attempt, Fit
from fmkit.solvers.loop import train
from fmkit.solvers.problem import FEWEST_TO_SPLIT
from fmkit.solvers.progress import ProgressBar
from fmkit.solvers.recipes import RECIPES
from fmkit.spark.arrow import map_partitions, settled
from fmkit.spark.survey import Roles, survey

_SHARE_ENTRIES, _FEWEST_ROWS, _SHARES_PER_CORE, _MOST_DEALT = 1 << 26, 200, 4, 32
_HELD_OUT, _AFFORDABLE = 20_000, 0.03  # above this share of the rows, a second model trains on the held-out ones too
_SHARD_FLOATS, _SHARDS_PER_JOB = 1 << 23, 16  # Spark refuses a job whose results exceed 1 GB


def fit_on_spark(frame: DataFrame, roles: Roles, estimator: Any) -> None:
    estimator._check_parameters()
    found, context = survey(frame, roles, estimator), frame.sparkSession.sparkContext
    wanted = min(
        frame.rdd.getNumPartitions(), _SHARES_PER_CORE * context.defaultParallelism, found.rows // _FEWEST_ROWS
    )
    workers = max(wanted, 1 + int(found.rows * found.mean_length) // _SHARE_ENTRIES)
    passes = estimator.max_iter or DEFAULT_PASSES["adagrad"]
    stops = estimator.early_stopping and passes > PATIENCE and found.rows >= FEWEST_TO_SPLIT
    sent = context.broadcast((estimator, found))
    shares = _deal(frame, roles, sent, workers, stops * -(-_HELD_OUT // workers)).persist(StorageLevel.MEMORY_AND_DISK)
    try:
        twin = stops and _AFFORDABLE * found.rows < _HELD_OUT
        patience = stops * PATIENCE * (1 + twin)  # a round on few rows moves little, so plateaus last longer
        censuses = _censuses(shares, found.encoder.n_features, [False, None] if twin else [False])
        with ProgressBar(estimator.verbose) as progress:

            def attempt(recipe: int) -> Attempt:
                settings = replace(found.settings, recipe=RECIPES["adagrad"][recipe])
                solver = Averaging(partial(_exchange, shares), settings, censuses, found.bias, workers)
                progress.begin("round", passes)
                run = train(solver, passes, progress, solver.validate if stops else None, patience, stops)
                return Attempt(recipe, run, solver)

            chosen = min(map(attempt, found.contenders if stops else [found.recipe]), key=attrgetter("run.best_loss"))
    finally:
        shares.unpersist()
        sent.unpersist()
    model, state, best = chosen.result()
    if found.encoder.groups is not None:
        fill_unseen(model, found.encoder.groups)
    state |= {"unit": found.unit}
    result = Fit("adagrad", model, state, found.settings.seed, chosen.recipe, chosen.run.history, best, best)
    estimator._adopt(found.encoder, result, found.classes)


def _deal(frame: DataFrame, roles: Roles, sent: Any, workers: int, held_out: int) -> Any:
    """An RDD of (worker, share). Rows are dealt out like cards, so that shares are alike even for sorted input."""

    def encode(table: Any, partition: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
        (estimator, found), (X, y, weights) = sent.value, roles.split(table)
        design, y = estimator._read(found.encoder, X, y, "")
        weights = check_weights(weights, len(y), roles.weight or "")
        if weights is not None and not weights.any():
            return
        sample = weighted_sample(
            design, estimator._encode(y, found.settings.response, found.classes, "y"), weights, found.unit
        )[0]
        weights = sample.weights if len(sample.weights) else np.ones(len(y), np.float32)
        hashes = np.column_stack([sample.targets, weights]).view(np.int64).ravel()
        hash_rows(design.rows, hashes)
        order, matrix, hands = (
            sample.order[np.argsort(hashes[sample.order])],
            design.expanded(),
            min(workers, _MOST_DEALT),
        )
        for hand in range(hands):
            rows = order[hand::hands]
            yield (
                (partition + hand * workers // hands) % workers,
                (partition, matrix[rows], sample.targets[rows], weights[rows]),
            )

    def collect(worker: int, dealt: Iterable[tuple[int, tuple[Any, ...]]]) -> Iterator[tuple[int, Share]]:
        hands = sorted((hand for _, hand in dealt if len(hand[2])), key=lambda hand: hand[0])
        if hands:
            _, matrices, targets, weights = zip(*hands, strict=True)
            matrix, joined = check_matrix(sp.vstack(matrices, "csr")), np.concatenate(weights)
            key = sent.value[1].settings.seed + worker
            yield (
                worker,
                Share.of(matrix, np.concatenate(targets), NO_VALUES if (joined == 1).all() else joined, key, held_out),
            )

    return map_partitions(frame, encode).partitionBy(workers, int).mapPartitionsWithIndex(collect)


def _censuses(shares: Any, n_features: int, kinds: list[bool | None]) -> list[Census]:
    """Counts are whole numbers, squared norms too, so the order in which they are added up does not matter."""

    def count(item: tuple[int, Share]) -> np.ndarray:
        table = np.zeros((len(kinds), 2 + n_features), np.int64)
        for row, sample in zip(table, map(item[1].rows, kinds), strict=True):
            census = sample.census()
            row[:2] = len(sample.order), 1024 * census.mean_square_norm * len(sample.order)
            row[2 + item[1].features] = census.counts
        return settled(table)

    return [
        Census(row[2:].clip(max=2**32 - 1).astype(np.uint32), np.zeros(0, np.uint32), float(row[1] / 1024 / row[0]))
        for row in shares.map(count).treeReduce(np.add)
    ]


def _exchange(shares: Any, start: Round) -> tuple[list[Changes], np.ndarray]:
    """Workers send the changes of each range of features to one task, which merges them."""
    factors, context = start.models[0].factors, shares.context
    shards = 1 + len(start.models) * factors.size // _SHARD_FLOATS
    edges, sent = np.linspace(-1, factors.shape[1], shards + 1).astype(int).tolist(), context.broadcast(start)

    def work(item: tuple[int, Share]) -> Iterator[tuple[int, tuple[Any, ...]]]:
        changes, totals = settled(sent.value.run(item[1], item[0]))
        for shard, edge in enumerate(pairwise(edges)):
            yield shard, (item[0], [each.between(*edge) for each in changes], totals)

    def combine(items: Iterable[tuple[int, tuple[Any, ...]]]) -> Iterator[tuple[list[Changes], np.ndarray]]:
        _, changes, totals = zip(*sorted((value for _, value in items), key=lambda value: value[0]), strict=True)
        yield [merge(list(each)) for each in zip(*changes, strict=True)], np.sum(totals, axis=0)

    try:
        results = shares.flatMap(work).partitionBy(shards, int).mapPartitions(combine)
        jobs = [range(shards)[first : first + _SHARDS_PER_JOB] for first in range(0, shards, _SHARDS_PER_JOB)]
        merged, totals = zip(*(each for job in jobs for each in context.runJob(results, iter, list(job))), strict=True)
    finally:
        sent.destroy()
    return [Changes(*map(np.concatenate, zip(*each, strict=True))) for each in zip(*merged, strict=True)], totals[0]
