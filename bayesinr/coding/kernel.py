"""How the coder's inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compiled on first use, and kept beside the source or else in the user's cache folder."""
    try:
        return cast(F, njit(cache=True, nogil=True)(function))
    except RuntimeError:  # Neither can be written, so every run compiles.
        return cast(F, njit(nogil=True)(function))


def inlined(function: F) -> F:
    """A part of a kernel."""
    return cast(F, njit(inline="always")(function))
