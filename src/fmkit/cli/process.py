"""How a command starts and ends."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fmkit.cli.display import printable


@contextmanager
def without_collection() -> Iterator[None]:
    """For imports, whose objects would be searched for garbage as they load and at exit: a quarter of a short run."""
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def reported(prefix: str) -> Iterator[None]:
    """A fault in the input becomes one line on standard error and a status of 1."""
    try:
        yield
    except BrokenPipeError:  # as in `fmkit predict … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except (ValueError, OSError, MemoryError, ArithmeticError, ImportError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}." if named else str(error) or type(error).__name__  # type: ignore[union-attr]
        sys.exit(prefix + printable(message))
