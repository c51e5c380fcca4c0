"""A plain FM's weights for the caller's own columns and target, in float64."""

from typing import NamedTuple

import numpy as np

from fmkit.features.scaling import Scaling
from fmkit.model.model import Model
from fmkit.model.structure import FIELD_AWARE


class PlainWeights(NamedTuple):
    """With a first axis for the outputs."""

    intercept: np.ndarray
    coef: np.ndarray
    factors: list[np.ndarray]  # for each order


def plain_weights(model: Model, scaling: Scaling) -> PlainWeights:
    """Undo the scaling. With m the shifts and c = Σ_j m_j v_j,

    Σ_{i<j} <v_i, v_j>(x_i − m_i)(x_j − m_j) = pairs(x) − Σ_j x_j <v_j, c − m_j v_j> + pairs(m).
    """
    response, weights = model.response, model.parameters.unpadded()
    shift, scale = scaling.columns(model.parameters.n_features)
    coef = weights["linear"] * (response.scale / scale)
    structure = model.parameters.structure
    orders = np.split(weights["factors"] / scale[:, None], np.cumsum(structure.ranks)[:-1], axis=2)
    orders = [each * response.scale ** (1 / order) for order, each in enumerate(orders, 2)]
    factors = orders[0]
    if structure.pairing == FIELD_AWARE:
        orders = [factors.reshape(*coef.shape, structure.n_fields, structure.ranks[0])]
    intercept = response.shift + response.scale * weights["bias"].astype(np.float64) - coef @ shift
    if shift.any():
        if not structure.is_plain:
            raise AttributeError(
                f"Column {np.flatnonzero(shift)[0]} lies far from 0 and was centred, which this kind of model cannot "
                "undo in its weights. Subtract the column's mean before fitting."
            )
        centre, norms = shift @ factors, np.einsum("kjf,kjf->kj", factors, factors)
        intercept += 0.5 * ((centre**2).sum(axis=1) - norms @ shift**2)
        coef -= np.einsum("kjf,kf->kj", factors, centre) - shift * norms
    return PlainWeights(intercept, coef, orders)
