"""One shared thread pool for kernels. Unlike Numba's own, it survives `fork` and concurrent callers."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import islice
from numbers import Integral
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

T = TypeVar("T")


def thread_count(n_jobs: int | None) -> int:
    """None and -1 mean all cores that the process may use (joblib's workers get a share), -2 all but one."""
    cores: int = numba.config.NUMBA_NUM_THREADS
    if n_jobs is None:
        return cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs={n_jobs!r} is not a number of threads. Use 1 or more, or None for all cores.")
    return min(int(n_jobs), max(cores, 8)) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(numba.config.NUMBA_NUM_THREADS, 8), thread_name_prefix="fmkit")


@cache
def _blas() -> tuple[Any, Any]:
    return threading.Lock(), ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For a small call between kernels. Once woken, BLAS's threads spin for 100 ms on the cores that kernels need."""
    lock, controller = _blas()
    with lock, controller.limit(limits=1, user_api="blas"):
        yield


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
    os.register_at_fork(after_in_child=_blas.cache_clear)


def run_together(work: Callable[[Any], T], parts: Sequence[Any]) -> list[T]:
    """`work(part)` for all parts at once, the first on the calling thread."""
    if len(parts) == 1:
        return [work(parts[0])]
    others = [pool().submit(work, part) for part in parts[1:]]
    try:
        first = work(parts[0])
    finally:
        wait(others)  # even on Ctrl-C: no kernel may go on writing behind the caller's back
    return [first, *(other.result() for other in others)]


def map_ahead(work: Callable[[Any], T], items: Iterable[Any], threads: int) -> Iterator[T]:
    """`map`, with the work on the next `threads` items under way on other threads."""
    if threads == 1:
        yield from map(work, items)
        return
    pending = deque[Future[T]]()
    for item in items:
        pending.append(pool().submit(work, item))
        if len(pending) > threads:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def read_ahead(items: Iterator[T], threads: int) -> Iterator[T]:
    """The items, of which the next is made on another thread while the caller works on this one."""
    if threads == 1:
        yield from items
        return

    def make(coming: Future[list[T]]) -> None:
        try:
            coming.set_result(list(islice(items, 1)))
        except BaseException as error:
            coming.set_exception(error)

    made: list[T] = []
    while True:
        coming = Future[list[T]]()
        # Not on the pool, whose threads are joined at exit: this one may wait for a pipe for ever.
        threading.Thread(target=make, args=(coming,), daemon=True).start()
        yield from made
        if not (made := coming.result()):
            return


def split(start: int, stop: int, parts: int) -> list[slice]:
    """At most `parts` slices of nearly equal length that cover [start, stop)."""
    parts = max(1, min(parts, stop - start))
    edges = [start + (stop - start) * part // parts for part in range(parts + 1)]
    return [slice(edges[part], edges[part + 1]) for part in range(parts)]


def for_slices(work: Callable[[slice], T], items: int, cost: float, threads: int) -> list[T]:
    """`work` on slices that cover `items` of about `cost` nanoseconds each; the results in order."""
    return [result for parts in rounds(items, cost, threads) for result in run_together(work, parts)]


def rounds(items: int, cost: float, threads: int) -> list[list[slice]]:
    """Cut `items` of `cost` nanoseconds each into rounds of about 50 ms, so that Ctrl-C is prompt.

    A round has a slice per thread, or fewer where waking a thread would take longer than its share.
    """
    total = items * cost
    if total < 2e5:
        return [[slice(0, items)]]
    threads = min(threads, int(total / 1e5))
    return [split(part.start, part.stop, threads) for part in split(0, items, int(total / threads / 5e7) + 1)]
