"""A numba dispatcher whose disk cache stays correct.

numba checks only a kernel's own file, so it would run stale code after a change to a callee. And
two processes that add different entries to one index can corrupt it. So here each specialisation
gets files of its own, named by a digest of all that its machine code depends on.
"""

import gc
import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import resources
from importlib.util import resolve_name
from pickle import UnpicklingError
from typing import Any

import numba
from llvmlite import binding
from numba import config
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher

# Held while settings are changed. It is re-entrant because a kernel compiles its callees.
_COMPILING = threading.RLock()


@cache
def _sources(module: str) -> frozenset[str]:
    """Return the text of a kernel module and of those that it imports."""
    package, _, name = module.rpartition(".")
    text = resources.files(package).joinpath(f"{name}.py").read_text(encoding="utf-8")
    relative_names = re.findall(r"^from (\.[\w.]+) import", text, re.MULTILINE)
    imported = [resolve_name(relative, package) for relative in relative_names]
    return frozenset([text]).union(*map(_sources, imported))


def _modules_of(kind: Any) -> set[str]:
    """Return the modules of the named tuples in a type. They hold what `implements` chooses."""
    modules = set()
    if isinstance(kind, numba.types.BaseNamedTuple):
        modules.add(kind.instance_class.__module__)
    if isinstance(kind, tuple | numba.types.BaseTuple):
        modules.update(*map(_modules_of, kind))
    return modules


def processor_features() -> str:
    """Return the instruction sets that numba compiles for, such as "+avx2,-avx512f"."""
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot read them on this platform
        return ""


def _digest(module: str, signature: Any) -> str:
    modules = {name for name in _modules_of(signature) if name.startswith(f"{__package__}.")}
    sources = sorted(_sources(module).union(*map(_sources, modules)))
    processor = config.CPU_NAME or binding.get_host_cpu_name(), processor_features()
    identity = f"{sources} {signature} {processor} {config.BOUNDSCHECK} {numba.__version__}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


class _ForgivingCache(FunctionCache):
    """The cache only saves time, so a damaged file or a full disk means compiling again."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling a cut file can raise nearly anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(*arguments)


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

    Kernels cannot run as Python, because they are written in vectors and addresses.
    """
    was_disabled = config.DISABLE_JIT
    config.DISABLE_JIT = False
    try:
        yield
    finally:
        config.DISABLE_JIT = was_disabled


class CachedKernel(CPUDispatcher):
    def compile(self, sig: Any) -> Any:
        function = self.py_func
        # Otherwise each constant that another kernel passes would compile this one again.
        sig = tuple(map(numba.types.unliteral, sig))
        with _COMPILING, _with_jit_enabled(), _without_garbage_collection():
            # numba names the files after the function.
            function.__qualname__ = f"{function.__name__}_{_digest(function.__module__, sig)}"
            with suppress(RuntimeError):  # no writable folder: compile in every process
                self._cache = _ForgivingCache(function)
            return super().compile(sig)
