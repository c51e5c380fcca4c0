"""A stream's checkpoint: a model file that also says how far the stream had come."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import fmkit
from fmkit.cli.job import Job
from fmkit.formats.files import check_output, remove_scratch
from fmkit.formats.pieces import START, Mark

_FREE_TO_CHANGE = ("n_jobs", "verbose", "output", "checkpoint", "checkpoint_every", "stream")
_SHORTEST_PAUSE, _WORK_PER_SAVE = 5.0, 20


@dataclass
class Progress:
    epoch: int = 0
    mark: Mark = START
    rows: int = 0  # of the first epoch
    loss: float = 0.0  # summed over those
    scores: list[tuple[str, float]] = field(default_factory=list)  # of the best epoch so far, on the validation file
    fields: Any = None  # of a libffm stream, in their order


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
        return model, Progress(**progress | {"mark": Mark(*progress["mark"])})

    @property
    def due(self) -> bool:
        """Unless told otherwise, saving takes a twentieth of the time at most."""
        pause = max(_SHORTEST_PAUSE, _WORK_PER_SAVE * self._cost) if self._every is None else self._every
        return time.monotonic() - self._last >= pause

    def save(self, model: Any, progress: Progress) -> None:
        started, model._fit.state["stream"] = time.monotonic(), (self._command, asdict(progress))
        try:
            model.save(self.path)
        finally:
            del model._fit.state["stream"]
        self._last = time.monotonic()
        self._cost = self._last - started
