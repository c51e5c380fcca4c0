import numpy as np
import pytest
from truth import brute_force, planted, rmse

from fmkit import FMClassifier, FMRegressor


def test_at_full_rank_a_fold_is_the_posterior_mean():
    X, y, _ = planted(600, (8, 7, 5), noise=1.0)
    model = FMRegressor(rank=2, random_state=0).fit(X, y)
    folded = model.fold(rank=20)
    np.testing.assert_allclose(
        brute_force(X, folded.intercept_, folded.coef_, folded.factors_), model.predict(X), atol=1e-3
    )
    with pytest.raises(AttributeError, match="fold"):
        _ = model.factors_
    with pytest.raises(ValueError, match="posterior"):
        folded.predict(X, return_std=True)


@pytest.mark.parametrize("rank", [0, 2, 4])
def test_a_fold_has_the_rank_asked_for(rank):
    X, y, truth = planted(noise=0.5)
    model = FMRegressor(rank=4, random_state=0).fit(X, y)
    folded = model.fold(rank)
    assert folded.factors_.shape == (55, rank)
    assert (rmse(folded.predict(X), truth) < rmse(model.predict(X), truth) + 0.03) == (rank >= 2)


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_rows_bring_a_classifier_closer_to_its_posterior(edges):
    X, y, _ = planted(1500, (60, 50, 40), noise=1.0)
    model = FMClassifier(rank=4, random_state=0).fit(X, np.digitize(y, edges))
    without, given = (rmse(model.fold(X=rows).predict_proba(X), model.predict_proba(X)) for rows in (None, X))
    assert given < min(0.05, without)


def test_an_ordinal_fold_predicts_the_same_ratings():
    X, y, _ = planted(noise=1.0)
    model = FMRegressor(rank=4, loss="ordinal", random_state=0).fit(X, np.digitize(y, [-1, 0, 1]))
    assert rmse(model.fold(X=X).predict(X), model.predict(X)) < 0.03


def test_a_fold_without_rows_is_about_as_cautious_as_its_posterior():
    X, _, scores = planted(1500, (40, 40, 40))
    posterior = FMClassifier(rank=8, random_state=0).fit(X[:1000], scores[:1000] > 0)
    sizes = [np.abs(model.decision_function(X[:1000])).mean() for model in (posterior.fold(), posterior)]
    assert 0.7 < sizes[0] / sizes[1] < 1.15
