"""The side information: all that chooses the field's prior, and nothing that draws the picture."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.coarse import Coarse
from bayesinr.codecs.bayes.field import Field, coded_levels
from bayesinr.codecs.bayes.layout import (
    BOOSTS,
    COARSE_DEPTHS,
    LEVELS_PER_BIT,
    NO_TILT,
    SCALES,
    SLOPES,
    TURNS,
)
from bayesinr.entropy.adaptive import code_grid, code_numbers
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import damaged

LEAST_SPIKE_BITS, MOST_SPIKE_BITS = 2, 32
_ORDER_BITS = 5
_MOST_LEVEL = 40 * LEVELS_PER_BIT


class Grid(NamedTuple):
    """The arguments of `code_grid`."""

    table: str
    given: np.ndarray
    weights: np.ndarray
    symbols: np.ndarray


@dataclass
class Side:
    """Each array ends in (rows, columns) of tiles."""

    grade: int
    coarse: Coarse
    scales: list[np.ndarray]
    classes: np.ndarray
    turns: np.ndarray
    boosts: np.ndarray  # Bits more for each of a tile's weights.
    chromas: np.ndarray
    tilts: np.ndarray
    # The weights that lie too far out for their class, and how many bits more each gets.
    spikes: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.int64))

    @classmethod
    def blank(cls, grade: int, grid: tuple[int, int], coarse: Coarse) -> "Side":
        scales = [np.zeros((coarse.planes, np.prod(x.blocks)), np.int64) for x in coarse.depths]
        arrays = np.zeros((7, *grid), np.int64)
        arrays[5:] = NO_TILT
        return cls(grade, coarse, scales, arrays[0], arrays[1], arrays[2], arrays[3:5], arrays[5:])

    def grids(self, prior: Field) -> Iterator[Grid]:
        """In the order of the file. What one is given is worked out after those before it."""
        zero, profiles = np.zeros((), int), np.arange(prior.network.chroma_profiles)
        for depth, scales in enumerate(self.scales):
            given = 2 * min(depth, COARSE_DEPTHS - 1) + (np.arange(len(scales))[:, None] > 0)
            yield Grid("counts.scale", given, np.zeros(SCALES, int), scales)
        yield Grid("counts.class", zero, prior.activities, self.classes)
        yield Grid("counts.turn", self.classes, np.zeros(TURNS, int), self.turns)
        yield Grid("counts.boost", zero, np.arange(BOOSTS), self.boosts)
        if self.coarse.planes > 1:
            busy, slopes = prior.activities[self.classes] // 2, np.arange(len(SLOPES))
            yield Grid("counts.u", busy, profiles, self.chromas[0])
            yield Grid("counts.v", self.chromas[0], profiles, self.chromas[1])
            yield Grid("counts.tilt_u", busy, slopes, self.tilts[0])
            yield Grid("counts.tilt_v", self.tilts[0], slopes, self.tilts[1])

    def code(self, coder: RangeCoder, prior: Field) -> None:
        """Write it, or read it into a `blank` one."""
        for table, *grid in self.grids(prior):
            code_grid(coder, prior.counts[table], *grid)
        size = self.coarse.size * (1 + prior.network.tile**2)
        count = coder.number(self.spikes.shape[1], 0)
        if count > (min(size, 4 * len(coder.data)) if coder.reading else size):
            raise damaged("it has more spikes than it can hold")
        if count:
            places, bits = np.zeros((2, count), np.int64) if coder.reading else self.spikes
            gaps, more = np.diff(places, prepend=-1) - 1, bits - LEAST_SPIKE_BITS
            usual = max(int(np.median(gaps)), int(gaps.max()) >> 25).bit_length()
            code_numbers(coder, gaps, coder.bits(min(usual, 24), _ORDER_BITS))
            code_numbers(coder, more, 0)
            if (
                gaps.sum(dtype=float) + count > size
                or more.max() + LEAST_SPIKE_BITS > MOST_SPIKE_BITS
            ):
                raise damaged("a spike in it is out of range")
            self.spikes = np.stack([np.cumsum(gaps + 1) - 1, more + LEAST_SPIKE_BITS])

    def tile_levels(self, prior: Field) -> np.ndarray:
        """(tiles, planes, slots), without the spikes. A weight that is not coded keeps its own."""
        bases, profiles = np.divmod(self.classes.ravel(), prior.network.profiles)
        levels = np.empty((len(bases), self.coarse.planes, prior.network.tile**2), np.int16)
        levels[:, 0] = prior.luma_levels[bases, profiles]
        for plane in range(1, self.coarse.planes):
            levels[:, plane] = prior.chroma_levels[bases, self.chromas[plane - 1].ravel()]
        boosts = LEVELS_PER_BIT * self.boosts.reshape(-1, 1, 1)
        raised = np.flatnonzero(boosts)
        levels[raised, :, 1:] = coded_levels(levels[raised, :, 1:]) + boosts[raised]
        return levels

    def levels(self, prior: Field) -> np.ndarray:
        """Of every weight: the coarse field's, and then the tiles'."""
        coarse = self.coarse.levels(self.scales, self.grade).astype(np.int16)
        levels, (places, bits) = np.append(coarse, self.tile_levels(prior)), self.spikes
        levels[places] = coded_levels(levels[places]) + LEVELS_PER_BIT * bits
        return np.minimum(levels, _MOST_LEVEL, out=levels)
