"""The models that an FM subsumes, each as a choice of features over the same solvers."""

from dataclasses import replace
from typing import Any

import numpy as np

from fmkit.estimators.inputs import Encoder
from fmkit.estimators.parameters import keep_parameters
from fmkit.estimators.regressor import FMRegressor
from fmkit.model.model import Response
from fmkit.model.structure import TWO_SIDED, Structure
from fmkit.recommend.plan import Plan
from fmkit.recommend.recommender import FMRecommender
from fmkit.solvers.problem import Settings


class _IdsOnly(FMRegressor):
    """A regressor of some id columns. The parameters that a preset lacks keep these values."""

    degree, field_aware, groups, columns, history, draw_budget_mb, warm_start = 2, False, None, None, None, 512, False
    l1, exact = None, False


class MF(_IdsOnly):
    """Biased matrix factorization: w0 + w_u + w_i + <v_u, v_i>. The plain FM is exactly that already."""

    def __init__(
        self,
        *,
        user: str = "user",
        item: str = "item",
        exact: bool = False,
        rank: int = 16,
        loss: str = "auto",
        solver: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        l2: float | tuple[float, float] | None = None,
        early_stopping: bool = True,
        n_jobs: int | None = None,
        lock_free: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        keep_parameters(locals())

    def _only_ids(self) -> tuple[str, ...]:
        return str(self.user), str(self.item)


class SVDpp(MF):
    """SVD++ (Koren, 2008): MF plus <v_i, Σ v_l/√n> over the n items that the user rated.

    Without `exact=True` those items also have weights, and interact with the user and with each other.
    """

    @property
    def history(self) -> Any:  # type: ignore[override]
        return [self._only_ids()]

    def _structure(self, encoder: Encoder) -> Structure:
        structure, (names, columns) = super()._structure(encoder), encoder.terms()
        sides = (columns == names.index(str(self.item))).astype(np.int32)
        return replace(structure, pairing=TWO_SIDED, fields=sides) if self.exact else structure

    def _restricted(self, settings: Settings, encoder: Encoder) -> Settings:
        return replace(settings, linear=encoder.terms()[1] < 2) if self.exact else settings


class PARAFAC(_IdsOnly):
    """Σ_f Π_modes v_{id,f} (Harshman, 1970). Without `exact=True`, the bias and all lower orders too."""

    def __init__(
        self,
        *,
        modes: list[str] | None = None,
        exact: bool = False,
        rank: int = 16,
        loss: str = "auto",
        solver: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        l2: float | tuple[float, float] | None = None,
        early_stopping: bool = True,
        n_jobs: int | None = None,
        lock_free: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        keep_parameters(locals())

    def _only_ids(self) -> tuple[str, ...]:
        modes = tuple(map(str, self.modes)) if isinstance(self.modes, list | tuple) else ()
        if len(set(modes)) < max(2, len(modes)):
            raise ValueError(f"modes={self.modes!r} is not valid. Use a list of two or more different columns.")
        return modes

    @property
    def degree(self) -> int:  # type: ignore[override]
        return len(self._only_ids())

    def _structure(self, encoder: Encoder) -> Structure:
        ranks = super()._structure(encoder).ranks
        return Structure((0,) * (len(ranks) - 1) + ranks[-1:] if self.exact else ranks)

    def _describe(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Response, None]:
        response = super()._describe(y, weights)[0]
        uncentred = replace(response, shift=0.0, scale=float(np.hypot(response.shift, response.scale)))
        return uncentred if self.exact else response, None

    def _restricted(self, settings: Settings, encoder: Encoder) -> Settings:
        return replace(settings, bias=False, linear=False) if self.exact else settings


class PITF(FMRecommender):
    """Pairwise interaction tensor factorization: tags for a user and an item (Rendle and Schmidt-Thieme, 2010).

    `exact=True` gives <u, t_U> + <i, t_I> alone. Otherwise tags have a bias, t_U = t_I, and there are pair features.
    """

    def __init__(
        self,
        *,
        user: str = "user",
        item: str = "item",
        tag: str = "tag",
        exact: bool = False,
        pair_features: bool | None = None,
        rank: int = 64,
        loss: str = "auto",
        solver: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        l2: float | tuple[float, float] | None = None,
        early_stopping: bool = True,
        n_jobs: int | None = None,
        lock_free: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        keep_parameters(locals())

    def _plan(self) -> Plan:
        keys = str(self.user), str(self.item)
        pair_keys, lanes = keys * _has_pair_features(self), keys * self.exact
        return Plan(
            str(self.tag), keys[0], None, pair_keys=pair_keys, exclude_seen=False, context=keys[1:], lanes=lanes
        )


class FPMC(FMRecommender):
    """Factorized personalized Markov chains: the next basket (Rendle, Freudenthaler and Schmidt-Thieme, 2010).

    `exact=True` gives <u, i_U> + the mean of <l, i_L> over the previous basket. Otherwise items have a bias,
    i_U = i_L, and there are pair features. `order` numbers or dates the baskets.
    """

    def __init__(
        self,
        *,
        user: str = "user",
        item: str = "item",
        order: str = "order",
        exact: bool = False,
        pair_features: bool | None = None,
        rank: int = 64,
        loss: str = "auto",
        solver: str = "auto",
        max_iter: int | None = None,
        learning_rate: float | None = None,
        l2: float | tuple[float, float] | None = None,
        early_stopping: bool = True,
        n_jobs: int | None = None,
        lock_free: bool = False,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        keep_parameters(locals())

    def _plan(self) -> Plan:
        user = str(self.user)
        plan = Plan(str(self.item), user, str(self.order), exclude_seen=False, context=(), previous_basket=True)
        return replace(plan, pair_keys=(user,) * _has_pair_features(self), lanes=(user, "basket") * self.exact)


def _has_pair_features(preset: Any) -> bool:
    return not preset.exact if preset.pair_features is None else bool(preset.pair_features)
