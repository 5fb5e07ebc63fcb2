"""What a caller asks for, as checked values: a target, an effort, a region, a size and a device.

A wrong value raises a `ConfigError` that names its option. The limits on a file are in
`limits.py`, the quantiser's step is in `step_size.py`, and progress callbacks are in `progress.py`.
"""

import math
import re
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeGuard, cast

from bayesinr.errors import ConfigError
from bayesinr.limits import MAX_SIDE, check_size
from bayesinr.sensor import Noise

DEFAULT_QUALITY = 60
DEFAULT_PRIOR = "photo"  # The shipped prior for lossy targets.
JPEG_PRIOR = "jpeg1"  # The shipped prior for a JPEG's coefficients.
EXACT_PRIOR = "exact1"  # The shipped prior for lossless and bounded targets.
KL_PRIOR = "bayes"  # The shipped prior for a budget of KL.
FOLDER_PRIOR = "prior.safetensors"  # What `fit-prior` writes, and the command `compress` looks for.
KEY_INTERVAL = 32  # The usual number of pictures of a sequence from one key picture to the next.

# The names of devices.
AUTO = "auto"
CPU = "cpu"

# The fields of a `Target` that say how good or how large a file is to be.
_AMOUNTS = ("quality", "bytes", "bpp", "psnr", "kl_bits", "max_error", "max_noise")

Size = int | tuple[int, int]  # A width, which keeps the shape, or a width and a height.


class Effort(StrEnum):
    """How long the encoder searches for a smaller file."""

    FAST = "fast"
    DEFAULT = "default"
    MAX = "max"

    @classmethod
    def of(cls, name: str) -> "Effort":
        """Return the effort that has this name."""
        if name not in list(cls):
            raise ConfigError(f"effort must be fast, default or max, not {name!r}")
        return cls(name)


class Tune(StrEnum):
    """What the encoder spends its bytes on: the least squared error, or the best look."""

    PSNR = "psnr"
    EYE = "eye"


class Keep(StrEnum):
    """How much metadata a file keeps. What gives the samples their meaning is always kept."""

    NONE = "none"
    DEFAULT = "default"
    ALL = "all"

    @classmethod
    def of(cls, *, keep_metadata: bool, strip_metadata: bool) -> "Keep":
        """Return the choice that these two options make."""
        if keep_metadata and strip_metadata:
            raise ConfigError("give only one of keep_metadata and strip_metadata")
        if keep_metadata:
            return cls.ALL
        if strip_metadata:
            return cls.NONE
        return cls.DEFAULT


class Rectangle(NamedTuple):
    """A window of a picture, in pixels from its top left corner."""

    left: int
    top: int
    width: int
    height: int


def size_of(option: object) -> Size | None:
    """Return the size that a width, or a width and a height, name, or `None` for `None`."""
    if option is None:
        return None
    if _is_side(option):
        return int(option)
    if isinstance(option, tuple | list) and len(option) == 2 and all(map(_is_side, option)):
        return int(option[0]), int(option[1])
    raise ConfigError(f"size must be a width or (width, height), in pixels, not {option!r}")


def _is_side(number: object) -> TypeGuard[int]:
    """Return whether this is a whole number from 1 up. `True` does not count as one."""
    return isinstance(number, Integral) and not isinstance(number, bool) and int(number) > 0


def region_of(option: object) -> Rectangle | None:
    """Return the rectangle that four numbers or the text `X,Y,W,H` name, or `None` for `None`."""
    if option is None:
        return None
    numbers = option
    if isinstance(option, str):
        texts = option.split(",")
        if all(re.fullmatch(r"\s*\d{1,18}\s*", text) for text in texts):
            numbers = [int(text) for text in texts]
    if not _is_rectangle(numbers):
        raise ConfigError(
            f"region must be X,Y,W,H in whole pixels, such as 0,0,640,480, not {option!r}"
        )
    return Rectangle(*map(int, numbers))


def _is_rectangle(numbers: Any) -> TypeGuard[list[int]]:
    """Return whether these are four whole numbers that give a rectangle with some area."""
    if not isinstance(numbers, tuple | list) or len(numbers) != 4:
        return False
    if not all(isinstance(number, Integral) for number in numbers):
        return False
    left, top, width, height = numbers
    return bool(left >= 0 and top >= 0 and width > 0 and height > 0)


@dataclass(frozen=True, eq=False)  # Compared by identity, so that a target can be hashed.
class Mask:
    """A grey picture that says how much each pixel matters."""

    name: str
    samples: Any  # (height, width) in uint8, where 255 matters most.


Region = Rectangle | Mask  # A part of a picture that is to get more of the bytes.


def check_device(name: str) -> str:
    """Return a device's name if it is well formed. The device need not be present."""
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise ConfigError(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}")
    return name


@dataclass(frozen=True, kw_only=True)
class Target:
    """How good or how large a file is to be, and where in the picture its bytes should go.

    The first seven fields are the *amounts*, and at most one of them is set.
    """

    quality: float | None = None  # From 0 to 100.
    bytes: int | None = None  # A ceiling on the whole file.
    bpp: float | None = None  # That ceiling in bits per pixel.
    psnr: float | None = None  # A floor, in dB.
    kl_bits: float | None = None  # The KL divergence of the posteriors from their prior.
    max_error: float | None = None  # A bound on every sample's error. With 0 it is lossless.
    # The same bound, in deviations of the noise. An archive's catalogue holds a hash of a target's
    # `repr`, so the two fields that earlier releases lacked stay out of that.
    max_noise: float | None = field(default=None, repr=False)
    noise: Noise | None = field(default=None, repr=False)  # If it is `None`, it is estimated.
    tune: str = Tune.PSNR
    focus: tuple[Region, ...] = ()

    @classmethod
    def of(
        cls, *, lossless: bool = False, max_error: float | None = None, **others: Any
    ) -> "Target":
        """Return the target for a caller's options, in which `lossless` means a bound of 0."""
        if others.get("max_noise") == 0:
            lossless = True
            others |= {"max_noise": None, "noise": None}
        if not lossless:
            return cls(max_error=max_error, **others)
        rivals = [name for name in _AMOUNTS if others.get(name) is not None]
        if max_error:
            rivals.append("max_error")
        if rivals:
            raise ConfigError(f"give only one of lossless and {rivals[0]}")
        return cls(max_error=0, **others)

    def __post_init__(self) -> None:
        """Refuse options that do not go together, and an amount that is out of range."""
        amounts = self._amounts()
        if self.tune not in list(Tune):
            raise ConfigError(f"tune must be psnr or eye, not {self.tune!r}")
        promises = amounts.keys() & {"psnr", "max_error", "max_noise"}
        if self.map_options and promises:
            name = "lossless" if self.max_error == 0 else min(promises)
            raise ConfigError(
                f"{self.map_options} cannot go with {name}, which counts every pixel alike; "
                "give quality, bytes or bpp"
            )
        if len(amounts) > 1:
            raise ConfigError(f"give only one of {' and '.join(amounts)}")
        for name, value in amounts.items():
            _check_amount(name, value)
        if self.noise and self.max_noise is None:
            raise ConfigError("noise needs max_noise, which says how far a sample may move")

    def _amounts(self) -> dict[str, Any]:
        """Return the amounts that are set, by their names."""
        return {name: getattr(self, name) for name in _AMOUNTS if getattr(self, name) is not None}

    @property
    def is_default(self) -> bool:
        """Return whether no amount is set.

        A measurement is then coded losslessly, and any other picture at the default quality.
        """
        return not self._amounts()

    @property
    def has_bound(self) -> bool:
        """Return whether it bounds every sample's error. A lossless target does so too."""
        return self.max_error is not None or self.max_noise is not None

    @property
    def is_for_eye(self) -> bool:
        """Return whether the file is tuned for its look, and not for its PSNR."""
        return self.tune == Tune.EYE

    @property
    def map_options(self) -> str:
        """Return the options that vary the step across the picture, in words, or else ""."""
        options = []
        if self.is_for_eye:
            options.append("tune eye")
        if self.focus:
            options.append("focus")
        return " and ".join(options)

    def budget_bytes(self, pixels: int) -> int | None:
        """Return the most bytes for a picture of this many pixels, or `None` if any will do."""
        if self.bpp is None:
            return self.bytes
        return math.floor(self.bpp * pixels / 8)

    @property
    def step_index(self) -> int:
        """Return the quality as the index of a quantiser step. A point is about a third of a dB."""
        quality = DEFAULT_QUALITY if self.quality is None else self.quality
        return round(1620 - 10 * quality)


def _check_amount(name: str, value: Any) -> None:
    """Refuse a value that is out of range for the amount of this name."""
    if name == "bytes" and not isinstance(value, Integral):
        raise ConfigError(f"bytes must be a whole number, not {value}")
    if name in ("max_error", "max_noise"):
        if not (isinstance(value, Real) and 0 <= float(value) < 1e300):
            raise ConfigError(f"{name} must be a finite number from 0 up, not {value}")
    elif name == "quality":
        if not 0 <= value <= 100:
            raise ConfigError(f"quality must be from 0 to 100, not {value}")
    elif not 0 < value < 2**53:
        raise ConfigError(f"{name} must be above 0 and below 2**53, not {value}")


def size_for(size: Size | None, width: int, height: int, max_pixels: int) -> tuple[int, int]:
    """Return the width and the height at which to decode a picture of `width` by `height`.

    With no `size` they are the picture's. A result that is past the limits is refused.
    """
    if isinstance(size, Integral):
        scaled_height = round(int(size) * height / width)
        width = int(size)
        height = min(max(scaled_height, 1), MAX_SIDE + 1)
    elif size is not None:
        width, height = cast(tuple[int, int], size)
    check_size(width, height, max_pixels)
    return width, height
