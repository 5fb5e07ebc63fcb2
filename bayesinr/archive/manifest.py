"""A folder's record of what each result was made from, and with which request."""

import hashlib
import os
from collections import defaultdict
from contextlib import suppress
from enum import Enum, auto
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from bayesinr.errors import OutputError
from bayesinr.runtime.blobs import Blob, stream_of
from bayesinr.runtime.files import OWN_PREFIX, carry_access

MANIFEST = f"{OWN_PREFIX}manifest"
_DIGITS = 32
COPIED = "0" * _DIGITS  # The request of a file that was carried over unchanged.


def digest_of(data: Blob | Path) -> str:
    try:
        with data.open("rb") if isinstance(data, Path) else stream_of(data) as file:
            return hashlib.file_digest(cast(BufferedIOBase, file), "sha256").hexdigest()[:_DIGITS]
    except OSError as error:
        raise OutputError(f"cannot read {error.filename}: {error.strerror}") from error


class Standing(Enum):
    UNKNOWN = auto()
    SAME = auto()
    OTHER_SOURCE = auto()
    OTHER_REQUEST = auto()


class Manifest:
    """A line has the digests of a result, its source and its request. Release 2 wrote no request.

    It spares making a result again, and tells apart sources that are nearly alike. It may be
    deleted.
    """

    def __init__(self, folder: Path) -> None:
        self._made = defaultdict[str, set[tuple[str, ...]]](set)
        with (
            suppress(OSError),
            (folder / MANIFEST).open(encoding="ascii", errors="replace") as file,
        ):
            for words in map(str.split, file):
                if len(words) in (2, 3) and {*map(len, words)} == {_DIGITS}:
                    self._made[words[0]].add(tuple(words[1:]))
        self._copies = {result for result, made in self._made.items() if (result, COPIED) in made}

    def vouches(self, result: str, source: str) -> bool | None:
        """`None` for a result that it does not know."""
        return any(x[0] == source for x in self._made[result]) if result in self._made else None

    def standing(self, result: str, source: str, request: str) -> Standing:
        if not (made := {x for x in self._made.get(result, ()) if len(x) == 2}):
            return Standing.UNKNOWN
        if (source, request) in made:
            return Standing.SAME
        return Standing.OTHER_REQUEST if self.vouches(result, source) else Standing.OTHER_SOURCE

    def is_copied(self, path: Path) -> bool:
        """Whether it is another program's file, whatever it looks like."""
        return bool(self._copies) and digest_of(path) in self._copies


def record(folder: Path, result: str, source: str, request: str, like: os.stat_result) -> None:
    """A digest can confirm a guess at a file, so the manifest is no more readable than `like`."""
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        path = folder / MANIFEST
        mode = (path.stat().st_mode if path.exists() else 0o666) & like.st_mode & 0o666 | 0o600
        with open(
            path, "a", encoding="ascii", opener=lambda x, flags: os.open(x, flags, 0o600)
        ) as file:
            file.write(f"\n{result} {source} {request}")  # A line that was cut spoils no other.
        carry_access(path, like, mode)
