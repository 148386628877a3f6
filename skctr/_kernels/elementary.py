"""Elementary functions as polynomials, since a call of the C library does not vectorise."""

from typing import Any

from numpy import float32

from .jit import exact_inline, inline
from .vectors import Vector, at_least, at_most


@inline
def rough_exp(x: Any) -> Any:
    """Return `exp(x)` of a float32 or a vector, to about four digits where `|x| <= 40`.

    `exp(x) = exp(x / 256)^256`, and the inner one is its Taylor series up to the cube.
    """
    y = float32(1 / 256) * x
    power = float32(1) + y * (float32(1) + y * (float32(1 / 2) + float32(1 / 6) * y))
    for _ in range(8):
        power = power * power
    return power


@exact_inline
def tanh(x: Vector) -> Vector:
    """Lambert's continued fraction `p / q` for `tanh(x / 2)`, then the double-angle formula."""
    half = float32(0.5) * at_most(at_least(x, -9), 9)  # beyond 9, tanh rounds to 1
    square = half * half
    p = float32(135135) + square * (float32(17325) + square * (float32(378) + square))
    p = half * p
    q = float32(62370) + square * (float32(3150) + float32(28) * square)
    q = float32(135135) + square * q
    return float32(2) * p * q / (p * p + q * q)
