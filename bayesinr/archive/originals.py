"""The originals that `verify --against` compares with: all that deleting them would take away."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bayesinr.archive.fingerprints import Stamp, stamp_of
from bayesinr.archive.names import stem_of
from bayesinr.archive.scan import Entry, Kind, walk
from bayesinr.errors import ImageError


class Originals:
    """A folder's tree, or one file, as it is when this is made. No link in it is followed."""

    def __init__(self, root: Path) -> None:
        if not os.path.exists(root):
            raise ImageError(f"{root}: no such folder")
        self.root = root
        self.is_folder = os.path.isdir(root)
        self.entries = self._list()  # By their paths from the root, which is itself among them.
        self._stamps = {name: self._stamp_of(name) for name in self.entries}
        self._identities = {
            (stamp.device, stamp.inode)
            for name, stamp in self._stamps.items()
            if stamp and self.entries[name].kind == Kind.FOLDER
        }
        self._files_by_stem = defaultdict[Path, list[Path]](list)
        for name, entry in self.entries.items():
            if entry.kind == Kind.FILE:
                for stem in {entry.path.stem, stem_of(entry.path.name), entry.path.name}:
                    self._files_by_stem[entry.inside / stem].append(name)
        self._holds_folder = cache(self._is_among_folders)

    def _list(self) -> dict[Path, Entry]:
        """Return the entries that are there now."""
        if not self.is_folder:
            return {Path(): Entry(self.root)}
        entries = {Path(): Entry(self.root, kind=Kind.FOLDER)}
        for entry in walk(self.root, lambda folder: True, follows_links=False):
            entries[entry.path.relative_to(self.root)] = entry
        return entries

    def _stamp_of(self, name: Path) -> Stamp | None:
        """Return the stamp that an entry has now. Only the root is followed if it is a link."""
        return stamp_of(self.root / name, follows_link=name == Path())

    def stamp_at_start(self, name: Path) -> Stamp | None:
        """Return the stamp that an entry had when the originals were listed."""
        return self._stamps[name]

    def files_with_stem(self, stem: Path) -> list[Path]:
        """Return the files whose path, with or without its extension, is `stem`."""
        return self._files_by_stem.get(stem, [])

    def would_take(self, path: Path) -> bool:
        """Return whether deleting the originals would delete the file or folder at `path`."""
        real = Path(os.path.realpath(path))
        if not self.is_folder:
            return real == Path(os.path.realpath(self.root))
        return self._holds_folder(real if os.path.isdir(real) else real.parent)

    def _is_among_folders(self, real_folder: Path) -> bool:
        """Return whether a folder is one of the originals', even if it is mounted elsewhere too."""
        stamp = stamp_of(real_folder)
        return stamp is not None and (stamp.device, stamp.inode) in self._identities

    def changed(self) -> Iterator[Path]:
        """Yield each entry that has changed, come or gone since the originals were listed."""
        for name in dict.fromkeys([*self.entries, *self._list()]):
            if self._stamp_of(name) != self._stamps.get(name):
                yield self.root / name
