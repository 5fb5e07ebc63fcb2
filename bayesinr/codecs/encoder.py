"""The encoding halves of the interfaces: `LossyEncoder`, `SampleEncoder`, `CoefficientEncoder`.

A lossy encoder turns each `Job` into a `Payload`. A sample encoder turns an array into bytes.
`registry/encoders.py` returns the encoder of a prior.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np

from bayesinr.bitstream.bound import LOSSLESS, Bound
from bayesinr.bitstream.coefficients import Component
from bayesinr.bitstream.envelope import USUAL_VERSION
from bayesinr.bitstream.lossy_tiles import Box, Tiling, tiling_of
from bayesinr.codecs.decoder import SampleDecoder
from bayesinr.codecs.job import Job, Payload
from bayesinr.codecs.step_search import Forecast
from bayesinr.errors import ConfigError, TargetError
from bayesinr.priors.prior import Prior
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import DEFAULT_PRIOR, Effort, Target


class LossyEncoder(ABC):
    """Codes pictures with one prior. Only `encode` needs the codec's kernels or torch."""

    def __init__(self, prior: Prior) -> None:
        """Keep the prior. Creating an encoder does no other work."""
        self.prior = prior

    @abstractmethod
    def encode(
        self, jobs: list[Job], effort: Effort, machine: Machine, progress: Progress
    ) -> list[Payload | TargetError]:
        """Return a payload for each job, or an error for one whose target is out of reach."""

    @abstractmethod
    def check_target(self, target: Target) -> None:
        """Raise a `ConfigError` if this prior cannot be used for such a target."""

    @abstractmethod
    def working_bytes_per_pixel(self, effort: Effort) -> int:
        """Return the memory that each pixel of a job takes while it is coded."""

    @abstractmethod
    def batch_pixels(self, machine: Machine, effort: Effort) -> int:
        """Return how many pixels of small pictures are best given to `encode` in one call."""

    def yields_to_exact(self) -> bool:
        """Return whether exact samples may take a payload's place where they are smaller.

        A codec that exists to show its method keeps its payloads.
        """
        return False


class InterEncoder(LossyEncoder):
    """An encoder that can code several jobs at one quantiser step, one after another.

    The jobs are the tiles of a large picture, or pictures that are predicted from earlier ones.
    """

    most_untiled_pixels: ClassVar[int]  # A larger picture is cut into tiles.
    tile_side: ClassVar[int]  # In pixels. A tile's sides are about this long at most.

    def tiling_for(self, height: int, width: int) -> Tiling | None:
        """Return the tiles to cut a picture of this size into, or `None` if it is coded whole."""
        if height * width <= self.most_untiled_pixels:
            return None
        return tiling_of(height, width, self.tile_side)

    @abstractmethod
    def takes_references(self) -> bool:
        """Return whether this prior can predict a picture from another."""

    @abstractmethod
    def forecast(self, jobs: Iterable[Job]) -> Forecast:
        """Return the rough size and PSNR of all the jobs together, by the step that they share."""

    @abstractmethod
    def share_step_map(self, whole: Job, tiles: list[Job], boxes: list[Box]) -> list[Job]:
        """Return the tiles' jobs, each with its part of any step map that the target asks for.

        `boxes` says where each tile lies in the `whole`.
        """


class SampleEncoder(ABC):
    """Codes arrays of (rows, columns, channels) samples, which may have slices before those."""

    bytes_per_pixel: ClassVar[int]  # The memory that encoding takes.
    is_fast: bool  # Whether it gives up some compression for speed.

    @abstractmethod
    def encode(
        self, samples: np.ndarray, bound: Bound = LOSSLESS, *, period: int = 1, rival: float = 0
    ) -> bytes:
        """Return bytes that decode to the samples, to within `bound`.

        Each run of `period` slices holds the channels of one moment or depth. `rival` is a size in
        bytes that is worth extra time to get below.
        """

    @abstractmethod
    def decoder(self) -> SampleDecoder:
        """Return the decoder that reads what this encoder writes."""

    def might_fit(self, samples: np.ndarray, limit: int) -> bool:
        """Return a quick guess at whether the samples can be coded losslessly in `limit` bytes."""
        return True

    def encode_opaque(self, samples: np.ndarray) -> bytes:
        """Return bytes that decode to these bytes of a file, which are no picture."""
        return self.encode(samples)

    def encode_untiled(self, samples: np.ndarray, tiled_bytes: int) -> bytes | None:
        """Return the samples coded losslessly as one piece, if that beats their tiles' size."""
        return None

    def needs_prior(self, data: bytes) -> bool:
        """Return whether decoding these bytes, which `encode` returned, needs the prior."""
        return False

    def format_version(self, data: bytes) -> int:
        """Return the oldest format version whose readers can decode what `encode` returned."""
        return USUAL_VERSION


class CoefficientEncoder(ABC):
    """Codes the quantised coefficients of a JPEG's frames. It imports no torch."""

    def __init__(self, prior: Prior, *, is_fast: bool = False) -> None:
        """Keep the prior. With `is_fast`, no posterior is fitted or sent."""
        self.prior = prior
        self.is_fast = is_fast

    @abstractmethod
    def encode(self, components: Sequence[Component], threads: Threads) -> bytes:
        """Return the payload of one frame, which has from one to four components."""


def refuse_error_bound(prior: Prior, target: Target) -> None:
    """Raise a `ConfigError` if the target bounds the error, which this prior cannot."""
    if target.has_bound:
        raise ConfigError(f"a {prior.kind} prior cannot bound the error; leave out the prior")


def refuse_kl_budget(prior: Prior, target: Target) -> None:
    """Raise a `ConfigError` if the target is a budget of KL, which this prior cannot meet."""
    if target.kl_bits is not None:
        raise ConfigError(
            f"kl_bits cannot go with a {prior.kind} prior, whose latents are not a posterior; "
            "use the prior bayes or siren"
        )


def refuse_step_map(prior: Prior, target: Target) -> None:
    """Raise a `ConfigError` if the target needs a step map, which this prior does not have."""
    if target.map_options:
        raise ConfigError(
            f"{target.map_options} cannot go with the prior {prior.name}, which has no step "
            f"map; use {DEFAULT_PRIOR}, or a prior fitted from it"
        )
