"""Running two sides in turn and reporting the ratio of their medians."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

FMKIT = Path(sys.executable).with_name("fmkit")
HEADER = "| work | peer | fmkit s | peer s | ratio | fmkit's result | peer's result |\n|" + "---|" * 7
CASES: list[tuple[tuple[str, str], Callable[..., None]]] = []


class Run(NamedTuple):
    seconds: float
    result: float | None = None


def case(function: Callable[..., None]) -> Callable[..., None]:
    CASES.append(((function.__module__.split(".")[-1], function.__name__), function))
    return function


def timed(work: Callable[[], Any], judge: Callable[[Any], float] | None = None, per: int = 1) -> Run:
    """The time of `work` divided by `per`, and what `judge` makes of its value afterwards."""
    os.sync()  # so that no side waits for the files that the other has written
    started = time.perf_counter()
    value = work()
    return Run((time.perf_counter() - started) / per, judge(value) if judge else None)


def per_call(work: Callable[[], Any], calls: int = 2000) -> Run:
    return timed(lambda: [work() for _ in range(calls)], per=calls)


def per_pass(fit: Callable[[int], Any], passes: int, judge: Callable[[Any], float] | None = None) -> Run:
    """The time that each pass after the first adds to a fit.

    A fit that follows the peer's pays for fresh pages of memory, so the shorter of two single passes is subtracted.
    """
    before, whole, after = timed(lambda: fit(1)), timed(lambda: fit(passes), judge), timed(lambda: fit(1))
    return Run((whole.seconds - min(before.seconds, after.seconds)) / (passes - 1), whole.result)


@dataclass
class Bench:
    repeats: int

    def compare(self, work: str, peer: str, ours: Callable[[], Run], theirs: Callable[[], Run]) -> None:
        ours()  # compiles, or loads the compiled kernels
        if peer.startswith("fmkit"):
            theirs()
        mine, other = (_medians(runs) for runs in zip(*[(ours(), theirs()) for _ in range(self.repeats)], strict=True))
        times = f"{mine.seconds:.3g} | {other.seconds:.3g} | **{other.seconds / mine.seconds:.1f}×**"
        print(f"| {work} | {peer} | {times} | {_show(mine.result)} | {_show(other.result)} |", flush=True)

    def report(self, work: str, ours: Callable[[], Run]) -> None:
        """For a figure that has no peer: one run, so its time includes loading any kernels."""
        mine = ours()
        print(
            f"| {work} | | {f'{mine.seconds:.3g}' if mine.seconds else ''} | | | {_show(mine.result)} | |", flush=True
        )


def _medians(runs: Any) -> Run:
    return Run(*(None if values[0] is None else median(values) for values in zip(*runs, strict=True)))


def _show(result: float | None) -> str:
    return "" if result is None else f"{result:.4f}"
