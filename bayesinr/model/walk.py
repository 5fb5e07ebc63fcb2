"""The one walk over the pyramid, coarse to fine, that training, encoding and decoding share.

The walk predicts. A `Latents` answers with the coefficients: by searching the trellis, or by
reading a file. Coefficients are in quantiser steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.model.context import LEVEL_KINDS, SYMBOL_PARAMETERS, TAPS, Block, ContextModel, Pass
from bayesinr.model.lattice import CROSS, CrossMix, Lattice
from bayesinr.model.wavelet import Bands, level_sizes, low_gain, synthesise

# Part of the format: a run's luma is coded, then its chroma. It also bounds memory.
RUN_SITES = 16384
_ROOMY_SITES = 2**17  # A larger level's state is most of the memory, so it is held compactly.
LUMA, CHROMA = slice(0, 1), slice(1, 3)
_WINDOW = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]


class Slot(NamedTuple):
    """Which coefficients are being coded."""

    level: int  # 0 is the finest.
    lattice: Lattice
    band: int  # An index into `Bands`, 1 to 3.
    phase: int
    span: range
    colours: slice
    valid: Tensor  # (1, sites): 1 where the band has a coefficient, and 0 in the padding.


class Decoded(NamedTuple):
    """Each is (colours, sites), and zero in the padding."""

    value: Tensor
    offset: Tensor  # From the predicted mean.
    quantiser: Tensor  # 0 or 1.


class Latents(Protocol):
    def average(self) -> Tensor:
        """The coarsest low band, (3, batch, 1, 1)."""

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        """`mean` is (colours, sites), and `parameters` (colours, SYMBOL_PARAMETERS, sites)."""

    def corrected(self, level: int, bands: Bands) -> Bands:
        """See a finished level, and say what the next is built on."""


@dataclass(frozen=True)
class Canvas:
    """What both sides know before the first coefficient."""

    height: int
    width: int
    colour: bool
    step: Tensor  # (batch,): one quantiser step, in 8-bit levels.
    coarseness: Tensor  # (batch,): the step's logarithm, about -2 to 2.


class Walked(NamedTuple):
    planes: Tensor  # (3, batch, height, width): opponent colours, in steps.
    state: list[Tensor]  # The finest level's, on `lattice`.
    lattice: Lattice
    one: float  # The state's unit.


def walk(model: ContextModel, canvas: Canvas, latents: Latents) -> Walked:
    sizes = level_sizes(canvas.height, canvas.width)
    low, parent = latents.average(), None
    for index in reversed(range(len(sizes) - 1)):
        level = _Level(model, canvas, index, sizes)
        level.enter(low, parent)
        parent = None  # Freed before the bands are made.
        bands = level.code(low, latents)
        if index:
            bands = latents.corrected(index, level.correct(bands))
            parent = level.inheritance()
        low = model.arithmetic.coefficient(synthesise(bands))
    return Walked(low, level.state, level.lattice, model.arithmetic.one)


def _part(tensor: Tensor, span: range) -> Tensor:
    return tensor if len(span) == tensor.shape[1] else tensor[:, span.start : span.stop]


def _differences(low: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The slope to the next sample, and the bend at this one. The ends repeat."""
    first, last = low.narrow(dim, 0, 1), low.narrow(dim, low.shape[dim] - 1, 1)
    slopes = torch.diff(low, dim=dim, prepend=first, append=last)
    return slopes.narrow(dim, 1, low.shape[dim]), torch.diff(slopes, dim=dim)


class _Level:
    def __init__(
        self, model: ContextModel, canvas: Canvas, index: int, sizes: list[tuple[int, int]]
    ) -> None:
        self.model, self.canvas, self.index = model, canvas, index
        self.math = model.arithmetic
        self.lattice = Lattice(len(canvas.step), *sizes[index + 1])
        self.gain = low_gain(sizes[: index + 1])
        (rows, columns), (low_rows, low_columns) = sizes[index : index + 2]
        self.shapes = [
            (r, c) for r in (low_rows, rows // 2) for c in (low_columns, columns // 2)
        ]  # Of each band.
        self.inside = self._mask(0)
        self.storage = self.math.compact if self.lattice.sites > _ROOMY_SITES else torch.float32
        self.state: list[Tensor] = []
        self.planes: list[list[Tensor]] = []  # Three colours, then the squashed luma.

    def _mask(self, band: int) -> list[Tensor]:
        shape = (1, self.lattice.batch, *self.shapes[band])
        return self.lattice.split(self.canvas.step.new_ones(shape))

    def _spans(self) -> Iterator[range]:
        sites = self.lattice.sites
        run = sites if torch.is_grad_enabled() else RUN_SITES
        return (range(start, min(start + run, sites)) for start in range(0, sites, run))

    def _store(self, phase: int, span: range, state: Tensor) -> None:
        state = self.math.activation(state * _part(self.inside[phase], span))
        if len(span) == self.lattice.sites:
            self.state[phase] = state
        else:
            self.state[phase][:, span.start : span.stop] = state

    def _advance(self, block: Block, phase: int, span: range, *extra: Tensor) -> Tensor:
        lattice, own = self.lattice, _part(self.state[phase], span).float()
        near = range(
            max(span.start - lattice.margin, 0), min(span.stop + lattice.margin, lattice.sites)
        )
        shifts = [span.start - near.start + lattice.neighbour(phase, *step)[1] for step in CROSS]
        mixed = CrossMix.apply(own, _part(self.state[1 - phase], near).float(), block.cross, shifts)
        hidden = self.math.rectify(block.expand(torch.cat([self.math.activation(mixed), *extra])))
        return self.math.round(block.project(hidden)).add_(own)

    def _describe(self, low: Tensor) -> list[Tensor]:
        """The low band as activations, 17 channels. Also starts `planes`."""
        lattice, math = self.lattice, self.math
        halves: list[list[Tensor]] = []
        for dim in (3, 2):
            slope, bend = _differences(low, dim)
            squashed = math.squash(bend)
            self.planes.append(lattice.split(torch.cat([bend, squashed[:1]]), lattice.margin))
            for x in (math.squash(slope), squashed):
                halves.append(lattice.split(x.to(self.storage), lattice.margin))
        to_colour = self.canvas.step.view(-1, 1, 1) * (math.one / (128 * self.gain))
        odd_row = torch.arange(lattice.height, device=low.device).view(-1, 1) % 2 * math.one
        told = (self.canvas.coarseness.view(-1, 1, 1) * math.one, odd_row)
        rest = torch.cat([low * to_colour, *(x.expand_as(low[:1]) for x in told)])
        halves.append(lattice.split(math.activation(rest).to(self.storage), lattice.margin))
        return [torch.cat(parts) for parts in zip(*halves, strict=True)]

    def _parents(self, device: torch.device) -> list[Tensor]:
        """Where each site's parent is in the coarser level's two phases, laid end to end."""
        here = self.lattice
        above = Lattice(here.batch, (here.height + 1) // 2, (here.width + 1) // 2)
        batch, row, column = (
            torch.arange(count, device=device) for count in (here.batch, here.height, here.width)
        )
        line = batch[:, None, None] * above.rows + row[:, None] // 2
        place = line * above.pitch + column // 2
        return here.split((place % 2 * above.sites + place // 2)[None])

    def enter(self, low: Tensor, parent: Tensor | None) -> None:
        """Start the state from the low band, and from the coarser level's state."""
        lattice, math, model = self.lattice, self.math, self.model
        described = self._describe(low)
        lumas = [half[0:12:3] for half in described]
        parents = self._parents(low.device)
        self.state = [
            low.new_empty(model.channels, lattice.sites, dtype=self.storage) for _ in (0, 1)
        ]
        for phase in (0, 1):
            for span in self._spans():
                here = lattice.tap(described, phase, span).float()
                shapes = here[:12].unflatten(0, (4, 3))  # Slope and bend across, then down.
                together = (shapes[::2, :1] * shapes[::2, 1:]).sum(0) * (0.25 / math.one)
                features = [lattice.tap(lumas, phase, span, *step) for step in _WINDOW]
                features += [shapes[:, 1:].flatten(0, 1), shapes[1::2].abs().flatten(0, 1)]
                features += [math.activation(together), here[12:]]
                state = math.round(model.enter(torch.cat(features)))
                state = state.add_(model.levels[min(self.index, LEVEL_KINDS - 1)])
                if parent is not None:
                    index = _part(parents[phase], span).expand_as(state)
                    state = state.add_(parent.gather(1, index))
                self._store(phase, span, state)
        for span in self._spans():
            self._store(1, span, self._advance(model.opening, 1, span))

    def code(self, low: Tensor, latents: Latents) -> Bands:
        lattice, margin = self.lattice, self.lattice.margin
        bands = [low]
        for band in (1, 2, 3):
            self.planes.append([low.new_zeros(4, lattice.sites + 2 * margin) for _ in (0, 1)])
            masks = self._mask(band)
            for phase in (0, 1):
                for span in self._spans():
                    valid = _part(masks[phase], span)
                    self._pass(Slot(self.index, lattice, band, phase, span, LUMA, valid), latents)
        del self.planes[:2]
        for rows, columns in self.shapes[1:]:
            halves = [half[:3, margin:-margin] for half in self.planes.pop(0)]
            bands.append(lattice.join(halves)[:, :, :rows, :columns])
        return Bands(*bands)

    def _pass(self, slot: Slot, latents: Latents) -> None:
        math, phase, span = self.math, slot.phase, slot.span
        number = 2 * (slot.band - 1) + phase
        net = cast(Pass, self.model.passes[number])
        taps = torch.stack(
            [self.lattice.tap(self.planes[p], phase, span, y, x) for p, y, x in TAPS[number]]
        )
        state = math.activation(self._advance(net.block, phase, span, taps[:, 3]))

        # A mean is a share of the scale, plus known coefficients under predicted weights.
        head = math.activation(net.luma(state))
        parameters, share, weights = head.split([SYMBOL_PARAMETERS, 1, len(taps)])
        guided = (math.wide(weights)[:, None] * taps[:, :3]).sum(0) * 0.125
        mean = guided[LUMA] + math.wide(share) * math.scale(parameters[:1])
        luma = latents.code(slot, math.coefficient(mean * (1 / math.one)), parameters[None])
        seen_luma = self._seen(luma)

        if self.canvas.colour:
            hidden = math.rectify(net.chroma_hidden(torch.cat([state, seen_luma])))
            head = math.activation(net.chroma(hidden)).unflatten(0, (2, -1))
            parameters, shares = head.split([SYMBOL_PARAMETERS, 3], 1)
            share, of_value, of_offset = math.wide(shares).unbind(1)
            mean = guided[CHROMA] + share * math.scale(parameters[:, 0])
            mean = mean + (of_value * luma.value + of_offset * luma.offset) * 0.25
            mean = math.coefficient(mean * (1 / math.one))
            chroma = latents.code(slot._replace(colours=CHROMA), mean, parameters)
        else:
            chroma = Decoded(*state.new_zeros(3, 2, len(span)))
        seen_chroma = self._seen(chroma)

        together = math.activation(seen_luma[:1] * seen_chroma[:2] * (0.5 / math.one))
        news = net.absorb(torch.cat([seen_luma, seen_chroma, together]))
        self._store(phase, span, math.round(news).add_(state))
        written = self.lattice.tap(self.planes[-1], phase, span)
        written.copy_(torch.cat([luma.value, chroma.value, seen_luma[:1]]))

    def _seen(self, decoded: Decoded) -> Tensor:
        squashed = self.math.squash(torch.cat([decoded.value, decoded.offset]))
        return torch.cat([squashed, squashed.abs(), decoded.quantiser * (self.math.one / 2)])

    def correct(self, bands: Bands) -> Bands:
        """Move every coefficient, the low band's too, to where the whole level suggests."""
        halves = []
        for phase in (0, 1):
            block, parts = cast(Block, self.model.closing[phase]), []
            for span in self._spans():
                self._store(phase, span, self._advance(block, phase, span))
                change = self.model.correct[phase](_part(self.state[phase], span).float())
                parts.append(self.math.activation(change) * (0.25 / self.math.one))
            halves.append(torch.cat(parts, 1))
        changes = self.lattice.join(halves).unflatten(0, (4, 3))
        if not self.canvas.colour:
            changes = F.pad(changes[:, :1], (0, 0, 0, 0, 0, 0, 0, 2))
        moved = (
            band + change[:, :, : band.shape[2], : band.shape[3]]
            for band, change in zip(bands, changes, strict=True)
        )
        return Bands(*moved)

    def inheritance(self) -> Tensor:
        parts = (_part(half, span).float() for half in self.state for span in self._spans())
        return torch.cat(
            [self.math.activation(self.model.inherit(x)).to(self.storage) for x in parts], 1
        )
