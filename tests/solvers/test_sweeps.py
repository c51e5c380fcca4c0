"""ALS and MCMC, by tests that a wrong sampler would fail."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import special, stats
from sklearn.metrics import log_loss
from truth import one_hot, planted, random_sparse, rmse

import fmkit
from fmkit import FMClassifier, FMRegressor, Relational
from fmkit.features import memory
from fmkit.features.arrays import ArrayEncoder
from fmkit.kernels.rows import NO_VALUES
from fmkit.model.model import Response
from fmkit.model.structure import Structure
from fmkit.solvers import mcmc
from fmkit.solvers.problem import Sample, Settings


def relational(rows, seed=0):
    rng = np.random.default_rng(seed)
    blocks = [(random_sparse(n, width, 0.5, n), rng.integers(0, n, rows)) for n, width in ((9, 5), (6, 4))]
    return Relational(random_sparse(rows, 4, 0.5, seed), blocks)


DESIGNS = {
    "two ids": lambda rows: planted(rows, (4, 3))[0],
    "two values": lambda rows: planted(rows, (4, 3))[0].multiply(random_sparse(rows, 7, 0.8)).tocsr(),
    "sparse": lambda rows: random_sparse(rows, 7, 0.5),
    "blocks": relational,
}


def test_rank_zero_has_the_exact_posterior():
    X, rng = random_sparse(40, 4, 0.7).toarray(), np.random.default_rng(0)
    y, weights = X @ [1, -1, 0.5, 0] + rng.normal(0, 1, 40), rng.uniform(0.5, 1.5, 40)
    weights /= weights.mean()
    model = FMRegressor(rank=0, l2=6, max_iter=8000, random_state=0).fit(X, y, weights)
    H = np.column_stack([np.ones(40), X])
    precision = H.T @ (weights[:, None] * H) + np.diag([0, 6, 6, 6, 6])
    mean = np.linalg.solve(precision, H.T @ (weights * y))
    variance = (weights @ y**2 - mean @ precision @ mean) / (40 - 2)  # of the noise, under its inverse-gamma posterior
    new = np.column_stack([np.ones(10), 3 * X[:10]])
    spread = np.sqrt(variance * (1 + np.einsum("ij,ji->i", new, np.linalg.solve(precision, new.T))))
    predicted, std = model.predict(new[:, 1:], return_std=True)
    np.testing.assert_allclose(predicted, new @ mean, atol=0.05)
    np.testing.assert_allclose(std, spread, rtol=0.025)


@pytest.mark.parametrize(
    ("kind", "rows", "loss", "ranks"),
    [
        ("two ids", 8, "squared", (2,)),
        ("two values", 8, "squared", (2,)),
        ("sparse", 3, "squared", (2,)),
        ("sparse", 8, "squared", (2,)),
        ("blocks", 8, "squared", (2,)),
        ("sparse", 8, "probit", (2,)),
        ("sparse", 8, "squared", (0, 2)),
    ],
)
def test_geweke_redrawing_data_and_parameters_in_turn_keeps_the_prior(kind, rows, loss, ranks):
    """With the noise precision held at 1 and l2 = 4, each parameter's prior is N(0, 1/4). The bias has none."""
    design = ArrayEncoder.fit(DESIGNS[kind](rows))[1]
    sample = Sample(design, design.all_rows(), np.zeros(rows, np.float32), NO_VALUES)
    solver = mcmc.Als(sample, Settings(Structure(ranks), Response(loss), 0, l2=(4.0, 4.0)))
    (_, linear, factors), rng, draws = solver.model.parameters.tables, np.random.default_rng(0), []
    for _ in range(12_000):
        solver.sweeper.refresh(linear[0], factors[0])
        noisy = solver.sweeper.scores[0, :rows] + rng.normal(size=rows)
        solver.observed.targets[0, :rows] = noisy > 0 if loss == "probit" else noisy
        solver._fill_residuals(0.0, int(rng.integers(2**62)))
        prior = solver.prior._replace(
            sigma=np.float32(1), relaxation=np.float32(mcmc.RELAXATION), key=int(rng.integers(2**62))
        )
        solver.sweeper.sweep(linear[0], factors[0], prior, lambda _: None)
        draws.append(np.column_stack([linear[0, :, 0], factors[0, :, :2]])[: design.n_features])
    draws = 2 * np.array(draws)[:, solver.census.counts > 0]
    assert np.abs(draws.mean(axis=0)).max() < 0.1
    np.testing.assert_allclose((draws**2).mean(axis=(0, 1)), 1, atol=0.04)
    assert stats.kstest(draws[::40].ravel(), "norm").pvalue > 0.001
    assert ((draws[:, 0, 1:] * draws[:, -1, 1:]).sum(axis=1) ** 2).mean() == pytest.approx(2, rel=0.12)


def test_planted_group_variances_and_noise_are_recovered():
    rng, sizes = np.random.default_rng(0), (400, 400)
    X, groups = one_hot(rng.integers(0, 400, (40_000, 2)), sizes), np.repeat([0, 1], sizes)
    y = X @ rng.normal(0, np.array([0.3, 1.5])[groups]) + rng.normal(0, 0.5, 40_000)
    history = FMRegressor(rank=0, groups=groups, random_state=0).fit(X, y).history_[50:]
    spreads = y.std() / np.sqrt(np.mean([record["linear_precision"] for record in history], axis=0))
    np.testing.assert_allclose(spreads, [0.3, 1.5], rtol=0.1)
    assert np.mean([record["noise_std"] for record in history]) == pytest.approx(0.5, rel=0.02)


def test_planted_cutpoints_are_recovered():
    X, _, scores = planted(20_000)
    ratings = np.digitize(scores + np.random.default_rng(1).normal(size=len(scores)), [-1.5, 0, 0.5, 2])
    model = FMRegressor(rank=2, loss="ordinal", random_state=0).fit(X, ratings)
    np.testing.assert_allclose(np.diff(model.cutpoints_), [1.5, 0.5, 1.5], rtol=0.06)
    mean, std = model.predict(X, return_std=True)
    assert np.mean(((ratings - mean) / std) ** 2) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("rank", [0, 3, 20])
@pytest.mark.parametrize("kind", DESIGNS)
def test_the_als_objective_never_rises(kind, rank):
    X, rng = DESIGNS[kind](150), np.random.default_rng(0)
    y, weights = rng.normal(size=150), rng.uniform(0.2, 3, 150)
    model, values = FMRegressor(rank=rank, solver="als", l2=0.5, max_iter=1, warm_start=True, random_state=0), []
    for _ in range(15):
        model.fit(X, y, weights)
        values.append(
            weights @ (model.predict(X) - y) ** 2 + 0.5 * ((model.coef_**2).sum() + (model.factors_**2).sum())
        )
    assert (np.diff(values) < 1e-5 * values[0]).all()
    assert values[-1] < values[0]


@pytest.mark.parametrize("solver", ["als", "mcmc", "adagrad", "sgd"])
def test_blocks_equal_the_flattened_data(solver):
    X, rng = relational(400), np.random.default_rng(1)
    flat, V = X.expand(), rng.normal(0, 0.5, (13, 2))
    y = 0.5 * ((flat @ V) ** 2 - flat**2 @ V**2).sum(axis=1) + rng.normal(0, 0.3, 400)
    model = FMRegressor(rank=2, solver=solver, l2=2, max_iter=1500, early_stopping=False, random_state=0)
    from_flat = model.fit(flat, y).predict(flat)
    np.testing.assert_allclose(model.predict(X), from_flat, atol=1e-4)
    assert rmse(model.fit(X, y).predict(X), from_flat) < (0.02 if solver == "mcmc" else 0.003)


@pytest.mark.parametrize(
    "model", [FMRegressor(), FMRegressor(loss="ordinal"), FMRegressor(l2=3), FMClassifier(), FMRegressor(solver="als")]
)
def test_a_run_in_saved_pieces_is_the_same_chain(model, tmp_path):
    X, y, _ = planted(600, (30, 25, 700))
    y, groups = np.digitize(y, [-1, 1]), np.repeat([0, 1, 2], (30, 25, 700))
    model.set_params(rank=3, groups=groups, draw_budget_mb=1.5, early_stopping=False, random_state=0)
    whole = model.set_params(max_iter=60).fit(X, y)._model.expect(model._encoder.design(X))
    model.set_params(max_iter=6).fit(X, y).set_params(warm_start=True)
    for _ in range(9):
        model.save(tmp_path / "piece.fm")
        model = fmkit.load(tmp_path / "piece.fm").fit(X, y)
    assert model.n_iter_ == 60
    np.testing.assert_array_equal(model._model.expect(model._encoder.design(X)), whole)


def test_intervals_cover_new_targets():
    X, y, _ = planted(9000, (200, 150), noise=0.7)
    mean, std = FMRegressor(rank=4, random_state=0).fit(X[:5000], y[:5000]).predict(X[5000:], return_std=True)
    assert 0.88 < np.mean(np.abs(y[5000:] - mean) < 1.645 * std) < 0.92


def test_probit_recovers_planted_probabilities():
    X, latent, scores = planted(20_000, noise=1.0)
    chances = FMClassifier(rank=4, random_state=0).fit(X, latent > 0).predict_proba(X)[:, 1]
    assert rmse(chances, special.ndtr(scores)) < 0.04


def test_draws_stay_within_their_budget():
    X, y, _ = planted(300, (500, 500))
    tables = FMRegressor(draw_budget_mb=1, random_state=0).fit(X, y)._model.parameters.tables
    assert 0.45e6 < sum(table.nbytes for table in tables) <= 1e6
    with pytest.raises(ValueError, match=r"One draw takes .* MB.*Raise draw_budget_mb"):
        FMRegressor(draw_budget_mb=0.001).fit(X, y)


@pytest.mark.parametrize("solver", ["mcmc", "als", "adagrad"])
def test_a_fit_too_large_for_memory_is_refused(solver, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 2e6)
    X, y, _ = planted(3000, (500, 500))
    with pytest.raises(MemoryError, match=r"needs .* GB.*rank"):
        FMRegressor(solver=solver, rank=400).fit(X, y)


def test_als_without_a_penalty_stays_finite_on_an_empty_column():
    X, y, _ = planted(100)
    X = sp.hstack([X, sp.csr_array((100, 1)), X[:, :1]])
    assert np.isfinite(FMRegressor(solver="als", l2=0, random_state=0).fit(X, y).predict(X)).all()


def test_the_interactions_of_many_idle_columns_cost_little():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3400, 40))
    y = X[:, :4].sum(axis=1) > rng.logistic(size=len(X))
    train, test = (dict(enumerate(rows.T)) for rows in (X[:400], X[400:]))
    models = (FMClassifier(degree=degree, random_state=0).fit(train, y[:400]) for degree in (2, 1))
    losses = [log_loss(y[400:], model.predict_proba(test)) for model in models]
    assert losses[0] < 1.05 * losses[1]
