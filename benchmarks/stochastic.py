"""AdaGrad, the libsvm reader and prediction."""

import subprocess
import time
import tracemalloc
from functools import partial
from statistics import mean
from typing import Any
from unittest import mock

from sklearn.linear_model import LogisticRegression

import fmkit
from benchmarks import xlearn_runner as xlearn
from benchmarks.datasets import Data, Split, click_log, holding_out
from benchmarks.harness import FMKIT, Bench, Run, case, per_call, timed
from fmkit.solvers.stochastic import Descent

EPOCHS = 4


def our_epoch(split: Split, **settings: Any) -> Run:
    """The mean of the epochs' own times, as xLearn reports its own. Set-up varies too much to be subtracted."""
    settings |= {"solver": "adagrad", "lock_free": True, "early_stopping": False}
    seconds, run_pass = [], Descent.run_pass

    def timed_pass(*arguments: Any) -> Any:
        started, record = time.perf_counter(), run_pass(*arguments)
        seconds.append(time.perf_counter() - started)
        return record

    with mock.patch.object(Descent, "run_pass", timed_pass):
        result = timed(partial(split.fit, max_iter=EPOCHS, **settings), split.judge).result
    return Run(mean(seconds), result)


def _compare_epochs(bench: Bench, data: Data, name: str, split: Split, *shapes: tuple[int, int]) -> None:
    xlearn.write(split, data.scratch)
    for rank, threads in shapes:
        bench.compare(
            f"AdaGrad epoch, {name}, rank {rank}, {threads} thr.",
            "xLearn",
            partial(our_epoch, split, rank=rank, n_jobs=threads),
            partial(xlearn.epoch, split, data.scratch, rank, EPOCHS, threads),
        )


@case
def epoch(bench: Bench, data: Data) -> None:
    _compare_epochs(bench, data, "clicks", data.clicks(), (16, 1), (16, 2))


@case
def epoch_ranks(bench: Bench, data: Data) -> None:
    _compare_epochs(bench, data, "clicks", data.clicks(), (4, 1), (10, 1), (24, 1), (100, 1))


@case
def epoch_rows(bench: Bench, data: Data) -> None:
    for rows, fields, real in ((3_000_000, 2, False), (2_000_000, 8, True), (100_000, 200, True)):
        name = f"{fields} {'real values' if real else 'ids'} a row"
        _compare_epochs(bench, data, name, holding_out(*click_log(rows, fields, real)), (16, 1))


@case
def files(bench: Bench, data: Data) -> None:
    path = data.clicks_path()

    def compare(threads: int) -> None:
        command = [FMKIT, "train", path, "--epochs", "3", "-j", str(threads)]
        bench.compare(
            f"read clicks, {threads} thr.",
            "xLearn",
            lambda: timed(lambda: fmkit.read_libsvm(path, n_jobs=threads)),
            lambda: Run(xlearn.run(path, 1, 1, threads).read),
        )
        bench.compare(
            f"`fmkit train`, clicks file to saved model, 3 epochs, {threads} thr.",
            "xLearn",
            lambda: timed(lambda: subprocess.check_output(command, cwd=data.scratch)),
            lambda: Run(xlearn.run(path, 16, 3, threads).process),
        )

    compare(1)
    compare(2)


@case
def predict(bench: Bench, data: Data) -> None:
    import modern_fm

    split = data.clicks(200_000)
    ours, row = split.fit(solver="adagrad", max_iter=1, n_jobs=1), split.X_test[:1]
    theirs = modern_fm.FMClassifier(n_factors=16, max_iter=1, n_jobs=1).fit(split.X, split.y)
    linear = LogisticRegression(tol=0.01).fit(split.X, split.y)
    bench.compare(
        "predict 100,000 click rows, 1 thr.",
        "modern-fm",
        *(partial(timed, partial(model.predict_proba, split.X_test), split.error) for model in (ours, theirs)),
    )
    bench.compare(
        "predict one click row",
        "LogisticRegression",
        *(partial(per_call, partial(model.predict, row)) for model in (ours, linear)),
    )


@case
def memory(bench: Bench, data: Data) -> None:
    split = data.clicks()
    held = split.X.data.nbytes + split.X.indices.nbytes + split.X.indptr.nbytes + split.y.nbytes

    def peak_share(_: Any) -> float:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return (held + peak) / (held + 2 * 4 * 17 * split.X.shape[1])

    bench.report(
        "default AdaGrad fit of clicks: peak memory ÷ (data + parameters + state)",
        lambda: tracemalloc.start() or timed(partial(split.fit, solver="adagrad"), peak_share),
    )
