"""What a caller asks for: a target, an effort, a device and a pixel limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral

from bayesinr.errors import ConfigError, LimitError

DEFAULT_QUALITY = 60
DEFAULT_PRIOR = "photo"
MAX_PIXELS = 250_000_000
MAX_SIDE = 65_535

# The cost is nats + (error / noise)**2 / 2, and a quantiser step is this many noise scales.
STEP_PER_NOISE = 2.1
ERROR_WEIGHT = STEP_PER_NOISE**2 / 2  # Nats for a squared error of one step.
# A file holds the step as an index: a 128th of an octave each, from 1/16 of a level.
INDICES_PER_OCTAVE = 128

Progress = Callable[[float], None]  # Takes the share of the work that is done, from 0 to 1.


def no_progress(done: float) -> None:
    """For a caller who does not watch."""


def within(progress: Progress, start: float, stop: float) -> Progress:
    """The callback for a stage that is this part of the whole."""
    return lambda done: progress(start + (stop - start) * done)


def step_of(index: int) -> float:
    """In 8-bit levels. Rounded to 13 bits, so that every maths library agrees."""
    octave, part = divmod(index, INDICES_PER_OCTAVE)
    return float(round(4096 * 2 ** (part / INDICES_PER_OCTAVE)) * 2.0 ** (octave - 16))


class Effort(StrEnum):
    FAST = "fast"
    DEFAULT = "default"
    MAX = "max"


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


@dataclass(frozen=True, kw_only=True)
class Target:
    """At most one is set. `bytes` and `bpp` are ceilings on the file, and `psnr` is a floor."""

    quality: float | None = None
    bytes: int | None = None
    bpp: float | None = None
    psnr: float | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise ConfigError(f"give only one of {' and '.join(given)}")
        if self.bytes is not None and not isinstance(self.bytes, Integral):
            raise ConfigError(f"bytes must be a whole number, not {self.bytes}")
        for name, value in given.items():
            if name == "quality" and not 0 <= value <= 100:
                raise ConfigError(f"quality must be from 0 to 100, not {value}")
            if name != "quality" and not 0 < value < 2**53:
                raise ConfigError(f"{name} must be a finite number above 0, not {value}")

    def budget_bytes(self, pixels: int) -> int | None:
        return self.bytes if self.bpp is None else math.floor(self.bpp * pixels / 8)

    @property
    def step_index(self) -> int:
        """The quality as a quantiser step. One point is about a third of a dB."""
        return round(1620 - 10 * (DEFAULT_QUALITY if self.quality is None else self.quality))


def check_size(width: int, height: int, max_pixels: int) -> None:
    if min(width, height) < 1 or max(width, height) > MAX_SIDE:
        raise LimitError(f"{width}x{height} is not allowed: a side is from 1 to {MAX_SIDE} pixels")
    if width * height > max_pixels:
        raise LimitError(
            f"{width}x{height} is over the limit of {max_pixels:,} pixels; "
            "raise it with --max-pixels if you trust the file"
        )
