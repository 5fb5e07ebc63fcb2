"""Writing a file whole or not at all."""

import hashlib
import itertools
import os
import secrets
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bayesinr.errors import OutputError

_PARTIAL = ".partial"


def refuse_existing(path: Path, force: bool) -> None:
    if os.path.isdir(path):  # Path's own test raises on a name that is too long.
        raise OutputError(f"{path} is a folder; name a file")
    if os.path.lexists(path) and not force:
        raise OutputError(f"{path} exists; add --force to overwrite it")


def _partial_stem(path: Path) -> str:
    return f".bayesinr-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}"


def write_atomically(path: Path, data: bytes, times_ns: tuple[int, int] | None = None) -> None:
    """A file that is replaced keeps its permissions."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{_partial_stem(target)}.{secrets.token_hex(6)}{_PARTIAL}")
        old = target.stat() if target.exists() else None
        mode = 0o600 if old else 0o666
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError, AttributeError):  # Only some users and systems can.
                if old:
                    os.chown(partial, old.st_uid, old.st_gid)
            with suppress(OSError):  # A FAT disk has no modes,
                if old:
                    partial.chmod(stat.S_IMODE(old.st_mode))
            with suppress(OSError):  # and some mounts set no times.
                if times_ns:
                    os.utime(partial, ns=times_ns)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error


def remove_leftovers(paths: Iterable[Path]) -> None:
    """What a process that was killed had begun to write of these."""
    for folder, own in itertools.groupby(paths, lambda path: path.parent):
        stems = {*map(_partial_stem, own)}
        with suppress(OSError):
            for found in folder.glob(f".*{_PARTIAL}"):
                if found.name.rsplit(".", 2)[0] in stems:
                    found.unlink()
