"""Recommenders at rank 64. Results are NDCG@10 over all items unless another measure is named."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

import fmkit
from benchmarks.datasets import Data
from benchmarks.harness import Bench, Run, case, per_call, per_pass, timed
from fmkit.metrics import evaluate, ranking_metrics


def measure(test: Any, metric: str, model: Any, **options: Any) -> float:
    return evaluate(model, test, **options).filter(metric=metric)["model"].item()


class Log:
    """A split of user and item, as frames for fmkit and as matrices for its peers."""

    def __init__(self, train: pl.DataFrame, test: pl.DataFrame) -> None:
        self.train, self.test = (part.select("user", "item").unique(maintain_order=True) for part in (train, test))
        self.test = self.test.join(self.train, ["user", "item"], "anti")
        ids = pl.concat([self.train, self.test]).select(pl.all().rank("dense") - 1).to_numpy().astype(np.int32)
        parts = np.split(ids, [len(self.train)])
        self.seen, self.wanted = (
            sp.csr_matrix((np.ones(len(p), np.float32), tuple(p.T)), ids.max(axis=0) + 1) for p in parts
        )

    def fit(self, **settings: Any) -> Any:
        return fmkit.FMRecommender(random_state=0, verbose=False, **settings).fit(self.train)

    def judge(self, model: Any) -> float:
        if isinstance(model, fmkit.FMRecommender):
            return measure(self.test, "ndcg", model)
        if hasattr(model, "item_biases"):
            scores = model.user_embeddings @ model.item_embeddings.T + model.item_biases
        else:
            scores = model.user_factors @ model.item_factors.T
        scores[self.seen.nonzero()] = -np.inf
        return ranking_metrics(scores, self.wanted.tolil().rows)["ndcg"]

    def peer(self, loss: str, threads: int, passes: int) -> Any:
        import implicit
        from lightfm import LightFM

        if loss == "warp":
            return LightFM(64, loss="warp", random_state=0).fit(self.seen, epochs=passes, num_threads=threads)
        kind = implicit.bpr.BayesianPersonalizedRanking if loss == "bpr" else implicit.als.AlternatingLeastSquares
        model = kind(64, iterations=passes, num_threads=threads, random_state=0)
        model.fit(self.seen, show_progress=False)
        return model


@case
def default_recommender(bench: Bench, data: Data) -> None:
    for name, loss, passes in (("ml-1m", "warp", 30), ("tafeng", "squared", 15), ("lastfm-tags", "squared", 15)):
        log = Log(*data.tables(name))
        bench.compare(
            f"whole default fit, {name}, 2 thr.",
            "LightFM, 30 WARP epochs" if loss == "warp" else "implicit ALS, defaults",
            partial(timed, partial(log.fit, n_jobs=2), log.judge),
            partial(timed, partial(log.peer, loss, 2, passes), log.judge),
        )
        if loss == "squared":
            bench.compare(
                f"5 sweeps and no search, {name}, 2 thr.",
                "implicit ALS, defaults",
                partial(timed, partial(log.fit, n_jobs=2, max_iter=5, early_stopping=False), log.judge),
                partial(timed, partial(log.peer, loss, 2, passes), log.judge),
            )


@case
def recommender_passes(bench: Bench, data: Data) -> None:
    log = Log(*data.tables("ml-1m"))

    def compare(loss: str, peer: str, passes: int, threads: int) -> None:
        settings = {"loss": loss, "early_stopping": False, "lock_free": True, "n_jobs": threads}
        bench.compare(
            f"{loss} pass, ml-1m, {passes} passes, {threads} thr.",
            peer,
            lambda: per_pass(lambda count: log.fit(max_iter=count, **settings), passes, log.judge),
            lambda: per_pass(partial(log.peer, loss, threads), passes, log.judge),
        )

    for loss, peer, passes in (("warp", "LightFM", 10), ("bpr", "implicit", 30), ("squared", "implicit", 15)):
        compare(loss, peer, passes, 1)
        compare(loss, peer, passes, 2)


@case
def top_k(bench: Bench, data: Data) -> None:
    rng = np.random.default_rng(0)
    items = np.append(np.arange(100_000), (100_000 ** rng.random(900_000)).astype(int))
    events = pl.DataFrame({"user": rng.integers(0, 20_000, len(items)), "item": items})
    log, users = Log(events, events[:0]), np.arange(20_000)
    theirs = log.peer("squared", 2, 2)
    # After one BPR epoch all vectors are about as long, so no item can be skipped for its length.
    for name, ours in (
        ("trained", log.fit(early_stopping=False)),
        ("random", log.fit(loss="bpr", max_iter=1, learning_rate=1e-9)),
    ):
        bench.compare(
            f"top 10 for 20,000 users of 100,000 items, {name} vectors, 2 thr.",
            "implicit",
            partial(timed, partial(ours.recommend, users)),
            partial(timed, partial(theirs.recommend, users, log.seen)),
        )
        sides = partial(ours.recommend, [7]), partial(theirs.recommend, 7, log.seen[7])
        bench.compare(
            f"top 10 for one of them, {name} vectors", "implicit", *(partial(per_call, s, 300) for s in sides)
        )


@case
def side_features(bench: Bench, data: Data) -> None:
    def read(name: str, *columns: str) -> pl.DataFrame:
        text = data.path(f"ml-1m/{name}").read_text("latin1").replace("::", "\t").encode()
        return pl.read_csv(
            text, separator="\t", has_header=False, new_columns=columns, quote_char=None, infer_schema=False
        )

    items = read("movies.dat", "item", "title", "genres").select("item", pl.col("genres").str.split("|"))
    tables = {"item": items, "user": read("users.dat", "user", "sex", "age", "job", "zip").drop("zip")}
    train, test = (part.drop("rating") for part in data.tables("ml-1m"))
    new = pl.col("item") % 10 == 0
    warm, cold = train.filter(~new), pl.concat([train, test]).filter(new)
    plain, informed = (fmkit.FMRecommender(random_state=0).fit(warm, tables=given) for given in (None, tables))
    for name, model in (("without", plain), ("with", informed)):
        score = measure(test, "ndcg", model, candidates=warm["item"].unique())
        bench.report(f"ml-1m less a tenth of its items: the others, {name} tables", partial(Run, 0, score))
    withheld = evaluate(informed, cold, candidates=cold["item"].unique()).filter(metric="ndcg")
    bench.report("the withheld items, from their genres", partial(Run, 0, withheld["model"].item()))
    bench.report("the withheld items, by chance", partial(Run, 0, withheld["popularity"].item()))


@case
def ranking_presets(bench: Bench, data: Data) -> None:
    for name, model, metric, k in (
        ("lastfm-tags", fmkit.presets.PITF(), "f1", 5),
        ("tafeng", fmkit.presets.FPMC(order="basket"), "recall", 10),
    ):
        train, test = data.tables(name)
        for exact in (False, True):
            fit = partial(model.set_params(exact=exact, random_state=0).fit, train)
            work = f"{name}, {type(model).__name__}, exact={exact}, {metric}@{k}"
            bench.report(work, partial(timed, fit, partial(measure, test, metric, k=k)))
