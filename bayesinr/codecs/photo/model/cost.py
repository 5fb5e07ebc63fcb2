"""A batch's whole cost: the walk with a quantiser in it, and then the picture's error."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.architecture import PhotoNetwork
from bayesinr.codecs.photo.layout import CHROMA_WEIGHT, SKIP_ENERGY, SKIP_SIDE
from bayesinr.codecs.photo.model import trellis
from bayesinr.codecs.photo.model.batch import Batch
from bayesinr.codecs.photo.model.context import Decoded, Level, Slot, Weights, scale_of, walk
from bayesinr.codecs.photo.model.lookahead import Lookahead
from bayesinr.codecs.photo.model.objective import index_nats, misfit_nats
from bayesinr.codecs.photo.model.synthesis import picture_of, pixel_ratios
from bayesinr.codecs.photo.side_information import AVERAGE_STEP
from bayesinr.settings import ERROR_WEIGHT

Pyramid = list[list[Tensor]]  # As `pyramid.analyse` gives it, in levels.


class Quantiser:
    """Gives the walk its coefficients, and adds up each picture's nats and cost.

    An index hides its mean from a gradient, so the cost also has each mean's misfit.
    """

    def __init__(self, pyramid: Pyramid, batch: Batch) -> None:
        self.pyramid, self.batch = pyramid, batch
        self.nats = self.cost = torch.zeros_like(batch.steps).flatten()
        self.lookahead: Lookahead | None = None

    def _by_picture(self, values: Tensor) -> Tensor:
        return values.sum(0).view(len(self.cost), -1).sum(1)

    def _in_local_steps(self, level: int, band: Tensor) -> Tensor:
        ratios = self.batch.levels[level].ratios[:, : band.shape[1], : band.shape[2]]
        return band / (self.batch.steps * ratios)

    def average(self) -> Tensor:
        return (self.pyramid[-1][0] / (self.batch.steps * AVERAGE_STEP)).round() * AVERAGE_STEP

    def begin(self, level: Level, low: Tensor) -> None:
        if level.network.lookahead_hidden:
            own = low * self.batch.steps, *self.pyramid[level.index]
            low, *bands = (self._in_local_steps(level.index, x) for x in own)
            self.lookahead = Lookahead(level, low, bands)

    def quiet_blocks(self, level: int) -> Tensor:
        """As `skipping.quiet_blocks`."""
        bands, energy = self.pyramid[level][1:], self.cost.new_zeros(())
        if self.batch.reference:
            bands = [*torch._foreach_sub(bands, self.batch.reference[level][1:])]
        rows, columns = (
            -(-x // SKIP_SIDE) * SKIP_SIDE for x in (bands[0].shape[1], bands[1].shape[2])
        )
        for band in bands:
            own = self._in_local_steps(level, band).clamp(-99, 99).pow(4).sum(3)
            energy = energy + F.pad(own, (0, columns - own.shape[2], 0, rows - own.shape[1]))
        return (F.avg_pool2d(energy[:, None], SKIP_SIDE) * SKIP_SIDE**2 < SKIP_ENERGY).float()

    def skipped(self, level: int, logits: Tensor) -> Tensor:
        flags = self.quiet_blocks(level)
        known = F.pad(flags, (1, 0, 1, 0))
        bias, left, above = logits.split(1, 1)
        logit = bias + left * known[..., 1:, :-1] + above * known[..., :-1, 1:]
        nats = (F.softplus(logit) - flags * logit).sum((1, 2, 3))
        self.nats, self.cost = self.nats + nats.detach(), self.cost + nats
        return flags

    def choose(self, slot: Slot, wanted: Tensor, mean: Tensor, parameters: Tensor) -> Decoded:
        weight = ERROR_WEIGHT * (CHROMA_WEIGHT if slot.colours.start else 1)
        offset, quantiser = trellis.search(wanted - mean, parameters, slot.valid, weight)
        return Decoded((mean + offset) * slot.valid, offset, quantiser)

    def scale(self, log_scale: Tensor) -> Tensor:
        return scale_of(log_scale)

    def targets(self, slot: Slot, wanted: Tensor, mean: Tensor, parameters: Tensor) -> Tensor:
        if not self.lookahead:
            return wanted
        return wanted + self.lookahead.shifts(slot, wanted, mean, parameters)

    def probed(self, slot: Slot, decoded: Decoded, targets: Tensor) -> Decoded:
        return decoded

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        wanted = slot.of(self._in_local_steps(slot.level, self.pyramid[slot.level][slot.band]))
        targets = self.targets(slot, wanted, mean, parameters)
        parameters = parameters.transpose(0, 1)
        decoded = self.choose(slot, targets, mean.detach(), parameters.detach())
        if self.lookahead:
            self.lookahead.take_errors(slot, wanted - decoded.value)
        nats = index_nats(parameters, decoded.offset, decoded.quantiser) * slot.valid
        # The quantiser's own mean, which may have been rounded, with the gradient of this one.
        residual = targets - (decoded.value - decoded.offset) - (mean - mean.detach())
        misfit = misfit_nats(residual, self.scale(parameters[0])) * slot.valid
        self.nats = self.nats + self._by_picture(nats.detach())
        self.cost = self.cost + self._by_picture(nats + misfit)
        return self.probed(slot, decoded, targets)

    def corrected(self, level: int, bands: list[Tensor]) -> list[Tensor]:
        return bands


class Learning(Quantiser):
    """For the gradient by the weights. None passes through a coefficient, so each coarser level
    is also held to its own error, at half weight."""

    def corrected(self, level: int, bands: list[Tensor]) -> list[Tensor]:
        low = self._in_local_steps(level, bands[0] * self.batch.steps)
        for band, wanted in zip([low, *bands[1:]], self.pyramid[level], strict=True):
            error = band - self._in_local_steps(level, wanted)
            self.cost = self.cost + ERROR_WEIGHT / 2 * error.square().sum((1, 2, 3))
        return [band.detach() for band in bands]


class Refining(Quantiser):
    """For the gradient by the coefficients, of all that the trellis does not see.

    `probes` are zeros that are added to them, by level and band.
    """

    def __init__(self, pyramid: Pyramid, batch: Batch) -> None:
        super().__init__(pyramid, batch)
        self.probes = [[torch.zeros_like(x).requires_grad_() for x in bands] for bands in pyramid]

    def scale(self, log_scale: Tensor) -> Tensor:
        return scale_of(log_scale.detach())

    def probed(self, slot: Slot, decoded: Decoded, targets: Tensor) -> Decoded:
        value, offset, quantiser = decoded
        probe = slot.of(self.probes[slot.level][slot.band]) * slot.valid
        seen = 2 * ERROR_WEIGHT * (value - targets)  # The trellis has this slope already.
        self.cost = self.cost - self._by_picture(probe * seen)
        return Decoded(value + probe, offset + probe, quantiser)


def forward(
    weights: Weights, network: PhotoNetwork, quantiser: Quantiser, siren: list[Tensor] | None = None
) -> Tensor:
    """(pictures, rows, columns, 3) in levels. `siren` has each picture's own layers."""
    rough, state = walk(weights, network, quantiser.batch, quantiser)
    return (
        picture_of(weights, network, rough, state, quantiser.batch, siren) * quantiser.batch.steps
    )


def error_nats(picture: Tensor, planes: Tensor, batch: Batch) -> Tensor:
    """Each picture's, of its squared error in local steps. Both are in levels."""
    error = (picture - planes) / (
        batch.steps * pixel_ratios(batch)[:, 0, : batch.height, : batch.width, None]
    )
    return ERROR_WEIGHT * error[..., : batch.colours].square().sum((1, 2, 3))
