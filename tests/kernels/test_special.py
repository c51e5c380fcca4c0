import numba
import numpy as np
import pytest
from scipy import special, stats

from fmkit.kernels import multinomial, randomness
from fmkit.kernels import special as ours
from fmkit.kernels.vector import load, store


@pytest.mark.parametrize(
    ("function", "truth", "points"),
    [
        (ours.exp, np.exp, np.linspace(-80, 80, 1600)),
        (ours.log, np.log, np.geomspace(1e-30, 1e30, 1600)),
        (ours.sigmoid, special.expit, np.linspace(-40, 40, 1600)),
        (ours.normal_cdf, special.ndtr, np.linspace(-11, 8, 1600)),
        (ours.normal_quantile, special.ndtri, np.geomspace(1e-30, 0.9999, 1600)),
    ],
)
def test_scalar_and_vector_forms_match_scipy(function, truth, points):
    @numba.njit
    def apply(x, out):
        for i in range(0, x.shape[1], 16):
            store(out, 0, i, function(load(x, 0, i)))
        for i in range(x.shape[1]):
            out[1, i] = function(x[0, i])

    x, out = points.astype(np.float32)[None], np.empty((2, len(points)), np.float32)
    apply(x, out)
    for row in out:
        np.testing.assert_allclose(row, truth(x[0].astype(float)), rtol=5e-5)


def test_shuffle_gives_each_order_equally_often():
    out, source = np.empty(3, np.uint32), np.arange(3, dtype=np.uint32)
    orders = [randomness.shuffle(source, key, out) or tuple(out) for key in range(3000)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 0.01


def test_factors_are_independent_standard_normals():
    factors = np.zeros((2000, 32), np.float32)
    randomness.draw_factors(factors, np.arange(2000), np.ones((1, 32), np.float32), 7)
    assert stats.kstest(factors.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef(factors.T), np.eye(32), atol=0.1)


@pytest.mark.parametrize("winner", [0, 1, 3])
def test_multinomial_probit_matches_simulation(winner):
    scores = np.array([0.9, -0.8, 0.2, 0.0], np.float32)
    latent = scores + np.random.default_rng(0).normal(size=(1_000_000, 4))
    won = latent[latent.argmax(axis=1) == winner]

    chances = scores.reshape(1, 4, 1).copy()
    multinomial.multinomial_probit(chances, np.zeros((4, 16), np.float32))
    assert chances[0, winner, 0] == pytest.approx(len(won) / len(latent), rel=0.02)

    rows = 32_000
    table, ones = np.repeat(np.append(scores, np.float32(0))[:, None], rows, axis=1), np.ones((1, rows), np.float32)
    multinomial.fill_latent(table, ones * winner, ones, 0, rows // 16, 3, np.zeros((7, 16), np.float32))
    assert np.exp(-table[4, 0]) == pytest.approx(len(won) / len(latent), rel=0.02)
    np.testing.assert_allclose(table[:4].mean(axis=1), won.mean(axis=0), atol=0.025)
    np.testing.assert_allclose(np.cov(table[:4]), np.cov(won.T), atol=0.025)
