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
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call a kernel that returns nothing. The arguments' types must be those of its examples."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, kinds = context.call_conv, tuple(arguments)
        kind = convention.get_function_type(types.none, kinds)
        callee = builder.inttoptr(args[0], kind.as_pointer())
        values = cgutils.unpack_tuple(builder, args[1])
        status, _ = convention.call_function(builder, callee, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(types.intp, arguments), emit
