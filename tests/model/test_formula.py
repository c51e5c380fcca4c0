import numpy as np
import pytest
from scipy import special
from truth import PLAIN_SOLVERS, brute_force, planted, random_sparse

from fmkit import FMClassifier, FMRegressor


@pytest.mark.parametrize("rank", [0, 1, 5, 16, 17, 40])
@pytest.mark.parametrize("solver", PLAIN_SOLVERS)
def test_predictions_are_the_double_sum(solver, rank):
    X = random_sparse(80, 25, 0.3)
    y = np.random.default_rng(0).normal(3, 2, 80)
    model = FMRegressor(rank=rank, solver=solver, max_iter=3, l2=0.1, random_state=0).fit(X, y)
    assert model.factors_.shape == (25, rank)
    assert model.coef_.dtype == model.factors_.dtype == np.float64
    assert rank == 0 or np.abs(model.factors_).max() > 0.01
    np.testing.assert_allclose(
        model.predict(X), brute_force(X, model.intercept_, model.coef_, model.factors_), atol=1e-4
    )


def test_the_formula_holds_on_the_callers_unscaled_columns():
    rng = np.random.default_rng(0)
    X = rng.normal([1e5, 0, -300, 0.001], [1, 50, 2, 0.001], (300, 4))
    X[::7, 1] = 0
    y = 1e6 + (X[:, 0] - 1e5) * X[:, 1]
    model = FMRegressor(rank=3, solver="als", random_state=0).fit(X, y)
    np.testing.assert_allclose(
        model.predict(X), brute_force(X, model.intercept_, model.coef_, model.factors_), atol=0.01
    )


@pytest.mark.parametrize(("loss", "link"), [("logistic", special.expit), ("probit", special.ndtr)])
def test_probabilities_are_the_link_of_the_formula(loss, link):
    X, y, _ = planted(300)
    model = FMClassifier(loss=loss, solver="als" if loss == "probit" else "sgd", random_state=0).fit(X, y > 0)
    scores = brute_force(X, model.intercept_, model.coef_, model.factors_)
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], link(scores), atol=1e-4)


def test_each_class_has_its_own_formula():
    X, y, _ = planted(200)
    model = FMClassifier(solver="adagrad", random_state=0).fit(X, np.digitize(y, [-1, 1]))
    scores = [brute_force(X, *weights) for weights in zip(model.intercept_, model.coef_, model.factors_, strict=True)]
    np.testing.assert_allclose(model.predict_proba(X), special.softmax(scores, axis=0).T, atol=1e-4)


def test_an_ordinal_prediction_is_the_expected_rating():
    X, y, _ = planted(500)
    ratings = np.array([1, 2, 2.5, 5])[np.digitize(y, [-1, 0, 1])]
    model = FMRegressor(loss="ordinal", solver="als", random_state=0).fit(X, ratings)
    scores = brute_force(X, model.intercept_, model.coef_, model.factors_)
    chances = np.diff(special.ndtr(np.r_[-np.inf, model.cutpoints_, np.inf] - scores[:, None]))
    np.testing.assert_allclose(model.predict(X), chances @ [1, 2, 2.5, 5], atol=1e-4)
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-4)
