"""Checking compressed files, and whether they stand in for all that is under their originals."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayesinr.archive.compare import Match, match_picture, match_source
from bayesinr.archive.finding import Entry, Kind, walk
from bayesinr.archive.manifest import digest_of
from bayesinr.archive.results import Archive, is_separate_copy
from bayesinr.bitstream.container import claimed_area, read_path, version_of
from bayesinr.errors import (
    BayesinrError,
    ImageError,
    attempt,
    explaining_shortage,
    naming,
)
from bayesinr.image.reading import is_image, other_kind, read_picture
from bayesinr.losses import Loss, LossKind
from bayesinr.pipeline.batch import reader_runner
from bayesinr.pipeline.decode import draw
from bayesinr.pipeline.opened import Drawing, Opened, open_with_any_prior
from bayesinr.pipeline.references import References
from bayesinr.pipeline.restoring import joined_file, volumes_of
from bayesinr.priors.store import PriorFile, is_travelling, shipped_priors
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner, directly
from bayesinr.runtime.threads import available_cores
from bayesinr.runtime.workers import Work, run_in_order
from bayesinr.settings import Progress
from bayesinr.sources.opening import source_bytes

_NO_FILE = "it has no compressed file"


class Verdict(NamedTuple):
    path: Path
    error: str | None = None  # A fault that nothing allows.
    losses: tuple[Loss, ...] = ()  # Faults, unless their kinds are allowed.
    prior: str | None = None  # `None` if it needs none.
    original: Path | None = None
    match: Match | None = None
    reference: Path | None = None


class Originals:
    """All that is under the folder which the files are to replace."""

    def __init__(self, root: Path, files: list[Entry], tops: list[Path]) -> None:
        """`tops` are the folders of compressed files, where copies of the others may lie."""
        if not os.path.exists(root):
            raise ImageError(f"{root}: no such folder")
        self.root, self.tops = root, tops
        self.is_lone_pair = len(files) == 1 and not os.path.isdir(root)
        found = walk(root, lambda _: True) if os.path.isdir(root) else [Entry(root)]
        ours = {os.path.realpath(entry.path) for entry in files}  # They may lie among them.
        self.entries = [
            x for x in found if x.path.is_symlink() or os.path.realpath(x.path) not in ours
        ]
        self._by_place = defaultdict[Path, list[Path]](list)
        for path, inside, kind, _ in self.entries:
            for name in {path.stem, path.name} if kind == Kind.FILE else ():
                self._by_place[inside / name].append(path)

    def candidates(self, entry: Entry, is_named: bool) -> list[Path]:
        """A file that is named itself may lie in any part of the tree: the longest match is it."""
        if is_named and not self.tops and self.is_lone_pair:
            return [self.root]
        whole = Path(os.path.abspath(entry.path)).with_name(entry.path.stem).parts
        places = [Path(*whole[n:]) for n in range(1, len(whole))] if is_named else []
        places.append(entry.inside / entry.path.stem)
        found = next((self._by_place[x] for x in places if x in self._by_place), [])
        return [x for x in found if is_image(x)] + [x for x in found if not is_image(x)]

    def holds(self, path: Path) -> bool:
        """Whether deleting the originals' folder would delete it."""
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.root))

    def would_take(self, reference: Path, path: Path) -> bool:
        """Whether deleting them would delete a file's reference, and not the file."""
        return self.holds(reference) and not self.holds(path)

    def is_linked_into(self, path: Path) -> bool:
        """Whether it only seems to lie elsewhere."""
        tops = [top for top in self.tops if path.is_relative_to(top)] or [path.parent]
        return self.holds(path) and not any(map(self.holds, tops))

    def _is_carried(self, entry: Entry, copy: Path) -> bool:
        if entry.kind == Kind.FILE:
            return is_separate_copy(entry.path, copy) and not self.is_linked_into(copy)
        if os.path.abspath(copy) == os.path.abspath(entry.path):
            return entry.kind == Kind.FOLDER
        with suppress(OSError):
            if entry.kind == Kind.LINK:
                return copy.readlink() == entry.path.readlink()
        return entry.kind == Kind.FOLDER and os.path.isdir(copy)

    def _needs_no_file(self, entry: Entry, filled: set[Path]) -> bool:
        """`filled` has the folders that are not empty, for which their contents speak."""
        tops = {os.path.realpath(top) for top in self.tops}
        if entry.kind == Kind.FOLDER and (
            entry.relative in filled or os.path.realpath(entry.path) in tops
        ):
            return True
        if is_travelling(entry.path) and os.path.realpath(entry.path.parent) in tops:
            return True
        return any(self._is_carried(entry, top / entry.relative) for top in self.tops)

    def left_over(self, matched: set[Path], hint: str) -> Iterator[Verdict]:
        """For all that neither a compressed file nor a copy stands in for."""
        filled = {entry.inside for entry in self.entries}
        for entry in (x for x in self.entries if x.path not in matched):
            path = entry.path
            if entry.kind == Kind.UNREADABLE:
                yield Verdict(path, f"it cannot be read: {entry.cause}")
            elif self._needs_no_file(entry, filled):
                continue
            elif (
                not entry.is_hidden
                and entry.kind == Kind.FILE
                and (is_image(path) or other_kind(path))
            ):
                yield Verdict(path, _NO_FILE + hint * (entry.inside != Path()))
            else:
                kind = LossKind.HIDDEN_FILES if entry.is_hidden else LossKind.OTHER_FILES
                what = {Kind.FOLDER: "empty folder", Kind.LINK: "broken link"}.get(
                    entry.kind, "file"
                )
                text = f"this {what} has no copy among the files; compress --copy-others makes one"
                if any(
                    os.path.lexists(top / entry.relative) and not self.holds(top)
                    for top in self.tops
                ):
                    text = f"the copy of this {what} differs from it, or only links to it"
                yield Verdict(path, losses=(Loss(kind, text),))


class Verifier:
    def __init__(
        self, prior: PriorFile | None, max_pixels: int, archive: Archive, references: list[Path]
    ) -> None:
        self.prior, self.archive = prior, archive
        self.how = Drawing(max_pixels=max_pixels, references=References(references))

    def _matcher(
        self, opened: Opened, data: Blob, folder: Path, threads: int, run: Runner
    ) -> Callable[[Path], Match | None]:
        """This decodes the file."""
        limit = self.how.max_pixels
        if source := opened.container.source:
            volumes, layout = volumes_of(opened, threads), opened.layout
            joined_file(opened, volumes, run, compact=False)
            # Volumes on disk cannot go to another process.
            own = run if all(isinstance(x, np.ndarray) for x in volumes) else directly
            return lambda path: own(
                match_source, layout, volumes, source_bytes(path), source.max_error, limit
            )
        decoded = draw(opened, threads)

        def match(path: Path) -> Match | None:
            is_vouched = self.archive.manifest_of(folder).vouches(digest_of(data), digest_of(path))
            if is_vouched is False or not is_image(path):
                return None
            original = run(read_picture, path.absolute(), limit)
            return match_picture(opened, version_of(data), decoded, original, bool(is_vouched))

        return match

    def _check(
        self, path: Path, candidates: list[Path], threads: int, run: Runner, progress: Progress
    ) -> Verdict:
        data, how = read_path(path), self.how._replace(progress=progress)
        opened = open_with_any_prior(data, self.prior, path.parent, how)
        prior, container = opened.prior, opened.container
        name = (isinstance(prior, PriorFile) and prior.shipped_as) or prior.name
        needs_none = container.source or all(part.exact for part in container.parts())
        needs_none = needs_none and any(x.hash == prior.hash for x in shipped_priors())
        reference = next((x.path for x in opened.chain()[1:2]), None)
        verdict = Verdict(path, prior=None if needs_none else name, reference=reference)
        match_of, errors = self._matcher(opened, data, path.parent, threads, run), []
        for original in candidates:
            found = attempt(naming(original)(partial(match_of, original)))
            if isinstance(found, Match):
                return verdict._replace(original=original, match=found, losses=found.losses)
            errors += [str(found)] if found else []
        if blamed := [x for x in candidates if is_image(x) or other_kind(x)]:
            errors.append(f"it was not made from {blamed[0]} as that is now")
            return verdict._replace(original=blamed[0], error=errors[0])
        return verdict

    def verdicts(
        self, files: list[tuple[Path, list[Path]]], progress: Progress
    ) -> Iterator[Verdict]:
        """Each file comes with the originals that it may be of."""

        def work_for(path: Path, candidates: list[Path], run: Runner) -> Work[Verdict]:
            data = (
                attempt(explaining_shortage()(partial(read_path, path)))
                if os.path.isfile(path)
                else b""
            )
            pixels = max(claimed_area(data), len(data) // 2) if isinstance(data, Blob) else 0
            return Work(
                lambda threads, own: [self._check(path, candidates, threads, run, own)], 1, pixels
            )

        with reader_runner(len(files) > 1) as run:
            outcomes = run_in_order((work_for(*x, run) for x in files), available_cores(), progress)
            for (path, candidates), outcome in zip(files, outcomes, strict=True):
                if isinstance(outcome, BayesinrError):
                    outcome = Verdict(path, str(outcome), original=next(iter(candidates), None))
                yield outcome
