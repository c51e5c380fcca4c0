"""Training and scoring on Spark DataFrames. This is the only importer of pyspark."""

from fmkit.extras import require

for _module in ("pyspark", "pyarrow", "pandas"):
    require(_module, "pyspark")

from fmkit.spark.estimators import SparkFMClassifier, SparkFMRegressor  # noqa: E402
from fmkit.spark.model import SparkFMModel  # noqa: E402

__all__ = ["SparkFMClassifier", "SparkFMModel", "SparkFMRegressor"]
