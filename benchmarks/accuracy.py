"""What fmkit reaches with no settings but those named. Results are log loss or RMSE on the test part."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import Data, Split
from benchmarks.harness import Bench, case, timed


def report(bench: Bench, name: str, split: Split, **settings: Any) -> None:
    named = "".join(f", {key} {value}" for key, value in settings.items())
    bench.report(name + named, partial(timed, partial(split.fit, **settings), split.judge))


@case
def defaults(bench: Bench, data: Data) -> None:
    for name, split in (("a9a", data.a9a()), ("frappe", data.frappe()), ("ml-1m", data.ml1m())):
        for solver in ("auto", "adagrad", "als"):
            report(bench, name, split, solver=solver)


@case
def ordinal(bench: Bench, data: Data) -> None:
    report(bench, "ml-1m with both histories", data.ml1m(histories=True), loss="ordinal", rank=32, max_iter=200)


@case
def folding(bench: Bench, data: Data) -> None:
    ratings, frappe = data.ml1m(), data.frappe()
    regressor, classifier = ratings.fit(), frappe.fit()
    bench.report("ml-1m, folded", partial(timed, regressor.fold, ratings.judge))
    bench.report("frappe, folded", partial(timed, classifier.fold, frappe.judge))
    bench.report("frappe, folded given X", partial(timed, partial(classifier.fold, X=frappe.X), frappe.judge))
    bench.report(
        "ml-1m, share of test ratings within ±1.645 standard deviations",
        lambda: timed(
            partial(regressor.predict, ratings.X_test, return_std=True),
            lambda answer: np.mean(np.abs(ratings.y_test - answer[0]) < 1.645 * answer[1]),
        ),
    )
