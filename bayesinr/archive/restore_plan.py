"""Settling, before a restore does any work, which name each member of an archive gets.

A member that comes back in its own format gets the name that the catalogue records. A picture that
comes back in another format gets that format's extension, and gives way to the recorded names.
"""

import os
from collections import Counter
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from bayesinr.archive.destination import Destination, refuse_overwriting_inputs
from bayesinr.archive.fingerprints import sha256_of
from bayesinr.archive.members import Member
from bayesinr.archive.names import COMPRESSED_SUFFIX, Places, candidate_names, stem_of
from bayesinr.archive.records import Storage
from bayesinr.archive.scan import Kind
from bayesinr.bitstream.envelope import read_path
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.source import suffix_of
from bayesinr.decode.image_file import usual_suffix
from bayesinr.decode.options import DecodeOptions
from bayesinr.errors import BayesinrError, OutputError
from bayesinr.io.reading import has_image_suffix

_BESIDE_INFIX = ".decoded"
_SUFFIX_IF_UNREADABLE = ".png"  # Such a file gets its error when its turn comes.


class Step(NamedTuple):
    """A member, and what a restore makes of it."""

    member: Member
    output: Path
    # The extension of the format to decode to. `None` is the file's own, or what `output` says.
    suffix: str | None = None
    is_displaced: bool = False  # Whether another member has taken the name that is rightly its.


class _Rank(IntEnum):
    """The order in which members choose their names. The surer a claim is, the sooner it comes."""

    FOLDER = 0  # All that is in it depends on its name.
    RECORDED_NAME = 1  # It comes back whole, and the catalogue has its name.
    UNLISTED_COPY = 2  # Its name in the archive is very likely its original's.
    SAME_EXTENSION = 3  # It is converted, but its original had that format's extension already.
    DERIVED_NAME = 4


class _Wish(NamedTuple):
    """The names that a member could take. Each is one of `stems`, best first, and `ending`."""

    member: Member
    stems: list[str]
    # The extension of the format that it is converted to. `None` keeps its format and its name.
    suffix: str | None = None

    @property
    def ending(self) -> str:
        """What follows each of its stems."""
        return self.suffix or ""

    @property
    def name(self) -> str:
        """The name that it wants most."""
        return self.stems[0] + self.ending

    @property
    def rank(self) -> _Rank:
        """When it chooses."""
        record = self.member.record
        if self.member.kind == Kind.FOLDER:
            return _Rank.FOLDER
        if self.suffix is None:
            return _Rank.RECORDED_NAME if record else _Rank.UNLISTED_COPY
        return _Rank.SAME_EXTENSION if record and record.name == self.name else _Rank.DERIVED_NAME


def plan_restore(
    members: list[Member],
    destination: Destination,
    options: DecodeOptions,
    format_suffix: str | None = None,
    *,
    is_on_disk: bool = True,
) -> list[Step]:
    """Return the steps for these members, in their order. Nothing is written yet.

    A duplicate gets no step, nor does a folder when each result goes beside its compressed file.
    `format_suffix` converts every compressed file to that format. Without `is_on_disk`, the
    outputs are only names, and no file system is asked about them.
    """
    if destination.file:
        steps = [Step(members[0], destination.file, format_suffix)]
    else:
        if destination.folder is None:
            members = [member for member in members if member.kind != Kind.FOLDER]
        namer = _Namer(members, options, format_suffix, is_beside=destination.folder is None)
        wishes = [namer.wish_of(member) for member in members]
        steps = _grant(wishes, destination, Places[Member](is_on_disk=is_on_disk))
    if is_on_disk:
        inputs = [member.path for member in members if member.kind == Kind.FILE]
        decoded = [(step.member.path, step.output) for step in steps if step.member.is_compressed]
        refuse_overwriting_inputs(inputs, decoded)
    return steps


class _Namer:
    """Says which names each member of one restore could take."""

    def __init__(
        self,
        members: list[Member],
        options: DecodeOptions,
        format_suffix: str | None,
        *,
        is_beside: bool,
    ) -> None:
        """Take the members. With `is_beside`, each result goes beside its compressed file."""
        self._options = options
        self._format_suffix = format_suffix
        self._is_beside = is_beside
        # A region, a page or another size is derived from the picture, and is not its source file.
        self._is_converted = bool(format_suffix or options.is_derived)
        self._stem_counts = Counter(map(_shortest_stem, members))

    def wish_of(self, member: Member) -> _Wish:
        """Return the names that a member could take."""
        record = member.record
        if not member.is_compressed:
            return _Wish(member, [record.name if record else member.path.name])
        holds_source = record and record.stored and record.stored.storage == Storage.SOURCE
        if record and holds_source and not (self._is_converted or self._is_beside):
            return _Wish(member, [record.name])
        suffix = self._format_suffix or self._usual_suffix(member.path)
        if self._is_beside:
            stems = [member.path.stem + _BESIDE_INFIX]
        elif record:
            # The end of `scan.001` is no format's extension, so it is not one to replace.
            stem = stem_of(record.name) if has_image_suffix(record.name) else record.name
            stems = [stem, record.name]
        else:
            stems = self._guessed_stems(member, suffix)
        return _Wish(member, stems, suffix)

    def _usual_suffix(self, path: Path) -> str:
        """Return the extension of the format that a compressed file comes back in."""
        with suppress(BayesinrError):
            if os.path.isfile(path):
                container = unpack(read_path(path, is_lazy=True), self._options.max_pixels)
                return usual_suffix(container, self._options)
        return _SUFFIX_IF_UNREADABLE

    def _guessed_stems(self, member: Member, suffix: str) -> list[str]:
        """Return the stems for a file with no record, so that `a.png.bin` may become `a.png`.

        `compress` keeps an extension in a name only where two sources share a stem. So where no
        other member has the stem, the source was really called `a.png.png`.
        """
        path = member.path
        is_stem_shared = self._stem_counts[_shortest_stem(member)] > 1
        has_suffix = bool(suffix) and suffix_of(path.stem) == suffix
        if is_stem_shared and has_suffix and path.suffix == COMPRESSED_SUFFIX:
            return [path.stem.removesuffix(suffix)]
        return [path.stem]


def _shortest_stem(member: Member) -> Path:
    """Return a member's path without its own extension or its source's, in one case."""
    return member.inside / stem_of(member.path.stem).casefold()


def _grant(wishes: list[_Wish], destination: Destination, places: Places[Member]) -> list[Step]:
    """Give each member the first of its names that is free, and return the steps in order."""
    steps: dict[int, Step] = {}
    for number, wish in sorted(enumerate(wishes), key=lambda pair: pair[1].rank):
        member = wish.member
        folder = destination.folder / member.inside if destination.folder else member.path.parent
        if member.kind == Kind.FOLDER:
            places.give(folder, member)
            steps[number] = Step(member, folder)
            continue
        rival = places.holder_of(folder / wish.name)
        # Two inputs of the command that clash are refused. Within one archive, a member gives way.
        if rival and (rival.top != member.top or member.top is None):
            raise OutputError(
                f"{rival.path} and {member.path} would both be {folder / wish.name}; rename one"
            )
        if rival and _is_duplicate(member, rival):
            continue
        outputs = (folder / name for name in candidate_names(wish.stems, wish.ending))
        output = next(output for output in outputs if places.holder_of(output) is None)
        places.give(output, member)
        is_displaced = rival is not None and (wish.suffix is None or not member.record)
        steps[number] = Step(member, output, wish.suffix, is_displaced)
    return [steps[number] for number in sorted(steps)]


def _is_duplicate(member: Member, rival: Member) -> bool:
    """Return whether an unlisted compressed file is the same as the one that has its name.

    Release 3 compressed `a.png` again, as `a.png.bin`, once `a.jpg` had been put beside it.
    """
    if member.record or not (member.is_compressed and rival.is_compressed):
        return False
    with suppress(BayesinrError):
        return sha256_of(member.path) == sha256_of(rival.path)
    return False
