"""The items that each user has chosen, in a form that further batches can be added to."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fmkit.features.frames.lookup import FIRST_ID

_MOST_WAITING = 1000


class Seen:
    """Batches wait until the matrix is read, or until they are as large as it is."""

    def __init__(self, matrix: Any, waiting: tuple[Any, ...] = ()) -> None:
        self._parts = matrix, waiting  # one attribute, so that a reading thread never gets a batch twice

    def extended(self, users: np.ndarray, items: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> "Seen":
        """With these events. Those without a user belong to nobody."""
        (matrix, waiting), known = self._parts, users >= FIRST_ID
        places = users[known].astype(np.int32), items[known].astype(np.int32)
        waiting = (*waiting, sp.coo_array((weights[known], places), shape))
        longer = Seen(matrix, waiting)
        due = len(waiting) > _MOST_WAITING or sum(len(each.data) for each in waiting) > matrix.nnz
        return Seen(longer.matrix) if due else longer

    def of(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What these sorted users chose, as places among them and items, without joining the batches."""
        matrix, waiting = self._parts
        pairs = [matrix[users[users < matrix.shape[0]]].tocoo().coords]
        if waiting:
            owners, items = map(np.concatenate, zip(*(each.coords for each in waiting), strict=True))
            asked = np.isin(owners, users)
            pairs.append((users.searchsorted(owners[asked]), items[asked]))
        places, items = map(np.concatenate, zip(*pairs, strict=True))
        return places, items

    @property
    def matrix(self) -> Any:
        """A CSR array of user slots × items, with the events' weights."""
        matrix, waiting = self._parts
        if waiting:
            columns = zip(*((each.data, *each.coords) for each in waiting), strict=True)
            (weights, *places), shape = map(np.concatenate, columns), waiting[-1].shape
            starts = np.pad(matrix.indptr, (0, shape[0] - matrix.shape[0]), "edge")
            matrix = sp.csr_array((matrix.data, matrix.indices, starts), shape) + sp.csr_array((weights, places), shape)
            self._parts = matrix, ()
        return matrix
