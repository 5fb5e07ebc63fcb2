"""What a codec is: a folder with five modules. Each is imported when it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np

    from bayesinr.bitstream.coding import Bound
    from bayesinr.bitstream.container import Container
    from bayesinr.bitstream.lossy_tiles import Box
    from bayesinr.codecs.job import Coding, Job, Payload
    from bayesinr.codecs.step_search import Forecast
    from bayesinr.errors import TargetError
    from bayesinr.image.picture import Picture
    from bayesinr.inr.shape import SirenShape
    from bayesinr.inr.siren import SirenPrior
    from bayesinr.priors.config import Config
    from bayesinr.priors.prior import Expected, Prior, Tensors
    from bayesinr.runtime.devices import Machine
    from bayesinr.runtime.threads import Threads
    from bayesinr.settings import Effort, Progress
    from bayesinr.training.trainer import Setup, Trainer


class Referred(IntEnum):
    """What a payload is coded against."""

    NOTHING = 0
    PAGE = 1  # The same band of the page before, or of the last page of the file's reference.
    BAND = 2  # The band before.


class Link(NamedTuple):
    """A payload's place among others. Exact planes are (height, width, 3), in levels."""

    reference: np.ndarray | None = None
    keep: Callable[[np.ndarray], None] | None = None  # It gets the payload's own.


class Description(NamedTuple):
    facts: dict[str, Any]
    sizes: dict[str, int]  # The bytes of each part of the payload.
    # The bits that code each posterior, or each layer's share of them: its budget of KL.
    posterior_bits: dict[str, float] = {}


def layer_bits(shape: SirenShape, kl_shares: np.ndarray, bits: int) -> dict[str, float]:
    """A message shares its bits among the weights by the KL that their prior expects of them."""
    shares = [int(layer.sum(dtype=int)) for layer in shape.layers(kl_shares)]
    names = [*(f"siren_layer_{n + 1}" for n in range(shape.num_layers)), "siren_skip"]
    return {name: bits * share / sum(shares) for name, share in zip(names, shares, strict=False)}


def together_on_device(machine: Machine, effort: Effort) -> int:
    pixels: int = import_module("bayesinr.codecs.driver").device_pixels(machine, effort)
    return pixels


class PayloadModule(Protocol):
    """Imports no torch, and no numpy unless it must `load` the prior."""

    def describe(self, container: Container, load: Callable[[], Prior]) -> Description: ...


class ConfigModule(Protocol):
    CONFIG: type[Config]

    def expected_tensors(self, network: Any, found: Tensors) -> dict[str, Expected]:
        """A prior's tensors. `found` is unchecked, and settles any size that `network` does not."""


class DecodeModule(Protocol):
    """Imports no torch."""

    def decode(
        self,
        container: Container,
        like: Picture,
        prior: Prior,
        size: tuple[int, int],
        threads: Threads,
        texture: bool = False,
    ) -> np.ndarray:
        """Samples like those of `like`: at `size`, (height, width), or else at their own.

        Without `texture` they are the mean, in a file that would be drawn with noise.
        """

    def bits_by_pixel(self, container: Container, prior: Prior, threads: Threads) -> np.ndarray:
        """(height, width). It adds up to about the payload."""

    def deviation_by_pixel(
        self, container: Container, prior: Prior, threads: Threads
    ) -> np.ndarray:
        """(height, width), in 8-bit levels. Only a codec that `predicts_error` has it."""


class LinkedDecodeModule(Protocol):
    """What `decode` also has in a codec that `links`. Its two maps take a reference too."""

    def referred(self, container: Container) -> Referred: ...

    def exact_planes(
        self, container: Container, prior: Prior, threads: Threads, reference: np.ndarray | None
    ) -> np.ndarray:
        """The picture as far as it is the same on every machine."""

    def decode(
        self,
        container: Container,
        like: Picture,
        prior: Prior,
        size: tuple[int, int],
        threads: Threads,
        texture: bool,
        link: Link,
    ) -> np.ndarray: ...


class TiledEncodeModule(Protocol):
    """Only a codec that `links` has it."""

    def forecast_of(self, jobs: Iterable[Job]) -> Forecast: ...

    def with_one_step_map(
        self, whole: Job, tiles: list[Job], boxes: list[Box], prior: Prior
    ) -> list[Job]: ...


class EncodeModule(Protocol):
    def encode(
        self, jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
    ) -> list[Payload | TargetError]:
        """A picture whose target is out of reach gets an error, and does not stop the others."""


class ArraysModule(Protocol):
    """Only `exact` has it. It also codes alpha, masks and a source file's stored samples."""

    def pack(
        self,
        samples: np.ndarray,
        coding: Coding,
        bound: Bound = ...,
        *,
        period: int = 1,
        rival: float = 0,
    ) -> bytes: ...

    def smaller_unpredicted(
        self, samples: np.ndarray, size: int, coding: Coding
    ) -> bytes | None: ...

    def might_fit(self, samples: np.ndarray, limit: int) -> bool: ...

    def is_learned(self, data: bytes) -> bool: ...

    def unpack(
        self, data: bytes, shape: tuple[int, ...], dtype: np.dtype, name: str, coding: Coding
    ) -> np.ndarray: ...


class TrainModule(Protocol):
    TRAINER: Callable[[Setup], Trainer]


class ExchangeModule(Protocol):
    """Only a codec whose pictures are `weights_alone` has it."""

    def modules_of(self, prior: Prior) -> list[SirenPrior]: ...

    def file_of(self, modules: Sequence[SirenPrior], tile: int, overlap: int) -> bytes: ...


@dataclass(frozen=True, kw_only=True)
class Codec:
    kind: str  # And its folder's name.
    held_side: int = 384  # `fit-prior` measures its gain on windows of this side,
    held_pixels: int = 3 * 512**2  # with about this many pixels in all.
    validates: bool = True  # Whether a fit from nothing has a use for them too.
    predicts_error: Callable[[Any], bool] = lambda network: False
    maps_steps: Callable[[Any], bool] = lambda network: False  # As the eye and a focus need.
    links: bool = False  # Whether a payload may be a reference, or a tile.
    refers: Callable[[Any], bool] = lambda network: False  # Whether it can take a reference.
    most_untiled: int = 2**62  # Pixels. A larger picture is cut into tiles,
    tile_side: int = 2048  # of about this side at most.
    draws_any_grid: bool = True
    opens_in_c: bool = True  # And so in the viewer.
    draws_start: bool = False  # Whether it takes a container that `is_cut`.
    yields_to_exact: bool = False  # Whether the smallest file matters more than its method.
    # The memory that a pixel takes: to decode it, and to encode it at `fast` and at other efforts.
    decoding_bytes: int = 12
    encoding_bytes: tuple[int, int] = (40, 40)
    is_bayesian: bool = False  # Whether all that draws a picture comes from a posterior.
    weights_alone: bool = False
    is_exact: bool = False  # Whether it codes the samples themselves, and a stack's together.
    # Small pictures are given to `encode` together, up to this many pixels in all.
    together_pixels: Callable[[Machine, Effort], int] = lambda machine, effort: 0

    def _module(self, name: str) -> Any:
        try:
            return import_module(f"bayesinr.codecs.{self.kind}.{name}")
        except ImportError as error:
            if error.name == "torch":
                import_module("bayesinr.runtime.devices").need_torch()
            raise

    @property
    def payload(self) -> PayloadModule:
        return self._module("payload")

    @property
    def config(self) -> ConfigModule:
        return self._module("config")

    @property
    def decoder(self) -> DecodeModule:
        return self._module("decode")

    @property
    def linked_decoder(self) -> LinkedDecodeModule:
        return self._module("decode")

    @property
    def tiled_encoder(self) -> TiledEncodeModule:
        return self._module("tiled")

    @property
    def encoder(self) -> EncodeModule:
        return self._module("encode")

    @property
    def training(self) -> TrainModule:
        return self._module("train")

    @property
    def arrays(self) -> ArraysModule:
        return self._module("arrays")

    @property
    def exchange(self) -> ExchangeModule:
        return self._module("exchange")
