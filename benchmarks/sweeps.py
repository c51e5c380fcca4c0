"""MCMC and ALS. Times are of the whole fit, per sweep. myFM has one thread."""

import contextlib
import io
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

import fmkit
from benchmarks.datasets import Data, Split
from benchmarks.harness import Bench, Run, case, per_pass, timed


def _myfm_input(X: Any) -> dict[str, Any]:
    from myfm import RelationBlock

    if not isinstance(X, fmkit.Relational):
        return {"X": sp.csr_matrix(X, dtype=float)}
    return {"X": None, "X_rel": [RelationBlock(index, sp.csr_matrix(block)) for block, index in X.blocks]}


def _myfm(split: Split, rank: int, sweeps: int, draws: int | None = None) -> Any:
    import myfm

    model = (myfm.MyFMClassifier if split.binary else myfm.MyFMRegressor)(rank=rank, random_seed=0)
    settings = {"n_iter": sweeps, "n_kept_samples": draws or sweeps - sweeps // 20, "grouping": split.groups}
    with contextlib.redirect_stderr(io.StringIO()):
        return model.fit(y=split.y, **_myfm_input(split.X), **settings)


def _myfm_predict(split: Split, model: Any) -> np.ndarray:
    return (model.predict_proba if split.binary else model.predict)(**_myfm_input(split.X_test))


def myfm_run(split: Split, rank: int, sweeps: int, per: int) -> Callable[[], Run]:
    """Run once and remembered: it takes minutes, which evens out the noise by itself."""
    return cache(
        partial(timed, partial(_myfm, split, rank, sweeps), lambda fit: split.error(_myfm_predict(split, fit)), per)
    )


def _compare_fits(bench: Bench, name: str, split: Split, rank: int, sweeps: int, *threads: int) -> None:
    theirs = myfm_run(split, rank, sweeps, sweeps)
    for count in threads:
        ours = partial(split.fit, solver="mcmc", rank=rank, max_iter=sweeps, n_jobs=count)
        work = f"MCMC, {name}, rank {rank}, {sweeps} sweeps, {count} thr."
        bench.compare(work, "myFM", partial(timed, ours, split.judge, sweeps), theirs)


@case
def mcmc(bench: Bench, data: Data) -> None:
    for rank in (16, 32):
        _compare_fits(bench, "ml-1m", data.ml1m(), rank, 100, 1, 2)


@case
def mcmc_ranks(bench: Bench, data: Data) -> None:
    for rank, sweeps in ((8, 30), (10, 30), (128, 10)):
        _compare_fits(bench, "ml-1m", data.ml1m(), rank, sweeps, 1)


@case
def mcmc_fields(bench: Bench, data: Data) -> None:
    _compare_fits(bench, "frappe", data.frappe(), 16, 300, 1, 2)
    _compare_fits(bench, "200,000 clicks", data.clicks(200_000), 16, 20, 1, 2)


@case
def mcmc_blocks(bench: Bench, data: Data) -> None:
    _compare_fits(bench, "ml-1m with both histories", data.ml1m(histories=True), 32, 200, 2)


@case
def posterior(bench: Bench, data: Data) -> None:
    split = data.ml1m()
    ours, theirs = split.fit(max_iter=40, n_jobs=1), _myfm(split, 16, 40)
    bench.compare(
        "predict ml-1m's test part from 38 draws, 1 thr.",
        "myFM",
        partial(timed, partial(ours.predict, split.X_test), split.error),
        partial(timed, partial(_myfm_predict, split, theirs), split.error),
    )


@case
def als(bench: Bench, data: Data) -> None:
    from cmfrec import CMF

    split = data.ml1m()
    first_item = int((split.groups == 0).sum())
    train, test = ((X.indices[::2], X.indices[1::2] - first_item) for X in (split.X, split.X_test))
    ratings = sp.coo_matrix((split.y, train), shape=(first_item, split.X.shape[1] - first_item))
    settings = {"solver": "als", "rank": 32, "early_stopping": False, "n_jobs": 2}
    bench.compare(
        "ALS sweep, ml-1m, rank 32, 2 thr.",
        "cmfrec",
        lambda: per_pass(lambda sweeps: split.fit(max_iter=sweeps, **settings), 20, split.judge),
        lambda: per_pass(
            lambda sweeps: CMF(k=32, lambda_=15, niter=sweeps, nthreads=2, verbose=False).fit(ratings),
            20,
            lambda model: split.error(model.predict(*test)),
        ),
    )
