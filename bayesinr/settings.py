"""What a caller asks for: a target, an effort, a device and a pixel limit."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, NamedTuple, cast

from bayesinr.errors import ConfigError, LimitError

DEFAULT_QUALITY = 60
DEFAULT_PRIOR, EXACT_PRIOR = "photo", "exact1"
AUTO, CPU = "auto", "cpu"  # Devices.
MAX_PIXELS = 250_000_000
MAX_SIDE = 65_535
MAX_PARTS = 16_384  # Bands and pages, in all.
KEY_INTERVAL, MAX_KEY_INTERVAL = 32, 1024  # The pictures from one key picture to the next.
MAX_PROFILE_BYTES = 4 * 2**20
# For all of a file's pages together.
MAX_METADATA_BYTES = 16 * 2**20
MAX_TEXTS = 2**17

# The cost is nats + (error / noise)**2 / 2, and a quantiser step is this many noise scales.
STEP_PER_NOISE = 2.1
ERROR_WEIGHT = STEP_PER_NOISE**2 / 2  # Nats for a squared error of one step.
# A file holds the step as an index: a 128th of an octave each, from 1/16 of a level.
INDICES_PER_OCTAVE = 128

_AMOUNTS = ("quality", "bytes", "bpp", "psnr", "kl_bits", "max_error")

Size = int | tuple[int, int]  # A width, which keeps the shape, or a width and a height.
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

    @classmethod
    def of(cls, name: str) -> "Effort":
        if name not in list(cls):
            raise ConfigError(f"effort must be fast, default or max, not {name!r}")
        return cls(name)


class Tune(StrEnum):
    PSNR = "psnr"
    EYE = "eye"


class Keep(StrEnum):
    """How much metadata. What gives samples their meaning is always kept."""

    NONE = "none"
    DEFAULT = "default"
    ALL = "all"

    @classmethod
    def of(cls, *, keep_metadata: bool, strip_metadata: bool) -> "Keep":
        if keep_metadata and strip_metadata:
            raise ConfigError("give only one of keep_metadata and strip_metadata")
        return cls.ALL if keep_metadata else cls.NONE if strip_metadata else cls.DEFAULT


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def region_of(given: object) -> Rectangle | None:
    """From four numbers, or from `X,Y,W,H`."""
    if given is None:
        return None
    parts: Any = given
    if isinstance(given, str):
        parts = [int(x) if re.fullmatch(r"\s*\d{1,18}\s*", x) else None for x in given.split(",")]
    is_four = isinstance(parts, tuple | list) and len(parts) == 4
    if (
        not is_four
        or not all(isinstance(x, Integral) for x in parts)
        or min(parts) < 0
        or 0 in parts[2:]
    ):
        raise ConfigError(
            f"region must be X,Y,W,H in whole pixels, such as 0,0,640,480, not {given!r}"
        )
    return Rectangle(*map(int, parts))


@dataclass(frozen=True, eq=False)  # It is known by its identity, so a target can be hashed.
class Mask:
    name: str
    samples: Any  # (height, width) in uint8, where 255 matters most.


Region = Rectangle | Mask


def check_device(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise ConfigError(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}")
    return name


@dataclass(frozen=True, kw_only=True)
class Target:
    """At most one of the first six is set.

    `bytes` and `bpp` are ceilings on the file, `psnr` is a floor, `kl_bits` is the KL of the
    posteriors, and `max_error` bounds every sample's error. `tune` and `focus` say where the bytes
    should go.
    """

    quality: float | None = None
    bytes: int | None = None
    bpp: float | None = None
    psnr: float | None = None
    kl_bits: float | None = None
    max_error: float | None = None
    tune: str = Tune.PSNR
    focus: tuple[Region, ...] = ()

    @classmethod
    def of(
        cls, *, lossless: bool = False, max_error: float | None = None, **others: Any
    ) -> "Target":
        given = [x for x in _AMOUNTS if others.get(x) is not None] + ["max_error"] * bool(max_error)
        if lossless and given:
            raise ConfigError(f"give only one of lossless and {given[0]}")
        return cls(max_error=0 if lossless else max_error, **others)

    def __post_init__(self) -> None:
        given = {name: value for name in _AMOUNTS if (value := getattr(self, name)) is not None}
        if self.tune not in list(Tune):
            raise ConfigError(f"tune must be psnr or eye, not {self.tune!r}")
        if self.map_options and (promised := given.keys() & {"psnr", "max_error"}):
            name = "lossless" if self.max_error == 0 else min(promised)
            raise ConfigError(
                f"{self.map_options} cannot go with {name}, which counts every pixel alike; "
                "give quality, bytes or bpp"
            )
        if len(given) > 1:
            raise ConfigError(f"give only one of {' and '.join(given)}")
        if self.bytes is not None and not isinstance(self.bytes, Integral):
            raise ConfigError(f"bytes must be a whole number, not {self.bytes}")
        if (bound := given.pop("max_error", None)) is not None and not (
            isinstance(bound, Real) and 0 <= float(bound) < 1e300
        ):
            raise ConfigError(f"max_error must be a finite number from 0 up, not {bound}")
        for name, value in given.items():
            if name == "quality" and not 0 <= value <= 100:
                raise ConfigError(f"quality must be from 0 to 100, not {value}")
            if name != "quality" and not 0 < value < 2**53:
                raise ConfigError(f"{name} must be above 0 and below 2**53, not {value}")

    @property
    def is_default(self) -> bool:
        """Whether it is left to the picture: lossless for a measurement, and else a quality."""
        return all(getattr(self, name) is None for name in _AMOUNTS)

    @property
    def is_for_eye(self) -> bool:
        return self.tune == Tune.EYE

    @property
    def map_options(self) -> str:
        """In words, those of its options that need a step map."""
        return " and ".join(["tune eye"] * self.is_for_eye + ["focus"] * bool(self.focus))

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


def check_parts(count: int, pixels: int, max_pixels: int) -> None:
    """Of all a picture's bands and pages."""
    if count > MAX_PARTS:
        raise LimitError(f"it has more than {MAX_PARTS:,} bands and pages; split it")
    if pixels > max_pixels:
        raise LimitError(
            f"its bands and pages are over the limit of {max_pixels:,} pixels; "
            "raise it with --max-pixels if you trust the file"
        )


def scaled_limit(limit: int, max_pixels: int) -> int:
    """Raising the pixel limit, for a file that is trusted, raises the others with it."""
    return max(limit, limit * max_pixels // MAX_PIXELS)


def streamed_limit(max_pixels: int) -> int:
    """Samples that pass a few tiles at a time take no memory, so only a lowered limit holds."""
    return max_pixels if max_pixels < MAX_PIXELS else max(max_pixels, 2**50)


def check_file_size(size: int, max_pixels: int) -> None:
    """Of a source file that is kept whole: four float64 samples a pixel, and its metadata."""
    if size > (limit := 32 * max_pixels + MAX_METADATA_BYTES):
        raise LimitError(
            f"its {size:,} bytes are over the limit of {limit:,}; "
            "raise it with --max-pixels if you trust the file"
        )


def size_for(size: Size | None, width: int, height: int, max_pixels: int) -> tuple[int, int]:
    """The width and the height that are asked for, of a picture with these."""
    if isinstance(size, Integral):
        width, height = int(size), min(max(round(int(size) * height / width), 1), MAX_SIDE + 1)
    elif size is not None:
        width, height = cast(tuple[int, int], size)
    check_size(width, height, max_pixels)
    return width, height
