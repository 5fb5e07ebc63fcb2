"""Refusing work that will not fit in this machine's memory, before it starts.

Three things bound the memory: what the machine has free, this process's `ulimit`, and on Linux the
*cgroups* that it is in, by which a container is limited. *Room* is the bytes left under one bound.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bayesinr.errors import LimitError

_NEVER_REFUSED_BYTES = 2**26  # Asking the system costs more than a small picture does.
_LARGE_BUFFER_BYTES = 2**24
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")  # Each of its lines is `id:controller:path`.


class _CgroupNames(NamedTuple):
    """Where one version of cgroups keeps its figures for memory."""

    limit_file: str
    usage_file: str
    cache_keys: tuple[str, ...]  # The lines of `memory.stat` for use that can be reclaimed.


# The key is a cgroup's controller. Version 1 calls it `memory`, and version 2 names none.
_CGROUP_NAMES = {
    "": _CgroupNames("memory.max", "memory.current", ("inactive_file", "active_file")),
    "memory": _CgroupNames(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
}


def require_memory(needed_bytes: float) -> None:
    """Raise a `LimitError` unless this many more bytes can be allocated."""
    if needed_bytes <= _NEVER_REFUSED_BYTES:
        return
    free = available_bytes()
    if needed_bytes > free:
        raise LimitError(
            f"it needs about {needed_bytes / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is "
            "free; use a larger machine"
        )


def available_bytes() -> int:
    """Return the least room under any of the bounds."""
    least_room = min([*_system_rooms(), *_cgroup_rooms()])
    return max(least_room, 0)


def _system_rooms() -> Iterator[int]:
    """Yield the machine's free memory, and then the room under each `ulimit` that is set."""
    import psutil

    yield psutil.virtual_memory().available
    process = psutil.Process()
    for limit_name, usage_name in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if not hasattr(psutil, limit_name):  # This platform has no such limit.
            continue
        soft_limit, _ = process.rlimit(getattr(psutil, limit_name))
        if soft_limit > 0:
            yield soft_limit - getattr(process.memory_info(), usage_name)


def _cgroup_rooms() -> Iterator[int]:
    """Yield the room in each cgroup that limits this process, and in those that contain them."""
    if not os.path.exists(_OWN_CGROUPS):
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        innermost = Path(path.lstrip("/"))
        for cgroup in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # It is not mounted here, or it has no limit.
                yield _room_in(_CGROUPS / controller / cgroup, _CGROUP_NAMES[controller])


def _room_in(folder: Path, names: _CgroupNames) -> int:
    """Return the room in the cgroup of this folder. Cached files count as room."""
    limit = int((folder / names.limit_file).read_text())
    usage = int((folder / names.usage_file).read_text())
    lines = (folder / "memory.stat").read_text().splitlines()
    statistics = dict(line.split() for line in lines)
    reclaimable = sum(int(statistics.get(key, 0)) for key in names.cache_keys)
    return limit - usage + reclaimable


@cache
def expect_large_buffers() -> None:
    """Allocate and free one large buffer, so that the C library will reuse smaller ones.

    glibc hands a freed block straight back to the system unless it has seen a larger one freed.
    Every tile's arrays would then be paged in afresh, which is a tenth of the time at `fast`. The
    buffer is never touched, and so takes no memory.
    """
    with suppress(MemoryError):
        bytes(_LARGE_BUFFER_BYTES)


def release_freed_memory() -> None:
    """Hand memory that has been freed back to the system, where the C library holds on to it.

    glibc keeps each thread's freed blocks for that thread, so they add to a later stage's peak.
    """
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    if trim:
        trim(ctypes.c_size_t(0))
