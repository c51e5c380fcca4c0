"""Factorization Machines for regression, classification and ranking."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names are imported on first use, so that `fmkit --help` does not wait for Numba and scikit-learn.
_HOMES = {
    "FMClassifier": "estimators.classifier",
    "FMRanker": "estimators.ranker",
    "FMRecommender": "recommend.recommender",
    "FMRegressor": "estimators.regressor",
    "FrameEncoder": "estimators.encoder",
    "Relational": "features.relational",
    "export_libfm": "exchange",
    "export_onnx": "exchange",
    "import_libfm": "exchange",
    "import_xlearn": "exchange",
    "load": "loading",
    "read_libsvm": "formats.libsvm",
    "write_libsvm": "formats.libsvm",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("metrics", "plots", "presets", "spark", "splits"):
        return import_module(f"fmkit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fmkit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"fmkit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
