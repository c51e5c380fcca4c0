"""Files as sequences of pieces, so that any of them can be streamed, and a stream can go on where it stopped."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fmkit.formats.files import PathLike, shown

T = TypeVar("T")
BLOCK_BYTES = 1 << 20
BUFFER_ROWS, _BUFFER_BYTES = 1 << 17, 1 << 26


class Mark(NamedTuple):
    """How far some files have been read."""

    file: int = 0
    blocks: int = 0  # of that file
    check: int = 0  # a fingerprint of those blocks
    line: int = 1  # the next one


START = Mark()


class Piece(NamedTuple):
    """The rows of one block."""

    path: PathLike
    content: Any
    lines: np.ndarray  # each row's line, or its number in a file that has no lines
    size: int  # in bytes
    end: Mark
    unit: str = "line"


ReadPieces = Callable[[PathLike, Mark, int], Iterator[Piece]]  # from a mark on, in blocks of about so many bytes


class ChangedFileError(ValueError):
    pass


@dataclass(frozen=True)
class Places:
    """Where the rows of some pieces came from."""

    pieces: list[Piece]

    @classmethod
    def of(cls, pieces: list[Piece]) -> "Places":
        return cls([piece._replace(content=None) for piece in pieces])

    def __call__(self, row: int) -> str:
        for piece in self.pieces:
            if row < len(piece.lines):
                return f"{shown(piece.path)}, {piece.unit} {piece.lines[row]}"
            row -= len(piece.lines)
        return str(self)

    def __str__(self) -> str:
        return shown(self.pieces[0].path)


def after(start: Mark, path: PathLike, blocks: Iterable[T], text: Callable[[T], bytes]) -> Iterator[tuple[T, Mark]]:
    """The blocks past a mark, each with the mark at its end. Those before it must be the ones that were read then."""
    number = check = 0
    for number, block in enumerate(blocks, 1):
        check = zlib.crc32(_digest(text(block)), check)
        if number > start.blocks:
            yield block, start._replace(blocks=number, check=check)
        elif number == start.blocks and check != start.check:
            break
    else:
        if number >= start.blocks:
            return
    raise ChangedFileError(f"{shown(path)} has changed in the part that was read before.")


def _digest(data: bytes) -> bytes:
    """The length and a sum of 64-bit words, which costs a tenth of a CRC."""
    return f"{len(data)} {np.frombuffer(data, np.uint64, len(data) // 8).sum()}".encode() + data[-8:]


def fingerprint(path: PathLike) -> int:
    """Of a whole file, without reading more than its two ends."""
    with Path(path).open("rb") as file:
        head, size = file.read(BLOCK_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - BLOCK_BYTES))
        return zlib.crc32(head + file.read(), size % 2**32)


def all_pieces(
    paths: Sequence[PathLike], read: ReadPieces, start: Mark = START, size: int = BLOCK_BYTES
) -> Iterator[Piece]:
    for number in range(start.file, len(paths)):
        yield from read(paths[number], start if number == start.file else Mark(number), size)


def buffers(paths: Sequence[PathLike], read: ReadPieces, rows: int, start: Mark = START) -> Iterator[list[Piece]]:
    """Runs of pieces with about `rows` rows, or fewer if they are very long. Empty files still give one run."""
    run: list[Piece] = []
    count, size, first = 0, 0, start == START
    for piece in all_pieces(paths, read, start, min(BLOCK_BYTES, 8 * rows)):
        run, count, size = [*run, piece], count + len(piece.lines), size + piece.size
        if count >= rows or (count and size >= _BUFFER_BYTES * max(1, rows / BUFFER_ROWS)):
            yield run
            run, count, size, first = [], 0, 0, False
    if count or first:
        yield run
