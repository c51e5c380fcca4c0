"""fmkit-libfm as a whole process, and models imported from xLearn."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import fmkit
from benchmarks import xlearn_runner as xlearn
from benchmarks.datasets import Data
from benchmarks.harness import Bench, Run, case, timed
from benchmarks.sweeps import myfm_run


@case
def libfm_program(bench: Bench, data: Data) -> None:
    split, flags = (
        data.ml1m(),
        "-task r -train train.txt -test test.txt -method mcmc -dim 1,1,16 -iter 100 -out out -seed 1",
    )
    xlearn.write(split, data.scratch)
    program = partial(
        subprocess.check_output, [Path(sys.executable).with_name("fmkit-libfm"), *flags.split()], cwd=data.scratch
    )
    bench.compare(
        "`fmkit-libfm -method mcmc -dim 1,1,16 -iter 100`, ml-1m, whole process, 2 thr.",
        "myFM's fit",
        partial(timed, program, lambda _: split.error(np.loadtxt(data.scratch / "out"))),
        myfm_run(split, 16, 100, 1),
    )


@case
def xlearn_import(bench: Bench, data: Data) -> None:
    split, folder = data.frappe(), data.scratch
    for kind, fields in (("fm", None), ("ffm", split.groups)):
        xlearn.write(split, folder, fields)
        for task, normalized in (("binary", True), ("binary", False), ("reg", True)):
            xlearn.run(
                folder / "train.txt", 4, 3, 1, "test.txt", kind, task, normalized, "model.setTXTModel('model.txt')"
            )
            loss, width = "squared" if task == "reg" else "logistic", split.X.indices.max() + 1
            model = fmkit.import_xlearn(folder / "model.txt", loss, normalized=normalized, fields=split.groups[:width])
            rows = split.X_test if normalized else split.X_test[:, :width]
            ours = model.predict(rows) if task == "reg" else model.predict_proba(rows)[:, 1]
            gap = 1e6 * np.abs(ours - np.loadtxt(folder / "xlearn.out")).max()
            bench.report(
                f"xLearn's {kind}, {task}, {normalized=}: largest difference, in millionths", partial(Run, 0, gap)
            )
