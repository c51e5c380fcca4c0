"""Any fmkit model as a Spark ML transformer."""

import tempfile
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param.shared import HasFeaturesCol, HasPredictionCol, HasProbabilityCol, HasRawPredictionCol
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, LongType, StringType, StructField, StructType

import fmkit
from fmkit.estimators.saving import Fitted
from fmkit.spark.arrow import features_of, map_batches, readable

_CHUNK_BYTES = 1 << 24


class OutputColumns(HasPredictionCol, HasProbabilityCol, HasRawPredictionCol):
    """An empty name leaves that column out."""

    def setPredictionCol(self, value: str) -> Any:
        return self._set(predictionCol=value)

    def setProbabilityCol(self, value: str) -> Any:
        return self._set(probabilityCol=value)

    def setRawPredictionCol(self, value: str) -> Any:
        return self._set(rawPredictionCol=value)


class SparkFMModel(Model, OutputColumns, HasFeaturesCol, MLReadable, MLWritable):
    """`transform` adds `prediction`, and for classes `probability` and `rawPrediction`, as Spark's own models do.

    A model of a frame finds its columns by name, and a model of an array reads the vector column `featuresCol`.
    """

    def __init__(self, model: Any, **columns: str) -> None:
        super().__init__()
        if not (isinstance(model, Fitted) and model._model):
            raise TypeError(f"SparkFMModel takes a fitted model, not {model!r}. For a file, pass fmkit.load(path).")
        self._local = model
        self._set(**columns)

    def local(self) -> Any:
        """The ordinary fmkit estimator."""
        return self._local

    def _inputs(self, frame: DataFrame, with_item: bool = True) -> list[str]:
        model = self._local
        if hasattr(model, "recommend"):
            engine = model._engine
            has_context = (set(engine.schema.names) - {engine.user}) & set(frame.columns) or not engine.user
            names = [each.name for each in engine.schema.columns if each.parts] if has_context else [engine.user]
            return names + [engine.catalogue.name] * with_item
        if hasattr(model, "columns_"):
            return [column.name for column in model._schema.columns if column.parts]
        return [self.getFeaturesCol()]

    def _readable(self, frame: DataFrame, names: list[str]) -> list[Column]:
        schema = getattr(getattr(self._local, "_engine", None), "schema", None) or self._local._encoder
        zoned = {column.name for column in getattr(schema, "columns", ()) if column.zoned}
        return [readable(frame, name, name in zoned) for name in names]

    def _broadcast(self, frame: DataFrame) -> Any:
        return frame.sparkSession.sparkContext.broadcast(copy(self._local).set_params(n_jobs=1))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        names, sent, classes = self._inputs(dataset), self._broadcast(dataset), getattr(self._local, "classes_", None)
        added = [self.getPredictionCol(), self.getRawPredictionCol(), self.getProbabilityCol()]
        added = added[: 1 + (classes is not None) + hasattr(self._local, "predict_proba")]
        for name in (name for name in dataset.columns if name.lower() in map(str.lower, added)):
            raise ValueError(f"The DataFrame has a column {name!r} already. Rename it, or name other output columns.")

        def score(rows: pa.Array) -> pa.Array:
            values = (
                _scores(sent.value, features_of(pa.Table.from_struct_array(rows), names))
                if len(rows)
                else np.zeros((0, 1))
            )
            return pa.ListArray.from_arrays(
                np.arange(0, values.size + 1, values.shape[1], dtype=np.int32), values.ravel()
            )

        scores = F.arrow_udf(score, "array<double>")(F.struct(*self._readable(dataset, names)))
        values = F.col(self.uid)
        columns = [values[0]]
        if classes is not None:
            exact = classes.dtype.kind in "OU" or np.abs(classes.astype(float)).max() >= 2**53
            labels = F.array(*map(F.lit, (classes if exact else classes.astype(float)).tolist()))
            vectors = (array_to_vector(F.slice(values, first, len(classes))) for first in (2, 2 + len(classes)))
            columns = [labels[values[0].cast("int")], *vectors]
        wanted = {name: column for name, column in zip(added, columns, strict=False) if name}
        return dataset.withColumn(self.uid, scores).withColumns(wanted).drop(self.uid)

    def recommend(self, queries: DataFrame, k: int = 10, exclude_seen: bool | None = None) -> DataFrame:
        """For a recommender: each query's user and context, with the ranked column, `score` and `rank`."""
        if not hasattr(self._local, "recommend"):
            raise ValueError("Only a recommender gives lists. Use transform for this model.")
        names, sent, item = self._inputs(queries, False), self._broadcast(queries), self._local._engine.catalogue.name
        asked, as_text = queries.select(*self._readable(queries, names)), self._local.items_.dtype == object
        added = [item, *(name + "_" * (name in (*names, item)) for name in ("score", "rank"))]
        types = StringType() if as_text else LongType(), DoubleType(), LongType()

        def lists(batches: Iterable[Any]) -> Iterator[Any]:
            for batch in batches:
                table = pa.Table.from_batches([batch])
                bare = names == [sent.value._engine.user]
                found = sent.value.recommend(table.column(0) if bare else table, k, exclude_seen)
                query, *_, items, scores, ranks = nw.from_native(found).iter_columns()
                items = pa.array([str(each) for each in items.to_list()], pa.string()) if as_text else items.to_numpy()
                columns = [*batch.take(query.to_numpy()).columns, items, scores.to_numpy(), ranks.to_numpy()]
                yield pa.record_batch(columns, [*names, *added])

        return map_batches(asked, lists, StructType([*asked.schema, *map(StructField, added, types)]))

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader()


def _scores(model: Any, X: Any) -> np.ndarray:
    """Rows × (the prediction); for classes, × (the class's number, then each one's score and any probability)."""
    if not hasattr(model, "classes_"):
        return model.predict(X)[:, None]
    scores = model._class_scores(X)
    return np.column_stack(
        [scores.argmax(axis=1), scores, *([model.predict_proba(X)] if hasattr(model, "predict_proba") else [])]
    )


class _Writer(MLWriter):
    """The model file goes into Parquet in chunks, which works on any file system that Spark has."""

    def __init__(self, model: SparkFMModel) -> None:
        super().__init__()
        self.model = model

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self.model, path, self.sparkSession)
        with tempfile.TemporaryDirectory() as folder:
            self.model.local().save(Path(folder, "model.fm"))
            data = Path(folder, "model.fm").read_bytes()
        chunks = [(start, data[start : start + _CHUNK_BYTES]) for start in range(0, len(data), _CHUNK_BYTES)]
        self.sparkSession.createDataFrame(chunks, "start long, data binary").write.parquet(f"{path}/data")


class _Reader(MLReader):
    def load(self, path: str) -> SparkFMModel:
        chunks = sorted(self.sparkSession.read.parquet(f"{path}/data").collect())
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.fm").write_bytes(b"".join(chunk.data for chunk in chunks))
            model = SparkFMModel(fmkit.load(Path(folder, "model.fm")))
        metadata = DefaultParamsReader.loadMetadata(path, self.sparkSession)
        DefaultParamsReader.getAndSetParams(model._resetUid(metadata["uid"]), metadata)
        return model
