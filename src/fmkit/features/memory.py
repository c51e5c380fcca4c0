"""Refusing work that cannot fit in memory, before any of it is allocated."""

import contextlib
import os
from functools import cache
from pathlib import Path


@cache
def memory_limit() -> float:
    """The machine's memory in bytes, or the container's share where that is less."""
    limit = float("inf")
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            limit = min(limit, int(Path("/sys/fs/cgroup", name).read_text()))
    return limit


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > memory_limit():
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, but there are only {memory_limit() / 1e9:,.1f} GB. {remedy}"
        )
