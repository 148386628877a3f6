"""Every cell as one float64 *key*, and a hash table from keys to features.

A number is its own key and a missing value is NaN. Text, and an integer too long for a float, is
hashed to 61 bits and placed among the floats above `NAMES`, where no real number lives. Text that
spells a number plainly has that number's key, so an id survives a change of dtype.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uint64

from ..jit import exact_inline, exact_kernel, read_only
from ..vectors import pointer, prefetch

NAMES = 2.0**512
LARGEST_EXACT = 2**53
NOT_FOUND = np.uint32(2**32 - 1)
POWERS_OF_TEN = 10.0 ** np.arange(23)  # all exact
ZERO, MINUS, PLUS, POINT = b"0-+."


def _bitcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@intrinsic
def bits_of(_: Any, number: Any) -> Any:
    """Like `view`, which numba would compile as a function of its own."""
    return types.uint64(types.float64), _bitcast


@intrinsic
def float_with_bits(_: Any, bits: Any) -> Any:
    return types.float64(types.uint64), _bitcast


@intrinsic
def eight_bytes(_: Any, text: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = pointer(context, builder, text, args[0], args[1], args[1].type(8))
        return builder.load(builder.bitcast(start, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(text, types.intp), emit


@exact_inline
def mix(bits: uint64) -> uint64:
    """Scramble 64 bits, one to one."""
    bits = (bits ^ (bits >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
    bits = (bits ^ (bits >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
    return bits ^ (bits >> uint64(32))


@exact_inline
def name_key(digest: uint64) -> float:
    """Set the top bits of the exponent to 110, which makes a finite float beyond `NAMES`."""
    return float_with_bits(digest & uint64(0x8FFF_FFFF_FFFF_FFFF) | uint64(6 << 60))


@exact_inline
def _integer_key(magnitude: uint64, negative: bool) -> float:
    if magnitude <= uint64(LARGEST_EXACT):
        return 0.0 - np.float64(magnitude) if negative else np.float64(magnitude)
    return name_key(mix(mix(magnitude) + uint64(negative)))


@exact_kernel
def integer_keys(bits: np.ndarray, signed: bool, keys: np.ndarray) -> None:
    for at in range(len(bits)):
        negative = signed and np.int64(bits[at]) < 0
        magnitude = ~bits[at] + uint64(1) if negative else bits[at]
        keys[at] = _integer_key(magnitude, negative)


@exact_inline
def _spelled_number(text: np.ndarray, start: int, end: int) -> float:
    """Return the key of "-12", "12.0" or "0.25", and NaN for the likes of "012" and "1.10"."""
    negative = text[start] == MINUS
    if negative:
        start += 1
    if end - start > 2 and text[end - 2] == POINT and text[end - 1] == ZERO:
        end -= 2
    digits = uint64(0)
    point = -1
    for at in range(start, end):
        digit = uint64(text[at]) - uint64(ZERO)
        if text[at] == POINT and point < 0 and start < at < end - 1 and text[end - 1] != ZERO:
            point = at
        elif digit <= uint64(9) and digits <= (~digit) // uint64(10):  # does not overflow
            digits = digits * uint64(10) + digit
        else:
            return np.nan
    if end == start or (text[start] == ZERO and end > start + 1 and point != start + 1):
        return np.nan
    if point < 0:
        return _integer_key(digits, negative)
    if digits > uint64(LARGEST_EXACT) or end - point > len(POWERS_OF_TEN):
        return np.nan
    return _integer_key(digits, negative) / POWERS_OF_TEN[end - point - 1]


@exact_kernel
def text_keys(text: np.ndarray, offsets: np.ndarray, keys: np.ndarray) -> None:
    """Key the UTF-8 strings that start at `offsets`."""
    for cell in range(len(keys)):
        start = offsets[cell]
        end = offsets[cell + 1]
        digest = uint64(end - start)
        seen = uint64(0)  # the bits that are set in any word
        for at in range(start, end, 8):
            word = uint64(0)
            if at + 8 <= len(text):
                n_beyond = at + 8 - end if at + 8 > end else 0  # bytes of the next string
                word = eight_bytes(text, at) & (~uint64(0) >> uint64(8 * n_beyond))
            else:
                for byte in range(end - at):
                    word |= uint64(text[at + byte]) << uint64(8 * byte)
            digest = mix(digest ^ word)
            seen |= word
        key = np.nan
        if end > start:
            if not seen & uint64(0xC0C0_C0C0_C0C0_C0C0):  # no letters
                key = _spelled_number(text, start, end)
            if key != key:
                key = name_key(digest)
        keys[cell] = key


@exact_inline
def tag(group: int, key: float) -> uint64:
    """Identify a key within a group. A tag is never 0, which marks a free slot."""
    bits = bits_of(key + 0.0) if key == key else ~uint64(0)
    return mix(bits + uint64(group + 1) * uint64(0x9E3779B97F4A7C15)) | uint64(1)


@exact_kernel
def find_tags(groups: np.ndarray, keys: np.ndarray, tags: np.ndarray) -> None:
    """Tag each row of `keys` with its group."""
    for row in range(keys.shape[0]):
        group = np.intp(groups[row])
        for at in range(keys.shape[1]):
            tags[row * keys.shape[1] + at] = tag(group, keys[row, at])


@exact_kernel
def look_up(table: np.ndarray, tags: np.ndarray, features: np.ndarray, insert: bool) -> None:
    """Find the feature of each tag, or store it.

    `table` is uint64 (a power of two, 2): a tag and its feature. It always has a free slot.
    """
    mask = uint64(len(table) - 1)
    for at in range(len(tags)):
        if at + 16 < len(tags):
            prefetch(table, 2 * np.intp((tags[at + 16] >> uint64(1)) & mask))
        wanted = tags[at]
        slot = (wanted >> uint64(1)) & mask
        while table[slot, 0] != wanted and table[slot, 0] != uint64(0):
            slot = (slot + uint64(1)) & mask
        if insert:
            table[slot, 0] = wanted
            table[slot, 1] = features[at]
        else:
            features[at] = np.uint32(table[slot, 1])


@exact_inline
def _home(bits: uint64, shift: uint64) -> uint64:
    """Return the first slot to try, by multiplicative hashing (Knuth, 1973, section 6.4)."""
    return ((bits ^ (bits >> uint64(32))) * uint64(0x9E3779B97F4A7C15)) >> shift


@exact_kernel
def number_distinct(
    bits: np.ndarray,
    floats: bool,
    start: int,
    count: int,
    n_slot_bits: int,
    slots: np.ndarray,
    values: np.ndarray,
    codes: np.ndarray,
    examples: np.ndarray,
) -> tuple[Any, int]:
    """Number the values by first appearance, from `start` on and with `count` of them known.

    `slots` starts as zeros, and gets each value's code + 1. Stop when it is a quarter full, and
    return the position and the count.
    """
    one = uint64(1)
    mask = uint64(len(slots) - 1)
    shift = uint64(64 - n_slot_bits)
    for known in range(count):
        slot = _home(values[known], shift)
        while slots[slot]:
            slot = (slot + one) & mask
        slots[slot] = known + 1
    for at in range(uint64(start), uint64(len(bits))):
        ahead = at + uint64(16)
        if ahead < uint64(len(bits)):
            prefetch(slots, np.intp(_home(bits[ahead], shift)))
        wanted = bits[at]
        if floats:  # every NaN is one value, and so is every zero
            number = float_with_bits(wanted)
            wanted = bits_of(number + 0.0) if number == number else ~uint64(0)
        slot = _home(wanted, shift)
        found = uint64(slots[slot])
        while found and values[found - one] != wanted:
            slot = (slot + one) & mask
            found = uint64(slots[slot])
        if not found:
            if 4 * count == len(slots):
                return np.intp(at), count
            values[count] = wanted
            examples[count] = at
            count += 1
            slots[slot] = count
            found = uint64(count)
        codes[at] = np.intp(found) - 1
    return len(bits), count


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a code for each number, and the position of the first one with each code."""
    bits = read_only(keys if keys.itemsize == 8 else keys.astype(np.int64)).view(np.uint64)
    floats = keys.dtype == np.float64
    codes = np.empty(len(keys), np.intp)
    examples = np.empty(len(keys), np.intp)  # pages that are never written cost no memory
    values = np.empty(len(keys), np.uint64)
    done = count = 0
    n_slot_bits = 12
    while done < len(keys):  # a small table stays in cache, so it grows only when it must
        n_slot_bits = min(n_slot_bits + 3, len(keys).bit_length() + 2)
        slots = np.zeros(1 << n_slot_bits, np.uint32)
        done, count = number_distinct(
            bits, floats, done, count, n_slot_bits, slots, values, codes, examples
        )
    return codes, examples[:count].copy()


@exact_kernel
def renumber(old: np.ndarray, new_by_old: np.ndarray, new: np.ndarray, examples: np.ndarray) -> int:
    """Number some codes by first appearance, and return how many. `new_by_old` starts as -1."""
    count = 0
    for at in range(len(old)):
        code = uint64(old[at])
        if new_by_old[code] < 0:
            new_by_old[code] = count
            examples[count] = at
            count += 1
        new[at] = new_by_old[code]
    return count


def distinct_codes(codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return what `distinct` would, for whole numbers from 0 and below `n_codes`."""
    if n_codes > len(codes):
        return distinct(codes)
    new = np.empty(len(codes), np.intp)
    examples = np.empty(n_codes, np.intp)
    count = renumber(codes.astype(np.uint32), np.full(n_codes, -1, np.int32), new, examples)
    return new, examples[:count]
