"""The parser of libsvm and libffm text: `label [qid:q] [field:]index:value … [# comment]`."""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from fmkit.kernels.compilation import inline, kernel, routine

OK, BAD_ENTRY, BAD_VALUE, LARGE_INDEX = range(4)
MAX_FEATURES = 2**31 - 1
NO_FIELD, NO_QID = -1, -(2**63)

_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _DOT, _ZERO, _COLON, _E = b"\t\n\r #+-.0:e"
_Q, _I, _D = b"qid"
_POWERS = 10.0 ** np.arange(309)


class Parsed(NamedTuple):
    """Room for what a block of text holds."""

    labels: np.ndarray  # float64 per row; NaN where the label is not a number
    places: np.ndarray  # int64 per row: its line, where its label starts and ends, its qid, its first entry
    features: np.ndarray  # int32 per entry
    fields: np.ndarray  # int32 per entry
    values: np.ndarray  # float64 per entry


@intrinsic
def _fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return types.float64(types.float64, types.float64, types.float64), lambda _, builder, sig, args: builder.fma(*args)


@inline
def _byte(text: np.ndarray, at: int) -> int:
    return text[np.uint64(at)]


@inline
def _ends_token(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _LF) | (byte == _TAB) | (byte == _CR) | (byte == _HASH)


@inline
def _whole(text: np.ndarray, at: int) -> tuple[int, int]:
    """The digits at `at` and where they end. Past 18 digits the value is wrong."""
    value = 0
    while np.uint8(_byte(text, at) - _ZERO) < 10:
        value = value * 10 + (_byte(text, at) - _ZERO)
        at += 1
    return value, at


@routine
def _number(text: np.ndarray, at: int) -> tuple[float, int]:
    """The decimal number at `at` and where it ends; NaN unless it is finite and fills its token."""
    negative = _byte(text, at) == _MINUS
    at += negative or _byte(text, at) == _PLUS
    mantissa = exponent = digits = 0
    fraction = False
    while True:
        digit = _byte(text, at) - _ZERO
        if 0 <= digit < 10:
            digits += 1
            if mantissa < 10**17:
                mantissa, exponent = mantissa * 10 + digit, exponent - fraction
            else:
                exponent += not fraction
        elif _byte(text, at) == _DOT and not fraction:
            fraction = True
        else:
            break
        at += 1
    if _byte(text, at) | 32 == _E:
        sign = -1 if _byte(text, at + 1) == _MINUS else 1
        first = at + 1 + (sign < 0 or _byte(text, at + 1) == _PLUS)
        power, at = _whole(text, first)
        exponent += sign * power
        digits *= 0 < at - first < 10
    if digits == 0 or not _ends_token(_byte(text, at)) or (exponent > 308 and mantissa > 0):
        return np.nan, at
    # A mantissa of 17 digits does not fit a float; carrying its remainder keeps the last bit right.
    high, power_of_ten = float(mantissa), _POWERS[min(abs(exponent), 308)]
    low = float(mantissa - int(high))
    if exponent >= 0:
        value = _fma(high, power_of_ten, low * power_of_ten)
    else:
        value = high / power_of_ten
        value += (_fma(-value, power_of_ten, high) + low) / power_of_ten
        if exponent < -308:
            value /= _POWERS[min(-exponent - 308, 308)]
    return (-value if negative else value) if value < np.inf else np.nan, at


@kernel
def parse_libsvm(text: np.ndarray, width: int, out: Parsed) -> tuple[int, int, int, int, int]:
    """Parse whole lines, the last one ending in a newline. Indices from `width` on are dropped, unless it is −1.

    Returns a status, the counts of rows, entries and lines, and the position of the token at fault.
    """
    at = rows = entries = line = 0
    fresh = True  # no token on this line yet
    while at < len(text):
        byte = _byte(text, at)
        if _ends_token(byte):
            at += 1
            if byte == _HASH:
                while _byte(text, at) != _LF and _byte(text, at) != _CR:
                    at += 1
            elif byte == _LF or (byte == _CR and _byte(text, at) != _LF):
                line, fresh = line + 1, True
            continue
        token = at
        if fresh:
            fresh = False
            while not _ends_token(_byte(text, at)) and _byte(text, at) != _COLON:
                at += 1
            if _byte(text, at) == _COLON:  # the line has no label
                at = token
            out.labels[rows] = _number(text, token)[0]
            place = out.places[rows]
            place[0], place[1], place[2], place[3], place[4] = line, token, at, NO_QID, entries
            rows += 1
            continue

        field = NO_FIELD
        index, at = _whole(text, at)
        if at == token or _byte(text, at) != _COLON:
            if byte == _Q and _byte(text, at + 1) == _I and _byte(text, at + 2) == _D and _byte(text, at + 3) == _COLON:
                out.places[rows - 1, 3], at = _whole(text, token + 4)
                if 4 < at - token <= 22 and _ends_token(_byte(text, at)):
                    continue
            return BAD_ENTRY, rows, entries, line, token
        length, after = at - token, at + 1
        second, at = _whole(text, after)
        if at > after and _byte(text, at) == _COLON:
            if length > 9:
                return BAD_ENTRY, rows, entries, line, token
            field, index, length, after = index, second, at - after, at + 1
            second, at = _whole(text, after)
        value = float(second)
        if not (0 < at - after < 16 and _ends_token(_byte(text, at))):
            value, at = _number(text, after)
            if np.isnan(value):
                return BAD_VALUE, rows, entries, line, token
        if length > 18 or index >= (MAX_FEATURES if width < 0 else width):
            if width < 0:
                return LARGE_INDEX, rows, entries, line, token
        else:
            out.features[np.uint64(entries)] = index
            out.fields[np.uint64(entries)] = field
            out.values[np.uint64(entries)] = value
            entries += 1
        at += _byte(text, at) == _SPACE
    return OK, rows, entries, line, at
