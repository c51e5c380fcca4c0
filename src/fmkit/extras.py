"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, from fmkit's extra {extra!r}. In fmkit's folder, run: pip install '.[{extra}]'"
        ) from None
