"""`fmkit train --stream`: one buffer of rows after another, each shuffled, while the next is read."""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

import fmkit
from fmkit.cli.checkpoint import Checkpoint, Progress
from fmkit.cli.data import Data, Reading
from fmkit.cli.evaluate import measure
from fmkit.cli.job import Job
from fmkit.estimators.targets import check_numbers
from fmkit.features.memory import memory_limit
from fmkit.formats.files import is_gzip, shown
from fmkit.formats.pieces import BUFFER_ROWS, START, ChangedFileError, buffers
from fmkit.formats.tables import file_type, open_parquet
from fmkit.kernels.threads import read_ahead
from fmkit.solvers.loop import DivergenceError
from fmkit.solvers.progress import ProgressBar

FOR_STREAMS = ("shuffle_buffer", "checkpoint", "checkpoint_every", "classes")
_OF_THE_MODEL = (
    "rank", "degree", "field_aware", "learning_rate", "l1", "l2", "column", "ignore", "history", "list_separator",
    "classes", "rank_column", "qid",
)  # fmt: skip
# The memory that training on a whole file takes: per byte of text, per cell of Parquet; and what gzip saves.
_PER_LIBSVM_BYTE, _PER_CSV_BYTE, _PER_CELL, _GZIP_RATIO = 4, 12, 40, 5


def reason_to_stream(job: Job) -> str | None:
    for path in (path for path in job.paths if not path.is_file() and not path.is_dir()):
        return f"the size of {shown(path)} is not known"

    def needs(path: Path) -> int:
        if file_type(path) == ".parquet":
            table, rows = open_parquet(path)
            return _PER_CELL * rows * len(table.collect_schema())
        return (
            path.stat().st_size * _GZIP_RATIO ** is_gzip(path) * (_PER_CSV_BYTE if job.is_table else _PER_LIBSVM_BYTE)
        )

    return "the data is too large for memory" if sum(map(needs, job.paths)) > memory_limit() else None


class Stream:
    def __init__(self, job: Job) -> None:
        self.job, self.options, self.checkpoint = job, job.options, Checkpoint(job)
        self.epochs = 1 if job.recommending else job.options["max_iter"] or 1
        if self.epochs > 1 and not all(path.is_file() for path in job.paths):
            raise ValueError("A pipe can be read only once. Leave out --epochs, or give files.")
        self.model: Any = None
        self.progress, self.tables = Progress(), job.tables or None
        if resumed := self.checkpoint.load():
            self.model, self.progress = resumed
            print(f"fmkit: going on from {self.checkpoint.path}.", file=sys.stderr)
        elif job.options["start_from"]:
            job.refuse(_OF_THE_MODEL, "does not go with --start-from, whose model has its own settings")
            self.model = fmkit.load(job.options["start_from"])
            asked = {name: job.options[name] for name in ("solver", "loss") if job.options[name] != "auto"}
            _check_streamable(self.model.set_params(**asked))
        if self.model is not None:
            self.model.set_params(n_jobs=job.options["n_jobs"], verbose=False)
            job.weight = job.weight or self.model._fit.state.get("weight_column")

    def run(self) -> tuple[Any, list[tuple[str, Any]]]:
        """The saved model, and lines for the report."""
        started, progress, output = time.perf_counter(), self.progress, self.options["output"]
        with ProgressBar(self.options["verbose"] or None) as bar:
            while progress.epoch < self.epochs:
                bar.begin(f"epoch {progress.epoch + 1}, buffer", None)
                self._epoch(bar)
                progress.epoch, progress.mark = progress.epoch + 1, START
                if self.options["validation"] and not self._keep_if_best():
                    self.model = fmkit.load(output)
                    break
        if not self.options["validation"]:
            self.model.save(output)
        self.checkpoint.path.unlink(missing_ok=True)
        results: list[tuple[str, Any]] = [
            ("streamed", f"{progress.rows:,} rows in {time.perf_counter() - started:.1f} s")
        ]
        if not hasattr(self.model, "recommend"):
            loss, name = progress.loss / progress.rows, self.model._model.response.loss
            name, loss = ("rmse", loss**0.5) if name == "squared" else (name.replace("logistic", "log") + "_loss", loss)
            results.append((f"progressive {name}", loss))
        return self.model, results + [(f"validation {name}", value) for name, value in progress.scores]

    def _epoch(self, bar: ProgressBar) -> None:
        progress, checkpoint = self.progress, self.checkpoint
        try:
            for data in self._read():
                with data.naming_lines():
                    self._learn(data)
                record, progress.mark = self.model.history_[-1], data.places.pieces[-1].end
                if progress.epoch == 0:
                    progress.rows += data.X.shape[0]
                    progress.loss += data.X.shape[0] * record["train_loss"]
                bar.end_pass(record)
                if checkpoint.due:
                    checkpoint.save(self.model, progress)
        except ChangedFileError as error:
            raise ValueError(f"{error} Restore it, or delete {checkpoint.path} to start again.") from None
        except ValueError as error:
            if isinstance(error, DivergenceError) or progress.rows == 0:
                raise
            checkpoint.save(self.model, progress)  # bad rows are refused before they change the model
            raise ValueError(f"{error} Once the file is fixed, the command goes on from {checkpoint.path}.") from None

    def _read(self) -> Iterator[Data]:
        """The first buffer decides how the others are typed."""
        job, rows = self.job, self.options["shuffle_buffer"] or BUFFER_ROWS
        reading = self._later_reading() if self.options["start_from"] else job.reading()
        runs = buffers(job.paths, reading.pieces, rows, self.progress.mark)
        if self.model is None:
            yield reading.join(next(runs))
        yield from read_ahead(map(self._later_reading().join, runs), job.reader.threads)

    def _later_reading(self) -> Reading:
        if not hasattr(self.model, "columns_"):
            return self.job.reader.sparse(None, True)
        more = [*filter(None, [self.job.weight, getattr(self.model, "order", None)])]
        return self.job.reader.for_model(self.model, True, self.options["target"], more=more)

    def _learn(self, data: Data) -> None:
        model, X, y, classes = self.model, data.X, data.y, None
        if model is None:
            data = data if self.options["field_aware"] else replace(data, fields=None)
            model, y = self.job.estimator(data).set_params(verbose=False), self.options["target"] or y
            _check_streamable(model)
            classes = None if self.job.recommending else self._classes(model, data)
            self.progress.fields = None if data.fields is None else np.unique(data.fields)
        elif sp.issparse(X):
            width = model._widen(X.shape[1], self._fields(data) if model.field_aware else None)
            X.resize(X.shape[0], width)
        if hasattr(model, "recommend"):
            model.partial_fit(X, self.job.weights(data), tables=self.tables)
        else:
            model._learn(X, y, self.job.weights(data), self.tables, classes, self.progress.epoch, undo=False)
        self.model, self.tables, model._fit.state["weight_column"] = model, None, self.job.weight

    def _classes(self, model: Any, data: Data) -> np.ndarray | None:
        y, listed = np.asarray(data.y), self.options["classes"]
        if listed:
            names = np.array(listed.split(","), object)
            if y.dtype == bool:
                return np.array([False, True])
            return np.unique(
                names if y.dtype.kind in "OU" else check_numbers(names, len(names), "--classes").astype(y.dtype)
            )
        if len(np.unique(y)) == 1 and (is_classifier(model) or self.options["task"] == "auto"):
            raise ValueError(
                f"The first {len(y):,} rows all have the target {y[:1].tolist()[0]!r}. A stream learns in the file's "
                "order, so shuffle a sorted file. Otherwise pass --classes, or --task regression."
            )
        return None

    def _fields(self, data: Data) -> np.ndarray:
        """Each index's field, numbered as in the first buffer."""
        known = (
            np.arange(self.model._model.parameters.structure.n_fields)
            if self.progress.fields is None
            else self.progress.fields
        )
        fields = np.zeros(data.X.shape[1], int) if data.fields is None else data.fields
        strange = ~np.isin(fields[data.X.indices], known)
        if strange.any():
            row = int(data.X.indptr.searchsorted(strange.argmax(), "right")) - 1
            raise ValueError(f"{data.places(row)}: a field that the first rows lack. Put a line that has it first.")
        return known.searchsorted(fields).clip(max=len(known) - 1)

    def _keep_if_best(self) -> bool:
        held_out = self.job.reader.for_model(self.model, True, self.options["target"]).whole(self.options["validation"])
        scores, best = measure(self.model, held_out), self.progress.scores
        sign = 1 if scores[0][0] in ("rmse", "log_loss") else -1
        if best and self.options["early_stopping"] and sign * scores[0][1] >= sign * best[0][1]:
            return False
        self.model.save(self.options["output"])
        self.progress.scores = scores
        return True


def _check_streamable(model: Any) -> None:
    if isinstance(model, fmkit.FMRanker):
        raise ValueError(
            "A ranker needs its query groups whole. Pass --no-stream, or --task for another kind of model."
        )
    if not hasattr(model, "partial_fit"):
        raise ValueError(
            f"--solver {model.solver} with --loss {model.loss} needs all rows at once. A stream takes adagrad, sgd "
            "or ftrl. Use one of those, or pass --no-stream."
        )
