"""Coordinates as Fourier features, and choosing those to suit some signals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.inr.shape import REACH

_SAMPLED_SIGNALS, _SAMPLED_POINTS, _MOST_POINTS = 32, 256, 2**16
_HEADROOM = 2.0  # From the signals' root-mean-square frequency to the highest that is given.


class Embedding(NamedTuple):
    origin: Tensor  # (dimensions,)
    frequencies: Tensor  # (dimensions, features / 2), in radians.

    @classmethod
    def geometric(cls, origin: Tensor, stretch: Tensor, dim_emb: int, top: float) -> "Embedding":
        """Each dimension in turn takes its share of the features, from pi to `top` times pi."""
        count, dimensions = dim_emb // 2, len(origin)
        matrix = np.zeros((dimensions, count))
        if dimensions > count:  # Too many for one each: features run in chance directions.
            directions = np.random.default_rng(0).normal(size=matrix.shape) / math.sqrt(
                4 * dimensions
            )
            matrix = directions * np.geomspace(1, top, count)
        else:
            for row, columns in zip(matrix, np.array_split(range(count), dimensions), strict=True):
                row[columns] = np.geomspace(1, top, len(columns))
        return cls(origin.double(), math.pi * stretch.double()[:, None] * torch.from_numpy(matrix))

    @classmethod
    def plain(cls, dimensions: int, dim_emb: int, top: float) -> "Embedding":
        """Of the coordinates as they are."""
        origin = torch.zeros(dimensions, dtype=torch.float64)
        return cls.geometric(origin, origin + 1, dim_emb, top)

    @classmethod
    def fitted(
        cls, signals: Sequence[tuple[Tensor, Tensor]], dim_emb: int, top: float | None
    ) -> "Embedding":
        """It lays the signals' coordinates out as the `siren` codec does a tile's pixels."""
        low = torch.stack([x.amin(0) for x, _ in signals]).amin(0)
        high = torch.stack([x.amax(0) for x, _ in signals]).amax(0)
        longest = max((x for x, _ in signals), key=len)
        distinct = low.new_tensor([len(axis.unique()) for axis in longest.T])
        extent = (high - low) * distinct / (distinct - 1).clamp(min=1)
        origin, stretch = (low + high) / 2, 2 * REACH / torch.where(extent > 0, extent, 1)
        scaled = [(x * stretch, y) for x, y in signals[:_SAMPLED_SIGNALS]]
        return cls.geometric(origin, stretch, dim_emb, top or top_frequency_of(scaled))

    @property
    def top_frequency(self) -> float:
        sizes = self.frequencies[0].abs()
        return float(sizes.max() / sizes[sizes > 0].min())

    def __call__(self, coordinates: Tensor) -> Tensor:
        """(..., dimensions) to the cosines and then the sines."""
        origin, frequencies = (x.to(coordinates.device, torch.float64) for x in self)
        angles = (coordinates.double() - origin) @ frequencies
        return torch.cat([angles.cos(), angles.sin()], -1)


def top_frequency_of(signals: Sequence[tuple[Tensor, Tensor]]) -> float:
    """From how fast the values change between the nearest points."""
    change = distance = spread = 0.0
    for coordinates, values in signals:
        x, y = coordinates[:_MOST_POINTS], values[:_MOST_POINTS]
        some = slice(None, None, -(-len(x) // _SAMPLED_POINTS))
        apart = torch.cdist(x[some], x, compute_mode="donot_use_mm_for_euclid_dist")
        gaps, nearest = apart.masked_fill(apart == 0, math.inf).min(1)
        change += float((y[some] - y[nearest]).square().mean())
        distance += float(gaps.nan_to_num(posinf=0).square().mean())
        spread += float((y - y.mean(0)).square().mean())
    squared = change * len(signals) / (spread * distance) if spread * distance else 0
    return min(max(_HEADROOM * math.sqrt(squared) / math.pi, 2.0), 65536.0)
