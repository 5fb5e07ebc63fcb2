"""The catalogue: the file at the top of an archive that lists every entry of the original tree.

It is JSON Lines, and a run only appends to it, so a run that is stopped loses no record. A later
record replaces an earlier one that has the same name or the same stored file. Each run ends with
a closing line, so that a catalogue which was cut short can be told from a whole one. The file
is written anew only to drop damaged lines or forgotten records, which no other run may then add to.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bayesinr.archive.records import Record, checked_line, fields_in, line_of, record_in
from bayesinr.archive.scan import Kind
from bayesinr.errors import FormatError, OutputError
from bayesinr.losses import listing
from bayesinr.runtime.attributes import Attributes, apply_attributes, read_attributes
from bayesinr.runtime.files import OWN_PREFIX, write_atomically, writing

CATALOGUE = f"{OWN_PREFIX}catalogue"
_VERSION_KEY = "catalogue_version"
_VERSION = 1
_COUNT_KEY = "records"
_OWNER_ONLY = stat.S_IRUSR | stat.S_IWUSR
_APPENDING = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)


def _closing_line(record_lines: int) -> bytes:
    """Return the line that ends a run, in a catalogue with this many lines of records."""
    return checked_line({_VERSION_KEY: _VERSION, _COUNT_KEY: record_lines})


class FolderRecords:
    """The records of one folder, by the names of their originals and of their stored files."""

    def __init__(self) -> None:
        self.by_name: dict[str, Record] = {}
        self.by_stored_name: dict[str, Record] = {}

    def rivals_of(self, record: Record) -> list[Record]:
        """Return the records that this one would replace."""
        rivals = [self.by_name.get(record.name)]
        if record.stored:
            rivals.append(self.by_stored_name.get(record.stored.name))
        return [rival for rival in rivals if rival]

    def put(self, record: Record) -> None:
        """Add a record in place of its rivals."""
        for rival in self.rivals_of(record):
            self.remove(rival)
        self.by_name[record.name] = record
        if record.stored:
            self.by_stored_name[record.stored.name] = record

    def remove(self, record: Record) -> None:
        """Take a record out, if it is there."""
        self.by_name.pop(record.name, None)
        if record.stored:
            self.by_stored_name.pop(record.stored.name, None)


class Catalogue:
    """The catalogue in the folder `top`, which is read at once. It need not exist yet.

    Its methods take a folder as a path from `top`.
    """

    def __init__(self, top: Path) -> None:
        self.top = top
        self.path = top / CATALOGUE
        self.folders: dict[Path, FolderRecords] = {}
        self.subfolders = defaultdict[Path, set[str]](set)
        self.damaged_lines: list[int] = []
        self.is_closed = True
        self.refusal: str | None = None  # Why it can be neither read nor added to.
        self.lacks_lines = False  # Whether a closing line counts more records than precede it.
        self._record_lines = 0
        self._has_cut_line = False
        self._file_attributes: Attributes | None = None  # Set once this run has written to it.
        self.exists = os.path.lexists(self.path) and not os.path.isdir(self.path)
        if self.exists:
            self._read()

    def _read(self) -> None:
        """Read every line, and note those that are damaged."""
        if not os.path.isfile(self.path):
            self.refusal = "it is not a file"
            return
        self.is_closed = False
        try:
            with self.path.open("rb") as file:
                for number, line in enumerate(file, 1):
                    self._read_line(number, line)
        except OSError as error:
            self.refusal = f"it cannot be read: {error.strerror}"

    def _read_line(self, number: int, line: bytes) -> None:
        """Take in a record or a closing line."""
        self.is_closed = False
        if not line.endswith(b"\n"):
            self._has_cut_line = True
            return
        try:
            fields = fields_in(line)
            if _VERSION_KEY not in fields:
                self._put(*record_in(fields))
                self._record_lines += 1
                return
            # Another run may have added lines that the one which closed did not count.
            self.lacks_lines |= fields.get(_COUNT_KEY, 0) > self._record_lines
        except (LookupError, TypeError, ValueError, RecursionError):
            self.damaged_lines.append(number)
            return
        self.is_closed = True
        if fields[_VERSION_KEY] != _VERSION:
            self.refusal = "it is from a newer release; upgrade bayesinr"

    def _put(self, folder: Path, record: Record) -> None:
        """Hold a record in memory."""
        if folder not in self.folders:
            self.folders[folder] = FolderRecords()
            for inner in (folder, *folder.parents)[:-1]:
                self.subfolders[inner.parent].add(inner.name)
        self.folders[folder].put(record)

    @property
    def is_damaged(self) -> bool:
        """Whether any of its lines is spoilt or has been taken out."""
        return bool(self.damaged_lines) or self.lacks_lines

    def fault(self) -> FormatError | None:
        """Return the error that says why the catalogue may be incomplete, if it may be."""
        if self.refusal:
            return FormatError(self.refusal)
        if self.damaged_lines:
            cause = f"it is damaged at line {listing(self.damaged_lines, 3)}"
        elif self.lacks_lines:
            cause = "some of its lines are missing"
        elif not self.is_closed:
            cause = "it is cut short, or a run is unfinished"
        else:
            return None
        return FormatError(
            f"{cause}; get another copy, run compress again, or accept that with bayesinr forget"
        )

    def add(self, folder: Path, record: Record) -> None:
        """Append a record, unless the catalogue has it already."""
        if folder in self.folders and self.folders[folder].by_name.get(record.name) == record:
            return
        with writing(self.path):
            self._prepare_to_append(record)
            self._append(line_of(folder, record))
        self._put(folder, record)
        self._record_lines += 1
        self.is_closed = False

    def _prepare_to_append(self, record: Record) -> None:
        """Mend the file if it is damaged, and make it as private as the entry of `record`.

        A name may be a secret, and a hash can confirm a guess at a file.
        """
        if self.is_damaged or self._has_cut_line or self.refusal:
            self.rewrite()
        if self._file_attributes is None and not self.exists:
            self.top.mkdir(parents=True, exist_ok=True)
            self._append(b"")
            self.exists = True
            # Whoever may write the originals may add to their archive. Later records narrow this.
            shared_writing = record.attributes.mode & (stat.S_IWGRP | stat.S_IWOTH)
            mode = _OWNER_ONLY | stat.S_IRGRP | stat.S_IROTH | shared_writing
            current = replace(record.attributes, mode=mode, modified_ns=None, extended={})
        else:
            current = self._file_attributes or read_attributes(self.path)
        wanted = current
        if record.kind != Kind.LINK:  # A link's mode means nothing.
            wanted = current.as_private_as(record.attributes)
            # What an entry allows to its own group, it does not allow to the catalogue's.
            if record.attributes.group != current.group and not wanted.mode & stat.S_IROTH:
                wanted = replace(wanted, mode=wanted.mode & ~stat.S_IRWXG)
        wanted = replace(wanted, modified_ns=None)
        if wanted != self._file_attributes:
            apply_attributes(self.path, wanted)
        self._file_attributes = wanted

    def _append(self, line: bytes, *, syncs: bool = False) -> None:
        """Append a line in one write, so that two runs at once do not mix their lines."""
        with open(self.path, "ab", opener=lambda path, _: os.open(path, _APPENDING, 0o600)) as file:
            self._has_cut_line = True  # Until the whole line is written.
            file.write(line)
            file.flush()
            self._has_cut_line = False
            if syncs:
                os.fsync(file.fileno())

    def close(self) -> None:
        """End this run's records with a closing line, and wait until they are on the disk."""
        if self.is_damaged or self._has_cut_line:
            self.rewrite()
        elif not self.is_closed and not self.refusal:
            with writing(self.path):
                self._append(_closing_line(self._record_lines), syncs=True)
            self.is_closed = True

    def rewrite(self) -> None:
        """Replace the file by one that has only the records which hold, and a closing line."""
        if self.refusal:
            raise OutputError(f"cannot write {self.path}: {self.refusal}")
        lines = [line_of(folder, record) for folder, record in self.records()]
        write_atomically(self.path, b"".join([*lines, _closing_line(len(lines))]), may_stream=False)
        self._record_lines = len(lines)
        self.damaged_lines = []
        self.lacks_lines = False
        self._has_cut_line = False
        self.is_closed = True

    def records(self) -> Iterator[tuple[Path, Record]]:
        """Yield each record with its folder."""
        for folder, records in self.folders.items():
            for record in records.by_name.values():
                yield folder, record


class Catalogues:
    """The catalogues that one run meets, each read once.

    A folder may be listed by its own catalogue and by those of the folders above it, as when a
    part of an archive is restored, or one archive is written into another. The nearest counts
    most. These methods take a folder as a real path.
    """

    def __init__(self) -> None:
        self._by_top: dict[Path, Catalogue] = {}

    def at(self, top: Path) -> Catalogue:
        """Return the catalogue whose place is this folder, whether or not it exists."""
        if top not in self._by_top:
            self._by_top[top] = Catalogue(top)
        return self._by_top[top]

    def that_list(self, folder: Path) -> list[tuple[Catalogue, Path]]:
        """Return the catalogues that list a folder, farthest first, each with its path to it."""
        listers = []
        for top in (*reversed(folder.parents), folder):
            catalogue = self.at(top)
            if not catalogue.folders:
                continue
            inside = folder.relative_to(top)
            if inside in catalogue.folders or inside in catalogue.subfolders:
                listers.append((catalogue, inside))
        return listers

    def records_in(self, folder: Path) -> FolderRecords:
        """Return a folder's records from all the catalogues that list it."""
        merged = FolderRecords()
        for catalogue, inside in self.that_list(folder):
            if inside in catalogue.folders:
                for record in catalogue.folders[inside].by_name.values():
                    merged.put(record)
        return merged

    def record_of_stored(self, folder: Path, stored_name: str) -> Record | None:
        """Return the record that names this stored file, from the nearest catalogue with one."""
        for catalogue, inside in reversed(self.that_list(folder)):
            records = catalogue.folders.get(inside)
            if records and stored_name in records.by_stored_name:
                return records.by_stored_name[stored_name]
        return None

    def subfolders_of(self, folder: Path) -> set[str]:
        """Return the names of the subfolders that any catalogue lists in a folder."""
        names: set[str] = set()
        for catalogue, inside in self.that_list(folder):
            names |= catalogue.subfolders.get(inside, set())
        return names

    def add(self, folder: Path, record: Record, top: Path | None) -> list[Catalogue]:
        """Add a record to the catalogue at `top`, and to any other that it makes out of date.

        The catalogues that now hold it are returned, for the caller to close.
        """
        holders = {self.at(top): folder.relative_to(top)} if top else {}
        for catalogue, inside in self.that_list(folder):
            if inside in catalogue.folders and catalogue.folders[inside].rivals_of(record):
                holders[catalogue] = inside
        for catalogue, inside in holders.items():
            catalogue.add(inside, record)
        return list(holders)
