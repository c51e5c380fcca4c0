"""From a DataFrame's columns, through Arrow, to what estimators take."""

import gc
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pyspark import TaskContext
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import MapType, StructType, TimestampType

T = TypeVar("T")
_MANY_OBJECTS = 20_000


def named(frame: DataFrame, name: str) -> Column:
    """The column of exactly that name, dots and all."""
    if name not in frame.columns:
        raise ValueError(f"The DataFrame has no column {name!r}, only {frame.columns[:40]}. Add or rename it.")
    return frame[f"`{name.replace('`', '``')}`"]


def readable(frame: DataFrame, name: str, zoned: bool = False) -> Column:
    """That column for Arrow. A vector becomes the struct that stores it.

    Unless a model had `zoned` times, a timestamp becomes the session's clock time, as it does to and from pandas.
    """
    column, kind = named(frame, name), frame.schema[name].dataType
    if isinstance(kind, MapType | StructType):
        raise ValueError(f"Column {name!r} is a {kind.typeName()}. Make a column of each of its parts, or drop it.")
    if isinstance(kind, TimestampType) and not zoned:
        column = column.cast("timestamp_ntz")
    return (F.unwrap_udt(column) if is_vector(frame, name) else column).alias(name)


def is_vector(frame: DataFrame, name: str) -> bool:
    return isinstance(frame.schema[name].dataType, VectorUDT)


def features_of(table: Any, names: list[str]) -> Any:
    """A CSR array for one vector column, else a table."""
    if len(names) > 1 or not pa.types.is_struct(table.schema.field(names[0]).type):
        return table.select(names)
    vectors = table.column(names[0]).combine_chunks()
    if vectors.null_count:
        raise ValueError(f"Column {names[0]!r} has a null. Drop its row, or give it a vector of zeros.")
    kinds, sizes, indices, values = vectors.flatten()
    lengths, dense = values.value_lengths().to_numpy(), kinds.to_numpy() == 1
    widths, starts = (
        np.unique(np.where(dense, lengths, sizes.fill_null(0).to_numpy())),
        np.append(0, np.cumsum(lengths)),
    )
    if len(widths) > 1:
        raise ValueError(f"Column {names[0]!r} has vectors of sizes {widths[:5].tolist()}. Give them all one size.")
    columns = indices.flatten().to_numpy()
    if dense.any():
        listed, columns = columns, np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
        columns[np.repeat(~dense, lengths)] = listed
    return sp.csr_array((values.flatten().to_numpy(), columns, starts), shape=(len(vectors), int(widths[0])))


def settled(value: T) -> T:
    """Spark collects garbage after each task, which takes 0.1 s among Numba's objects unless those are set aside."""
    if len(gc.get_objects()) > _MANY_OBJECTS:
        gc.collect()
        gc.freeze()
    return value


def map_batches(frame: DataFrame, work: Callable[[Iterator[Any]], Iterator[Any]], schema: Any) -> DataFrame:
    """`mapInArrow` without empty batches, and for any column names: Spark's own trips over dots."""
    names = frame.columns
    numbered = frame.toDF(*(f"c{number}" for number in range(len(names))))
    return numbered.mapInArrow(
        lambda batches: work(each.rename_columns(names) for each in batches if each.num_rows), schema
    )


def map_partitions(frame: DataFrame, work: Callable[[Any, int], Iterable[Any]]) -> Any:
    """An RDD of what `work` makes of each partition that has rows, given as one Arrow table and its number."""

    def pickled(batches: Iterable[Any]) -> Iterator[Any]:
        batches, task = list(batches), TaskContext.get()
        for result in work(pa.Table.from_batches(batches), task.partitionId()) if batches and task else ():
            yield pa.record_batch([pa.array([pickle.dumps(settled(result), 5)], pa.binary())], ["result"])

    return map_batches(frame, pickled, "result binary").rdd.map(lambda row: settled(pickle.loads(row[0])))
