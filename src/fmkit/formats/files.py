"""Opening files: gzip by name, and writes that either finish or leave the old file whole."""

import glob
import gzip
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

PathLike: TypeAlias = str | os.PathLike[str]
STANDARD_INPUT = "-"


def is_gzip(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def shown(path: PathLike) -> str:
    return "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)


@contextmanager
def open_input(path: PathLike) -> Iterator[IO[bytes]]:
    if os.fspath(path) == STANDARD_INPUT:
        # Not sys.stdin itself, whose lock Python needs at exit, when a thread may still be waiting for a line.
        with os.fdopen(sys.stdin.fileno(), "rb", closefd=False) as piped:
            yield piped
        return
    try:
        with gzip.open(path) if is_gzip(path) else Path(path).open("rb") as stream:
            yield cast(IO[bytes], stream)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from None


def remove_scratch(path: PathLike) -> None:
    """Delete what `replacing` has left beside `path` in processes that were killed."""
    target = Path(path).resolve()
    for folder in target.parent.glob(f".{glob.escape(target.name[:100])}.{'[0-9a-f]' * 8}.part"):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path that takes the place of `path` only if the block succeeds."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        yield Path(path)
        return
    target = Path(path).resolve()
    # A folder, since a library that is handed the path may make scratch files of its own beside it.
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part") / "file"
    try:
        scratch.parent.mkdir(0o700)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    try:
        scratch.touch()
        mode = (target if target.exists() else scratch).stat().st_mode
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.chmod(mode)
        scratch.replace(target)
    finally:
        shutil.rmtree(scratch.parent, ignore_errors=True)


@contextmanager
def open_output(path: PathLike) -> Iterator[Any]:
    with replacing(path) as scratch, scratch.open("wb") as stream:
        if is_gzip(path):
            with gzip.GzipFile("", "wb", 4, stream, mtime=0) as compressed:
                yield compressed
        else:
            yield stream


def check_output(path: PathLike, *inputs: PathLike | None) -> None:
    """Fail now rather than after the work, and never write over an input."""
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: give a file's name in a folder that exists.")
    if not os.access(target if target.exists() and not target.is_file() else target.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: permission denied. Choose another folder.")
    if target.is_file() and any(each and Path(each).exists() and target.samefile(each) for each in inputs):
        raise ValueError(f"{path} is also an input, and would be lost. Choose another name for the output.")
