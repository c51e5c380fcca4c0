"""What holds for every recommender."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import fmkit
from fmkit import FMRecommender
from fmkit.metrics import evaluate
from fmkit.presets import FPMC, PITF

rng = np.random.default_rng(0)
USERS = np.repeat(np.arange(150), 14)
TIME = np.tile(np.arange(14) // 2, 150)
# A user's items lie in one of five clusters. User 0 also has every other item.
LOG = pl.DataFrame(
    {"user": USERS, "item": USERS % 5 * 12 + rng.integers(0, 12, len(USERS)), "order": TIME, "place": TIME % 2}
)
TEST, LOG = LOG.filter(order=6), LOG.filter(pl.col("order") < 6)
LOG = pl.concat([LOG, pl.DataFrame({"user": 0, "item": range(60), "order": 0, "place": 0}, LOG.schema)])
ITEMS = pl.DataFrame({"item": range(61), "genre": [f"g{item // 12 % 5}" for item in range(61)]})
MODELS = {
    **{loss: (FMRecommender(loss=loss), ["user", "item"]) for loss in ("auto", "softmax", "warp", "bpr")},
    "sgd": (FMRecommender(solver="sgd"), ["user", "item"]),
    "context": (FMRecommender(), ["user", "item", "place"]),
    "history": (FMRecommender(history=[("user", "item")]), ["user", "item"]),
    "sampled history": (FMRecommender(history=[("user", "item")], loss="bpr"), ["user", "item"]),
    "tables": (FMRecommender(), ["user", "item"]),
    "pairs": (FMRecommender(pair_features=True, order="order"), ["user", "item", "order"]),
    **{f"PITF {exact}": (PITF(item="place", tag="item", exact=exact), LOG.columns) for exact in (False, True)},
    **{f"FPMC {exact}": (FPMC(exact=exact), LOG.columns) for exact in (False, True)},
}


@cache
def fitted(name, n_jobs=1):
    model, columns = MODELS[name]
    model = clone(model).set_params(rank=6, random_state=0, n_jobs=n_jobs)
    return model.fit(LOG[columns], tables={"item": ITEMS} if name == "tables" else None)


@pytest.fixture(params=MODELS)
def model(request):
    return fitted(request.param)


@pytest.mark.parametrize(
    ("k", "exclude_seen", "candidates"),
    [(5, True, None), (5, False, None), (99, True, None), (3, True, [1, 13, 14, 50, 777])],
)
def test_a_list_is_the_best_eligible_items_in_predicts_order(model, k, exclude_seen, candidates):
    queries = pl.DataFrame({"user": [*range(20), 999, 3], "place": [0, 1] * 11})
    lists = model.recommend(queries, k, exclude_seen, candidates)
    assert lists.columns == ["query", "user", "item", "score", "rank"]
    pairs = queries.with_row_index("query").join(pl.DataFrame({"item": model.items_}), how="cross")
    pairs = pairs.with_columns(score=model.predict(pairs)).filter(pl.col("item").is_in(candidates or model.items_))
    pairs = pairs.join(LOG, ["user", "item"], "anti") if exclude_seen else pairs
    expected = pairs.sort("query", -pl.col("score"), "item").group_by("query", maintain_order=True).head(k)
    assert lists["query", "user", "item", "score"].rows() == expected["query", "user", "item", "score"].rows()
    assert lists["rank"].to_list() == lists.select(pl.int_range(pl.len()).over("query") + 1).to_series().to_list()


def test_it_finds_the_planted_clusters(model):
    scores = evaluate(model, TEST, k=12, exclude_seen=False).filter(metric="recall")
    assert scores["model"].item() > 0.8 > 0.35 > scores["popularity"].item()


def test_an_unknown_user_gets_the_popular_items(model):
    popular = LOG["item"].value_counts().sort("count", "item", descending=[True, False])["item"][:5]
    assert model.recommend([-1], 5)["item"].to_list() == popular.to_list()


def test_a_few_events_give_a_new_user_a_personal_list(model):
    events = {"user": ["new", "new", "new", "other"], "item": [24, 25, 26, 3]}
    items = model.recommend(["new"], 5, exclude_seen=True, events=events)["item"]
    assert items.is_between(27, 35).all()


def test_similar_items_share_a_cluster(model):
    similar = model.similar("item", [13, 50], 4)
    assert (similar["item"] // 12).to_list() == [1] * 4 + [4] * 4
    assert not similar["item"].is_in([13, 50]).any()


def test_saving_keeps_the_lists(model, tmp_path):
    model.save(tmp_path / "model")
    for copy in (fmkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is type(model)
        assert copy.recommend(range(9)).equals(model.recommend(range(9)))


@pytest.mark.parametrize("name", ["auto", "bpr", "context"])
def test_threads_do_not_change_the_model(name):
    np.testing.assert_array_equal(fitted(name).item_vectors(), fitted(name, 2).item_vectors())


@pytest.mark.parametrize("name", ["softmax", "tables", "history"])
def test_vectors_give_the_scores(name):
    model = fitted(name)
    scores = model.predict({"user": [4] * len(model.items_), "item": model.items_})
    np.testing.assert_allclose(model.item_vectors() @ model.query_vectors([4])[0], scores, atol=1e-5)


def test_an_item_known_only_from_its_table_goes_to_its_genres_users():
    model = fitted("tables")
    scores = model.predict({"user": range(1, 150), "item": [60] * 149})
    assert scores[4::5].min() > np.delete(scores, np.s_[4::5]).max()
    assert model.recommend([5], candidates=[60, 30])["item"].to_list() == [60, 30]


def test_an_unknown_user_is_served_from_their_table():
    users = {"user": range(160), "group": [f"g{user % 5}" for user in range(160)]}
    model = FMRecommender(rank=6, random_state=0).fit(LOG["user", "item"], tables={"user": users})
    assert model.recommend([157], 5)["item"].is_between(24, 35).all()


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_context_decides_without_a_user(loss):
    log = pd.DataFrame({"query": ["rain", "sun"] * 200, "ad": ["umbrella", "007"] * 200})
    lists = FMRecommender(item="ad", user=None, loss=loss, rank=2, random_state=0).fit(log).recommend(log[:2], 1)
    assert lists["ad"].tolist() == ["umbrella", "007"]


def test_weights_tip_the_choice():
    log = pl.DataFrame({"user": np.repeat(range(40), 2), "item": ["a", "b"] * 40, "plays": [1, 50] * 40})
    log = pl.concat([log, pl.DataFrame({"user": range(40, 80), "item": "c", "plays": 1}, log.schema)])
    model = FMRecommender(rank=2, random_state=0).fit(log, "plays")
    assert model.recommend([0], 2, exclude_seen=False)["item"].to_list() == ["b", "a"]


@pytest.mark.parametrize(
    ("log", "weights", "settings", "message"),
    [
        (LOG[:0], None, {}, "empty"),
        (LOG[:3], [1, -1, 1], {}, "negative.*row 1"),
        (LOG[:3], [1, 1, np.nan], {}, "NaN.*row 2"),
        (LOG, None, {"item": "film"}, "no column 'film'"),
        ({"user": [1, 2], "item": [1, None]}, None, {}, "no 'item' in row 1"),
        (LOG, None, {"history": [("item", "user")]}, "would hold the answer"),
        (LOG, None, {"solver": "als", "loss": "bpr"}, "bpr with adagrad"),
    ],
)
def test_a_bad_log_gets_a_clear_error(log, weights, settings, message):
    with pytest.raises(ValueError, match=message):
        FMRecommender(**settings).fit(log, weights)
