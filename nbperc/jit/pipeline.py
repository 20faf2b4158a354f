"""Numba pipelines that optimise a call tree once, at its root.

Numba optimises every function and generates its machine code, and repeats both in each caller that links it. Here a
callee is only translated to LLVM's IR, and the entry point optimises the whole tree.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult

_REFERENCE_COUNTERS = "NRT_incref", "NRT_decref"
_NON_ALLOCATING_RUNTIME = {*_REFERENCE_COUNTERS, "NRT_MemInfo_call_dtor", "NRT_MemInfo_data_fast"}


class _CalleeLibrary(JITCodeLibrary):
    """LLVM IR for other libraries to link. It has no machine code."""

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Promote the variables to registers and cancel pairs of reference counts, which shrinks every later copy."""
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _EntryLibrary(JITCodeLibrary):
    """The machine code of one function, of its callees, and of its wrapper for Python."""

    _optimize_functions = _CalleeLibrary._optimize_functions

    def __init__(self, codegen: Any, returns_reference: Callable[[], bool]) -> None:
        super().__init__(codegen, "entry")
        self.enable_object_caching()
        self._returns_reference = returns_reference
        self._wrappers: list[binding.ModuleRef] = []

    def add_llvm_module(self, module: binding.ModuleRef) -> None:
        if module.name == "wrapper":  # It owns the arguments, so it is linked after `_remove_reference_counts`.
            self._wrappers.append(module)
        else:
            super().add_llvm_module(module)

    def _remove_reference_counts(self) -> bool:
        """Remove all reference counting if the code only borrows memory. Return whether it does."""
        functions = {function.name: function for function in self._final_module.functions}
        runtime_names = {name for name in functions if name.startswith("NRT_")}
        if runtime_names - _NON_ALLOCATING_RUNTIME or self._returns_reference():
            return False
        for name in runtime_names.intersection(_REFERENCE_COUNTERS):
            functions[name].name = f"skip_{name}"
            empty_function = binding.parse_assembly(f"define void @skip_{name}(ptr %0) alwaysinline {{ ret void }}")
            empty_function.triple, empty_function.data_layout = self._final_module.triple, self._codegen._data_layout
            self._final_module.link_in(empty_function)
            self._final_module.get_function(f"skip_{name}").linkage = "internal"
        return True

    def _optimize_final_module(self) -> None:
        module = self._final_module
        is_borrowing = self._remove_reference_counts()
        for wrapper in self._wrappers:
            super().add_llvm_module(wrapper)
            for library in dict.fromkeys(self._linking_libraries):
                module.link_in(library._get_module_for_linking(), preserve=True)
        # With these linkages LLVM deletes what it has inlined, and the environments that no code reads.
        for function in module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                # LLVM may change an internal function's arguments, and the JIT linker would still resolve a custom
                # solver's copy of the function to it by name.
                function.name, function.linkage = f"{function.name}.internal", "internal"
        for variable in module.global_variables:
            if variable.linkage == binding.Linkage.common:
                variable.linkage = "linkonce_odr"
        # Reference counts cancel only after inlining, and they prevent vectorisation until then.
        for options in [{}] if is_borrowing else [{"opt": 1, "loop_vectorize": False}, {}]:
            passes, pass_builder = self._codegen._module_pass_manager(**options)
            passes.run(module, pass_builder)


class CalleeCompiler(Compiler):
    """Compiles a function that only compiled code calls."""

    def compile_extra(self, function: Callable) -> CompileResult:
        state = self.state
        state.library = _CalleeLibrary(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = True
        result = super().compile_extra(function)
        key = object().__sizeof__  # Numba identifies a callee by its entry point, which must be a built-in function.
        result.target_context.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)


class EntryCompiler(Compiler):
    """Compiles a function that Python or a `BoundFunction` calls."""

    def compile_extra(self, function: Callable) -> CompileResult:
        state, context = self.state, self.state.targetctx
        state.library = _EntryLibrary(
            context.codegen(), lambda: context.data_model_manager[state.return_type].contains_nrt_meminfo()
        )
        return super().compile_extra(function)
