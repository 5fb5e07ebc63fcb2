"""Losses: the things that a source has and its compressed or restored form lacks.

A loss has a *kind*, which code tests, and a *text*, which is shown to people.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

_PADDING = (
    b"\0\xff\r\n\x1a "  # Programs leave these bytes after a file's end, and they say nothing.
)


class LossKind(StrEnum):
    """What is lost. The values are the words that `verify --allow` takes."""

    LOSSY = "lossy"
    BOUNDED = "bounded"
    SIZE = "size"
    SAMPLES = "samples"
    FRAMES = "frames"
    PICTURES = "pictures"
    LAYERS = "layers"
    HIDDEN_COLOUR = "hidden-colour"
    INDICES = "indices"
    COLOUR = "colour"
    DEPTH = "depth"
    CALIBRATION = "calibration"
    METADATA = "metadata"
    PRIVATE = "private"
    UNKNOWN = "unknown"
    ATTRIBUTES = "attributes"
    OTHER_FILES = "other-files"
    HIDDEN_FILES = "hidden-files"

    def is_within(self, allowed: Iterable["LossKind"]) -> bool:
        """Return whether this kind is among the allowed ones. `METADATA` allows `PRIVATE` too."""
        covering_kinds = {self}
        if self == LossKind.PRIVATE:
            covering_kinds.add(LossKind.METADATA)
        return not covering_kinds.isdisjoint(allowed)


class Loss(NamedTuple):
    """One thing that is not kept."""

    kind: LossKind
    text: str
    is_routine: bool = False  # It follows from the options, so a batch tells of it only once.


def listing(names: Iterable[object], most: int = 6) -> str:
    """Return the distinct names for a message, as in "a, b and 3 more" if they are over `most`."""
    distinct = list(dict.fromkeys(map(str, names)))
    text = ", ".join(distinct[:most])
    if len(distinct) > most:
        text += f" and {len(distinct) - most} more"
    return text


def unread(what: str, names: Iterable[object]) -> list[Loss]:
    """Return one loss for the named parts of a file that no reader took, or none if there are none.

    `what` says in the plural what they are, such as "PNG chunks".
    """
    listed = listing(names)
    if not listed:
        return []
    return [Loss(LossKind.UNKNOWN, f"its {what} of unknown meaning are not kept ({listed})")]


def trailing(data: bytes) -> list[Loss]:
    """Return one loss for the bytes that follow a file's end, or none if they are only padding."""
    if not data.strip(_PADDING):
        return []
    text = f"the {len(data):,} bytes that follow its picture, such as a video, are not kept"
    return [Loss(LossKind.UNKNOWN, text)]
