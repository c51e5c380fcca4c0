"""A progress bar that appears once work has proved long, and only where someone is watching."""

import sys
import time
from types import TracebackType
from typing import Any

_PATIENCE_SECONDS = 1.0


class ProgressBar:
    """`verbose` None: a bar in a terminal or notebook; True: a line per pass anywhere; False: nothing."""

    def __init__(self, verbose: bool | None) -> None:
        self._verbose = verbose
        self._due = time.monotonic() + _PATIENCE_SECONDS if verbose is None else float("inf")
        self._bar: Any = None
        self.begin("", None)

    def begin(self, label: str, passes: int | None) -> None:
        self._label, self._total, self._done, self._note = label, passes, 0, ""

    def tick(self, fraction: float = 0.0) -> None:
        """Report how much of the current pass is done."""
        if time.monotonic() >= self._due:
            self._due = float("inf")
            self._bar = _open_bar()
        if self._bar is not None:
            self._bar.update(
                0, description=self._label, total=self._total, completed=self._done + fraction, note=self._note
            )

    def end_pass(self, record: dict[str, Any]) -> None:
        self._done += 1
        self._note = "  ".join(f"{key} {value:.4f}" for key, value in record.items() if key.endswith("loss"))
        if self._verbose:
            print(f"{self._label} {self._done}/{self._total or '?'}  {self._note}", file=sys.stderr)
        self.tick()

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.stop()


def _open_bar() -> Any:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return None
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    bar = progress.Progress("{task.description}", *columns, "{task.fields[note]}", console=console, transient=True)
    bar.add_task("", total=None, note="")
    bar.start()
    return bar
