"""Compiling a kernel with numba, into an object file that can be loaded without numba.

numba compiles the kernel's function. This module adds the plain C entry point that `definition`
describes, which unpacks 64-bit words into numba's own arguments.

numba is imported only inside the functions. The cache imports this module to fingerprint it, and
must not pay for numba when it already holds the code.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir

from bayesinr.kernels.definition import (
    ENTRY_SYMBOL,
    RETURNS_BOOL,
    RETURNS_FLOAT,
    RETURNS_INT,
    RETURNS_NOTHING,
    KernelDefinition,
    Signature,
    describes_array,
    describes_tuple,
)
from bayesinr.kernels.lanes import I32, I64, trace

_NUMBA_OPTIONS = {
    "_nrt": False,  # Without numba's runtime the code allocates nothing, and loads on its own.
    "error_model": "numpy",  # A division by zero raises nothing.
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
# Where numpy's C struct of an array has its three pointers, in words from the object's start.
_HEADER_WORDS = object.__basicsize__ // ctypes.sizeof(ctypes.c_void_p)
_DATA_WORD = _HEADER_WORDS
_SHAPE_WORD = _HEADER_WORDS + 2
_STRIDES_WORD = _HEADER_WORDS + 3


def compile_kernel(kernel: KernelDefinition, signature: Signature) -> bytes:
    """Return a letter for the type of the kernel's result, and then its object file."""
    from numba import types
    from numba.core.compiler_lock import global_compiler_lock

    argument_types = tuple(_numba_type(entry) for entry in signature)
    if kernel.is_vector:  # Its numba function takes them all as one tuple.
        argument_types = (types.Tuple(argument_types),)
    with global_compiler_lock:
        dispatcher = _numba_function(kernel)
        dispatcher.compile(argument_types)
        overload = dispatcher.overloads[argument_types]
        context = overload.target_context
        library = context.codegen().create_library(kernel.function.__qualname__)
        library.enable_object_caching()
        with context.push_code_library(library):
            module = library.create_ir_module(ENTRY_SYMBOL)
            _emit_entry_point(module, overload)
            library.add_ir_module(module)
        library.add_linking_library(overload.library)
        library.finalize()
        letter, _ = _result_format(overload.signature.return_type)
        return letter + bytes(library._get_compiled_object())


def install_symbols() -> None:
    """Have numba register the C library's functions that LLVM's loader may not find by itself."""
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()


@cache
def _numba_function(kernel: KernelDefinition) -> Any:
    """Return the kernel as something that numba can compile, or call from other compiled code."""
    from numba import njit

    function: Any = kernel.function
    if kernel.is_vector:
        body = _as_intrinsic(function)
        if kernel.is_part:
            return body
        return njit(**_NUMBA_OPTIONS)(lambda arguments: body(*arguments))
    # numba gets a copy of the function, whose globals hold numba's form of each kernel it calls.
    namespace = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(namespace.get(name), KernelDefinition):
            namespace[name] = _numba_function(namespace[name])
    copy = FunctionType(function.__code__, namespace)
    return njit(forceinline=kernel.is_part, **_NUMBA_OPTIONS)(copy)


def _as_intrinsic(function: Callable[..., None]) -> Any:
    """Return a numba intrinsic that emits a vector function's code wherever it is called."""
    from numba import types
    from numba.extending import intrinsic

    @intrinsic
    def body(_typing_context: Any, *argument_types: Any) -> Any:
        """Return the call's signature, and the function that emits it."""

        def emit(context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
            """Emit the vector function's code, for arguments that come as one tuple."""
            values = [builder.extract_value(packed[0], n) for n in range(len(argument_types))]
            trace(function, context, builder, argument_types, values)
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(argument_types)), emit

    return body


def _numba_type(entry: Any) -> Any:
    """Return numba's type for one entry of a signature."""
    from numba import from_dtype, types

    if describes_tuple(entry):
        tuple_class, members = entry
        return types.BaseTuple.from_types([_numba_type(x) for x in members], tuple_class)
    if describes_array(entry):
        dtype, axes, is_contiguous = entry
        return types.Array(from_dtype(dtype), axes, "C" if is_contiguous else "A")
    if issubclass(entry, int) and entry is not bool:
        return types.int64
    return from_dtype(np.dtype(entry))


def _result_format(return_type: Any) -> tuple[bytes, Any]:
    """Return the letter for a kernel's result, and the numba type that it is stored as, if any."""
    from numba import types

    if isinstance(return_type, types.Boolean):
        return RETURNS_BOOL, types.uint8
    if isinstance(return_type, types.Float):
        return RETURNS_FLOAT, types.float64
    if isinstance(return_type, types.Number):
        return RETURNS_INT, types.int64
    if return_type == types.none:
        return RETURNS_NOTHING, None
    raise TypeError(f"a kernel cannot return a {return_type}")


def _emit_entry_point(module: Any, overload: Any) -> None:
    """Add the C entry point to an LLVM module. It calls the function that numba has compiled."""
    from numba.core import cgutils

    context = overload.target_context
    return_type = overload.signature.return_type
    argument_types = overload.signature.args
    entry_type = ir.FunctionType(I32, [I64.as_pointer(), cgutils.voidptr_t])
    entry = ir.Function(module, entry_type, ENTRY_SYMBOL)
    words_pointer, result_pointer = entry.args
    builder = ir.IRBuilder(entry.append_basic_block())

    words = (builder.load(builder.gep(words_pointer, [I64(n)]), align=1) for n in count())
    arguments = [_emit_argument(context, builder, x, words) for x in argument_types]
    callee = context.declare_function(module, overload.fndesc)
    status, result = context.call_conv.call_function(
        builder, callee, return_type, argument_types, arguments
    )
    _, stored_type = _result_format(return_type)
    if stored_type is not None:
        value = context.cast(builder, result, return_type, stored_type)
        builder.store(value, builder.bitcast(result_pointer, value.type.as_pointer()))
    builder.ret(builder.zext(status.is_error, I32))


def _emit_argument(context: Any, builder: Any, numba_type: Any, words: Iterator[Any]) -> Any:
    """Emit the code that builds one argument from the next words, and return its LLVM value."""
    from numba import types

    if isinstance(numba_type, types.BaseTuple):
        members = [_emit_argument(context, builder, member, words) for member in numba_type]
        return context.make_tuple(builder, numba_type, members)
    word = next(words)
    if isinstance(numba_type, types.Array):
        return _emit_array(context, builder, numba_type, word)
    if isinstance(numba_type, types.Float):
        double = builder.bitcast(word, ir.DoubleType())
        return context.cast(builder, double, types.float64, numba_type)
    return context.cast(builder, word, types.int64, numba_type)


def _emit_array(context: Any, builder: Any, array_type: Any, address: Any) -> Any:
    """Emit the code that builds numba's view of the numpy array at an address, and return it."""

    def load_word(start: Any, index: int) -> Any:
        """Emit a load of the 64-bit word that lies `index` words after an address."""
        pointer = builder.inttoptr(start, I64.as_pointer())
        return builder.load(builder.gep(pointer, [I64(index)]))

    element = context.get_data_type(array_type.dtype)
    axes = range(array_type.ndim)
    array = context.make_array(array_type)(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(load_word(address, _DATA_WORD), element.as_pointer()),
        shape=[load_word(load_word(address, _SHAPE_WORD), axis) for axis in axes],
        strides=[load_word(load_word(address, _STRIDES_WORD), axis) for axis in axes],
        itemsize=context.get_abi_sizeof(element),
        meminfo=None,
    )
    return array._getvalue()
