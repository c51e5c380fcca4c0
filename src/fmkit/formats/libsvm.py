"""Reading and writing libsvm and libffm text. Indices are taken as they stand, never shifted."""

import codecs
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fmkit.features.matrix import all_values, check_matrix
from fmkit.formats.files import PathLike, open_input, open_output, shown
from fmkit.formats.pieces import BLOCK_BYTES, START, Mark, Piece, Places, after
from fmkit.kernels import libsvm
from fmkit.kernels.threads import map_ahead, split, thread_count

_PROBLEMS = {
    libsvm.BAD_ENTRY: "is not an entry. Write index:value or field:index:value, with whole numbers from 0",
    libsvm.BAD_VALUE: "has no finite number as its value. Use a decimal point, and leave missing values out",
    libsvm.LARGE_INDEX: f"has an index above {libsvm.MAX_FEATURES - 1:,}. Number the features from 0, without gaps",
}


@dataclass(frozen=True)
class LibsvmData:
    """A file's content. Unpacks as `X, y`."""

    X: Any  # a CSR array; float32 if that loses nothing, else float64
    y: np.ndarray | None  # numbers, or text if no label is a number; None if the lines have no labels
    qid: np.ndarray | None
    fields: np.ndarray | None  # of a libffm file: each column's field

    def __iter__(self) -> Iterator[Any]:
        return iter((self.X, self.y))


class _Block(NamedTuple):
    labels: np.ndarray
    texts: list[str]  # the labels that are not numbers; "" where there is none
    lines: np.ndarray
    qid: np.ndarray
    lengths: np.ndarray
    features: np.ndarray
    fields: np.ndarray | None
    values: np.ndarray  # a broadcast view if all are 1
    line_count: int
    fault: str | None  # on the line after `line_count`


def read_libsvm(path: PathLike, n_features: int | None = None, *, n_jobs: int | None = None) -> LibsvmData:
    """Read a libsvm or libffm file, or a .gz of one.

    `n_features` fixes the width, as for a test file: larger indices, which a model has never seen, are dropped.
    """
    if n_features is not None and not 0 <= n_features <= libsvm.MAX_FEATURES:
        raise ValueError(f"n_features={n_features} must lie between 0 and {libsvm.MAX_FEATURES:,}.")
    return join_libsvm(list(libsvm_pieces(path, START, BLOCK_BYTES, n_features, thread_count(n_jobs))), n_features)


def _read_lines(path: PathLike, size: int) -> Iterator[bytes]:
    """Blocks of whole lines, each ending in a newline. There is at least one."""
    with open_input(path) as stream:
        text = stream.read(size).removeprefix(codecs.BOM_UTF8) or b"\n"
        if b"\0" in text[:100]:
            raise ValueError(f"{shown(path)}, line 1: this is UTF-16 or binary data. Save it as plain UTF-8 text.")
        while text:
            text += stream.readline()
            yield text if text.endswith(b"\n") else text + b"\n"
            text = stream.read(size)


def libsvm_pieces(path: PathLike, start: Mark, size: int, n_features: int | None, threads: int) -> Iterator[Piece]:
    scratch, line, width = threading.local(), start.line, -1 if n_features is None else int(n_features)
    texts = after(start, path, _read_lines(path, size), bytes)
    for block, length, end in map_ahead(
        lambda each: (_parse(each[0], width, scratch), len(each[0]), each[1]), texts, threads
    ):
        if block.fault:
            raise ValueError(f"{shown(path)}, line {line + block.line_count}: {block.fault}.")
        yield Piece(path, block, block.lines + line, length, end._replace(line=line + block.line_count))
        line += block.line_count


def _parse(text: bytes, width: int, scratch: threading.local) -> _Block:
    # A row takes at least two bytes and an entry four. Reusing the space spares a page fault per 4 KB.
    if len(text) > getattr(scratch, "size", 0):
        scratch.size = len(text) * 5 // 4
        rows, entries = scratch.size // 2 + 1, scratch.size // 4 + 1
        per_entry = np.empty(entries, np.int32), np.empty(entries, np.int32), np.empty(entries)
        scratch.space = libsvm.Parsed(np.empty(rows), np.empty((rows, 5), np.int64), *per_entry)
    out = scratch.space
    status, rows, entries, line_count, at = libsvm.parse_libsvm(np.frombuffer(text, np.uint8), width, out)
    token = re.split(rb"\s", text[at : at + 60])[0].decode(errors="replace")
    labels, places, fields, values = out.labels[:rows], out.places[:rows], out.fields[:entries], out.values[:entries]
    if (values == 1).all():
        values = np.broadcast_to(np.float32(1), entries)
    else:
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        values = narrow if (narrow == values).all() else values.copy()
    return _Block(
        labels.copy(),
        [text[start:stop].decode(errors="replace") for start, stop in places[np.isnan(labels), 1:3].tolist()],
        places[:, 0].copy(),
        places[:, 3].copy(),
        np.diff(places[:, 4], append=entries),
        out.features[:entries].copy(),
        fields.copy() if fields.max(initial=libsvm.NO_FIELD) >= 0 else None,
        values,
        line_count,
        f"{token!r} {_PROBLEMS[status]}" if status else None,
    )


def join_libsvm(pieces: list[Piece], n_features: int | None) -> LibsvmData:
    blocks, places = [piece.content for piece in pieces], Places.of(pieces)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(block, name) for block in blocks])

    features, qid = joined("features"), joined("qid")
    if len(qid) == 0:
        raise ValueError(f"{places} has no rows. Each line should read: label index:value index:value …")
    width = int(features.max(initial=-1)) + 1 if n_features is None else n_features
    starts = np.zeros(len(qid) + 1, np.int32 if len(features) < 2**31 else np.int64)
    np.cumsum(joined("lengths"), out=starts[1:])
    X = sp.csr_array((joined("values"), features, starts), shape=(len(qid), width))

    has_qid = qid != libsvm.NO_QID
    if has_qid.any() and not has_qid.all():
        raise ValueError(f"{places(int(np.argmin(has_qid)))}: no qid, though other lines have one. Add it.")
    fields = None
    for block in reversed(blocks):  # where hashing has put an index in several fields, the first one stands
        if block.fields is not None:
            fields = np.zeros(width, np.int32) if fields is None else fields
            fields[block.features[::-1]] = np.maximum(block.fields[::-1], 0)
    y = _labels(places, joined("labels"), [text for block in blocks for text in block.texts])
    return LibsvmData(X, y, qid if has_qid.any() else None, fields)


def _labels(places: Places, numbers: np.ndarray, texts: list[str]) -> np.ndarray | None:
    if not texts:
        return numbers
    if len(texts) == len(numbers) and not any(texts):
        return None
    rows = np.flatnonzero(np.isnan(numbers))
    if "" in texts:
        raise ValueError(f"{places(rows[texts.index('')])}: no label, though other lines have one. Add it.")
    # Text that starts like a number, such as 1,5 or nan, is a broken number rather than the name of a class.
    for text in texts[:1] if len(texts) < len(numbers) else dict.fromkeys(texts):
        if len(texts) < len(numbers) or re.match(r"[-+.]?\d|[-+]?(nan|inf)$|.*\ufffd", text, re.IGNORECASE):
            raise ValueError(
                f"{places(rows[texts.index(text)])}: the label {text[:60]!r} is not a finite number. "
                "Make all labels numbers with a decimal point, or all of them words in UTF-8."
            )
    return np.array(texts)


def write_libsvm(path: PathLike, X: Any, y: Any, *, qid: Any = None, fields: Any = None) -> None:
    """Write libsvm text, or libffm if `fields` gives each column's field. A name ending in .gz is compressed."""
    import polars as pl

    matrix = check_matrix(X)
    starts, features, values = matrix.csr.starts, matrix.csr.features, all_values(matrix.csr)

    def text_of(name: str, items: Any, length: int, pattern: str, kind: str) -> pl.Series:
        items = np.asarray(items)
        if items.shape != (length,):
            raise ValueError(f"{name} has shape {items.shape}, but X needs {length} values.")
        text = as_text(items.astype(np.uint8) if items.dtype == bool else items)
        fits = (text.str.contains(pattern) & ~text.is_in(["NaN", "inf", "-inf"])).fill_null(False)
        if not fits.all():
            raise ValueError(f"{name}[{fits.arg_min()}] is {text[fits.arg_min() or 0]!r}, but it must be {kind}.")
        return text

    def as_text(items: np.ndarray) -> pl.Series:
        text = pl.Series(items.tolist() if items.dtype == object else items).cast(pl.String)
        return text.str.strip_suffix(".0") if items.dtype.kind == "f" else text

    heads = "\n" + text_of(
        "y", y, matrix.height, r"^[^\s:#]+$", "a finite number, or a word without spaces, ':' or '#'"
    )
    if qid is not None:
        heads += " qid:" + text_of("qid", qid, matrix.height, r"^\d{1,18}$", "a whole number from 0")
    if fields is not None:
        fields = text_of("fields", fields, matrix.width, r"^\d{1,9}$", "a whole number from 0") + ":"
    with open_output(path) as stream:
        for rows in split(0, matrix.height, 1 + (len(features) + matrix.height) // 2_000_000):
            entries = slice(starts[rows.start], starts[rows.stop])
            tokens = as_text(features[entries]) + ":" + as_text(values[entries])
            tokens = " " + (tokens if fields is None else fields.gather(features[entries]) + tokens)
            order = np.insert(
                np.arange(len(tokens)), starts[rows] - entries.start, len(tokens) + np.arange(len(heads[rows]))
            )
            text = pl.concat([tokens, heads[rows]]).gather(order).str.join("").item()
            stream.write(text[1:].encode() + b"\n" if text else b"")
