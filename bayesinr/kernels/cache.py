"""Compiled kernels on disk.

An entry is named by all the source that it was compiled from, and carries a checksum. Any entry
that cannot be read or written is compiled again.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from bayesinr.errors import OutputError
from bayesinr.kernels.notices import before_compiling, compiled
from bayesinr.runtime.files import write_atomically

ENTRY = "bayesinr_kernel"  # The symbol that each one's code is called by.
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (bayesinr[\w.]*) import (\w*)", re.MULTILINE)
_CHECKSUM_BYTES = 32


@cache
def _source(module: str) -> bytes:
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_bytes() if path.is_file() else b""


@cache
def _imports(module: str) -> set[str]:
    found = _IMPORT.findall(_source(module))
    return {name.decode() for home, first in found for name in (home, home + b"." + first)}


@cache
def _source_digest(module: str) -> str:
    """Of a module, and of all of ours that it imports, however indirectly."""
    reached = [module, "bayesinr.kernels.building"]
    for name in reached:
        reached += _imports(name) - {*reached}
    return hashlib.sha256(b"".join(map(_source, sorted(reached)))).hexdigest()[:16]


@cache
def _build() -> str:
    """All else that the code depends on."""
    settings = (x for x in os.environ.items() if re.match("NUMBA_(CPU|ENABLE|BOUNDS|OPT)", x[0]))
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # As on some ARM systems. The name then stands for them.
        features = ""
    host = binding.get_process_triple(), binding.get_host_cpu_name(), features
    return repr((host, sorted(settings), sys.version, llvmlite.__version__))


class KernelCache:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.stem = f"{function.__module__.removeprefix('bayesinr.')}.{function.__name__}"
        # Now, as it is imported: by its first call, an upgrade may have replaced the files.
        self.source = _source_digest(function.__module__)

    def _folders(self) -> Iterator[Path]:
        """In order of preference. Any that can be read is used, though it cannot be written."""
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            yield Path(chosen, "bayesinr")
            return
        yield Path(self.function.__code__.co_filename).parent / "__pycache__"
        from platformdirs import user_cache_path

        yield user_cache_path("bayesinr", appauthor=False)

    def _name(self, kinds: object) -> str:
        build = hashlib.sha256(f"{kinds!r} {_build()}".encode()).hexdigest()[:16]
        return f"{self.stem}.{self.source}.{build}.nbc"

    def load(self, kinds: object) -> bytes | None:
        for folder in self._folders():
            with suppress(OSError):
                content = (folder / self._name(kinds)).read_bytes()
                checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(code).digest() == checksum:
                    return code
        for notify in before_compiling:
            notify()
        return None

    def save(self, kinds: object, code: bytes) -> None:
        compiled.append(self.stem)
        for folder in self._folders():
            with suppress(OSError, OutputError):
                write_atomically(folder / self._name(kinds), hashlib.sha256(code).digest() + code)
                for other in folder.glob(f"{self.stem}.*.nbc"):
                    if self.source not in other.name:
                        other.unlink(missing_ok=True)
                return
