import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from truth import planted, rmse

import fmkit

X, y, _ = planted(1500)


def figure(output, name):
    return float(re.search(rf"^{name} +(\S+)", output, re.MULTILINE)[1])


def test_regression_from_file_to_figures(run):
    fmkit.write_libsvm("train.gz", X[:1200], y[:1200])
    fmkit.write_libsvm("test", X[1200:], y[1200:])
    trained = run("train", "train.gz", "-o", "m.fm", "--rank", 4, "--validation", "test")
    predicted = np.array(run("predict", "m.fm", "test").split(), float)
    np.testing.assert_allclose(predicted, fmkit.load("m.fm").predict(X[1200:]))
    error = pytest.approx(rmse(predicted, y[1200:]), rel=1e-4)
    assert figure(run("evaluate", "m.fm", "test"), "rmse") == figure(trained, "validation rmse") == error
    assert rmse(predicted, y[1200:]) < 0.2
    assert "degree 2, rank 4" in run("inspect", "m.fm")
    assert run("predict", "m.fm", "test", "--std").startswith("prediction,std\n")


def test_two_classes(run):
    labels = np.where(y > 0, 2, 1)
    fmkit.write_libsvm("data", X, labels)
    assert "1, 2" in run("train", "data", "--solver", "adagrad", "--epochs", 3)
    run("predict", "model.fm", "data", "-o", "out")
    chances, output = np.loadtxt("out"), run("evaluate", "model.fm", "data")
    assert figure(output, "log_loss") == pytest.approx(metrics.log_loss(labels, chances), rel=1e-4)
    assert figure(output, "auc") == pytest.approx(metrics.roc_auc_score(labels, chances), rel=1e-4)
    assert run("predict", "model.fm", "data", "--labels").split() == np.where(chances > 0.5, "2", "1").tolist()


def test_three_classes_are_three_classes(run):
    fmkit.write_libsvm("data", X, np.digitize(y, [-1, 1]))
    run("train", "data", "--epochs", 5)
    assert run("predict", "model.fm", "data").startswith("probability_0,probability_1,probability_2\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "bad", "-o", "out"], "bad, line 2"),
        (["train", "absent", "-o", "out"], "absent: No such file"),
        (["train", "good", "-o", "out", "--solver", "sgd", "--learning-rate", 1e9], "diverged"),
        (["train", "good", "-o", "good"], "also an input"),
        (["train", "good", "-o", "nowhere/out"], "folder that exists"),
        (["predict", "model.fm", "bad", "-o", "out"], "bad, line 2"),
        (["predict", "good", "good", "-o", "out"], "not an fmkit model"),
    ],
)
def test_a_failure_is_one_message_and_loses_nothing(run, arguments, message):
    files = {"good": "1 0:1\n2 1:1\n4 0:1 1:1\n", "bad": "1 0:1\n2 x\n", "out": "precious"}
    for name, text in files.items():
        Path(name).write_text(text)
    run("train", "good")
    assert message in run(*arguments, fails=True)
    assert {name: Path(name).read_text() for name in files} == files


def test_help_imports_nothing_heavy():
    code = "import sys, fmkit.cli.main; print({'numba', 'numpy', 'sklearn', 'polars'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_demo_beats_the_linear_model(run):
    output = run("demo")
    assert figure(output, "FM") < figure(output, "linear") - 0.01
