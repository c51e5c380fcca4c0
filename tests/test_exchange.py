import json
from bisect import bisect_right
from itertools import combinations
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from scipy import special
from truth import random_sparse

import fmkit
from fmkit import FMClassifier, FMRanker, FMRegressor
from fmkit.presets import SVDpp

X, rng = random_sparse(200, 7, 0.6).toarray(), np.random.default_rng(0)
y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(0, 0.3, 200)
FIELDS = np.array([0, 0, 1, 2, 2, 1, 1])


def serve(path, rows):
    """Rows of {index: value}, padded with zeros."""
    session, width = onnxruntime.InferenceSession(path), 1 + max(map(len, rows))
    kind = np.float64 if "double" in session.get_inputs()[1].type else np.float32
    indices, values = ([[*side(row), *[0] * (width - len(row))] for row in rows] for side in (dict.keys, dict.values))
    return session.run(["prediction"], {"indices": np.array(indices), "values": np.array(values, kind)})[0]


def predictions(model, rows):
    if not hasattr(model, "predict_proba"):
        return model.predict(rows) if not hasattr(model, "classes_") else model.decision_function(rows)
    return model.predict_proba(rows)[:, 1 if len(model.classes_) == 2 else slice(None)]


@pytest.mark.parametrize(
    ("model", "rows", "target"),
    [
        (FMRegressor(), X, y),
        (FMRegressor(), X + np.eye(7)[0] * 1e5, 1e6 + y),
        (FMRegressor(rank=0), X, y),
        (FMRegressor(degree=4, rank=3), X, y),
        (FMRegressor(field_aware=True, groups=FIELDS, rank=3), X, y),
        (FMRegressor(loss="ordinal"), X, y.round()),
        (FMRanker(), X, y),
        *(
            (FMClassifier(loss=loss), X, np.digitize(y, edges))
            for loss in ("probit", "logistic", "hinge")
            for edges in ([0], [0, 1])
        ),
    ],
)
def test_onnxruntime_gives_our_predictions(model, rows, target, tmp_path):
    plain = model.set_params(random_state=0).fit(rows, target).fold(X=rows)
    fmkit.export_onnx(plain, tmp_path / "model.onnx")
    served = serve(tmp_path / "model.onnx", [{j: x for j, x in enumerate(row) if x} for row in rows])
    np.testing.assert_allclose(served, predictions(plain, rows), atol=1e-4, rtol=0)


def encode(table, row):
    """Written from docs/serving.md alone."""
    entries = {}

    def look_up(part, value):
        return part["missing"] if value is None else part["ids"].get(str(value), part["unknown"])

    for part in table["parts"]:
        value = row[part["column"]]
        if part["type"] == "set":
            members = {look_up(part, each) for each in value or [None]}
            entries |= dict.fromkeys(members, len(members) ** -0.5)
        elif part["type"] == "id":
            entries[look_up(part, value)] = 1
        elif value is None:
            entries[part["missing"]] = 1
        else:
            z, knots = (value - part["centre"]) / part["spread"], part["knots"]
            entries[part["trend"]] = z if abs(z) < 3 else np.sign(z) * (3 + np.log(abs(z) - 2))
            low = min(max(bisect_right(knots, value) - 1, 0), len(knots) - 2)
            share = np.clip((value - knots[low]) / (knots[low + 1] - knots[low]), 0, 1)
            entries |= {part["first_knot"] + low: 1 - share, part["first_knot"] + low + 1: share}
    for block in table["blocks"]:
        entries |= zip(*look_up(block, row[block["column"]]).values(), strict=True)
    return entries


@pytest.mark.parametrize("model", [FMRegressor(history=[("user", "item")]), SVDpp(exact=True)])
def test_the_feature_table_lets_another_program_encode_a_row(model, tmp_path):
    tags = [list("abc"[: n % 4]) for n in range(200)]
    frame = pl.DataFrame(
        {"user": np.arange(200) % 40, "item": rng.choice(["=x", "007", "é"], 200), "price": X[:, 2], "tags": tags}
    )
    tables = {"item": {"item": ["=x", "new"], "size": [0.5, 1.5]}} if type(model) is FMRegressor else None
    plain = model.set_params(random_state=0).fit(frame, y, tables=tables).fold()
    table = json.loads(fmkit.export_onnx(plain, tmp_path / "model.onnx").read_text())
    rows = [
        *frame[:20].to_dicts(),
        {"user": 99, "item": "new", "price": 50.0, "tags": ["z"]},
        dict.fromkeys(frame.columns),
    ]
    np.testing.assert_allclose(
        serve(tmp_path / "model.onnx", [encode(table, row) for row in rows]), plain.predict(rows), atol=1e-4
    )


@pytest.mark.parametrize("rank", [0, 1, 5])
def test_libfms_text_model_goes_out_and_comes_back(rank, tmp_path):
    model = FMClassifier(rank=rank, solver="als", random_state=0).fit(X + 5, y > 0)
    fmkit.export_libfm(model, tmp_path / "model")
    np.testing.assert_allclose(
        fmkit.import_libfm(tmp_path / "model", "probit").predict_proba(X + 5), model.predict_proba(X + 5), atol=1e-4
    )


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("fields", [None, FIELDS])
def test_an_xlearn_model_scores_by_its_formula(run, fields, normalized):
    w, V = rng.normal(size=7), rng.normal(size=(7, 1 if fields is None else 3, 4))
    lines = ["bias: 0.5", *(f"i_{j}: {each}" for j, each in enumerate(w))]
    lines += [
        f"v_{j}{'' if fields is None else f'_{f}'}: {' '.join(map(str, V[j, f]))}" for j, f in np.ndindex(V.shape[:2])
    ]
    Path("model.txt").write_text("\n".join(lines) + "\n")
    rows, of = X[X.any(axis=1)], FIELDS * (fields is not None)
    fmkit.write_libsvm("data", np.column_stack([rows, rows[:, 0]]), np.zeros(len(rows)), fields=[*FIELDS, 0])
    r = 1 / ((rows**2).sum(axis=1) + rows[:, 0] ** 2) if normalized else 1
    pairs = sum(V[i, of[j]] @ V[j, of[i]] * rows[:, i] * rows[:, j] for i, j in combinations(range(7), 2))
    expected = special.expit(0.5 + np.sqrt(r) * (rows @ w) + r ** (2 if fields is None else 1) * pairs)

    arguments = "import", "model.txt", "--format", "xlearn", "--loss", "logistic", "--fields", "data"
    assert "--normalized or --no-norm" in run(*arguments, fails=True)
    run(*arguments, "--normalized" if normalized else "--no-norm")
    np.testing.assert_allclose(np.array(run("predict", "model.fm", "data").split(), float), expected, atol=1e-4)
    run("export", "model.fm")
    np.testing.assert_allclose(
        serve("model.onnx", [dict(enumerate([*row, row[0]])) for row in rows]), expected, atol=1e-4
    )
    Path("model.txt").write_text("\n".join(lines[:-1]) + "\n")
    assert f"line {len(lines)}" in run(*arguments, "--no-norm", fails=True)


def test_a_posterior_is_folded_for_export(run):
    fmkit.write_libsvm("data", X, y > 0)
    run("train", "data")
    assert "--fold-on" in run("export", "model.fm", fails=True)
    assert "model.features.json" in run("export", "model.fm", "--format", "onnx", "--fold-on", "data")
    served = serve("model.onnx", [dict(enumerate(row)) for row in X])
    assert np.abs(served - fmkit.load("model.fm").predict_proba(X)[:, 1]).mean() < 0.03
