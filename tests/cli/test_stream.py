import gzip
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from truth import one_hot

import fmkit
from fmkit.cli import predict, stream

RNG, ROWS = np.random.default_rng(0), 12_000
USER, ITEM = (RNG.random(ROWS) * np.linspace(20, 80, ROWS)).astype(int), RNG.integers(20, size=ROWS)
CLICK = ((USER + ITEM) % 2 == 0).astype(int) ^ (RNG.random(ROWS) < 0.05)
TABLE = pl.DataFrame({"click": CLICK, "item": [f'a "quoted",\n{each}' for each in ITEM], "user": USER})
FMKIT = [sys.executable, "-c", "from fmkit.cli.main import main; main()"]


def write(name, rows=slice(None)):
    """The file, and the options that train on it."""
    options = ["--stream", "--shuffle-buffer", "1500", "--learning-rate", "0.3", "-o", "m.fm"]
    if "lib" in name:
        fields = np.repeat([3, 7], [20, 80]) if "ffm" in name else None
        fmkit.write_libsvm(name, one_hot(np.column_stack([ITEM, USER]), [20, 80])[rows], CLICK[rows], fields=fields)
        return options + ["--field-aware"] * ("ffm" in name)
    if name.endswith("parquet"):
        TABLE[rows].write_parquet(name)
    else:
        Path(name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(TABLE[rows].write_csv().encode()))
    return [*options, "--target", "click"]


@pytest.mark.parametrize("suffix", ["libsvm", "libffm.gz", "csv", "csv.gz", "parquet"])
def test_a_pattern_of_files_streams_into_a_model_and_through_it(suffix, run, monkeypatch):
    for part in range(3):
        options = write(f"part{part}.{suffix}", slice(4000 * part, 4000 * (part + 1)))
    report = run("train", f"part*.{suffix}", *options, "--epochs", 3)
    assert "12,000 rows" in report
    assert "progressive log_loss" in report
    assert sorted(each.name for each in Path().glob("*m.fm*")) == ["m.fm"]
    monkeypatch.setattr(predict, "BUFFER_ROWS", 1000)
    run("predict", "m.fm", f"part*.{suffix}", "-o", "out.parquet")
    model, chances = fmkit.load("m.fm"), pl.read_parquet("out.parquet").to_numpy().ravel()
    X = one_hot(np.column_stack([ITEM, USER]), [20, USER.max() + 1]) if "lib" in suffix else TABLE
    np.testing.assert_array_equal(chances, model.predict_proba(X)[:, 1])
    assert ((chances > 0.5) == CLICK).mean() > 0.9


def test_the_progressive_loss_is_of_rows_not_yet_learned(run):
    fmkit.write_libsvm("noise.libsvm", one_hot(np.arange(5000)[:, None], [5000]), RNG.integers(2, size=5000))
    report = run("train", "noise.libsvm", "--stream", "--learning-rate", 5, "--l2", 0, "--epochs", 3)
    assert float(report.split("progressive log_loss")[1].split()[0]) > 0.69
    assert float(run("evaluate", "model.fm", "noise.libsvm").split("log_loss")[1].split()[0]) < 0.3


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *(("d.libsvm", line) for line in ("1 3:x", "yes 3:1", "5 3:1", "3:1")),
        ("d.libffm", "1 9:300:1"),
        *(("d.csv", line) for line in ("1,a,2,3", "1,a", "oops,a,2", ",a,2", "7,a,2")),
    ],
)
def test_a_bad_line_is_named_and_the_run_goes_on_once_it_is_fixed(name, fault, run):
    options = write(name)
    run("train", name, *options)
    unbroken, lines = fmkit.load("m.fm"), Path(name).read_text().splitlines(True)
    Path("m.fm").unlink()
    Path(name).write_text("".join([*lines[:9001], fault + "\n", *lines[9001:]]))
    message = run("train", name, *options, fails=True)
    assert f"{name}, line 9002" in message
    assert not Path("m.fm").exists()
    assert 0 < fmkit.load("m.fm.checkpoint").n_iter_ < unbroken.n_iter_

    assert "other --rank" in run("train", name, *options, "--rank", 3, fails=True)
    Path(name).write_text("".join(lines[:1] + lines[3:]))
    assert "has changed" in run("train", name, *options, fails=True)
    Path(name).write_text("".join(lines))
    run("train", name, *options)
    np.testing.assert_array_equal(fmkit.load("m.fm").factors_, unbroken.factors_)


@pytest.mark.parametrize("name", ["d.libsvm", "d.csv"])
def test_a_killed_run_or_a_full_disk_ends_in_the_same_model(name, run):
    options = [*write(name), "--epochs", "15", "--checkpoint-every", "0"]
    run("train", name, *options)
    unbroken, checkpoint = Path("m.fm").read_bytes(), Path("m.fm.checkpoint")
    Path("m.fm").unlink()
    for pause in (0.0, 0.013):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        process = subprocess.Popen([*FMKIT, "train", name, *options])
        while process.poll() is None and (checkpoint.exists() and checkpoint.stat().st_mtime_ns) == before:
            time.sleep(0.002)
        time.sleep(pause)
        process.kill()
        assert process.wait() == -signal.SIGKILL

    kept = checkpoint.read_bytes()
    limit = (len(kept) // 2,) * 2
    full = subprocess.run(
        [*FMKIT, "train", name, *options],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert (full.returncode, checkpoint.read_bytes()) == (1, kept)
    assert "Could not write m.fm.checkpoint" in full.stderr
    run("train", name, *options)
    Path("unbroken.fm").write_bytes(unbroken)
    assert fmkit.load("m.fm").history_ == fmkit.load("unbroken.fm").history_
    np.testing.assert_array_equal(fmkit.load("m.fm").factors_, fmkit.load("unbroken.fm").factors_)
    assert [each.name for each in Path().glob("*m.fm*")] == ["m.fm"]


@pytest.mark.parametrize("name", ["d.libsvm", "d.csv"])
def test_standard_input_is_streamed_like_a_file(name, run):
    options = write(name)
    run("train", name, *options)
    expected = run("predict", "m.fm", name)
    Path("m.fm").unlink()
    piped = {"input": Path(name).read_text(), "text": True}
    subprocess.check_output([*FMKIT, "train", "-", *options[1:]], **piped)
    assert subprocess.check_output([*FMKIT, "predict", "m.fm", "-"], **piped) == expected


@pytest.mark.parametrize("name", ["d.libsvm", "d.csv", "d.parquet"])
def test_a_file_too_large_for_memory_streams_by_itself(name, run, monkeypatch):
    options = write(name)[3:]
    assert "streamed" not in run("train", name, *options, "--epochs", 1)
    monkeypatch.setattr(stream, "memory_limit", lambda: 100_000)
    assert "streamed" in run("train", name, *options)
    assert "needs all rows at once" in run("train", name, *options, "--solver", "mcmc", fails=True)


@pytest.mark.parametrize("suffix", ["libsvm", "csv"])
def test_a_saved_model_takes_the_next_days_rows(suffix, run):
    options = write(f"monday.{suffix}", slice(4000))
    write(f"tuesday.{suffix}", slice(4000, None))
    run("train", f"monday.{suffix}", *options[3:], "--solver", "adagrad")
    before = len(fmkit.load("m.fm").coef_)
    run("train", f"tuesday.{suffix}", "--start-from", "m.fm", "-o", "m.fm")
    assert len(fmkit.load("m.fm").coef_) > before + 30
    assert float(run("evaluate", "m.fm", f"tuesday.{suffix}").split("accuracy")[1]) > 0.85


def test_epochs_stop_at_the_best_validation_loss(run):
    X = one_hot(np.arange(3000)[:, None] % 1500, [1500])
    for name in ("train", "held_out"):
        fmkit.write_libsvm(name, X, RNG.normal(size=3000))
    report = run("train", "train", "--stream", "--epochs", 9, "--validation", "held_out")
    assert fmkit.load("model.fm").n_iter_ == 1
    assert report.split("validation rmse")[1].split()[0] == run("evaluate", "model.fm", "held_out").split()[3]


def test_a_first_buffer_of_one_class_needs_the_classes(run):
    TABLE.sort("click").write_csv("sorted.csv")
    options = ["train", "sorted.csv", "--target", "click", "--stream", "--shuffle-buffer", 1000]
    assert "shuffle a sorted file" in run(*options, fails=True)
    assert "FMClassifier" in run(*options, "--classes", "0,1")


def test_a_stream_of_drifting_values_goes_on_to_the_same_model(run):
    X = one_hot(np.column_stack([ITEM, USER]), [20, 80]) * np.geomspace(1, 1000, ROWS).round(2)[:, None]
    fmkit.write_libsvm("d", X, CLICK)
    options, lines = ["train", "d", "--stream", "--shuffle-buffer", 1500], Path("d").read_text().splitlines(True)
    run(*options)
    unbroken = fmkit.load("model.fm")
    Path("d").write_text("".join([*lines[:7000], "5 3:9999\n", *lines[7000:]]))
    run(*options, fails=True)
    Path("d").write_text("".join(lines))
    run(*options)
    np.testing.assert_array_equal(fmkit.load("model.fm").factors_, unbroken.factors_)


def test_a_finished_file_that_has_changed_is_refused(run):
    options = write("a.csv", slice(4000))
    write("b.csv", slice(4000, None))
    Path("b.csv").write_text(Path("b.csv").read_text() + "oops\n")
    run("train", "a.csv", "b.csv", *options, fails=True)
    write("a.csv", slice(1, 4001))
    assert "a.csv has changed" in run("train", "a.csv", "b.csv", *options, fails=True)


def test_joined_files_with_day_first_dates_and_weights(run):
    days = pl.date_range(pl.date(2024, 1, 13), pl.date(2024, 2, 11), eager=True).gather(np.arange(6000) // 200)
    weight = np.arange(6000) % 2
    table = pl.DataFrame({"day": days.dt.strftime("%d/%m/%Y"), "w": weight, "y": np.where(weight, days.dt.month(), 50)})
    Path("d.csv").write_text(table[:100].write_csv() + table[100:].write_csv())
    report = run(
        "train", "d.csv", "--target", "y", "--weight", "w", "--task", "regression", "--stream", "--shuffle-buffer", 500
    )
    assert "6,000 rows" in report
    assert float(run("train", "d.csv", "--start-from", "model.fm").split("progressive rmse")[1].split()[0]) < 1
    assert "--rank does not go" in run("train", "d.csv", "--start-from", "model.fm", "--rank", 3, fails=True)


def test_a_log_streams_into_a_recommender(run):
    TABLE.filter(click=1).drop("click").write_csv("log.csv")
    run("train", "log.csv", "--rank-column", "item", "--rank", 4, "--stream", "--shuffle-buffer", 2000)
    assert len(fmkit.load("model.fm")._engine.users()) == len(set(USER[CLICK == 1]))
