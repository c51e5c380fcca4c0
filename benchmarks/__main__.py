"""python -m benchmarks [--data FOLDER] [--clicks FILE] [--repeats N] [NAME ...]"""

import argparse
import getpass
import os
import tempfile
from importlib import import_module
from pathlib import Path

SUITES = (
    "stochastic",
    "sweeps",
    "accuracy",
    "frames",
    "small_tables",
    "recommendation",
    "structures",
    "compatibility",
    "scale",
    "calls",
)


def main() -> None:
    # The peers' own advice, which has to be followed before NumPy loads. xLearn aborts without USER.
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "USER": getpass.getuser()}
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    from benchmarks.datasets import Data, MissingDataError
    from benchmarks.harness import CASES, HEADER, Bench

    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help="suites or cases to run; all if none is given")
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--clicks", type=Path, help="a libsvm click log, instead of the generated one")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for suite in SUITES:
        import_module(f"benchmarks.{suite}")
    chosen = [case for names, case in CASES if not options.names or set(names) & set(options.names)]
    if not chosen:
        parser.error(f"choose from: {' '.join(dict.fromkeys(name for names, _ in CASES for name in names))}")
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        data = Data(options.data, options.clicks, Path(scratch))
        for case in chosen:
            try:
                case(Bench(options.repeats), data)
            except (MissingDataError, ImportError) as error:
                print(f"| {case.__name__}: skipped, {error} | | | | | | |")


main()
