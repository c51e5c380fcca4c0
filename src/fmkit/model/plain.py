"""A plain FM's weights for the caller's own columns and target, in float64."""

from typing import NamedTuple

import numpy as np

from fmkit.features.scaling import Scaling
from fmkit.model.model import Model


class PlainWeights(NamedTuple):
    """With a first axis for the outputs."""

    intercept: np.ndarray
    coef: np.ndarray
    factors: np.ndarray


def plain_weights(model: Model, scaling: Scaling) -> PlainWeights:
    """Undo the scaling. With m the shifts and c = Σ_j m_j v_j,

    Σ_{i<j} <v_i, v_j>(x_i − m_i)(x_j − m_j) = pairs(x) − Σ_j x_j <v_j, c − m_j v_j> + pairs(m).
    """
    response, weights = model.response, model.parameters.unpadded()
    shift, scale = scaling.columns(model.parameters.n_features)
    coef = weights["linear"] * (response.scale / scale)
    factors = weights["factors"] * (np.sqrt(response.scale) / scale)[:, None]
    intercept = response.shift + response.scale * weights["bias"].astype(np.float64) - coef @ shift
    if shift.any():
        centre, norms = shift @ factors, np.einsum("kjf,kjf->kj", factors, factors)
        intercept += 0.5 * ((centre**2).sum(axis=1) - norms @ shift**2)
        coef -= np.einsum("kjf,kf->kj", factors, centre) - shift * norms
    return PlainWeights(intercept, coef, factors)
