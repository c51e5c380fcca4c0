import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import ndcg_score
from truth import planted, random_sparse

import fmkit
from fmkit import FMRanker

X, _, TRUTH = planted(5000, (25, 400))
QID = X.indices[::2]
RELEVANCE = np.digitize(TRUTH, [-1, 0, 1]) + 10 * QID  # only differences within a query may count


@pytest.mark.parametrize("settings", [{}, {"loss": "hinge"}, {"solver": "sgd"}])
def test_it_learns_each_querys_own_order(settings):
    scores = [
        FMRanker(degree=degree, random_state=0, **settings)
        .fit(X[:4000], RELEVANCE[:4000], qid=QID[:4000])
        .score(X[4000:], RELEVANCE[4000:] % 10, QID[4000:])
        for degree in (1, 2)
    ]
    assert scores[1] > 0.88 > 0.8 > scores[0]


def test_explicit_pairs_at_degree_one_are_logistic_regression_on_differences():
    rng, rows = np.random.default_rng(0), random_sparse(60, 5, 0.8).toarray()
    pairs = rng.integers(0, 60, (300, 2))
    pairs = np.where(
        (np.subtract(*rows[pairs.T]) @ np.arange(5) + rng.logistic(0, 3, 300) > 0)[:, None], pairs, pairs[:, ::-1]
    )
    differences = np.subtract(*rows[pairs.T])
    truth = LogisticRegression(C=0.5 / 4, fit_intercept=False).fit(
        np.vstack([differences, -differences]), np.repeat([1, 0], 300)
    )
    model = FMRanker(degree=1, l2=4, max_iter=1000, early_stopping=False, random_state=0).fit(rows, pairs=pairs)
    np.testing.assert_allclose(model.coef_, truth.coef_[0], atol=0.02)


def test_a_shared_feature_gets_one_update_of_the_summed_gradient():
    model = FMRanker(degree=1, l2=0, max_iter=3, random_state=0).fit(np.array([[1, 1, 0], [1, 0, 1]]), pairs=[[0, 1]])
    assert model.coef_[0] == 0 < model.coef_[1] == -model.coef_[2]


def test_score_is_scikit_learns_ndcg_with_ties():
    model, rows = FMRanker(degree=1, max_iter=2).fit(X, RELEVANCE, qid=QID), np.flatnonzero(QID < 3)
    gains = RELEVANCE % 10
    expected = np.mean([ndcg_score([gains[q == QID]], [model.predict(X[q == QID])], k=30) for q in range(3)])
    assert model.score(X[rows], gains[rows], QID[rows], k=30) == pytest.approx(expected)


def test_a_frame_with_named_columns(tmp_path):
    frame = pl.DataFrame({"user": QID, "item": X.indices[1::2], "stars": RELEVANCE % 10})
    FMRanker(random_state=0).fit(frame[:4000], "stars", qid="user", X_val=frame[4000:]).save(tmp_path / "model")
    assert fmkit.load(tmp_path / "model").score(frame[4000:], "stars", "user") > 0.85


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 1, 2], "qid": [1, 1, 2]}, "nothing to rank"),
        ({"y": [1, 2, 3], "qid": [1, 1]}, "2 values for 3 rows"),
        ({"y": [1, 2, 3], "qid": [1, None, 1]}, "missing in row 1"),
        ({"pairs": [[0, 3]]}, r"pairs\[0\]"),
        ({}, "either"),
    ],
)
def test_bad_groups_and_pairs(arguments, message):
    with pytest.raises(ValueError, match=message):
        FMRanker().fit(np.eye(3), **arguments)


def test_a_whole_number_that_acts_only_within_queries_gets_its_order():
    rng, query = np.random.default_rng(0), np.arange(3000) // 10
    price = (rng.lognormal(8, 1.5, 300)[query] * rng.uniform(0.9, 1.1, 3000)).astype(int)
    cheap = (price.reshape(-1, 10).argsort().argsort() < 2).ravel()
    model = FMRanker(random_state=0).fit({"price": price[:2400]}, cheap[:2400], qid=query[:2400])
    assert model.score({"price": price[2400:]}, cheap[2400:], qid=query[2400:]) > 0.9
