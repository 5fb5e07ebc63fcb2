"""Choosing names for the files that a run writes, so that no two land on each other."""

import os
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Generic, TypeVar

from bayesinr.bitstream.source import suffix_of
from bayesinr.runtime.files import OWN_PREFIX

T = TypeVar("T")
COMPRESSED_SUFFIX = ".bin"
_MOST_NAME_BYTES = 255  # The limit of nearly every file system.
_SHORTENED_BYTES = 200


def stem_of(name: str) -> str:
    """Return a name without its extension, if it has one that a compressed file can record.

    So `a.png` gives `a`, and `Dr. Smith chest CT` stays whole.
    """
    return name.removesuffix(suffix_of(name))


def candidate_names(stems: list[str], suffix: str) -> Iterator[str]:
    """Yield each stem with the suffix if that is short enough, then numbered names without end."""
    for stem in stems:
        if len(os.fsencode(stem + suffix)) <= _MOST_NAME_BYTES:
            yield stem + suffix
    short = stems[-1]
    while len(os.fsencode(short)) > _SHORTENED_BYTES:
        short = short[:-1]
    for number in count(2):
        yield f"{short}.{number}{suffix}"


def disk_folds_names(folder: Path) -> bool:
    """Return whether the disk of `folder` takes two cases, or two forms of an accent, as one name.

    This makes a hidden file there for a moment. Where it cannot, the answer is the safe one, true.
    """
    existing = next(path for path in (folder, *folder.parents) if os.path.isdir(path))
    with (
        suppress(OSError, UnicodeError),
        tempfile.NamedTemporaryFile(dir=existing, prefix=f"{OWN_PREFIX}\u00e9") as probe,
    ):
        name = Path(probe.name).name
        variants = (name.upper(), unicodedata.normalize("NFD", name))
        return any(os.path.lexists(existing / variant) for variant in variants)
    return True


class Places(Generic[T]):
    """The paths that a run has given out, each with its holder."""

    def __init__(self, *, is_on_disk: bool = True) -> None:
        """Start with none. Without `is_on_disk`, no two different paths are the same place."""
        self._is_on_disk = is_on_disk
        self._holders: dict[str, dict[str, T]] = {}  # By the folded path, then by the exact one.
        self._real_folder = cache(os.path.realpath)
        self._folds = cache(disk_folds_names)

    def _keys(self, path: Path) -> tuple[str, str]:
        """Return a path as a disk that folds names sees it, and as any other disk does."""
        exact = str(path)
        if self._is_on_disk:
            exact = os.path.join(self._real_folder(path.parent), path.name)
        return unicodedata.normalize("NFC", exact).casefold(), exact

    def holder_of(self, path: Path) -> T | None:
        """Return what holds the place that a file at `path` would take, if anything does."""
        folded, exact = self._keys(path)
        lookalikes = self._holders.get(folded, {})
        if exact in lookalikes:
            return lookalikes[exact]
        if lookalikes and self._is_on_disk and self._folds(Path(exact).parent):
            return next(iter(lookalikes.values()))
        return None

    def give(self, path: Path, holder: T) -> None:
        """Note that `holder` has this place."""
        folded, exact = self._keys(path)
        self._holders.setdefault(folded, {})[exact] = holder
