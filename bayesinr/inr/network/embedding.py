"""Fourier embeddings, which turn coordinates into a SIREN's inputs, and choosing one for signals.

An embedding's *features* are the cosines, and then the sines, of the coordinates at several
frequencies. Its *top frequency* is its highest frequency over its lowest. A *signal* is a pair of
coordinates, (points, dimensions), and values, (points, channels).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.inr.network.shape import REACH

# The top frequency is estimated from this many signals, and in each from this many points. Their
# nearest neighbours are looked for among the signal's first `_MOST_POINTS`.
_PROBED_SIGNALS = 32
_PROBED_POINTS = 256
_MOST_POINTS = 2**16
_HEADROOM = 2.0  # The highest frequency over the signals' root-mean-square one.
_LEAST_TOP_FREQUENCY = 2.0
MOST_TOP_FREQUENCY = 65536
TOP_FREQUENCY = 1024.0  # That of COMBINER's embedding. A fit replaces it by one for its signals.


def features_of(angles: Tensor) -> Tensor:
    """Return the cosines and then the sines of some angles. Both embeddings here end with this."""
    return torch.cat([angles.cos(), angles.sin()], -1)


def fourier_embedding(coordinates: Tensor, dim_emb: int, top_frequency: float) -> Tensor:
    """Return (..., dim_emb) features of (..., dimensions) coordinates, in their own float type.

    The cosines and the sines each run coordinate by coordinate, from the lowest frequency up.
    """
    count = dim_emb // (2 * coordinates.shape[-1])
    dtype = torch.result_type(coordinates, 1.0)
    # In float32, another order of these operations moves the top features 1e-3 from COMBINER's.
    logs = torch.linspace(0, math.log(top_frequency), count, dtype=dtype, device=coordinates.device)
    angles = math.pi * (coordinates[..., None] * logs.exp()).flatten(-2)
    return features_of(angles)


class Embedding(NamedTuple):
    """An embedding that a prior can store. Its angles are `(x - origin) @ frequencies`."""

    origin: Tensor  # (dimensions,)
    frequencies: Tensor  # (dimensions, features / 2), in radians.

    @classmethod
    def geometric(cls, origin: Tensor, stretch: Tensor, dim_emb: int, top: float) -> "Embedding":
        """Return an embedding whose frequencies run from pi to `top` times pi, in equal ratios.

        The coordinates are measured from `origin` and multiplied by `stretch`, both (dimensions,).
        Each dimension in turn takes its share of the `dim_emb` features.
        """
        angle_count = dim_emb // 2
        dimensions = len(origin)
        matrix = np.zeros((dimensions, angle_count))
        if dimensions > angle_count:  # There are too few for one each, so each gets a random mix.
            directions = np.random.default_rng(0).normal(size=matrix.shape)
            matrix = directions / math.sqrt(4 * dimensions) * np.geomspace(1, top, angle_count)
        else:
            for row, columns in enumerate(np.array_split(range(angle_count), dimensions)):
                matrix[row, columns] = np.geomspace(1, top, len(columns))
        return cls(origin.double(), math.pi * stretch.double()[:, None] * torch.from_numpy(matrix))

    @classmethod
    def plain(cls, dimensions: int, dim_emb: int, top: float) -> "Embedding":
        """Return the embedding of coordinates that are neither moved nor stretched."""
        origin = torch.zeros(dimensions, dtype=torch.float64)
        return cls.geometric(origin, torch.ones_like(origin), dim_emb, top)

    @classmethod
    def fitted(
        cls, signals: Sequence[tuple[Tensor, Tensor]], dim_emb: int, top: float | None
    ) -> "Embedding":
        """Return an embedding that lays these signals out as the `siren` codec does a tile.

        Their coordinates are mapped to the range from -REACH to REACH. If the top frequency is not
        given, it is estimated from their values.
        """
        all_coordinates = [coordinates for coordinates, _ in signals]
        lowest = torch.stack([coordinates.amin(0) for coordinates in all_coordinates]).amin(0)
        highest = torch.stack([coordinates.amax(0) for coordinates in all_coordinates]).amax(0)
        # Like pixels, the points are the middles of cells, which reach half a cell further.
        longest = max(all_coordinates, key=len)
        cell_counts = lowest.new_tensor([len(axis.unique()) for axis in longest.T])
        extent = (highest - lowest) * cell_counts / (cell_counts - 1).clamp(min=1)
        origin = (lowest + highest) / 2
        stretch = 2 * REACH / torch.where(extent > 0, extent, 1)
        if not top:
            probed = signals[:_PROBED_SIGNALS]
            stretched = [(coordinates * stretch, values) for coordinates, values in probed]
            top = top_frequency_of(stretched)
        return cls.geometric(origin, stretch, dim_emb, top)

    @property
    def top_frequency(self) -> float:
        """Return the first dimension's highest frequency over its lowest."""
        magnitudes = self.frequencies[0].abs()
        return float(magnitudes.max() / magnitudes[magnitudes > 0].min())

    def __call__(self, coordinates: Tensor) -> Tensor:
        """Return the (..., features) of (..., dimensions) coordinates, in float64."""
        origin = self.origin.to(coordinates.device, torch.float64)
        radians = self.frequencies.to(coordinates.device, torch.float64)
        angles = (coordinates.double() - origin) @ radians
        return features_of(angles)


def top_frequency_of(signals: Sequence[tuple[Tensor, Tensor]]) -> float:
    """Return a top frequency for these signals, from how fast they change between near points.

    A wave's mean square slope is its variance times the square of its frequency in radians.
    """
    # Each of these is a mean within a signal, and is summed over the signals.
    squared_change = 0.0
    squared_distance = 0.0
    variance = 0.0
    for all_coordinates, all_values in signals:
        coordinates = all_coordinates[:_MOST_POINTS]
        values = all_values[:_MOST_POINTS]
        probes = slice(None, None, math.ceil(len(coordinates) / _PROBED_POINTS))
        distances = torch.cdist(
            coordinates[probes], coordinates, compute_mode="donot_use_mm_for_euclid_dist"
        )
        gaps, nearest = distances.masked_fill(distances == 0, math.inf).min(1)
        squared_change += float((values[probes] - values[nearest]).square().mean())
        squared_distance += float(gaps.nan_to_num(posinf=0).square().mean())
        variance += float((values - values.mean(0)).square().mean())
    if not variance * squared_distance:
        return _LEAST_TOP_FREQUENCY
    squared_radians = squared_change * len(signals) / (variance * squared_distance)
    top = _HEADROOM * math.sqrt(squared_radians) / math.pi
    return min(max(top, _LEAST_TOP_FREQUENCY), float(MOST_TOP_FREQUENCY))
