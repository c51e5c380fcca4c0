"""Text for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any


def printable(value: Any) -> str:
    """Users' text stays text: a control character is spelled out instead of reaching the terminal."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def print_table(rows: Iterable[Sequence[Any]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def label_text(label: Any) -> str:
    """A class label as it was written: 1, not 1.0."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)
