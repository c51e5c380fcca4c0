from pathlib import Path

import numpy as np
import polars as pl
from truth import planted

import fmkit


def test_qid_makes_a_ranker_and_libffm_gives_fields(run):
    X, y, _ = planted(2000)
    fmkit.write_libsvm("data", X, np.digitize(y, [0, 1]), qid=X.indices[::2], fields=np.repeat([3, 8], [30, 25]))
    output = run("train", "data", "--field-aware", "--rank", 4, "--validation", "data")
    assert "FMRanker" in output and "field-aware, rank 4, 2 fields" in output
    assert float(run("evaluate", "model.fm", "data", "-k", 5).split("ndcg@5")[1]) > 0.9
    assert "degree 3, rank 4, 2" in run("train", "data", "--task", "regression", "--degree", 3, "--rank", "4,2")


def test_a_recommender_from_a_csv_log(run):
    rng, user = np.random.default_rng(0), np.repeat(np.arange(60), 8)
    items = [f"0{each}" for each in user % 3 * 10 + rng.integers(0, 10, 480)]
    train, test = fmkit.splits.at_random(pl.DataFrame({"who": user, "film": items, "plays": 2}), 0.2, 0)
    train.write_csv("train.csv"), test.write_csv("test.csv")
    run("train", "train.csv", "--rank-column", "film", "--user", "who", "--weight", "plays", "--rank", 3)
    model = fmkit.load("model.fm")
    assert run("recommend", "model.fm", "-k", 2) == model.recommend(np.arange(60), 2).write_csv()
    assert run("recommend", "model.fm", "test.csv", "--include-seen") == model.recommend(test, 10, False).write_csv()
    Path("stock.csv").write_text("film\n015\n")
    assert run("recommend", "model.fm", "--user", 3, "--candidates", "stock.csv").splitlines()[1].startswith("0,3,015,")
    np.testing.assert_allclose(np.array(run("predict", "model.fm", "test.csv").split()[1:], float), model.predict(test))
    ours, popularity = map(float, run("evaluate", "model.fm", "test.csv").split("ndcg@10")[1].split()[:2])
    assert ours > 1.5 * popularity
    assert "no column 'user'" in run("train", "train.csv", "--rank-column", "film", fails=True)
