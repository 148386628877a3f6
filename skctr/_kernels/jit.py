"""How kernels are compiled, cached and composed."""

import gc
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import resources
from importlib.util import resolve_name
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np
from numba import config
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from .compiler import Function, KernelCompiler, register_helper

_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",  # loops with a division vectorise only without the zero check
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no allocation, so no reference counts in the inner loops
}
# Full fastmath would assume that NaN never occurs.
_FAST = {"fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}}
_INLINE = {**_OPTIONS, **_FAST, "forceinline": True, "no_cpython_wrapper": True}
_IMPLEMENTATIONS: dict[Function, dict[type, Function]] = {}  # of each generic function, by model


@cache
def _sources(module: str) -> frozenset[str]:
    """Return the text of a kernel module and of those that it imports."""
    package, _, name = module.rpartition(".")
    text = resources.files(package).joinpath(f"{name}.py").read_text(encoding="utf-8")
    relative_names = re.findall(r"^from (\.[\w.]+) import", text, re.MULTILINE)
    imported = [resolve_name(relative, package) for relative in relative_names]
    return frozenset([text]).union(*map(_sources, imported))


class _Cache(FunctionCache):
    """The cache only saves time, so a damaged file or a full disk means compiling again."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a cut file can raise nearly anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(sig, data)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Compiling makes so many objects that Python would search the whole heap again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _with_jit_enabled() -> Iterator[None]:
    """Compile even under `NUMBA_DISABLE_JIT=1`, which would also stop numba's own functions.

    Kernels cannot run as Python, because they are written in vectors and addresses. The caller
    holds the compiler's lock, so two kernels never restore each other's setting.
    """
    was_disabled = config.DISABLE_JIT
    config.DISABLE_JIT = False
    try:
        yield
    finally:
        config.DISABLE_JIT = was_disabled


class _Kernel(CPUDispatcher):
    """A dispatcher that gives every specialisation, on every processor, a cache file of its own.

    numba keys its cache on the kernel's file alone, so it would run stale code after a change to a
    callee. And two processes that add different entries to one index can corrupt it.
    """

    def compile(self, sig: Any) -> Any:
        used = [
            function.__module__
            for by_kind in _IMPLEMENTATIONS.values()
            for kind, function in by_kind.items()
            if f"{kind.__name__}(" in str(sig)
        ]
        sources = sorted(_sources(self.py_func.__module__).union(*map(_sources, used)))
        with global_compiler_lock, _without_garbage_collection(), _with_jit_enabled():
            processor = self.targetctx.codegen().magic_tuple()
            identity = f"{sources} {sig} {processor} {config.BOUNDSCHECK} {numba.__version__}"
            digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
            self.py_func.__qualname__ = f"{self.py_func.__name__}_{digest}"
            with suppress(RuntimeError):  # no writable folder: compile in every process
                self._cache = _Cache(self.py_func)
            return super().compile(sig)


def exact_kernel(function: Function, **options: Any) -> Function:
    """Compile a cached, GIL-free entry point that keeps to IEEE arithmetic."""
    options = {"nogil": True, **_OPTIONS, **options}
    return _Kernel(function, targetoptions=options, pipeline_class=KernelCompiler)


def kernel(function: Function) -> Function:
    """Compile a cached, GIL-free entry point that may reorder arithmetic."""
    return exact_kernel(function, **_FAST)


def inline(function: Function) -> Function:
    """Make a function callable from kernels, at no cost per call."""
    register_helper(function, _INLINE, lambda _: function)
    return function


def exact_inline(function: Function) -> Function:
    """Like `inline`, keeping to IEEE arithmetic."""
    register_helper(function, {**_INLINE, "fastmath": False}, lambda _: function)
    return function


def implements(generic: Function, kind: type) -> Callable[[Function], Function]:
    """Use the decorated function for `generic` where its first argument is a `kind`.

    The choice is made at compile time, so one loop serves every model as a fused kernel. Other
    kinds get the generic function's own body.
    """

    if generic not in _IMPLEMENTATIONS:
        by_kind = _IMPLEMENTATIONS[generic] = {}
        register_helper(
            generic, _INLINE, lambda arguments: by_kind.get(arguments[0].instance_class, generic)
        )

    def register(function: Function) -> Function:
        _IMPLEMENTATIONS[generic][kind] = function
        return function

    return register


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous read-only view, so that writable inputs do not compile a second time."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
