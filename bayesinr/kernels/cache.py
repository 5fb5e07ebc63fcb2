"""Compiled kernels on disk.

numba's own cache notices a change only in a kernel's own file, and trusts what it reads. Here an
entry is named by all the source that it was compiled from, and carries a checksum. Any entry that
cannot be read or written is compiled again. numba's search for a folder is not used either: it
takes only one that it can write, and on Windows its test of that can hang.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.compiler import CompileResult

from bayesinr.errors import OutputError
from bayesinr.files import write_atomically
from bayesinr.kernels.notices import before_compiling, compiled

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
        self.stem = f"{function.__module__.removeprefix('bayesinr.')}.{function.__name__}"
        # Now, as it is imported: by its first call, an upgrade may have replaced the files.
        self.source = _source_digest(function.__module__)

    @property
    def cache_path(self) -> str:
        return str(self._folders()[0])

    def _folders(self) -> list[Path]:
        """In order of preference. Any that can be read is used, though it cannot be written."""
        from platformdirs import user_cache_path

        beside = Path(self.function.__code__.co_filename).parent / "__pycache__"
        chosen = [Path(numba.config.CACHE_DIR, "bayesinr")] * bool(numba.config.CACHE_DIR)
        return chosen or [beside, user_cache_path("bayesinr", appauthor=False)]

    def _name(self, signature: Any, codegen: Any) -> str:
        tools = sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
        build = repr((str(signature), codegen.magic_tuple(), tools)).encode()
        return f"{self.stem}.{self.source}.{hashlib.sha256(build).hexdigest()[:16]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._name(signature, context.codegen())
        for folder in self._folders():
            with suppress(OSError):
                content = (folder / name).read_bytes()
                checksum, entry = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(entry).digest() == checksum:
                    # numba's own form for machine code. No file of a user's is ever read this way.
                    return CompileResult._rebuild(context, *pickle.loads(entry))
        for notify in before_compiling:
            notify()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        compiled.append(self.stem)
        name, entry = self._name(signature, result.codegen), serialize.dumps(result._reduce())
        for folder in self._folders():
            with suppress(OSError, OutputError):
                write_atomically(folder / name, hashlib.sha256(entry).digest() + entry)
                for other in folder.glob(f"{self.stem}.*.nbc"):
                    if self.source not in other.name:
                        other.unlink(missing_ok=True)
                return
