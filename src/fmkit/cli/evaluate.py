"""`fmkit evaluate`"""

from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

import fmkit
from fmkit.cli.data import Reader, expand
from fmkit.cli.display import print_table
from fmkit.estimators.targets import check_numbers, number_values


def run(options: dict[str, Any]) -> None:
    model = fmkit.load(options["model"]).set_params(n_jobs=options["n_jobs"])
    data: Any = (
        Reader.from_options(options)
        .for_model(model, True, options["target"], options["qid"])
        .whole(*expand(options["data"]))
    )
    if hasattr(model, "recommend"):
        table = pl.DataFrame(fmkit.metrics.evaluate(model, data.X, options["k"], options["exclude_seen"]))
        rows = ((name if name == "auc" else f"{name}@{options['k']}", *values) for name, *values in table.iter_rows())
        print_table([table.columns, *rows])
    else:
        print_table([("rows", len(data.y)), *measure(model, data, options["k"])])


def measure(model: Any, data: Any, k: int = 10) -> list[tuple[str, float]]:
    if model._kind == "FMRanker":
        if data.qid is None:
            raise ValueError(
                "A ranker is measured within query groups. Give each line a qid:, or name the column with --qid."
            )
        return [(f"ndcg@{k}", model.score(data.X, data.y, data.qid, k))]
    if not is_classifier(model):
        errors = model.predict(data.X) - check_numbers(data.y, len(data.y), "the target")
        return [("rmse", float(np.sqrt(np.mean(errors**2)))), ("mae", float(np.abs(errors).mean()))]
    truth = number_values(data.y, model.classes_, "the target").astype(np.intp)
    if hasattr(model, "predict_proba"):
        scores = model.predict_proba(data.X)
        results = [("log_loss", float(-np.log(scores[np.arange(len(truth)), truth].clip(1e-15)).mean()))]
    else:
        scores, results = model._class_scores(data.X), []
    if len(model.classes_) == 2 and 0 < truth.sum() < len(truth):
        from sklearn.metrics import roc_auc_score  # slow to import

        results.append(("auc", float(roc_auc_score(truth, scores[:, 1]))))
    return [*results, ("accuracy", float((scores.argmax(axis=1) == truth).mean()))]
