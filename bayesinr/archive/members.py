"""Listing what an archive holds: the entries that its catalogue records, and any other files.

A file that no catalogue lists was put there alone, or by a release that wrote no catalogue. It
counts as compressed if it looks so, and as a copy of an original otherwise. Such releases left a
*manifest* in each folder, with the hashes of the files that they compressed, their *results*, and
of those that look compressed but were only copied.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bayesinr.archive.catalogue import CATALOGUE, Catalogue, Catalogues
from bayesinr.archive.fingerprints import sha256_of
from bayesinr.archive.manifest import Manifest
from bayesinr.archive.names import COMPRESSED_SUFFIX
from bayesinr.archive.records import FOLDER_ITSELF, Record
from bayesinr.archive.scan import Entry, Kind, list_folder, nothing_found, subfolders_warning
from bayesinr.bitstream.envelope import MAGIC
from bayesinr.errors import BayesinrError, FormatError
from bayesinr.priors.store import is_travelling
from bayesinr.runtime.files import OWN_PREFIX


class Member(NamedTuple):
    """One entry that a restore makes."""

    path: Path  # Its place in the archive. A recorded link, pipe or socket has no file there.
    kind: Kind
    is_compressed: bool = False
    top: Path | None = None  # The folder that was named, or `None` if this file was named itself.
    inside: Path = Path()  # The folder that it is in, from `top`. For a folder, that is itself.
    record: Record | None = None


def looks_compressed(path: Path) -> bool:
    """Return whether a file has the extension or the first bytes of a compressed one.

    The extension is enough, so that a damaged file still counts.
    """
    if path.suffix.lower() == COMPRESSED_SUFFIX:
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
    return False


@dataclass
class Contents:
    """The members of the files and folders that were named, gathered by `add`."""

    recursive: bool
    takes_others: bool  # Whether copies, links and hidden folders are members too.
    takes_copies_alone: bool = True  # Whether a folder with no compressed file can be an archive.
    output_folder: str | None = None  # The real path of a folder that is not entered.
    members: list[Member] = field(default_factory=list)  # A folder comes before what it holds.
    faults: list[tuple[Path, BayesinrError]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: int = 0
    catalogues: Catalogues = field(default_factory=Catalogues)
    catalogues_used: dict[Path, Catalogue] = field(default_factory=dict)  # By their folders.

    def __post_init__(self) -> None:
        """Make the cache of manifests, which belongs to one listing."""
        self.manifest_of = cache(Manifest)

    def add(self, sources: Iterable[Path]) -> None:
        """List each folder, and take each other path as a compressed file, but only once.

        A listing calls this one time, with all of its sources.
        """
        for source in sources:
            if os.path.isdir(source):
                self._add_tree(source)
            else:
                self.members.append(Member(source, Kind.FILE, is_compressed=True))
        distinct: dict[tuple[str, Kind, bool], Member] = {}
        for member in self.members:
            key = (os.path.abspath(member.path), member.kind, member.is_compressed)
            distinct.setdefault(key, member)
        self.members = list(distinct.values())
        for catalogue in self.catalogues_used.values():
            if fault := catalogue.fault():
                self.faults.append((catalogue.path, fault))

    def uncatalogued_tops(self) -> list[Path]:
        """Return the folders that were named, and of which no catalogue lists anything."""
        is_listed: dict[Path, bool] = {}
        for member in self.members:
            if member.top is not None:
                is_listed[member.top] = is_listed.get(member.top, False) or bool(member.record)
        return [top for top in is_listed if not is_listed[top]]

    def _add_tree(self, top: Path) -> None:
        """List a folder and the subfolders that are wanted, and refuse one that has nothing."""
        real_top = Path(os.path.realpath(top))
        first_member = len(self.members)
        first_fault = len(self.faults)
        not_entered: list[str] = []
        waiting = [Path()]
        while waiting:
            inside = waiting.pop()
            for name in sorted(self._add_folder(top, real_top, inside), reverse=True):
                is_hidden = name.startswith(".")
                if os.path.realpath(top / inside / name) == self.output_folder:
                    continue
                if self.recursive and (self.takes_others or not is_hidden):
                    waiting.append(inside / name)
                    continue
                self.skipped += 1
                if not is_hidden:
                    not_entered.insert(0, name)
        if not_entered:
            self.notes.append(subfolders_warning(top, not_entered))
        is_archive = self.takes_others and self.catalogues.at(real_top).exists
        has_files = any(
            member.is_compressed or (self.takes_copies_alone and member.kind != Kind.FOLDER)
            for member in self.members[first_member:]
        )
        if not (is_archive or has_files or self.faults[first_fault:]):
            raise nothing_found(top, "compressed file", self.recursive, bool(not_entered))

    def _add_folder(self, top: Path, real_top: Path, inside: Path) -> set[str]:
        """Add a folder and its files to the members, and return the names of its subfolders."""
        folder = top / inside
        real_folder = real_top / inside
        self._note_catalogues(real_folder)
        records = self.catalogues.records_in(real_folder)
        subfolders = self.catalogues.subfolders_of(real_folder)
        folder_record = records.by_name.get(FOLDER_ITSELF)
        self.members.append(Member(folder, Kind.FOLDER, False, top, inside, folder_record))
        files = [
            _recorded_member(record, top, inside)
            for record in records.by_name.values()
            if record.kind != Kind.FOLDER
        ]
        # A recorded folder that is gone still has members, which are then found to be missing.
        entries = list_folder(folder, inside, follows_links=True) if os.path.lexists(folder) else []
        for entry in entries:
            name = entry.path.name
            if entry.kind == Kind.UNREADABLE:
                self.faults.append((entry.path, FormatError(entry.cause)))
            elif entry.kind == Kind.FOLDER:
                subfolders.add(name)
            elif name in records.by_stored_name or _is_bookkeeping(entry):
                continue
            elif entry.kind != Kind.LINK or name not in records.by_name:
                files += self._unlisted_members(entry, top)
        for member in sorted(files, key=lambda member: member.path.name):
            if member.is_compressed or self.takes_others:
                self.members.append(member)
            else:
                self.skipped += 1
        return subfolders

    def _note_catalogues(self, real_folder: Path) -> None:
        """Remember the catalogue in a folder, and those further up that list the folder."""
        if self.catalogues.at(real_folder).exists:
            self.catalogues_used[real_folder] = self.catalogues.at(real_folder)
        for catalogue, _ in self.catalogues.that_list(real_folder):
            self.catalogues_used[catalogue.top] = catalogue

    def _unlisted_members(self, entry: Entry, top: Path) -> list[Member]:
        """Return what a file that no catalogue lists stands for.

        A manifest knows a file only by its hash. A tree may hold `a.png` beside an earlier `a.bin`
        of it, and the copy of that then equals the new result. Where the names do not tell which
        of the two this is, the file is restored in both ways.
        """
        if entry.kind not in (Kind.FILE, Kind.LINK):
            return []
        copy = Member(entry.path, entry.kind, False, top, entry.inside)
        if entry.kind == Kind.LINK or entry.is_hidden or not looks_compressed(entry.path):
            return [copy]
        result = copy._replace(is_compressed=True)
        manifest = self.manifest_of(entry.path.parent)
        if not manifest.has_copies or not os.access(entry.path, os.R_OK):
            return [result]
        sha256 = sha256_of(entry.path)
        if not manifest.lists_copy(sha256):
            return [result]
        if not manifest.lists_result(sha256):
            return [copy]
        # A result `a.png.bin` got its long name because the copy `a.bin` had the short one.
        namesakes = [
            other
            for other in entry.path.parent.glob(f"*{COMPRESSED_SUFFIX}")
            if _is_longer_name(entry.path, other) or _is_longer_name(other, entry.path)
        ]
        for other in namesakes:
            if os.path.isfile(other) and sha256_of(other) == sha256:
                return [result] if _is_longer_name(entry.path, other) else [copy]
        return [copy, result]


def _is_longer_name(long: Path, short: Path) -> bool:
    """Return whether the first name is as `a.png.bin` is to `a.bin`."""
    return long.stem != short.stem and Path(long.stem).stem == short.stem


def _recorded_member(record: Record, top: Path, inside: Path) -> Member:
    """Return the member for the record of anything but a folder."""
    name = record.stored.name if record.stored else record.name
    is_compressed = record.kind == Kind.FILE and not record.is_copied
    return Member(top / inside / name, record.kind, is_compressed, top, inside, record)


def _is_bookkeeping(entry: Entry) -> bool:
    """Return whether an unlisted file is one that `compress` left for the archive's own use."""
    if entry.path.name.startswith(OWN_PREFIX):
        return True
    if not is_travelling(entry.path):  # That is the copy of a user's prior, which its files need.
        return False
    return entry.inside == Path() or os.path.isfile(entry.path.with_name(CATALOGUE))
