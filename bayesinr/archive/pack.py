"""Carrying out a plan of `compress`: writing each stored file, and then its record.

A file is written before its record. So a run that is killed leaves at worst a whole file that no
catalogue lists, which the next run makes again, compares and records.

The *catalogue* is the archive's list of records. Releases 2 and 3 left a *manifest* in each folder
instead, which has only hashes, and which is read to adopt their files. A *prior* is the learned
model that a compressed file needs in order to be decoded. A *stamp* is what the file system says of
a file, and shows whether the file changed while it was read.
"""

import os
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from bayesinr.archive.catalogue import CATALOGUE, Catalogue
from bayesinr.archive.destination import STREAM, refuse_links_below
from bayesinr.archive.fingerprints import Stamp, sha256_of, sha256_of_names, stamp_of
from bayesinr.archive.manifest import DIGITS
from bayesinr.archive.outcomes import Outcome, Status, failure, outcome_of
from bayesinr.archive.pack_plan import PackPlan, Task
from bayesinr.archive.records import FOLDER_ITSELF, Record, Storage, StoredFile
from bayesinr.archive.scan import Kind
from bayesinr.bitstream.envelope import head_of, prior_id, read_path, read_prior_id
from bayesinr.bitstream.reader import NO_PIXEL_LIMIT, unpack
from bayesinr.encode.result import Encoded
from bayesinr.errors import BayesinrError, ImageError, LimitError, OutputError, attempt
from bayesinr.io.reading import area_of, refusal_for, why_only_kept, wraps_image
from bayesinr.losses import LossKind
from bayesinr.priors.store import PriorFile, shipped_priors, travelling_name
from bayesinr.progress import Progress, within
from bayesinr.runtime.attributes import Attributes, apply_attributes, read_attributes
from bayesinr.runtime.blobs import HELD_BYTES, Blob
from bayesinr.runtime.files import (
    make_folder,
    refuse_existing,
    remove_leftovers,
    write_atomically,
    writing,
)
from bayesinr.runtime.threads import Threads
from bayesinr.runtime.workers import Timed

_CHANGED = "it changed during this run; run again"
_NOT_STRIPPED = "--strip-metadata cannot strip this image, so it is not copied"

# Compresses the sources of these tasks, and yields each one's result or error in order.
Encoder = Callable[[list[Task], Progress], Generator[Timed[Encoded] | BayesinrError, None, None]]


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    """What packing needs to know of the options that the images are compressed with."""

    fingerprint: bytes  # It is the same for two runs only if they have the same options.
    own_prior: PriorFile | None  # A prior that is not shipped has to travel with its files.
    named_prior_id: str | None  # Of the prior that the user named, if any.
    strips_metadata: bool
    keeps_extended_attributes: bool  # ACLs are kept in any case.


class Packer:
    """One run of `compress`. `note` is told of what concerns the archive as a whole."""

    def __init__(self, plan: PackPlan, options: PackOptions, note: Callable[[str], None]) -> None:
        self._plan = plan
        self._layout = plan.layout
        self._force = plan.destination.force
        self._options = options
        self._options_hash = sha256_of(options.fingerprint)[:DIGITS]
        self._note = note
        self._open_catalogues: set[Catalogue] = set()
        self._tops_with_prior: set[Path] = set()

    def run(self, encode: Encoder, progress: Progress) -> Generator[Outcome[Encoded], None, None]:
        """Pack every entry of the plan, going on past any that fails, and yield each outcome."""
        plan = self._plan
        for entry in plan.scan.unreadable:
            yield failure(entry.path, entry.path, ImageError(entry.cause))
        if plan.destination.is_batch:
            remove_leftovers(task.output for task in (*plan.tasks, *plan.others))
            self._check_catalogue()
        try:
            yield from self._pack_folders()
            undecided = []
            for task in plan.existing:
                is_done = attempt(partial(self._confirm_by_records, task))
                if isinstance(is_done, BayesinrError):
                    yield failure(task.source, task.output, is_done)
                elif is_done:
                    yield Outcome(task.source, task.output, Status.DONE_BEFORE)
                else:
                    undecided.append(task)
            refused = yield from self._pack_images([*plan.tasks, *undecided], encode, progress)
            for task in (*plan.others, *refused):
                yield outcome_of(task.source, task.output, partial(self._pack_other, task))
        finally:
            for catalogue in self._open_catalogues:
                catalogue.close()

    def _check_catalogue(self) -> None:
        """Refuse an output folder whose catalogue cannot be added to, and tell of damage."""
        top = self._plan.destination.folder
        if top is None:
            return
        catalogue = self._layout.catalogues.at(self._layout.real_folder(top))
        if catalogue.refusal:
            raise OutputError(f"cannot write {top / catalogue.path.name}: {catalogue.refusal}")
        if catalogue.is_damaged:
            self._note(
                f"warning: {top / catalogue.path.name}: its damaged lines are dropped; an entry "
                "that they recorded is recorded again only if it is among these inputs"
            )

    def _pack_folders(self) -> Iterator[Outcome[Encoded]]:
        """Make and record the folders. Where several become one, the most private counts."""
        chosen: dict[Path, tuple[Task, Attributes]] = {}
        for task in self._plan.folders:
            attributes = attempt(partial(self._attributes_of, task))
            if isinstance(attributes, BayesinrError):
                yield failure(task.source, task.output, attributes)
                continue
            _, rival = chosen.setdefault(task.output, (task, attributes))
            if attributes.shared_mode < rival.shared_mode:  # It gives the group and others less.
                chosen[task.output] = (task, attributes)
        for task, attributes in chosen.values():
            yield outcome_of(task.source, task.output, partial(self._pack_folder, task, attributes))

    def _pack_folder(self, task: Task, attributes: Attributes) -> Outcome[Encoded]:
        """Make one folder of the archive, and record the folder that it mirrors."""
        refuse_links_below(task.top, task.output)
        if task.output == task.top / CATALOGUE:
            raise OutputError("the archive's catalogue has this name; rename the folder")
        if task.output != task.top:
            earlier = self._layout.records_in(task.output.parent).by_name.get(task.output.name)
            if earlier:
                raise OutputError(f"the archive holds a {earlier.kind} of this name; rename it")
        make_folder(task.output, attributes)
        if FOLDER_ITSELF in self._layout.records_in(task.output).by_name:
            _keep_as_private(task.output, attributes)
        try:
            names = sha256_of_names(os.listdir(task.source))
        except OSError:  # The scan has reported it.
            names = ""
        self._add(task, Record(FOLDER_ITSELF, Kind.FOLDER, attributes, names))
        return Outcome(task.source, task.output, Status.UNCOUNTED)

    def _confirm_by_records(self, task: Task) -> bool:
        """Return whether the records show an existing result to be what this run would make.

        False means that only making it again can tell. If the records show that it is not, this
        raises `OutputError`.
        """
        stamp = stamp_of(task.source)
        source_sha256 = sha256_of(task.source)
        result_sha256 = sha256_of(task.output)
        record = self._layout.records_in(task.output.parent).by_stored_name.get(task.output.name)
        manifest = self._layout.manifest_of(task.output.parent)
        if record and record.stored and record.stored.sha256 == result_sha256:
            stored = record.stored
            options_used = {stored.options} if record.sha256 == source_sha256 else set()
        elif manifest.lists_result(result_sha256):
            stored = self._stored_by_earlier_release(task.output, result_sha256)
            options_used = manifest.options_used(result_sha256, source_sha256)
        else:
            return False
        if not options_used:
            raise OutputError(
                f"{task.output} was made from another file; rename one, or --force overwrites it"
            )
        needed_id = read_prior_id(task.output)
        if self._options_hash in options_used and self._accepts_prior(needed_id):
            self._bring_prior(task, needed_id)
            self._record_existing(task, self._record_of(task, stamp, source_sha256, stored))
            return True
        if any(options_used):  # Release 2 recorded no options, which shows as an empty string.
            raise OutputError(f"{task.output} was made with other options; --force makes it again")
        return False

    def _accepts_prior(self, needed_id: str | None) -> bool:
        """Return whether a result that has this run's options and this prior counts as done.

        The options do not cover a prior that was found in the current folder. A result that needs
        such a prior is done, unless this run names another. So is a result that needs only a
        shipped prior, as a lossless file does whichever lossy prior was named.
        """
        if self._options.named_prior_id in (None, needed_id):
            return True
        return any(shipped.id == needed_id for shipped in shipped_priors())

    def _stored_by_earlier_release(self, path: Path, sha256: str) -> StoredFile:
        """Return the description of a compressed file that only a manifest lists."""
        compressed = read_path(path, is_lazy=True)
        container = unpack(compressed, NO_PIXEL_LIMIT)
        headers = [part.source or part.exact for part in container.parts()]
        losses: tuple[str, ...] = ()
        if not all(headers):
            losses = (LossKind.LOSSY.value,)
        elif any(header and header.max_error for header in headers):
            losses = (LossKind.BOUNDED.value,)
        return StoredFile(path.name, _storage_of(compressed), sha256, self._options_hash, losses)

    def _pack_images(
        self, tasks: list[Task], encode: Encoder, progress: Progress
    ) -> Generator[Outcome[Encoded], None, list[Task]]:
        """Compress and store images, and return the tasks that copy those which were refused."""
        refused = []
        stamps = [stamp_of(task.source) for task in tasks]
        # The encoder counts finished files, so each of its units is this share of the whole.
        count_files = within(progress, 0, 1 / max(len(tasks), 1))
        # Closing the encoder stops its workers, also at Ctrl-C.
        with closing(encode(tasks, count_files)) as results:
            for task, stamp, result in zip(tasks, stamps, results, strict=True):
                if not isinstance(result, BayesinrError):
                    yield outcome_of(
                        task.source, task.output, partial(self._store_result, task, stamp, result)
                    )
                    continue
                if self._plan.scan.takes_others and isinstance(result, ImageError | LimitError):
                    if self._options.strips_metadata:
                        result = type(result)(f"{result}; {_NOT_STRIPPED}")
                    else:
                        result = type(result)(f"{result}; it is to be copied unchanged")
                        place = self._layout.place_of_copy(task.source.name, task.output.parent)
                        refused.append(task._replace(output=place))
                yield failure(task.source, task.output, result)
        return refused

    def _store_result(
        self, task: Task, stamp: Stamp | None, result: Timed[Encoded]
    ) -> Outcome[Encoded]:
        """Write and record a compressed file. `stamp` is its source's from before it was read."""
        encoded, seconds = result
        written = Outcome(
            task.source, task.output, Status.WRITTEN, encoded, seconds, encoded.losses
        )
        if task.output == STREAM:  # The command line prints it.
            return written
        like = None
        record = None
        if task.source != STREAM and os.path.isfile(task.source):
            if self._is_catalogued(task):
                record = self._record_of_result(task, stamp, encoded)
                self._check_place(task, record)
            like = self._attributes_of(task).for_derived_file()
            _refuse_changed(task.source, stamp)
        if encoded.uses_prior:
            self._bring_prior(task, prior_id(head_of(encoded.data)).hex())
        is_rerun = self._plan.destination.is_batch and not self._force
        if record and is_rerun and os.path.isfile(task.output):
            if sha256_of(task.output) != sha256_of(encoded.data):
                raise OutputError(
                    f"{task.output} exists, and is not what this run makes: it is damaged, of "
                    "another file, or from other options or another release; --force overwrites it"
                )
            self._record_existing(task, record)
            return Outcome(task.source, task.output, Status.DONE_BEFORE)
        write_atomically(
            task.output,
            encoded.data,
            like=like,
            replace=self._force,
            may_stream=bool(self._plan.destination.file),
        )
        if record:
            self._add(task, record)
        return written

    def _is_catalogued(self, task: Task) -> bool:
        """Return whether a result gets a record.

        Outside a batch, it gets one only if it replaces a file that a catalogue lists.
        """
        if self._plan.destination.is_batch:
            return True
        return task.output.name in self._layout.records_in(task.output.parent).by_stored_name

    def _record_of_result(self, task: Task, stamp: Stamp | None, encoded: Encoded) -> Record:
        """Return the record of a source that has just been compressed."""
        contents: list[Blob | Path] = [task.source, encoded.data]
        with Threads(2 if len(encoded.data) > HELD_BYTES else 1) as threads:
            source_sha256, result_sha256 = threads.map(sha256_of, contents)
        stored = StoredFile(
            name=task.output.name,
            storage=_storage_of(encoded.data),
            sha256=result_sha256,
            options=self._options_hash,
            losses=_loss_kinds(encoded),
        )
        return self._record_of(task, stamp, source_sha256, stored)

    def _bring_prior(self, task: Task, needed_id: str | None) -> None:
        """Keep a copy of the user's own prior at the top of the archive, if it has this id."""
        prior = self._options.own_prior
        if prior is None or prior.id != needed_id or task.top in self._tops_with_prior:
            return
        path = task.top / travelling_name(prior)
        is_there = os.path.isfile(path) and sha256_of(path) == prior.hash.hex()
        if not is_there or os.path.islink(path):
            like = None
            if os.path.isfile(prior.name):
                like = read_attributes(Path(prior.name)).for_derived_file()
            write_atomically(path, prior.data, like=like, may_stream=False)
            self._note(f"{path}: a copy of the prior, which these files need; keep it with them")
        self._tops_with_prior.add(task.top)

    def _pack_other(self, task: Task) -> Outcome[Encoded]:
        """Copy a file that is not compressed, or record a link, a pipe or a socket."""
        if task.kind == Kind.FILE:
            is_new = self._copy(task)
        else:
            attributes = self._attributes_of(task)
            target = _read_link(task.source) if task.kind == Kind.LINK else ""
            inode = _inode_of(stamp_of(task.source, follows_link=False))
            record = Record(
                task.source.name, task.kind, attributes, link_target=target, inode=inode
            )
            self._check_place(task, record)
            is_new = record.name not in self._layout.records_in(task.output.parent).by_name
            self._add(task, record)
        return Outcome(task.source, task.output, Status.COPIED if is_new else Status.DONE_BEFORE)

    def _copy(self, task: Task) -> bool:
        """Copy a file into the archive and record it. Return false if the copy was there."""
        if self._options.strips_metadata and _may_hold_metadata(task.source):
            raise ImageError(_NOT_STRIPPED)
        stamp = stamp_of(task.source)
        sha256 = sha256_of(task.source)
        stored = StoredFile(task.output.name, Storage.COPY, sha256)
        record = self._record_of(task, stamp, sha256, stored)
        self._check_place(task, record)
        is_file = os.path.isfile(task.output) and not os.path.islink(task.output)
        if is_file and sha256_of(task.output) == sha256:
            self._record_existing(task, record)
            return False

        def fill(copy: BinaryIO) -> None:
            """Write the source's bytes, and fail if it changed since it was hashed."""
            with task.source.open("rb") as source:
                shutil.copyfileobj(source, copy)
            _refuse_changed(task.source, stamp)

        refuse_existing(task.output, self._force)
        like = record.attributes.for_derived_file()
        write_atomically(task.output, fill, like=like, replace=self._force, may_stream=False)
        self._add(task, record)
        return True

    def _attributes_of(self, task: Task) -> Attributes:
        """Return those attributes of a source that are to be recorded."""
        try:
            attributes = read_attributes(task.source, follows_link=task.kind != Kind.LINK)
        except OSError as error:
            raise OutputError(f"it can no longer be read: {error.strerror}") from error
        if self._options.keeps_extended_attributes:
            return attributes
        return replace(attributes, extended=attributes.acls)

    def _record_of(
        self, task: Task, stamp: Stamp | None, sha256: str, stored: StoredFile
    ) -> Record:
        """Return a file's record, or raise `OutputError` if the file no longer has `stamp`."""
        attributes = self._attributes_of(task)
        _refuse_changed(task.source, stamp)
        inode = _inode_of(stamp)
        return Record(task.source.name, Kind.FILE, attributes, sha256, inode=inode, stored=stored)

    def _check_place(self, task: Task, record: Record) -> None:
        """Raise `OutputError` if storing an entry would leave the archive or displace another."""
        if self._plan.destination.folder:
            refuse_links_below(task.top, task.output.parent)
        if not self._plan.destination.is_batch:
            return
        folder = task.output.parent
        if self._layout.catalogues.that_list(self._layout.real_folder(folder) / record.name):
            raise OutputError("the archive holds a folder of this name; rename it")
        earlier = self._layout.records_in(folder).by_name.get(record.name)
        if earlier is None or self._force:
            return
        if earlier.stored and not os.path.lexists(folder / earlier.stored.name):
            return
        is_same_content = (earlier.sha256, earlier.link_target) == (
            record.sha256,
            record.link_target,
        )
        if earlier.kind != record.kind or not is_same_content:
            held = f"another {earlier.kind} of this name"
        elif earlier.is_copied and not record.is_copied:
            held = "an unchanged copy of it"
        else:
            return
        raise OutputError(f"the archive holds {held}; --force replaces that")

    def _record_existing(self, task: Task, record: Record) -> None:
        """Record a stored file that was there, and make it as private as its source is now."""
        self._check_place(task, record)
        _keep_as_private(task.output, record.attributes)
        self._add(task, record)

    def _add(self, task: Task, record: Record) -> None:
        """Add a record, and delete any stored file that held the same entry under another name.

        Only a batch starts a catalogue. A lone file only keeps true those that list its place.
        """
        is_batch = self._plan.destination.is_batch
        folder = task.output if task.kind == Kind.FOLDER else task.output.parent
        records = self._layout.records_in(folder)
        real_top = self._layout.real_folder(task.top)
        real_folder = real_top / folder.relative_to(task.top)
        holders = self._layout.catalogues.add(real_folder, record, real_top if is_batch else None)
        self._open_catalogues.update(holders)
        earlier = records.by_name.get(record.name)
        if is_batch and earlier and earlier.stored:
            is_still_used = record.stored and record.stored.name == earlier.stored.name
            if not is_still_used:
                with writing(folder / earlier.stored.name):
                    (folder / earlier.stored.name).unlink(missing_ok=True)


def _keep_as_private(stored: Path, source: Attributes) -> None:
    """Take from a file or folder of the archive any right that its source no longer gives."""
    with writing(stored):
        current = read_attributes(stored)
        wanted = current.as_private_as(source)
        if wanted != current:
            apply_attributes(Path(os.path.realpath(stored)), wanted)


def _may_hold_metadata(path: Path) -> bool:
    """Return whether a file is or wraps an image of any kind, or is one of our compressed files."""
    is_undecodable_image = refusal_for(path) is not None  # A camera's raw file is one.
    if is_undecodable_image or why_only_kept(path) or wraps_image(path) or area_of(path) > 0:
        return True
    try:
        unpack(read_path(path, is_lazy=True), NO_PIXEL_LIMIT)
    except BayesinrError:
        return False
    return True


def _inode_of(stamp: Stamp | None) -> str:
    """Return the label that an entry shares with its hard links, if it has any."""
    return f"{stamp.device}:{stamp.inode}" if stamp and stamp.links > 1 else ""


def _refuse_changed(source: Path, stamp: Stamp | None) -> None:
    """Raise `OutputError` if a source no longer has the stamp that it had before it was read."""
    if stamp_of(source) != stamp:
        raise OutputError(_CHANGED)


def _read_link(path: Path) -> str:
    """Return where a link leads, exactly as it is written."""
    try:
        return os.readlink(path)
    except OSError as error:
        raise OutputError(_CHANGED) from error


def _storage_of(compressed: Blob) -> Storage:
    """Return whether a compressed file holds its source file or only a picture."""
    return Storage.SOURCE if unpack(compressed, NO_PIXEL_LIMIT).source else Storage.PICTURE


def _loss_kinds(encoded: Encoded) -> tuple[str, ...]:
    """Return the kinds of loss that a compressed file has, in order of name."""
    kinds = {loss.kind for loss in encoded.losses}
    if encoded.psnr != float("inf"):
        kinds.add(LossKind.BOUNDED if encoded.target.has_bound else LossKind.LOSSY)
    return tuple(sorted(map(str, kinds)))
