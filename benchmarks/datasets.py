"""The data of the benchmarks: public sets from a folder, and generated click logs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp
from scipy import special
from sklearn.metrics import log_loss, root_mean_squared_error

import fmkit


class MissingDataError(Exception):
    pass


@dataclass
class Split:
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    groups: np.ndarray | None = None

    @property
    def binary(self) -> bool:
        return len(np.unique(self.y_test)) == 2

    def fit(self, **settings: Any) -> Any:
        kind = fmkit.FMClassifier if self.binary else fmkit.FMRegressor
        return kind(**{"groups": self.groups, "random_state": 0, "verbose": False} | settings).fit(self.X, self.y)

    def error(self, predicted: np.ndarray) -> float:
        """Log loss or RMSE on the test part."""
        return (log_loss if self.binary else root_mean_squared_error)(self.y_test, predicted)

    def judge(self, model: Any) -> float:
        return self.error(model.predict_proba(self.X_test)[:, 1] if self.binary else model.predict(self.X_test))


def one_hot(ids: np.ndarray, sizes: Any, values: np.ndarray | None = None) -> sp.csr_array:
    columns = (ids + np.cumsum([0, *sizes[:-1]])).astype(np.int32).ravel()
    values = np.ones(ids.size, np.float32) if values is None else values.ravel()
    starts = np.arange(len(ids) + 1, dtype=np.int32) * len(sizes)
    return sp.csr_array((values, columns, starts), shape=(len(ids), sum(sizes)))


def click_log(rows: int, fields: int, real: bool = False) -> tuple[sp.csr_array, np.ndarray]:
    """Fields of 10 to 300,000 Zipf-distributed ids, and labels from a random FM of rank 3."""
    rng, sizes = np.random.default_rng(fields), np.geomspace(300_000, 10, fields).astype(int)
    ids = np.column_stack([rng.permutation(size)[(size ** rng.random(rows)).astype(int) - 1] for size in sizes])
    X = one_hot(ids, sizes, rng.integers(1, 200, ids.shape).astype(np.float32) / 128 if real else None)
    w, V = rng.normal(0, fields**-0.5, X.shape[1]), rng.normal(0, fields**-0.5, (X.shape[1], 3))
    scores = X @ w + ((X @ V) ** 2 - X**2 @ V**2).sum(axis=1) / 2
    return X, (rng.random(rows) < special.expit(scores - 1)).astype(np.int8)


def holding_out(X: sp.csr_array, y: np.ndarray, rows: int | None = None) -> Split:
    """The last tenth is the test part. Every row has one entry per field, and each field is a group."""
    cut, groups = len(y) * 9 // 10, np.zeros(X.shape[1], int)
    groups[X.indices] = np.arange(X.nnz) % (X.nnz // len(y))
    return Split(X[: rows or cut], y[: rows or cut], X[cut:], y[cut:], np.maximum.accumulate(groups))


@dataclass
class Data:
    folder: Path | None
    clicks_file: Path | None
    scratch: Path

    def path(self, name: str) -> Path:
        if self.folder is None or not (self.folder / name).exists():
            raise MissingDataError(f"--data has no {name}")
        return self.folder / name

    def tables(self, name: str) -> tuple[pl.DataFrame, pl.DataFrame]:
        return pl.read_parquet(self.path(f"{name}/train.parquet")), pl.read_parquet(self.path(f"{name}/test.parquet"))

    def clicks_path(self) -> Path:
        """A copy in the scratch folder, since xLearn leaves files beside its input."""
        path = self.scratch / "clicks.libsvm"
        if not path.exists():
            if self.clicks_file:
                path.write_bytes(self.clicks_file.read_bytes())
            else:
                fmkit.write_libsvm(path, *click_log(1_000_000, 39))
        return path

    def clicks(self, rows: int | None = None) -> Split:
        return holding_out(*fmkit.read_libsvm(self.clicks_path()), rows)

    def a9a(self) -> Split:
        X, y = fmkit.read_libsvm(self.path("a9a/a9a"))
        return Split(X, y, *fmkit.read_libsvm(self.path("a9a/a9a.t"), X.shape[1]))

    def frappe(self) -> Split:
        train, test = (fmkit.read_libsvm(self.path(f"frappe/{part}.libfm"), 5382) for part in ("train", "test"))
        groups = np.zeros(5382, int)
        for X, _ in (train, test):
            groups[X.indices] = np.arange(X.nnz) % 10
        return Split(train.X, train.y > 0, test.X, test.y > 0, groups)

    def ml1m(self, histories: bool = False) -> Split:
        """User and item ids; with `histories`, as blocks that also hold what each rated or was rated by."""
        train, test = self.tables("ml-1m")
        both, cut = pl.concat([train, test]), len(train)
        ids = both.select(pl.col("user", "item").rank("dense") - 1).to_numpy().astype(int)
        sizes, y = ids.max(axis=0) + 1, both["rating"].to_numpy().astype(float)
        if not histories:
            X = one_hot(ids, sizes)
            return Split(X[:cut], y[:cut], X[cut:], y[cut:], np.repeat([0, 1], sizes))
        rated = sp.csr_array((np.ones(cut), tuple(ids[:cut].T)), shape=sizes)
        blocks = [
            sp.hstack([sp.eye_array(side.shape[0]), side / np.sqrt(side.sum(axis=1).clip(1))[:, None]], format="csr")
            for side in (rated, rated.T)
        ]
        X = fmkit.Relational(None, zip(blocks, ids.T, strict=True))
        return Split(X[:cut], y[:cut], X[cut:], y[cut:], np.repeat(range(4), [*sizes, *sizes[::-1]]))

    def frames(self, name: str, target: str) -> Split:
        train, test = self.tables(name)
        return Split(train.drop(target), train[target].to_numpy(), test.drop(target), test[target].to_numpy())

    def ml100k(self) -> tuple[Split, dict[str, pl.DataFrame]]:
        """Fold u1 with each rating's day, and the user and item tables."""

        def read(name: str, *columns: str) -> pl.DataFrame:
            options = {"separator": "|" if name.startswith("u.") else "\t", "encoding": "latin1", "quote_char": None}
            path = self.path(f"ml-100k/{name}")
            return pl.read_csv(path, has_header=False, new_columns=columns, infer_schema_length=None, **options)

        train, test = (read(name, "user", "item", "rating", "time") for name in ("u1.base", "u1.test"))
        X, X_test = (each.select("user", "item", day=pl.from_epoch("time").dt.date()) for each in (train, test))
        items = read("u.item", "item", "title", "released", "video", "url", *(f"genre{n}" for n in range(19)))
        items = items.drop("title", "video", "url").with_columns(pl.col("released").str.to_date("%d-%b-%Y"))
        tables = {"user": read("u.user", "user", "age", "sex", "job", "zip"), "item": items}
        return Split(X, train["rating"].to_numpy(), X_test, test["rating"].to_numpy()), tables
