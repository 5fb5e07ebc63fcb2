"""Putting a plan's results on disk, and telling whether one that is there is already done."""

import filecmp
import os
import shutil
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO

from bayesinr.archive.manifest import COPIED, MANIFEST, Manifest, Standing, digest_of, record
from bayesinr.archive.plan import STREAM, Plan, Task
from bayesinr.bitstream import container
from bayesinr.errors import FormatError, OutputError
from bayesinr.priors.store import PriorFile, travelling_name
from bayesinr.runtime.blobs import Blob, chunks_of
from bayesinr.runtime.files import (
    make_folder,
    refuse_existing,
    remove_leftovers,
    write_atomically,
    writing,
)

Stamp = tuple[int, int] | None  # A source's size and time, to tell whether it changes.


def stamp_of(source: Path) -> Stamp:
    with suppress(OSError):
        if source != STREAM and source.is_file():
            return (status := source.stat()).st_size, status.st_mtime_ns
    return None


def looks_compressed(path: Path) -> bool:
    """By its name, so that a damaged file still counts, or else by its first bytes."""
    if path.suffix.lower() == ".bin":
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(container.MAGIC)) == container.MAGIC
    return False


class Archive:
    """Tells this program's files from the others that were carried along with them."""

    def __init__(self) -> None:
        self.manifest_of = lru_cache(maxsize=4)(Manifest)

    def is_compressed(self, path: Path) -> bool:
        try:
            return looks_compressed(path) and not self.manifest_of(path.parent).is_copied(path)
        except OutputError:  # It is unreadable, as opening it will say.
            return True


def _status(source: Path) -> os.stat_result:
    try:
        return source.stat()
    except OSError as error:
        raise OutputError(f"it can no longer be read: {error.strerror}") from error


class Results:
    def __init__(self, plan: Plan, request: bytes) -> None:
        self.plan, self.request = plan, digest_of(request)
        self._manifest_of, self._roots_with_prior = lru_cache(maxsize=2)(Manifest), set[Path]()

    def prepare(self) -> None:
        tasks = *self.plan.tasks, *self.plan.copies
        remove_leftovers(task.output for task in tasks if self.plan.is_batch)
        # Where several folders become one, the least readable comes first and counts.
        folders = [(len(x.output.parts), _status(x.source), x.output) for x in self.plan.folders]
        for _, like, output in sorted(folders, key=lambda x: (x[0], x[1].st_mode & 0o77)):
            make_folder(output, like)

    def is_done(self, task: Task) -> bool:
        """Of a result that exists. False if only making it again can tell."""
        manifest = self._manifest_of(task.output.parent)
        standing = manifest.standing(digest_of(task.output), digest_of(task.source), self.request)
        if standing == Standing.OTHER_SOURCE:
            raise OutputError(
                f"{task.output} was made from another file; rename one, or --force overwrites it"
            )
        if standing == Standing.OTHER_REQUEST:
            raise OutputError(f"{task.output} was made with other options; --force makes it again")
        return standing == Standing.SAME

    def confirm(self, task: Task, data: Blob, stamp: Stamp) -> None:
        """That the result which exists is the one that was just made again."""
        if digest_of(task.output) != digest_of(data):
            raise OutputError(
                f"{task.output} exists, and is not what this run makes: it is damaged, of another "
                "file, or from other options or another release; --force overwrites it"
            )
        self._record(task, data, stamp)

    def _record(self, task: Task, data: Blob, stamp: Stamp) -> os.stat_result:
        """`stamp` is the source's, from before it was read. Gives its status."""
        folder, like = task.output.parent, _status(task.source)
        source = (self.plan.is_batch or os.path.isfile(folder / MANIFEST)) and digest_of(
            task.source
        )
        if stamp_of(task.source) != stamp:
            raise OutputError("it changed during this run; run again")
        if source:
            record(folder, digest_of(data), source, self.request, like)
        return like

    def write(self, task: Task, data: Blob, stamp: Stamp) -> None:
        like = self._record(task, data, stamp) if stamp else None
        write_atomically(
            task.output,
            lambda file: file.writelines(chunks_of(data)),
            like=like,
            replace=self.plan.force,
        )

    def bring_prior(self, task: Task, prior: PriorFile) -> Path | None:
        """Put a user's own prior at the results' root, unless it is there. Gives a new copy."""
        if task.root in self._roots_with_prior:
            return None
        path, wanted = task.root / travelling_name(prior), digest_of(prior.data)
        is_there = os.path.isfile(path) and digest_of(path) == wanted
        if not is_there:
            like = os.stat(prior.name) if os.path.isfile(prior.name) else None
            write_atomically(path, prior.data, like=like)
        self._roots_with_prior.add(task.root)
        return None if is_there else path

    def copy(self, task: Task) -> bool:
        """Carry a file over unchanged, or a link that leads nowhere. False if it was there."""
        source, output, is_link = task.source, task.output, not os.path.isfile(task.source)
        with writing(output):
            if is_link and output.is_symlink() and output.readlink() == source.readlink():
                return False
            if not is_link and is_separate_copy(source, output):
                return False
            refuse_existing(output, self.plan.force)
            if is_link or output.is_symlink():  # What a link there leads to is not ours to replace.
                output.unlink(missing_ok=True)
            if is_link:
                output.symlink_to(source.readlink())
                return True
        stamp, like = stamp_of(source), _status(source)
        if looks_compressed(source):
            record(output.parent, digest := digest_of(source), digest, COPIED, like)
        write_atomically(output, partial(_copy, source, stamp), like=like, replace=self.plan.force)
        return True


def _copy(source: Path, stamp: Stamp, file: BinaryIO) -> None:
    try:
        with source.open("rb") as opened:
            shutil.copyfileobj(opened, file)
    except PermissionError as error:
        raise FormatError(f"cannot read the file: {error.strerror}") from error
    if stamp_of(source) != stamp:
        raise OutputError("it changed during this run; run again")


def is_separate_copy(original: Path, copy: Path) -> bool:
    """Whether `copy` has the same bytes, and would still have them with `original` deleted."""
    with suppress(OSError):
        is_apart = not copy.is_symlink() and copy.resolve() != original.resolve()
        filecmp.clear_cache()
        return is_apart and copy.is_file() and filecmp.cmp(original, copy, shallow=False)
    return False
