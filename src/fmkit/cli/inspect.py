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
    rows = [("model", type(estimator).__name__)]
    if hasattr(estimator, "classes_"):
        names = [label_text(label) for label in estimator.classes_.tolist()]
        rows.append(("classes", ", ".join(names[:_CLASSES_SHOWN]) + ", …" * (len(names) > _CLASSES_SHOWN)))
    kept = f", {model.draws} draws kept" if model.is_posterior else ""
    return [
        *rows,
        ("solver", f"{estimator.solver_}, {model.response.loss} loss, {estimator.best_iter_} passes{kept}"),
        ("shape", model.parameters.structure.describe()),
        ("features", f"{len(model.counts):,}, of which training saw {int((model.counts > 0).sum()):,}"),
        *((f"column {name}", reading) for name, reading in getattr(estimator, "columns_", {}).items()),
    ]
