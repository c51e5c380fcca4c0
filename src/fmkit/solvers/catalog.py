"""Which models, losses and solvers go together, and what solver="auto" picks."""

from fmkit.features.design import Design
from fmkit.model.structure import ALL_PAIRS, Structure

SAMPLING = ("adagrad", "sgd")  # those that a recommender has for its sampled losses
STOCHASTIC = (*SAMPLING, "ftrl")
SWEEPING = ("mcmc", "als")
SOLVERS = (*SWEEPING, *STOCHASTIC, "sgda")
# Estimator, loss, solvers. Under loss="auto" the first row that suits the solver is taken.
COMBINATIONS = (
    ("FMRegressor", "squared", SOLVERS),
    ("FMRegressor", "ordinal", SWEEPING),
    ("FMClassifier", "probit", SWEEPING),
    ("FMClassifier", "logistic", (*STOCHASTIC, "sgda")),
    ("FMClassifier", "hinge", STOCHASTIC),
    ("FMRanker", "logistic", STOCHASTIC),
    ("FMRanker", "hinge", STOCHASTIC),
    ("FMRecommender", "squared", ("als",)),
    ("FMRecommender", "softmax", SAMPLING),
    ("FMRecommender", "warp", SAMPLING),
    ("FMRecommender", "bpr", SAMPLING),
)
# solver="auto" samples while the model and the work of one sweep stay under these.
MCMC_PARAMETERS, MCMC_NON_ZEROS = 5_000_000, 50_000_000


def losses_of(estimator: str) -> list[str]:
    return ["auto", *(loss for name, loss, _ in COMBINATIONS if name == estimator)]


def combinations(estimator: str, structure: Structure) -> list[tuple[str, str]]:
    """The (loss, solver) pairs that can train this model. Only the stochastic solvers take a field-aware one."""
    if estimator == "FMRecommender" and len(structure.ranks) > 1:
        return []
    rows = [(loss, solver) for name, loss, solvers in COMBINATIONS if name == estimator for solver in solvers]
    return [(loss, solver) for loss, solver in rows if solver in STOCHASTIC or structure.pairing == ALL_PAIRS]


def allowed(estimator: str, structure: Structure, loss: str, solver: str) -> list[tuple[str, str]]:
    """Those of the combinations that the settings leave."""
    rows = combinations(estimator, structure)
    able = [row for row in rows if loss in ("auto", row[0]) and solver in ("auto", row[1])]
    if not able:
        listed = "; ".join(f"{name} with {', '.join(s for each, s in rows if each == name)}" for name in dict(rows))
        raise ValueError(
            f"solver={solver!r} and loss={loss!r} cannot train this model ({structure.describe()}). Use {listed}."
        )
    return able


def swept_entries(design: Design, structure: Structure) -> int:
    """Only the plain model can sweep blocks without writing them out."""
    return design.stored if structure.is_plain else round(design.mean_length * design.n_rows)


def choose(able: list[tuple[str, str]], structure: Structure, outputs: int, design: Design) -> tuple[str, str]:
    """The first, unless that would sample a model too large for it and AdaGrad can take over."""
    size, work = outputs * design.n_features * (1 + structure.rank), outputs * swept_entries(design, structure)
    small = size <= MCMC_PARAMETERS and work <= MCMC_NON_ZEROS
    return able[0] if small else next((row for row in able if row[1] == "adagrad"), able[0])
