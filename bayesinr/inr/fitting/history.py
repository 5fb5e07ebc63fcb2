"""The error and the KL at each step of a fit, for `--log`.

A batch of posteriors, or *tiles*, may belong to several pictures, and the figures are summed for
each picture. They stay on the device until they are taken, so that no step waits for it.
"""

import math

import numpy as np
import torch
from torch import Tensor

from bayesinr.curves import Point, psnr_of
from bayesinr.inr.network.shape import SirenShape


class History:
    """Records a row of figures for each picture at each step.

    A row holds the error, beta times the KL, and then the KL of each layer in nats. A tile that has
    left the batch, and a weight that has been coded, go on counting with their last figures.
    """

    def __init__(self, shape: SirenShape, owners: Tensor, picture_count: int) -> None:
        """Start with no steps. `owners` is the number of each tile's picture."""
        self._shape = shape
        self._owners = owners
        self._picture_count = picture_count
        self._steps: list[Tensor] = []
        self._error = torch.zeros(len(owners), device=owners.device)
        self._kl = torch.zeros(len(owners), shape.size, device=owners.device)
        self._beta_kl = torch.zeros_like(self._kl)

    def reorder(self, order: Tensor) -> None:
        """Put the tiles in this order, which the batch has just been put in."""
        self._owners = self._owners[order]
        self._error = self._error[order]
        self._kl = self._kl[order]
        self._beta_kl = self._beta_kl[order]

    def note(self, error: Tensor, kl: Tensor, beta: Tensor, is_coded: Tensor | None) -> None:
        """Record a step of the first tiles. `error` is (tiles,), and `kl` is (tiles, weights)."""
        tile_count = len(error)
        self._error[:tile_count] = error
        for kept, latest in ((self._kl[:tile_count], kl), (self._beta_kl[:tile_count], beta * kl)):
            kept.copy_(latest if is_coded is None else torch.where(is_coded, kept, latest))
        layer_nats = [layer.sum((1, 2)) for layer in self._shape.layers(self._kl)]
        by_tile = torch.stack([self._error, self._beta_kl.sum(1), *layer_nats], 1)
        by_picture = by_tile.new_zeros(self._picture_count, by_tile.shape[1])
        self._steps.append(by_picture.index_add_(0, self._owners, by_tile))

    def take(self) -> np.ndarray:
        """Return the rows since the last call as (steps, pictures, figures), and forget them."""
        if not self._steps:
            return np.zeros((0, self._picture_count, 2 + len(self._shape.shapes)))
        rows = torch.stack(self._steps).cpu().numpy()
        self._steps = []
        return rows


def curve_of(rows: np.ndarray, stage: str, to_mean_square: float) -> list[Point]:
    """Return the log's points for one picture's rows of a `History`, labelled as `stage`.

    `to_mean_square` takes the picture's error to the mean square error of a sample, in levels.
    """
    points = []
    for error, beta_kl, *layer_nats in rows.astype(float).tolist():
        nats = sum(layer_nats)
        layer_bits = tuple(layer / math.log(2) for layer in layer_nats)
        mean_beta = beta_kl / nats if nats else math.nan
        psnr = psnr_of(error * to_mean_square)
        points.append(Point(stage, error + beta_kl, sum(layer_bits), mean_beta, psnr, layer_bits))
    return points
