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
