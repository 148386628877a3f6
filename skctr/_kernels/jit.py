"""How kernels are compiled, cached and composed."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import overload, register_jitable

Function = Callable[..., Any]

_OPTIONS = {
    "error_model": "numpy",  # loops with a division vectorise only without the zero check
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no allocation, so no reference counts in the inner loops
}
# Full fastmath would assume that NaN never occurs.
_FAST = {"fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}}
_INLINE = {**_OPTIONS, **_FAST, "forceinline": True, "no_cpython_wrapper": True}


@cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


class _Kernel(CPUDispatcher):
    """A dispatcher that gives every specialisation a cache file of its own.

    numba keys its cache on the kernel's file alone, so it would run stale code after a change to a
    callee, and two processes that compile different signatures can corrupt a shared index.
    """

    def compile(self, sig: Any) -> Any:
        identity = _sources() + f"{sig} {config.BOUNDSCHECK} {numba.__version__}".encode()
        with global_compiler_lock:
            digest = hashlib.sha256(identity).hexdigest()[:16]
            self.py_func.__qualname__ = f"{self.py_func.__name__}_{digest}"
            with suppress(RuntimeError):  # no writable folder: compile in every process
                self.enable_caching()
            return super().compile(sig)


def exact_kernel(function: Function, **options: Any) -> Function:
    """Compile a cached, GIL-free entry point that keeps to IEEE arithmetic."""
    return _Kernel(function, targetoptions={"nopython": True, "nogil": True, **_OPTIONS, **options})


def kernel(function: Function) -> Function:
    """Compile a cached, GIL-free entry point that may reorder arithmetic."""
    return exact_kernel(function, **_FAST)


def inline(function: Function) -> Function:
    """Make a function callable from kernels, at no cost per call."""
    return register_jitable(**_INLINE)(function)


def exact_inline(function: Function) -> Function:
    """Like `inline`, keeping to IEEE arithmetic."""
    return register_jitable(**{**_INLINE, "fastmath": False})(function)


def implements(generic: Function, block: type) -> Callable[[Function], Function]:
    """Use the decorated function for `generic` where its first argument is a `block`.

    The choice is made at compile time, so one loop serves every model as a fused kernel.
    """

    def register(function: Function) -> Function:
        @overload(generic, jit_options=_INLINE, strict=False)
        def choose(*arguments: Any) -> Function | None:
            return function if arguments[0].instance_class is block else None

        return function

    return register


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous read-only view, so that writable inputs do not compile a second time."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
