"""How kernels are compiled and composed.

| Decorator | Called from | Its code |
|---|---|---|
| `kernel` | Python, or kernels | is cached on disk |
| `subroutine` | kernels | stays a function of its own, which suits long loops |
| `inline` | kernels | becomes part of each caller |

Those may reorder arithmetic. `exact_kernel` and `exact_inline` keep to IEEE's rules.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from .cache import CachedKernel

Function = Callable[..., Any]

_EXACT = {
    "fastmath": False,
    "error_model": "numpy",  # loops with a division vectorise only without the zero check
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no allocation, so no reference counts in the inner loops
}
# Full fastmath would assume that NaN never occurs.
_FAST = _EXACT | {"fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}}
_FROM_PYTHON = {"nopython": True, "nogil": True, "forceinline": False}
_IMPLEMENTATIONS: dict[Function, dict[type, Function]] = {}  # of each generic function, by model


def kernel(function: Function) -> Function:
    """Compile a cached entry point that releases the GIL."""
    return CachedKernel(function, targetoptions=_FAST | _FROM_PYTHON)


def exact_kernel(function: Function) -> Function:
    return CachedKernel(function, targetoptions=_EXACT | _FROM_PYTHON)


def subroutine(function: Function) -> Function:
    """Make a function callable from kernels. It compiles sooner than a kernel would."""
    return register_jitable(**_FAST, forceinline=False)(function)


def inline(function: Function) -> Function:
    """Make a function callable from kernels, at no cost per call."""
    return register_jitable(**_FAST, forceinline=True)(function)


def exact_inline(function: Function) -> Function:
    return register_jitable(**_EXACT, forceinline=True)(function)


def implements(generic: Function, kind: type) -> Callable[[Function], Function]:
    """Inline the decorated function for `generic` where its first argument is a `kind`.

    The choice is made at compile time, so one loop serves every model as a fused kernel.
    """
    if generic not in _IMPLEMENTATIONS:
        _IMPLEMENTATIONS[generic] = {}

        @overload(generic, jit_options=_FAST | {"forceinline": True}, strict=False)
        def choose(model: Any, *_: Any) -> Function:
            return _IMPLEMENTATIONS[generic][model.instance_class]

    def register(function: Function) -> Function:
        _IMPLEMENTATIONS[generic][kind] = function
        return function

    return register


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous read-only view, so that writable inputs do not compile a second time."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
