"""Each step's error and KL, for `--log`. They stay on the device until the fit is over."""

import math

import numpy as np
import torch
from torch import Tensor

from bayesinr.curves import Point, psnr_of
from bayesinr.inr.shape import SirenShape


class History:
    def __init__(self, shape: SirenShape, owners: Tensor, pictures: int) -> None:
        """`owners` is the picture of each of a batch's posteriors."""
        self.shape, self.owners, self.pictures, self.rows = shape, owners, pictures, list[Tensor]()
        self.error = torch.zeros(len(owners), device=owners.device)
        self.kl = torch.zeros(len(owners), shape.size, device=owners.device)
        self.priced = torch.zeros_like(self.kl)  # Beta times the KL.

    def reorder(self, order: Tensor) -> None:
        """As the batch is. A posterior that leaves it keeps its last figures, as a weight does."""
        self.owners, self.error, self.kl, self.priced = (
            x[order] for x in (self.owners, self.error, self.kl, self.priced)
        )

    def note(self, error: Tensor, kl: Tensor, beta: Tensor, is_coded: Tensor | None) -> None:
        self.error[: len(error)] = error
        for kept, new in ((self.kl[: len(kl)], kl), (self.priced[: len(kl)], beta * kl)):
            kept.copy_(new if is_coded is None else torch.where(is_coded, kept, new))
        layers = (layer.sum((1, 2)) for layer in self.shape.layers(self.kl))
        each = torch.stack([self.error, self.priced.sum(1), *layers], 1)
        self.rows.append(
            each.new_zeros(self.pictures, each.shape[1]).index_add_(0, self.owners, each)
        )

    def take(self) -> np.ndarray:
        """(steps, pictures, columns) since the last call: sums, which `curve_of` reads."""
        rows, self.rows = self.rows, []
        empty = np.zeros((0, self.pictures, 2 + len(self.shape.shapes)))
        return torch.stack(rows).cpu().numpy() if rows else empty


def curve_of(sums: np.ndarray, stage: str, to_mean_square: float) -> list[Point]:
    """From one picture's rows. `to_mean_square` takes its error to that of a sample, in levels."""
    points = []
    for error, priced, *layers in sums.astype(float).tolist():
        nats, bits = sum(layers), tuple(x / math.log(2) for x in layers)
        beta, psnr = priced / nats if nats else math.nan, psnr_of(error * to_mean_square)
        points.append(Point(stage, error + priced, sum(bits), beta, psnr, bits))
    return points
