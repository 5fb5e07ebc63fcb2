"""What the `exact` codec is told of an array, beside its samples."""

from typing import NamedTuple


class Bound(NamedTuple):
    """How far samples may move."""

    error: float = 0
    exact: tuple[int, ...] = ()  # The channels that may not: alpha, indices and the like.
    keys: tuple[float, ...] = ()  # For each channel, the value that means no-data or transparent.
    # Whether samples that are coded again and again, as a Zarr chunk's are, must not drift.
    is_stable: bool = False

    def of_channels(self, part: slice) -> "Bound":
        exact = tuple(n - part.start for n in self.exact if part.start <= n < part.stop)
        return self._replace(exact=exact, keys=self.keys[part])


LOSSLESS = Bound()
