"""One encoding for all workers: kinds, scales and a recipe from a sample, then the ids of all rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DecimalType, FractionalType
from sklearn.base import is_classifier

from fmkit.features.frames.cells import Cells, objects
from fmkit.features.frames.schema import Schema
from fmkit.features.frames.vocabulary import Vocabulary
from fmkit.features.matrix import check_matrix
from fmkit.features.scaling import Scaling
from fmkit.solvers.fitting import PATIENCE, fit
from fmkit.solvers.problem import Settings
from fmkit.solvers.start import constant_scores
from fmkit.spark.arrow import features_of, map_partitions, named, readable

_SAMPLE_ROWS, _MOST_CLASSES = 100_000, 10_000


class Roles(NamedTuple):
    """The names of the columns."""

    features: list[str]
    label: str
    weight: str | None

    def split(self, table: Any) -> tuple[Any, np.ndarray, np.ndarray | None]:
        weights = table.column(self.weight).to_numpy() if self.weight else None
        return features_of(table, self.features), table.column(self.label).to_numpy(), weights

    def select(self, frame: DataFrame) -> DataFrame:
        """The columns in use. Decimal labels and weights become plain numbers."""
        columns = {name: readable(frame, name) for name in filter(None, [*self.features, self.label, self.weight])}
        for name in filter(None, [self.label, self.weight]):
            if isinstance(kind := frame.schema[name].dataType, DecimalType):
                columns[name] = columns[name].cast("double" if kind.scale else "long").alias(name)
        return frame.select(*columns.values())


@dataclass(frozen=True)
class Survey:
    encoder: Any
    settings: Settings
    recipe: int  # the best on the sample
    classes: Any
    unit: float  # of the weights
    bias: Any
    rows: int
    mean_length: float  # of a row
    sampled: np.ndarray  # per feature of a vector, whether the sample had it

    @property
    def contenders(self) -> list[int]:
        """Rows too few to show the interactions can favour a recipe that loses to the first one on all rows."""
        return [self.recipe, 0] if self.recipe and self.rows > _SAMPLE_ROWS else [self.recipe]


def survey(frame: DataFrame, roles: Roles, estimator: Any) -> Survey:
    rows, classes = _count(frame, roles, is_classifier(estimator))

    def on_sample(table: Any, _: int) -> Iterator[Survey]:
        encoder, sample, settings, known, unit = estimator._open(*roles.split(table), None, classes)
        racing = estimator.early_stopping and (estimator.l2 is None or estimator.learning_rate is None)
        trial = replace(settings, passes=settings.passes and max(settings.passes, PATIENCE + 1))
        recipe = fit(sample, trial, True, verbose=False).recipe if racing else 0
        bias = constant_scores(sample, settings.response)
        yield Survey(
            encoder, settings, recipe, known, unit, bias, rows, sample.design.mean_length, sample.census().counts > 0
        )

    # A task that runs again may get its rows in another order, so they are sorted by their content.
    content, sample = F.xxhash64(*(named(frame, name) for name in frame.columns)), frame
    if rows > _SAMPLE_ROWS:
        # By keyword: after a fraction given by position, PySpark ignores the seed.
        sample = frame.sortWithinPartitions(content).sample(fraction=_SAMPLE_ROWS / rows, seed=1)
    (found,) = map_partitions(sample.repartition(1).sortWithinPartitions(content), on_sample).collect()
    complete = _with_all_ids if isinstance(found.encoder, Schema) else _with_all_scales
    encoder = complete(frame, roles, found)
    return replace(found, encoder=encoder, settings=replace(found.settings, structure=estimator._structure(encoder)))


def _count(frame: DataFrame, roles: Roles, classifying: bool) -> tuple[int, np.ndarray | None]:
    """The number of rows, and the classes."""
    label, usable = roles.label, F.lit(True)
    for name in filter(None, [label, roles.weight]):
        column = named(frame, name)
        fractional = isinstance(frame.schema[name].dataType, FractionalType)
        usable &= F.abs(column) < np.inf if fractional else column.isNotNull()
    if roles.weight:
        usable &= named(frame, roles.weight).cast("double") >= 0
    groups = frame.groupBy(F.when(usable, named(frame, label) if classifying else 0)).count()
    counts = dict(groups.limit(_MOST_CLASSES + 1).collect())
    if not counts:
        raise ValueError("The DataFrame has no rows. Check the filters that made it.")
    if None in counts:
        weight = f", or a weight {roles.weight!r} that is so or negative" * bool(roles.weight)
        raise ValueError(
            f"{counts[None]:,} rows have a label {label!r} that is null, NaN or infinite{weight}. Drop or fill them."
        )
    if len(counts) > _MOST_CLASSES:
        raise ValueError(f"{label!r} has over {_MOST_CLASSES:,} classes. For a quantity, use SparkFMRegressor.")
    return sum(counts.values()), np.unique(list(counts)) if classifying else None


def _with_all_ids(frame: DataFrame, roles: Roles, found: Survey) -> Schema:
    schema: Schema = found.encoder

    def count(table: Any, _: int) -> Iterator[tuple[tuple[str, str], tuple[np.ndarray, np.ndarray]]]:
        cells = schema.read(schema.source(table), 1)
        for column in schema.columns:
            for view, values, seen in column.id_views(cells.get(column.name)):
                yield (column.name, view), (values.keys(), seen.counts)

    def vocabulary(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        keys, counts = map(np.concatenate, zip(*parts, strict=True))
        keys = Vocabulary.fit(Cells("ids", keys), True, counts).keys
        return objects(sorted(keys.tolist(), key=str)) if keys.dtype == object else keys

    tasks = min(len(schema.columns), frame.sparkSession.sparkContext.defaultParallelism)
    keys = map_partitions(frame, count).groupByKey(tasks).mapValues(vocabulary).collectAsMap()

    def complete(name: str, view: str, part: Any) -> Any:
        if (name, view) not in keys:
            return part
        return replace(
            part, vocabulary=Vocabulary(keys[name, view], part.vocabulary.as_text or keys[name, view].dtype == object)
        )

    columns = [
        replace(each, parts={view: complete(each.name, view, part) for view, part in each.parts.items()})
        for each in schema.columns
    ]
    return replace(schema, columns=columns, n_rows=found.rows)


def _with_all_scales(frame: DataFrame, roles: Roles, found: Survey) -> Any:
    """A column that the sample lacks gets the largest scale that any partition asks for."""
    encoder = found.encoder
    if found.sampled.all() or found.rows <= _SAMPLE_ROWS:
        return encoder

    def scales(table: Any, _: int) -> Iterator[np.ndarray]:
        matrix = check_matrix(features_of(table, roles.features))
        scale = Scaling.fit(matrix, np.ones(matrix.height)).scale
        if len(scale) == len(found.sampled):
            yield scale * ~found.sampled

    shift, scale = encoder.scaling.columns(encoder.n_features)
    largest = map_partitions(frame, scales).fold(np.float64(0), np.maximum)
    return replace(encoder, scaling=Scaling(shift, np.maximum(largest, scale))) if largest.any() else encoder
