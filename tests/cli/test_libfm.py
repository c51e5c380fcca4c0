import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from truth import brute_force, planted, random_sparse, rmse

import fmkit
from fmkit.cli.libfm.main import main
from fmkit.formats import libfm_binary
from fmkit.formats.text_models import read_libfm_model

X, y, _ = planted(1500, (12, 9))


@pytest.fixture
def libfm(run):
    fmkit.write_libsvm("train", X[:1200], y[:1200])
    fmkit.write_libsvm("test", X[1200:], y[1200:])

    def command(flags, fails=False):
        words = flags.split()
        defaults = {"-task": "r", "-train": "train", "-test": "test", "-out": "out", "-seed": 1}
        words += [
            each for flag in defaults.items() if flag[0] not in words and words[0].startswith("-") for each in flag
        ]
        return run(*words, fails=fails, program=main)

    return command


@pytest.mark.parametrize(
    "flags",
    [
        "-method sgd -learn_rate 0.03",
        "-method sgda -validation test -learn_rate 0.02",
        "-method als -regular 0,0.1,0.1",
        "-method mcmc",
    ],
)
def test_each_method_learns_and_saves_what_it_predicts(libfm, flags):
    printed = libfm(f"{flags} -iter 150 -save_model model -rlog log")
    assert len(re.findall(r"^#Iter=[ \d]{3}\tTrain=[\d.]+\tTest=[\d.]+$", printed, re.MULTILINE)) == 150
    assert np.genfromtxt("log", skip_header=1).shape == (150, len(Path("log").read_text().split("\n")[0].split("\t")))
    assert rmse(np.loadtxt("out"), y[1200:]) < 0.15
    saved = brute_force(X[1200:], *read_libfm_model("model")).clip(y[:1200].min(), y[:1200].max())
    assert rmse(saved, np.loadtxt("out")) < (0.03 if "mcmc" in flags else 1e-4)
    assert ("folded" in printed) == ("mcmc" in flags)
    assert ("Final" if "sgd" in flags else "Test(ll)") in libfm(f"{flags} -task c")
    assert np.mean((np.loadtxt("out") > 0.5) == (y[1200:] > 0)) > 0.88


def test_sgd_is_the_papers_update_in_file_order_with_clipping(libfm):
    libfm("-method sgd -iter 0 -dim 1,1,1 -init_stdev 3 -save_model start")
    libfm("-method sgd -iter 1 -dim 1,1,1 -learn_rate 0.01 -regular 0.3,0.2,0.1 -load_model start -save_model end")
    w0, w, V = read_libfm_model("start")
    for (u, i), target in zip(X.indices.reshape(-1, 2)[:1200], y, strict=False):
        error = np.clip(w0 + w[u] + w[i] + V[u] @ V[i], y[:1200].min(), y[:1200].max()) - target
        w0, w[[u, i]] = w0 - 0.01 * (error + 0.3 * w0), w[[u, i]] - 0.01 * (error + 0.2 * w[[u, i]])
        V[[u, i]] -= 0.01 * (error * V[[i, u]] + 0.1 * V[[u, i]])
    for ours, expected in zip(read_libfm_model("end"), (w0, w, V), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("method", ["sgd -learn_rate 0.02", "sgda -validation test -learn_rate 0.01", "als", "mcmc"])
def test_switched_off_parts_stay_out_of_the_model(libfm, method):
    libfm(f"-method {method} -dim 0,0,4 -iter 60 -save_model model")
    bias, linear, V = read_libfm_model("model")
    assert bias is linear is None
    assert rmse(brute_force(X[1200:], 0, np.zeros(21), V).clip(y[:1200].min(), y[:1200].max()), np.loadtxt("out")) < 0.1


def test_als_keeps_loaded_weights_and_reads_crlf(libfm):
    libfm("-method als -regular 1 -save_model model")
    before = np.loadtxt("out")
    for name in ("test", "model"):
        Path(name).write_bytes(Path(name).read_bytes().replace(b"\n", b"\r\n"))
    libfm("-method als -iter 0 -load_model model")
    np.testing.assert_allclose(np.loadtxt("out"), before, atol=1e-4)


def test_binary_files_follow_the_documented_bytes(libfm):
    Path("two").write_text("5 0:1 2:0.5\n3 1:2\n")
    libfm("convert -ifile two -ofilex a.x -ofiley a.y"), libfm("transpose -ifile a.x -ofile a.xt")
    words = {suffix: np.fromfile(f"a.{suffix}", "<u4").tolist() for suffix in ("x", "xt", "y")}
    one, half, two, five, three = np.array([1, 0.5, 2, 5, 3], "<f4").view("<u4").tolist()
    assert words["x"] == [2, 4, 3, 0, 2, 3, 2, 0, one, 2, half, 1, 1, two]
    assert words["xt"] == [2, 4, 3, 0, 3, 2, 1, 0, one, 1, 1, two, 1, 0, half]
    assert words["y"] == [1, 4, 2, five, three]


@pytest.fixture
def relation(libfm):
    """The second id as a block."""
    for name, rows in (("train", slice(1200)), ("test", slice(1200, None))):
        fmkit.write_libsvm(f"main.{name}", X[rows, :12], y[rows])
        np.savetxt(f"item.{name}", X[rows].indices[1::2] - 12, "%d")
    libfm_binary.write_matrix("item.xt", sp.eye_array(9, format="csr"))
    return "-train main.train -test main.test -relation item"


def test_relations_and_binary_input_equal_the_flat_text(libfm, relation):
    libfm("convert -ifile train -ofilex binary.x -ofiley binary.y")
    results = []
    for data in ("", relation, "-train binary"):
        libfm(f"-method als -regular 1 -iter 200 {data}")
        results.append(np.loadtxt("out"))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "file", "content", "message"),
    [
        ("-iters 5", "", "", "not a flag"),
        ("-iter 5 -iter 6", "", "", "twice"),
        ("-iter many", "", "", "-iter many"),
        ("-dim 1,1", "", "", "-dim"),
        ("-method sgda", "", "", "-validation is required"),
        ("-method sgd -learn_rate 1e6", "", "", "diverged"),
        ("-meta meta", "meta", "0 1 1", "meta: it has 3 values"),
        ("-meta meta", "meta", "0 -1", "meta: value 2"),
        (
            "-load_model model",
            "model",
            "#global bias W0\n1\n#unary interactions Wj\n1\n2\n#pairwise interactions Vj,f\n1\n",
            "model is not a whole",
        ),
        ("-load_model model", "model", "#pairwise interactions Vj,f\n1 2\n3\n", "model, line 3"),
        ("-load_model model", "model", "#pairwise interactions Vj,f\n1 2\n", "-dim 0,0,2"),
        ("RELATION", "item.test", "9\n" * 300, "item.test: value 1 is 9"),
        ("RELATION", "item.train", "0\n", "item.train: it has 1 values"),
        ("RELATION", "item.xt", "text", "item.xt: it lacks the header"),
    ],
)
def test_a_fault_ends_with_an_error_and_keeps_the_output(libfm, relation, flags, file, content, message):
    Path("out").write_text("precious")
    if file:
        Path(file).write_text(content)
    assert message in libfm(flags.replace("RELATION", relation), fails=True)
    assert Path("out").read_text() == "precious"


def test_mangled_binary_files_are_read_soundly_or_refused(tmp_path):
    rng, path, outcomes = np.random.default_rng(0), tmp_path / "matrix.x", set()
    libfm_binary.write_matrix(path, matrix := random_sparse(6, 5, 0.4).astype(np.float32))
    assert (libfm_binary.read_matrix(path) != matrix).nnz == 0
    whole = np.fromfile(path, "<u4")
    for _ in range(1500):
        words = whole.copy()
        words[rng.integers(len(words))] = rng.choice([0, 1, 2, 5, 7, 2**31, 2**32 - 1])
        path.write_bytes(words.tobytes()[: rng.choice([None, rng.integers(words.nbytes)])])
        try:
            libfm_binary.read_matrix(path).check_format()
            outcomes.add("read")
        except ValueError as error:
            assert "matrix.x" in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_mangled_index_files_stay_in_range_or_are_refused(tmp_path):
    rng, path, read = np.random.default_rng(0), tmp_path / "index", 0
    for whole in (b"3 0 2\n1\n", np.array([1, 4, 4, 3, 0, 2, 1], "<u4").tobytes()) * 300:
        content = bytearray(whole)
        content[rng.integers(len(content))] = rng.choice(list(b"\0\1\xff -19x"))
        path.write_bytes(content)
        try:
            numbers, read = libfm_binary.read_numbers(path, 4, 4, "cases"), read + 1
            assert len(numbers) == 4 and set(numbers) <= {0, 1, 2, 3}
        except ValueError as error:
            assert "index" in str(error)
    assert 0 < read < 600


@pytest.mark.parametrize("method", ["mcmc", "als -regular 1", "sgd -learn_rate 0.02"])
def test_extreme_columns_and_targets_are_learned_and_saved(libfm, method):
    X = np.random.default_rng(0).normal(size=(500, 2)) + np.array([1e5, 0])
    y = 1e6 + (X[:, 0] - 1e5) * X[:, 1]
    fmkit.write_libsvm("far", X, y)
    libfm(f"-task r -train far -test far -dim 1,1,2 -seed 0 -out far.out -save_model far.model -method {method}")
    assert np.std(np.loadtxt("far.out") - y) < 0.3
    assert np.std(brute_force(X, *read_libfm_model("far.model")) - y) < 0.3


def test_labels_of_one_class_are_refused(libfm):
    fmkit.write_libsvm("ones", np.eye(2), [1, 2])
    assert "one class" in libfm("-task c -train ones -test ones", fails=True)
