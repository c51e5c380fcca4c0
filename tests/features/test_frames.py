import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from truth import SOLVERS, brute_force, rmse

import fmkit
from fmkit import FMClassifier, FMRegressor, FrameEncoder


def mixed(rows=400):
    rng = np.random.default_rng(0)

    def gaps(values):
        return [None if rng.random() < 0.1 else value for value in values]

    table = {
        "id": gaps((2**60 + rng.integers(0, 9, rows)).tolist()),
        "text": gaps(rng.choice(["7", "007", "é,\n"], rows).tolist()),
        "price": gaps(rng.normal(1e5, 1, rows).tolist()),
        "flag": gaps((rng.random(rows) < 0.5).tolist()),
        "tags": gaps([rng.choice(list("abcde"), rng.integers(0, 4)).tolist() for _ in range(rows)]),
        "when": gaps([dt.datetime(2020, 1, 1) + dt.timedelta(hours=int(h)) for h in rng.integers(0, 20_000, rows)]),
        "day": gaps([dt.date(2020, 1, int(day)) for day in rng.integers(1, 20, rows)]),
        "wait": gaps([dt.timedelta(seconds=float(s)) for s in rng.random(rows).round(3)]),
    }
    return table, rng.normal(size=rows)


CONTAINERS = {
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "categorical": lambda table: pl.DataFrame(table).cast({"text": pl.Categorical}),
    "pyarrow": pa.table,
    "chunked": lambda table: pa.concat_tables([pa.table(table)[:1], pa.table(table)[1:]]),
    "pandas": lambda table: pd.DataFrame(table | {"id": pd.array(table["id"], "Int64")}),
    "pandas objects": lambda table: pd.DataFrame(table, dtype=object),
    "pandas on arrow": lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
    "rows": lambda table: [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)],
}


def features(encoder, X):
    matrix, names = encoder.transform(X), encoder.get_feature_names_out()
    return [dict(zip(names[row.indices], row.data.astype(float).round(3), strict=True)) for row in matrix]


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_features(container):
    table, y = mixed()
    expected, encoder = FrameEncoder().fit_transform(table, y), FrameEncoder().fit(CONTAINERS[container](table), y)
    assert [reading.split(":")[0] for reading in encoder.columns_.values()] == [
        "category", "category", "number", "category", "set", "time", "time", "number",
    ]  # fmt: skip
    for rows in (400, 30, 3):
        some = {name: values[:rows] for name, values in reversed(table.items())}
        np.testing.assert_allclose(encoder.transform(CONTAINERS[container](some)).toarray(), expected[:rows].toarray())
    for row in range(20):
        one = {name: values[row] for name, values in table.items()}
        np.testing.assert_allclose(encoder.transform(one).toarray(), expected[[row]].toarray())


def test_features_by_hand():
    table = {"item": [3, 4, 3], "kind": [3, 3, None], "x": [0.5, 1.5, 2.5], "tags": [["a"], ["a", "b"], []]}
    row = {"item": "3", "kind": 3.0, "x": 0.75, "tags": ["b", "a", "b", "new", "newer"]}
    assert features(FrameEncoder().fit(table), [row, {"item": 9}]) == [
        {"item=3": 1, "kind=3": 1, "x=(trend)": -0.919, "x=(near 0.5)": 0.75, "x=(near 1.5)": 0.25}
        | {"tags=a": 0.577, "tags=b": 0.577, "tags=(unknown)": 0.577},
        {"item=(unknown)": 1, "kind=(missing)": 1, "x=(no number)": 1, "tags=(missing)": 1},
    ]


@pytest.mark.parametrize(
    "ids", [[2**53, 2**53 + 1, None], ["007", "7", "7 "], [2**64 - 1, 2**64 - 2, 1], [10**30, 10**30 + 1]]
)
def test_close_ids_stay_distinct(ids, tmp_path):
    frame, y = {"id": ids * 20}, np.arange(len(ids) * 20) % len(ids)
    FMRegressor(random_state=0).fit(frame, y).save(tmp_path / "model")
    np.testing.assert_allclose(fmkit.load(tmp_path / "model").predict(frame), y, atol=0.05)


def test_a_float_cannot_stand_for_a_large_id():
    with pytest.raises(ValueError, match=r"'id', row 0.*too large to be an exact id"):
        FrameEncoder().fit({"id": [2**60, 2**60 + 1]}).transform(pd.DataFrame({"id": [2**60, None]}))


@pytest.mark.parametrize("solver", ["mcmc", "adagrad"])
def test_ids_of_which_most_occur_once(solver):
    rng = np.random.default_rng(0)
    ids = np.where(rng.random(12_000) < 0.4, rng.integers(0, 60, 12_000), np.arange(60, 12_060))
    truth = np.append(rng.normal(size=60), 1.5)[ids.clip(max=60)]
    frame = pl.DataFrame({"id": rng.permutation(12_060)[ids]})
    model = FMRegressor(solver=solver, random_state=0).fit(frame[:9000], (truth + rng.normal(0, 0.3, 12_000))[:9000])
    assert model.columns_ == {"id": "category: 60 values"}
    assert rmse(model.predict(frame[9000:]), truth[9000:]) < 0.07


@pytest.mark.parametrize("effect", [lambda p, s: p, lambda p, s: np.sin(6 * p), lambda p, s: (2 * p - 1) * (2 * s - 1)])
@pytest.mark.parametrize("values", [25, 100_000])
def test_an_integer_price_that_training_never_saw(effect, values):
    rng = np.random.default_rng(0)
    price, segment = 2 * rng.integers(0, values, 3000) + np.repeat([0, 1], [2500, 500]), rng.integers(0, 2, 3000)
    frame, truth = pd.DataFrame({"price": price, "segment": segment}), effect(price / (2 * values), segment)
    model = FMRegressor(random_state=0).fit(frame[:2500], (truth + rng.normal(0, 0.1, 3000))[:2500])
    assert rmse(model.predict(frame[2500:]), truth[2500:]) < 0.08


def test_ids_with_arbitrary_effects_get_no_order():
    rng, readings = np.random.default_rng(0), []
    for size in rng.integers(5, 2000, 60):
        ids = (size ** rng.random(5000)).astype(int)
        readings.append(
            FrameEncoder().fit({"id": ids}, rng.normal(size=size + 1)[ids] + rng.normal(size=5000)).columns_
        )
    assert sum("number" in reading["id"] for reading in readings) <= 2


def test_a_mostly_zero_column_keeps_its_knots():
    rng = np.random.default_rng(0)
    x = rng.random(20_000) * (rng.random(20_000) < 0.03)
    model = FMRegressor(random_state=0).fit({"x": x}, np.sin(8 * x) + rng.normal(0, 0.1, 20_000))
    grid = np.linspace(0.05, 0.95, 50)
    assert rmse(model.predict({"x": grid}), np.sin(8 * grid)) < 0.06


def test_the_calendar_is_learned_and_zones_are_one_time():
    times = pd.DataFrame({"t": pd.date_range("2023-01-01", periods=3000, freq="5h", tz="UTC")})
    y = (times["t"].dt.day_of_week == 5) + (times["t"].dt.hour == 9) * 2.0
    model = FMRegressor(degree=1, random_state=0).fit(times[:2500], y[:2500])
    assert rmse(model.predict(times[2500:]), y[2500:]) < 0.05
    elsewhere = times["t"].dt.tz_convert("Asia/Tokyo")
    for column in (elsewhere, elsewhere.astype(str)):
        np.testing.assert_allclose(model.predict(column.to_frame()), model.predict(times))


def test_columns_overrides_the_reading():
    table = {"a": [1, 2, 2], "b": [0.5, 1.5, 1.5], "c": ["x|y", "y", "x"], "d": [1, 1, 2]}
    encoder = FrameEncoder(columns={"a": "number", "b": "category", "c": "set:|", "d": "ignore"}).fit(table)
    assert list(encoder.columns_.values()) == ["number: 2 knots", "category: 2 values", "set: 2 values", "ignored"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_frame_model_survives_saving_and_follows_the_formula(solver, tmp_path):
    table, y = mixed(120)
    frame = pl.DataFrame(table)
    model = FMRegressor(solver=solver, rank=3, history=[("text", "id")], random_state=0)
    model.fit(frame, y, tables={"flag": {"flag": [True, False], "size": [0.5, 1.5]}}).save(tmp_path / "model")
    for copy in (fmkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict(frame), model.predict(frame))
    plain, X = model.fold(), model.encoder_.transform(frame[:9])
    np.testing.assert_allclose(
        plain.predict(frame[:9]), brute_force(X, plain.intercept_, plain.coef_, plain.factors_), atol=1e-4
    )


def test_the_target_inside_the_frame_is_never_a_feature():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(0, 5, 500), "label": rng.integers(0, 2, 500)})
    for y in ("label", frame["label"]):
        assert FMClassifier(random_state=0).fit(frame, y).score(frame[["x"]], frame["label"]) < 0.6


def test_constant_and_empty_columns_do_no_harm():
    frame = pl.DataFrame({"a": [1, 2] * 50, "one": 1.5, "word": "x", "none": None, "nan": np.nan})
    model = FMRegressor(random_state=0).fit(frame, frame["a"].to_numpy())
    np.testing.assert_allclose(model.predict(frame.with_columns(one=9e9, none=3)[:2]), [1, 2], atol=0.05)
    assert model.predict(frame[:0]).shape == (0,)


GOOD = {"user": [1, 2, 1, 2, 1], "price": [0.5, 1.5, 2.5, 3.5, 4.5]}


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        (GOOD | {"price": [0.5, 1.5, "n/a", 3.5, 4.5]}, {}, "'price', row 2: 'n/a' is not a number"),
        (GOOD | {"price": ["0.5", "1.5", "?", "3.5", "4.5"]}, {}, r"'price', row 2: '\?' is not a number"),
        (GOOD | {"price": [0.5, np.inf, 2.5, 3.5, 4.5]}, {}, "'price', row 1: inf is infinite"),
        (GOOD, {"columns": {"prize": "number"}}, "'prize'.*spelling"),
        (GOOD, {"columns": {"price": "float"}}, "'float' is no kind for column 'price'"),
        (GOOD, {"history": [("user", "item")]}, "no column 'item'"),
        (GOOD, {"history": ("user", "price")}, "pairs of columns"),
        ({"user": [None] * 5}, {}, "No column.*'user'"),
        (pd.DataFrame(GOOD)[:0], {}, "no rows"),
        (np.eye(5), {"columns": {"a": "number"}}, "must be a dataframe"),
    ],
)
def test_a_bad_table_names_the_column_and_the_value(X, settings, message):
    with pytest.raises(ValueError, match=message):
        FMRegressor(**settings).fit(X, np.arange(5.0))


def test_bad_rows_at_prediction():
    model = FMRegressor().fit(GOOD, np.arange(5.0))
    with pytest.raises(ValueError, match="no column 'price'"):
        model.predict({"user": 1})
    with pytest.raises(ValueError, match="'price', row 0: 'cheap' is not a number"):
        model.predict(pl.DataFrame({"user": [1], "price": ["cheap"]}))
    with pytest.raises(ValueError, match="no column 'ratnig'"):
        model.fit(GOOD, "ratnig")


def test_the_encoder_serves_other_models():
    frame = pd.DataFrame({"word": ["a", "b", "c"] * 40})
    assert cross_val_score(make_pipeline(FrameEncoder(), Ridge()), frame, np.arange(120) % 3, cv=3).min() > 0.99


def test_order_that_a_stronger_column_hides_is_found_and_ids_get_none():
    rng = np.random.default_rng(0)
    own, user = rng.normal(100, 20, 300), rng.integers(100, size=300)
    rival = (own + rng.normal(0, 10, 300)).astype(int)
    y = rival - 1.25 * own + rng.normal(size=100)[user]
    read = fmkit.FrameEncoder().fit({"own": own, "rival": rival, "user": user}, y).columns_
    assert read["rival"].startswith("category and number:")
    assert read["user"].startswith("category:")


def test_a_column_of_embeddings_is_refused_and_one_of_half_stars_is_a_set():
    rng = np.random.default_rng(0)
    for make in (dict, pl.DataFrame):
        with pytest.raises(ValueError, match="'v' holds vectors of numbers"):
            fmkit.FMRegressor().fit(make({"v": rng.normal(size=(50, 3)).tolist()}), np.arange(50))
        stars = make({"v": (rng.integers(10, size=(50, 3)) / 2).tolist()})
        assert fmkit.FMRegressor(max_iter=2).fit(stars, np.arange(50)).columns_ == {"v": "set: 10 values"}
