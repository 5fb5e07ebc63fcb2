"""Settling, before `compress` does any work, which file of the archive each input becomes.

A source that the archive already holds keeps its stored file, so adding to an archive renames
nothing. A new image becomes `<stem>.bin`, or `<name>.bin` where that is taken or shared.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bayesinr.archive.catalogue import Catalogues, FolderRecords
from bayesinr.archive.destination import STREAM, Destination, refuse_overwriting_inputs
from bayesinr.archive.fingerprints import sha256_of
from bayesinr.archive.manifest import Manifest
from bayesinr.archive.names import COMPRESSED_SUFFIX, Places, candidate_names, stem_of
from bayesinr.archive.scan import Entry, Kind, Scan
from bayesinr.bitstream.envelope import read_path
from bayesinr.bitstream.reader import NO_PIXEL_LIMIT, unpack
from bayesinr.errors import BayesinrError, OutputError
from bayesinr.runtime.files import OWN_PREFIX, refuse_existing

_COPY_SUFFIX = ".copy"  # A copy gets this where it cannot have its own name.


class Task(NamedTuple):
    """An entry to pack."""

    source: Path
    output: Path  # Its place in the archive. A link, a pipe or a socket has no file there.
    top: Path = Path()  # The top of that archive.
    kind: Kind = Kind.FILE


class Layout:
    """The names that are taken in the output folders, by earlier runs and by this one."""

    def __init__(self) -> None:
        self.catalogues = Catalogues()
        self.manifest_of = cache(Manifest)
        self._holders = Places[str]()  # The name of the original that each place is for.
        self.real_folder = cache(lambda folder: Path(os.path.realpath(folder)))
        self.records_in = cache(self._load_records)

    def _load_records(self, folder: Path) -> FolderRecords:
        """Return what a folder's catalogues held before this run, and keep those places."""
        records = self.catalogues.records_in(self.real_folder(folder))
        for stored_name, record in records.by_stored_name.items():
            self._holders.give(folder / stored_name, record.name)
        return records

    def reserve(self, path: Path) -> None:
        """Keep a place for a folder or a prior, so that no file gets it."""
        self._holders.give(path, "")

    def _take(self, path: Path, name: str) -> bool:
        """Give a place to the original called `name`, and return false if another has it."""
        if self._holders.holder_of(path) not in (None, name):
            return False
        self._holders.give(path, name)
        return True

    def place_of_copy(self, name: str, folder: Path) -> Path:
        """Return where the copy of a file goes. It keeps its name wherever that is free."""
        record = self.records_in(folder).by_name.get(name)
        if record and record.stored and record.is_copied:
            return folder / record.stored.name
        # A copy of another archive's catalogue must not be taken for a part of this one.
        if not name.startswith(OWN_PREFIX) and self._take(folder / name, name):
            return folder / name
        places = (folder / other for other in candidate_names([name], _COPY_SUFFIX))
        return next(place for place in places if self._take(place, name))

    def earlier_result(self, source: Path, folder: Path) -> Path | None:
        """Return the compressed file that an earlier run made for this source, if one did."""
        records = self.records_in(folder)
        record = records.by_name.get(source.name)
        if record and record.stored and not record.is_copied:
            return folder / record.stored.name
        manifest = self.manifest_of(folder)
        if record or not manifest.has_results:
            return None
        for stem in (source.name, source.stem):  # These are the names that release 3 gave.
            path = folder / (stem + COMPRESSED_SUFFIX)
            if path.name in records.by_stored_name or not os.path.isfile(path):
                continue
            with suppress(BayesinrError):
                is_its_result = manifest.options_used(sha256_of(path), sha256_of(source))
                if is_its_result and self._take(path, source.name):
                    return path
        return None

    def place_of_result(self, source: Path, folder: Path, *, is_stem_shared: bool) -> Path:
        """Return a free place for the compressed file of a source that has none yet."""
        stems = [source.name] if is_stem_shared else [stem_of(source.name), source.name]
        places = (folder / name for name in candidate_names(stems, COMPRESSED_SUFFIX))
        self.records_in(folder)
        return next(
            place
            for place in places
            if not self._holds_another_source(place, source) and self._take(place, source.name)
        )

    def _holds_another_source(self, place: Path, source: Path) -> bool:
        """Return whether a file at `place` says that its source had another extension."""
        if not os.path.isfile(place):
            return False
        with suppress(BayesinrError):
            header = unpack(read_path(place, is_lazy=True), NO_PIXEL_LIMIT).source
            return bool(header and not source.name.endswith(header.suffix))
        return False


@dataclass
class PackPlan:
    """All that one run of `compress` is to do."""

    destination: Destination
    scan: Scan
    layout: Layout = field(default_factory=Layout)
    tasks: list[Task] = field(default_factory=list)  # The images to compress.
    existing: list[Task] = field(default_factory=list)  # Images that may have been done before.
    others: list[Task] = field(default_factory=list)  # Files to copy, links, pipes and sockets.
    folders: list[Task] = field(default_factory=list)


def plan_pack(
    sources: list[Path],
    destination: Destination,
    scan: Scan,
    *,
    takes_shared_stems: bool,
    prior_name: str | None,
) -> PackPlan:
    """Search the sources, and return where each entry goes. Nothing is written yet.

    Without `takes_shared_stems`, `a.jpg` beside `a.png` is refused. `prior_name` is the name of
    any prior that has to travel at the top of the output.
    """
    plan = PackPlan(destination, scan)
    if destination.folder:
        scan.output_folder = os.path.realpath(destination.folder)
    scan.add(sources)
    if destination.file:
        images = [Task(sources[0], destination.file, destination.file.parent)]
    else:
        _refuse_shared_names(plan)
        if destination.folder:
            _place_folders(plan, sources, destination.folder, prior_name)
        images = _place_files(plan, takes_shared_stems)
    inputs = [entry.path for entry in (*scan.images, *scan.others) if entry.kind == Kind.FILE]
    refuse_overwriting_inputs(inputs, [(task.source, task.output) for task in images])
    for task in images:
        if destination.is_batch and not destination.force and os.path.isfile(task.output):
            plan.existing.append(task)
            continue
        if task.output != STREAM:
            refuse_existing(task.output, destination.force)
        plan.tasks.append(task)
    return plan


def _top_of(entry: Entry, destination: Destination) -> Path:
    """Return the top of the archive that an entry goes into."""
    return destination.folder or entry.path.parents[len(entry.inside.parts)]


def _folder_of(entry: Entry, destination: Destination) -> Path:
    """Return the folder that an entry goes into."""
    return _top_of(entry, destination) / entry.inside


def _refuse_shared_names(plan: PackPlan) -> None:
    """Raise `OutputError` if entries of two inputs would have one name in the archive."""
    first_by_name: dict[Path, Entry] = {}
    for entry in (*plan.scan.folders, *plan.scan.images, *plan.scan.others):
        name = _folder_of(entry, plan.destination) / entry.path.name
        first = first_by_name.setdefault(name, entry)
        if first.path != entry.path and entry.kind != Kind.FOLDER:
            raise OutputError(f"{first.path} and {entry.path} would both be {name}; rename one")


def _place_folders(plan: PackPlan, sources: list[Path], top: Path, prior_name: str | None) -> None:
    """Add the folders that the archive mirrors to the plan, and keep their places."""
    for source in filter(os.path.isdir, sources):
        plan.folders.append(Task(source, top, top, Kind.FOLDER))
    for entry in plan.scan.folders:
        plan.folders.append(Task(entry.path, top / entry.relative, top, Kind.FOLDER))
        plan.layout.reserve(top / entry.relative)
    if prior_name:
        plan.layout.reserve(top / prior_name)


def _place_files(plan: PackPlan, takes_shared_stems: bool) -> list[Task]:
    """Add the entries that are no images to the plan, and return the tasks of the images."""
    destination = plan.destination
    layout = plan.layout
    images = plan.scan.images
    outputs = {
        image: layout.earlier_result(image.path, _folder_of(image, destination)) for image in images
    }
    for entry in plan.scan.others:
        folder = _folder_of(entry, destination)
        output = folder / entry.path.name
        if entry.kind == Kind.FILE:
            output = layout.place_of_copy(entry.path.name, folder)
        plan.others.append(Task(entry.path, output, _top_of(entry, destination), entry.kind))
    if not takes_shared_stems:
        _refuse_shared_stems(images, destination)
    stem_counts = Counter(_usual_place(image, destination) for image in images)
    tasks = []
    for image in images:
        usual = _usual_place(image, destination)
        output = outputs[image] or layout.place_of_result(
            image.path, usual.parent, is_stem_shared=stem_counts[usual] > 1
        )
        tasks.append(Task(image.path, output, _top_of(image, destination)))
    return tasks


def _usual_place(image: Entry, destination: Destination) -> Path:
    """Return the place of an image's compressed file, if no other wants it."""
    return _folder_of(image, destination) / (stem_of(image.path.name) + COMPRESSED_SUFFIX)


def _refuse_shared_stems(images: list[Entry], destination: Destination) -> None:
    """Raise `OutputError` if two images differ only in extensions that are not numbers."""
    first_by_place: dict[Path, Path] = {}
    for image in images:
        if image.path.suffix[1:].isdecimal():  # Scanners number their slices in this way.
            continue
        place = _usual_place(image, destination)
        first = first_by_place.setdefault(place, image.path)
        if first != image.path:
            raise OutputError(f"{first} and {image.path} would both be {place}; rename one")
