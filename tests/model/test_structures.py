from itertools import combinations

import numpy as np
import polars as pl
import pytest
from truth import brute_force, one_hot, planted, random_sparse, rmse

import fmkit
from fmkit import FMClassifier, FMRanker, FMRegressor
from fmkit.features import memory
from fmkit.model.structure import FIELD_AWARE, Structure
from fmkit.solvers import catalog

X, y = random_sparse(60, 9, 0.7), np.random.default_rng(0).normal(3, 2, 60)
FIELDS = np.array([0, 0, 1, 2, 2, 2, 1, 3, 4])


def field_aware_sum(X, intercept, coef, V):
    pairs = [sum(V[i, FIELDS[j]] @ V[j, FIELDS[i]] * x[i] * x[j] for i, j in combinations(range(9), 2)) for x in X]
    return intercept + X @ coef + np.array(pairs)


@pytest.mark.parametrize("rank", [(3, 2), (0, 17), (2, 0, 3), (18, 2, 1, 4)])
@pytest.mark.parametrize("solver", ["als", "adagrad"])
def test_each_degree_is_the_sum_over_subsets(solver, rank):
    model = FMRegressor(degree=len(rank) + 1, rank=rank, solver=solver, l2=0.1, max_iter=4, random_state=0).fit(X, y)
    assert [each.shape for each in model.factors_] == [(9, each) for each in rank]
    expected = brute_force(X, model.intercept_, model.coef_, *model.factors_)
    assert rmse(expected, brute_force(X, model.intercept_, model.coef_, *model.factors_[:-1])) > 5e-4
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-4)


@pytest.mark.parametrize("rank", [1, 4, 7])
def test_field_aware_scores_and_steps(rank):
    settings = {"solver": "sgd", "learning_rate": 0.05, "l2": 0, "max_iter": 1, "warm_start": True, "random_state": 0}
    model = FMClassifier(field_aware=True, groups=FIELDS, rank=rank, **settings).fit(X, y > 3)
    weights, row = [model.intercept_, model.coef_, model.factors_], X[:1].toarray()
    np.testing.assert_allclose(model.decision_function(X), field_aware_sum(X.toarray(), *weights), atol=1e-5)
    after = model.fit(row, [True]).factors_
    for index in np.ndindex(after.shape):
        start, weights[2][index] = np.logaddexp(0, -field_aware_sum(row, *weights)[0]), weights[2][index] + 1e-6
        gradient = (np.logaddexp(0, -field_aware_sum(row, *weights)[0]) - start) / 1e-6
        weights[2][index] -= 1e-6
        assert after[index] == pytest.approx(weights[2][index] - 0.05 * gradient, abs=1e-6)


@pytest.mark.parametrize("solver", ["mcmc", "als", "adagrad"])
def test_degree_three_recovers_what_degree_two_cannot(solver):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 12, (4000, 3))
    rows, truth = (
        one_hot(ids, (12, 12, 12)),
        np.prod([rng.normal(size=(12, 2))[each] for each in ids.T], axis=0).sum(axis=1),
    )
    fits = [FMRegressor(degree=d, rank=8, solver=solver, random_state=0).fit(rows[:3000], truth[:3000]) for d in (2, 3)]
    two, three = (rmse(model.predict(rows[3000:]), truth[3000:]) / truth.std() for model in fits)
    assert three < 0.1 < 0.6 < two
    assert rmse(fits[1].fold(X=rows[:3000]).predict(rows[3000:]), truth[3000:]) < 0.15 * truth.std()


def test_the_degree_three_als_objective_never_rises():
    model, values = FMRegressor(degree=3, rank=2, solver="als", l2=0.5, max_iter=1, warm_start=True, random_state=0), []
    for _ in range(15):
        errors = model.fit(X, y).predict(X) - y
        scaled = [model.coef_, model.factors_[0], model.factors_[1] * y.std() ** (1 / 6)]
        values.append(errors @ errors + 0.5 * sum((each**2).sum() for each in scaled))
    assert (np.diff(values) < 1e-5 * values[0]).all()


@pytest.mark.parametrize("settings", [{}, {"degree": 3}, {"field_aware": True}])
@pytest.mark.parametrize("kind", [FMRegressor, FMClassifier, FMRanker])
def test_each_combination_in_the_table_learns_and_no_other_runs(kind, settings, tmp_path):
    rows, target, _ = planted(500, (6, 5))
    frame, target = pl.DataFrame(rows.indices.reshape(-1, 2), ["a", "b"]), np.digitize(target, [np.median(target)])
    structure = Structure((2,), FIELD_AWARE) if "field_aware" in settings else Structure((2, 2))
    for loss in catalog.losses_of(kind.__name__)[1:]:
        for solver in catalog.SOLVERS:
            model = kind(
                loss=loss, solver=solver, rank=4, history=[("a", "b")], max_iter=40, random_state=0, **settings
            )
            if (loss, solver) not in catalog.combinations(kind.__name__, structure):
                with pytest.raises(ValueError, match="cannot train"):
                    model.fit(frame, target)
                continue
            model.fit(frame, target).save(tmp_path / "model")
            model = fmkit.load(tmp_path / "model")
            scores = getattr(model, "decision_function", model.predict)(frame)
            assert np.corrcoef(scores, target)[0, 1] > 0.6
            assert model.explain(frame[:1])["contribution"].sum() == pytest.approx(scores[0], abs=1e-3)
            assert len(model.interactions()) == 3


def test_a_field_aware_model_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e9)
    wide = random_sparse(5, 200_000, 0.001)
    with pytest.raises(MemoryError, match="GB"):
        FMRegressor(field_aware=True, groups=np.arange(200_000) % 20_000).fit(wide, np.arange(5))
