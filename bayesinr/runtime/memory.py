"""Refusing work that will not fit in this machine's memory, before it starts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bayesinr.errors import LimitError

_NEVER_REFUSED_BYTES = 2**26  # Asking the system costs more than a small picture does.
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# By a cgroup's controller: the files of its limit and of its use, and the key of what is in use but
# can be reclaimed. Version 2 names no controller.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file", "active_file"),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
        "total_active_file",
    ),
}


def _cgroup_room() -> Iterator[int]:
    """A container's limit, which the system's own figure ignores. A parent's limit holds too."""
    lines = _OWN_CGROUPS.read_text().splitlines() if os.path.exists(_OWN_CGROUPS) else []
    for _, controller, name in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        (limit, used, *caches), own = _CGROUP_FILES[controller], Path(name.lstrip("/"))
        for folder in (_CGROUPS / controller / x for x in (own, *own.parents)):
            with suppress(OSError, ValueError):  # No such level, or no limit on it.
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield room + sum(int(stat.get(key, 0)) for key in caches)


def _system_room() -> Iterator[int]:
    """The machine's, and what is left under any `ulimit`."""
    import psutil

    yield psutil.virtual_memory().available
    process = psutil.Process()
    for name, field in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if hasattr(psutil, name) and (limit := process.rlimit(getattr(psutil, name))[0]) > 0:
            yield limit - getattr(process.memory_info(), field)


def available_bytes() -> int:
    return max(min([*_system_room(), *_cgroup_room()]), 0)


def require_memory(needed_bytes: float) -> None:
    if needed_bytes > _NEVER_REFUSED_BYTES and needed_bytes > (free := available_bytes()):
        raise LimitError(
            f"it needs about {needed_bytes / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is "
            "free; use a larger machine"
        )
