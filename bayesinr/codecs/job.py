"""What an encoder is asked for, and what it gives."""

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
    """The encoder words it, since a file may have several payloads."""

    def __init__(self, smallest: int) -> None:
        self.smallest = smallest


@dataclass(frozen=True, eq=False)
class Job:
    """One band of one page, or a tile of that."""

    picture: Picture
    container: Container  # With no payload yet.
    target: Target
    payload_budget: int | None
    # What a decoder does to the drawn samples, in place: it sets some of them exactly.
    override: Callable[[np.ndarray], np.ndarray] = lambda drawn: drawn
    kl_budget: int | None = None  # In bits.
    log: list[Point] | None = None  # It gets the figures of each step of a fit.
    # The exact planes of the pictures that it may be coded against, and whether its own are wanted.
    references: Mapping[Referred, Any] = field(default_factory=dict)
    is_referred: bool = False
    must_refer: bool = False  # To one of any references, even if it would cost less with none.
    step_index: float | None = None  # In place of the quality's, or to start a search from.
    # A tile's part of the step map of the whole picture, in a form that only the codec reads.
    adaptive_quantisation: Any = None

    def psnr(self, drawn: np.ndarray) -> float:
        """Of the picture that a decoder makes of these samples, which it changes."""
        return self.picture.psnr(self.override(drawn))

    def too_fine(self, best_psnr: float) -> TargetError:
        return TargetError(
            f"{self.target.psnr:g} dB is out of reach: this prior and effort reach "
            f"{math.floor(100 * best_psnr) / 100:.2f} dB on this image; ask for less"
        )


class Payload(NamedTuple):
    data: bytes
    psnr: float = math.inf  # Of the picture that a decoder draws.
    kl_bits: float = 0  # Of all that it sends as a posterior,
    posterior_bits: int = 0  # and the bits that that took.
    referred: Referred = Referred.NOTHING
    planes: np.ndarray | None = None  # Its exact ones, if the job `is_referred`.
