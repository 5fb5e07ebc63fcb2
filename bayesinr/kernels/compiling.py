"""How a function becomes a kernel.

Kernels release the GIL and allocate nothing. Without numba's allocator they compile sooner, and
load from the cache without the rest of its compiler.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit, types
from numba.extending import intrinsic

from bayesinr.kernels.cache import KernelCache
from bayesinr.kernels.lanes import trace

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _cached(entry: Callable[..., Any], source: Callable[..., Any]) -> Any:
    dispatcher = njit(**_OPTIONS)(entry)
    dispatcher._cache = KernelCache(source)
    return dispatcher


def kernel(function: F) -> F:
    """Scalar code, compiled by numba on first use."""
    return cast(F, _cached(function, function))


def part(function: F) -> F:
    """Scalar code that only kernels call."""
    return cast(F, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def vector_part(function: Callable[..., None]) -> Callable[..., None]:
    """Code in the terms of `lanes`, that only kernels call.

    It takes C-contiguous arrays, integers and floats.
    """

    @intrinsic
    def body(_: Any, *kinds: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [builder.extract_value(packed[0], n) for n in range(len(kinds))]
            trace(function, context, builder, kinds, values)
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(kinds)), emit

    return cast(Callable[..., None], body)


def vector_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """A `vector_part` that Python calls."""
    body = vector_part(function)

    def entry(*arguments: Any) -> None:
        body(*arguments)

    entry.__module__, entry.__qualname__ = function.__module__, function.__qualname__
    return cast(Callable[..., None], _cached(entry, function))
