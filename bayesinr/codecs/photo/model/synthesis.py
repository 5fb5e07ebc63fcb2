"""From the finest level to the picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.architecture import PhotoNetwork, siren_shape
from bayesinr.codecs.photo.layout import CHANGE_SCALE, LEARNED_FEATURES, NEIGHBOURS, SIREN_SCALES
from bayesinr.codecs.photo.model.batch import Batch
from bayesinr.codecs.photo.model.context import Weights, limited
from bayesinr.inr.layers import run_siren
from bayesinr.runtime.devices import mixed_precision


def _learned(
    weights: Weights, network: PhotoNetwork, planes: Tensor, state: Tensor, ratios: Tensor
) -> Tensor:
    """A change to `planes`, then the learned features: (batch, channels, rows, columns)."""

    def dense(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"synthesis.{name}.weight"], weights[f"synthesis.{name}.bias"])

    def settled(x: Tensor) -> Tensor:
        return limited(x) if network.integer_synthesis else x

    height, width = planes.shape[2:]
    padded = F.pad(planes, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
    detail = (padded[:, :, 1:-1, 1:-1] - F.avg_pool2d(padded, 3, 1)) / ratios
    detail = (detail / (detail.abs() + 1).sqrt()).contiguous(memory_format=torch.channels_last)
    x = F.conv2d(settled(detail), weights["synthesis.from_picture.weight"], stride=2, padding=1)
    x = settled(dense("from_state", state.contiguous()) + x.permute(0, 2, 3, 1))
    for name in (f"blocks.{number}" for number in range(network.synthesis_blocks)):
        mix = weights[f"synthesis.{name}.mix.weight"]
        # No probability depends on these, and their sum stays in float32.
        with mixed_precision(x.device):
            mixed = F.conv2d(x.permute(0, 3, 1, 2), mix, padding=1, groups=len(mix))
            hidden = dense(f"{name}.expand", settled(mixed).permute(0, 2, 3, 1))
            hidden = limited(hidden, 0) if network.integer_synthesis else hidden.relu()
            x = settled(x + dense(f"{name}.project", hidden))
    out = F.pixel_shuffle(dense("head", x).permute(0, 3, 1, 2).contiguous(), 2)
    return out[:, :, :height, :width]


def pixel_ratios(batch: Batch) -> Tensor:
    """The local steps, which broadcast to (batch, 1, rows, columns) of an even size."""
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
    """It and `planes` are (batch, rows, columns, 3), in steps."""
    planes, shape = planes.permute(0, 3, 1, 2).contiguous(), siren_shape(network)
    siren = siren or [weights[f"siren.{n}"] * scale for n, scale in enumerate(SIREN_SCALES)]
    ratios = pixel_ratios(batch)
    learned = _learned(weights, network, planes, state, ratios)
    (height, width), padded = planes.shape[2:], F.pad(planes, (2, 2, 2, 2), mode="replicate")
    ratios = ratios[..., :height, :width]
    near = (
        padded[:, c, 2 + y :, 2 + x :][:, :height, :width] - planes[:, c] for c, y, x in NEIGHBOURS
    )
    gaps = torch.stack([*near], 1) / ratios
    change, features = learned.split([3, LEARNED_FEATURES], 1)
    soft = gaps / (1 + gaps**2 / 4).sqrt()
    features = torch.cat([features, soft, planes * (batch.steps / 128)], 1)
    added = run_siren(features.flatten(2).mT, siren, shape.w0, shape.dim_skip)
    changes = CHANGE_SCALE * change + added.mT.reshape(planes.shape)
    return (planes + ratios * changes).permute(0, 2, 3, 1)
