"""The cutpoints of an ordered probit, updated with the latent values integrated out (which mixes far better)."""

import numpy as np

from fmkit.kernels.residuals import CHUNK, Observed, cutpoint_terms
from fmkit.kernels.tables import aligned_zeros
from fmkit.kernels.threads import for_slices
from fmkit.kernels.vector import LANES

_PRIOR_PRECISION = 0.01
_DEGREES_OF_FREEDOM = 8


def update_cutpoints(
    cutpoints: np.ndarray, observed: Observed, threads: int, generator: np.random.Generator | None
) -> np.ndarray:
    """Newton's method finds the mode. A generator then adds a Metropolis step that proposes from a t around it."""
    density, gradient, curvature = _terms(cutpoints, observed, threads)
    mode, best = cutpoints, density
    for _ in range(50):
        step = np.linalg.solve(curvature, gradient)
        if step @ gradient < 0.5:  # within a standard deviation, the last step is as good as exact
            mode = mode + step if _rises(mode + step) else mode
            break
        for _ in range(20):
            if _rises(mode + step) and (terms := _terms(mode + step, observed, threads))[0] >= best:
                mode, (best, gradient, curvature) = mode + step, terms
                break
            step /= 2
        else:
            break
    if generator is None:
        return mode

    def proposal_density(point: np.ndarray) -> float:
        distance = (point - mode) @ curvature @ (point - mode)
        return -(_DEGREES_OF_FREEDOM + len(mode)) / 2 * np.log1p(distance / _DEGREES_OF_FREEDOM)

    noise = np.linalg.solve(np.linalg.cholesky(curvature).T, generator.standard_normal(len(mode)))
    proposal = mode + noise * np.sqrt(_DEGREES_OF_FREEDOM / generator.chisquare(_DEGREES_OF_FREEDOM))
    if not _rises(proposal):
        return cutpoints
    gain = _terms(proposal, observed, threads)[0] - density + proposal_density(cutpoints) - proposal_density(proposal)
    return proposal if -generator.exponential() < gain else cutpoints


def _rises(cutpoints: np.ndarray) -> bool:
    return bool((np.diff(cutpoints) > 1e-5).all())


def _terms(cutpoints: np.ndarray, observed: Observed, threads: int) -> tuple[float, np.ndarray, np.ndarray]:
    """The log posterior, its gradient and its negative Hessian. Cutpoint c closes level c and opens level c + 1."""
    levels, chunks = len(cutpoints) + 1, -(-observed.scores.size // CHUNK)
    totals, narrow = np.empty((chunks, levels, 8)), cutpoints.astype(np.float32)

    def work(part: slice) -> None:
        cutpoint_terms(observed, part.start, part.stop, narrow, aligned_zeros(levels, 8 * LANES), totals)

    for_slices(work, chunks, CHUNK * (2 + levels / 4), threads)
    log_mass, at_a, at_b, a_at_a, b_at_b, at_a2, at_b2, both = totals.sum(axis=0).T
    diagonal = (b_at_b + at_b2)[:-1] + (at_a2 - a_at_a)[1:]
    curvature = np.diag(np.maximum(diagonal, both[:-1] + both[1:]) + _PRIOR_PRECISION)
    curvature -= np.diag(both[1:-1], 1) + np.diag(both[1:-1], -1)
    gradient = at_b[:-1] - at_a[1:] - _PRIOR_PRECISION * cutpoints
    return log_mass.sum() - _PRIOR_PRECISION / 2 * cutpoints @ cutpoints, gradient, curvature
