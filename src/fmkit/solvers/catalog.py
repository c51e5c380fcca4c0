"""Which losses and solvers go together, and what solver="auto" picks."""

from fmkit.features.design import Design
from fmkit.model.parameters import Structure

STOCHASTIC = ("adagrad", "sgd")
SWEEPING = ("mcmc", "als")
SOLVERS_OF_LOSS = {
    "squared": SWEEPING + STOCHASTIC,
    "ordinal": SWEEPING,
    "probit": SWEEPING,
    "logistic": STOCHASTIC,
    "hinge": STOCHASTIC,
}
RECOMMENDER_SOLVERS = {"squared": ("als",), "softmax": STOCHASTIC, "warp": STOCHASTIC, "bpr": STOCHASTIC}
# solver="auto" samples while the model and the work of one sweep stay under these.
MCMC_PARAMETERS, MCMC_NON_ZEROS = 5_000_000, 50_000_000


def choose(solver: str, losses: tuple[str, ...], structure: Structure, outputs: int, design: Design) -> tuple[str, str]:
    """The solver to run, and the first of the acceptable `losses` that it takes."""
    able = [name for loss in losses for name in SOLVERS_OF_LOSS[loss]]
    if solver == "auto":
        size = outputs * design.n_features * (1 + structure.rank)
        small = size <= MCMC_PARAMETERS and outputs * design.stored <= MCMC_NON_ZEROS
        solver = "mcmc" if "mcmc" in able and (small or "adagrad" not in able) else "adagrad"
    if solver not in able:
        raise ValueError(f"solver={solver!r} does not go with loss={losses[0]!r}. Use one of: auto, {', '.join(able)}.")
    return solver, next(loss for loss in losses if solver in SOLVERS_OF_LOSS[loss])


def recommender_losses(loss: str, solver: str, exact: bool) -> list[str]:
    """The loss that these settings leave, or none if the choice is open."""
    able = [name for name, solvers in RECOMMENDER_SOLVERS.items() if solver in ("auto", *solvers)]
    able = [name for name in able if loss in ("auto", name) and not (exact and name == "squared")]
    if not able:
        raise ValueError(
            f"solver={solver!r} does not go with loss={loss!r}. The squared loss takes 'als' and has no exact=True; "
            "the others take 'adagrad' or 'sgd'."
        )
    return [] if len(able) == len(RECOMMENDER_SOLVERS) else able[:1]
