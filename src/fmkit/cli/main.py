"""The `fmkit` command: its options and its errors. The work is imported only once a command runs."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fmkit import __version__
from fmkit.cli.display import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class Task(StrEnum):
    auto = "auto"
    regression = "regression"
    classification = "classification"


Data = Annotated[Path, Argument(help="A libsvm or libffm file; .gz too.", show_default=False)]
ModelFile = Annotated[Path, Argument(help="A model that `fmkit train` or `.save()` wrote.", show_default=False)]
Jobs = Annotated[int | None, Option("--n-jobs", "-j", help="Threads; all cores if not given.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fmkit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Factorization Machines for regression, classification and ranking."""


@app.command()
def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="Where to save the model.")] = Path("model.fm"),
    task: Annotated[Task, Option(help="auto: classes if the labels are text, two values or 0, 1, 2, …")] = Task.auto,
    validation: Annotated[Path | None, Option(help="A file to score after each pass and to stop early on.")] = None,
    rank: Annotated[int, Option(help="Factors per feature.")] = 16,
    degree: Annotated[int, Option(help="1 is the linear model.")] = 2,
    solver: Annotated[str, Option(help="auto, mcmc, als, adagrad or sgd.")] = "auto",
    loss: Annotated[str, Option(help="auto, squared, ordinal, logistic, probit or hinge.")] = "auto",
    max_iter: Annotated[int | None, Option("--max-iter", "--epochs", help="Epochs or sweeps.")] = None,
    learning_rate: Annotated[float | None, Option(help="For adagrad and sgd; set from the data if not given.")] = None,
    l2: Annotated[float | None, Option(help="The L2 penalty; set from the data if not given.")] = None,
    early_stopping: Annotated[bool, Option(help="Without it, exactly --max-iter passes run.")] = True,
    lock_free: Annotated[bool, Option("--lock-free", help="Threads for adagrad and sgd; not repeatable.")] = False,
    n_jobs: Jobs = None,
    random_state: Annotated[int, Option("--random-state", "--seed", help="The same seed gives the same model.")] = 0,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Print a line for each pass.")] = False,
) -> None:
    """Train a model and save it."""
    settings = {name: value for name, value in locals().items() if name not in ("data", "output", "task", "validation")}
    from fmkit.cli.train import run

    run(data, output, task.value, validation, settings | {"verbose": verbose or None})


@app.command()
def predict(
    model: ModelFile,
    data: Data,
    output: Annotated[Path | None, Option("--output", "-o", help="A file to write instead of standard output.")] = None,
    labels: Annotated[bool, Option("--labels", help="For classes: the label instead of the probabilities.")] = False,
    std: Annotated[bool, Option("--std", help="For MCMC regression: the standard deviation too.")] = False,
    n_jobs: Jobs = None,
) -> None:
    """Predict each row: the value, the probability of the second class, or that of each of several classes."""
    from fmkit.cli.predict import run

    run(model, data, output, labels, std, n_jobs)


@app.command()
def evaluate(model: ModelFile, data: Data, n_jobs: Jobs = None) -> None:
    """Measure a model on labelled data."""
    from fmkit.cli.evaluate import run

    run(model, data, n_jobs)


@app.command()
def inspect(model: ModelFile) -> None:
    """Describe a saved model."""
    from fmkit.cli.inspect import run

    run(model)


@app.command()
def demo() -> None:
    """Train on 100,000 real film ratings and compare with the linear model."""
    from fmkit.cli.demo import run

    run()


def main() -> None:
    try:
        app()
    except BrokenPipeError:  # as in `fmkit predict … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (ValueError, OSError, MemoryError, ArithmeticError, ImportError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}." if named else str(error) or type(error).__name__  # type: ignore[union-attr]
        sys.exit(f"fmkit: error: {printable(message)}")
