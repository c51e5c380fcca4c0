import numpy as np
import pytest
import scipy.sparse as sp
from truth import random_sparse

from fmkit import FMRegressor, Relational

X = random_sparse(60, 8, 0.4)
y = np.arange(60.0)


def predictions(matrix):
    return FMRegressor(solver="als", max_iter=3, random_state=0).fit(matrix, y).predict(matrix)


def wide_indices(matrix):
    matrix = matrix.copy()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@pytest.mark.parametrize(
    "convert",
    [sp.csc_array, sp.coo_matrix, sp.lil_array, sp.dok_matrix, sp.bsr_array, sp.dia_array, sp.csr_matrix, wide_indices,
     lambda X: X.toarray(), lambda X: np.asfortranarray(X.toarray()), lambda X: X.toarray().tolist()],
)  # fmt: skip
def test_every_container_gives_the_same_model(convert):
    np.testing.assert_array_equal(predictions(convert(X)), predictions(X))


def test_repeated_and_unsorted_entries_are_summed_in_a_copy():
    halves = sp.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), shape=X.shape)
    for start, stop in zip(halves.indptr, halves.indptr[1:], strict=False):
        halves.indices[start:stop], halves.data[start:stop] = (
            halves.indices[start:stop][::-1],
            halves.data[start:stop][::-1],
        )
    indices = halves.indices.copy()
    np.testing.assert_allclose(predictions(halves), predictions(X))
    np.testing.assert_array_equal(halves.indices, indices)


def test_an_empty_row_scores_the_bias_and_a_long_one_works():
    rows = sp.csr_array(np.vstack([np.zeros(50_000), np.full(50_000, 0.01)]))
    model = FMRegressor(solver="adagrad", rank=2, random_state=0).fit(rows, [1, 2])
    assert model.predict(rows)[0] == pytest.approx(model.intercept_)
    assert model.predict(rows)[1] > model.intercept_


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_located(value, word):
    dense = X.toarray()
    dense[7, 3] = value
    for matrix in (dense, sp.csc_array(dense)):
        with pytest.raises(ValueError, match=f"{word} in row 7, column 3"):
            predictions(matrix)
    with pytest.raises(ValueError, match=r"^y .* row 5"):
        FMRegressor().fit(X, np.where(y == 5, value, y))


@pytest.mark.parametrize("index", [8, -1, 2**32 + 1])
def test_an_index_out_of_range_never_reaches_a_kernel(index):
    matrix = wide_indices(X)
    matrix.indices[matrix.indptr[4]] = index
    with pytest.raises(ValueError, match=r"outside 0\.\.7 in row 4"):
        predictions(matrix)


def test_a_huge_width_is_refused_at_once():
    with pytest.raises(ValueError, match="4,000,000,001 columns"):
        FMRegressor().fit(sp.csr_array(([1], [4_000_000_000], [0, 1]), shape=(1, 4_000_000_001)), [1])


def test_a_bad_block_index_is_located():
    with pytest.raises(ValueError, match="block 0 of X is 3 in row 1"):
        FMRegressor().fit(Relational(None, [(np.eye(3), [0, 3])]), [1, 2])
