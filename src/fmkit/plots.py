"""Pictures of a fitted model. Each function draws on the given or on new matplotlib axes, and returns them."""

from typing import Any

import narwhals as nw
import numpy as np

from fmkit.extras import require

_POSITIVE, _NEGATIVE = "#2166ac", "#b2182b"


def _axes(ax: Any, width: float, height: float) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(figsize=(width, height), layout="constrained")[1]


def _literal(text: str) -> str:
    """Matplotlib would read a column name with dollar signs as mathematics."""
    return text.replace("$", r"\$")


def learning_curve(model: Any, ax: Any = None) -> Any:
    """The training loss, and the validation loss if there is one, after each pass."""
    ax, history = _axes(ax, 6, 3.5), model.history_
    for key, label in (("train_loss", "training"), ("val_loss", "validation")):
        if points := [(record["iteration"], record[key]) for record in history if key in record]:
            ax.plot(*zip(*points, strict=True), label=label)
    ax.set(xlabel="sweep" if model.solver_ in ("mcmc", "als") else "epoch", ylabel="loss", title="Learning curve")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend(frameon=False)
    return ax


def interaction_map(model: Any, columns: int = 20, ax: Any = None) -> Any:
    """`model.interactions()` as a heat map of the columns that take part in the strongest."""
    pairs = list(nw.from_native(model.interactions(None)).iter_rows())
    if not pairs:
        raise ValueError("The model has a single column, so nothing interacts.")
    names = list(dict.fromkeys(name for *both, _ in pairs for name in both))[:columns]
    strengths = np.full((len(names), len(names)), np.nan)
    for first, second, strength in pairs:
        if first in names and second in names:
            a, b = names.index(first), names.index(second)
            strengths[a, b] = strengths[b, a] = strength
    ax, labels = _axes(ax, 4 + 0.25 * len(names), 3 + 0.25 * len(names)), list(map(_literal, names))
    ax.figure.colorbar(ax.imshow(strengths, cmap="Blues", vmin=0), ax=ax, label="standard deviation of the pair's term")
    ax.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), labels)
    ax.set_title("Interactions between columns")
    return ax


def explanation(model: Any, row: Any, terms: int = 12, ax: Any = None) -> Any:
    """The largest terms of one row's score; with several classes, of the predicted class's score."""
    table = nw.from_native(model.explain(row)).filter(nw.col("row") == 0)
    if "class" in table.columns:
        table = table.filter(nw.col("class") == model.predict(row).tolist()[0])
    (_, bias), *rest = table.select("term", "contribution").iter_rows()
    rest.sort(key=lambda term: -abs(term[1]))
    if len(rest) > terms:
        rest[terms - 1 :] = [(f"{len(rest) - terms + 1} other terms", sum(value for _, value in rest[terms - 1 :]))]
    ax, values = _axes(ax, 7, 1.5 + 0.3 * len(rest)), [value for _, value in rest]
    bars = ax.barh(range(len(rest)), values, color=[_POSITIVE if value > 0 else _NEGATIVE for value in values])
    ax.bar_label(bars, fmt="%+.3g", padding=3)
    ax.set_yticks(range(len(rest)), [_literal(name) for name, _ in rest])
    ax.axvline(0, color="black", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.2, y=0.02)
    ax.invert_yaxis()
    ax.set(xlabel="contribution", title=f"Score {bias + sum(values):.3g}, from a bias of {bias:.3g}")
    return ax
