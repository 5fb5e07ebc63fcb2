"""Walking a tree of folders, and picking from it the files that a command takes."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from bayesinr.errors import ImageError
from bayesinr.losses import listing
from bayesinr.runtime.files import OWN_PREFIX


class Kind(StrEnum):
    """What an entry of a folder is. A catalogue stores these values."""

    FILE = "file"
    FOLDER = "folder"
    LINK = "link"
    PIPE = "pipe"
    SOCKET = "socket"
    DEVICE = "device"
    UNREADABLE = "unreadable"


_KINDS_BY_FILE_TYPE = {
    stat.S_IFREG: Kind.FILE,
    stat.S_IFDIR: Kind.FOLDER,
    stat.S_IFLNK: Kind.LINK,
    stat.S_IFIFO: Kind.PIPE,
    stat.S_IFSOCK: Kind.SOCKET,
}


class Entry(NamedTuple):
    """A file, folder or link that was named, or that lies under a folder which was named."""

    path: Path
    inside: Path = Path()  # The folders between the one that was named and this entry.
    kind: Kind = Kind.FILE
    cause: str = ""  # Why it is unreadable.

    @property
    def relative(self) -> Path:
        """The path from the folder that was named."""
        return self.inside / self.path.name

    @property
    def is_hidden(self) -> bool:
        """Whether its name, or that of a folder that it is inside, starts with a dot."""
        return any(name.startswith(".") for name in self.relative.parts)


def entry_at(path: Path, inside: Path = Path(), *, follows_links: bool = False) -> Entry:
    """Return the entry at `path`.

    With `follows_links`, a link counts as the file or folder that it leads to. A link that is
    broken, or that leads to a folder which it is inside, stays a link.
    """
    try:
        file_type = stat.S_IFMT(path.lstat().st_mode)
    except OSError as error:
        return Entry(path, inside, Kind.UNREADABLE, str(error.strerror))
    kind = _KINDS_BY_FILE_TYPE.get(file_type, Kind.DEVICE)
    if kind == Kind.LINK and follows_links:
        if os.path.isfile(path):
            kind = Kind.FILE
        elif os.path.isdir(path) and not _leads_back(path, inside):
            kind = Kind.FOLDER
    return Entry(path, inside, kind)


def _leads_back(link: Path, inside: Path) -> bool:
    """Return whether a link leads to one of the folders that the walk came through."""
    folders_above = link.parents[: len(inside.parts) + 1]
    return os.path.realpath(link) in map(os.path.realpath, folders_above)


def list_folder(folder: Path, inside: Path, *, follows_links: bool) -> list[Entry]:
    """Return a folder's entries in order of name, or the folder itself if it is unreadable."""
    try:
        paths = sorted(folder.iterdir(), key=lambda path: path.name)
    except OSError as error:
        return [Entry(folder, inside.parent, Kind.UNREADABLE, str(error.strerror))]
    return [entry_at(path, inside, follows_links=follows_links) for path in paths]


def walk(top: Path, enters: Callable[[Entry], bool], *, follows_links: bool) -> Iterator[Entry]:
    """Yield a folder's entries, and then those of each subfolder that `enters` accepts."""
    waiting = [(top, Path())]
    while waiting:
        folder, inside = waiting.pop()
        entries = list_folder(folder, inside, follows_links=follows_links)
        yield from entries
        for entry in reversed(entries):
            if entry.kind == Kind.FOLDER and enters(entry):
                waiting.append((entry.path, entry.relative))


def subfolders_warning(folder: Path, names: list[str]) -> str:
    """Return the warning that these subfolders are left out for want of `-r`."""
    return f"warning: {folder}: its subfolders are skipped ({listing(names, 3)}); add -r"


def nothing_found(folder: Path, noun: str, recursive: bool, has_subfolders: bool) -> ImageError:
    """Return the error for a folder that holds nothing which a command takes."""
    if recursive:
        return ImageError(f"{folder}: no {noun}s in this tree")
    hint = "; add -r for its subfolders" if has_subfolders else ""
    return ImageError(f"{folder}: no {noun}s directly in this folder{hint}")


@dataclass
class Scan:
    """A search for images under the paths that were named, and what it has met so far."""

    is_image: Callable[[Path], bool]
    recursive: bool
    why_skipped: Callable[[Path], str | None] = lambda path: None
    takes_others: bool = False  # Whether it gathers all other entries too, and links as links.
    output_folder: str | None = None  # The real path of a folder that is not entered.
    images: list[Entry] = field(default_factory=list)
    folders: list[Entry] = field(default_factory=list)
    others: list[Entry] = field(default_factory=list)
    unreadable: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: int = 0
    _first_refusal: str = ""  # The first image that was skipped in the current folder, and why.

    def add(self, sources: Iterable[Path]) -> None:
        """Search each folder, and take each other path as an image. No image is taken twice."""
        for source in sources:
            if os.path.isdir(source):
                self._add_folder(source)
            else:
                self.images.append(Entry(source))
        distinct: dict[str, Entry] = {}
        for image in self.images:
            distinct.setdefault(os.path.abspath(image.path), image)
        self.images = list(distinct.values())

    def _add_folder(self, top: Path) -> None:
        """Sort all that is under a folder into the lists, and refuse one that has nothing."""
        count_before = len(self.images) + len(self.unreadable)
        not_entered = []
        self._first_refusal = ""
        for entry in walk(top, self._enters, follows_links=not self.takes_others):
            if entry.kind == Kind.UNREADABLE:
                self.unreadable.append(entry)
            elif entry.kind != Kind.FOLDER:
                self._add_file(entry)
            elif self._enters(entry):
                self.folders.append(entry)
            elif os.path.realpath(entry.path) == self.output_folder:
                self._warn_of_images_in_output(entry.path)
            else:
                self.skipped += 1
                if not entry.is_hidden:
                    not_entered.append(entry.path.name)
        if not_entered:
            self.notes.append(subfolders_warning(top, not_entered))
        if len(self.images) + len(self.unreadable) == count_before and not self.takes_others:
            if self._first_refusal:
                raise ImageError(f"{top}: all its images are skipped, as is {self._first_refusal}")
            raise nothing_found(top, "image", self.recursive, bool(not_entered))

    def _enters(self, folder: Entry) -> bool:
        """Return whether the search goes into this subfolder."""
        if not self.recursive or (folder.is_hidden and not self.takes_others):
            return False
        return os.path.realpath(folder.path) != self.output_folder

    def _add_file(self, entry: Entry) -> None:
        """Take an entry that is no folder as an image or as another file, or count it skipped."""
        if self._is_shown_image(entry):
            self.images.append(entry)
        elif self.takes_others and entry.kind != Kind.DEVICE:
            self.others.append(entry)
        elif not entry.path.name.startswith(OWN_PREFIX):
            self.skipped += 1
            if not entry.is_hidden and (reason := self.why_skipped(entry.path)):
                self.notes.append(f"{entry.path}: skipped: {reason}")
                self._first_refusal = self._first_refusal or f"{entry.path}: {reason}"

    def _is_shown_image(self, entry: Entry) -> bool:
        """Return whether an entry is an image that is not hidden."""
        return entry.kind == Kind.FILE and not entry.is_hidden and self.is_image(entry.path)

    def _warn_of_images_in_output(self, folder: Path) -> None:
        """Add a warning if the output folder, which is not searched, holds images."""
        entries = walk(folder, lambda entry: not entry.is_hidden, follows_links=True)
        if any(map(self._is_shown_image, entries)):
            self.notes.append(f"warning: {folder}: its images are skipped: it is the output folder")


def find_images(
    sources: Iterable[Path], note: Callable[[str], None] = lambda text: None
) -> list[Path]:
    """Return every image that `compress -r` would read, and `note` what could not be read."""
    from bayesinr.io.reading import is_image

    images = []
    for source in sources:
        if not os.path.exists(source):
            raise ImageError(f"{source}: no such folder or file")
        scan = Scan(is_image, recursive=True)
        scan.add([source])
        images += sorted(entry.path for entry in scan.images)
        for entry in scan.unreadable:
            note(f"{entry.path}: skipped: {entry.cause}")
    return list(dict.fromkeys(images))
