import pickle

import numpy as np
import polars as pl
import pytest

import fmkit
from fmkit import FMRecommender
from fmkit.presets import FPMC, PITF
from fmkit.recommend import batch, further

MODELS = {
    "squared": lambda: FMRecommender(rank=8),
    "warp": lambda: FMRecommender(rank=8, loss="warp"),
    "softmax": lambda: FMRecommender(rank=8, loss="softmax"),
    "history": lambda: FMRecommender(rank=8, history=[("user", "item")]),
    "fpmc": lambda: FPMC(rank=8),
    "exact fpmc": lambda: FPMC(rank=8, exact=True),
    "pitf": lambda: PITF(rank=8, item="order", tag="item"),
}


def log(name, users, items=range(100), seed=0, start=0):
    """Users choose among the items with their own remainder by 4."""
    rng, user, items = np.random.default_rng(seed), np.repeat(users, 12), np.array(items)
    item = [rng.choice(items[items % 4 == each % 4]) for each in user]
    frame = pl.DataFrame({"user": user, "item": item, "order": start + np.arange(len(user)) % 4})
    return frame if "fpmc" in name or name == "pitf" else frame.drop("order")


def share_right(name, model, users):
    lists = model.recommend({"user": list(users), "order": [0] * len(users)} if name == "pitf" else users, 5)
    return (lists["user"] % 4 == lists["item"] % 4).mean()


@pytest.mark.parametrize("name", MODELS)
def test_new_users_and_items_are_learned_and_saving_changes_nothing(name, tmp_path):
    model = MODELS[name]().set_params(random_state=0).partial_fit(log(name, range(200)))
    for step, events in enumerate([log(name, range(200, 260), seed=1), log(name, range(100), range(100, 120), 2, 4)]):
        model.save(tmp_path / "m.fm")
        model.partial_fit(events)
        np.testing.assert_array_equal(
            fmkit.load(tmp_path / "m.fm").partial_fit(events).item_vectors(), model.item_vectors()
        )
        assert len(model.items_) == (100, 120)[step]
    assert share_right(name, model, range(200, 260)) > 0.85
    assert share_right(name, model, range(100, 200)) > 0.85
    if name != "pitf":
        lists = model.recommend(range(100, 200), 2, candidates=range(100, 120))
        assert (lists["user"] % 4 == lists["item"] % 4).mean() > 0.8


def test_the_events_of_all_batches_count_as_seen():
    batches = [log("", range(40), seed=seed) for seed in range(3)]
    model = FMRecommender(rank=4, random_state=0)
    for events in batches:
        model.partial_fit(events)
    seen = pl.concat(batches).unique()
    lists = model.recommend(range(40), 100)
    assert lists.join(seen, on=["user", "item"]).is_empty()
    assert len(lists) + len(seen) == 40 * 100


def test_a_table_may_bring_new_items():
    def table(size):
        return {"item": {"item": np.arange(size), "kind": [f"k{each % 4}" for each in range(size)]}}

    model = FMRecommender(rank=8, random_state=0).fit(log("", range(200)), tables=table(100))
    lists = model.partial_fit(log("", range(10), seed=1), tables=table(140)).recommend(
        range(200), 2, candidates=range(100, 140)
    )
    assert (lists["user"] % 4 == lists["item"] % 4).mean() > 0.9


def test_a_tiny_first_batch_does_not_settle_the_penalty():
    events = log("", range(300)).sample(fraction=1, shuffle=True, seed=0)
    model = FMRecommender(rank=8, random_state=0)
    for start in range(0, len(events), 300):
        model.partial_fit(events[start : start + 300])
    assert share_right("", model, range(300)) > 0.95


def test_a_context_column_that_began_empty_turns_out_to_be_a_number():
    events = log("", range(40))
    model = FMRecommender(rank=4, random_state=0).partial_fit(events.with_columns(price=None))
    model.partial_fit(events.with_columns(price=pl.col("item") / 7))
    assert model.columns_["price"].startswith("number")


def test_small_batches_of_new_ids_seldom_move_the_model(tmp_path):
    model = FMRecommender(rank=4, early_stopping=False, random_state=0).fit(log("", range(2000)))
    moves = 0
    for step in range(40):
        before = model._model.parameters.tables.factors
        model.partial_fit(log("", [2000 + step], range(100 + 4 * step, 104 + 4 * step)))
        moves += model._model.parameters.tables.factors is not before
    assert moves <= 2
    model.save(tmp_path / "m.fm")
    loaded = fmkit.load(tmp_path / "m.fm")
    assert loaded.recommend(range(1990, 2041)).equals(model.recommend(range(1990, 2041)))
    assert loaded._model.parameters.n_features == (2 + 2040) + (2 + 140)


@pytest.mark.parametrize("name", ["squared", "warp", "softmax"])
def test_negatives_from_a_sample_of_the_catalogue_teach_new_users(name, monkeypatch):
    monkeypatch.setattr(batch, "_FEWEST_SAMPLED", 30)
    monkeypatch.setattr(batch, "_SAMPLED_PER_CHOICE", 0)
    model = MODELS[name]().set_params(random_state=0).fit(log(name, range(400)))
    for first in range(400, 460, 4):
        model.partial_fit(log(name, range(first, first + 4), seed=first))
    assert share_right(name, model, range(400, 460)) > 0.85
    assert share_right(name, model, range(400)) > 0.85


@pytest.mark.parametrize("name", ["squared", "fpmc"])
def test_an_interrupted_batch_changes_nothing(name, monkeypatch):
    def interrupted(solver, *_):
        solver.run_pass(lambda _: None)
        raise KeyboardInterrupt

    model = MODELS[name]().set_params(random_state=0).fit(log(name, range(200))).partial_fit(log(name, [200]))
    expected = pickle.loads(pickle.dumps(model))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(further, "train", interrupted)
        model.partial_fit(log(name, range(195, 203), range(104), seed=1))
    for each in (model, expected):
        each.partial_fit(log(name, [5, 300], seed=2))
    assert model.recommend(range(301)).equals(expected.recommend(range(301)))


@pytest.mark.parametrize("loss", ["squared", "softmax", "bpr"])
def test_a_users_earlier_items_are_no_negatives(loss):
    model = FMRecommender(rank=4, loss=loss, early_stopping=False, random_state=0).fit(log("", range(300)))
    model.partial_fit({"user": [8, 8], "item": [1, 2]})
    earlier, before = [1, 2, *log("", range(300)).filter(user=8)["item"]], model.item_vectors()[:, :-1]
    for _ in range(40):
        model.partial_fit({"user": [8], "item": [3]})
    moved = (model.item_vectors()[:, :-1] != before).any(axis=1)
    assert not moved[earlier].any()
    assert moved.sum() > 40


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_unrelated_newcomers_do_not_resemble_each_other(loss):
    model = FMRecommender(rank=32, loss=loss, early_stopping=False, random_state=0).fit(log("", range(300)))
    for new in range(1000, 1020):
        model.partial_fit({"user": [new], "item": [new]})
    vectors = model.query_vectors(range(1000, 1020))[:, :-2]
    assert abs(np.corrcoef(vectors)[np.triu_indices(20, 1)].mean()) < 0.15


def test_a_failed_refit_of_a_doubled_log_changes_nothing():
    events = log("", range(80))
    model = FMRecommender(rank=8, loss="bpr", solver="sgd", early_stopping=False, random_state=0).fit(events)
    scores, passes = model.predict(events), len(model.history_)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate=1.0).partial_fit(log("", np.tile(range(80), 2), seed=1))
    np.testing.assert_array_equal(model.predict(events), scores)
    assert len(model.history_) == passes


@pytest.mark.parametrize("change", [{"user": None}, {"item": "user", "user": "item"}, {"history": [("user", "item")]}])
def test_the_roles_of_columns_cannot_change_between_batches(change):
    model = FMRecommender(rank=4, random_state=0).fit(log("", range(40)))
    with pytest.raises(ValueError, match="goes on from a model with item='item', user='user'"):
        model.set_params(**change).partial_fit(log("", range(4)))
