"""Every public call at three sizes, beside a floor where there is one, and shapes of data unlike clicks or ratings."""

import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp
from sklearn.linear_model import SGDRegressor
from sklearn.metrics import log_loss

import fmkit
from benchmarks import xlearn_runner as xlearn
from benchmarks.datasets import Data, Split, one_hot
from benchmarks.harness import FMKIT, Bench, Run, case, timed
from benchmarks.stochastic import EPOCHS, our_epoch

SIZES = (1000, 1_000_000, 10_000_000)


def _ratings(rows: int) -> pl.DataFrame:
    """Users and items grow with the rows."""
    rng, users, items = np.random.default_rng(0), 50 + rows // 50, 20 + rows // 500
    user, item, price = (
        rng.integers(users, size=rows),
        (items ** rng.random(rows)).astype(int),
        rng.random(rows).round(3),
    )
    rating = (np.sin(user) * np.cos(item) + price + rng.normal(0, 0.5, rows)).round(2)
    return pl.DataFrame({"user": user, "item": item, "price": price, "rating": rating}).with_columns(
        item="i" + pl.col("item").cast(str)
    )


def _calls(table: pl.DataFrame, folder: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    frame, y, log = table.drop("rating"), table["rating"].to_numpy(), table["user", "item"]
    X, file = fmkit.FrameEncoder().fit_transform(frame, y), folder / "model.fm"
    make = partial(fmkit.FMRegressor, max_iter=4, random_state=0, verbose=False)
    yield (
        "floor: scikit-learn's linear SGD, 4 epochs",
        partial(SGDRegressor(max_iter=4, tol=None).fit, X, y.astype("f4")),
    )
    for solver in ("adagrad", "sgd", "ftrl", "sgda", "als", "mcmc"):
        yield f"fit an array, 4 passes of {solver}", partial(make(solver=solver).fit, X, y)
    plain, posterior = make(solver="adagrad"), make(solver="mcmc", max_iter=10)
    frames = {"polars": frame, "pandas": frame.to_pandas(), "pyarrow": frame.to_arrow()}
    for library, each in frames.items():
        yield f"fit {library}, 4 passes of adagrad", partial(plain.fit, each, y)
        yield f"predict {library}", partial(plain.predict, each)
    yield "partial_fit all rows", partial(plain.partial_fit, frame, y)
    yield "partial_fit 1,000 rows", partial(plain.partial_fit, frame[:1000], y[:1000])
    yield "explain a tenth of the rows", partial(plain.explain, frame[: len(y) // 10])
    yield "export to ONNX", partial(fmkit.export_onnx, plain, folder / "model.onnx")
    yield "export to libFM", partial(fmkit.export_libfm, plain, folder / "model.txt")
    yield "fit polars, 10 sweeps of mcmc", partial(posterior.fit, frame, y)
    yield "predict with return_std", partial(posterior.predict, frame, return_std=True)
    yield "fold", posterior.fold
    yield "save the posterior", partial(posterior.save, file)
    yield "load it", partial(fmkit.load, file)

    recommender, users = fmkit.FMRecommender(random_state=0, verbose=False), log["user"].unique()
    yield "fit a default recommender", partial(recommender.fit, log)
    yield "recommend for all users", partial(recommender.recommend, users)
    yield "similar for all items", partial(recommender.similar, "item", log["item"].unique())
    yield "predict its pairs", partial(recommender.predict, log)
    yield "partial_fit 1,000 events", partial(recommender.partial_fit, log[:1000])

    table.write_csv(folder / "rows.csv")
    table.write_parquet(folder / "rows.parquet")
    yield "write_libsvm", partial(fmkit.write_libsvm, folder / "rows.libsvm", X, y)
    yield "read_libsvm", partial(fmkit.read_libsvm, folder / "rows.libsvm")
    yield "floor: polars reads the CSV", partial(pl.read_csv, folder / "rows.csv")
    for kind in ("libsvm", "csv", "parquet"):
        train = [
            FMKIT,
            "train",
            f"rows.{kind}",
            "--solver",
            "adagrad",
            "--epochs",
            "1",
            *["--target", "rating"] * (kind != "libsvm"),
        ]
        predict = [FMKIT, "predict", "model.fm", f"rows.{kind}", "-o", "out.csv"]
        for name, command in (("train", train), ("train --stream", [*train, "--stream"]), ("predict", predict)):
            yield f"`fmkit {name}`, {kind}", partial(subprocess.check_output, command, cwd=folder)


@case
def every_call(bench: Bench, data: Data) -> None:
    seconds: dict[str, list[str]] = {}
    for _, work in _calls(_ratings(20_000), data.scratch):
        work()
    for rows in SIZES:
        for name, work in _calls(_ratings(rows), data.scratch):
            seconds.setdefault(name, []).append(f"{timed(work).seconds:.2g}")
    print(f"\n| seconds for | {' | '.join(f'{rows:,} rows' for rows in SIZES)} |\n|{'---|' * 4}")
    print(*(f"| {name} | {' | '.join(times)} |" for name, times in seconds.items()), "", sep="\n")


def _planted(X: Any, rng: np.random.Generator) -> Split:
    V, cut = rng.normal(size=(X.shape[1], 3)), X.shape[0] * 9 // 10
    scores = ((X @ V) ** 2 - X**2 @ V**2).sum(axis=1) / 3 + X @ V[:, 0]
    y = (2 * (scores - np.median(scores)) / scores.std() > rng.logistic(size=len(scores))).astype(int)
    return Split(X[:cut], y[:cut], X[cut:], y[cut:])


def _shapes() -> Iterator[tuple[str, Split, int]]:
    rng = np.random.default_rng(0)
    yield "100 dense columns", _planted(sp.csr_array(rng.normal(size=(100_000, 100)).astype("f4").round(2)), rng), 16
    words = (100_000 ** rng.random(20_000 * 500)).astype(np.int32)
    text = sp.csr_array((np.ones(len(words), "f4"), (np.arange(len(words), dtype=np.int32) // 500, words))).sign()
    yield "texts of 500 words", _planted(text / np.float32(16), rng), 16
    ids = rng.integers(0, [5_000_000, 100], (2_000_000, 2))
    yield "5M ids in one column", _planted(one_hot(ids, [5_000_000, 100]), rng), 16
    few = _planted(one_hot(rng.integers(0, 1000, (200_000, 10)), [1000] * 10), rng)
    yield "10 ids a row", few, 1
    yield "10 ids a row", few, 256


@case
def odd_shapes(bench: Bench, data: Data) -> None:
    import myfm

    def sweep(split: Split, rank: int, fit: Callable[..., Any]) -> Run:
        return timed(partial(fit, split, rank), per=3)

    def ours(split: Split, rank: int) -> Any:
        return split.fit(solver="mcmc", rank=rank, max_iter=3, n_jobs=1, draw_budget_mb=2000)

    def theirs(split: Split, rank: int) -> Any:
        return myfm.MyFMClassifier(rank).fit(sp.csr_matrix(split.X, dtype=float), split.y, n_iter=3, n_kept_samples=3)

    for name, split, rank in _shapes():
        xlearn.write(split, data.scratch)
        bench.compare(
            f"AdaGrad epoch, {name}, rank {rank}, 1 thr.",
            "xLearn",
            partial(our_epoch, split, rank=rank, n_jobs=1),
            partial(xlearn.epoch, split, data.scratch, rank, EPOCHS, 1),
        )
        bench.compare(
            f"MCMC, {name}, rank {rank}, 3 sweeps, 1 thr.",
            "myFM",
            *(partial(sweep, split, rank, fit) for fit in (ours, theirs)),
        )


@case
def many_classes(bench: Bench, data: Data) -> None:
    import modern_fm

    rng = np.random.default_rng(0)
    X = one_hot(rng.integers(0, 200, (55_000, 5)), [200] * 5)
    y = (X @ rng.normal(size=(1000, 100)) + rng.gumbel(size=(55_000, 100))).argmax(axis=1)

    def run(model: Any) -> Run:
        return timed(
            partial(model.fit, X[5000:], y[5000:]),
            lambda _: log_loss(y[:5000], model.predict_proba(X[:5000]), labels=range(100)),
        )

    models = (
        fmkit.FMClassifier(solver="adagrad", max_iter=4, n_jobs=1),
        modern_fm.FMClassifier(n_factors=16, max_iter=4, n_jobs=1),
    )
    bench.compare("4 epochs, 100 classes, 50,000 rows, 1 thr.", "modern-fm", *(partial(run, model) for model in models))
    bench.report("default fit, 100 classes, 50,000 rows", partial(run, fmkit.FMClassifier(random_state=0)))
