"""Calls from one kernel to another by address.

numba compiles a callee's code again into every caller. A kernel that is called by its address is
compiled once, however many callers and specialisations there are.
"""

from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def address_of(kernel: Any, *examples: Any) -> int:
    """Compile a kernel for arguments like these. The address holds only in this process."""
    signature = tuple(map(numba.typeof, examples))
    if signature not in kernel.overloads:
        kernel.compile(signature)
    compiled = kernel.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _caller(result: types.Type) -> Any:
    """Make `call(address, arguments)`, whose arguments must have the types of the examples."""

    @intrinsic
    def call(_: Any, address: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            convention = context.call_conv
            kinds = tuple(arguments)
            pointer = convention.get_function_type(result, kinds).as_pointer()
            callee = builder.inttoptr(args[0], pointer)
            values = cgutils.unpack_tuple(builder, args[1])
            status, returned = convention.call_function(builder, callee, result, kinds, values)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return returned

        return result(types.intp, arguments), emit

    return call


call = _caller(types.none)
call_for_float = _caller(types.float64)
