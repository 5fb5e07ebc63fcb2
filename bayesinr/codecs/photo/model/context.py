"""The walk over the pyramid. Activations are (channels, sites).

Coefficients are in quantiser steps, and pictures (batch, rows, columns, 3).
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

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
from bayesinr.codecs.photo.pyramid import band_sizes, interleave, level_sizes, unlift
from bayesinr.entropy.symbols import PARAMETERS
from bayesinr.kernels.network import LIMIT

Weights = Mapping[str, Tensor]


class Slot(NamedTuple):
    level: int
    lattice: Lattice
    number: int  # Of the pass.
    colours: slice
    valid: Tensor  # (1, sites): 1 where the band has a coefficient, and 0 in the padding.

    @property
    def band(self) -> int:
        return PASSES[self.number].band

    @property
    def phase(self) -> int:
        return PASSES[self.number].phase

    def of(self, band: Tensor) -> Tensor:
        """Its (colours, sites) of a band."""
        return self.lattice.split(band[..., self.colours])[self.phase]


class Decoded(NamedTuple):
    """Each is (colours, sites), and zero in the padding."""

    value: Tensor
    offset: Tensor
    quantiser: Tensor


class Latents(Protocol):
    def average(self) -> Tensor: ...

    def begin(self, level: "Level", low: Tensor) -> None:
        """See a level and its low band, before any of it is coded."""

    def skipped(self, level: int, logits: Tensor) -> Tensor:
        """A flag for each block, (batch, 1, rows, columns). `logits` has three channels."""

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        """`mean` is (colours, sites), and `parameters` (colours, PARAMETERS, sites)."""

    def corrected(self, level: int, bands: list[Tensor]) -> list[Tensor]:
        """See a finished level, and say what the next is built on."""


def scale_of(log_scale: Tensor) -> Tensor:
    return SMALLEST_SCALE + log_scale.clamp(*LOG_SCALE_RANGE).exp()


def limited(x: Tensor, low: float = -LIMIT / UNIT) -> Tensor:
    return F.hardtanh(x, low, LIMIT / UNIT)


def squash(x: Tensor) -> Tensor:
    sign = torch.ones_like(x).copysign_(x.detach())  # Never 0, so that 0 keeps its gradient.
    return (x * sign).log1p() * sign


def _on_grid(x: Tensor) -> Tensor:
    return x + ((x * 32).round() / 32 - x).detach()


def _seen(decoded: Decoded) -> Tensor:
    squashed = squash(torch.cat([decoded.value, decoded.offset]))
    return torch.cat([squashed, squashed.abs(), decoded.quantiser / 2])


def _differences(low: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The slope to the next sample, and the bend at this one. The ends repeat."""
    first, last = low.narrow(dim, 0, 1), low.narrow(dim, low.shape[dim] - 1, 1)
    slopes = torch.diff(low, dim=dim, prepend=first, append=last)
    return slopes.narrow(dim, 1, low.shape[dim]), torch.diff(slopes, dim=dim)


def walk(
    weights: Weights, network: PhotoNetwork, batch: Batch, latents: Latents
) -> tuple[Tensor, Tensor]:
    """The picture, and the finest state as (batch, rows, columns, channels)."""
    sizes = level_sizes(batch.height, batch.width)
    low, level = latents.average(), None
    for index in reversed(range(len(sizes) - 1)):
        level = Level(weights, network, batch, index, low, level)
        latents.begin(level, low)
        bands = [low, *level.code(latents)]
        if index:
            bands = latents.corrected(index, level.correct(bands))
        bands = [bands[0].clone(), *(x * level.ratios_of(x) for x in bands[1:])]
        unlift(bands)
        low = interleave(bands, low.new_empty(len(low), *sizes[index], 3))
    assert level
    return low, level.lattice.join(level.state)


class Level:
    def __init__(
        self,
        weights: Weights,
        network: PhotoNetwork,
        batch: Batch,
        index: int,
        low: Tensor,
        parent: "Level | None",
    ) -> None:
        sizes = level_sizes(batch.height, batch.width)
        self.weights, self.index, self.colour = weights, index, batch.colour
        self.network, self.tier = network, tiers(network)[-1 if index else 0]
        self.lattice = lattice = Lattice(len(low), *sizes[index + 1])
        self.ratios = batch.levels[index].ratios
        self.shapes = band_sizes(*sizes[index])
        self.masks = [lattice.split(low.new_ones(len(low), *shape, 1)) for shape in self.shapes]
        self.planes: dict[int, list[Tensor]] = {}  # Three colours, then the squashed luma.
        self.state = self._entered(low, batch.levels[index])
        if parent:
            handed = [limited(self._dense("inherit", half)) for half in parent.state]
            pairs = zip(self.state, lattice.from_parents(handed), strict=True)
            self.state = [own + inherited for own, inherited in pairs]
        for phase in (0, 1):
            self._store(phase, self.state[phase])
        self.known: dict[int, list[Tensor]] = {}  # The reference's planes.
        if batch.reference:
            self._refer(low.detach(), [x / batch.steps for x in batch.reference[index]])
        self.is_coded = self.masks[0]
        for number, name in enumerate(self.tier.openings):
            self._store(1 - number % 2, self._advance(name, 1 - number % 2))

    def ratios_of(self, band: Tensor) -> Tensor:
        return self.ratios[:, : band.shape[1], : band.shape[2]]

    def _dense(self, name: str, *inputs: Tensor) -> Tensor:
        weight, bias = (
            self.weights[f"{self.tier.name}.{name}.{part}"] for part in ("weight", "bias")
        )
        return torch.addmm(bias, weight, torch.cat(inputs) if len(inputs) > 1 else inputs[0])

    def _store(self, phase: int, state: Tensor) -> None:
        self.state[phase] = limited(state * self.masks[0][phase])

    def _advance(self, name: str, phase: int, *extra: Tensor) -> Tensor:
        own, cross = self.state[phase], self.weights[f"{self.tier.name}.{name}.cross"]
        shifts = [self.lattice.neighbour(phase, *step)[1] for step in CROSS]
        mixed = limited(CrossMix.apply(own, self.state[1 - phase], cross, shifts))
        hidden = limited(self._dense(f"{name}.expand", mixed, *extra), 0)
        return self._dense(f"{name}.project", hidden).add_(own)

    def _entered(self, low: Tensor, inputs: LevelInputs) -> list[Tensor]:
        lattice, shapes = self.lattice, []
        for dim, plane in ((2, BEND_X), (1, BEND_Y)):
            slope, bend = (_on_grid(x / self.ratios) for x in _differences(low, dim))
            shapes += [squash(slope), squash(bend)]
            self.planes[plane] = lattice.split(torch.cat([bend, shapes[-1][..., :1]], 3), True)
        together = (
            shapes[0][..., :1] * shapes[0][..., 1:] + shapes[2][..., :1] * shapes[2][..., 1:]
        ) / 4
        odd_row = torch.arange(lattice.height, device=low.device).view(-1, 1, 1) % 2
        features = {
            Entry.CHROMA: torch.cat([x[..., 1:] for x in shapes], 3),
            Entry.BENDS: torch.cat([shapes[1].abs(), shapes[3].abs()], 3),
            Entry.TOGETHER: together,
            Entry.LOW: low * inputs.to_colour,
            Entry.COARSENESS: inputs.coarseness,
            Entry.ODD_ROW: odd_row.to(low)[None],
            Entry.STEP_MAP: inputs.step_map[..., : None if self.network.step_map else 0],
        }
        rest = [features[x].expand(*low.shape[:3], -1) for x in Entry if x != Entry.LUMA]
        lumas = lattice.split(torch.cat([x[..., :1] for x in shapes], 3), True)
        kind = self.weights[f"{self.tier.name}.levels"][min(self.index, LEVEL_KINDS - 1)]
        return [
            self._dense("enter", *(lattice.tap(lumas, phase, *x) for x in WINDOW), own) + kind
            for phase, own in enumerate(lattice.split(limited(torch.cat(rest, 3))))
        ]

    def _refer(self, low: Tensor, bands: list[Tensor]) -> None:
        lattice, features = self.lattice, []
        for dim, plane in ((2, BEND_X), (1, BEND_Y)):
            changes = _differences(low - _on_grid(bands[0]), dim)
            features += [_on_grid(x / self.ratios) for x in changes]
            pairs = zip(self.planes[plane], lattice.split(features[-1], True), strict=True)
            self.known[plane] = [own[:3].detach() - change for own, change in pairs]
        halves = [lattice.split(x) for x in features]
        for number, band in enumerate(bands[1:], 1):
            self.known[number] = lattice.split(own := _on_grid(band / self.ratios_of(band)), True)
            halves.append(lattice.split(own))
        for phase, own_halves in enumerate(zip(*halves, strict=True)):
            signed = squash(torch.cat(own_halves))
            self._store(phase, self._dense("refer", signed, signed.abs()) + self.state[phase])

    def _skip(self, latents: Latents) -> None:
        lattice = self.lattice
        outputs = lattice.join([limited(self._dense("skip.flag", half)) for half in self.state])
        asked = outputs[:, ::2, ::2].permute(0, 3, 1, 2)
        logits = F.avg_pool2d(asked, SKIP_SIDE // 2, ceil_mode=True)
        flags = F.interpolate(latents.skipped(self.index, logits), scale_factor=SKIP_SIDE)
        self.is_coded = lattice.split(1 - flags[:, 0, : lattice.height, : lattice.width, None])
        for phase, own in enumerate([*self.state]):
            change = self._dense("skip.project", limited(self._dense("skip.expand", own), 0))
            self._store(phase, own + change * (1 - self.is_coded[phase]))

    def code(self, latents: Latents) -> list[Tensor]:
        if self.network.skip_blocks and self.index < SKIPPED_LEVELS:
            self._skip(latents)
        values = [self._pass(number, latents) for number in range(len(PASSES))]
        return [
            self.lattice.join(values[2 * n : 2 * n + 2])[:, :rows, :columns]
            for n, (rows, columns) in enumerate(self.shapes[1:])
        ]

    def _pass(self, number: int, latents: Latents) -> Tensor:
        (band, phase, offsets), lattice, name = PASSES[number], self.lattice, f"passes.{number}"
        before, is_coded = self.state[phase], self.is_coded[phase]
        slot = Slot(self.index, lattice, number, slice(0, 1), self.masks[band][phase] * is_coded)
        taps = torch.stack([lattice.tap(self.planes[p], phase, y, x) for p, y, x in offsets])
        if self.known:
            known = lattice.tap(self.known[band], phase, 0, 0)
            known_taps = torch.stack(
                [lattice.tap(self.known[p], phase, y, x) for p, y, x in offsets]
            )
            changes = (taps[:, 0].detach() - known_taps[:, 0]).abs()
            features = squash(torch.cat([known[:1], known.abs(), changes]))
            self._store(phase, self._dense(f"{name}.refer", features) + before)
        state = limited(self._advance(f"{name}.block", phase, taps[:, 3]))

        head = limited(self._dense(f"{name}.luma", state))
        parameters, share, weights = head.split([PARAMETERS, 1, len(taps)])
        guided = (weights[:, None] * taps[:, :3]).sum(0) / 8
        if self.known:
            trusts = limited(self._dense(f"{name}.trust", state)).sigmoid()
            misses = known - (weights[:, None] * known_taps).sum(0) / 8
            guided = guided + torch.cat([trusts, trusts[1:]]) * misses
        luma = latents.code(slot, guided[:1] + share * scale_of(parameters[:1]), parameters[None])
        seen_luma, chroma = _seen(luma), Decoded(*state.new_zeros(3, 2, lattice.sites))
        if self.colour:
            hidden = limited(self._dense(f"{name}.chroma_hidden", state, seen_luma), 0)
            head = limited(self._dense(f"{name}.chroma", hidden)).unflatten(0, (2, -1))
            parameters, shares = head.split([PARAMETERS, 3], 1)
            share, of_value, of_offset = shares.unbind(1)
            mean = guided[1:] + share * scale_of(parameters[:, 0])
            value = luma.value - trusts[1:] * known[:1] if self.known else luma.value
            mean = mean + (of_value * value + of_offset * luma.offset) / 4
            chroma = latents.code(slot._replace(colours=slice(1, 3)), mean, parameters)
        seen_chroma = _seen(chroma)

        together = limited(seen_luma[:1] * seen_chroma[:2] / 2)
        state = self._dense(f"{name}.absorb", seen_luma, seen_chroma, together) + state
        self._store(phase, torch.where(is_coded > 0, state, before))
        values = torch.cat([luma.value, chroma.value])
        values = torch.where(is_coded > 0, values, known if self.known else 0)
        written = torch.cat([values, squash(values[:1])])
        self.planes.setdefault(band, []).append(F.pad(written, (lattice.margin, lattice.margin)))
        return written[:3]

    def correct(self, bands: list[Tensor]) -> list[Tensor]:
        halves = []
        for phase in (0, 1):
            self._store(phase, self._advance(f"closing.{phase}", phase))
            halves.append(limited(self._dense(f"correct.{phase}", self.state[phase])) / 4)
        kept = torch.arange(3, device=bands[0].device) < (3 if self.colour else 1)
        low, *details = self.lattice.join(halves).split(3, 3)
        return [
            band + change[:, : band.shape[1], : band.shape[2]] * kept
            for band, change in zip(bands, [low * self.ratios, *details], strict=True)
        ]
