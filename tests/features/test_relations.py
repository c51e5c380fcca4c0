import numpy as np
import pandas as pd
import polars as pl
import pytest
from truth import rmse

from fmkit import FMRegressor, FrameEncoder
from fmkit.solvers import fitting

LOG = {"user": ["a", "a", "b", "a"], "item": [1, 2, 2, 1]}


def named(encoder, row):
    matrix, names = encoder.transform(row), encoder.get_feature_names_out()
    return dict(zip(names[matrix.indices], matrix.data.astype(float).round(3), strict=True))


def test_a_history_is_the_normalised_set_of_training_rows():
    encoder = FrameEncoder(history=[("user", "item")]).fit(LOG)
    assert named(encoder, {"user": "a", "item": 9}) == {
        "user=a": 1, "item=(unknown)": 1, "user.history(item)=1": 0.707, "user.history(item)=2": 0.707,
    }  # fmt: skip
    assert named(encoder, {"user": "b", "item": 1}) == {"user=b": 1, "item=1": 1, "user.history(item)=2": 1}


def test_held_out_rows_stay_out_of_the_history(monkeypatch):
    samples, solver = [], fitting._SOLVERS["als"]
    monkeypatch.setitem(fitting._SOLVERS, "als", lambda sample, *rest: samples.append(sample) or solver(sample, *rest))
    FMRegressor(solver="als", history=[("user", "item")]).fit({"user": [0] * 200, "item": range(200)}, np.arange(200.0))
    for sample in (samples[0], samples[-1]):
        assert sample.design.expanded()[[0]].nnz == 2 + len(sample.order)
    assert (len(samples[0].order), len(samples[-1].order)) == (180, 200)


@pytest.mark.parametrize(
    "table",
    [
        {"item": [3, 1], "genre": ["z", "x"]},
        {"item": ["1", "3", "1", None], "genre": ["x", "z", "x", "x"]},
        pd.DataFrame({"item": [1.0, 3.0], "genre": ["x", "z"]}).set_index("item"),
    ],
)
def test_a_table_is_joined_by_key(table):
    encoder = FrameEncoder().fit(LOG, tables={"item": table})
    genres = [list(named(encoder, {"user": "a", "item": item}))[-1] for item in (1, 2, 3)]
    assert genres == ["item.genre=x", "item.genre=(missing)", "item.genre=z"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"item": [1, 2, 1], "year": [5, 6, 5], "genre": list("xyz")}, "key 1 in rows 0 and 2.*'genre'"),
        ({"id": [1, 2]}, "no column 'item'"),
        ({"item": ["i1", "i2"], "genre": ["x", "y"]}, "No key of"),
    ],
)
def test_a_bad_table_is_named(table, message):
    with pytest.raises(ValueError, match=message):
        FrameEncoder().fit(LOG, tables={"item": table})


@pytest.mark.parametrize(("solver", "limit"), [("mcmc", 0.2), ("als", 0.45), ("adagrad", 0.3)])
def test_an_item_known_only_from_its_table_is_scored_by_its_attributes(solver, limit):
    rng = np.random.default_rng(0)
    genre, taste = rng.integers(0, 4, 300), rng.normal(size=(40, 4))
    user, item = rng.integers(0, 40, 9000), np.append(rng.integers(0, 250, 8000), rng.integers(250, 300, 1000))
    frame, truth = pl.DataFrame({"user": user, "item": item}), taste[user, genre[item]]
    items = pl.DataFrame({"item": range(300), "genre": np.array(list("abcd"))[genre]})
    model = FMRegressor(solver=solver, random_state=0)
    model.fit(frame[:8000], truth[:8000] + rng.normal(0, 0.3, 8000), tables={"item": items[:275]})
    listed = (item >= 250) & (item < 275)
    assert rmse(model.predict(frame.filter(listed)), truth[listed]) < limit
    assert rmse(model.predict(frame[8000:]), truth[8000:]) > 0.5
    assert rmse(model.set_tables({"item": items}).predict(frame[8000:]), truth[8000:]) < limit


@pytest.mark.parametrize("solver", ["mcmc", "als", "adagrad"])
@pytest.mark.parametrize("history", [None, [("user", "item")]])
def test_an_unknown_user_scores_like_the_average_user(solver, history):
    rng = np.random.default_rng(0)
    ratings = rng.normal(1, 1, (150, 2)) @ rng.normal(size=(2, 40)) + rng.normal(2, 1, (150, 1))
    user, item = rng.integers(0, 150, 5000), rng.integers(0, 40, 5000)
    model = FMRegressor(solver=solver, history=history, random_state=0)
    model.fit({"user": user, "item": item}, ratings[user, item] + rng.normal(0, 0.3, 5000))
    assert rmse(model.predict({"user": [-1] * 40, "item": range(40)}), ratings.mean(axis=0)) < 0.3
