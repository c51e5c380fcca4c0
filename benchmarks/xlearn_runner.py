"""xLearn in a process of its own, since it reports its times only by printing them."""

import re
import subprocess
import sys
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

import fmkit
from benchmarks.datasets import Split
from benchmarks.harness import Run, timed

_PROGRAM = """
import xlearn
model = xlearn.create_{kind}()
model.setTrain({train!r}); model.disableEarlyStop(); {extra}
if not {normalized}:
    model.disableNorm()
model.fit(dict(task={task!r}, k={rank}, epoch={epochs}, nthread={threads}), "xlearn.model")
if {test!r}:
    model.setTest({test!r}); {task!r} == "binary" and model.setSigmoid(); model.predict("xlearn.model", "xlearn.out")
"""


class Times(NamedTuple):
    read: float
    epoch: float
    process: float


def run(
    train: Path,
    rank: int,
    epochs: int,
    threads: int,
    test: str = "",
    kind: str = "fm",
    task: str = "binary",
    normalized: bool = False,
    extra: str = "",
) -> Times:
    import xlearn  # noqa: F401  (so that a missing peer skips the case)

    for cache in train.parent.glob("*.bin"):
        cache.unlink()
    program = _PROGRAM.format(**locals() | {"train": train.name})
    printed: list[str] = []
    command = [sys.executable, "-c", program]
    whole = timed(lambda: printed.append(subprocess.check_output(command, cwd=train.parent, text=True)))
    read = re.search(r"reading problem: ([\d.]+)", printed[0])
    passes = re.findall(r"%.* \d+ +\S+ +([\d.]+)\n", printed[0])
    return Times(float(read[1]) if read else np.nan, mean(map(float, passes)), whole.seconds)


def write(split: Split, folder: Path, fields: np.ndarray | None = None) -> None:
    fmkit.write_libsvm(folder / "train.txt", split.X, split.y, fields=fields)
    fmkit.write_libsvm(folder / "test.txt", split.X_test, split.y_test, fields=fields)


def epoch(split: Split, folder: Path, rank: int, epochs: int, threads: int, kind: str = "fm") -> Run:
    """On the files that `write` has made."""
    times = run(folder / "train.txt", rank, epochs, threads, "test.txt", kind)
    return Run(times.epoch, split.error(np.loadtxt(folder / "xlearn.out")))
