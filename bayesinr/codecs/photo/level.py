"""The exact walk over the pyramid, coarse to fine, that encoding and decoding share.

The walk predicts. A `Latents` supplies the coefficients: by searching the trellis, or by
reading a file. The low band is in the file's steps, and all that a network sees in local steps.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from bayesinr.codecs.photo import context_kernels as at_sites
from bayesinr.codecs.photo import inter_prediction, skip_blocks
from bayesinr.codecs.photo.arithmetic import (
    SCALES,
    SQUASHED,
    round_to_grid,
    snap_to_grid,
    squash,
)
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.grid import Grid, Sites
from bayesinr.codecs.photo.layout import (
    ABSORBED_FEATURES,
    BEND_X,
    BEND_Y,
    CROSS,
    LEVEL_KINDS,
    LOW,
    MAPPED_ENTRY_FEATURES,
    PASSES,
    SKIP_SIDE,
    SKIPPED_LEVELS,
    WINDOW,
)
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pooling import stretched_blocks
from bayesinr.codecs.photo.pyramid import band_sizes, interleave, level_sizes, low_gain, unlift
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.codecs.photo.step_map import INDICES_PER_SHIFT, ratio_of
from bayesinr.kernels.lanes import LANES, aligned_zeros, padded
from bayesinr.kernels.network import Network
from bayesinr.runtime.threads import Threads

CORRECTION_SCALE = 1 / 512
_ROWS = 256  # That are squashed at once.


class Latents(Protocol):
    def average(self) -> np.ndarray:
        """The coarsest low band, (1, 1, 3)."""

    def begin(self, level: "Level") -> None:
        """See a level before any of it is coded."""

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        """A flag for each of the level's blocks."""

    def code(self, slot: RunLocation, coded: CodedRun) -> None:
        """Fill in the offsets and the quantisers."""


class Passed(NamedTuple):
    """A run of a pass."""

    number: int
    sites: Sites
    luma: CodedRun
    chroma: CodedRun
    gates: list[np.ndarray]  # The block's, and chroma's hidden layer's.
    trusted: inter_prediction.Trusted | None


class Advanced(NamedTuple):
    """A block's step over some places."""

    places: np.ndarray
    gates: np.ndarray


def differences(low: np.ndarray) -> Iterator[np.ndarray]:
    """Along the rows and then the columns: the slope to the next sample, and the bend."""
    for axis in (1, 0):
        slope, bend = np.zeros_like(low), np.empty_like(low)
        samples, slopes, bends = (x.swapaxes(0, axis) for x in (low, slope, bend))
        np.subtract(samples[1:], samples[:-1], out=slopes[:-1])
        np.subtract(slopes[1:], slopes[:-1], out=bends[1:])
        bends[0] = slopes[0]
        yield from (slope, bend)


class Level:
    """One level's decoder. `gradient.tape` adds a record of its steps, through the two hooks."""

    def __init__(self, networks: Networks, canvas: Canvas, index: int) -> None:
        sizes = level_sizes(canvas.height, canvas.width)
        self.networks, self.canvas, self.index = networks, canvas, index
        self.size, self.grid = sizes[index], Grid(*sizes[index + 1])
        self.shapes = band_sizes(*self.size)
        self.to_colour = np.float32(canvas.step) * np.float32(1 / low_gain(sizes[: index + 1]))
        self.cross = self.grid.offsets([(0, 0), *CROSS])
        self.context = networks.context(index)
        self.entry = self.context.enter[min(index, LEVEL_KINDS - 1)]
        self.state = aligned_zeros((self.grid.size, self.entry.width), np.int16)
        self.shifts = np.zeros((self.grid.size, 1), np.int16)
        self.colour_shifts = canvas.map.colour_shifts(index)
        if canvas.map.cells.any():
            self.grid.view(self.shifts)[..., 0] = canvas.map.shifts(index, self.grid)
        self.planes = np.zeros((6, self.grid.size, 3), np.float32)
        self.known: np.ndarray | None = None  # The reference's planes.
        if canvas.reference:
            self.known = inter_prediction.reference_planes(self, canvas.reference.pyramid[index])
        self.skips: skip_blocks.Skips | None = None

    def bands(self, planes: np.ndarray) -> list[np.ndarray]:
        return [self.grid.view(x, shape) for x, shape in zip(planes, self.shapes, strict=False)]

    def ratios(self, places: np.ndarray) -> np.ndarray:
        """(places, 3)."""
        if self.canvas.map.is_flat:
            return np.ones((1, 3), np.float32)
        return ratio_of(self.shifts.take(places, 0) + self.colour_shifts)

    def grid_ratios(self, colour: int) -> np.ndarray:
        """(rows, columns), or one number for all."""
        if self.canvas.map.is_flat:
            return np.ones((1, 1), np.float32)
        return ratio_of(self.grid.view(self.shifts)[..., 0] + self.colour_shifts[colour])

    def scale_up(self, planes: np.ndarray) -> None:
        """In place: some planes, (count, size, 3), times their local steps."""
        for colour in () if self.canvas.map.is_flat else range(3):
            planes[..., colour] *= ratio_of(self.shifts[:, 0] + self.colour_shifts[colour])

    def taps(self, number: int) -> np.ndarray:
        """Offsets into all the planes, end to end."""
        planes, *steps = zip(*PASSES[number].taps, strict=True)
        return self.grid.offsets(zip(*steps, strict=True)) + self.grid.size * np.array(planes)

    def _gates(self, network: Network, places: np.ndarray) -> np.ndarray:
        """Room for a bit of each hidden unit, of which decoding keeps none."""
        return network.new_gates(0)

    def _passed(self, passed: Passed) -> None:
        """A run of a pass is done."""

    def _advance(
        self, block: Network, places: np.ndarray, gates: np.ndarray, extra: np.ndarray | None = None
    ) -> None:
        state = self.state
        block(state, places, near=self.cross, extra=extra, add_to=state, at=places, record=gates)

    def advance_phase(self, block: Network, phase: int, threads: Threads) -> list[Advanced]:
        steps = [Advanced(x.places, self._gates(block, x.places)) for x in self.grid.runs(phase)]
        threads.map(lambda step: self._advance(block, *step), steps)
        return steps

    def describe(self, low: np.ndarray, planes: np.ndarray) -> np.ndarray:
        """A low band's squashed differences, (places, 4, colours). Its bends go into `planes`."""
        described = np.zeros((self.grid.size, 12), np.int16)
        view = self.grid.view
        for colour in range(3):  # One at a time: this is where a large picture's memory peaks.
            ratios = self.grid_ratios(colour)
            for kind, difference in enumerate(differences(low[..., colour])):
                if not self.canvas.map.is_flat:
                    round_to_grid(np.divide(difference, ratios, out=difference))
                for rows in (slice(n, n + _ROWS) for n in range(0, len(difference), _ROWS)):
                    view(described)[rows, :, 3 * kind + colour] = squash(difference[rows])
                if kind % 2:
                    view(planes[(BEND_X, BEND_Y)[kind // 2]])[..., colour] = difference
        return described.reshape(-1, 4, 3)

    def inherit(self, parent: "Level", threads: Threads) -> None:
        handed = np.empty((parent.grid.size, self.entry.width), np.int16)
        threads.share(
            lambda part: self.context.inherit(parent.state[part], into=handed[part]), len(handed)
        )
        for y, x in np.ndindex(2, 2):
            children = self.grid.view(self.state)[y::2, x::2]
            children[:] = parent.grid.view(handed, children.shape[:2])

    def enter(self, threads: Threads) -> None:
        """Start the state from the low band."""
        grid, network = self.grid, self.entry
        own, above = (self.canvas.map.colour_shifts(self.index + n) for n in (0, 1))
        weights = np.array([own[0] - above[0], own[1] - above[1], own[1] - own[0]])
        described = self.describe(grid.view(self.planes[LOW]), self.planes)
        told = np.array([self.canvas.step_index + INDICES_PER_SHIFT * int(own[0]), *weights])
        given = described, grid.offsets(WINDOW), self.planes[LOW], self.to_colour, self.shifts, told

        def enter_run(sites: Sites) -> None:
            places = sites.places
            features = np.zeros((len(places), padded(MAPPED_ENTRY_FEATURES)), np.int16)
            at_sites.entry_features(*given, places, grid.position(places)[0], features)
            network(self.state, places, extra=features, add_to=self.state, at=places)

        threads.map(enter_run, [*grid.runs(0), *grid.runs(1)])
        if self.known is not None:
            inter_prediction.enter(self, self.known, threads)
        for number, block in enumerate(self.context.openings):
            self.advance_phase(block, 1 - number % 2, threads)

    def _skip(self, latents: Latents, threads: Threads) -> np.ndarray:
        """Code the blocks' flags, and finish the skipped places. Gives whether each place is."""
        asked, network, state = skip_blocks.asked_places(self.grid), self.context.skip, self.state
        outputs = self.context.flag(state, asked.ravel()).reshape(*asked.shape, -1)
        flags = latents.skipped(self.index, logits := skip_blocks.block_logits(outputs))
        is_skipped = np.zeros((self.grid.size, 1), bool)
        self.grid.view(is_skipped)[..., 0] = stretched_blocks(flags, SKIP_SIDE, self.grid)
        places = np.flatnonzero(is_skipped).astype(np.int32)
        self.skips = skip_blocks.Skips(logits, flags, places, gates := self._gates(network, places))
        threads.share(
            lambda x: network(state, places[x], add_to=state, at=places[x], record=gates[x]),
            len(places),
        )
        if self.known is not None:
            np.copyto(self.planes[1:BEND_X], self.known[1:BEND_X], where=is_skipped)
        return is_skipped[:, 0]

    def code(self, latents: Latents, threads: Threads) -> None:
        latents.begin(self)
        skips = self.networks.network.skip_blocks and self.index < SKIPPED_LEVELS
        is_skipped = self._skip(latents, threads) if skips else None
        for number, (band, phase, _) in enumerate(PASSES):
            for every in self.grid.runs(phase, self.shapes[band]):
                sites = every if is_skipped is None else every.without(is_skipped)
                if len(sites.places):
                    self._pass(number, sites, latents, threads)

    def drop_bends(self) -> None:
        # A copy without them would take more memory than it gives back, and no view of the planes
        # outlives a pass.
        self.planes.resize((len(self.shapes), *self.planes.shape[1:]), refcheck=False)
        self.known = None

    def _pass(self, number: int, sites: Sites, latents: Latents, threads: Threads) -> None:
        networks, band, taps = self.context.passes[number], PASSES[number].band, self.taps(number)
        state, planes, places = self.state, self.planes.reshape(-1, 3), sites.places
        count, inside = len(places), slice(len(sites.cells))
        luma, chroma = (
            CodedRun.blank(count, networks.luma, 1),
            CodedRun.blank(count, networks.chroma, 2),
        )
        gates = [self._gates(network, places) for network in (networks.block, networks.chroma)]
        guided, news = np.empty((count, 3)), np.zeros((count, padded(ABSORBED_FEATURES)), np.int16)
        known, trusted = (
            self.known,
            None if self.known is None else inter_prediction.Trusted.blank(count),
        )

        def take_in(coded: CodedRun, part: slice) -> None:
            _, mean, offsets, quantisers, values, _ = coded.rows(part)
            decoded = places[inside][part], self.planes[band], values, news[part]
            at_sites.take_in(mean, offsets, quantisers, SQUASHED, *decoded)

        def predict_luma(part: slice) -> None:
            here, head = places[part], luma.head[part]
            tapped = np.zeros((len(here), LANES), np.int16)
            at_sites.squash_taps(planes, here, taps, SQUASHED, tapped)
            if known is not None:
                inter_prediction.before_block(self, known, number, here)
            self._advance(networks.block, here, gates[0][part], tapped)
            networks.luma(state, here, into=head)
            at_sites.weigh_taps(planes, here, taps, head, guided[part])
            if known is not None and trusted:
                guided[part] += inter_prediction.trust(
                    self, known, number, here, head, trusted.rows(part)
                )
            at_sites.luma_means(head, SCALES, guided[part], luma.mean[part])

        def predict_chroma(part: slice) -> None:
            take_in(luma, part)
            head, values = chroma.head[part], luma.values[part]
            decoded = (
                trusted.rows(part).luma_change(values) if trusted else values,
                luma.offsets[part],
            )
            networks.chroma(state, places[part], extra=news[part], into=head, record=gates[1][part])
            at_sites.chroma_means(head, SCALES, guided[part], *decoded, chroma.mean[part])

        def absorb(part: slice) -> None:
            take_in(chroma if self.canvas.colour else luma, part)
            networks.absorb(state, places[part], extra=news[part], add_to=state, at=places[part])

        slot = RunLocation(
            self.index,
            number,
            places[inside],
            sites.cells,
            slice(0, 1),
            self.ratios(places[inside]),
        )
        threads.share(predict_luma, count)
        latents.code(slot, luma.rows(inside))
        if self.canvas.colour:
            threads.share(predict_chroma, count)
            latents.code(slot._replace(colours=slice(1, 3)), chroma.rows(inside))
        threads.share(absorb, count)
        self._passed(Passed(number, sites, luma, chroma, gates, trusted))

    def correct(self, threads: Threads) -> None:
        """Move every coefficient, the low band's too, to where the whole level suggests."""
        changes = np.zeros((self.grid.size, LANES), np.int16)
        for phase in (0, 1):
            for places, _ in self.advance_phase(self.context.closing[phase], phase, threads):
                self.context.correct[phase](self.state, places, into=changes, at=places)
        colours = 3 if self.canvas.colour else 1
        for number, band in enumerate(self.bands(self.planes)):
            change = changes[None, :, 3 * number : 3 * number + 3] * np.float32(CORRECTION_SCALE)
            if number == LOW:
                self.scale_up(change)
            band[..., :colours] += self.grid.view(change[0], band.shape[:2])[..., :colours]

    def undo(self) -> None:
        """Turn the bands into the corners of the finer picture."""
        self.scale_up(self.planes[1:])
        unlift(self.bands(self.planes))
        snap_to_grid(self.planes)

    def picture(self, rows: range, columns: range) -> np.ndarray:
        """A window on the finer picture, which repeats at its edges."""
        y, x = (np.array(r).clip(0, n - 1) for r, n in zip((rows, columns), self.size, strict=True))
        size, grid = self.grid.size, self.grid
        y, x = (y & 1) * 2 * size + (y >> 1) * grid.pitch, (x & 1) * size + (x >> 1) + grid.origin
        return self.planes.reshape(-1, 3).take(y[:, None] + x, 0)

    def exact_planes(self) -> np.ndarray:
        """The finer picture in levels, which every machine agrees on: a later one's reference."""
        planes = interleave(self.bands(self.planes), np.empty((*self.size, 3), np.float32))
        planes *= np.float32(self.canvas.step)
        if self.canvas.reference:
            self.canvas.reference.restore_unchanged(planes, self.canvas.step)
        return planes
