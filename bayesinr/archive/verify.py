"""Verifying an archive by restoring it into a sink that writes nothing.

Without originals, the restore itself is the check: it fails on any member that is missing, damaged
or not the one that the catalogue records. With originals, each entry that it makes is compared
with its original, and the restore may use only files that would outlive the originals.

Three words name one file at three stages. A `Member` is what the archive holds, an `Entity` is what
the restore makes of it, and an `Entry` is the original on disk. The originals "would take" a file
if deleting them would delete it too.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bayesinr.archive.compare import Match, match_decoded
from bayesinr.archive.destination import Destination
from bayesinr.archive.differences import attribute_losses
from bayesinr.archive.fingerprints import sha256_of
from bayesinr.archive.members import Contents, Member
from bayesinr.archive.names import stem_of
from bayesinr.archive.originals import Originals
from bayesinr.archive.outcomes import Outcome, Status
from bayesinr.archive.restore import Decoded, Entity, Restore
from bayesinr.archive.restore_plan import Step, plan_restore
from bayesinr.archive.scan import Entry, Kind
from bayesinr.bitstream.source import Packing
from bayesinr.decode.file import CompressedFile
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.references import References
from bayesinr.errors import ImageError, attempt, naming
from bayesinr.io.reading import is_image, refusal_for
from bayesinr.losses import Loss, LossKind
from bayesinr.priors.store import PriorFile, reported_name
from bayesinr.progress import Progress
from bayesinr.runtime.isolation import Runner

_ROOT = Path()  # The path of the originals' own folder, or of the only original, from itself.
_INSIDE = "it lies inside the originals, and would go with them; move the archive out"
_LINKED_OUT = "it is a link that leads out of the archive; put the file itself there"
_CHANGED = "it changed during this run; run again"


class Verdict(NamedTuple):
    """What `verify` found about one file of the archive, or about one original."""

    path: Path
    error: str | None = None  # A fault that nothing allows.
    losses: tuple[Loss, ...] = ()  # These are faults unless their kinds are allowed.
    is_compressed: bool = False
    original: Path | None = None
    match: Match | None = None
    prior: str | None = None  # `None` if it needs none that the user could lose.
    reference: Path | None = None


class Verifier:
    """One run of `verify`. It is the sink of its own restore."""

    def __init__(self, contents: Contents, originals: Originals | None, max_pixels: int) -> None:
        self._contents = contents
        self._originals = originals
        self._max_pixels = max_pixels
        # The archive reaches up to the top of any catalogue that lists what was named.
        self._real_tops = {*contents.catalogues_used}
        for member in contents.members:
            if member.top is None:
                self._real_tops |= self._tops_around(member.path)
            elif member.path == member.top:
                self._real_tops.add(Path(os.path.realpath(member.top)))
        self.files_checked = 0
        self._answered: set[Path] = set()  # The originals that some verdict speaks for.
        self._restored_as: dict[Path, Path] = {}  # For each original, the first name of its file.

    def _tops_around(self, file: Path) -> set[Path]:
        """Return the real folder of a file that was named, and those of its catalogues."""
        folder = Path(os.path.realpath(file.parent))
        return {folder} | {lister.top for lister, _ in self._contents.catalogues.that_list(folder)}

    def run(
        self, prior: PriorFile | None, references: list[Path], progress: Progress
    ) -> Iterator[Verdict]:
        """Yield a verdict for each member, and then for each original that the archive lacks."""
        for path, fault in self._contents.faults:
            yield Verdict(path, str(fault))
        originals = self._originals
        if originals and (inside := self._archives_inside(originals)):
            yield from (Verdict(top, _INSIDE) for top in inside)
            return
        if originals:
            for catalogue in self._contents.catalogues_used.values():
                if not self._outlives_originals(catalogue.path):
                    yield Verdict(catalogue.path, _LINKED_OUT)
        scope = self._outlives_originals if originals else None
        options = DecodeOptions(
            max_pixels=self._max_pixels, references=References(references, scope)
        )
        steps = self._plan(options)
        is_batch = sum(step.member.is_compressed for step in steps) > 1
        restore = Restore(self, options, prior, is_batch=is_batch)
        step_of = {(step.member.path, step.output): step for step in steps}
        with closing(restore.run(steps, progress)) as outcomes:
            for outcome in outcomes:
                step = step_of[outcome.source, outcome.output]
                if step.member.kind == Kind.FILE:
                    self.files_checked += 1
                yield outcome.result or self._failed(step, outcome)
        if originals:
            yield from self._hard_links_lost(originals)
            yield from self._left_over(originals)
            yield from (Verdict(path, _CHANGED) for path in originals.changed())

    def _plan(self, options: DecodeOptions) -> list[Step]:
        """Return the steps that restore each named file or folder by itself, under its names."""
        groups = defaultdict[Path, list[Member]](list)
        for member in self._contents.members:
            # Nothing is known of a file that no catalogue lists, but for what an original says.
            if member.record or member.is_compressed or self._originals:
                groups[member.top or member.path].append(member)
        nowhere = Destination(is_batch=True, force=False, folder=Path())
        steps = []
        for members in groups.values():
            steps += plan_restore(members, nowhere, options, is_on_disk=False)
        return steps

    def _archives_inside(self, originals: Originals) -> list[Path]:
        """Return the named folders and the catalogues that lie among the originals."""
        named = dict.fromkeys(member.top for member in self._contents.members if member.top)
        if inside := [top for top in named if originals.would_take(top)]:
            return inside
        catalogues = (catalogue.path for catalogue in self._contents.catalogues_used.values())
        return [path for path in catalogues if originals.would_take(path)]

    def _outlives_originals(self, path: Path) -> bool:
        """Return whether a file is really in the archive, and is not among the originals."""
        assert self._originals
        real = Path(os.path.realpath(path))
        is_in_archive = os.path.isfile(real) and not self._real_tops.isdisjoint(real.parents)
        return is_in_archive and not self._originals.would_take(real)

    def _failed(self, step: Step, outcome: Outcome[Verdict]) -> Verdict:
        """Return the verdict on a member that was not restored, or that is not its original."""
        names = self._names_of_original(step)
        original = None
        if self._originals and names:
            self._answered.add(names[0])
            original = self._originals.root / names[0]
        member = step.member
        return Verdict(member.path, str(outcome.error), (), member.is_compressed, original)

    def _names_of_original(self, step: Step) -> list[Path]:
        """Return the originals that a member may stand for, as paths from their root.

        A member that a catalogue lists stands for the original of its recorded name. A folder or a
        copy that none lists stands for the original at its own place.
        """
        originals = self._originals
        member = step.member
        if originals is None:
            return []
        if not originals.is_folder:
            return [_ROOT] if self._stands_for_lone_original(member, originals.root) else []
        if member.record and member.kind != Kind.FOLDER:
            names = [member.inside / member.record.name]
        elif not member.is_compressed:
            names = [step.output]
        else:
            names = _pictures_with_stem_of(step, originals)
        return [name for name in names if name in originals.entries]

    def _stands_for_lone_original(self, member: Member, original: Path) -> bool:
        """Return whether a member is the only file to verify, or is named after the original."""
        if member.kind != Kind.FILE:
            return False
        is_only_member = len(self._contents.members) == 1
        stems = original.stem, stem_of(original.name), original.name
        return is_only_member or member.path.stem in stems

    def open_folder(self, folder: Entity) -> None:
        """Do nothing, since a folder is compared when it is closed."""

    def close_folder(self, folder: Entity) -> Outcome[Verdict]:
        """Compare a folder with its original."""
        return self.put(folder)

    def put(self, entity: Entity) -> Outcome[Verdict]:
        """Compare what the restore made with its original, if it has one.

        The outcome carries the verdict. Nothing is written, whatever its status says.
        """
        step = entity.step
        member = step.member
        verdict = Verdict(member.path, is_compressed=member.is_compressed)
        if entity.decoded:
            opened = entity.decoded.opened
            reference = opened.reference.path if opened.reference else None
            verdict = verdict._replace(prior=_prior_needed(opened), reference=reference)
        if self._originals and member.kind == Kind.FILE:
            if self._originals.would_take(member.path):
                raise ImageError(_INSIDE)
            if not self._outlives_originals(member.path):
                raise ImageError(_LINKED_OUT)
        errors = []
        for name in self._names_of_original(step):
            compared = attempt(partial(self._compare, entity, name, verdict))
            if isinstance(compared, Verdict):
                return Outcome(member.path, step.output, Status.WRITTEN, compared)
            errors.append(compared)
        if errors:
            raise errors[0]
        if self._originals and step.is_displaced:
            text = f"another file has its name, so it would come back as {step.output.name}"
            verdict = verdict._replace(losses=(Loss(LossKind.ATTRIBUTES, text),))
        return Outcome(member.path, step.output, Status.WRITTEN, verdict)

    def _compare(self, entity: Entity, name: Path, verdict: Verdict) -> Verdict:
        """Return a verdict with what an entity lacks of an original, or raise if it is another."""
        assert self._originals
        member = entity.step.member
        original = self._originals.entries[name]
        match = None
        losses: list[Loss] = []
        if original.kind == Kind.UNREADABLE:  # `_left_over` reports it.
            return verdict
        if original.kind == Kind.LINK and member.kind != Kind.LINK:
            # Deleting a link deletes no content, so only the link itself can be lost.
            text = (
                f"it is a link, and would come back as a {member.kind}; --copy-others keeps links"
            )
            losses.append(Loss(LossKind.ATTRIBUTES, text))
        else:
            if entity.decoded and original.kind == Kind.FILE:
                match = self._match(member, entity.decoded, original.path, entity.run)
                losses += match.losses
            elif not _has_same_content(entity, original):
                raise ImageError(f"it differs from {original.path} as that is now")
            losses += attribute_losses(entity, original, has_other_losses=bool(losses))
        self._answered.add(name)
        if original.kind != Kind.FOLDER and member.top:
            self._restored_as[name] = member.top / (entity.same_file_as or entity.step.output)
        return verdict._replace(original=original.path, match=match, losses=tuple(losses))

    def _match(self, member: Member, decoded: Decoded, original: Path, run: Runner) -> Match:
        """Return how near a decoded file is to an original, or raise if it is of another file."""
        with naming(original):
            is_vouched = self._is_made_from(member, decoded, original)
            match = None
            if is_vouched is not False:
                match = match_decoded(decoded, original, bool(is_vouched), run)
            elif _holds_gzip(decoded.opened):  # The record has the hash of one stream of many.
                match = match_decoded(decoded, original, False, run)
                match = match if match and match.is_lossless else None
        if match is None:
            raise ImageError(f"it was not made from {original} as that is now")
        return match

    def _is_made_from(self, member: Member, decoded: Decoded, original: Path) -> bool | None:
        """Return whether the records say that this original gave this file, or `None` if silent."""
        if member.record:
            return member.record.sha256 == sha256_of(original)
        sha256 = sha256_of(decoded.compressed)
        if member.top is None:
            folder = Path(os.path.realpath(member.path.parent))
            record = self._contents.catalogues.record_of_stored(folder, member.path.name)
            if record and record.stored and record.stored.sha256 == sha256:
                return record.sha256 == sha256_of(original)
        manifest = self._contents.manifest_of(member.path.parent)
        if manifest.lists_result(sha256):
            return bool(manifest.options_used(sha256, sha256_of(original)))
        return None

    def _hard_links_lost(self, originals: Originals) -> Iterator[Verdict]:
        """Yield a verdict for each original that would not share its file with the same others."""
        first_by_inode: dict[tuple[int, int], Path] = {}
        first_by_restored: dict[Path, Path] = {}
        for name, restored in sorted(self._restored_as.items()):
            if stamp := originals.stamp_at_start(name):
                linked_now = first_by_inode.setdefault((stamp.device, stamp.inode), name)
                linked_after = first_by_restored.setdefault(restored, name)
                if linked_now != linked_after:
                    text = "its hard links would not come back as they are; run compress again"
                    yield Verdict(originals.root / name, losses=(Loss(LossKind.ATTRIBUTES, text),))

    def _left_over(self, originals: Originals) -> Iterator[Verdict]:
        """Yield a verdict for each original that no member stands for."""
        # A folder that holds anything is spoken for by what it holds.
        filled = {name.parent for name in originals.entries if name != _ROOT}
        for name, entry in originals.entries.items():
            if entry.kind == Kind.UNREADABLE:
                yield Verdict(entry.path, f"it cannot be read: {entry.cause}")
            elif name in self._answered or (entry.kind == Kind.FOLDER and name in filled):
                continue
            elif entry.kind == Kind.FILE and not entry.is_hidden and _is_picture(entry.path):
                needs_recursion = entry.inside != _ROOT and not self._contents.recursive
                hint = "; add -r" if needs_recursion else ""
                yield Verdict(entry.path, f"it has no compressed file{hint}")
            else:
                kind = LossKind.HIDDEN_FILES if entry.is_hidden else LossKind.OTHER_FILES
                text = f"this {entry.kind} is not in the archive"
                hint = "" if entry.kind == Kind.DEVICE else "; compress --copy-others puts it there"
                yield Verdict(entry.path, losses=(Loss(kind, text + hint),))


def _pictures_with_stem_of(step: Step, originals: Originals) -> list[Path]:
    """Return the originals that an unlisted compressed file may be of, the likeliest first.

    They have its stem, in its folder. A file that was named by itself may belong to any part of
    the tree, so the longest end of its path that fits an original counts.
    """
    member = step.member
    if member.top:
        stems = [member.inside / member.path.stem]
    else:
        parts = Path(os.path.abspath(member.path)).with_name(member.path.stem).parts
        stems = [Path(*parts[start:]) for start in range(1, len(parts))]
    names = next(filter(None, map(originals.files_with_stem, stems)), [])
    pictures = [name for name in names if _is_picture(originals.root / name)]
    return sorted(pictures, key=lambda name: name.name != step.output.name)


def _is_picture(path: Path) -> bool:
    """Return whether a file is one that `compress --lossless` takes.

    That includes a picture whose samples are refused, such as a raw file, since it is kept whole.
    """
    return is_image(path) or refusal_for(path) is not None


def _has_same_content(entity: Entity, original: Entry) -> bool:
    """Return whether an entity that was not decoded has the kind and the content of an original."""
    member = entity.step.member
    if member.kind != original.kind:
        return False
    if member.kind == Kind.LINK:
        return os.path.islink(original.path) and os.readlink(original.path) == entity.link_target
    if member.kind != Kind.FILE:
        return True
    # The restore has checked a recorded copy against this hash.
    stored = member.record.stored if member.record else None
    return sha256_of(original.path) == (stored.sha256 if stored else sha256_of(member.path))


def _holds_gzip(opened: CompressedFile) -> bool:
    """Return whether a file holds the content of a gzip file, and not its Deflate stream."""
    source = opened.container.source
    return source is not None and source.packing == Packing.GZIP


def _prior_needed(opened: CompressedFile) -> str | None:
    """Return the name of a lossy file's prior, or of a prior of the user's own."""
    container = opened.container
    is_exact = bool(container.source) or all(part.exact for part in container.parts())
    return reported_name(opened.prior_file, is_exact_file=is_exact)
