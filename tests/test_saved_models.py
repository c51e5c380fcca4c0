"""Files that releases have written, which every later release must open. Run this file to add a new format's."""

import json
from pathlib import Path

import numpy as np
import pytest

import fmkit
from fmkit import FMClassifier, FMRanker, FMRecommender, FMRegressor, presets
from fmkit.formats.model_file import FORMAT_VERSION

SAVED, ROW = Path(__file__).parent / "saved", np.arange(90)
ARRAY = np.column_stack([1e5 + np.sin(ROW), np.cos(2 * ROW), ROW % 3 == 0, ROW % 7])
LOG = {"user": ROW % 40, "item": [f"é{each % 7}" for each in ROW], "order": ROW // 40, "tag": ROW % 4}
FRAME = LOG | {
    "price": np.sin(ROW),
    "tags": [list("abc"[: each % 4]) for each in ROW],
    "day": (19_000 + 9 * ROW).astype("M8[D]"),
}
TABLES, LEVELS = {"item": {"item": ["é0", "é1", "new"], "size": [0.5, 1.5, 2.5]}}, ROW * 7 % 5 % 3
ROWS = {"array": ARRAY, "frame": FRAME | {"user": ROW % 50}}
MODELS = {
    "array-posterior": (FMRegressor(), (ARRAY, 1e3 + LEVELS), {}),
    "array-classes": (FMClassifier(), (ARRAY, np.array(list("xyz"))[LEVELS]), {}),
    "array-degree-3": (FMClassifier(degree=3, solver="adagrad"), (ARRAY, LEVELS > 0), {}),
    "array-field-aware": (FMRanker(field_aware=True, groups=[0, 1, 1, 2]), (ARRAY, LEVELS), {}),
    "array-sgda": (FMRegressor(solver="sgda"), (ARRAY, LEVELS), {}),
    "frame-ordinal": (FMRegressor(loss="ordinal", history=[("user", "item")]), (FRAME, LEVELS), {"tables": TABLES}),
    "frame-svdpp": (presets.SVDpp(exact=True), (FRAME, LEVELS), {}),
    "frame-recommender": (FMRecommender(history=[("user", "item")]), (LOG,), {"tables": TABLES}),
    "frame-hashed-ftrl": (FMClassifier(l1=0.1, columns={"item": "hash:16", "tags": "hash:8"}), (FRAME, LEVELS), {}),
    "frame-mf": (presets.MF(solver="als"), (FRAME, LEVELS), {}),
    "frame-parafac": (presets.PARAFAC(modes=["user", "item", "tag"]), (FRAME, LEVELS), {}),
    "frame-pitf": (presets.PITF(exact=True), (LOG,), {}),
    "array-sgd": (FMClassifier(solver="sgd", loss="hinge"), (ARRAY, LEVELS), {}),
    "frame-fpmc": (presets.FPMC(), (LOG,), {}),
}


def answers(path):
    model = fmkit.load(path)
    return getattr(model, "predict_proba", model.predict)(ROWS[path.name.split("-")[0]])[::9].tolist()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", ["array", "frame"])
def test_a_saved_model_still_gives_its_predictions(version, name):
    expected = json.loads((SAVED / str(version) / "predictions.json").read_text())
    files = [file for file in expected if file.startswith(name)]
    assert files
    for file in files:
        np.testing.assert_allclose(answers(SAVED / str(version) / file), expected[file], atol=1e-4, err_msg=file)


def go_on(model, rows):
    if hasattr(model, "recommend"):
        return model.partial_fit({name: rows[name] for name in LOG})
    y = np.resize(getattr(model, "classes_", LEVELS), len(ROW))
    if hasattr(model, "partial_fit"):
        return model.partial_fit(rows, y)
    model.warm_start = True
    return model.fit(rows, y)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.fm")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_goes_on_training(path):
    model = fmkit.load(path)
    passes = model.best_iter_
    assert go_on(model, ROWS[path.name.split("-")[0]]).best_iter_ > passes


if __name__ == "__main__":
    folder = SAVED / str(FORMAT_VERSION)
    folder.mkdir(parents=True)
    for kind, (estimator, data, options) in MODELS.items():
        estimator.set_params(rank=2, max_iter=4, random_state=0).fit(*data, **options).save(folder / f"{kind}.fm")
    (folder / "predictions.json").write_text(
        json.dumps({path.name: answers(path) for path in sorted(folder.glob("*.fm"))})
    )
