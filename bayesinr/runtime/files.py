"""Writing a file whole or not at all, and no more readable than its source."""

import hashlib
import os
import secrets
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace as with_fields
from pathlib import Path
from typing import BinaryIO

from bayesinr.errors import OutputError
from bayesinr.runtime.attributes import Attributes, apply_attributes, read_attributes
from bayesinr.runtime.blobs import Blob, Spool, write_blob

OWN_PREFIX = ".bayesinr-"  # The hidden files that this program leaves in a folder start so.
_PARTIAL_SUFFIX = ".partial"

Content = Blob | Callable[[BinaryIO], object]  # A file's bytes, or a function that writes them.


def _exists_error(path: Path) -> OutputError:
    """Return the error for an output whose name is taken."""
    return OutputError(f"{path} exists; add --force to overwrite it")


def refuse_existing(path: Path, force: bool) -> None:
    """Raise `OutputError` if `path` is a folder, or if it exists and may not be replaced."""
    # Path's own tests raise on a name that is too long.
    if os.path.isdir(path) and not os.path.islink(path):
        raise OutputError(f"{path} is a folder; name a file")
    if os.path.lexists(path) and not force:
        raise _exists_error(path)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's errors into an `OutputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error


def make_folder(path: Path, like: Attributes) -> None:
    """Make a folder with the permissions of `like`, unless it exists. Its owner can write in it."""
    with writing(path):
        if os.path.isdir(path):
            return
        path.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        mode = like.mode | stat.S_IRWXU
        apply_attributes(path, with_fields(like, mode=mode, modified_ns=None, extended=like.acls))


def write_atomically(
    path: Path,
    content: Content,
    *,
    like: Attributes | None = None,
    replace: bool = True,
    may_stream: bool = True,
) -> list[str]:
    """Write a file whole or not at all, and return the names of attributes that were refused.

    The file gets the attributes `like`, but stays as private as any file that it replaces. A link
    at `path` is replaced, and never written through. With `may_stream`, a pipe or a device at
    `path` is written to instead. Without `replace`, only one of two writers succeeds.
    """
    fill = content if callable(content) else lambda file: write_blob(content, file)
    with writing(path):
        if may_stream and path.exists() and not path.is_file() and not path.is_dir():
            with path.open("wb") as stream:
                fill(stream)
            return []
        attributes = _attributes_for(path, like)
        first_mode = 0o600 if attributes else 0o666
        with putting_in_place(path, replace=replace) as partial:
            if attributes and isinstance(content, Spool) and content.save_as(partial):
                return apply_attributes(partial, attributes)
            with open(
                partial, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)
            ) as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
            return apply_attributes(partial, attributes) if attributes else []


def _attributes_for(path: Path, like: Attributes | None) -> Attributes | None:
    """Return the attributes for a new file at `path`, given any file that it will replace."""
    if path.is_symlink() or not path.is_file():
        return like
    replaced = read_attributes(path).for_derived_file()
    if like is None:
        return with_fields(replaced, modified_ns=None)
    return like.as_private_as(replaced)


@contextmanager
def putting_in_place(path: Path, *, replace: bool) -> Iterator[Path]:
    """Yield a hidden name beside `path`, and then rename to `path` what was made under it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{partial_stem(path)}.{secrets.token_hex(6)}{_PARTIAL_SUFFIX}")
    try:
        yield partial
        if replace:
            partial.replace(path)
        elif not _move_unless_taken(partial, path):
            raise _exists_error(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def partial_stem(path: Path) -> str:
    """Return how the names of the unfinished versions of `path` start."""
    return OWN_PREFIX + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]


def _move_unless_taken(partial: Path, target: Path) -> bool:
    """Give `partial` the name `target`, and return false if another file has that name."""
    try:
        if os.name == "nt":  # There, renaming never replaces.
            partial.rename(target)
            return True
        try:
            os.link(partial, target, follow_symlinks=False)
        except OSError:
            # The name is taken, or the disk has no hard links. Claiming the name tells which.
            target.touch(0o600, exist_ok=False)
            partial.replace(target)
    except FileExistsError:
        return False
    return True


def remove_leftovers(paths: Iterable[Path]) -> None:
    """Delete what a process that was killed had begun to write of these files."""
    stems_by_folder = defaultdict[Path, set[str]](set)
    for path in paths:
        stems_by_folder[path.parent].add(partial_stem(path))
    for folder, stems in stems_by_folder.items():
        with suppress(OSError):
            for leftover in folder.glob(f"{OWN_PREFIX}*{_PARTIAL_SUFFIX}"):
                if leftover.name.rsplit(".", 2)[0] in stems:
                    leftover.unlink()
