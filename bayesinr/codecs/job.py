"""What a lossy encoder is asked for, which is a `Job`, and what it returns, which is a `Payload`.

A job is one band of one page, or a tile of that. Its *payload* is the bytes that the codec writes
for it, without the container's header and sections. A picture's *exact planes* are its luma and
chromas as far as every machine decodes them alike, from which a later picture may be predicted.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.description import Referred
from bayesinr.curves import Point
from bayesinr.errors import TargetError
from bayesinr.image.picture import Picture
from bayesinr.settings import Target


class TooSmall(TargetError):
    """A budget is below the size of the smallest payload.

    It has no message. The caller words one for the whole file, which may have several payloads.
    """

    def __init__(self, smallest: int) -> None:
        """Keep the size in bytes of the smallest payload that the codec can write."""
        self.smallest = smallest


@dataclass(frozen=True, eq=False)
class Job:
    """A picture to code, and the target that its payload must meet."""

    picture: Picture
    container: Container  # It has the picture's header and sections, but no payload yet.
    target: Target
    payload_budget: int | None  # The most bytes that the payload may take, if a size is asked for.
    # Does to a reconstruction what a decoder will: it sets some samples exactly, in place.
    override: Callable[[np.ndarray], np.ndarray] = lambda reconstruction: reconstruction
    kl_budget: int | None = None  # The bits for the posteriors, if a KL is asked for.
    log: list[Point] | None = None  # The figures of each step of a fit are added to it.
    # The exact planes of the pictures that this one may be predicted from.
    references: Mapping[Referred, Any] = field(default_factory=dict)
    is_referred: bool = False  # Whether a later picture needs this one's exact planes.
    must_refer: bool = False  # Whether to use a reference even if that costs more than none.
    # The quantiser step to use in place of the quality's, or to start a search from.
    step_index: float | None = None
    # A tile's part of the step map of the whole picture, in a form that only the codec reads.
    adaptive_quantisation: Any = None
    whole_area: int | None = None  # For a tile, the pixels of the picture that it was cut from.

    @property
    def uncut_area(self) -> int:
        """Return the pixels of the whole picture, of which this job may have only a tile."""
        return self.whole_area or self.picture.area

    def psnr(self, reconstruction: np.ndarray) -> float:
        """Return the PSNR in dB that the decoded file will have.

        The exact overrides are applied to `reconstruction` in place.
        """
        return self.picture.psnr(self.override(reconstruction))

    def too_fine(self, best_psnr: float) -> TargetError:
        """Return the error for a target PSNR that is above the best that was reached, in dB."""
        return TargetError(
            f"{self.target.psnr:g} dB is out of reach: this prior and effort reach "
            f"{math.floor(100 * best_psnr) / 100:.2f} dB on this image; ask for less"
        )


class Payload(NamedTuple):
    """A job's bytes, and what the encoder measured of them."""

    data: bytes
    psnr: float = math.inf  # In dB, of the picture that a decoder will reconstruct.
    kl_bits: float = 0  # The KL of all the posteriors that the payload codes.
    posterior_bits: int = 0  # The bits that it took to code those.
    referred: Referred = Referred.NOTHING  # The picture that it is predicted from.
    planes: np.ndarray | None = None  # Its exact planes, if the job `is_referred`.
