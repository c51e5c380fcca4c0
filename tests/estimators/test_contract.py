"""What holds for every solver."""

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks
from truth import SOLVERS, planted, rmse

import fmkit
from fmkit import FMClassifier, FMRegressor
from fmkit.solvers import catalog, progress

every_solver = pytest.mark.parametrize("solver", SOLVERS)


def excused(_):
    checks = ("check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data")
    return dict.fromkeys(checks, "a random solver treats a weight and a repeated row alike only on average")


@parametrize_with_checks(
    [FMRegressor(), FMClassifier(), FMRegressor(solver="adagrad"), FMClassifier(solver="adagrad")],
    expected_failed_checks=excused,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_solver
def test_a_planted_interaction_is_learned_where_the_linear_model_fails(solver):
    X, y, truth = planted(6000)
    fits = [FMRegressor(solver=solver, degree=degree, random_state=0).fit(X[:5000], y[:5000]) for degree in (1, 2)]
    linear, fm = (rmse(model.predict(X[5000:]), truth[5000:]) for model in fits)
    assert fm < 0.15
    assert linear > 0.8


@every_solver
def test_unscaled_columns_and_targets_fit_as_well_as_scaled_ones(solver):
    X, y, _ = planted(3000, noise=0.5)
    number = np.random.default_rng(3).normal(size=(3000, 1))
    y = y + number[:, 0]

    def error(column, shift, scale):
        wide = sp.hstack([X, column], format="csr")
        model = FMRegressor(solver=solver, random_state=0).fit(wide[:2500], shift + scale * y[:2500])
        return rmse((model.predict(wide[2500:]) - shift) / scale, y[2500:])

    assert max(error(1e5 + number, 1e6, 1), error(1e5 * number, 0, 1e6), error(1e-6 * number, 0, 1e-6)) < (
        1.05 * error(number, 0, 1)
    )


@every_solver
@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"], [False, True], [0, 1, 2], ["a", "b", "c"], [-1.0, 1.0]])
def test_labels_are_kept_as_given(solver, labels):
    X, y, _ = planted(2500)
    y = np.array(labels)[np.digitize(y, [0] if len(labels) == 2 else [-0.6, 0.6])]
    model = FMClassifier(solver=solver, rank=4, random_state=0).fit(X[:2000], y[:2000])
    assert model.classes_.tolist() == labels
    assert model.score(X[2000:], y[2000:]) > 0.7
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 0.7


@every_solver
def test_weights_move_the_fit_and_zero_drops_a_row(solver):
    X, y = np.ones((900, 1)), np.tile([0.0, 1.0, 50.0], 300)
    weights = np.tile([1.0, 3.0, 0.0], 300)
    assert FMRegressor(solver=solver, random_state=0).fit(X, y, weights).predict(X[:1]) == pytest.approx(0.75, abs=0.1)
    for class_weight, chance in (("balanced", 0.5), ({False: 1, True: 8}, 0.8)):
        model = FMClassifier(solver=solver, class_weight=class_weight, random_state=0).fit(X, y == 1)
        assert model.predict_proba(X[:1])[0, 1] == pytest.approx(chance, abs=0.08)


@every_solver
def test_the_seed_alone_decides_the_model(solver):
    X, y, _ = planted(30_000, (3, 400, 300))
    models = [
        FMClassifier(solver=solver, max_iter=4, random_state=seed, n_jobs=n_jobs)
        for seed, n_jobs in ((0, 1), (0, 2), (0, 5), (1, 1))
    ]
    with ThreadPoolExecutor(4) as pool:
        *same, other = pool.map(lambda model: model.fit(X, y > 0).decision_function(X), models)
    assert all(np.array_equal(same[0], each) for each in same)
    assert not np.array_equal(same[0], other)


@every_solver
def test_an_unseen_feature_adds_nothing(solver):
    X, y, _ = planted(500)
    model = FMRegressor(solver=solver, random_state=0).fit(sp.hstack([sp.csr_array((500, 1)), X]), y)
    absent, present = (model.predict(sp.hstack([np.full((500, 1), value), X])) for value in (0, 3))
    np.testing.assert_allclose(present, absent, atol=1e-6)


@every_solver
def test_pickle_and_the_model_file_keep_the_predictions(solver, tmp_path):
    X, y, _ = planted(500)
    model = FMClassifier(solver=solver, class_weight={"a": 2}, random_state=0).fit(X, np.where(y > 0, "a", "é"))
    model.save(tmp_path / "model.fm")
    for copy in (fmkit.load(tmp_path / "model.fm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
        assert (copy.get_params(), copy.history_) == (model.get_params(), model.history_)


@every_solver
def test_warm_start_goes_on_where_the_fit_stopped(solver):
    X, y, _ = planted(500)
    settings = {"solver": solver, "early_stopping": False, "random_state": 0}
    pieces = FMRegressor(max_iter=5, warm_start=True, **settings).fit(X, y).fit(X, y)
    np.testing.assert_array_equal(pieces.predict(X), FMRegressor(max_iter=10, **settings).fit(X, y).predict(X))
    with pytest.raises(ValueError, match="warm_start"):
        pieces.set_params(rank=3).fit(X, y)


@every_solver
def test_the_file_does_not_grow_with_the_rows(solver, tmp_path):
    for rows in (1000, 20_000):
        FMRegressor(solver=solver, max_iter=3).fit(*planted(rows)[:2]).save(tmp_path / str(rows))
    assert (tmp_path / "20000").stat().st_size == pytest.approx((tmp_path / "1000").stat().st_size, abs=100)


def test_auto_samples_small_models_only(monkeypatch):
    X, y, _ = planted(200)
    assert FMClassifier().fit(X, y > 0).solver_ == "mcmc"
    assert FMClassifier(loss="hinge").fit(X, y > 0).solver_ == "adagrad"
    monkeypatch.setattr(catalog, "MCMC_PARAMETERS", 100)
    assert FMClassifier().fit(X, y > 0).solver_ == "adagrad"


def test_a_grid_search_over_a_pipeline_finds_the_interaction():
    ids = np.random.default_rng(0).integers(0, 6, (600, 2))
    pipeline = make_pipeline(OneHotEncoder(), FMClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"fmclassifier__degree": [1, 2]}, cv=3).fit(ids, ids.sum(axis=1) % 2)
    assert (search.best_params_["fmclassifier__degree"], search.best_score_) == (2, 1)


@pytest.mark.parametrize(
    "setting",
    [{"rank": -1}, {"rank": 2.5}, {"n_jobs": 0}, {"solver": "adam"}, {"loss": "hinge"}, {"l2": np.nan}, {"max_iter": 0},
     {"learning_rate": -1}, {"degree": 0}, {"groups": [0]}, {"solver": "sgd", "loss": "ordinal"}],
)  # fmt: skip
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        FMRegressor(**setting).fit(np.eye(3), [1, 2, 3])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_predict_after_fork_gives_the_parents_answer():
    X, y, _ = planted(50_000)
    model = FMRegressor(max_iter=20, n_jobs=2, random_state=0).fit(X, y)
    expected = model.predict(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(model.predict, (X,)).get(120), expected)


def test_many_fits_leave_no_threads_behind():
    X, y, _ = planted(20_000)
    before = threading.active_count()
    for _ in range(40):
        FMRegressor(max_iter=2, n_jobs=2).fit(X, y).predict(X)
    assert threading.active_count() <= before + 8


@pytest.mark.parametrize("solver", ["mcmc", "adagrad"])
def test_ctrl_c_stops_a_fit_and_keeps_the_old_model(solver):
    X, y, _ = planted(50_000)
    model = FMRegressor(solver=solver, max_iter=2, early_stopping=False, draw_budget_mb=1).fit(X, y)
    before, handler = model.predict(X), signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=1_000_000).fit(X, y)
    signal.signal(signal.SIGINT, handler)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_in_a_terminal(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")
    FMRegressor(max_iter=5).fit(*planted(100)[:2])
    assert ("5/5" in capsys.readouterr().err) == terminal
