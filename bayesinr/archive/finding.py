"""Walking a tree of folders, and picking from it the files that a command takes."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from bayesinr.errors import ImageError
from bayesinr.losses import listing
from bayesinr.runtime.files import OWN_PREFIX


class Kind(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()  # It is broken, or leads round in a circle. Any other link is followed.
    SPECIAL = auto()  # A pipe, a socket or a device.
    UNREADABLE = auto()


class Entry(NamedTuple):
    path: Path
    inside: Path = Path()  # The folders between the one that was named and it.
    kind: Kind = Kind.FILE
    cause: str = ""  # Why it is unreadable.

    @property
    def relative(self) -> Path:
        return self.inside / self.path.name

    @property
    def is_hidden(self) -> bool:
        return any(name.startswith(".") for name in self.relative.parts)


def _entry(path: Path, inside: Path, above: frozenset[str]) -> Entry:
    if os.path.isfile(path):
        return Entry(path, inside)
    if os.path.isdir(path) and os.path.realpath(path) not in above:
        return Entry(path, inside, Kind.FOLDER)
    try:
        is_link = stat.S_ISLNK(path.lstat().st_mode)
    except OSError as error:
        return Entry(path, inside, Kind.UNREADABLE, str(error.strerror))
    return Entry(path, inside, Kind.LINK if is_link else Kind.SPECIAL)


def walk(
    folder: Path,
    enters: Callable[[Entry], bool],
    inside: Path = Path(),
    above: frozenset[str] = frozenset(),
) -> Iterator[Entry]:
    """All that is in it, in order of name, and then in each subfolder that it `enters`."""
    try:
        paths = sorted(x for x in folder.iterdir() if not x.name.startswith(OWN_PREFIX))
    except OSError as error:
        yield Entry(folder, inside.parent, Kind.UNREADABLE, str(error.strerror))
        return
    above |= {os.path.realpath(folder)}
    entries = [_entry(path, inside, above) for path in paths]
    yield from entries
    for entry in (x for x in entries if x.kind == Kind.FOLDER and enters(x)):
        yield from walk(entry.path, enters, entry.relative, above)


@dataclass
class Search:
    wanted: Callable[[Path], bool]
    noun: str
    recursive: bool
    why_not: Callable[[Path], str | None] = lambda path: None  # For a file that deserves a word.
    takes_others: bool = False  # Whether all that is not wanted is gathered too.
    avoided: str | None = None  # The real path of a folder that is not entered.
    folders: list[Entry] = field(default_factory=list)
    others: list[Entry] = field(default_factory=list)
    unreadable: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: int = 0

    def files(self, sources: Iterable[Path]) -> list[Entry]:
        files: dict[str, Entry] = {}
        for source in sources:
            for entry in self._in_folder(source) if os.path.isdir(source) else [Entry(source)]:
                files.setdefault(os.path.abspath(entry.path), entry)
        return list(files.values())

    def _enters(self, folder: Entry) -> bool:
        is_shown = self.takes_others or not folder.is_hidden
        return self.recursive and is_shown and os.path.realpath(folder.path) != self.avoided

    def _in_folder(self, folder: Path) -> list[Entry]:
        found, passed, before = [], [], len(self.others) + len(self.unreadable)
        for entry in walk(folder, self._enters):
            if entry.kind == Kind.UNREADABLE:
                self.unreadable.append(entry)
            elif entry.kind == Kind.FOLDER:
                passed += self._take_folder(entry)
            elif entry.kind == Kind.FILE and not entry.is_hidden and self.wanted(entry.path):
                found.append(entry)
            elif self.takes_others and entry.kind != Kind.SPECIAL:
                self.others.append(entry)
            else:
                self.skipped += 1
                if not entry.is_hidden and (reason := self.why_not(entry.path)):
                    self.notes.append(f"{entry.path}: skipped: {reason}")
        if passed:
            self.notes.append(
                f"warning: {folder}: its subfolders are skipped ({listing(passed, 3)}); add -r"
            )
        if not found and len(self.others) + len(self.unreadable) == before:
            where = "in this tree" if self.recursive else "directly in this folder"
            raise ImageError(
                f"{folder}: no {self.noun}s {where}" + "; add -r for its subfolders" * bool(passed)
            )
        return found

    def _take_folder(self, entry: Entry) -> list[str]:
        """Its name, if only `-r` is lacking."""
        if self._enters(entry):
            self.folders.append(entry)
        elif os.path.realpath(entry.path) == self.avoided:
            inner = (x for x in walk(entry.path, lambda x: not x.is_hidden) if not x.is_hidden)
            if any(x.kind == Kind.FILE and self.wanted(x.path) for x in inner):
                self.notes.append(
                    f"warning: {entry.path}: its {self.noun}s are skipped: it is the output folder"
                )
        else:
            self.skipped += 1
            return [entry.path.name] * (not entry.is_hidden)
        return []


def find_images(
    sources: Iterable[Path], note: Callable[[str], None] = lambda text: None
) -> list[Path]:
    """Every image that `compress -r` would read."""
    from bayesinr.image.reading import is_image

    search, sources = Search(is_image, "image", recursive=True), [*sources]
    for source in (source for source in sources if not os.path.exists(source)):
        raise ImageError(f"{source}: no such folder or file")
    found = [x for source in sources for x in sorted(own.path for own in search.files([source]))]
    for entry in search.unreadable:
        note(f"{entry.path}: skipped: {entry.cause}")
    return list(dict.fromkeys(found))
