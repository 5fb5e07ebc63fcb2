"""Compiling a kernel with numba, into an object file with one plain C entry."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, njit, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from bayesinr.kernels.cache import ENTRY
from bayesinr.kernels.compiling import Kernel
from bayesinr.kernels.lanes import I32, I64, trace

_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
# In numpy's C struct of an array, after the object's header: these are its pointers.
_DATA, _SHAPE, _STRIDES = (
    object.__basicsize__ // ctypes.sizeof(ctypes.c_void_p) + n for n in (0, 2, 3)
)


def install_symbols() -> None:
    """Those of the C library's that LLVM's loader may not find by itself."""
    cpu_target.target_context.refresh()


def _traced(function: Callable[..., None]) -> Any:
    @intrinsic
    def body(_: Any, *kinds: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [builder.extract_value(packed[0], n) for n in range(len(kinds))]
            trace(function, context, builder, kinds, values)
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(kinds)), emit

    return body


@cache
def _for_numba(kernel: Kernel) -> Any:
    function: Any = kernel.function
    if kernel.is_vector:
        body = _traced(function)
        return body if kernel.is_part else njit(**_OPTIONS)(lambda arguments: body(*arguments))
    names = {
        name: _for_numba(x) if isinstance(x, Kernel) and name in function.__code__.co_names else x
        for name, x in function.__globals__.items()
    }
    return njit(forceinline=kernel.is_part, **_OPTIONS)(FunctionType(function.__code__, names))


def _type_of(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return from_dtype(
            np.dtype(np.int64 if issubclass(kind, int) and kind is not bool else kind)
        )
    if len(kind) == 2:
        return types.BaseTuple.from_types([*map(_type_of, kind[1])], kind[0])
    dtype, axes, is_contiguous = kind
    return types.Array(from_dtype(dtype), axes, "C" if is_contiguous else "A")


def _argument(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    def word(address: Any, number: int) -> Any:
        return builder.load(builder.gep(builder.inttoptr(address, I64.as_pointer()), [I64(number)]))

    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(
            builder, kind, [_argument(context, builder, x, words) for x in kind]
        )
    own = next(words)
    if isinstance(kind, types.Float):
        return context.cast(builder, builder.bitcast(own, ir.DoubleType()), types.float64, kind)
    if not isinstance(kind, types.Array):
        return context.cast(builder, own, types.int64, kind)
    array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    context.populate_array(
        array,
        data=builder.inttoptr(word(own, _DATA), element.as_pointer()),
        shape=[word(word(own, _SHAPE), n) for n in range(kind.ndim)],
        strides=[word(word(own, _STRIDES), n) for n in range(kind.ndim)],
        itemsize=context.get_abi_sizeof(element),
        meminfo=None,
    )
    return array._getvalue()


def _result_of(kind: Any) -> tuple[bytes, Any]:
    if isinstance(kind, types.Boolean):
        return b"?", types.uint8
    if isinstance(kind, types.Number):
        return (b"d", types.float64) if isinstance(kind, types.Float) else (b"q", types.int64)
    if kind != types.none:
        raise TypeError(f"a kernel cannot give a {kind}")
    return b"-", None


@global_compiler_lock
def built(kernel: Kernel, kinds: tuple[Any, ...]) -> bytes:
    """A letter for the result's type, and the object file.

    Its entry takes the arguments as words of 64 bits, and a place for the result. It gives 0, or 1
    if a check of bounds failed.
    """
    given, dispatcher = tuple(map(_type_of, kinds)), _for_numba(kernel)
    given = (types.Tuple(given),) if kernel.is_vector else given
    dispatcher.compile(given)
    made = dispatcher.overloads[given]
    context = made.target_context
    library = context.codegen().create_library(kernel.function.__qualname__)
    library.enable_object_caching()
    with context.push_code_library(library):
        library.add_ir_module(_entry(library.create_ir_module(ENTRY), made))
    library.add_linking_library(made.library)
    library.finalize()
    return _result_of(made.signature.return_type)[0] + bytes(library._get_compiled_object())


def _entry(module: Any, made: Any) -> Any:
    context, returned, given = made.target_context, made.signature.return_type, made.signature.args
    entry = ir.Function(module, ir.FunctionType(I32, [I64.as_pointer(), cgutils.voidptr_t]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    words = (builder.load(builder.gep(entry.args[0], [I64(n)]), align=1) for n in count())
    arguments = [_argument(context, builder, kind, words) for kind in given]
    callee = context.declare_function(module, made.fndesc)
    status, result = context.call_conv.call_function(builder, callee, returned, given, arguments)
    if stored := _result_of(returned)[1]:
        value = context.cast(builder, result, returned, stored)
        builder.store(value, builder.bitcast(entry.args[1], value.type.as_pointer()))
    builder.ret(builder.zext(status.is_error, I32))
    return module
