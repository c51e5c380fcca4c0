"""The models that an FM subsumes, each as a choice of features over the same solvers."""

from dataclasses import replace
from typing import Any

from fmkit.recommend.plan import Plan
from fmkit.recommend.recommender import FMRecommender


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
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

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
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def _plan(self) -> Plan:
        user = str(self.user)
        plan = Plan(str(self.item), user, str(self.order), exclude_seen=False, context=(), previous_basket=True)
        return replace(plan, pair_keys=(user,) * _has_pair_features(self), lanes=(user, "basket") * self.exact)


def _has_pair_features(preset: Any) -> bool:
    return not preset.exact if preset.pair_features is None else bool(preset.pair_features)
