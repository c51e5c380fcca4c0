"""Models to and from other programs: ONNX, libFM and xLearn."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmkit.estimators.classifier import FMClassifier
from fmkit.estimators.regressor import FMRegressor
from fmkit.features.arrays import ArrayEncoder
from fmkit.features.frames.schema import Schema
from fmkit.features.normalised import NormalisedEncoder
from fmkit.features.scaling import UNSCALED
from fmkit.formats.feature_table import feature_table
from fmkit.formats.files import PathLike, open_output
from fmkit.formats.onnx_graph import onnx_model
from fmkit.formats.text_models import Weights, read_libfm_model, read_xlearn_model, write_libfm_model
from fmkit.model.model import Model, Response
from fmkit.model.parameters import Parameters
from fmkit.model.plain import PlainWeights, plain_weights
from fmkit.model.structure import FIELD_AWARE, Structure
from fmkit.solvers.fitting import DEFAULT_PASSES, Fit

_SOLVER_OF_LOSS = {"squared": "adagrad", "logistic": "adagrad", "probit": "als"}


def import_libfm(path: PathLike, loss: str = "squared") -> Any:
    """An estimator from libFM's `-save_model`, which does not record its task. Predictions are not clipped.

    `loss` is "squared" for regression, and for classes "logistic" after sgd or sgda, or "probit" after als.
    """
    return _estimator(read_libfm_model(path), loss, None, None)


def import_xlearn(path: PathLike, loss: str = "logistic", *, normalized: bool, fields: Any = None) -> Any:
    """An estimator from xLearn's text model. `loss` is "logistic" for its binary task and "squared" for regression.

    The file records neither whether rows were `normalized` (xLearn's default) nor an FFM's field of each feature.
    """
    weights = read_xlearn_model(path)
    if normalized not in (True, False):
        raise ValueError(
            "Say whether xLearn normalised the rows: it does, unless trained with --no-norm or disableNorm()."
        )
    if weights.factors.ndim == 2:
        return _estimator(weights, loss, None, 1.0 if normalized else None)
    count, n_fields, _ = weights.factors.shape
    fields = np.asarray([] if fields is None else fields)
    if fields.shape != (count,) or fields.dtype.kind not in "iu" or not 0 <= fields.min() <= fields.max() < n_fields:
        raise ValueError(
            f"{path} is field-aware, so it needs `fields`: a number below {n_fields} for each of its {count} features, "
            f"such as read_libsvm(training_file, {count}).fields."
        )
    used, fields = np.unique(fields, return_inverse=True)
    return _estimator(
        weights._replace(factors=weights.factors[:, used]), loss, fields.astype(np.int32), 0.5 if normalized else None
    )


def _estimator(weights: Weights, loss: str, fields: np.ndarray | None, norm_power: float | None) -> Any:
    if loss not in _SOLVER_OF_LOSS:
        raise ValueError(f"loss={loss!r} is not valid. Use one of: {', '.join(_SOLVER_OF_LOSS)}.")
    count, rank, solver = len(weights.factors), weights.factors.shape[-1], _SOLVER_OF_LOSS[loss]
    linear, factors = np.zeros(count) if weights.linear is None else weights.linear, weights.factors.reshape(count, -1)
    encoder = ArrayEncoder(count, UNSCALED, fields)
    if norm_power:
        linear, factors = np.append(linear, 0 * linear), np.vstack([0 * factors, factors])
        encoder = NormalisedEncoder(2 * count, UNSCALED, None if fields is None else np.tile(fields, 2), norm_power)
    structure = (
        Structure((rank,)) if fields is None else Structure((rank,), FIELD_AWARE, int(fields.max()) + 1, encoder.groups)
    )
    parameters = Parameters.zeros(structure, 1, len(linear))
    parameters.assign({"bias": np.array(weights.bias or 0), "linear": linear, "factors": factors})
    model = Model(parameters, Response(loss), np.ones(len(linear), np.uint32))
    estimator = (FMRegressor if loss == "squared" else FMClassifier)(
        rank=rank, loss=loss, solver=solver, field_aware=fields is not None, groups=fields
    )
    result = Fit(solver, model, {"passes": 0}, 0, 0, [], 0, DEFAULT_PASSES[solver])
    return estimator._adopt(encoder, result, None if loss == "squared" else np.array([0, 1]))


def _exportable(estimator: Any) -> tuple[Model, PlainWeights]:
    if hasattr(estimator, "recommend"):
        raise ValueError("A recommender is served from its vectors. See item_vectors() and query_vectors().")
    if estimator._model.is_posterior:
        raise ValueError("An MCMC fit is a mean over many FMs. Export its .fold(), or for classes its .fold(X=…).")
    try:
        return estimator._model, plain_weights(estimator._model, estimator._encoder.scaling)
    except AttributeError as error:
        raise ValueError(str(error)) from None


def export_libfm(estimator: Any, path: PathLike) -> None:
    """libFM's text model, for the columns of the array that was fitted, or of a frame's `encoder_`."""
    estimator = estimator._trimmed()
    model, (intercept, coef, factors) = _exportable(estimator)
    special = isinstance(estimator._encoder, NormalisedEncoder) or model.response.loss == "ordinal"
    if special or len(coef) > 1 or not model.parameters.structure.is_plain:
        raise ValueError("libFM's file holds one degree-2 FM with no cutpoints and no normalisation. Export to ONNX.")
    write_libfm_model(
        path, Weights(intercept[0], coef[0], factors[0][0]), 17 if estimator._encoder.scaling.shift.any() else 9
    )


def export_onnx(estimator: Any, path: PathLike) -> Path:
    """Write the graph, and beside it the feature table, whose path is returned."""
    estimator = estimator._trimmed()
    (model, weights), encoder = _exportable(estimator), estimator._encoder
    shift, scale, power = encoder.scaling.shift, encoder.scaling.scale, getattr(encoder, "power", None)
    if power:
        weights = PlainWeights(
            weights.intercept, weights.coef[:, : encoder.n_columns], [weights.factors[0][:, encoder.n_columns :]]
        )
    if estimator._kind == "FMRanker":
        model = replace(model, response=Response("squared"))
    precise = bool(shift.any()) or abs(model.response.shift) + model.response.scale > 100
    graph = onnx_model(model, weights, precise, bool((np.abs(shift) > 100 * scale).any()), power)
    table = {"n_features": weights.coef.shape[1]} | (feature_table(encoder) if isinstance(encoder, Schema) else {})
    table |= {"classes": estimator.classes_.tolist()} if hasattr(estimator, "classes_") else {}
    beside = Path(path).with_suffix(".features.json")
    with open_output(path) as graph_file, open_output(beside) as table_file:
        graph_file.write(graph.SerializeToString())
        table_file.write(json.dumps(table, default=str).encode())
    return beside
