import numpy as np
import pytest
import scipy.sparse as sp
from scipy import special
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from truth import brute_force, planted, random_sparse, rmse

from fmkit import FMClassifier, FMRegressor
from fmkit.features.arrays import ArrayEncoder
from fmkit.kernels.rows import NO_VALUES
from fmkit.model.model import Response
from fmkit.model.structure import Structure
from fmkit.solvers.problem import Sample, Settings
from fmkit.solvers.stochastic import RowDescent

LOSSES = {
    ("squared", 1): lambda s: 0.5 * (s[0] - 1) ** 2,
    ("logistic", 1): lambda s: np.log1p(np.exp(-s[0])),
    ("hinge", 1): lambda s: max(0, 1 - s[0]),
    ("logistic", 3): lambda s: special.logsumexp(s) - s[1],
    ("hinge", 3): lambda s: np.maximum(0, 1 - np.array([-1, 1, -1]) * s).sum(),
}


@pytest.mark.parametrize("ranks", [(3,), (18,), (2, 3), (0, 2, 17), (2, 1, 2, 3)])
@pytest.mark.parametrize(("loss", "outputs"), LOSSES)
@pytest.mark.parametrize("name", ["sgd", "adagrad"])
def test_a_step_follows_the_finite_difference_gradient(name, loss, outputs, ranks):
    X, rate, l2 = np.array([[0.5, -1.5, 1.0, 0.8, -0.6, 1.2]]), 0.1, (0.3, 0.7)
    design = ArrayEncoder.fit(X)[1]
    sample = Sample(design, design.all_rows(), np.ones(1, np.float32), NO_VALUES)
    settings = Settings(Structure(ranks), Response(loss, outputs), 0, learning_rate=rate, l2=l2, solver=name)
    solver, rng = RowDescent(sample, settings), np.random.default_rng(0)
    parameters = solver.model.parameters
    before = {key: rng.normal(0, 0.25, value.shape) for key, value in parameters.unpadded().items()}
    parameters.assign(before)

    def objective():
        scores = [
            brute_force(X, bias, linear, *np.split(factors, np.cumsum(ranks)[:-1], axis=1))[0]
            for bias, linear, factors in zip(*before.values(), strict=True)
        ]
        penalty = l2[0] * (before["linear"] ** 2).sum() + l2[1] * (before["factors"] ** 2).sum()
        return LOSSES[loss, outputs](np.array(scores)) + penalty / 2

    solver.run_pass(lambda _: None)
    for key, after in parameters.unpadded().items():
        for index in list(np.ndindex(after.shape))[:: 1 + after.size // 40]:
            start, before[key][index] = objective(), before[key][index] + 1e-6
            gradient, before[key][index] = (objective() - start) / 1e-6, before[key][index] - 1e-6
            step = gradient if name == "sgd" else gradient / np.sqrt(gradient**2 + settings.recipe.floor)
            assert after[index] == pytest.approx(before[key][index] - rate * step, abs=2e-5)


def test_degree_one_with_hinge_loss_is_a_linear_svm():
    X = random_sparse(600, 8, 0.8).toarray()
    y = np.sign(X @ np.linspace(-1, 1, 8) + np.random.default_rng(1).normal(0, 0.8, 600))
    svm = LinearSVC(C=0.2, loss="hinge", intercept_scaling=20, max_iter=200_000, random_state=0).fit(X, y)
    model = FMClassifier(degree=1, loss="hinge", l2=5, max_iter=1500, early_stopping=False, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.coef_, svm.coef_[0], atol=0.03)
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("solver", ["sgd", "adagrad", "als", "mcmc"])
def test_l2_means_the_ridge_objective_under_every_solver(solver):
    X, rng = random_sparse(200, 6, 0.5), np.random.default_rng(0)
    y, weights = 40 + 9 * (X @ np.linspace(-1, 1, 6) + rng.normal(0, 0.3, 200)), rng.uniform(1, 5, 200)
    rate = 2e-4 if solver == "sgd" else None
    model = FMRegressor(degree=1, solver=solver, l2=200, learning_rate=rate, max_iter=2000, early_stopping=False)
    model.set_params(random_state=0).fit(X, y, weights)
    np.testing.assert_allclose(model.fold().coef_, Ridge(200).fit(X.toarray(), y, weights).coef_, atol=0.1)


def test_several_classes_match_multinomial_regression():
    X = random_sparse(400, 5, 0.9).toarray()
    y = (X[:, :3] + np.random.default_rng(1).gumbel(size=(400, 3))).argmax(axis=1)
    model = FMClassifier(degree=1, loss="logistic", l2=4, max_iter=800, early_stopping=False, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), LogisticRegression(C=0.25).fit(X, y).predict_proba(X), atol=0.02)


@pytest.mark.parametrize("solver", ["sgd", "adagrad", "als"])
def test_early_stopping_keeps_the_best_pass(solver):
    X, y, _ = planted(900, noise=2.0)
    model = FMRegressor(solver=solver, l2=0.3, random_state=0).fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    losses = [record["val_loss"] for record in model.history_]
    assert model.best_iter_ == np.argmin(losses) + 1 < model.n_iter_ < 100
    assert rmse(model.predict(X[600:]), y[600:]) ** 2 == pytest.approx(min(losses), rel=1e-4)


def test_rows_are_shuffled():
    X, y = np.ones((2000, 1)), np.repeat([0.0, 1.0], 1000)
    model = FMRegressor(solver="sgd", learning_rate=0.01, max_iter=1, random_state=0).fit(X, y)
    assert model.predict(X[:1])[0] == pytest.approx(0.5, abs=0.15)


def test_divergence_is_an_error_with_the_epoch_and_the_remedy():
    X, y, _ = planted(500)
    model = FMRegressor(solver="sgd", learning_rate=50)
    with pytest.raises(ValueError, match=r"diverged in epoch 1.*Lower learning_rate"):
        model.fit(X, y)
    assert not hasattr(model, "solver_")


def test_lock_free_threads_learn_as_well():
    X, y, truth = planted(40_000, (300, 200))
    settings = {"solver": "adagrad", "rank": 4, "random_state": 0, "n_jobs": 2}
    alone, shared = (
        rmse(FMRegressor(lock_free=free, **settings).fit(X, y).predict(X), truth) for free in (False, True)
    )
    assert shared < alone + 0.03


def test_sgda_penalises_the_group_that_is_noise():
    X, y, _ = planted(3000, (30, 25), noise=1.0)
    X, groups = sp.hstack([X, planted(3000, (600,), seed=1)[0]]), np.repeat([0, 1], [55, 600])
    model = FMRegressor(solver="sgda", groups=groups, max_iter=60, early_stopping=False, random_state=0).fit(X, y)
    signal, noise = model.history_[-1]["factor_penalty"]
    assert noise > 2 * signal
