"""Planted data and formulas written the slow way, independently of fmkit."""

from itertools import combinations

import numpy as np
import scipy.sparse as sp

SOLVERS = ["mcmc", "als", "adagrad", "sgd", "sgda"]
PLAIN_SOLVERS = SOLVERS[1:4]


def brute_force(X, intercept, coef, *factors):
    """The model's definition: a sum over all subsets of a row's non-zeros, with one matrix for each order."""
    X = X.toarray() if sp.issparse(X) else np.asarray(X, float)
    scores = intercept + X @ coef
    for i, x in enumerate(X):
        for order, V in enumerate(factors, 2):
            for subset in map(list, combinations(np.flatnonzero(x), order)):
                scores[i] += x[subset].prod() * V[subset].prod(axis=0).sum()
    return scores


def one_hot(ids, sizes):
    ids = np.asarray(ids) + np.cumsum([0, *sizes[:-1]])
    starts = np.arange(len(ids) + 1) * len(sizes)
    return sp.csr_array((np.ones(ids.size), ids.ravel(), starts), shape=(len(ids), sum(sizes)))


def planted(rows=4000, sizes=(30, 25), rank=2, noise=0.1, seed=0):
    """One-hot rows, noisy targets and the true scores of a random FM."""
    rng = np.random.default_rng(seed)
    X = one_hot(rng.integers(0, sizes, (rows, len(sizes))), sizes)
    w, V = rng.normal(0, 0.5, sum(sizes)), rng.normal(0, 0.9, (sum(sizes), rank))
    scores = X @ w + 0.5 * ((X @ V) ** 2 - X @ V**2).sum(axis=1)
    return X, scores + rng.normal(0, noise, rows), scores


def random_sparse(rows, columns, density, seed=0):
    rng = np.random.default_rng(seed)
    return sp.csr_array(rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density))


def rmse(predicted, actual):
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(actual)) ** 2)))
