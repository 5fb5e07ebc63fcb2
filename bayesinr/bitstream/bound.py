"""The bound on the errors of an array that the `exact` codec codes, with its exceptions."""

import math
from typing import NamedTuple

from bayesinr.sensor import NoiseBound


class Bound(NamedTuple):
    """How far an array's samples may move when they are coded, and which may not move at all."""

    error: float = 0  # The largest change of any sample, in the samples' own unit.
    exact: tuple[int, ...] = ()  # The channels that may not change: alpha, indices and the like.
    # For each channel, the value that means no-data or transparent. No sample may take or lose it.
    # It is always one that the samples' type holds: a reader drops any other, as no sample has it.
    keys: tuple[float, ...] = ()
    # Whether samples are rounded to a fixed grid, so that coding a decoded array again moves none.
    # A Zarr chunk is coded again whenever a part of it is written.
    uses_fixed_grid: bool = False
    noise: NoiseBound | None = None  # A bound in deviations of the noise, in place of `error`.
    saturation: float = math.inf  # No sample from this value up moves, and no other one reaches it.

    @property
    def is_lossless(self) -> bool:
        """Return whether no sample may move."""
        return not self.error and self.noise is None

    def of_channels(self, part: slice) -> "Bound":
        """Return the bound for a run of the array's channels, which are then numbered from 0."""
        exact = tuple(
            channel - part.start for channel in self.exact if part.start <= channel < part.stop
        )
        noise = self.noise.of_channels(part) if self.noise else None
        return self._replace(exact=exact, keys=self.keys[part], noise=noise)

    def from_slice(self, first: int) -> "Bound":
        """Return the bound for the slices from `first` on, which are then numbered from 0."""
        return self._replace(noise=self.noise.from_slice(first)) if self.noise else self


LOSSLESS = Bound()
