"""Higher orders, field-aware models and the rating presets."""

from functools import partial
from typing import Any

import numpy as np

import fmkit
from benchmarks import xlearn_runner as xlearn
from benchmarks.accuracy import report
from benchmarks.datasets import Data
from benchmarks.harness import Bench, case, timed
from benchmarks.stochastic import EPOCHS, our_epoch


@case
def beyond_degree_2(bench: Bench, data: Data) -> None:
    report(bench, "frappe", data.frappe(), degree=3)
    report(bench, "frappe", data.frappe(), field_aware=True)
    clicks = data.clicks()
    sides = (partial(our_epoch, clicks, degree=degree, n_jobs=1) for degree in (2, 3))
    bench.compare("AdaGrad epoch, clicks, degree 2", "fmkit, degree 3", *sides)


@case
def field_aware(bench: Bench, data: Data) -> None:
    split = data.clicks(200_000)
    xlearn.write(split, data.scratch, split.groups)
    for threads in (1, 2):
        bench.compare(
            f"field-aware epoch, 200,000 clicks, rank 4, {threads} thr.",
            "xLearn",
            partial(our_epoch, split, field_aware=True, rank=4, n_jobs=threads),
            partial(xlearn.epoch, split, data.scratch, 4, EPOCHS, threads, "ffm"),
        )


@case
def rating_presets(bench: Bench, data: Data) -> None:
    import surprise

    split = data.ml100k()[0]
    table = split.X.select("user", "item").with_columns(rating=split.y).to_pandas()
    ratings = surprise.Dataset.load_from_df(table, surprise.Reader()).build_full_trainset()

    def judge(model: Any) -> float:
        return split.error(np.array([model.predict(user, item).est for user, item, _ in split.X_test.iter_rows()]))

    models = (fmkit.presets.MF, surprise.SVD), (fmkit.presets.SVDpp, surprise.SVDpp)
    for (ours, theirs), sweeps in ((models[0], 300), (models[0], 40), (models[1], 300)):
        bench.compare(
            f"ml-100k u1, {ours.__name__}, {sweeps} sweeps",
            "Surprise",
            partial(timed, partial(ours(max_iter=sweeps, random_state=0).fit, split.X, split.y), split.judge),
            partial(timed, partial(theirs(random_state=0).fit, ratings), judge),
        )
