"""fmkit-libfm against the outputs of libFM itself. They are not ours to ship: LIBFM_GOLDEN names their folder."""

import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from fmkit.cli.libfm.main import main
from fmkit.formats.text_models import read_libfm_model

GOLDEN = Path(os.environ.get("LIBFM_GOLDEN", "")).resolve()
pytestmark = pytest.mark.skipif("LIBFM_GOLDEN" not in os.environ, reason="LIBFM_GOLDEN is not set")


def replay(run, case, *changes):
    command = (GOLDEN / "expected" / f"{case}.cmd").read_text()
    for old, new in changes:
        command = command.replace(old, new)
    words = [word.replace("data/", f"{GOLDEN}/data/") for word in shlex.split(command)[1:]]
    return [line for line in run(*words, program=main).splitlines() if line.startswith(("#Iter", "Final"))]


def both(name, read=np.loadtxt):
    return read(Path(name)), read(GOLDEN / "expected" / name)


def log(path):
    header, *rows = (line.split("\t") for line in path.read_text().splitlines())
    return header, np.array(rows, float).reshape(-1, len(header))[:, [not name.startswith("time") for name in header]]


def figures(lines):
    return np.array(re.findall(r"=\s*([-\d.e]+)", " ".join(lines)), float)


@pytest.mark.parametrize("suffix", [".libfm", ""])
@pytest.mark.parametrize("task", "rc")
@pytest.mark.parametrize(("method", "tolerance"), [("predict", 1e-5), ("sgd", 2e-5), ("sgda", 2e-5)])
def test_deterministic_cases(run, method, tolerance, task, suffix):
    case, close = f"{method}_{task}", {"atol": tolerance, "rtol": 0}
    printed = replay(run, case, ("train.libfm", f"train{suffix}"), ("test.libfm", f"test{suffix}"))
    np.testing.assert_allclose(*both(f"{case}.out"), **close)
    for ours, theirs in zip(*both(f"{case}.model", read_libfm_model), strict=True):
        np.testing.assert_allclose(ours, theirs, **close)
    ours, theirs = both(f"{case}.rlog", log)
    assert ours[0] == theirs[0]
    np.testing.assert_allclose(ours[1], theirs[1], **close)
    np.testing.assert_allclose(
        figures(printed), figures((GOLDEN / "expected" / f"{case}.stdout").read_text().split("\n")), **close
    )


@pytest.mark.parametrize("case", ["als_flat", "als_relation"])
def test_als_converges_to_the_same_model(run, case):
    printed = replay(run, case)
    assert re.fullmatch(r"#Iter=299\tTrain=\S+\tTest=\S+", printed[-1])
    assert figures(printed)[-2] == pytest.approx(0.257816, abs=1e-4)
    np.testing.assert_allclose(*both(f"{case}.out"), atol=1e-4, rtol=0)
    ours, theirs = ((bias, w, V @ V.T) for bias, w, V in both(f"{case}.model", read_libfm_model))
    for pair in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4, rtol=0)
    assert len({tuple(header) for header, _ in both(f"{case}.rlog", log)}) == 1


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("task", "rms", "largest", "low", "high"), [("r", 0.03, 0.12, 0.32, 0.345), ("c", 0.05, 0.2, 0.42, 0.475)]
)
def test_mcmc_has_the_same_posterior(run, task, rms, largest, low, high, seed):
    case = f"mcmc_{task}_seed{seed}"
    replay(run, case)
    ours = np.loadtxt(f"{case}.out")
    gaps = ours - np.mean([np.loadtxt(GOLDEN / "expected" / f"mcmc_{task}_seed{each}.out") for each in (1, 2)], axis=0)
    assert np.sqrt(np.mean(gaps**2)) < rms and np.abs(gaps).max() < largest
    y = np.loadtxt(GOLDEN / "data" / f"{'reg' if task == 'r' else 'cls'}.test.libfm", usecols=0)
    assert (
        low
        < (np.sqrt(np.mean((ours - y) ** 2)) if task == "r" else -np.log(np.where(y > 0, ours, 1 - ours)).mean())
        < high
    )
    assert len({tuple(header) for header, _ in both(f"{case}.rlog", log)}) == 1


def test_the_tools_write_the_same_bytes(run):
    run("convert", "-ifile", GOLDEN / "data/reg.train.libfm", "-ofilex", "a.x", "-ofiley", "a.y", program=main)
    run("transpose", "-ifile", "a.x", "-ofile", "a.xt", program=main)
    for suffix in ("x", "y", "xt"):
        assert Path(f"a.{suffix}").read_bytes() == (GOLDEN / f"data/reg.train.{suffix}").read_bytes()
