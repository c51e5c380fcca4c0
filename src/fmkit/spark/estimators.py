"""The Spark ML estimators."""

from typing import Any

import numpy as np
from pyspark.ml import Estimator
from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import HasLabelCol, HasWeightCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from fmkit.estimators.classifier import FMClassifier
from fmkit.estimators.regressor import FMRegressor
from fmkit.spark.arrow import is_vector
from fmkit.spark.model import OutputColumns, SparkFMModel
from fmkit.spark.survey import Roles
from fmkit.spark.training import fit_on_spark

_SHARED = (
    "rank", "degree", "field_aware", "loss", "max_iter", "learning_rate", "l2", "early_stopping",
    "groups", "columns", "random_state", "verbose",
)  # fmt: skip


class _SparkFM(Estimator, OutputColumns, HasLabelCol, HasWeightCol, DefaultParamsReadable, DefaultParamsWritable):
    featuresCols: Param = Param(Params._dummy(), "featuresCols", "raw columns, or one vector column")
    _local: Any

    def __init__(self, **params: Any) -> None:
        super().__init__()
        defaults = self._local().get_params()
        self._setDefault(featuresCols=None, **{name: defaults[name] for name in _SHARED})
        self.setParams(**params)

    def setParams(self, **params: Any) -> Any:
        for name in (name for name in params if not self.hasParam(name)):
            raise TypeError(
                f"{type(self).__name__} has no parameter {name!r}, only {[each.name for each in self.params]}."
            )
        return self._set(**params)

    def setFeaturesCols(self, value: list[str]) -> Any:
        return self._set(featuresCols=value)

    def setLabelCol(self, value: str) -> Any:
        return self._set(labelCol=value)

    def setWeightCol(self, value: str) -> Any:
        return self._set(weightCol=value)

    def _roles(self, frame: DataFrame) -> Roles:
        label, names = self.getLabelCol(), self.getOrDefault("featuresCols")
        weight = self.getWeightCol() if self.isDefined("weightCol") else None
        if names is None:
            names = (
                ["features"]
                if "features" in frame.columns
                else [each for each in frame.columns if each not in (label, weight)]
            )
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        if not names or label in names:
            raise ValueError(f"featuresCols={names} needs at least one column, and not the label {label!r}.")
        if len(names) > 1 and any(name in frame.columns and is_vector(frame, name) for name in names):
            raise ValueError("A vector column cannot go with others in featuresCols. Join them with VectorAssembler.")
        return Roles(names, label, weight)

    def _fit(self, dataset: DataFrame) -> SparkFMModel:
        roles = self._roles(dataset)
        estimator = self._local(solver="adagrad", n_jobs=1, **{name: self.getOrDefault(name) for name in _SHARED})
        fit_on_spark(roles.select(dataset), roles, estimator)
        return self._copyValues(SparkFMModel(estimator.set_params(n_jobs=None), featuresCol=roles.features[0]))


def _plain(value: Any) -> Any:
    """Spark saves parameters as JSON, which has no NumPy values."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


for _name in _SHARED:
    setattr(_SparkFM, _name, Param(Params._dummy(), _name, "as for fmkit's own estimators", _plain))


class SparkFMRegressor(_SparkFM):
    """`FMRegressor` on a DataFrame. docs/large-data.md lists the parameters."""

    _local = FMRegressor


class SparkFMClassifier(_SparkFM):
    """`FMClassifier` on a DataFrame, with labels of any kind. docs/large-data.md lists the parameters."""

    _local = FMClassifier
