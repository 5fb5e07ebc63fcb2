"""Restoring an archive's members into a sink.

`decompress` gives a sink that writes files, and `verify` gives one that compares. All that decides
what comes back is here or in `restore_plan`, so `verify` finds whatever a restore would get wrong.
"""

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar

from bayesinr.archive.destination import STREAM
from bayesinr.archive.fingerprints import sha256_of
from bayesinr.archive.members import Member
from bayesinr.archive.outcomes import Outcome, Status, failure, outcome_of
from bayesinr.archive.records import Record, Storage
from bayesinr.archive.restore_plan import Step
from bayesinr.archive.scan import Kind
from bayesinr.bitstream.envelope import read_file, read_path
from bayesinr.bitstream.source import suffix_of
from bayesinr.decode.batch import DecodeTask, decode_all
from bayesinr.decode.file import CompressedFile, open_file, open_with_any_prior
from bayesinr.decode.image_file import Restored, restore
from bayesinr.decode.options import DecodeOptions
from bayesinr.errors import BayesinrError, FormatError, OutputError, attempt
from bayesinr.io.registry import is_same_format, is_unzipped_format
from bayesinr.io.writing import format_for, format_of
from bayesinr.priors.store import PriorFile
from bayesinr.progress import Progress, within
from bayesinr.runtime.attributes import Attributes, read_attributes
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner, directly

R = TypeVar("R")
_MISSING = (
    "it is missing or out of reach, though the catalogue lists it; get another copy, or accept "
    "that with bayesinr forget"
)
_NOT_AS_RECORDED = (
    "it is damaged or replaced: its hash is not the one in the catalogue; get another copy"
)


class Decoded(NamedTuple):
    """A compressed file, and the image file that it gives."""

    compressed: Blob
    opened: CompressedFile
    restored: Restored


class Entity(NamedTuple):
    """All that a restore makes of one member."""

    step: Step
    attributes: Attributes | None  # A pipe's contents have none.
    decoded: Decoded | None = None  # Any other file is a copy of `step.member.path`.
    link_target: str = ""
    same_file_as: Path | None = None  # An output that is done, and of which this is a hard link.
    run: Runner = directly  # This runs an image library where its crash does no harm.


class Sink(Protocol[R]):
    """Where a restore puts what it makes. Each method raises `BayesinrError` if it fails."""

    def open_folder(self, folder: Entity) -> None:
        """Get ready for the entries of a folder."""

    def put(self, entity: Entity) -> Outcome[R]:
        """Take anything but a folder. Several threads may call this at once."""

    def close_folder(self, folder: Entity) -> Outcome[R]:
        """Finish a folder, after all that is in it."""


@dataclass(frozen=True)
class Restore(Generic[R]):
    """One restore: where it goes, and how its compressed files are opened."""

    sink: Sink[R]
    options: DecodeOptions
    prior: PriorFile | None = None  # One that the user named.
    is_batch: bool = True
    tries_other_priors: bool = True  # Whether a file may have another prior than the named one.
    is_output_named: bool = False  # Whether the only output's extension picks its format.
    spools_beside_output: bool = False  # Whether a large result waits on the output's disk.

    def run(self, steps: list[Step], progress: Progress) -> Generator[Outcome[R], None, None]:
        """Carry out the steps, going on past any that fails, and yield each one's outcome."""
        folders = []
        for step in steps:
            if step.member.kind == Kind.FOLDER:
                folder = attempt(partial(self._open_folder, step))
                if isinstance(folder, BayesinrError):
                    yield failure(step.member.path, step.output, folder)
                else:
                    folders.append(folder)
        files = [step for step in steps if step.member.kind != Kind.FOLDER]
        first_names = _first_names(files)
        done: set[Path] = set()
        leaders = [step for step in files if step.output not in first_names]
        followers = [step for step in files if step.output in first_names]
        share = len(leaders) / max(len(files), 1)
        for outcome in self._put_all(leaders, {}, within(progress, 0, share)):
            if outcome.status != Status.FAILED:
                done.add(outcome.output)
            yield outcome
        links = {output: first for output, first in first_names.items() if first in done}
        yield from self._put_all(followers, links, within(progress, share, 1))
        for folder in reversed(folders):
            close = partial(self.sink.close_folder, folder)
            yield outcome_of(folder.step.member.path, folder.step.output, close)

    def _open_folder(self, step: Step) -> Entity:
        """Open a folder in the sink, and return it."""
        folder = Entity(step, self._attributes_of(step))
        self.sink.open_folder(folder)
        return folder

    def _put_all(
        self, steps: list[Step], links: dict[Path, Path], progress: Progress
    ) -> Iterator[Outcome[R]]:
        """Put these members in the sink. `links` gives the output that each is a hard link to."""
        compressed = [step for step in steps if step.member.is_compressed]
        files = (
            DecodeTask(
                partial(self._read, step.member),
                partial(self._put_decoded, step, links.get(step.output)),
            )
            for step in compressed
        )
        shared = within(progress, 0, 1 / max(len(compressed), 1))
        # Closing the decoder stops its workers, also at Ctrl-C.
        with closing(
            decode_all(files, self.options.size, shared, is_batch=self.is_batch)
        ) as results:
            for step, result in zip(compressed, results, strict=True):
                if isinstance(result, BayesinrError):
                    yield failure(step.member.path, step.output, result)
                else:
                    yield result.result._replace(seconds=result.seconds)
        for step in steps:
            if not step.member.is_compressed:
                put = partial(self._put_other, step, links.get(step.output))
                yield outcome_of(step.member.path, step.output, put)

    def _read(self, member: Member) -> Blob:
        """Return the bytes of a compressed file."""
        if member.path == STREAM:
            return read_file(sys.stdin.buffer)
        _refuse_missing(member)
        return read_path(member.path)

    def _put_decoded(
        self,
        step: Step,
        same_file_as: Path | None,
        compressed: Blob,
        threads: int,
        run: Runner,
        progress: Progress,
    ) -> Outcome[R]:
        """Decode a compressed file, and put the result in the sink."""
        member = step.member
        has_folder = self.spools_beside_output and step.output != STREAM
        spool_folder = step.output.parent if has_folder else None
        options = self.options._replace(spool_folder=spool_folder, progress=progress)
        opener = open_with_any_prior if self.tries_other_priors else open_file
        opened = opener(compressed, self.prior, member.path.parent, options)
        suffix = _suffix_for_named(step, opened) if self.is_output_named else step.suffix
        restored = restore(opened, suffix, threads, run)
        if member.record and not (options.partial and opened.losses):
            _refuse_changed(member.record, compressed)
        decoded = Decoded(compressed, opened, restored)
        attributes = self._attributes_of(step)
        return self.sink.put(Entity(step, attributes, decoded, same_file_as=same_file_as, run=run))

    def _put_other(self, step: Step, same_file_as: Path | None) -> Outcome[R]:
        """Put a copied file, a link, a pipe or a socket in the sink."""
        member = step.member
        link_target = ""
        if member.kind == Kind.LINK:
            link_target = member.record.link_target if member.record else _link_target(member.path)
        elif member.kind == Kind.FILE and member.record:
            _refuse_missing(member)
            _refuse_changed(member.record, member.path)
        attributes = self._attributes_of(step)
        return self.sink.put(Entity(step, attributes, None, link_target, same_file_as))

    def _attributes_of(self, step: Step) -> Attributes | None:
        """Return the recorded attributes, or else those of the member's file in the archive."""
        member = step.member
        if member.record:
            is_derived = member.is_compressed and self.options.is_derived
            attributes = member.record.attributes
            return attributes.for_derived_file() if is_derived else attributes
        if member.kind == Kind.FILE and (member.path == STREAM or not os.path.isfile(member.path)):
            return None
        try:
            attributes = read_attributes(member.path, follows_link=member.kind != Kind.LINK)
        except OSError as error:
            raise FormatError(f"cannot read it: {error.strerror}") from error
        if member.kind == Kind.FILE:
            return attributes.for_derived_file()
        # The time of such a folder or link is that of the archive, and not of the original.
        return replace(attributes, modified_ns=None, extended=attributes.acls)


def _refuse_missing(member: Member) -> None:
    """Raise `FormatError` if the catalogue lists a stored file that is not there."""
    if member.record and not os.path.isfile(member.path):
        raise FormatError(_MISSING)


def _refuse_changed(record: Record, content: Blob | Path) -> None:
    """Raise `FormatError` if a stored file is not the one that its record describes."""
    if record.stored and sha256_of(content) != record.stored.sha256:
        raise FormatError(_NOT_AS_RECORDED)


def _link_target(path: Path) -> str:
    """Return where a link in the archive leads, exactly as it is written."""
    try:
        return os.readlink(path)
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror}") from error


def _first_names(steps: list[Step]) -> dict[Path, Path]:
    """Return, for each output that is to be a hard link, the output that it is a link to.

    Files are linked if their originals were, and they come back alike. A plain copy is written
    first where there is one, since only a copy is sure to have the very same bytes.
    """
    first_by_group: dict[tuple[object, ...], Path] = {}
    first_names = {}
    for step in sorted(steps, key=lambda step: step.member.is_compressed):
        record = step.member.record
        if not (record and record.inode):
            continue
        content = (record.sha256, record.link_target, _version_of(step))
        group = (step.member.top, record.inode, record.attributes.modified_ns, content)
        first = first_by_group.setdefault(group, step.output)
        if first != step.output:
            first_names[step.output] = first
    return first_names


def _version_of(step: Step) -> tuple[str, str | None] | None:
    """Return `None` for a member that comes back whole, and else what decides its bytes."""
    stored = step.member.record.stored if step.member.record else None
    if stored is None:
        return None
    is_whole = stored.storage != Storage.PICTURE and not stored.losses and step.suffix is None
    return None if is_whole else (stored.sha256, step.suffix)


def _suffix_for_named(step: Step, opened: CompressedFile) -> str | None:
    """Return the extension of the format that a named output asks for, or `None` for the usual."""
    if step.output == STREAM:
        return step.suffix
    suffix = step.output.suffix
    if step.suffix and format_of(suffix) != format_of(step.suffix):
        raise OutputError(
            f"{step.output} does not end as --format {step.suffix[1:]} says; give only one"
        )
    source = opened.container.source
    if source and is_same_format(suffix_of(step.output), source.suffix):
        return suffix_of(step.output)
    if source and is_unzipped_format(suffix, source.suffix):
        return suffix
    # A scanner names its files by numbers, whose last is no extension.
    is_unnamed = source and (not source.suffix or source.suffix[1:].isdecimal())
    if is_unnamed and not format_of(suffix):
        return step.suffix
    # An unknown extension gets an error with the output's name.
    is_restorable = source and not opened.options.is_derived
    format_for(step.output, source.suffix if source and is_restorable else "")
    return suffix
