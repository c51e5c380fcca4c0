"""How kernels are compiled, and a disk cache for them that cannot go stale."""

import hashlib
import inspect
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event, types
from numba.extending import overload_method, register_jitable

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

# Without Numba's runtime there is no reference counting, which would otherwise dominate short rows.
# Of the fast-math flags only fused multiply-add is on: the others break isnan and exact parsing.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def source_hash(folder: Path) -> str:
    """Numba's own cache misses an edit to a callee in another file, so the folder is named after all of them."""
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cache_folder() -> str | None:
    """The first place that this user owns and can write. Cached kernels are code, so no one else's folder will do."""
    user = os.getuid() if hasattr(os, "getuid") else None
    name = source_hash(Path(__file__).parent)
    places: tuple[Callable[[], Path], ...] = (
        lambda: Path(numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fmkit"),
        lambda: Path(tempfile.gettempdir(), f"fmkit-{user}"),
    )
    for place in places:
        try:
            root = place()
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if user in (None, root.lstat().st_uid):
                (root / name).mkdir(exist_ok=True)
                tempfile.TemporaryFile(dir=root / name).close()
                return str(root / name)
        except (OSError, RuntimeError):
            continue
    return None


CACHE_FOLDER = _cache_folder()


def kernel(function: F) -> F:
    """Compile a function that Python calls: it releases the GIL and is cached on disk."""
    # Numba reads the setting as it decorates, so other libraries' kernels stay where they were.
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, CACHE_FOLDER
    try:
        return cast(F, numba.njit(nogil=True, cache=CACHE_FOLDER is not None, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = theirs


def inline(function: F) -> F:
    """Compile a function into the kernels that call it."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def routine(function: F) -> F:
    """Compile a function that only kernels call and that is too large to be worth inlining."""
    return cast(F, register_jitable(**_OPTIONS)(function))


_method_names: set[str] = set()


def compiled_methods(cls: C) -> C:
    """Let kernels call a NamedTuple's methods. The tuple's class picks the code at compile time, and it caches."""
    for name, member in vars(cls).items():
        if callable(member) and not name.startswith("_") and name not in _method_names:
            _method_names.add(name)
            _register_method(name, inspect.signature(member))
    return cls


def _register_method(name: str, signature: inspect.Signature) -> None:
    def choose(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name, None)

    choose.__signature__ = signature  # type: ignore[attr-defined]
    overload_method(types.BaseNamedTuple, name, strict=False, jit_options={"forceinline": True, **_OPTIONS})(choose)


class _CompileNotice(event.Listener):
    """Says once why the first run is slow. Loading from the cache raises no such event."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.said = True
            later = "later runs skip this" if CACHE_FOLDER else "set NUMBA_CACHE_DIR to a writable folder to keep them"
            logging.getLogger("fmkit").warning("fmkit: compiling kernels for this machine, a few seconds; %s.", later)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
