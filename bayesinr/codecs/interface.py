"""What a codec is: a folder with five modules. Each is imported when it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np

    from bayesinr.codecs.job import Coding, Job, Payload
    from bayesinr.devices import Machine
    from bayesinr.errors import TargetError
    from bayesinr.format.coding import Bound
    from bayesinr.format.container import Container
    from bayesinr.images.picture import Picture
    from bayesinr.kernels.threads import Threads
    from bayesinr.priors.config import Config
    from bayesinr.priors.prior import Expected, Prior, Tensors
    from bayesinr.settings import Effort, Progress
    from bayesinr.training.trainer import Setup, Trainer
    from bayesinr.variational.shape import SirenShape
    from bayesinr.variational.siren import SirenPrior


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
    draws_any_grid: bool = True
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
                import_module("bayesinr.devices").need_torch()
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
