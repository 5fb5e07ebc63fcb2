"""The decorators that make a function a *kernel*: machine code that runs without the GIL.

A kernel takes arrays, numbers, and plain or named tuples of those, all by position. It returns a
number or nothing, and allocates nothing. It is *scalar* code, which numba compiles as it is
written, or *vector* code, which is written with the classes of `lanes`. A *part* is a function
that only kernels call.

numba compiles a kernel at its first call with each set of argument types. numba takes longer to
import than a photo takes to decode, so code that is in the cache is loaded and called without it.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from llvmlite import binding

from bayesinr.kernels import notices
from bayesinr.kernels.cache import CacheEntry
from bayesinr.kernels.codegen import compile_kernel, install_symbols
from bayesinr.kernels.definition import (
    ENTRY_SYMBOL,
    RETURNS_BOOL,
    RETURNS_FLOAT,
    RETURNS_INT,
    KernelDefinition,
    Signature,
    signature_of,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p)
_RESULT_TYPES: dict[bytes, Any] = {
    RETURNS_BOOL: ctypes.c_bool,
    RETURNS_INT: ctypes.c_int64,
    RETURNS_FLOAT: ctypes.c_double,
}
# How `struct` packs a number into a 64-bit word, by numpy's letter for its kind. Others are "q".
_WORD_FORMATS = {"f": "d", "u": "Q", "b": "?7x"}
_loading_lock = threading.RLock()


def kernel(function: Function) -> Function:
    """Make a kernel of scalar code, which Python or another kernel may call."""
    return cast(Function, Kernel(function, is_vector=False, is_part=False))


def part(function: Function) -> Function:
    """Make a part of scalar code, which is inlined into the kernels that call it."""
    return cast(Function, Kernel(function, is_vector=False, is_part=True))


def vector_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Make a kernel of vector code, which Python calls.

    The function gets each C-contiguous array as an `Array`, each integer as an `Int`, and each
    float as `Lanes`. It gets a tuple as the same kind of tuple, with its members so converted.
    """
    return Kernel(function, is_vector=True, is_part=False)


def vector_part(function: Callable[..., None]) -> Callable[..., None]:
    """Make a part of vector code, for scalar kernels to call. Its arguments are converted too."""
    return Kernel(function, is_vector=True, is_part=True)


class _MachineCode(NamedTuple):
    """A kernel in memory, ready to be called with one signature."""

    entry_point: Callable[..., int]
    pack_words: Callable[..., bytes]
    result_type: Any  # A ctypes type, or `None` if the kernel returns nothing.
    engine: Any  # LLVM frees the code when this is collected.


class Kernel(KernelDefinition):
    """A function that is compiled, or loaded from the cache, when it is first called."""

    def __init__(self, function: Callable[..., Any], *, is_vector: bool, is_part: bool) -> None:
        """Keep the definition. Nothing is compiled or read yet."""
        super().__init__(function, is_vector=is_vector, is_part=is_part)
        self._loaded: dict[Signature, _MachineCode] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Run the kernel, and return its result if it has one."""
        words: list[Any] = []
        signature = signature_of(arguments, words)
        code = self._loaded.get(signature) or self._load(signature, words)
        entry_point, pack_words, result_type, _ = code
        result = result_type() if result_type else None
        result_pointer = None if result is None else ctypes.byref(result)
        if entry_point(pack_words(*words), result_pointer):
            raise IndexError(f"the kernel {self.function.__qualname__} went out of bounds")
        return None if result is None else result.value

    def _load(self, signature: Signature, words: list[Any]) -> _MachineCode:
        """Return the machine code for a signature, which only the first thread to ask loads."""
        with _loading_lock:
            if signature not in self._loaded:
                self._loaded[signature] = _link(self._compiled_code(signature), words)
            return self._loaded[signature]

    def _compiled_code(self, signature: Signature) -> bytes:
        """Return the code for a signature from the cache, or else compile it and store it there."""
        entry = CacheEntry(self, signature)
        code = entry.read()
        if code is None:
            for notify in notices.before_compiling:
                notify()
            code = compile_kernel(self, signature)
            notices.compiled.append(entry.kernel_name)
            entry.write(code)
        return code


def _link(code: bytes, words: list[Any]) -> _MachineCode:
    """Load compiled code into memory, to be called with words of the same types as these.

    `code` is a letter for the result's type, and then an object file.
    """
    result_letter, object_file = code[:1], code[1:]
    if sys.platform != "linux":  # On Linux, the C library has all that a kernel calls.
        install_symbols()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    # An engine is made with a module. Compiling even an empty one takes longer than all the rest.
    empty_module = binding.parse_assembly("")
    engine = binding.create_mcjit_compiler(empty_module, machine)
    engine.remove_module(empty_module)
    engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    formats = [_WORD_FORMATS.get(np.dtype(type(word)).kind, "q") for word in words]
    return _MachineCode(
        entry_point=_ENTRY_TYPE(engine.get_function_address(ENTRY_SYMBOL)),
        pack_words=struct.Struct("".join(formats)).pack,
        result_type=_RESULT_TYPES.get(result_letter),
        engine=engine,
    )
