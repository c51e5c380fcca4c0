"""Raw tables: accuracy with no preparation, and the speed of encoding."""

from functools import partial

import numpy as np
import polars as pl
from sklearn.preprocessing import OneHotEncoder

import fmkit
from benchmarks.accuracy import report
from benchmarks.datasets import Data, Split
from benchmarks.harness import Bench, Run, case, per_call, timed

HISTORIES = [("user", "item"), ("item", "user")]
LIBRARIES = {"polars": lambda frame: frame, "pandas": pl.DataFrame.to_pandas, "pyarrow": pl.DataFrame.to_arrow}


@case
def raw_tables(bench: Bench, data: Data) -> None:
    report(bench, "adult, raw frame", data.frames("adult", "income"))
    report(bench, "ml-1m, raw frame", data.frames("ml-1m", "rating"))
    split, tables = data.ml100k()
    model = fmkit.FMRegressor(rank=32, max_iter=500, loss="ordinal", history=HISTORIES, random_state=0)
    work = "ml-100k u1 with day, histories and tables, ordinal, rank 32, 500 sweeps"
    bench.report(work, partial(timed, partial(model.fit, split.X, split.y, tables=tables), split.judge))


@case
def raw_histories(bench: Bench, data: Data) -> None:
    split = data.frames("ml-1m", "rating")
    for loss in ("squared", "ordinal"):
        fit = partial(split.fit, rank=32, max_iter=200, loss=loss, history=HISTORIES)
        bench.report(f"ml-1m, raw frame, both histories, {loss}, rank 32, 200 sweeps", partial(timed, fit, split.judge))


@case
def new_users(bench: Bench, data: Data) -> None:
    ratings = pl.concat(data.tables("ml-1m"))
    test, train = (ratings.filter((pl.col("user") % 10 == 0) == withheld) for withheld in (True, False))
    split = Split(train.drop("rating"), train["rating"].to_numpy(), test, test["rating"].to_numpy())
    means = test.join(train.group_by("item").agg(mean=pl.mean("rating")), "item", "left", maintain_order="left")
    baseline = split.error(means["mean"].fill_null(split.y.mean()).to_numpy())
    bench.report("ml-1m, withheld users, each item's mean rating", lambda: Run(0, baseline))
    report(bench, "ml-1m, withheld users", split)
    report(bench, "ml-1m, withheld users", split, solver="adagrad")
    report(bench, "ml-1m, withheld users", split, history=HISTORIES, max_iter=50)


@case
def encode(bench: Bench, data: Data) -> None:
    rng, sizes = np.random.default_rng(0), np.geomspace(5, 200_000, 20).astype(int)
    integers = pl.DataFrame({f"c{size}": 7919 * rng.integers(0, size, 5_000_000) for size in sizes})
    for kind, table in (("integers", integers), ("strings", integers.select(pl.all().cast(pl.String) + "x"))):
        for library, convert in LIBRARIES.items():
            frame = convert(table)
            sides = (partial(encoder.fit_transform, frame) for encoder in (fmkit.FrameEncoder(), OneHotEncoder()))
            bench.compare(f"encode 5M × 20 {kind}, {library}", "OneHotEncoder", *(partial(timed, s) for s in sides))


@case
def one_row(bench: Bench, data: Data) -> None:
    split = data.frames("adult", "income")
    model = split.fit()
    for library, convert in (LIBRARIES | {"dict": lambda frame: frame.row(0, named=True)}).items():
        work = partial(model.predict_proba, convert(split.X_test[:1]))
        bench.report(f"predict one row of adult from 285 draws, {library}", partial(per_call, work))
