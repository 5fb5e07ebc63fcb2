"""What step 3 of encoding gives: a source that has been coded, but is not yet a file.

A *part* is one band of one page. A *payload* is what a lossy codec wrote for a part or a tile.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bayesinr.bitstream.container import Container
from bayesinr.codecs.job import Payload
from bayesinr.curves import Point
from bayesinr.image.metadata import metadata_lost
from bayesinr.image.metrics import Errors
from bayesinr.image.picture import Picture
from bayesinr.losses import Loss
from bayesinr.settings import Keep


class CodedPart(NamedTuple):
    """One part of a picture with a lossy target."""

    container: Container  # It has its payload, its tiles or its exact samples.
    payloads: list[Payload]  # There is one for each tile, and none if the part is exact.


@dataclass(frozen=True, kw_only=True)
class Coded:
    """A whole file's container, and what was learnt in coding it."""

    container: Container
    size: tuple[int, int]  # (height, width), which for a huge array the container cannot hold.
    picture: Picture | None = None  # What it should decode to, unless it holds a source file.
    payloads: Sequence[Payload] = ()
    errors: Errors | None = None  # These are known if its samples were checked tile by tile.
    uses_prior: bool = False  # Whether decoding it needs the request's prior.
    is_lossless: bool = False  # Whether nothing at all was lost.
    has_labels: bool = False  # Whether a bound left any channel exact because it holds labels.
    losses: tuple[Loss, ...] = ()
    notes: tuple[str, ...] = ()
    steps: tuple[Point, ...] = ()  # The figures of each step of each part's fit, if it is logged.


def payloads_of(parts: Sequence[CodedPart]) -> list[Payload]:
    """Return the payloads of all these parts, in order."""
    return [payload for part in parts for payload in part.payloads]


def metadata_losses(original: Picture, kept: Picture, keep: Keep) -> list[Loss]:
    """Return the metadata that `kept` lacks, each with its cause or with the way to keep it.

    A user who asked to keep none is told of none.
    """
    if keep == Keep.NONE:
        return []
    hint = "it is past the limits" if keep == Keep.ALL else "--keep-metadata keeps it"
    return [loss._replace(text=f"{loss.text}; {hint}") for loss in metadata_lost(original, kept)]


def lacks_only_samples(original: Picture, kept: Picture, losses: Sequence[Loss]) -> bool:
    """Return whether a file of `kept` is lossless if its samples are exact.

    `losses` are those that the user is told of. Metadata that was stripped on request counts too.
    """
    return not losses and kept.is_as_stored and not metadata_lost(original, kept)
