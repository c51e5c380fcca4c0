"""Streams, partial_fit and Spark."""

import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

import fmkit
from benchmarks import local_spark
from benchmarks import xlearn_runner as xlearn
from benchmarks.datasets import Data, Split
from benchmarks.harness import FMKIT, Bench, Run, case, timed

_VW = """
import vowpalwabbit
common = "--quiet --loss_function logistic "
vowpalwabbit.Workspace(common + "-d train.vw -b 24 --lrqfa {fields}16 -f vw.model").finish()
"""
_VW_PREDICT = "import vowpalwabbit; vowpalwabbit.Workspace('--quiet -t -i vw.model -d test.vw -p vw.out').finish()"


@case
def stream(bench: Bench, data: Data) -> None:
    """The long file repeats the short one, so only the short one says anything of accuracy."""
    split, folder = data.clicks(), data.scratch
    xlearn.write(split, folder)
    (folder / "long.txt").write_bytes(data.clicks_path().read_bytes() * 10)

    def ours(name: str, judged: bool = True) -> Run:
        return timed(
            partial(subprocess.check_output, [FMKIT, "train", "--stream", name], cwd=folder),
            judged and (lambda _: split.judge(fmkit.load(folder / "model.fm"))),
        )

    def on_disk(name: str, judged: bool = True) -> Run:
        run = partial(xlearn.run, folder / name, 16, 1, 2, extra="model.setOnDisk()")
        return Run(
            run().process, run("test.txt") and split.error(np.loadtxt(folder / "xlearn.out")) if judged else None
        )

    for work, arguments in (("900,000", ["train.txt"]), ("10M", ["long.txt", False])):
        sides = (partial(side, *arguments) for side in (ours, on_disk))
        bench.compare(f"stream {work} clicks, file to saved model", "xLearn on disk", *sides)

    import vowpalwabbit  # noqa: F401

    letters = np.array(list("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"))[: split.groups.max() + 1]
    for name, X, y in (("train", split.X, split.y), ("test", split.X_test, split.y_test)):
        with (folder / f"{name}.vw").open("w") as file:
            for label, row in zip(y, X.indices.reshape(len(y), -1).tolist(), strict=True):
                print(
                    2 * int(label) - 1,
                    *(f"|{field} {index}" for field, index in zip(letters, row, strict=True)),
                    file=file,
                )

    def python(program: str) -> None:
        subprocess.check_call([sys.executable, "-c", program], cwd=folder)

    def judge_vw(_: Any) -> float:
        python(_VW_PREDICT)
        return split.error(special.expit(np.loadtxt(folder / "vw.out")))

    vw = timed(partial(python, _VW.format(fields="".join(letters))), judge_vw)
    bench.compare("stream 900,000 clicks, file to saved model", "VW `--lrqfa`", partial(ours, "train.txt"), lambda: vw)


@case
def stream_memory(bench: Bench, data: Data) -> None:
    """In a small process of its own, since a child's peak memory starts at its parent's."""
    program = "import resource, subprocess, sys; subprocess.check_output(sys.argv[1:]); "
    program += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"
    for copies in (1, 10):
        command = [sys.executable, "-c", program, FMKIT, "train", "--stream", *[data.clicks_path()] * copies]
        run = partial(subprocess.check_output, command, cwd=data.scratch)
        bench.report(f"stream {copies}M clicks: peak GB", partial(timed, run, float))


@case
def spark_frappe(bench: Bench, data: Data) -> None:
    _spark(
        bench, data, "frappe", data.frappe(), [(step, passes) for step in (0.1, 0.03, 0.01) for passes in (10, 30, 100)]
    )


@case
def spark_clicks(bench: Bench, data: Data) -> None:
    _spark(bench, data, "clicks", data.clicks(), [(0.01, 10), (0.003, 10)])


def _spark(bench: Bench, data: Data, name: str, split: Split, grid: list[tuple[float, int]]) -> None:
    """MLlib's step size and iterations are the best of a grid, on the test part. Its time is that of that one fit."""
    from pyspark.ml.classification import FMClassifier
    from pyspark.ml.functions import vector_to_array
    from pyspark.ml.linalg import Vectors, VectorUDT
    from pyspark.sql import functions as F

    from fmkit.spark import SparkFMClassifier

    session = local_spark.start(data.scratch, 6144)

    def frame(X: Any, y: np.ndarray) -> Any:
        indices, width = pa.ListArray.from_arrays(X.indptr, X.indices), X.shape[1]
        vector = F.udf(lambda row: Vectors.sparse(width, sorted(row), np.ones(len(row))), VectorUDT())
        rows = session.createDataFrame(pa.table({"indices": indices, "label": y.astype(float)})).repartition(8)
        rows = rows.select(vector("indices").alias("features"), "label").cache()
        rows.count()
        return rows

    train, test = frame(split.X, split.y), frame(split.X_test, split.y_test)

    def judge(model: Any) -> float:
        chance = vector_to_array("probability")[F.col("label").cast("int")]
        return model.transform(test).select(F.avg(-F.log(F.greatest(chance, F.lit(1e-15))))).first()[0]

    def ours(**settings: Any) -> Run:
        return timed(partial(SparkFMClassifier(random_state=0, verbose=False, **settings).fit, train), judge)

    bench.report(
        f"{name}, one machine's AdaGrad",
        partial(timed, partial(split.fit, solver="adagrad", groups=None), split.judge),
    )
    bench.report(f"{name}, Spark, defaults", ours)
    runs = {
        (step, passes): timed(
            partial(FMClassifier(factorSize=16, stepSize=step, maxIter=passes, seed=0).fit, train), judge
        )
        for step, passes in grid
    }
    print(runs, file=sys.stderr)
    best = min(runs.values(), key=lambda run: run.result)
    rounds = next(each for each in range(1, 100) if ours(max_iter=each, early_stopping=False).result <= best.result)
    work = f"{name}, Spark, {rounds} rounds to reach the peer's best"
    bench.compare(work, "MLlib", partial(ours, max_iter=rounds, early_stopping=False), lambda: best)
    session.stop()
