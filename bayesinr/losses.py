"""What a result lacks that its source has. Logic reads a loss's kind, and people its text."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class LossKind(StrEnum):
    """The values are what `verify --allow` takes."""

    LOSSY = "lossy"
    BOUNDED = "bounded"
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
        """Private metadata is metadata too."""
        wider = LossKind.METADATA if self == LossKind.PRIVATE else self
        return not {self, wider}.isdisjoint(allowed)


class Loss(NamedTuple):
    kind: LossKind
    text: str
    is_routine: bool = False  # It comes of the options, so a batch tells of it once.


def listing(names: Iterable[object], most: int = 6) -> str:
    """Each name once, for a message."""
    distinct = [*dict.fromkeys(map(str, names))]
    return ", ".join(distinct[:most]) + f" and {len(distinct) - most} more" * (len(distinct) > most)


def unread(what: str, names: Iterable[object]) -> list[Loss]:
    """The loss of a file's parts that no reader took, such as "PNG chunks", if there are any."""
    listed = listing(names)
    text = f"its {what} of unknown meaning are not kept ({listed})"
    return [Loss(LossKind.UNKNOWN, text)] if listed else []


def trailing(data: bytes) -> list[Loss]:
    """The loss of the bytes that follow a file's end, unless they are padding."""
    text = f"the {len(data):,} bytes that follow its picture, such as a video, are not kept"
    return [Loss(LossKind.UNKNOWN, text)] if data.strip(b"\0\xff\r\n\x1a ") else []
