"""The text model files of libFM and xLearn."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fmkit.formats.files import PathLike, open_output

_BIAS, _LINEAR, _FACTORS = "#global bias W0", "#unary interactions Wj", "#pairwise interactions Vj,f"


class Weights(NamedTuple):
    """None stands for a part that is switched off."""

    bias: float | None
    linear: np.ndarray | None
    factors: np.ndarray  # features × rank, or features × fields × rank


def _lines(path: PathLike) -> list[str]:
    text = Path(path).read_text("utf-8-sig", "replace")
    if not text.endswith("\n"):
        raise ValueError(f"{path} is cut short: its last line has no end. Copy or save the model again.")
    return text.split("\n")[:-1]


def _table(path: PathLike, lines: list[str], first: int, width: int | None = None) -> np.ndarray:
    """Lines of equally many finite numbers. `first` counts the lines above them."""
    width, table = len(lines[0].split()) if width is None and lines else width or 0, []
    for number, line in enumerate(lines, first + 1):
        try:
            table.append(list(map(float, line.split())))
            sound = len(table[-1]) == width and abs(sum(map(abs, table[-1]))) < 1e38
        except ValueError:
            sound = False
        if not sound:
            raise ValueError(
                f"{path}, line {number}: {line[:40]!r} should be {width} finite numbers. Save the model again."
            )
    return np.array(table).reshape(len(lines), width)


def read_libfm_model(path: PathLike) -> Weights:
    lines = [line.rstrip() for line in _lines(path)]
    if _FACTORS not in lines:
        raise ValueError(f"{path} is not a whole libFM model: it has no line {_FACTORS!r}. Save the model again.")
    last, at, bias, linear = lines.index(_FACTORS), 0, None, None
    if lines[0] == _BIAS:
        bias, at = float(_table(path, lines[1:2], 1, 1)[0, 0]), 2
    factors = _table(path, lines[last + 1 :], last + 1)
    if lines[at] == _LINEAR:
        linear, at = _table(path, lines[at + 1 : last], at + 1, 1)[:, 0], last
    if at != last or len(factors) == 0 or (linear is not None and len(linear) != len(factors)):
        raise ValueError(
            f"{path} is not a whole libFM model: its parts do not have one line for each feature. Save it again."
        )
    return Weights(bias, linear, factors)


def write_libfm_model(path: PathLike, weights: Weights, digits: int) -> None:
    bias, linear, factors = weights
    with open_output(path) as stream:
        for title, table in ((_BIAS, bias), (_LINEAR, linear), (_FACTORS, factors)):
            if table is not None:
                np.savetxt(stream, np.atleast_1d(table), f"%.{digits}g", header=title, comments="")


def read_xlearn_model(path: PathLike) -> Weights:
    """Of a linear, FM or FFM model."""
    lines = [line.partition(":") for line in _lines(path)]
    names, values = [name for name, _, _ in lines], [rest for _, _, rest in lines]
    count = sum(name.startswith("i_") for name in names)
    fields = sum(bool(re.match(r"v_0_\d", name)) for name in names[1 + count : 100_001 + count])
    suffixes = [f"_{field}" for field in range(fields)] or [""] * (len(names) > 1 + count)
    expected = [
        "bias",
        *(f"i_{j}" for j in range(count)),
        *(f"v_{j}{suffix}" for j in range(count) for suffix in suffixes),
    ]
    if names != expected or count == 0:
        line = next(
            (n for n, pair in enumerate(zip(names, expected, strict=False)) if pair[0] != pair[1]),
            min(len(names), len(expected)),
        )
        raise ValueError(
            f"{path}, line {line + 1}: this is not a whole text model of xLearn. Save one with setTXTModel."
        )
    linear, factors = _table(path, values[: 1 + count], 0, 1)[:, 0], _table(path, values[1 + count :], 1 + count)
    return Weights(float(linear[0]), linear[1:], factors.reshape(count, *[fields] * bool(fields), factors.shape[1]))
