import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from truth import random_sparse

from fmkit import FMRecommender
from fmkit.features.arrays import ArrayEncoder
from fmkit.features.matrix import check_matrix
from fmkit.kernels import events
from fmkit.model.model import Response
from fmkit.model.structure import Structure
from fmkit.recommend.log import read_log
from fmkit.recommend.retrieval import Index, special_rows
from fmkit.recommend.search import STARTS
from fmkit.recommend.training import Task, Training
from fmkit.solvers.choices.problem import Choices
from fmkit.solvers.choices.sampled import EventDescent
from fmkit.solvers.choices.whole import WholeCatalogue
from fmkit.solvers.problem import Settings


def choices(queries, items, chosen):
    items = check_matrix(items.astype(np.float32))
    chosen, masks = sp.csr_array(chosen, dtype=np.float32), (np.zeros((0, 0), np.float32), np.zeros(0, np.int32))
    return Choices(ArrayEncoder.fit(queries)[1], items, chosen, np.arange(chosen.shape[0]), *masks)


def test_the_whole_catalogue_solver_minimises_the_loss_written_out():
    rng = np.random.default_rng(0)
    X, Z = (np.hstack([np.eye(n), rng.random((n, 3)) < 0.5]) for n in (12, 9))
    C = rng.uniform(0.5, 2, (12, 9)) * ((rng.random((12, 9)) < 0.3) | np.eye(12, 9, dtype=bool) | (np.arange(9) == 0))
    settings = Settings(Structure((3,)), Response("squared"), 0, l2=(0.1, 0.1), recipe=STARTS["squared"])
    solver, masses = WholeCatalogue(choices(X, Z, C), settings), np.sqrt((C > 0).sum(axis=1, keepdims=True))
    W, losses = masses * settings.recipe.negatives * C.sum() / masses.sum() / 9, []
    for _ in range(400):
        solver.run_pass(lambda _: None)
        U, V = np.split(solver.current().parameters.unpadded()["factors"][0].astype(float), [15])
        S = X @ U @ (Z @ V).T
        losses.append((C * (S - 1) ** 2 + W * S**2).sum() + 0.1 * ((U**2).sum() + (V**2).sum()))
    assert (np.diff(losses) < 1e-4).all()
    slopes = C * (S - 1) + W * S
    np.testing.assert_allclose(X.T @ slopes @ Z @ V + 0.1 * U, 0, atol=0.01)
    np.testing.assert_allclose(Z.T @ slopes.T @ X @ U + 0.1 * V, 0, atol=0.01)


@pytest.mark.parametrize("loss", ["bpr", "warp", "softmax"])
def test_a_sampled_step_follows_the_finite_difference_gradient(loss):
    """The second query only makes item 1 a negative: its own event has no weight to speak of."""
    X, Z = np.array([[1, 0.5, 0], [0, 0, 1]]), np.array([[1, 0, 0.7], [0, 1, 0.4]])
    settings = Settings(Structure((3,)), Response(loss), 1, learning_rate=0.1, l2=(0.0, 0.0), solver="sgd")
    solver = EventDescent(choices(X, Z, np.diag([1, 1e-20])), settings)
    before = {
        key: np.random.default_rng(0).normal(0, 0.3, each.shape)
        for key, each in solver.model.parameters.unpadded().items()
    }
    solver.model.parameters.assign(before)

    def objective():
        w, V = before["linear"][0], before["factors"][0]
        margin = np.subtract(*(Z @ w[3:] + Z @ V[3:] @ (X[0] @ V[:3])))
        return {"bpr": np.log1p(np.exp(-margin)), "warp": 1 - margin, "softmax": np.log1p(12 * np.exp(-margin))}[loss]

    solver.run_pass(lambda _: None)
    for key in ("linear", "factors"):
        for index, after in np.ndenumerate(solver.model.parameters.unpadded()[key]):
            start, before[key][index] = objective(), before[key][index] + 1e-6
            gradient, before[key][index] = (objective() - start) / 1e-6, before[key][index] - 1e-6
            assert after == pytest.approx(before[key][index] - 0.1 * gradient, abs=1e-5)


def test_an_event_is_never_in_its_own_history():
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"user": rng.integers(0, 20, 600), "item": rng.integers(0, 40, 600)})
    plan = FMRecommender(history=[("user", "item")])._plan()
    schema, catalogue, events = read_log(plan, log, None, None, 1)
    problem = Training(Task(plan, schema, catalogue, 1), events, Structure((2,))).choices
    histories = problem.queries.expanded()[:, -40:]
    assert (histories * problem.chosen).nnz == 0
    assert histories.nnz > 3 * problem.chosen.nnz


@pytest.mark.parametrize("seed", range(8))
def test_top_k_equals_a_full_sort(seed):
    rng = np.random.default_rng(seed)
    items, dimensions, count, k = rng.integers(1, [3000, 70, 300, 40])
    vectors = (rng.integers(-2, 3, (items, dimensions)) * rng.integers(0, 9, (items, 1)) ** 2).astype(np.float32)
    queries, excluded = (
        rng.integers(-2, 3, (count, dimensions)).astype(np.float32),
        random_sparse(count, items, rng.random()),
    )
    found, scores = Index(vectors).top(queries, k, special_rows(excluded, np.arange(count)), 2)
    full = np.where(excluded.toarray() != 0, -np.inf, queries @ vectors.T)
    best = np.argsort(-full, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(scores, np.take_along_axis(full, best, 1))
    np.testing.assert_array_equal(found, np.where(scores > -np.inf, best, -1))


def test_pair_features_learn_repeat_purchases_that_a_small_rank_cannot():
    rng = np.random.default_rng(0)
    staples, user = rng.integers(0, 500, (300, 2)), np.repeat(np.arange(300), 24)
    item = np.where(rng.random(7200) < 0.5, staples[user, np.arange(7200) % 2], rng.integers(0, 500, 7200))
    log = pl.DataFrame({"user": user, "item": item, "order": np.arange(7200) % 24 // 4})
    for pair_features, low, high in ((True, 0.9, 1), (False, 0, 0.3)):
        model = FMRecommender(order="order", rank=2, pair_features=pair_features, random_state=0).fit(log)
        lists = model.recommend(np.arange(300), 2, exclude_seen=False)
        assert low <= (staples[lists["user"]] == lists[["item"]].to_numpy()).any(axis=1).mean() <= high


@pytest.mark.parametrize("items", [40, 2000])
def test_threads_take_each_event_once_and_draw_from_their_own_hand(items, monkeypatch):
    rng, taken, descend = np.random.default_rng(0), [], events.descend_events
    C = rng.random((60_000 // items * 4, items)) < 0.25

    def recording(data, queries, chosen, weights, *more):
        assert np.isin(chosen[weights > 0], data.pool).all()
        taken.append((queries[weights > 0], chosen[weights > 0], len(data.pool)))
        return descend(data, queries, chosen, weights, *more)

    monkeypatch.setattr(events, "descend_events", recording)
    settings = Settings(Structure((4,)), Response("bpr"), 0, threads=3, lock_free=True, recipe=STARTS["bpr"])
    EventDescent(choices(sp.eye_array(len(C)), sp.eye_array(items), C), settings).run_pass(lambda _: None)
    queries, chosen, pools = zip(*taken, strict=True)
    counts = np.zeros(C.shape, int)
    np.add.at(counts, (np.concatenate(queries), np.concatenate(chosen)), 1)
    np.testing.assert_array_equal(counts, C)
    assert max(pools) == 40 if items == 40 else max(pools) < 0.4 * items
