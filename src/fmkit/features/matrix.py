"""The door for arrays: any SciPy or NumPy matrix in, checked sparse rows out. The caller's arrays never change."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fmkit.kernels import matrices
from fmkit.kernels.libsvm import MAX_FEATURES
from fmkit.kernels.rows import NO_VALUES, Csr, frozen


class Matrix(NamedTuple):
    """Rows with sorted, distinct, in-range features and finite non-zero values (float32 or float64)."""

    csr: Csr
    width: int
    longest: int

    @property
    def height(self) -> int:
        return len(self.csr.starts) - 1


def check_matrix(X: Any, name: str = "X") -> Matrix:
    if not sp.issparse(X):
        if type(X) is not np.ndarray or X.ndim != 2 or X.dtype.kind not in "fiub":
            X = _as_array(X, name)
        return _checked(_compress(X), X.shape, name)
    if X.ndim != 2:
        raise ValueError(f"{name} must have two dimensions, not {X.ndim}. Reshape your data: one row is shape (1, n).")
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}. Give the real and imaginary parts as two columns.")
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"{name} has {X.shape[1]:,} columns, above the limit of {MAX_FEATURES:,}. Renumber them from 0."
        )
    if X.format != "csr":
        X = _to_csr(X, name)
    used = max(0, int(X.indptr[-1])) if len(X.indptr) else 0
    features = X.indices[:used]
    if features.dtype != np.int32:
        features = np.clip(features, -1, X.shape[1]).astype(np.int32)  # clipped, so that a wild index stays wild
    return _checked(Csr(X.indptr, features, X.data[:used]), X.shape, name)


def all_values(csr: Csr) -> np.ndarray:
    """The values, with the ones written out."""
    return csr.values if len(csr.values) else np.ones(len(csr.features), np.float32)


def to_scipy(csr: Csr, width: int) -> Any:
    """SciPy sorts in place, so read-only arrays are copied."""
    starts = csr.starts.astype(np.int32 if len(csr.features) < 2**31 else np.int64)
    values, features = (np.require(each, requirements="W") for each in (all_values(csr), csr.features.view(np.int32)))
    return sp.csr_array((values, features, starts), shape=(len(starts) - 1, width))


def _as_array(X: Any, name: str) -> np.ndarray:
    from sklearn.utils import check_array  # a second to import, which fmkit-libfm never needs

    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    try:
        return check_array(X, dtype=np.float64, ensure_all_finite=False, ensure_min_features=0, input_name=name)
    except ValueError as error:
        if "could not convert" not in str(error):
            raise
        raise ValueError(f"{name}: {error}. An array holds numbers only; pass a dataframe to use text.") from None


def _to_csr(X: Any, name: str) -> Any:
    """SciPy's conversions trust the indices, so they are checked first, on a new object over the same arrays."""
    try:
        if X.format == "coo":
            X = sp.coo_array((X.data, X.coords), shape=X.shape, dtype=_float_type(X.dtype))
        elif X.format in ("csc", "bsr"):
            X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
            X.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}. Check the code that builds it.") from None
    return X.tocsr()


def _float_type(dtype: np.dtype) -> type:
    return np.float32 if dtype.itemsize <= 2 or dtype == np.float32 else np.float64


def _compress(dense: np.ndarray) -> Csr:
    dense = frozen(dense, _float_type(dense.dtype))
    count = np.count_nonzero(dense)
    csr = Csr(np.zeros(len(dense) + 1, np.int64), np.empty(count + 1, np.int32), np.empty(count + 1, dense.dtype))
    matrices.compress_dense(dense, *csr)
    return Csr(csr.starts, csr.features[:count], csr.values[:count])


def _checked(raw: Csr, shape: tuple[int, int], name: str) -> Matrix:
    values = frozen(raw.values, _float_type(raw.values.dtype))
    csr = Csr(frozen(raw.starts, np.int64), frozen(raw.features).view(np.uint32), values)
    flags, longest = (
        matrices.inspect_csr(csr, shape[1]) if len(csr.starts) == shape[0] + 1 else (matrices.BAD_STARTS, 0)
    )
    if flags & matrices.BAD_STARTS:
        raise ValueError(f"{name} is not a valid CSR matrix: its indptr does not rise from 0 to the number of entries.")
    if flags & matrices.OUT_OF_RANGE:
        row, _ = _first(csr, csr.features >= shape[1])
        raise ValueError(
            f"{name} has a column index outside 0..{shape[1] - 1} in row {row}. Fix the index or the shape."
        )
    if flags & matrices.NOT_FINITE:
        row, position = _first(csr, ~np.isfinite(values))
        raise ValueError(
            f"{name} contains {'NaN' if np.isnan(values[position]) else 'infinity'} in row {row}, column "
            f"{csr.features[position]}. Replace it (0 means absent), or pass a dataframe, which may have gaps."
        )
    if flags & matrices.UNTIDY:
        tidy = sp.csr_array((values, raw.features, raw.starts), shape=shape, copy=True)
        tidy.sum_duplicates()
        tidy.eliminate_zeros()
        return _checked(Csr(tidy.indptr, tidy.indices.astype(np.int32, copy=False), tidy.data), shape, name)
    return Matrix(csr if flags & matrices.NOT_ONES else Csr(csr.starts, csr.features, NO_VALUES), shape[1], longest)


def _first(csr: Csr, faulty: np.ndarray) -> tuple[int, int]:
    position = int(np.argmax(faulty))
    return int(np.searchsorted(csr.starts, position, side="right")) - 1, position
