"""A hash of a function as it stands in memory, and of everything that it can reach.

The kernel cache names its entries by this. It covers the function's bytecode and, in turn, every
global that the bytecode names: constants, tables, other functions, and classes with their methods.
No file is read, so it describes the very code that would be compiled, whether that came from
source, from a .pyc file or from a zip. File names and line numbers are left out.

What belongs to Python, numpy, numba or llvmlite is hashed by its name alone. The cache adds their
versions.
"""

import hashlib
import sys
from contextvars import ContextVar
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_origin

import numpy as np
from llvmlite import ir

from bayesinr.kernels.definition import KernelDefinition

_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}
# The `repr` of these says all that there is to know of them.
_SELF_DESCRIBING = {type(None), type(...), bool, int, float, complex, str, bytes, range, slice}
_PACKAGE = __name__.partition(".")[0]


class UnknownValue(Exception):
    """A function reaches a value that cannot be hashed, so a change to it would go unnoticed."""


class Fingerprint:
    """A running hash of values."""

    def __init__(self) -> None:
        """Start with no values."""
        self._hash = hashlib.sha256()
        # The functions and classes that have been added, each with its place in that order.
        self._visited: dict[Any, int] = {}

    def copy(self) -> "Fingerprint":
        """Return a fingerprint that goes on from here, and leaves this one as it is."""
        other = Fingerprint()
        other._hash = self._hash.copy()
        other._visited = self._visited.copy()
        return other

    def hexdigest(self) -> str:
        """Return the hash of the values so far, in hexadecimal."""
        return self._hash.hexdigest()

    def add(self, value: Any) -> None:
        """Add a value and all that it reaches, or raise `UnknownValue`."""
        if type(value) in _SELF_DESCRIBING:
            self._write(value)
        elif isinstance(value, (FunctionType, type)):
            self._add_once(value)
        elif isinstance(value, (tuple, list)):
            self._write("sequence", len(value))
            self._add_once(type(value))
            for member in value:
                self.add(member)
        elif isinstance(value, Enum):
            self._write("member", value.name)
            self._add_once(type(value))
        elif isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
            self._write("array", value.dtype, value.shape, value.flags.c_contiguous)
            self._hash.update(value.tobytes())
        elif isinstance(value, dict):
            self._write("dict")
            self.add(list(value.items()))
        elif isinstance(value, set | frozenset):
            self._write("set")
            self.add(sorted(value, key=repr))  # A set's order differs between processes.
        elif isinstance(value, CodeType):
            self._add_code(value)
        elif isinstance(value, KernelDefinition):
            self._write("kernel", value.is_vector, value.is_part)
            self.add(value.function)
        elif isinstance(value, (ir.Type, np.dtype)) or get_origin(value):  # Types and annotations.
            self._write(value)
        elif isinstance(value, ContextVar):  # It has a value only while a kernel is compiled.
            self._write("variable", value.name)
        elif name := _library_name(value):
            self._write("library", name)
        elif isinstance(value, property):
            self.add(["property", value.fget, value.fset])
        elif hasattr(value, "__wrapped__"):  # A class method, or a function under `cache`.
            self._write(type(value).__name__)
            self.add(value.__wrapped__)
        else:
            raise UnknownValue(f"a {type(value).__name__} cannot be fingerprinted")

    def _write(self, *facts: Any) -> None:
        """Hash some values by their `repr`."""
        self._hash.update(repr(facts).encode())

    def _add_once(self, value: FunctionType | type) -> None:
        """Add a function or a class, or only refer back to it if it has been added before."""
        if value in self._visited:
            self._write("again", self._visited[value])
            return
        self._visited[value] = len(self._visited)
        if name := _library_name(value):
            self._write("library", name)
        elif isinstance(value, type):
            self._add_class(value)
        else:
            self._add_function(value)

    def _add_code(self, code: CodeType) -> None:
        """Add bytecode with its names and constants, which include any nested functions' code."""
        parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        self._write("code", parameters, names, code.co_flags, code.co_exceptiontable)
        self._write(len(code.co_code), len(code.co_consts))
        self._hash.update(code.co_code)
        for constant in code.co_consts:
            self.add(constant)

    def _add_function(self, function: FunctionType) -> None:
        """Add a function's code, its defaults, its closure, and the globals that it names."""
        self._add_code(function.__code__)
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        if closure or function.__defaults__ or function.__kwdefaults__:
            self.add([closure, function.__defaults__, function.__kwdefaults__])
        names = _names_in(function.__code__)
        if any(name.startswith(_PACKAGE) for name in names):
            raise UnknownValue(f"{function.__qualname__} imports from {_PACKAGE} as it runs")
        self._add_named(function.__globals__, names, ())

    def _add_named(
        self, namespace: dict[str, Any], names: list[str], modules: tuple[ModuleType, ...]
    ) -> None:
        """Add those of a module's values that some code names.

        Code may say `module.CONSTANT`, so a module that it names is searched for the same names.
        `modules` are those that the search is already inside.
        """
        for name in names:
            if name not in namespace:
                continue
            self._write("global", name)
            value = namespace[name]
            if not isinstance(value, ModuleType) or _library_name(value):
                self.add(value)
            elif value not in modules:
                self._add_named(vars(value), names, (*modules, value))

    def _add_class(self, cls: type) -> None:
        """Add a class's bases, methods and constants, such as a named tuple's `_fields`."""
        self._write("class", cls.__qualname__)
        self.add(cls.__bases__)
        if issubclass(cls, Enum):
            self.add({name: member.value for name, member in cls.__members__.items()})
        for name, member in vars(cls).items():
            if not _is_bookkeeping(cls, name, member):
                self._write("attribute", name)
                self.add(member)


def _is_bookkeeping(cls: type, name: str, member: Any) -> bool:
    """Return whether Python put this attribute in the class, as it does `__module__`."""
    if name.startswith("__annotate"):
        return True
    if hasattr(cls, "_fields") and name in (*cls._fields, "__new__"):
        return True
    if issubclass(cls, Enum) and not isinstance(member, FunctionType | property):
        return True
    return name.startswith("__") and not (callable(member) or isinstance(member, classmethod))


def _library_name(value: Any) -> str | None:
    """Return the full name of a library's module, class or function, and otherwise `None`."""
    if isinstance(value, ModuleType):
        name = value.__name__
    elif isinstance(value, np.ufunc):
        name = f"numpy.{value.__name__}"
    elif callable(value) and hasattr(value, "__qualname__"):
        name = f"{getattr(value, '__module__', None)}.{value.__qualname__}"
    else:
        return None
    return name if name.partition(".")[0] in _LIBRARIES else None


def _names_in(code: CodeType) -> list[str]:
    """Return the globals, attributes and imports that some code or any nested in it names."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return list(dict.fromkeys(names))
