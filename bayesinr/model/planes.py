"""A picture's samples to opponent colour planes on a device, and back."""

import numpy as np
import torch
from torch import Tensor

from bayesinr.images.picture import Picture
from bayesinr.model.wavelet import MID_GREY, from_opponent, to_opponent


def planes_of(picture: Picture, device: torch.device) -> Tensor:
    """(3, height, width), in levels."""
    planes = to_opponent(torch.from_numpy(picture.levels()).to(device).permute(2, 0, 1))
    if not picture.has_colour:
        planes[1:] = 0
    return planes


def samples_of(planes: Tensor, like: Picture, colour: bool) -> np.ndarray:
    """(height, width, channels), with the channels and the depth of `like`."""
    levels = from_opponent(planes) if colour else planes[:1] * 3**-0.5 + MID_GREY
    samples = like.samples(levels.nan_to_num_().clamp_(0, 255).cpu().numpy())
    return np.moveaxis(samples, 0, 2).repeat(like.pixels.shape[2] // len(samples), 2)
