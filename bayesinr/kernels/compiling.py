"""How a function becomes a kernel: machine code that runs without the GIL, and allocates nothing.

numba compiles it for each set of argument types. It takes longer to import than a photo takes to
decode, so code that is in the cache is loaded and called without it.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from llvmlite import binding

from bayesinr.kernels.cache import ENTRY, KernelCache

F = TypeVar("F", bound=Callable[..., Any])
_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p)
_RESULTS: dict[bytes, Any] = {b"?": ctypes.c_bool, b"q": ctypes.c_int64, b"d": ctypes.c_double}
_WORDS = {"f": "d", "u": "Q", "b": "?7x"}  # By a number's kind.
_lock = threading.RLock()


def _kinds(values: Iterable[Any], words: list[Any]) -> tuple[Any, ...]:
    """What decides each one's type. `words` gains each number, and each array's address."""
    kinds: list[Any] = []
    for value in values:
        if isinstance(value, np.ndarray):
            kinds.append((value.dtype, value.ndim, value.flags.c_contiguous))
            words.append(id(value))
        elif isinstance(value, tuple):
            kinds.append((type(value), _kinds(value, words)))
        else:
            kinds.append(type(value))
            words.append(value)
    return tuple(kinds)


class _Loaded(NamedTuple):
    entry: Callable[..., int]
    pack: Callable[..., bytes]
    result: Any  # Its type, if there is one.
    engine: Any  # It owns the code.


def _loaded(code: bytes, words: list[Any]) -> _Loaded:
    """`code` is a letter for the result's type, and then an object file."""
    if sys.platform != "linux":  # There the C library has all that a kernel calls.
        from bayesinr.kernels.building import install_symbols

        install_symbols()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code[1:]))
    engine.finalize_object()
    letters = (_WORDS.get(np.dtype(type(x)).kind, "q") for x in words)
    entry = _ENTRY_TYPE(engine.get_function_address(ENTRY))
    return _Loaded(entry, struct.Struct("".join(letters)).pack, _RESULTS.get(code[:1]), engine)


class Kernel:
    """It takes arrays, numbers and tuples of those, and gives a number or nothing."""

    def __init__(self, function: Callable[..., Any], *, is_vector: bool, is_part: bool) -> None:
        self.function, self.is_vector, self.is_part = function, is_vector, is_part
        self._cache, self._loaded = KernelCache(function), dict[tuple[Any, ...], _Loaded]()

    def _load(self, kinds: tuple[Any, ...], words: list[Any]) -> _Loaded:
        with _lock:
            if kinds not in self._loaded:
                if (code := self._cache.load(kinds)) is None:
                    from bayesinr.kernels.building import built

                    self._cache.save(kinds, code := built(self, kinds))
                self._loaded[kinds] = _loaded(code, words)
            return self._loaded[kinds]

    def __call__(self, *arguments: Any) -> Any:
        words: list[Any] = []
        kinds = _kinds(arguments, words)
        entry, pack, result_type, _ = self._loaded.get(kinds) or self._load(kinds, words)
        result = result_type and result_type()
        if entry(pack(*words), result_type and ctypes.byref(result)):
            raise IndexError(f"the kernel {self.function.__qualname__} went out of bounds")
        return result_type and result.value


def kernel(function: F) -> F:
    """Scalar code."""
    return cast(F, Kernel(function, is_vector=False, is_part=False))


def part(function: F) -> F:
    """Scalar code that only kernels call."""
    return cast(F, Kernel(function, is_vector=False, is_part=True))


def vector_part(function: Callable[..., None]) -> Callable[..., None]:
    """Code in the terms of `lanes`, that only kernels call.

    It takes C-contiguous arrays, integers and floats.
    """
    return Kernel(function, is_vector=True, is_part=True)


def vector_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """A `vector_part` that Python calls."""
    return Kernel(function, is_vector=True, is_part=False)
