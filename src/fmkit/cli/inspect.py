"""`fmkit inspect`"""

from typing import Any

import fmkit
from fmkit.cli.display import label_text, print_table

_CLASSES_SHOWN = 12


def run(options: dict[str, Any]) -> None:
    model, path = fmkit.load(options["model"]), options["model"]
    losses = [(f"last {name}", value) for name, value in (model.history_ or [{}])[-1].items() if name.endswith("_loss")]
    print_table([*summary(model), *losses, ("file size", f"{path.stat().st_size / 1e6:,.2f} MB")])


def summary(estimator: Any) -> list[tuple[str, Any]]:
    model = estimator._model
    engine = getattr(estimator, "_engine", None)
    encoders = [engine.schema, engine.catalogue.schema] if engine else [estimator._encoder]
    features = sum(each.trimmed().n_features for each in encoders)
    rows = [("model", type(estimator).__name__)]
    if hasattr(estimator, "classes_"):
        names = [label_text(label) for label in estimator.classes_.tolist()]
        rows.append(("classes", ", ".join(names[:_CLASSES_SHOWN]) + ", …" * (len(names) > _CLASSES_SHOWN)))
    unit = "batches" if "rows" in estimator._fit.state else "passes"
    kept = f", {model.draws} draws kept" if model.is_posterior else ""
    return [
        *rows,
        ("solver", f"{estimator.solver_}, {model.response.loss} loss, {estimator.best_iter_} {unit}{kept}"),
        ("shape", model.parameters.structure.describe()),
        ("features", f"{features:,}, of which training saw {int((model.counts > 0).sum()):,}"),
        *_sparsity(estimator),
        *((f"column {name}", reading) for name, reading in getattr(estimator, "columns_", {}).items()),
    ]


def _sparsity(estimator: Any) -> list[tuple[str, str]]:
    if estimator.solver_ != "ftrl":
        return []
    _, linear, factors = estimator._model.parameters.slot()
    return [("not zero", f"{int(linear.any(axis=0).sum()):,} weights, {int(factors.any(axis=(0, 2)).sum()):,} vectors")]
