"""The sink of `decompress`: it writes what a restore makes as files, folders and links."""

import os
import shutil
import stat
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from bayesinr.archive.destination import STREAM, Destination, refuse_links_below
from bayesinr.archive.fingerprints import sha256_of
from bayesinr.archive.outcomes import Outcome, Status
from bayesinr.archive.restore import Decoded, Entity
from bayesinr.archive.restore_plan import Step
from bayesinr.archive.scan import Kind, entry_at
from bayesinr.errors import FormatError, OutputError
from bayesinr.losses import Loss, LossKind, listing
from bayesinr.runtime.attributes import apply_attributes, read_attributes
from bayesinr.runtime.files import (
    make_folder,
    putting_in_place,
    refuse_existing,
    remove_leftovers,
    write_atomically,
    writing,
)

_NODE_TYPES = {Kind.PIPE: stat.S_IFIFO, Kind.SOCKET: stat.S_IFSOCK}
_DISPLACED = Loss(LossKind.ATTRIBUTES, "another file has its name here, so it gets a new one")
_NO_HARD_LINK = Loss(
    LossKind.ATTRIBUTES, "this disk makes no hard link, so it is a file apart", is_routine=True
)


class Unpacker:
    """Writes the steps of one restore. Nothing is replaced without `destination.force`."""

    def __init__(self, destination: Destination, steps: list[Step]) -> None:
        """Refuse a lone output that exists, and clear away what a killed run left of these."""
        self._destination = destination
        self._is_top_new = not (destination.folder and os.path.lexists(destination.folder))
        self._names_in = defaultdict[Path, set[str]](set)  # What each output folder is to hold.
        for step in steps:
            self._names_in[step.output.parent].add(step.output.name)
        self._closed_folders: set[Path] = set()
        self._modes_before: dict[Path, int] = {}  # Those of the folders that were made writable.
        if destination.is_batch:
            remove_leftovers(step.output for step in steps)
        elif steps[0].output != STREAM:
            refuse_existing(steps[0].output, destination.force)

    def open_folder(self, folder: Entity) -> None:
        """Make a folder, no more readable than it is to be, unless it exists.

        One that an earlier restore left read-only is writable until it is closed.
        """
        assert self._destination.folder and folder.attributes
        refuse_links_below(self._destination.folder, folder.step.output)
        output = folder.step.output
        make_folder(output, folder.attributes)
        if not folder.attributes.mode & stat.S_IWUSR:
            with suppress(OSError):  # It is not ours to change, and writing in it will say so.
                mode = stat.S_IMODE(output.stat().st_mode)
                output.chmod(mode | stat.S_IWUSR)
                self._modes_before.setdefault(output, mode)

    def close_folder(self, folder: Entity) -> Outcome[Decoded]:
        """Give a folder its recorded attributes, unless it also holds what is not the archive's.

        An output folder that was there before, or that several archives share, is never made
        more readable.
        """
        step = folder.step
        attributes = folder.attributes
        refused = []
        with writing(step.output):
            is_archives_own = set(os.listdir(step.output)) <= self._names_in[step.output]
            if attributes and step.member.record and is_archives_own:
                is_top = step.output == self._destination.folder
                if (is_top and not self._is_top_new) or step.output in self._closed_folders:
                    attributes = attributes.as_private_as(read_attributes(step.output))
                refused = apply_attributes(Path(os.path.realpath(step.output)), attributes)
            elif step.output in self._modes_before:
                step.output.chmod(self._modes_before[step.output])
        self._closed_folders.add(step.output)
        losses = _attributes_lost(refused, folder)
        return Outcome(step.member.path, step.output, Status.UNCOUNTED, losses=losses)

    def put(self, entity: Entity) -> Outcome[Decoded]:
        """Write a file, a link, a pipe or a socket, unless a batch finds the same there."""
        step = entity.step
        decoded = entity.decoded
        losses = decoded.restored.losses if decoded else ()
        status = Status.WRITTEN if decoded else Status.COPIED
        if step.output == STREAM:  # The command line prints it.
            return Outcome(step.member.path, STREAM, status, decoded, losses=losses)
        if self._destination.folder:
            refuse_links_below(self._destination.folder, step.output.parent)
        if self._destination.is_batch and not self._destination.force and _is_done(entity):
            return Outcome(step.member.path, step.output, Status.DONE_BEFORE)
        refuse_existing(step.output, self._destination.force)
        if step.is_displaced:
            losses += (_DISPLACED,)
        if entity.same_file_as and self._make_hard_link(entity.same_file_as, step.output):
            return Outcome(step.member.path, step.output, status, decoded, losses=losses)
        if entity.same_file_as:
            losses += (_NO_HARD_LINK,)
        make = self._write_file if step.member.kind == Kind.FILE else self._make_node
        losses += _attributes_lost(make(entity), entity)
        return Outcome(step.member.path, step.output, status, decoded, losses=losses)

    def _write_file(self, entity: Entity) -> list[str]:
        """Write a file, and return the names of the attributes that the system refused."""
        decoded = entity.decoded
        return write_atomically(
            entity.step.output,
            decoded.restored.data if decoded else partial(_write_copy, entity),
            like=entity.attributes,
            replace=self._destination.force,
            may_stream=bool(self._destination.file),
        )

    def _make_hard_link(self, first: Path, output: Path) -> bool:
        """Give a restored file another name, and return false if the disk cannot."""
        with suppress(OSError), putting_in_place(output, replace=self._destination.force) as link:
            os.link(first, link, follow_symlinks=False)
            return True
        return False

    def _make_node(self, entity: Entity) -> list[str]:
        """Make a link, a pipe or a socket, and return the attributes that the system refused."""
        output = entity.step.output
        kind = entity.step.member.kind
        if kind != Kind.LINK and not hasattr(os, "mknod"):
            raise OutputError(f"cannot write {output}: this system has no such {kind}")
        with writing(output), putting_in_place(output, replace=self._destination.force) as node:
            if kind == Kind.LINK:
                os.symlink(entity.link_target, node)
            else:
                os.mknod(node, _NODE_TYPES[kind] | stat.S_IRUSR | stat.S_IWUSR)
            return apply_attributes(node, entity.attributes) if entity.attributes else []


def _write_copy(entity: Entity, file: BinaryIO) -> None:
    """Write the bytes of a file that the archive holds unchanged."""
    try:
        copy = entity.step.member.path.open("rb")
    except OSError as error:
        raise FormatError(f"cannot read the file: {error.strerror}") from error
    with copy:
        shutil.copyfileobj(copy, file)


def _is_done(entity: Entity) -> bool:
    """Return whether the output is there already, and raise `OutputError` if a file differs."""
    member = entity.step.member
    output = entity.step.output
    if not os.path.lexists(output) or entry_at(output).kind != member.kind:
        return False
    if member.kind == Kind.LINK:
        return os.readlink(output) == entity.link_target
    if member.kind != Kind.FILE:
        return True
    if entity.same_file_as and os.path.samefile(entity.same_file_as, output):
        return True
    content = entity.decoded.restored.data if entity.decoded else member.path
    if sha256_of(output) != sha256_of(content):
        raise OutputError(
            f"{output} exists, and is not what this run makes: it is damaged, of another file, "
            "or from other options or another release; --force overwrites it"
        )
    return True


def _attributes_lost(refused: list[str], entity: Entity) -> tuple[Loss, ...]:
    """Return the loss of the recorded attributes that the system refused, if there are any."""
    if not refused or not entity.step.member.record:
        return ()
    text = f"some attributes cannot be set here ({listing(refused)})"
    return (Loss(LossKind.ATTRIBUTES, text, is_routine=True),)
