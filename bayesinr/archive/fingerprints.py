"""Telling files apart: by a hash of their bytes, or cheaply by what the file system says."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bayesinr.errors import FormatError
from bayesinr.runtime.blobs import Blob, chunks_of


def sha256_of(content: Blob | Path) -> str:
    """Return the SHA-256 of some bytes, or of a file's, in hexadecimal."""
    if not isinstance(content, Path):
        digest = hashlib.sha256()
        for chunk in chunks_of(content):
            digest.update(chunk)
        return digest.hexdigest()
    try:
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FormatError(f"cannot read {content}: {error.strerror}") from error


def sha256_of_names(names: Iterable[str]) -> str:
    """Return the SHA-256 of the names in a folder, sorted as bytes and joined by slashes."""
    return sha256_of(b"/".join(sorted(map(os.fsencode, names))))


class Stamp(NamedTuple):
    """What the file system says of a file. Any change to the file changes its stamp."""

    device: int
    inode: int
    links: int
    size: int
    modified_ns: int
    changed_ns: int  # Unlike the time of modification, no program can set this back.


def stamp_of(path: Path, *, follows_link: bool = True) -> Stamp | None:
    """Return the stamp of `path`, or `None` if there is nothing there."""
    try:
        status = os.stat(path, follow_symlinks=follows_link)
    except OSError:
        return None
    return Stamp(
        device=status.st_dev,
        inode=status.st_ino,
        links=status.st_nlink,
        size=status.st_size,
        modified_ns=status.st_mtime_ns,
        changed_ns=status.st_ctime_ns,
    )
