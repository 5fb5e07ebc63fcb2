"""The decoding halves of the interfaces: `LossyDecoder`, `SampleDecoder`, `CoefficientDecoder`.

A *payload* is the bytes that a lossy codec wrote for one band of one page, or for a tile of that.
It comes in a `Container`, which gives the picture's size. A size is (height, width) in pixels.
`registry/decoders.py` returns the decoder of a prior.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import Component
from bayesinr.bitstream.container import Container
from bayesinr.codecs.description import Referred
from bayesinr.errors import FormatError
from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.runtime.threads import Threads

# Returns one number for each pixel of a payload, as (height, width).
PixelMap = Callable[[Container, Threads], np.ndarray]


class LossyDecoder(ABC):
    """Decodes the payloads that were coded with one prior. It imports no torch."""

    bytes_per_pixel: ClassVar[int]  # The memory that decoding at the full size takes.

    def __init__(self, prior: Prior) -> None:
        """Keep the prior. Creating a decoder does no other work."""
        self.prior = prior

    @abstractmethod
    def decode(
        self,
        container: Container,
        like: Picture,
        size: tuple[int, int],
        threads: Threads,
        texture: bool = False,
    ) -> np.ndarray:
        """Return (height, width, channels) samples, with the channels and the type of `like`.

        They have the `size` that is asked for, or else the payload's own, for the caller to
        resample. With `texture`, noise is added where the payload asks for it.
        """

    @abstractmethod
    def bits_by_pixel(self, container: Container, threads: Threads) -> np.ndarray:
        """Return a (height, width) map of bits, which adds up to about the payload's length."""

    def error_map(self) -> PixelMap | None:
        """Return a function that maps the predicted RMS error in 8-bit levels, if there is one."""
        return None

    def working_bytes_per_pixel(self, scale: float) -> float:
        """Return the memory that each coded pixel takes, to decode at `scale` times the size."""
        return self.bytes_per_pixel

    def resamples(self, coded_size: tuple[int, int], size: tuple[int, int]) -> bool:
        """Return whether a picture at `size` is resampled, and not evaluated on that grid."""
        return False

    def check_decodes_prefix(self) -> None:
        """Raise a `FormatError` unless the start of a payload that was cut short can be decoded."""
        raise FormatError(
            f"it is cut or damaged, and only the whole of a {self.prior.kind} file can be drawn"
        )


class Link(NamedTuple):
    """A payload's place in a chain of pictures that are each predicted from the one before.

    A picture's *exact planes* are its luma and chromas as far as every machine computes them
    alike: (height, width, 3), on the scale of 8-bit samples.
    """

    reference: np.ndarray | None = None  # The exact planes that the payload is predicted from.
    keep: Callable[[np.ndarray], None] | None = None  # It is handed the payload's own exact planes.


class InterDecoder(LossyDecoder):
    """A decoder whose payloads may be predicted from other pictures, or be tiles of a large one."""

    @abstractmethod
    def referred(self, container: Container) -> Referred:
        """Return which earlier picture, if any, the payload is predicted from."""

    @abstractmethod
    def linked(self, link: Link) -> "InterDecoder":
        """Return a decoder for the payload that has this place in a chain."""

    @abstractmethod
    def exact_planes(self, container: Container, threads: Threads) -> np.ndarray:
        """Return the payload's exact planes, for a later picture to take as its reference."""


class SampleDecoder(ABC):
    """Decodes arrays of samples: a source's own, or a picture's alpha and masks."""

    bytes_per_pixel: ClassVar[int]  # The memory that decoding takes.

    @abstractmethod
    def decode(self, data: bytes, shape: tuple[int, ...], dtype: np.dtype, name: str) -> np.ndarray:
        """Return the samples that `data` holds.

        `shape` is (rows, columns, channels), or has slices before those. `name` says in an error
        what the samples are, such as "alpha".
        """


class CoefficientDecoder(ABC):
    """Decodes the quantised coefficients of a JPEG's frames. It imports no torch."""

    def __init__(self, prior: Prior) -> None:
        """Keep the prior. Creating a decoder does no other work."""
        self.prior = prior

    @abstractmethod
    def decode(self, data: bytes, components: Sequence[Component], threads: Threads) -> None:
        """Fill the components' coefficients, which must be zeros, from one frame's payload."""
