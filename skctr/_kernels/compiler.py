"""A quicker way through numba's compiler, for kernels made of many small functions.

numba optimises every function three times and turns it into machine code, and then does the same
again in each of its callers. Here a *helper* stops at plain LLVM IR. A kernel gathers the IR of its
helpers and optimises the whole once.
"""

import copy
from collections.abc import Callable, Iterator
from functools import cache
from inspect import signature
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.typed_passes import NativeLowering
from numba.core.typing.templates import AbstractTemplate, fold_arguments, infer_global
from numba.extending import lower_builtin, models, register_model

Function = Callable[..., Any]

_UNUSED_PASSES = {
    *("InlineClosureLikes", "MakeFunctionToJitFunction", "WithLifting"),  # no closures or `with`
    *("FindLiterallyCalls", "LiteralUnroll", "InlineInlinables"),  # none of these numba features
    *("NopythonRewrites", "IRLegalization"),  # no array expressions, and no variables to release
    *("AnnotateTypes", "DumpParforDiagnostics"),  # reports
}


class _HelperLibrary(JITCodeLibrary):
    """The unoptimised IR of one helper."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(JITCodeLibrary):
    """The machine code of one kernel, with its helpers inside it."""

    _optimize_functions = _HelperLibrary._optimize_functions

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):  # only unpacks the Python arguments
                function.attributes.update({"noinline", "optnone"})
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def finalize(self) -> None:
        module, libraries = self._final_module, dict.fromkeys(_linked_by(self))
        helpers = [library for library in libraries if isinstance(library, _HelperLibrary)]
        for helper in helpers:
            module.link_in(helper._final_module, preserve=True)
        for helper in helpers:
            for function in helper.get_defined_functions():
                if function.linkage.name == "external":  # else a copy would outlive the inlining
                    module.get_function(function.name).linkage = "internal"
        self._linking_libraries = [library for library in libraries if library not in helpers]
        super().finalize()


def _linked_by(library: Any) -> Iterator[Any]:
    for linked in dict.fromkeys(library._linking_libraries):
        yield linked
        if isinstance(linked, _HelperLibrary):
            yield from _linked_by(linked)


class _Whole(types.Type):
    """An argument that is passed as one value. numba would split a model into a hundred."""

    def __init__(self, inner: types.Type) -> None:
        self.inner = inner
        super().__init__(f"whole({inner})")


@register_model(_Whole)
class _WholeModel(models.PrimitiveModel):
    def __init__(self, manager: Any, whole: _Whole) -> None:
        super().__init__(manager, whole, manager.lookup(whole.inner).get_value_type())


class _Lower(Lower):
    """Keeps arguments that never change out of memory, so that no use of one copies a model."""

    def pre_lower(self) -> None:
        super().pre_lower()
        self.constants: dict[str, Any] = {}

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if argidx is not None and len(self.func_ir._definitions[name]) == 1:
            self.constants[name] = value
        else:
            super().storevar(value, name, argidx)

    def loadvar(self, name: str) -> Any:
        return self.constants[name] if name in self.constants else super().loadvar(name)


@register_pass(mutates_CFG=False, analysis_only=False)
class _Lowering(NativeLowering):
    _name = f"{__name__}.lowering"

    @staticmethod
    def lowering_class(
        context: Any, library: Any, description: Any, *rest: Any, **named: Any
    ) -> Any:
        if isinstance(library, _HelperLibrary):
            description.argtypes = tuple(map(_Whole, description.argtypes))
        return _Lower(context, library, description, *rest, **named)


@cache
def _remembering(typing_context: Any) -> Any:
    """Return a typing context that resolves each call once. Every `+` has dozens of candidates."""
    resolve = cache(lambda called, kinds: typing_context.resolve_function_type(called, kinds, {}))
    context = copy.copy(typing_context)
    context.resolve_function_type = lambda called, kinds, keywords: (
        typing_context.resolve_function_type(called, kinds, keywords)
        if keywords or not isinstance(called, types.Function | Callable)
        else resolve(called, tuple(kinds))
    )
    return context


class KernelCompiler(Compiler):
    library_class: type = _KernelLibrary

    def compile_extra(self, function: Function) -> Any:
        state = self.state
        state.typingctx = _remembering(state.typingctx)
        state.library = self.library_class(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, description)
            for step, description in pipeline.passes
            if step.__name__ not in _UNUSED_PASSES
        ]
        pipeline._ENFORCING = False  # checks of numba's own passes
        pipeline.finalize()
        return [pipeline]


class _HelperCompiler(KernelCompiler):
    library_class = _HelperLibrary


def register_helper(
    function: Function, options: dict[str, Any], choose: Callable[[Any], Function]
) -> None:
    """Make `function` callable from kernels. `choose` finds its code from the arguments' types."""
    parameters = signature(function)

    @cache
    def compiled(kinds: tuple) -> Any:
        flags = cpu_target.options.parse_as_flags(Flags(), options)
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        return _HelperCompiler(*contexts, None, kinds, None, flags, {}).compile_extra(choose(kinds))

    class Typing(AbstractTemplate):
        key = function

        def generic(self, kinds: tuple, keywords: dict) -> Any:
            kinds = fold_arguments(
                parameters,
                kinds,
                keywords,
                normal_handler=lambda _, __, kind: types.unliteral(kind),
                default_handler=lambda _, __, value: self.context.resolve_value_type(value),
                stararg_handler=None,
            )
            return compiled(kinds).signature.replace(pysig=parameters)

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, called: Any, values: tuple) -> Any:
        helper = compiled(called.args)
        context.add_linking_libs([helper.library])
        whole = called.replace(args=helper.fndesc.argtypes)
        return context.call_internal(builder, helper.fndesc, whole, values)
