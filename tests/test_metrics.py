from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fmkit import FMRecommender, splits
from fmkit.metrics import evaluate, ranking_metrics


def test_by_hand():
    found = ranking_metrics([[0.9, 0.8, 0.7, 0.6, -np.inf]], [[1, 3, -1]], k=3)
    ndcg = (1 / np.log2(3)) / (1 + 1 / np.log2(3) + 1 / 2)
    assert list(found.values()) == pytest.approx([1 / 3, 1 / 3, 1 / 3, ndcg, 1 / 6, 1 / 2, 1 / 4, 3 / 5])


@pytest.mark.parametrize("seed", range(10))
def test_ties_count_as_the_average_over_all_their_orders(seed):
    rng = np.random.default_rng(seed)
    scores, relevant, k = rng.integers(0, 3, 5), rng.choice(5, rng.integers(1, 5), replace=False), rng.integers(1, 7)
    broken = [ranking_metrics([scores + np.array(order) / 10], [relevant], k) for order in permutations(range(5))]
    found = ranking_metrics([scores], [relevant], k)
    for name in set(found) - {"f1"}:
        assert found[name] == pytest.approx(np.mean([each[name] for each in broken]))
    assert found["auc"] == pytest.approx(roc_auc_score(np.isin(range(5), relevant), scores))


def test_a_constant_model_has_an_auc_of_a_half():
    assert ranking_metrics(np.zeros((1, 100)), [[0, 1]])["auc"] == 0.5


def test_evaluate_counts_unknown_items_and_skips_seen_ones():
    train = pd.DataFrame({"user": [1, 2, 2, 3, 3, 3], "item": list("aababc")})
    test = pd.DataFrame({"user": [1, 1, 1, 8, 9], "item": ["a", "b", "unknown", "a", "c"]})
    table = evaluate(FMRecommender(rank=2).fit(train), test, k=1).set_index("metric")["popularity"]
    assert (table["precision"], table["recall"]) == pytest.approx((2 / 3, (1 / 2 + 1) / 3))


def test_splits():
    log = pd.DataFrame({"user": list("aaabbc"), "time": pd.to_datetime([1, 3, 3, 5, 2, 4], unit="D")})
    assert splits.last_per_user(log, "user", "time")[1].index.tolist() == [1, 2, 3]
    assert splits.by_time(log, "time", 0.5)[1].index.tolist() == [1, 2, 3, 5]
    train, test = splits.at_random(log, 1 / 3, random_state=0)
    assert (len(test), sorted([*train.index, *test.index])) == (2, list(range(6)))
