"""The `fmkit` command: its options and its errors. The work is imported only once a command runs."""

from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fmkit import __version__
from fmkit.cli.process import reported, without_collection

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class Task(StrEnum):
    auto = "auto"
    regression = "regression"
    classification = "classification"
    ranking = "ranking"


class ExportFormat(StrEnum):
    onnx = "onnx"
    libfm = "libfm"


class ImportFormat(StrEnum):
    libfm = "libfm"
    xlearn = "xlearn"


Data = Annotated[
    list[Path],
    Argument(
        help="CSV, TSV, Parquet, libsvm or libffm files; .gz, patterns and - for standard input too.",
        show_default=False,
    ),
]
ModelFile = Annotated[Path, Argument(help="A model that `fmkit train` or `.save()` wrote.", show_default=False)]
Jobs = Annotated[int | None, Option("--n-jobs", "-j", help="Threads; all cores if not given.")]
Target = Annotated[str | None, Option(help="The column of a table that is predicted.")]
Qid = Annotated[str | None, Option(help="For ranking: the column of a table that holds the query.")]
Output = Annotated[Path | None, Option("--output", "-o", help="A CSV, TSV or Parquet file instead of standard output.")]
K = Annotated[int, Option("-k", min=1, help="The length of a list.")]
Seen = Annotated[bool | None, Option("--exclude-seen/--include-seen", help="Items that the user chose in training.")]
Separator = Annotated[str | None, Option(help="Between cells; from the first line if not given.")]
Encoding = Annotated[str, Option(help="Of text tables, such as latin-1.")]
Header = Annotated[bool, Option(help="Whether the first line names the columns.")]
Names = Annotated[
    list[str] | None, Option(metavar="[KEY=]A,B,…", help="Columns of a file, or side table, with no header.")
]
SkipRows = Annotated[int, Option(min=0, help="Lines above the header.")]
Decimal = Annotated[str | None, Option(help=". or , in numbers; the other one may then group thousands.")]
DateFormat = Annotated[str | None, Option(help="Such as %d/%m/%Y, where dates could be read in two ways.")]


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
    target: Target = None,
    qid: Qid = None,
    rank_column: Annotated[str | None, Option(help="Train a recommender of this column from a log of events.")] = None,
    user: Annotated[str | None, Option(help="A recommender's user column: user if not given, '' for none.")] = None,
    order: Annotated[str | None, Option(help="A recommender's column of times or basket numbers.")] = None,
    pair_features: Annotated[bool, Option("--pair-features", help="Learn how users choose items again.")] = False,
    weight: Annotated[str | None, Option(help="The column of a table that holds each row's weight.")] = None,
    table: Annotated[list[str] | None, Option(metavar="KEY=FILE", help="A side table, joined on its key.")] = None,
    column: Annotated[
        list[str] | None, Option(metavar="NAME=KIND", help="category, number, time, set:| or hash:N")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="A,B,…", help="Columns to leave out.")] = None,
    history: Annotated[list[str] | None, Option(metavar="KEY,MEMBER", help="SVD++ features: user,item.")] = None,
    list_separator: Annotated[str | None, Option(help="Text columns that hold it are sets, as with A|B.")] = None,
    task: Annotated[
        Task, Option(help="auto: ranking given qid; classes for text, two values or 0, 1, 2, …")
    ] = Task.auto,
    validation: Annotated[Path | None, Option(help="A file to score after each pass and to stop early on.")] = None,
    rank: Annotated[
        str | None, Option(help="Factors per feature, or per order as 16,8; 16, or 64 to recommend.")
    ] = None,
    degree: Annotated[int | None, Option(help="2 if not given; 1 is the linear model.")] = None,
    field_aware: Annotated[bool, Option("--field-aware", help="A vector for each column or libffm field.")] = False,
    solver: Annotated[str, Option(help="auto, mcmc, als, adagrad, ftrl, sgd or sgda.")] = "auto",
    loss: Annotated[
        str, Option(help="auto, squared, ordinal, logistic, probit, hinge, softmax, warp or bpr.")
    ] = "auto",
    max_iter: Annotated[int | None, Option("--max-iter", "--epochs", help="Epochs or sweeps.")] = None,
    learning_rate: Annotated[float | None, Option(help="For adagrad and sgd; set from the data if not given.")] = None,
    l2: Annotated[float | None, Option(help="The L2 penalty; set from the data if not given.")] = None,
    l1: Annotated[float | None, Option(help="The L1 penalty of ftrl, for a sparse model.")] = None,
    early_stopping: Annotated[bool, Option(help="Without it, exactly --max-iter passes run.")] = True,
    stream: Annotated[
        bool | None, Option(help="Learn from a buffer at a time; if not given, where memory is short.")
    ] = None,
    start_from: Annotated[Path | None, Option(help="Stream the rows into this model, with its settings.")] = None,
    shuffle_buffer: Annotated[int | None, Option(min=1, help="Rows that a stream shuffles together; 131,072.")] = None,
    checkpoint: Annotated[Path | None, Option(help="Where a stream keeps its progress; OUTPUT.checkpoint.")] = None,
    checkpoint_every: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="5 or more, by the model's size.")
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,…", help="All labels, if a stream's first rows lack some.")
    ] = None,
    lock_free: Annotated[bool, Option("--lock-free", help="Threads for adagrad and sgd; not repeatable.")] = False,
    n_jobs: Jobs = None,
    random_state: Annotated[int, Option("--random-state", "--seed", help="The same seed gives the same model.")] = 0,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Print a line for each pass.")] = False,
    separator: Separator = None,
    encoding: Encoding = "utf-8",
    header: Header = True,
    names: Names = None,
    skip_rows: SkipRows = 0,
    decimal: Decimal = None,
    date_format: DateFormat = None,
) -> None:
    """Train a model and save it."""
    _run("train", locals())


@app.command()
def predict(
    model: ModelFile,
    data: Data,
    output: Output = None,
    labels: Annotated[bool, Option("--labels", help="For classes: the label instead of the probabilities.")] = False,
    std: Annotated[bool, Option("--std", help="For MCMC regression: the standard deviation too.")] = False,
    append: Annotated[bool, Option("--append", help="Write a table's own columns before the predictions.")] = False,
    n_jobs: Jobs = None,
    separator: Separator = None,
    encoding: Encoding = "utf-8",
    header: Header = True,
    names: Names = None,
    skip_rows: SkipRows = 0,
    decimal: Decimal = None,
    date_format: DateFormat = None,
) -> None:
    """Predict each row: the value, the probability of the second class, or that of each of several classes."""
    _run("predict", locals())


@app.command()
def evaluate(
    model: ModelFile,
    data: Data,
    target: Target = None,
    qid: Qid = None,
    k: K = 10,
    exclude_seen: Seen = None,
    n_jobs: Jobs = None,
    separator: Separator = None,
    encoding: Encoding = "utf-8",
    header: Header = True,
    names: Names = None,
    skip_rows: SkipRows = 0,
    decimal: Decimal = None,
    date_format: DateFormat = None,
) -> None:
    """Measure a model on labelled data."""
    _run("evaluate", locals())


@app.command()
def recommend(
    model: ModelFile,
    queries: Annotated[Path | None, Argument(help="A table of user and context; all users if not given.")] = None,
    user: Annotated[list[str] | None, Option(help="A user's id, instead of a table.")] = None,
    k: K = 10,
    exclude_seen: Seen = None,
    candidates: Annotated[Path | None, Option(help="A table of the only items to list.")] = None,
    output: Output = None,
    n_jobs: Jobs = None,
    separator: Separator = None,
    encoding: Encoding = "utf-8",
    header: Header = True,
    names: Names = None,
    skip_rows: SkipRows = 0,
    decimal: Decimal = None,
    date_format: DateFormat = None,
) -> None:
    """List the best items for each query."""
    _run("recommend", locals())


@app.command()
def inspect(model: ModelFile) -> None:
    """Describe a saved model."""
    _run("inspect", locals())


@app.command()
def export(
    model: ModelFile,
    format: Annotated[ExportFormat, Option(help="ONNX comes with a feature table beside it.")] = ExportFormat.onnx,
    output: Annotated[Path | None, Option("--output", "-o", help="The model's name with the format's suffix.")] = None,
    fold_on: Annotated[Path | None, Option(help="Rows, such as the training file, for folding an MCMC fit.")] = None,
) -> None:
    """Write a model for another program."""
    _run("export", locals())


@app.command("import")
def import_model(
    file: Annotated[Path, Argument(help="A text model.", show_default=False)],
    format: Annotated[ImportFormat, Option()],
    loss: Annotated[str, Option(help="squared; for classes logistic, or probit after libFM's als.")],
    normalized: Annotated[bool | None, Option("--normalized/--no-norm", help="How xLearn trained it.")] = None,
    fields: Annotated[Path | None, Option(help="For xLearn's FFM: the libffm file that it trained on.")] = None,
    output: Annotated[Path, Option("--output", "-o", help="Where to save the model.")] = Path("model.fm"),
) -> None:
    """Read a model of libFM or xLearn."""
    _run("import_model", locals())


@app.command()
def demo() -> None:
    """Train on a raw table of 100,000 film ratings and compare with the linear model."""
    _run("demo", {})


def _run(command: str, options: dict[str, Any]) -> None:
    with without_collection():
        module = import_module(f"fmkit.cli.{command}")
    module.run(options)


def main() -> None:
    with reported("fmkit: error: "):
        app()
