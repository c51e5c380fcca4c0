"""A stream's checkpoint: a model file that also says how far the stream had come."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import fmkit
from fmkit.cli.job import Job
from fmkit.formats.files import check_output, remove_scratch
from fmkit.formats.pieces import START, Mark, fingerprint

_FREE_TO_CHANGE = ("n_jobs", "verbose", "output", "checkpoint", "checkpoint_every", "stream", "decimal", "date_format")
_SHORTEST_PAUSE, _WORK_PER_SAVE = 5.0, 20


@dataclass
class Progress:
    epoch: int = 0
    mark: Mark = START
    rows: int = 0  # of the first epoch
    loss: float = 0.0  # summed over those
    scores: list[tuple[str, float]] = field(default_factory=list)  # of the best epoch so far, on the validation file
    fields: Any = None  # of a libffm stream, in their order
    finished: list[int] = field(default_factory=list)  # the fingerprints of the files that have been read to their end
    dates: dict[str, str] = field(default_factory=dict)  # the spelling of each column of dates


class Checkpoint:
    def __init__(self, job: Job) -> None:
        options = job.options
        self.path: Path = options["checkpoint"] or Path(f"{options['output']}.checkpoint")
        check_output(self.path, *job.inputs, options["start_from"])
        if self.path.resolve() == options["output"].resolve():
            raise ValueError("--checkpoint is deleted at the end, so it needs another name than --output.")
        self._command = {name: str(value) for name, value in options.items() if name not in _FREE_TO_CHANGE}
        self._command["data"] = "\n".join(map(str, job.paths))
        self._every, self._cost, self._last = options["checkpoint_every"], 0.0, time.monotonic()
        self._paths, self._dates = job.paths, job.reader.form.spellings
        remove_scratch(self.path)
        remove_scratch(options["output"])

    def load(self) -> tuple[Any, Progress] | None:
        if not self.path.exists():
            return None
        model = fmkit.load(self.path)
        command, progress = model._fit.state.pop("stream", ({}, {}))
        for name in (name for name, value in self._command.items() if command.get(name) != value):
            differing = "files" if name == "data" else f"--{name.replace('_', '-')}"
            raise ValueError(f"{self.path} is from a run with other {differing}. Repeat its command, or delete it.")
        for path, known in zip(self._paths, progress["finished"], strict=False):
            if known != _fingerprint(path):
                raise ValueError(
                    f"{path} has changed since it was read. Restore it, or delete {self.path} to start again."
                )
        self._dates |= progress["dates"]
        return model, Progress(**progress | {"mark": Mark(*progress["mark"])})

    @property
    def due(self) -> bool:
        """Unless told otherwise, saving takes a twentieth of the time at most."""
        pause = max(_SHORTEST_PAUSE, _WORK_PER_SAVE * self._cost) if self._every is None else self._every
        return time.monotonic() - self._last >= pause

    def save(self, model: Any, progress: Progress) -> None:
        done = self._paths if progress.epoch else self._paths[: progress.mark.file]
        progress.finished += map(_fingerprint, done[len(progress.finished) :])
        progress.dates = self._dates.copy()
        started, model._fit.state["stream"] = time.monotonic(), (self._command, asdict(progress))
        try:
            model.save(self.path)
        finally:
            del model._fit.state["stream"]
        self._last = time.monotonic()
        self._cost = self._last - started


def _fingerprint(path: Path) -> int:
    return fingerprint(path) if path.is_file() else 0
