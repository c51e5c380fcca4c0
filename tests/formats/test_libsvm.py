import gzip

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from fmkit import read_libsvm, write_libsvm
from fmkit.formats import libsvm

CLEAN = "1 0:0.5 3:2\n-1 2:1e-3\n2.5\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "data.svm").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_libsvm(tmp_path / "data.svm", **options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "  \n\n"),
        "# title\n" + CLEAN.replace("\n", " # note 9:9\n"),
        "+1 3:1 0:.5 3:1.\n-1 qid:7 2:1E-3\n2.5 qid:8\n".replace("+1", "+1 qid:7"),
        "1 0:0:0.5 1:3:2\n-1 1:2:1e-3\n2.5\n",
    ],
)
def test_files_as_people_save_them(read, text):
    X, y = read(text)
    assert X.toarray().tolist() == [[0.5, 0, 0, 2], [0, 0, 1e-3, 0], [0, 0, 0, 0]]
    assert y.tolist() == [1, -1, 2.5]


def test_indices_are_never_shifted_and_unseen_ones_are_dropped(read):
    assert read("1 1:5 9:1 4000000000:1\n", n_features=3).X.toarray().tolist() == [[0, 5, 0]]


def test_groups_fields_and_other_labels(read):
    data = read("yes qid:7 2:0:1 0:1:1\nno qid:9 2:0:1\n")
    assert (data.y.tolist(), data.qid.tolist(), data.fields.tolist()) == (["yes", "no"], [7, 9], [2, 0])
    assert read("0:1\n1:1\n").y is None


@pytest.mark.parametrize(
    "line",
    [
        "1 3",
        "1 a:1",
        "1 -3:1",
        "1 3:",
        "1 3:0,5",
        "1 3:nan",
        "1 3:1e999",
        "1 4000000000:1",
        "nan 3:1",
        "3:1",
        "1 1:2:3:4",
    ],
)
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_fault_names_the_file_and_line(read, line, n_jobs, monkeypatch):
    monkeypatch.setattr(libsvm, "BLOCK_BYTES", 64)
    with pytest.raises(ValueError, match=r"data\.svm, line 32: "):
        read(CLEAN * 10 + f"\n{line}\n" + CLEAN, n_jobs=n_jobs)


@pytest.mark.parametrize(("content", "cause"), [(b"", "no rows"), (CLEAN.encode("utf-16"), "UTF-16")])
def test_an_unreadable_file_names_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_a_truncated_gzip_file_is_an_error(tmp_path):
    (tmp_path / "data.gz").write_bytes(gzip.compress(CLEAN.encode() * 100)[:-12])
    with pytest.raises(ValueError, match="not a whole gzip file"):
        read_libsvm(tmp_path / "data.gz")


@pytest.mark.parametrize("seed", range(12))
def test_random_matrices_survive_writing_and_agree_with_scikit_learn(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(libsvm, "BLOCK_BYTES", 200)
    rng, path = np.random.default_rng(seed), tmp_path / ("data.gz" if seed % 2 else "data")
    values = rng.normal(size=(40, 30)) * 10.0 ** rng.integers(-3 * seed, 3 * seed + 1, (40, 30))
    X, y, qid = (
        sp.csr_array(values * (rng.random((40, 30)) < rng.random())),
        rng.normal(size=40),
        rng.integers(0, 9, 40),
    )
    write_libsvm(path, X, y, qid=qid)
    ours, theirs = read_libsvm(path, 30), load_svmlight_file(path, n_features=30, zero_based=True, query_id=True)
    for X_read, y_read, qid_read in ((ours.X, ours.y, ours.qid), theirs):
        np.testing.assert_allclose(X_read.toarray(), X.toarray(), rtol=3e-16)
        np.testing.assert_allclose(y_read, y, rtol=3e-16)
        np.testing.assert_array_equal(qid_read, qid)


def test_libffm_is_written_with_fields(tmp_path):
    write_libsvm(tmp_path / "data", np.array([[1, 0, 2.5], [0, 0, 0]]), ["a", "b"], fields=[4, 4, 1])
    assert (tmp_path / "data").read_text() == "a 4:0:1 1:2:2.5\nb\n"


def test_mangled_text_is_read_soundly_or_refused(read):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(600):
        text = np.frombuffer(CLEAN.encode() * 2, np.uint8).copy()
        text[rng.integers(0, len(text), 2)] = rng.choice(list(b"0123456789:.e-+# \n\rq\xff\0"), 2)
        try:
            X, y = read(text.tobytes())
        except ValueError as error:
            assert "data.svm" in str(error)
            outcomes.add("refused")
        else:
            X.check_format()
            assert np.isfinite(X.data).all() and len(y) == X.shape[0]
            outcomes.add("read")
    assert outcomes == {"refused", "read"}
