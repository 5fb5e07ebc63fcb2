"""The last stage of the decoder: a convolutional network and the SIREN repair the rough picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.architecture import PhotoNetwork, siren_shape
from bayesinr.codecs.photo.layout import CHANGE_SCALE, LEARNED_FEATURES, NEIGHBOURS, SIREN_SCALES
from bayesinr.codecs.photo.model.batch import Batch
from bayesinr.codecs.photo.model.context import Weights, limited
from bayesinr.inr.network.forward import run_siren
from bayesinr.runtime.devices import mixed_precision

_REACH = 2  # The farthest of the `NEIGHBOURS`.


def _convolutions(
    weights: Weights, network: PhotoNetwork, planes: Tensor, state: Tensor, ratios: Tensor
) -> Tensor:
    """Return a change to `planes` and then the SIREN's learned features, as channels.

    The result and `planes` are (batch, channels, rows, columns). The network works at half size.
    """

    def dense(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"synthesis.{name}.weight"], weights[f"synthesis.{name}.bias"])

    def saturated(x: Tensor) -> Tensor:
        return limited(x) if network.integer_synthesis else x

    height, width = planes.shape[2:]
    padded = F.pad(planes, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
    detail = (padded[:, :, 1:-1, 1:-1] - F.avg_pool2d(padded, 3, 1)) / ratios
    detail = (detail / (detail.abs() + 1).sqrt()).contiguous(memory_format=torch.channels_last)
    x = F.conv2d(saturated(detail), weights["synthesis.from_picture.weight"], stride=2, padding=1)
    x = saturated(dense("from_state", state.contiguous()) + x.permute(0, 2, 3, 1))
    for name in (f"blocks.{number}" for number in range(network.synthesis_blocks)):
        mix = weights[f"synthesis.{name}.mix.weight"]
        # No probability depends on these, and their sum stays in float32.
        with mixed_precision(x.device):
            mixed = F.conv2d(x.permute(0, 3, 1, 2), mix, padding=1, groups=len(mix))
            hidden = dense(f"{name}.expand", saturated(mixed).permute(0, 2, 3, 1))
            hidden = limited(hidden, 0) if network.integer_synthesis else hidden.relu()
            x = saturated(x + dense(f"{name}.project", hidden))
    full_size = F.pixel_shuffle(dense("head", x).permute(0, 3, 1, 2).contiguous(), 2)
    return full_size[:, :, :height, :width]


def _neighbour_gaps(planes: Tensor) -> Tensor:
    """Return how far each of the `NEIGHBOURS` lies above a pixel, (batch, those, rows, columns)."""
    height, width = planes.shape[2:]
    centres = planes.unbind(1)
    padded = F.pad(planes, (_REACH,) * 4, mode="replicate").unbind(1)
    gaps = []
    for colour, down, right in NEIGHBOURS:
        top, left = _REACH + down, _REACH + right
        gaps.append(padded[colour][:, top : top + height, left : left + width] - centres[colour])
    return torch.stack(gaps, 1)


def pixel_ratios(batch: Batch) -> Tensor:
    """Return the local steps as multiples of the file's.

    They broadcast to (batch, 1, rows, columns), with the rows and columns rounded up to be even.
    """
    ratios = batch.levels[0].step_map[:, None, :, :, 0].exp2()
    return ratios if ratios.shape[2:] == (1, 1) else F.interpolate(ratios, scale_factor=2)


def picture_of(
    weights: Weights,
    network: PhotoNetwork,
    planes: Tensor,
    state: Tensor,
    batch: Batch,
    siren: list[Tensor] | None = None,
) -> Tensor:
    """Return the repaired pictures, from the rough `planes` and the context model's finest state.

    The result and `planes` are (batch, rows, columns, 3), in steps.
    """
    planes = planes.permute(0, 3, 1, 2).contiguous()
    height, width = planes.shape[2:]
    shape = siren_shape(network)
    siren = siren or [weights[f"siren.{n}"] * scale for n, scale in enumerate(SIREN_SCALES)]
    ratios = pixel_ratios(batch)
    learned = _convolutions(weights, network, planes, state, ratios)
    change, features = learned.split([3, LEARNED_FEATURES], 1)
    ratios = ratios[..., :height, :width]
    gaps = _neighbour_gaps(planes) / ratios
    soft_gaps = gaps / (1 + gaps**2 / 4).sqrt()
    features = torch.cat([features, soft_gaps, planes * (batch.steps / 128)], 1)
    added = run_siren(features.flatten(2).mT, siren, shape.w0, shape.dim_skip)
    changes = CHANGE_SCALE * change + added.mT.reshape(planes.shape)
    return (planes + ratios * changes).permute(0, 2, 3, 1)
