"""Parse lines of `[label] [qid:n] [field:]feature:value ...`."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import uint64

from ..jit import exact_inline, exact_kernel
from .keys import MINUS, PLUS, POINT, POWERS_OF_TEN, ZERO, eight_bytes

NEWLINE, BLANK, HASH, COLON, ONE, LOWER_D, LOWER_E, LOWER_I, LOWER_Q = b"\n #:1deiq"
NO_QUERY = _BAD = -1
_TOO_LONG = 10**17


@intrinsic
def _trailing_zeros(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.uint64(types.uint64), emit


@exact_inline
def _digits(text: np.ndarray, at: int, number: Any) -> tuple[int, int, int]:
    """Append digits to `number`. Return the position after them, it, and how many did not fit."""
    dropped = 0
    while np.uint8(text[np.uint64(at)] - ZERO) <= 9:
        if number < _TOO_LONG:
            number = 10 * number + (np.intp(text[np.uint64(at)]) - ZERO)
        else:
            dropped += 1
        at += 1
    return at, number, dropped


@exact_inline
def _index(text: np.ndarray, at: int) -> tuple[Any, Any, int]:
    """Like `_digits` from 0, with no branch on a length under eight, which is hard to predict."""
    if at + 8 > len(text):
        return _digits(text, at, 0)
    digits = eight_bytes(text, at) ^ uint64(0x3030303030303030)
    # Set the top bit of each byte that is no digit.
    others = (digits | (digits + uint64(0x7676767676767676))) & uint64(0x8080808080808080)
    if not others:
        return _digits(text, at, 0)
    length = _trailing_zeros(others) >> uint64(3)
    digits = (digits << (uint64(56) - uint64(8) * length)) << uint64(8)
    # Join neighbours into numbers of two digits, then of four, and then of eight.
    digits = (digits * uint64(10) + (digits >> uint64(8))) & uint64(0x00FF00FF00FF00FF)
    digits = (digits * uint64(100) + (digits >> uint64(16))) & uint64(0x0000FFFF0000FFFF)
    digits = (digits * uint64(10_000) + (digits >> uint64(32))) & uint64(0xFFFFFFFF)
    return at + np.intp(length), np.intp(digits), 0


@exact_inline
def _number(text: np.ndarray, at: int) -> tuple[int, float]:
    """Return the position after a finite decimal number, or `_BAD`, and the number."""
    negative = text[at] == MINUS
    start = at + 1 if negative or text[at] == PLUS else at
    at, digits, exponent = _digits(text, start, 0)
    n_digits = at - start
    if text[at] == POINT:
        start = at + 1
        at, digits, dropped = _digits(text, start, digits)
        exponent -= at - start - dropped
        n_digits += at - start
    if text[at] | 32 == LOWER_E:  # in either case
        sign = -1 if text[at + 1] == MINUS else 1
        start = at + 2 if sign < 0 or text[at + 1] == PLUS else at + 1
        at, power, _ = _digits(text, start, 0)
        exponent += sign * power
        if at == start:
            return _BAD, 0.0
    number = np.float64(digits)
    if exponent and digits:
        size = abs(exponent)
        scale = POWERS_OF_TEN[size] if size < len(POWERS_OF_TEN) else 10.0 ** np.float64(size)
        number = number * scale if exponent > 0 else number / scale
    if not (n_digits and number < 3.4e38):  # the largest float32
        return _BAD, 0.0
    return at, -number if negative else number


@exact_inline
def _ends_token(symbol: int) -> bool:
    return (symbol <= BLANK and (symbol == BLANK or 9 <= symbol <= 13)) or symbol == HASH


@exact_kernel
def parse_lines(
    text: np.ndarray,
    n_parts: int,
    has_labels: bool,
    labels: np.ndarray,
    queries: np.ndarray,
    offsets: np.ndarray,
    fields: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int, int, int]:
    """Parse `text`, which must end with a newline and hold no more rows and entries than fit.

    Every entry must have `n_parts` parts, 2 or 3; 0 lets the first one decide. Return the numbers
    of rows, entries and parts, and where the first bad token starts, or -1.
    """
    at = n_rows = n_entries = 0
    in_row = False
    while at < len(text):
        symbol = text[np.uint64(at)]
        token = at
        if symbol == HASH:
            while text[at] != NEWLINE:
                at += 1
            continue
        if _ends_token(symbol):
            if symbol == NEWLINE and in_row:
                n_rows += 1
                offsets[n_rows] = n_entries
                in_row = False
            at += 1
            continue
        is_label = has_labels and not in_row
        if not in_row:
            labels[n_rows] = np.nan
            queries[n_rows] = NO_QUERY
            in_row = True
        if symbol == LOWER_Q and not is_label:
            if not (text[at + 1] == LOWER_I and text[at + 2] == LOWER_D and text[at + 3] == COLON):
                return n_rows, n_entries, n_parts, token
            at, query, dropped = _digits(text, at + 4, 0)
            if at == token + 4 or not _ends_token(text[at]):
                return n_rows, n_entries, n_parts, token
            for digit in range(at - dropped, at):  # wraps, so that all 64-bit ids stay distinct
                query = 10 * query + (np.intp(text[digit]) - ZERO)
            queries[n_rows] = query
            continue
        field = feature = 0
        parts = 2
        if not is_label:
            at, feature, dropped = _digits(text, at, 0)
            if at == token or dropped or text[uint64(at)] != COLON:
                return n_rows, n_entries, n_parts, token
            at += 1
            after, second, dropped = _index(text, at)
            if text[uint64(after)] == COLON and after > at and not dropped:
                field = feature
                feature = second
                parts = 3
                at = after + 1
        if text[uint64(at)] == ONE and text[uint64(at + 1)] == BLANK:  # as nearly every value is
            at += 1
            number = 1.0
        else:
            at, number = _number(text, at)
        if at == _BAD or not _ends_token(text[uint64(at)]):
            return n_rows, n_entries, n_parts, token
        if is_label:
            labels[n_rows] = number
        elif n_parts and parts != n_parts:
            return n_rows, n_entries, n_parts, token
        else:
            fields[uint64(n_entries)] = field
            features[uint64(n_entries)] = feature
            values[uint64(n_entries)] = number
            n_entries += 1
            n_parts = parts
        if text[uint64(at)] == BLANK:
            at += 1
    return n_rows, n_entries, n_parts, -1


@exact_kernel
def note_fields(features: np.ndarray, owners: np.ndarray, fields: np.ndarray) -> None:
    """Set `fields[features] = owners`. Where a hash collision gives two fields, the first wins."""
    for entry in range(len(features) - 1, -1, -1):
        fields[uint64(features[uint64(entry)])] = owners[uint64(entry)]
