import matplotlib
import numpy as np
import pandas as pd
import pytest
from truth import random_sparse

from fmkit import FMClassifier, FMRegressor, plots

matplotlib.use("Agg")
rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.integers(0, 6, 1500), "b": rng.choice(list("xyz"), 1500), "$c$": rng.normal(size=1500)})
y = 10 + np.where(X["a"] % 2, 2, -2) * X["$c$"] + 3 * (X["b"] == "x") + rng.normal(0, 0.2, 1500)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (FMRegressor(), y),
        (FMRegressor(history=[("b", "a")], solver="adagrad"), y),
        (FMRegressor(loss="ordinal"), y.round()),
        (FMClassifier(), y > 10),
        (FMClassifier(), np.digitize(y, [10, 12])),
        (FMClassifier(loss="hinge"), y > 10),
    ],
)
def test_terms_add_up_to_the_score(model, target):
    terms = (
        model.set_params(max_iter=30, random_state=0).fit(X, target).explain(rows := X[:7].replace({"b": {"z": "new"}}))
    )
    assert {"bias", "a", "b", "$c$", "a × b", "b × $c$"} <= set(terms["term"])
    totals = terms.groupby([name for name in ("row", "class") if name in terms])["contribution"].sum()
    np.testing.assert_allclose(totals, getattr(model, "decision_function", model.predict)(rows).ravel(), atol=1e-4)


def test_terms_are_those_of_the_formula():
    matrix = random_sparse(50, 3, 1.0)
    model = FMRegressor(solver="als", l2=0.1, random_state=0).fit(matrix, y[:50])
    terms, x = dict(model.explain(matrix[:1]).drop("row").iter_rows()), matrix[:1].toarray()[0]
    assert terms["x1"] == pytest.approx(model.coef_[1] * x[1], abs=1e-4)
    assert terms["x0 × x2"] == pytest.approx(model.factors_[0] @ model.factors_[2] * x[0] * x[2], abs=1e-4)


@pytest.fixture(scope="module")
def model():
    return FMRegressor(rank=4, random_state=0).fit(X, y, X_val=X[:100], y_val=y[:100])


def test_the_planted_interaction_is_the_strongest(model):
    (first, second, strength), (*_, runner_up) = model.interactions(2).to_numpy()
    assert (first, second, strength) == ("a", "$c$", pytest.approx(2, rel=0.25))
    assert runner_up < 0.2


def test_a_frames_terms_are_main_effects_and_pure_interactions(model):
    terms = model.explain({"a": 1, "b": "x", "$c$": 1.0}).set_index("term")["contribution"]
    np.testing.assert_allclose(terms[["bias", "a", "b", "$c$", "a × b", "a × $c$"]], [11, 0, 2, 0, 0, 2], atol=0.25)


def test_embeddings_are_found_by_id(model):
    vectors, folded = model.embeddings("b", ["z", "x"]), model.fold()
    assert vectors["b"].tolist() == ["z", "x"]
    feature = model.encoder_.get_feature_names_out().tolist().index("b=x")
    np.testing.assert_allclose(vectors.filter(like="factor").iloc[1], folded.factors_[feature], rtol=1e-5)
    with pytest.raises(ValueError, match="'w' in column 'b'"):
        model.embeddings("b", ["w"])


def test_plots_show_the_models_numbers(model):
    assert plots.learning_curve(model).lines[1].get_ydata()[-1] == model.history_[-1]["val_loss"]
    assert plots.interaction_map(model).images[0].get_array().max() == model.interactions(1)["strength"][0]
    ax = plots.explanation(model, X[:1], terms=3)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(model.explain(X[:1])["contribution"][1:].sum())
    ax.figure.canvas.draw()
