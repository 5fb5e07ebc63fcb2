"""What a kernel's compiler, cache and caller agree on: its definition, and how it is called.

A kernel is a Python function that is compiled to machine code, once for each *signature*: the
types of its arguments. The code has one entry point, which in C would be

    int32_t bayesinr_kernel(const uint64_t *words, void *result);

There is a word for each number and each array among the arguments, with tuples flattened. An
array's word is the address of its numpy object. The entry point returns 0, or 1 if a check of
bounds failed.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

ENTRY_SYMBOL = "bayesinr_kernel"
# Compiled code is stored as one of these letters, for the result's type, and then an object file.
RETURNS_NOTHING, RETURNS_BOOL, RETURNS_INT, RETURNS_FLOAT = b"-", b"?", b"q", b"d"

# For each argument: a number's class, an array's (dtype, axes, whether it is C-contiguous), or a
# tuple's (class, signature). They are plain tuples because one is built at every call.
Signature = tuple[Any, ...]


class KernelDefinition:
    """A function, and the way in which it is to be compiled."""

    def __init__(self, function: Callable[..., Any], *, is_vector: bool, is_part: bool) -> None:
        """Keep the function and its two flags.

        A *vector* function is written with the classes of `lanes`, and any other is scalar code for
        numba. A *part* is called only by other kernels, into which it is inlined.
        """
        self.function = function
        self.is_vector = is_vector
        self.is_part = is_part


def signature_of(arguments: Iterable[Any], words: list[Any]) -> Signature:
    """Return the arguments' signature, and append the entry point's words to `words`."""
    signature: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            signature.append((argument.dtype, argument.ndim, argument.flags.c_contiguous))
            words.append(id(argument))
        elif isinstance(argument, tuple):
            signature.append((type(argument), signature_of(argument, words)))
        else:
            signature.append(type(argument))
            words.append(argument)
    return tuple(signature)


def describes_array(entry: Any) -> bool:
    """Return whether an entry of a signature stands for an array."""
    return isinstance(entry, tuple) and len(entry) == 3


def describes_tuple(entry: Any) -> bool:
    """Return whether an entry of a signature stands for a tuple."""
    return isinstance(entry, tuple) and len(entry) == 2


def signature_text(signature: Signature) -> str:
    """Return a signature as text, with the fields of its named tuples, whose order matters."""
    entries = []
    for entry in signature:
        if describes_tuple(entry):
            tuple_class, members = entry
            fields = getattr(tuple_class, "_fields", ())
            entries.append(f"{tuple_class.__name__}{fields}({signature_text(members)})")
        else:
            entries.append(repr(entry))
    return ", ".join(entries)
