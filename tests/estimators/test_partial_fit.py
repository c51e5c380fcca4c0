import pickle
import zlib

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.linear_model import Lasso
from truth import brute_force, planted, rmse

import fmkit
from fmkit import FMClassifier, FMRegressor


def ratings(users, rows=3000, seed=0):
    """Items are text, and a planted model of rank 2 rates them."""
    truth, rng = np.random.default_rng(7), np.random.default_rng(seed)
    U, V, bias = truth.normal(size=(2000, 2)), truth.normal(size=(30, 2)), truth.normal(size=2000)
    user, item = rng.choice(users, rows), rng.integers(30, size=rows)
    frame = pl.DataFrame({"user": user, "item": [f"i{each}" for each in item]})
    return frame, 3 + bias[user] + (U[user] * V[item]).sum(axis=1)


def feed(model, X, y, size=500, epochs=1):
    for start in list(range(0, len(y), size)) * epochs:
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


@pytest.mark.parametrize("solver", ["auto", "sgd", "ftrl"])
def test_batches_recover_a_planted_model(solver):
    X, y, scores = planted(8000)
    assert rmse(feed(FMRegressor(solver=solver, random_state=0), X, y, 2000, 10).predict(X), scores) < 0.25 * y.std()


@pytest.mark.parametrize("start", ["partial_fit", "adagrad", "auto", "field_aware", "history"])
def test_new_users_grow_the_model_and_old_ones_keep_their_scores(start):
    old, new = ratings(np.arange(50)), ratings(np.arange(50, 100), seed=1)
    model = FMRegressor(
        random_state=0, field_aware=start == "field_aware", history=[("user", "item")] * (start == "history")
    )
    model = feed(model, *old, 3000, 20) if start == "partial_fit" else model
    if start != "partial_fit":
        model.set_params(solver="adagrad" if start in ("adagrad", "history") else "auto").fit(*old)
    strangers = rmse(model.predict(new[0]), new[1])
    feed(model, *new, epochs=10)
    assert rmse(model.predict(old[0]), old[1]) < 0.3 * old[1].std()
    assert rmse(model.predict(new[0]), new[1]) < 0.5 * strangers
    assert len(model.embeddings("user")) == 100


def test_spare_features_stay_hidden(tmp_path):
    model = FMRegressor(rank=3, random_state=0)
    for first in range(0, 60, 20):
        X, y = ratings(np.arange(first, first + 20), 300)
        model.partial_fit(X, y)
    assert model.coef_.shape == model.encoder_.get_feature_names_out().shape == (2 + 60 + 2 + 30,)
    formula = brute_force(model.encoder_.transform(X[:20]), model.intercept_, model.coef_, model.factors_)
    np.testing.assert_allclose(model.predict(X[:20]), formula, atol=1e-4)
    np.testing.assert_allclose(model.explain(X[:1])["contribution"].sum(), formula[0], atol=1e-4)
    np.testing.assert_array_equal(model.fold().predict(X), model.predict(X))


def test_the_tables_move_only_a_few_times_as_ids_arrive():
    model, moves, table = FMRegressor(rank=2, random_state=0), 0, None
    for first in range(0, 2000, 10):
        model.partial_fit(*ratings(np.arange(first, first + 10), 40))
        moves, table = (
            moves + (model._model.parameters.tables.factors is not table),
            model._model.parameters.tables.factors,
        )
    assert moves <= 15


@pytest.mark.parametrize("solver", ["adagrad", "sgd", "ftrl"])
def test_saving_or_pickling_between_batches_changes_nothing(solver, tmp_path):
    unbroken, broken = (FMRegressor(solver=solver, random_state=0) for _ in range(2))
    for step in range(6):
        X, y = ratings(np.arange(15 * step + 20), 400, step)
        unbroken.partial_fit(X, y, sample_weight=np.full(400, 1.0 + step))
        broken.partial_fit(X, y, sample_weight=np.full(400, 1.0 + step)).save(tmp_path / "m.fm")
        broken = fmkit.load(tmp_path / "m.fm") if step % 2 else pickle.loads(pickle.dumps(broken))
    np.testing.assert_array_equal(broken.factors_, unbroken.factors_)


def test_a_copy_made_before_a_batch_does_not_learn_its_ids():
    model = FMRegressor(random_state=0).partial_fit(*ratings(np.arange(20))).partial_fit(*ratings(np.arange(30)))
    folded, encoder, (X, y) = model.fold(), model.encoder_, ratings(np.arange(30, 33))
    before = folded.predict(X), encoder.transform(X).toarray()
    model.partial_fit(X, y)
    np.testing.assert_array_equal(folded.predict(X), before[0])
    np.testing.assert_array_equal(encoder.transform(X).toarray(), before[1])


def test_a_failed_batch_leaves_the_model_as_it_was():
    model, (X, y) = feed(FMRegressor(solver="sgd", random_state=0), *ratings(np.arange(20))), ratings(np.arange(25))
    before = model.predict(X)
    with pytest.raises(ValueError, match="row 5"):
        model.partial_fit(X, np.where(np.arange(len(y)) == 5, np.nan, y))
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate=50.0).partial_fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("first", [[1e6], [1e6, 1e6 + 1e-3], [0.0, 0.0]])
def test_an_unlucky_first_batch_does_not_fix_the_targets_scale(first):
    X, y = ratings(np.arange(50), 20_000)
    y = first[0] + 1000 * y
    model = FMRegressor(random_state=0).partial_fit(X[: len(first)], np.array(first))
    assert rmse(feed(model, X, y, epochs=3).predict(X), y) < 0.35 * y.std()


def test_a_large_column_that_the_first_batch_lacks_is_scaled():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=6000), np.append(np.zeros(500), rng.normal(0, 1e5, 5500))])
    y = X[:, 0] + X[:, 1] / 1e5
    assert rmse(feed(FMRegressor(random_state=0), sp.csr_array(X), y, epochs=3).predict(X), y) < 0.1


def test_classes_are_fixed_by_the_first_call():
    X, y = ratings(np.arange(20))
    labels, model = np.array(["low", "mid", "high"])[np.digitize(y, [2, 4])], FMClassifier(random_state=0)
    with pytest.raises(ValueError, match="classes"):
        model.partial_fit(X[:1], labels[:1])
    model.set_params(class_weight={"low": 2}).partial_fit(X[:1], labels[:1], classes=["low", "mid", "high"])
    assert feed(model, X, labels, epochs=10).score(X, labels) > 0.7
    with pytest.raises(ValueError, match="'other' in row 0"):
        model.partial_fit(X[:1], ["other"])
    assert not hasattr(FMClassifier(solver="mcmc"), "partial_fit")


@pytest.mark.parametrize("columns", [None, {"amount": "number"}])
@pytest.mark.parametrize("first", [[None] * 50, [0] * 50, [0.5], [1, 2]])
@pytest.mark.parametrize("step", [1, 0.37])
def test_a_column_that_the_first_batch_says_little_of_is_learned_later(first, step, columns):
    amounts = np.random.default_rng(0).integers(100_000, size=9000) * step
    model = FMRegressor(columns=columns, random_state=0).partial_fit({"amount": first}, np.zeros(len(first)))
    feed(model, pl.DataFrame({"amount": amounts[:8000]}), amounts[:8000])
    assert model.score({"amount": amounts[8000:]}, amounts[8000:]) > 0.95


def test_a_column_that_began_empty_may_turn_out_to_hold_lists():
    model = (
        FMRegressor()
        .partial_fit({"tags": [None, None]}, [1.0, 2.0])
        .partial_fit({"tags": [["a"], ["a", "b"]]}, [1.0, 2.0])
    )
    assert model.columns_ == {"tags": "set: 2 values"}


@pytest.mark.parametrize("size", [1, 2, 10])
def test_an_arrays_scaling_follows_tiny_batches(size):
    rng = np.random.default_rng(0)
    user, level = rng.integers(20, size=2200), rng.normal(size=2200)
    X = np.column_stack([np.eye(20)[user], 1e5 + level, np.append(1e5 + np.arange(2000), [101_990] * 200)])
    y = np.sin(user) + level
    assert feed(FMRegressor(rank=2, random_state=0), X[:2000], y[:2000], size).score(X[2000:], y[2000:]) > 0.8


def test_restating_a_well_known_column_keeps_the_scores():
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = FMRegressor(random_state=0).partial_fit(X, X[:, 0] * X[:, 1] + X[:, 2])
    before = model.predict(X)
    model.set_params(learning_rate=1e-20).partial_fit(
        np.tile(X, (9, 1)) + np.array([40, 0, 30]), np.tile(before, 9), np.full(2700, 1e-9)
    )
    assert model._encoder.scaling.shift[[0, 2]].all()
    np.testing.assert_allclose(model.predict(X), before, atol=2e-3)


def test_hashing_is_the_documented_crc_of_each_id(tmp_path):
    frame = {"a": [7, "7", 7.0, "007", "é", None], "b": [7] * 6, "tags": [["x", "y"]] * 6}
    encoder = fmkit.FrameEncoder(columns={"a": "hash:1000", "b": "hash:1000", "tags": "hash:50"}).fit(frame)
    rows = encoder.transform(frame).tolil().rows
    assert [row[0] for row in rows] == [
        2 + zlib.crc32(each.encode()) % 1000 for each in ("7", "7", "7", "007", "é")
    ] + [1]
    assert rows[0][1:] == [1002 + rows[0][0], *sorted(2006 + zlib.crc32(each) % 50 for each in (b"x", b"y"))]

    X, y = ratings(np.arange(50))
    model = feed(FMRegressor(columns={"user": "hash:4096"}, random_state=0), X, y, 3000, 20)
    assert rmse(model.predict(X), y) < 0.3 * y.std()
    model.partial_fit(*ratings(np.arange(2000))).save(tmp_path / "m.fm")
    assert len(model.coef_) == 2 + 4096 + 2 + 30
    np.testing.assert_array_equal(fmkit.load(tmp_path / "m.fm").predict(X), model.predict(X))


def test_ftrl_takes_the_steps_of_its_paper():
    x, labels, alpha, l1 = np.array([1.0, 0.5, -1.0]), [1, 1, 0, 1, 1, 1, 0, 1], 0.5, 0.4
    model, z, n, w = FMClassifier(degree=1, l1=l1, l2=0, learning_rate=alpha), np.zeros(3), np.zeros(3), np.zeros(3)
    model.partial_fit(np.zeros((1, 3)), [0], classes=[0, 1])
    for label in labels:
        g = (1 / (1 + np.exp(-model.intercept_ - w @ x)) - label) * x
        z += g - (np.sqrt(1 + n + g**2) - np.sqrt(1 + n)) / alpha * w
        n += g**2
        w = -np.sign(z) * np.maximum(np.abs(z) - l1, 0) * alpha / np.sqrt(1 + n)
        np.testing.assert_allclose(model.partial_fit(x[None], [label]).coef_, w, atol=1e-5)


def test_ftrl_reaches_the_lasso():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 12))
    y = 10 * (X[:, :3] @ [1, -0.5, 0.3] + rng.normal(0, 0.3, 2000))
    model = FMRegressor(degree=1, l1=1000.0, l2=0, max_iter=200, early_stopping=False, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.coef_, Lasso(alpha=1000 / 2000).fit(X, y).coef_, atol=0.1)
    assert (model.coef_[3:] == 0).all()


def test_ftrl_drops_rare_features_and_keeps_a_pure_interaction():
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"a": rng.integers(2, size=8000), "b": rng.integers(2, size=8000), "noise": np.arange(8000) // 2})
    model = FMClassifier(solver="ftrl", random_state=0).fit(X, X["a"] != X["b"])
    assert model.score(X, X["a"] != X["b"]) == 1
    assert model.factors_.any(axis=1).mean() < 0.05
    assert (model.coef_ != 0).mean() < 0.05
