"""Writing a file whole or not at all, and no more readable than its source."""

import hashlib
import itertools
import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bayesinr.errors import OutputError

OWN_PREFIX = ".bayesinr-"  # Of the hidden files that this program leaves in a folder.
_PARTIAL = ".partial"


def _exists(path: Path) -> OutputError:
    return OutputError(f"{path} exists; add --force to overwrite it")


def refuse_existing(path: Path, force: bool) -> None:
    if os.path.isdir(path):  # Path's own test raises on a name that is too long.
        raise OutputError(f"{path} is a folder; name a file")
    if os.path.lexists(path) and not force:
        raise _exists(path)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error


def _partial_stem(path: Path) -> str:
    return f"{OWN_PREFIX}{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}"


def carry_access(path: Path, like: os.stat_result, mode: int) -> None:
    """Give `path` the owner and group of `like` where that is allowed, and this mode."""
    for owner in (like.st_uid, -1):
        with suppress(OSError, AttributeError):  # Only some users and systems can.
            os.chown(path, owner, like.st_gid)
            break
    with suppress(OSError):  # A FAT disk has no modes.
        if path.stat().st_gid != like.st_gid:  # Another group gets only what everybody has.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        path.chmod(mode)


def make_folder(path: Path, like: os.stat_result) -> None:
    """With the permissions of `like`, if it is new. Its owner can always write in it."""
    with writing(path), suppress(FileExistsError):
        path.mkdir(stat.S_IRWXU, parents=True)
        carry_access(path, like, stat.S_IMODE(like.st_mode) | stat.S_IRWXU)


def write_atomically(
    path: Path,
    content: bytes | Callable[[BinaryIO], object],
    *,
    like: os.stat_result | None = None,
    replace: bool = True,
) -> None:
    """The file gets the permissions and times of `like`, and none that a replaced one lacked.

    `content` is its bytes, or writes them. Without `replace`, of two writers only one succeeds.
    """
    fill = content if callable(content) else lambda file: file.write(content)
    with writing(path):
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as file:
                fill(file)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{_partial_stem(target)}.{secrets.token_hex(6)}{_PARTIAL}")
        old = target.stat() if target.exists() else None
        model = old or like
        mode = 0o600 if model else 0o666
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError):  # Some mounts set no times.
                if like:
                    os.utime(partial, ns=(like.st_atime_ns, like.st_mtime_ns))
            if model:
                carry_access(
                    partial, like or model, model.st_mode & (like or model).st_mode & 0o777
                )
            if replace:
                partial.replace(target)
            elif not _moved_unless_taken(partial, target):
                raise _exists(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def _moved_unless_taken(partial: Path, target: Path) -> bool:
    try:
        if os.name == "nt":  # There, renaming never replaces.
            partial.rename(target)
            return True
        try:
            os.link(partial, target)
        except (
            OSError
        ):  # It is taken, or the disk has no hard links. Claiming the name tells which.
            target.touch(0o600, exist_ok=False)
            partial.replace(target)
    except FileExistsError:
        return False
    return True


def remove_leftovers(paths: Iterable[Path]) -> None:
    """What a process that was killed had begun to write of these."""
    for folder, own in itertools.groupby(paths, lambda path: path.parent):
        stems = {*map(_partial_stem, own)}
        with suppress(OSError):
            for found in folder.glob(f".*{_PARTIAL}"):
                if found.name.rsplit(".", 2)[0] in stems:
                    found.unlink()
