"""A sensor's noise, and a bound on errors that is measured in deviations of that noise.

Photons arrive at random, so the variance of a sample grows in proportion to the light. Reading the
sensor adds a constant. A *deviation* is the square root of the sum.

This module imports no numpy, so that describing a file stays quick.
"""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from bayesinr.errors import ConfigError

if TYPE_CHECKING:
    import numpy as np

LARGEST_PARAMETER = 1e30  # No product of two parameters overflows, and a float32 holds each.


class Noise(NamedTuple):
    """The noise of one channel. Its variance is `gain * (value - offset) + read**2`.

    All fields are in the samples' own unit. A value below `offset` has the read noise alone.
    """

    gain: float  # One electron adds this much to a sample.
    offset: float  # A sample has this value in the dark.
    read: float  # The deviation in the dark.
    # An estimate claims nothing of values above the brightest that it measured, so from this value
    # up the variance grows no further.
    ceiling: float = math.inf

    @property
    def is_zero(self) -> bool:
        """Return whether no value has any noise."""
        return not (self.gain or self.read)

    @property
    def is_possible(self) -> bool:
        """Return whether every field is in its range, which a NaN never is."""
        sizes = self.gain, abs(self.offset), self.read
        return all(0 <= size <= LARGEST_PARAMETER for size in sizes) and self.ceiling >= self.offset

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Return the deviation at each of these values, as float64."""
        light = values.astype(float).clip(self.offset, self.ceiling) - self.offset
        return (self.gain * light + self.read * self.read) ** 0.5


NO_NOISE = Noise(0, 0, 0, 0)


class Turns(NamedTuple):
    """How the slices of a volume take *turns* as its channels, as a hyperstack's pages do."""

    channels: int = 1
    run: int = 1  # So many slices in a row belong to one channel.

    def turn_of(self, slice_number: int) -> int:
        """Return which of the channels a slice belongs to."""
        return slice_number // self.run % self.channels


class NoiseBound(NamedTuple):
    """How many deviations the samples of a volume may move, and the noise of each of its planes.

    A volume is an array of (slices, rows, columns, channels). Where its slices take turns as
    channels too, each turn has its own noise.
    """

    deviations: float
    # The noise by turn and then by channel. A single turn or channel stands for all of them. There
    # is none at all while the noise is still to be estimated.
    models: tuple[tuple[Noise, ...], ...] = ()
    run: int = 1  # So many slices in a row have one turn.
    first_slice: int = 0  # In a tile, this is the number that its first slice has in the volume.

    def turn_of(self, slice_number: int) -> int:
        """Return the place in `models` of a slice's noise."""
        return Turns(len(self.models), self.run).turn_of(self.first_slice + slice_number)

    def noise_of(self, slice_number: int, channel: int) -> Noise:
        """Return the noise of one plane."""
        by_channel = self.models[self.turn_of(slice_number)]
        return by_channel[channel % len(by_channel)]

    def of_channels(self, part: slice) -> NoiseBound:
        """Return the bound for a run of the channels, which are then numbered from 0."""
        models = tuple(turn[part] if len(turn) > 1 else turn for turn in self.models)
        return self._replace(models=models)

    def from_slice(self, first: int) -> NoiseBound:
        """Return the bound for the slices from `first` on, which are then numbered from 0."""
        return self._replace(first_slice=self.first_slice + first)


def describe_deviations(deviations: float, *, is_estimated: bool) -> str:
    """Return the words for an error in deviations, which say if the noise is only an estimate."""
    noise = "the estimated noise" if is_estimated else "the noise"
    return f"{deviations:.3g} deviations of {noise}"


def noise_of(option: object) -> Noise | None:
    """Return the noise that three numbers or the text `GAIN,OFFSET,READ` give, or `None` for it."""
    if option is None:
        return None
    numbers = _numbers_in(option)
    if len(numbers) != 3:
        raise ConfigError(
            f"noise must be three numbers, GAIN,OFFSET,READ, such as 2,100,3.5, not {option!r}"
        )
    noise = Noise(*numbers)
    if not noise.is_possible:
        raise ConfigError(
            f"noise must have a gain and a read noise from 0 up, and no number past "
            f"{LARGEST_PARAMETER:g}, not {option!r}"
        )
    if noise.is_zero:
        raise ConfigError("noise must have a gain or a read noise above 0")
    return noise


def _numbers_in(option: Any) -> list[float]:
    """Return the numbers in a text with commas or in a sequence, or none if it has other things."""
    try:
        if isinstance(option, str):
            return [float(field) for field in option.split(",")]
        is_ordered = not isinstance(option, bytes | dict | set)
        if is_ordered and all(isinstance(number, Real) for number in option):
            return [float(number) for number in option]
    except (TypeError, ValueError, OverflowError):
        return []
    return []
