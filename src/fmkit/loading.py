"""Opening a saved model of any kind."""

from typing import Any

import fmkit
from fmkit.formats.files import PathLike
from fmkit.formats.model_file import damaged, read_model

_PRESETS = ("MF", "SVDpp", "PARAFAC", "PITF", "FPMC")
_ESTIMATORS = (*_PRESETS, "FMRegressor", "FMClassifier", "FMRanker", "FMRecommender")


def load(path: PathLike) -> Any:
    """The estimator that `save` wrote. The file holds no code, and damage to it is an error."""
    content = read_model(path)
    try:
        if content["estimator"] not in _ESTIMATORS:
            raise ValueError(f"it holds an unknown estimator, {content['estimator']!r}")
        return getattr(
            fmkit.presets if content["estimator"] in _PRESETS else fmkit, content["estimator"]
        )._from_content(content)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError) as error:
        raise damaged(path, error) from None
