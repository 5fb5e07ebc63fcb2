"""Compiled kernels on disk.

numba's own cache notices a change only in a kernel's own file, and trusts what it reads. Here an
entry is named by all the source that it was compiled from, and carries a checksum. Any entry that
cannot be read or written is compiled again.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl

from bayesinr.errors import OutputError
from bayesinr.files import write_atomically
from bayesinr.kernels.notices import before_compiling

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (bayesinr[\w.]*) import (\w*)", re.MULTILINE)
_CHECKSUM_BYTES = 32


@cache
def _source(module: str) -> bytes:
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_bytes() if path.is_file() else b""


@cache
def _source_digest(module: str) -> str:
    """Of a module, and of all of ours that it imports, however indirectly."""
    reached = [module]
    for name in reached:
        for home, first in _IMPORT.findall(_source(name)):
            reached += {home.decode(), f"{home.decode()}.{first.decode()}"} - {*reached}
    return hashlib.sha256(b"".join(map(_source, sorted(reached)))).hexdigest()[:16]


class KernelCache:
    """What numba's dispatcher asks of a cache."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.stem = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        # Now, as it is imported: by its first call, an upgrade may have replaced the files.
        self.source = _source_digest(function.__module__)

    @cached_property
    def _store(self) -> Any:
        """It finds the folder: beside the source, or else in the user's cache."""
        return CompileResultCacheImpl(self.function)

    @property
    def cache_path(self) -> str:
        return str(self._store.locator.get_cache_path())

    def _path(self, signature: Any, codegen: Any) -> Path:
        tools = sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
        build = repr((str(signature), codegen.magic_tuple(), tools)).encode()
        name = f"{self.stem}.{self.source}.{hashlib.sha256(build).hexdigest()[:16]}.nbc"
        return Path(self.cache_path, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError, RuntimeError):  # The second says that no folder can be written.
            content = self._path(signature, context.codegen()).read_bytes()
            checksum, entry = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(entry).digest() == checksum:
                # numba's own form for machine code. No file of a user's is ever read this way.
                return self._store.rebuild(context, pickle.loads(entry))
        for notify in before_compiling:
            notify()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, RuntimeError, OutputError):
            path = self._path(signature, compiled.codegen)
            entry = serialize.dumps(self._store.reduce(compiled))
            write_atomically(path, hashlib.sha256(entry).digest() + entry)
            for other in path.parent.glob(f"{self.stem}.*.nbc"):
                if self.source not in other.name:
                    other.unlink()
