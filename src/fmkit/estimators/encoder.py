"""FrameEncoder."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fmkit.estimators.inputs import fit_schema, take_target
from fmkit.estimators.targets import check_column
from fmkit.features.design import Design
from fmkit.features.frames.schema import Schema
from fmkit.kernels.threads import thread_count


class FrameEncoder(TransformerMixin, BaseEstimator):
    """The estimators' own encoding of a dataframe, as a float32 CSR array for any other model.

    The target is optional. Without it, whole numbers are read as ids alone unless `columns` says otherwise.
    """

    def __init__(
        self, *, columns: dict[str, str] | None = None, history: Any = None, n_jobs: int | None = None
    ) -> None:
        self.columns = columns
        self.history = history
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, tables: dict[str, Any] | None = None) -> Self:
        self._fit(X, y, tables)
        return self

    def fit_transform(self, X: Any, y: Any = None, tables: dict[str, Any] | None = None) -> Any:
        return self._fit(X, y, tables).expanded()

    def _fit(self, X: Any, y: Any, tables: Any) -> Design:
        source, y, ignored = take_target(X, y)
        target = None if y is None else check_column(y, source.n_rows, "y")
        classes = target is not None and target.dtype.kind not in "fiu"
        schema, design = fit_schema(self, source, target, classes, tables, ignored)
        self._adopt(schema)
        return design

    def _adopt(self, schema: Schema) -> Self:
        self._schema, self.n_features_in_ = schema, len(schema.names)
        self.feature_names_in_ = np.array(schema.names, object)
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._schema.design(X, "X", thread_count(self.n_jobs)).expanded()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self._schema.feature_names(), object)

    @property
    def groups_(self) -> np.ndarray:
        """Each feature's prior group, for an estimator's `groups`."""
        return self._schema.groups

    @property
    def columns_(self) -> dict[str, str]:
        """How each column was read."""
        return self._schema.describe()
