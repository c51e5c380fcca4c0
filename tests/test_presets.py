"""Each preset against its textbook formula, from the vectors of the ids alone."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from truth import rmse

import fmkit
from fmkit.presets import FPMC, MF, PARAFAC, PITF, SVDpp

rng = np.random.default_rng(0)
IDS = rng.integers(0, [9, 14, 7], (700, 3))
FRAME = pl.DataFrame(IDS, ["user", "item", "tag"]).with_columns(order=rng.integers(0, 12, 700), noise=rng.random(700))
Y = 3 + np.prod([rng.normal(size=(14, 2))[each] for each in IDS.T], axis=0).sum(axis=1) + IDS[:, 0] * IDS[:, 1] / 30


def weights(model, column):
    table = model.embeddings(column)
    return table["weight"].to_numpy(), table.select("^factor_.*$").to_numpy()


def dot(a, b):
    return (a * b).sum(axis=-1)


def test_mf():
    model = MF(solver="als", rank=3, random_state=0).fit(FRAME, Y)
    (bu, U), (bi, V), (u, i, _) = weights(model, "user"), weights(model, "item"), IDS.T
    np.testing.assert_allclose(model.predict(FRAME), model.intercept_ + bu[u] + bi[i] + dot(U[u], V[i]), atol=1e-4)


@pytest.mark.parametrize("exact", [False, True])
def test_svdpp(exact):
    model = SVDpp(solver="adagrad", rank=3, exact=exact, l2=0.1, random_state=0).fit(FRAME[:90], Y[:90])
    (bu, U), (bi, V), (bl, L) = (weights(model, column) for column in ("user", "item", "user.history(item)"))
    for (u, i, _), predicted in zip(IDS[:20], model.predict(FRAME[:20]), strict=True):
        rated = np.unique(IDS[:90][IDS[:90, 0] == u, 1])
        implicit = L[rated].sum(axis=0) / np.sqrt(len(rated))
        textbook = model.intercept_ + bu[u] + bi[i] + V[i] @ (U[u] + implicit)
        pairs = sum(L[a] @ L[b] for a, b in combinations(rated, 2)) / len(rated)
        extra = bl[rated].sum() / np.sqrt(len(rated)) + U[u] @ implicit + pairs
        assert abs(extra) > 1e-3
        assert predicted == pytest.approx(textbook + (0 if exact else extra), abs=1e-4)


@pytest.mark.parametrize("solver", ["als", "adagrad"])
@pytest.mark.parametrize("exact", [False, True])
def test_parafac(exact, solver):
    model = PARAFAC(modes=["user", "item", "tag"], rank=4, exact=exact, solver=solver, random_state=0).fit(FRAME, Y)
    parts = [[each[ids] for each in weights(model, mode)] for mode, ids in zip(model.modes, IDS.T, strict=True)]
    expected = np.prod([V[:, -4:] for _, V in parts], axis=0).sum(axis=1)
    if not exact:
        expected += (
            model.intercept_
            + sum(w for w, _ in parts)
            + sum(dot(a[1][:, :4], b[1][:, :4]) for a, b in combinations(parts, 2))
        )
    np.testing.assert_allclose(model.predict(FRAME), expected, atol=1e-3)
    assert rmse(expected, Y) < 0.5 * Y.std()


def ranking_weights(model, column):
    engine = model._engine
    own = column == engine.catalogue.name
    found, first = (engine.catalogue.schema if own else engine.schema).find(column)
    rows = np.s_[0, first + own * engine.schema.n_features + 2 :]
    return (engine.model.parameters.unpadded()[name][rows][: found.size - 2] for name in ("linear", "factors"))


@pytest.mark.parametrize("exact", [False, True])
def test_pitf(exact):
    model = PITF(rank=3, exact=exact, pair_features=False, loss="bpr", random_state=0).fit(FRAME)
    (_, U), (_, V), (bias, T) = (ranking_weights(model, column) for column in ("user", "item", "tag"))
    expected = T[:, :3] @ U[2, :3] + T[:, 3:] @ V[5, 3:] if exact else bias + T @ U[2] + T @ V[5]
    scores = model.predict({"user": [2] * 7, "item": [5] * 7, "tag": range(7)})
    np.testing.assert_allclose(np.diff(scores), np.diff(expected), atol=1e-5)
    assert len(model.recommend({"user": 2, "item": 5}, 7)) == 7


@pytest.mark.parametrize("exact", [False, True])
def test_fpmc(exact):
    model = FPMC(rank=3, exact=exact, pair_features=False, loss="bpr", random_state=0).fit(FRAME)
    (_, U), (_, L), (bias, V) = (ranking_weights(model, column) for column in ("user", "user.basket(item)", "item"))
    last = L[FRAME.filter(user=2).filter(pl.col("order") == pl.max("order"))["item"].unique()].mean(axis=0)
    expected = V[:, :3] @ U[2, :3] + V[:, 3:] @ last[3:] if exact else bias + V @ U[2] + V @ last
    np.testing.assert_allclose(
        np.diff(model.predict({"user": [2] * 14, "item": range(14)})), np.diff(expected), atol=1e-5
    )


def test_fpmc_learns_what_follows_what():
    start = np.random.default_rng(0).integers(0, 20, (200, 1))
    log = pl.DataFrame(
        {"user": np.repeat(range(200), 5), "item": ((start + range(5)) % 20).ravel(), "order": [*range(5)] * 200}
    )
    lists = FPMC(rank=20, random_state=0).fit(log).recommend(range(200), 1)
    assert (lists["item"].to_numpy() == (start[:, 0] + 5) % 20).mean() > 0.9


@pytest.mark.parametrize(
    "model", [MF(), SVDpp(), SVDpp(exact=True), PARAFAC(modes=["user", "tag", "item"], exact=True)]
)
def test_rating_presets_are_saved_and_explained(model, tmp_path):
    model.set_params(max_iter=20).fit(FRAME, Y).save(tmp_path / "model")
    np.testing.assert_allclose(fmkit.load(tmp_path / "model").predict(FRAME.drop("noise")), model.predict(FRAME))
    assert model.explain(FRAME[:1])["contribution"].sum() == pytest.approx(model.predict(FRAME[:1])[0], abs=1e-4)
