"""The context model: it codes the pyramid from coarse to fine, predicting each coefficient.

Each level keeps a state for every site of a `Lattice`. Six passes code its three detail bands, half
a checkerboard at a time. Activations are (channels, sites), bands are (batch, rows, columns, 3),
and coefficients are in quantiser steps.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.architecture import PhotoNetwork, tiers
from bayesinr.codecs.photo.arithmetic import LOG_SCALE_RANGE, SMALLEST_SCALE, UNIT
from bayesinr.codecs.photo.layout import (
    BEND_X,
    BEND_Y,
    CROSS,
    LEVEL_KINDS,
    PASSES,
    SKIP_SIDE,
    SKIPPED_LEVELS,
    WINDOW,
    Entry,
)
from bayesinr.codecs.photo.model.batch import Batch, LevelInputs
from bayesinr.codecs.photo.model.lattice import CrossMix, Lattice
from bayesinr.codecs.photo.pyramid import (
    band_sizes,
    corners,
    interleave,
    level_sizes,
    unlift,
    unlift_transposed,
)
from bayesinr.entropy.symbols import PARAMETERS
from bayesinr.kernels.network import LIMIT

Weights = Mapping[str, Tensor]


class Slot(NamedTuple):
    """The coefficients that are coded together: the luma, or the two chromas, of one pass."""

    level: int
    lattice: Lattice
    number: int  # The pass's, in `PASSES`.
    colours: slice
    valid: Tensor  # (1, sites): 1 where there is a coefficient to code, and 0 elsewhere.

    @property
    def band(self) -> int:
        return PASSES[self.number].band

    @property
    def phase(self) -> int:
        return PASSES[self.number].phase

    def of(self, band: Tensor) -> Tensor:
        """Return this slot's part of a band, as (colours, sites)."""
        return self.lattice.split(band[..., self.colours])[self.phase]


class Decoded(NamedTuple):
    """A slot's coefficients as a decoder has them: (colours, sites), and zero in the padding."""

    value: Tensor
    offset: Tensor  # The value less its predicted mean.
    quantiser: Tensor  # Which of the trellis's two was used.


class Latents(Protocol):
    """What gives the context model its coefficients. `cost.Quantiser` is one."""

    def average(self) -> Tensor:
        """Return the coarsest low band, which is one sample."""

    def begin(self, level: "Level", low: Tensor) -> None:
        """See a level and its low band, before any of it is coded."""

    def skipped(self, level: int, logits: Tensor) -> Tensor:
        """Return a flag for each block, (batch, 1, rows, columns). `logits` has three channels."""

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        """Return a slot's coefficients, given their predicted distribution.

        `mean` is (colours, sites), and `parameters` is (colours, PARAMETERS, sites).
        """

    def corrected(self, level: int, bands: list[Tensor]) -> list[Tensor]:
        """See a finished level, and return the bands that the next one is built on."""

    def finish(self) -> None:
        """See that every level has been coded."""


def scale_of(log_scale: Tensor) -> Tensor:
    """Return the scale of a coefficient's distribution in steps, from the network's output."""
    # This is a clamp whose gradient takes one operation, where that of `clamp` takes five.
    return SMALLEST_SCALE + F.hardtanh(log_scale, *LOG_SCALE_RANGE).exp()


def limited(x: Tensor, low: float = -LIMIT / UNIT) -> Tensor:
    """Return `x` within the range of the kernels' integers. A `low` of 0 makes this a ReLU."""
    return F.hardtanh(x, low, LIMIT / UNIT)


def squash(x: Tensor) -> Tensor:
    """Return `sign(x) * log(1 + |x|)`."""
    if not x.requires_grad:
        return x.abs().log1p_().copysign_(x)
    sign = torch.ones_like(x).copysign_(x.detach())  # Never 0, so that 0 keeps its gradient.
    return (x * sign).log1p() * sign


def _on_grid(x: Tensor) -> Tensor:
    """Return `x` rounded to 32nds of a step, as the kernels hold it, with its gradient kept."""
    return x + ((x * 32).round() / 32 - x).detach()


def _features_of(decoded: Decoded) -> Tensor:
    """Return what the state is told about coefficients that have just been coded."""
    squashed = squash(torch.cat([decoded.value, decoded.offset]))
    return torch.cat([squashed, squashed.abs(), decoded.quantiser / 2])


def _differences(low: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return the slope to the next sample along `dim`, and the bend at each. The ends repeat."""
    length = low.shape[dim]
    first = low.narrow(dim, 0, 1)
    last = low.narrow(dim, length - 1, 1)
    slopes = torch.diff(low, dim=dim, prepend=first, append=last)
    return slopes.narrow(dim, 1, length), torch.diff(slopes, dim=dim)


class _InverseWavelet(torch.autograd.Function):
    """From a level's four bands to the finer picture.

    The gradient is written out because autograd would copy a whole band for each lifting step.
    """

    @staticmethod
    def forward(ctx: Any, *bands: Tensor) -> Tensor:
        """Return the picture, (batch, rows, columns, 3)."""
        low, *_, diagonal = bands
        rows, columns = (low.shape[dim] + diagonal.shape[dim] for dim in (1, 2))
        copies = [band.clone() for band in bands]
        unlift(copies)
        picture: Tensor = interleave(copies, low.new_empty(len(low), rows, columns, 3))
        return picture

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        grad_bands = [corner.clone() for corner in corners(grads[0])]
        unlift_transposed(grad_bands)
        return tuple(grad_bands)


def walk(
    weights: Weights, network: PhotoNetwork, batch: Batch, latents: Latents
) -> tuple[Tensor, Tensor]:
    """Code the batch's levels, and return the rough picture and the finest level's state.

    Both are (batch, rows, columns, channels), and the state is of half the size.
    """
    parent_state = None
    if batch.coarse:
        low = batch.coarse.low
        parent_state = Lattice(*batch.coarse.state.shape[:3]).split(batch.coarse.state)
    else:
        low = latents.average()
    for index in reversed(range(len(batch.levels))):
        level = Level(weights, network, batch, index, low, parent_state)
        latents.begin(level, low)
        bands = [low, *level.code(latents)]
        if index:
            bands = latents.corrected(index, level.correct(bands))
        low = _InverseWavelet.apply(bands[0], *(x * level.ratios_of(x) for x in bands[1:]))
        parent_state = level.state
    latents.finish()
    return low, level.lattice.join(level.state)


class Level:
    """One level of the pyramid while it is coded. A list of two tensors holds the two phases."""

    def __init__(
        self,
        weights: Weights,
        network: PhotoNetwork,
        batch: Batch,
        index: int,
        low: Tensor,
        parent_state: list[Tensor] | None,
    ) -> None:
        """Make the first state from the low band, the coarser level's state and any reference."""
        sizes = level_sizes(batch.height, batch.width)
        self.weights, self.network, self.index, self.colour = weights, network, index, batch.colour
        self.tier = tiers(network)[-1 if index else 0]
        self.lattice = lattice = Lattice(len(low), *sizes[index + 1])
        self.ratios = batch.levels[index].ratios
        self.shapes = band_sizes(*sizes[index])
        # By band: 1 where it has a coefficient, and 0 in the padding.
        self.masks = [lattice.split(low.new_ones(len(low), *shape, 1)) for shape in self.shapes]
        # By phase: which sites are outside the skipped blocks, if this level can skip any.
        self.is_coded: list[Tensor] | None = None
        # What the passes' taps read, by plane: three colours, then the squashed luma.
        self.planes: dict[int, list[Tensor]] = {}
        self.reference: dict[int, list[Tensor]] = {}  # The same planes of the reference.

        self.state = self._first_state(low, batch.levels[index])
        if parent_state:
            handed_down = [limited(self._dense("inherit", half)) for half in parent_state]
            for phase, inherited in enumerate(lattice.from_parents(handed_down)):
                self.state[phase] = self.state[phase] + inherited
        for phase in (0, 1):
            self._store(phase, self.state[phase])
        if batch.reference:
            self._take_reference(low.detach(), [x / batch.steps for x in batch.reference[index]])
        for number, name in enumerate(self.tier.openings):
            phase = 1 - number % 2
            self._store(phase, self._block(name, phase))

    def ratios_of(self, band: Tensor) -> Tensor:
        """Return the local steps of a band's coefficients, as multiples of the file's step."""
        return self.ratios[:, : band.shape[1], : band.shape[2]]

    def _dense(self, name: str, *inputs: Tensor) -> Tensor:
        """Return the output of the named linear layer, which reads all the inputs' channels."""
        weight = self.weights[f"{self.tier.name}.{name}.weight"]
        bias = self.weights[f"{self.tier.name}.{name}.bias"]
        return torch.addmm(bias, weight, torch.cat(inputs) if len(inputs) > 1 else inputs[0])

    def _store(self, phase: int, state: Tensor) -> None:
        self.state[phase] = limited(state * self.masks[0][phase])

    def _block(self, name: str, phase: int, *extra: Tensor) -> Tensor:
        """Return a phase's state after a residual block that mixes in the four neighbours'."""
        state = self.state[phase]
        cross = self.weights[f"{self.tier.name}.{name}.cross"]
        shifts = [self.lattice.neighbour(phase, *step)[1] for step in CROSS]
        mixed = limited(CrossMix.apply(state, self.state[1 - phase], cross, shifts))
        hidden = limited(self._dense(f"{name}.expand", mixed, *extra), 0)
        return self._dense(f"{name}.project", hidden).add_(state)

    def _first_state(self, low: Tensor, inputs: LevelInputs) -> list[Tensor]:
        """Return the state that the `Entry` features give, and keep the low band's bends."""
        lattice = self.lattice
        differences = []
        for dim, plane in ((2, BEND_X), (1, BEND_Y)):
            slope, bend = (_on_grid(x / self.ratios) for x in _differences(low, dim))
            differences += [squash(slope), squash(bend)]
            tapped = torch.cat([bend, differences[-1][..., :1]], 3)
            self.planes[plane] = lattice.split(tapped, margins=True)
        slope_x, bend_x, slope_y, bend_y = differences
        together = (slope_x[..., :1] * slope_x[..., 1:] + slope_y[..., :1] * slope_y[..., 1:]) / 4
        odd_row = torch.arange(lattice.height, device=low.device).view(-1, 1, 1) % 2
        features = {
            Entry.CHROMA: torch.cat([x[..., 1:] for x in differences], 3),
            Entry.BENDS: torch.cat([bend_x.abs(), bend_y.abs()], 3),
            Entry.TOGETHER: together,
            Entry.LOW: low * inputs.to_colour,
            Entry.COARSENESS: inputs.coarseness,
            Entry.ODD_ROW: odd_row.to(low)[None],
            Entry.STEP_MAP: inputs.step_map[..., : None if self.network.step_map else 0],
        }
        others = [features[x].expand(*low.shape[:3], -1) for x in Entry if x != Entry.LUMA]
        lumas = lattice.split(torch.cat([x[..., :1] for x in differences], 3), margins=True)
        level_bias = self.weights[f"{self.tier.name}.levels"][min(self.index, LEVEL_KINDS - 1)]
        state = []
        for phase, of_site in enumerate(lattice.split(limited(torch.cat(others, 3)))):
            window = [lattice.tap(lumas, phase, *step) for step in WINDOW]
            state.append(self._dense("enter", *window, of_site) + level_bias)
        return state

    def _take_reference(self, low: Tensor, bands: list[Tensor]) -> None:
        """Keep the reference's planes. Tell the state its bands, and how the low band changed."""
        lattice = self.lattice
        features = []
        for dim, plane in ((2, BEND_X), (1, BEND_Y)):
            changes = _differences(low - _on_grid(bands[0]), dim)
            slope_change, bend_change = (_on_grid(x / self.ratios) for x in changes)
            features += [slope_change, bend_change]
            pairs = zip(self.planes[plane], lattice.split(bend_change, margins=True), strict=True)
            self.reference[plane] = [bend[:3].detach() - change for bend, change in pairs]
        for number, band in enumerate(bands[1:], 1):
            features.append(_on_grid(band / self.ratios_of(band)))
            self.reference[number] = lattice.split(features[-1], margins=True)
        for phase, halves in enumerate(zip(*map(lattice.split, features), strict=True)):
            signed = squash(torch.cat(halves))
            self._store(phase, self._dense("refer", signed, signed.abs()) + self.state[phase])

    def _skip_blocks(self, latents: Latents) -> None:
        """Code which blocks have no coefficients, and tell the state within those."""
        lattice = self.lattice
        outputs = lattice.join([limited(self._dense("skip.flag", half)) for half in self.state])
        sampled = outputs[:, ::2, ::2].permute(0, 3, 1, 2)
        logits = F.avg_pool2d(sampled, SKIP_SIDE // 2, ceil_mode=True)
        flags = F.interpolate(latents.skipped(self.index, logits), scale_factor=SKIP_SIDE)
        self.is_coded = lattice.split(flags[:, 0, : lattice.height, : lattice.width, None] == 0)
        for phase, state in enumerate([*self.state]):
            change = self._dense("skip.project", limited(self._dense("skip.expand", state), 0))
            self._store(phase, state + change * ~self.is_coded[phase])

    def code(self, latents: Latents) -> list[Tensor]:
        """Run the six passes, and return the three detail bands in local steps."""
        if self.network.skip_blocks and self.index < SKIPPED_LEVELS:
            self._skip_blocks(latents)
        values = [self._pass(number, latents) for number in range(len(PASSES))]
        return [
            self.lattice.join(values[2 * n : 2 * n + 2])[:, :rows, :columns]
            for n, (rows, columns) in enumerate(self.shapes[1:])
        ]

    def _taps(self, planes: dict[int, list[Tensor]], number: int) -> Tensor:
        """Return the coefficients that pass `number` predicts from, as (taps, channels, sites)."""
        _, phase, taps = PASSES[number]
        return torch.stack([self.lattice.tap(planes[p], phase, y, x) for p, y, x in taps])

    def _pass(self, number: int, latents: Latents) -> Tensor:
        """Code one phase of one band, luma first, and return its (3, sites) coefficients."""
        band, phase, _ = PASSES[number]
        lattice, name = self.lattice, f"passes.{number}"
        if phase and lattice.height == lattice.width == 1:  # The only site is in the other phase.
            self.planes[band].append(torch.zeros_like(self.planes[band][0]))
            return self.state[phase].new_zeros(3, lattice.sites)
        state_before = self.state[phase]
        valid = self.masks[band][phase]
        if self.is_coded:
            valid = valid * self.is_coded[phase]
        slot = Slot(self.index, lattice, number, slice(0, 1), valid)
        taps, squashed_taps = self._taps(self.planes, number).split([3, 1], 1)
        if self.reference:
            reference = lattice.tap(self.reference[band], phase, 0, 0)
            reference_taps = self._taps(self.reference, number)
            changes = (taps[:, 0].detach() - reference_taps[:, 0]).abs()
            features = squash(torch.cat([reference[:1], reference.abs(), changes]))
            self._store(phase, self._dense(f"{name}.refer", features) + state_before)
        state = limited(self._block(f"{name}.block", phase, squashed_taps.squeeze(1)))

        head = limited(self._dense(f"{name}.luma", state))
        parameters, share, tap_weights = head.split([PARAMETERS, 1, len(taps)])
        predicted = (tap_weights[:, None] * taps).sum(0) / 8
        if self.reference:  # What the same weights miss in the reference, they will miss here.
            trusts = limited(self._dense(f"{name}.trust", state)).sigmoid()
            misses = reference - (tap_weights[:, None] * reference_taps).sum(0) / 8
            predicted = predicted + torch.cat([trusts, trusts[1:]]) * misses
        predicted_luma, predicted_chroma = predicted.split([1, 2])
        mean = predicted_luma + share * scale_of(parameters[:1])
        luma = latents.code(slot, mean, parameters[None])
        luma_features = _features_of(luma)

        if self.colour:
            hidden = limited(self._dense(f"{name}.chroma_hidden", state, luma_features), 0)
            head = limited(self._dense(f"{name}.chroma", hidden)).unflatten(0, (2, -1))
            parameters, shares = head.split([PARAMETERS, 3], 1)
            share, value_share, offset_share = shares.unbind(1)
            mean = predicted_chroma + share * scale_of(parameters[:, 0])
            value = luma.value - trusts[1:] * reference[:1] if self.reference else luma.value
            mean = mean + (value_share * value + offset_share * luma.offset) / 4
            chroma = latents.code(slot._replace(colours=slice(1, 3)), mean, parameters)
        else:
            chroma = Decoded(*state.new_zeros(3, 2, lattice.sites))
        chroma_features = _features_of(chroma)

        together = limited(luma_features[:1] * chroma_features[:2] / 2)
        state = self._dense(f"{name}.absorb", luma_features, chroma_features, together) + state
        values = torch.cat([luma.value, chroma.value])
        if self.is_coded:
            state = torch.where(self.is_coded[phase], state, state_before)
            if self.reference:  # A skipped block has the reference's coefficients, or else zeros.
                values = torch.where(self.is_coded[phase], values, reference)
        self._store(phase, state)
        tapped = torch.cat([values, squash(values[:1])])
        self.planes.setdefault(band, []).append(F.pad(tapped, (lattice.margin, lattice.margin)))
        return values

    def correct(self, bands: list[Tensor]) -> list[Tensor]:
        """Return a coded level's four bands with the corrections that its last state predicts."""
        halves = []
        for phase in (0, 1):
            self._store(phase, self._block(f"closing.{phase}", phase))
            halves.append(limited(self._dense(f"correct.{phase}", self.state[phase])) / 4)
        is_used = torch.arange(3, device=bands[0].device) < (3 if self.colour else 1)
        low, *details = self.lattice.join(halves).split(3, 3)
        return [
            band + change[:, : band.shape[1], : band.shape[2]] * is_used
            for band, change in zip(bands, [low * self.ratios, *details], strict=True)
        ]
