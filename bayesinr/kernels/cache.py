"""The cache of compiled kernels on disk.

An entry is a file `<module>.<kernel>.<code key>.<build key>.nbc`, which holds a checksum and then
the machine code. Between them, the two keys cover all that the machine code depends on:

- The *code key* is a fingerprint of the kernel's bytecode, of all that this reaches, and of our
  code generator. It is taken from memory, so it needs no source files.
- The *build key* covers the arguments' types, the CPU, numba's settings, and the versions of
  Python, numpy, numba and llvmlite.

A kernel whose entry cannot be named, read or written is compiled again.
"""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import llvmlite
import numpy as np
from llvmlite import binding

from bayesinr.errors import OutputError
from bayesinr.kernels.codegen import compile_kernel
from bayesinr.kernels.definition import KernelDefinition, Signature, signature_text
from bayesinr.kernels.fingerprint import Fingerprint, UnknownValue
from bayesinr.runtime.files import write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_KEY_DIGITS = 16  # With 64 bits, two versions of a kernel do not share a key by chance.
# The environment variables that change what numba generates begin with these.
_NUMBA_SETTINGS = ("NUMBA_CPU", "NUMBA_ENABLE", "NUMBA_BOUNDS", "NUMBA_OPT")


def numba_version() -> str:
    """Return the version of the numba that would be imported, if possible without importing it.

    Only numba's small `_version` module is run. The package's metadata would take longer to find
    than a kernel takes to load, and a bundled program may have none.
    """
    package = find_spec("numba")
    folders = package.submodule_search_locations if package else None
    spec = PathFinder.find_spec("numba._version", folders) if folders else None
    if spec and spec.loader:
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        return str(module.get_versions()["version"])
    import numba

    return str(numba.__version__)


@cache
def _platform() -> str:
    """Return, as text, the CPU, numba's settings, and the versions of Python and the libraries."""
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # Some ARM systems list none. The CPU's name then stands for them.
        features = ""
    cpu = binding.get_process_triple(), binding.get_host_cpu_name(), features
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_NUMBA_SETTINGS))
    versions = sys.version, np.__version__, numba_version(), llvmlite.__version__
    return repr((cpu, settings, versions))


@cache
def _generator_fingerprint() -> Fingerprint:
    """Return the fingerprint of the code generator, from which each kernel's goes on."""
    fingerprint = Fingerprint()
    fingerprint.add(compile_kernel)
    return fingerprint


def code_key(kernel: KernelDefinition) -> str | None:
    """Return a kernel's code key, or `None` if it reaches a value that cannot be hashed."""
    try:
        fingerprint = _generator_fingerprint().copy()
        fingerprint.add(kernel)
    except UnknownValue:
        return None
    return fingerprint.hexdigest()[:_KEY_DIGITS]


class CacheEntry:
    """The place in the cache of one kernel, compiled for one signature."""

    def __init__(self, kernel: KernelDefinition, signature: Signature) -> None:
        """Work out the entry's name, from the kernel's code as it now stands."""
        function = kernel.function
        self.kernel_name = f"{function.__module__.removeprefix('bayesinr.')}.{function.__name__}"
        self._module_file = function.__globals__.get("__file__")
        self._code_key = code_key(kernel)
        build = f"{signature_text(signature)} {_platform()}"
        build_key = hashlib.sha256(build.encode()).hexdigest()[:_KEY_DIGITS]
        self._file_name = f"{self.kernel_name}.{self._code_key}.{build_key}.nbc"

    def _folders(self) -> Iterator[Path]:
        """Yield the folders that may hold the entry, in order of preference."""
        if self._code_key is None:
            return
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            yield Path(chosen, "bayesinr")
            return
        if self._module_file:
            yield Path(self._module_file).parent / "__pycache__"
        from platformdirs import user_cache_path

        yield user_cache_path("bayesinr", appauthor=False)

    def read(self) -> bytes | None:
        """Return the compiled code from the first folder that has it undamaged, or `None`."""
        for folder in self._folders():
            with suppress(OSError):
                content = (folder / self._file_name).read_bytes()
                code = content[_CHECKSUM_BYTES:]
                if hashlib.sha256(code).digest() == content[:_CHECKSUM_BYTES]:
                    return code
        return None

    def write(self, code: bytes) -> None:
        """Store compiled code in the first folder that takes it, if any does.

        That folder's entries for other versions of the kernel's code are deleted.
        """
        for folder in self._folders():
            with suppress(OSError, OutputError):
                write_atomically(folder / self._file_name, hashlib.sha256(code).digest() + code)
                for entry in folder.glob(f"{self.kernel_name}.*.nbc"):
                    if f".{self._code_key}." not in entry.name:
                        entry.unlink(missing_ok=True)
                return
