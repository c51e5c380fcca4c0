"""Concurrent callers, and inputs that are wrong in ways that nobody planned."""

import copy
import csv
import io
import multiprocessing
import os
import pickle
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import pytest
from test_saved_models import ROWS, SAVED, go_on

import fmkit
from fmkit.formats.model_file import FORMAT_VERSION, read_model, write_model
from fmkit.formats.pieces import START
from fmkit.formats.tables import join_cells, table_pieces
from fmkit.formats.text_models import read_libfm_model, read_xlearn_model
from fmkit.formats.text_tables import TextFormat

FILES = sorted((SAVED / str(FORMAT_VERSION)).glob("*.fm"))
TRIALS = int(os.environ.get("FUZZ_TRIALS", 150))


def answer(model, rows):
    if hasattr(model, "recommend"):
        model.recommend(rows, 3)
    return getattr(model, "predict_proba", model.predict)(rows)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_threads_and_joblib_workers_give_one_answer(path):
    rows = ROWS[path.name.split("-")[0]]
    rows = {name: list(each) * 40 for name, each in rows.items()} if isinstance(rows, dict) else np.tile(rows, (40, 1))
    expected, fresh = answer(fmkit.load(path), rows), fmkit.load(path)
    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(answer, [fresh] * 32, [rows] * 32))
    # With max_nbytes=0, the workers get every array as a read-only memory map.
    job = joblib.delayed(getattr(fresh, "predict_proba", fresh.predict))
    answers += joblib.Parallel(2, max_nbytes=0)(job(rows) for _ in range(2))
    for each in [*answers, answer(pickle.loads(pickle.dumps(fresh)), rows)]:
        np.testing.assert_array_equal(each, expected)


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if key != "history":
            yield tree, key
            yield from places(value) if isinstance(value, dict | list) else ()


def spoil(content, rng):
    owner, key = rng.choice(list(places(content)))
    value, other = owner[key], rng.choice([None, -1, 0, 3, 2**40, 0.5, "x", [], {}, np.arange(3)])
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "fiu":
        wild = value.copy()
        wild.flat[rng.randrange(value.size)] = np.array(rng.choice([-1, 2**30, 100])).astype(value.dtype)
        longer, cut = np.concatenate([value] * 2, rng.randrange(value.ndim)), value[..., :-1]
        other = rng.choice([wild, wild, value[:-1], cut, longer, value.astype("f8"), value[None], other])
    owner[key] = other
    return key, other


def open_spoilt(path, scratch):
    """The checksum is right, as if a faulty program had written the file."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (4 << 30),) * 2)
    whole, rng, rows, refused = read_model(path), random.Random(path.name), ROWS[path.name.split("-")[0]], 0
    for _ in range(TRIALS):
        content = copy.deepcopy(whole)
        change = spoil(content, rng)
        write_model(scratch, content)
        try:
            model = fmkit.load(scratch)
            with np.errstate(all="ignore"):
                answer(model, rows)
                # A solver's own state is not checked on loading. A wrong one may raise, but never crash or hang.
                with suppress(TypeError, AttributeError, LookupError, ZeroDivisionError):
                    answer(go_on(model.set_params(max_iter=2), rows), rows)
        except (ValueError, OverflowError):
            refused += 1
        except Exception as error:
            raise AssertionError(change) from error
    assert 0 < refused < TRIALS


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="the memory cap is for Linux")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_model_file_with_wrong_content_is_refused_or_harmless(path, tmp_path):
    rows = ROWS[path.name.split("-")[0]]
    answer(fmkit.load(path), rows)  # the child would compile under its cap
    answer(go_on(fmkit.load(path), rows), rows)
    child = multiprocessing.get_context("fork").Process(target=open_spoilt, args=(path, tmp_path / "spoilt.fm"))
    child.start()
    child.join(TRIALS)
    child.kill()
    assert child.exitcode == 0


def read_table(path, size):
    return join_cells(list(table_pieces(path, START, size, TextFormat(separator=","))))


def test_blocks_of_any_size_give_the_csv_modules_cells(tmp_path):
    rng, path = random.Random(0), tmp_path / "t.csv"
    for _ in range(TRIALS):
        rows = [
            ["a", "b", "c"],
            *([f"r{n}", *("".join(rng.choices('x,"\né ', k=rng.randrange(5))) for _ in "bc")] for n in range(9)),
        ]
        text = io.StringIO()
        csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"])).writerows(rows)
        path.write_bytes(text.getvalue().encode()[: rng.choice([None, -1])])
        assert [[cell or "" for cell in row] for row in read_table(path, rng.choice([1, 7, 30, 1000])).rows()] == rows[
            1:
        ]


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (lambda path: read_table(path, 9), 'a,b\n1,"x\ny"\n2,z\n\n3,\n'),
        (read_xlearn_model, "bias: 0.5\ni_0: 1\ni_1: 2\nv_0: 1 2\nv_1: 3 4\n"),
        (read_xlearn_model, "bias: 0.5\ni_0: 1\nv_0_0: 1 2\nv_0_1: 3 4\n"),
        (
            read_libfm_model,
            "#global bias W0\n0.5\n#unary interactions Wj\n1\n2\n#pairwise interactions Vj,f\n1 2\n3 4\n",
        ),
    ],
)
def test_mangled_text_is_read_or_refused_by_name(read, text, tmp_path):
    rng, path = random.Random(0), tmp_path / "mangled"
    path.write_text(text)
    read(path)
    for _ in range(3 * TRIALS):
        data = bytearray(text.encode())
        for at in rng.choices(range(len(text) - 3), k=rng.randint(1, 3)):
            data[at : at + rng.randrange(3)] = rng.choice(
                [b"", b'"', b",", b"\n", b"\r", b"\0", b"\xff", b"9" * 12, b"-", b"_", b" "]
            )
        path.write_bytes(data)
        try:
            read(path)
        except ValueError as error:
            assert "mangled" in str(error)
