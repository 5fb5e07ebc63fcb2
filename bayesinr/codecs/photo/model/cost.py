"""A batch's whole cost: the context model with a quantiser in it, and then the picture's error."""

from typing import NamedTuple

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
from bayesinr.step_size import ERROR_WEIGHT

Pyramid = list[list[Tensor]]  # As `pyramid.analyse` gives it, in levels of a sample.


class _Coded(NamedTuple):
    """All that the cost of some coefficients depends on. The last axis of each is the sites."""

    parameters: Tensor  # Its first axis holds the five of `size_nats`.
    mean: Tensor
    target: Tensor
    value: Tensor
    offset: Tensor
    quantiser: Tensor
    valid: Tensor


class Quantiser:
    """The context model's source of coefficients. It adds up each picture's nats and cost.

    An index hides its mean from a gradient, so the cost also has each mean's misfit.
    """

    def __init__(self, pyramid: Pyramid, batch: Batch) -> None:
        self.pyramid, self.batch = pyramid, batch
        self.nats = self.cost = torch.zeros_like(batch.steps).flatten()  # (pictures,)
        self.lookahead: Lookahead | None = None
        self._wanted: dict[int, list[Tensor]] = {}  # This level's coefficients, by band and phase.
        self._coded: list[_Coded] = []

    def _in_local_steps(self, level: int, band: Tensor) -> Tensor:
        return band / self.batch.local_steps(level, band)

    def average(self) -> Tensor:
        """Return the coarsest low band, which is one sample, rounded as a file holds it."""
        return (self.pyramid[-1][0] / (self.batch.steps * AVERAGE_STEP)).round() * AVERAGE_STEP

    def begin(self, level: Level, low: Tensor) -> None:
        """Prepare a level's coefficients. `low` is its low band as the decoder has it."""
        bands = [self._in_local_steps(level.index, x) for x in self.pyramid[level.index]]
        self._wanted = {number: level.lattice.split(bands[number]) for number in (1, 2, 3)}
        if level.network.lookahead_hidden:
            self.lookahead = Lookahead(level, low / level.ratios, bands)

    def quiet_blocks(self, level: int) -> Tensor:
        """Return 1 for each block with too little detail to code, as the kernels decide it."""
        bands = self.pyramid[level][1:]
        if self.batch.reference:
            bands = [*torch._foreach_sub(bands, self.batch.reference[level][1:])]
        across, down, _ = bands
        rows, columns = (x + -x % SKIP_SIDE for x in (across.shape[1], down.shape[2]))
        energy = self.cost.new_zeros(())
        for band in bands:
            powers = self._in_local_steps(level, band).clamp(-99, 99).pow(4).sum(3)
            padding = 0, columns - powers.shape[2], 0, rows - powers.shape[1]
            energy = energy + F.pad(powers, padding)
        return (F.avg_pool2d(energy[:, None], SKIP_SIDE) * SKIP_SIDE**2 < SKIP_ENERGY).float()

    def skipped(self, level: int, logits: Tensor) -> Tensor:
        """Return the blocks' flags, and count their nats given the flags to the left and above."""
        flags = self.quiet_blocks(level)
        padded = F.pad(flags, (1, 0, 1, 0))
        bias, left, above = logits.split(1, 1)
        logit = bias + left * padded[..., 1:, :-1] + above * padded[..., :-1, 1:]
        nats = (F.softplus(logit) - flags * logit).sum((1, 2, 3))
        self.nats = self.nats + nats.detach()
        self.cost = self.cost + nats
        return flags

    def choose(self, slot: Slot, wanted: Tensor, mean: Tensor, parameters: Tensor) -> Decoded:
        """Return the trellis's choice for a slot. `parameters` is (5, colours, sites)."""
        weight = ERROR_WEIGHT * (CHROMA_WEIGHT if slot.colours.start else 1)
        offset, quantiser = trellis.search(wanted - mean, parameters, slot.valid, weight)
        return Decoded((mean + offset) * slot.valid, offset, quantiser)

    def scale(self, log_scale: Tensor) -> Tensor:
        """Return the scale that a mean's misfit is measured in."""
        return scale_of(log_scale)

    def targets(self, slot: Slot, wanted: Tensor, mean: Tensor, parameters: Tensor) -> Tensor:
        """Return what the trellis should come near: `wanted`, shifted by any lookahead."""
        if not self.lookahead:
            return wanted
        return wanted + self.lookahead.shifts(slot, wanted, mean, parameters)

    def probed(self, slot: Slot, decoded: Decoded, targets: Tensor) -> Decoded:
        """Return the coefficients as later passes are to see them."""
        return decoded

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        """Quantise a slot's coefficients, and keep what `finish` needs to price them."""
        wanted = self._wanted[slot.band][slot.phase][slot.colours]
        targets = self.targets(slot, wanted, mean, parameters)
        parameters = parameters.transpose(0, 1)
        decoded = self.choose(slot, targets, mean.detach(), parameters.detach())
        if self.lookahead:
            self.lookahead.take_errors(slot, wanted - decoded.value)
        self._coded.append(_Coded(parameters, mean, targets, *decoded, slot.valid.expand_as(mean)))
        return self.probed(slot, decoded, targets)

    def corrected(self, level: int, bands: list[Tensor]) -> list[Tensor]:
        return bands

    def finish(self) -> None:
        """Add the cost of all coefficients. Priced slot by slot, they would take many launches."""

        def joined(parts: tuple[Tensor, ...]) -> Tensor:
            """Return (..., pictures, coefficients), from parts of (..., colours, sites)."""
            by_picture = (x.unflatten(-1, (len(self.cost), -1)) for x in parts)
            return torch.cat([colour for x in by_picture for colour in x.unbind(-3)], -1)

        coded = _Coded(*map(joined, zip(*self._coded, strict=True)))
        self._coded.clear()
        nats = index_nats(coded.parameters, coded.offset, coded.quantiser) * coded.valid
        # The quantiser's own mean, which may have been rounded, with the gradient of the model's.
        mean = (coded.value - coded.offset) + (coded.mean - coded.mean.detach())
        misfit = misfit_nats(coded.target - mean, self.scale(coded.parameters[0])) * coded.valid
        self.nats = self.nats + nats.detach().sum(1)
        self.cost = self.cost + (nats + misfit).sum(1)


class Learning(Quantiser):
    """The quantiser for the gradient by the weights.

    None of that passes through a coefficient, so each coarser level is also held to its own error,
    at half weight.
    """

    def corrected(self, level: int, bands: list[Tensor]) -> list[Tensor]:
        """Add the error of a corrected level to the cost, and return it without its gradient."""
        low = self._in_local_steps(level, bands[0] * self.batch.steps)
        for band, wanted in zip([low, *bands[1:]], self.pyramid[level], strict=True):
            error = band - self._in_local_steps(level, wanted)
            self.cost = self.cost + ERROR_WEIGHT / 2 * error.square().sum((1, 2, 3))
        return [band.detach() for band in bands]


class Refining(Quantiser):
    """The quantiser for the gradient by the coefficients, of all that the trellis does not see.

    `probes` are zeros that are added to the coefficients, by level and band.
    """

    def __init__(self, pyramid: Pyramid, batch: Batch) -> None:
        super().__init__(pyramid, batch)
        self.probes = [[torch.zeros_like(x).requires_grad_() for x in bands] for bands in pyramid]
        self._split_probes: dict[int, list[Tensor]] = {}  # This level's, by band and phase.

    def begin(self, level: Level, low: Tensor) -> None:
        super().begin(level, low)
        probes = self.probes[level.index]
        self._split_probes = {number: level.lattice.split(probes[number]) for number in (1, 2, 3)}

    def scale(self, log_scale: Tensor) -> Tensor:
        return scale_of(log_scale.detach())

    def probed(self, slot: Slot, decoded: Decoded, targets: Tensor) -> Decoded:
        """Return the coefficients with their probes, and take the trellis's slope off the cost."""
        value, offset, quantiser = decoded
        probe = self._split_probes[slot.band][slot.phase][slot.colours] * slot.valid
        slopes = (probe * (value - targets)).view(len(probe), len(self.cost), -1)
        self.cost = self.cost.sub(slopes.sum((0, 2)), alpha=2 * ERROR_WEIGHT)
        return Decoded(value + probe, offset + probe, quantiser)


def forward(
    weights: Weights, network: PhotoNetwork, quantiser: Quantiser, siren: list[Tensor] | None = None
) -> Tensor:
    """Return the decoded pictures, (pictures, rows, columns, 3) in levels of a sample.

    `siren` has each picture's own layers. Without it, the prior's mean is used.
    """
    batch = quantiser.batch
    rough, state = walk(weights, network, batch, quantiser)
    return picture_of(weights, network, rough, state, batch, siren) * batch.steps


def error_nats(picture: Tensor, planes: Tensor, batch: Batch) -> Tensor:
    """Return the cost of each picture's squared error from `planes`, measured in local steps."""
    ratios = pixel_ratios(batch)[:, 0, : batch.height, : batch.width, None]
    error = (picture - planes) / (batch.steps * ratios)
    return ERROR_WEIGHT * error[..., : batch.colours].square().sum((1, 2, 3))
