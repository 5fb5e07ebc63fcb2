"""The side information: all that chooses the field's prior, and nothing that draws the picture."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.coarse import Coarse
from bayesinr.codecs.bayes.field import Field, coded_log_variances
from bayesinr.codecs.bayes.hyperprior import code_tiles
from bayesinr.codecs.bayes.layout import (
    BASIS,
    BOOST,
    BOOSTS,
    COARSE_DEPTHS,
    LOG_VARIANCE_PER_BIT,
    NO_TILT,
    PROFILE,
    SCALES,
    SLOPES,
    SYMBOLS,
    TILT_U,
    TURN,
    TURNS,
    U,
)
from bayesinr.entropy.adaptive import code_grid, code_numbers
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import damaged

LEAST_SPIKE_BITS, MOST_SPIKE_BITS = 2, 32
_ORDER_BITS = 5
_MOST_LOG_VARIANCE = 40 * LOG_VARIANCE_PER_BIT


class Grid(NamedTuple):
    """The arguments of `code_grid`."""

    table: str
    given: np.ndarray
    weights: np.ndarray
    symbols: np.ndarray


@dataclass
class Side:
    """Each array ends in (rows, columns) of tiles."""

    noise_index: int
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
    def blank(cls, noise_index: int, grid: tuple[int, int], coarse: Coarse) -> "Side":
        scales = [np.zeros((coarse.planes, np.prod(x.blocks)), np.int64) for x in coarse.depths]
        arrays = np.zeros((7, *grid), np.int64)
        arrays[5:] = NO_TILT
        return cls(
            noise_index, coarse, scales, arrays[0], arrays[1], arrays[2], arrays[3:5], arrays[5:]
        )

    def symbols(self, prior: Field) -> np.ndarray:
        """(8, rows, columns), as a hyperprior has them."""
        bases, profiles = np.divmod(self.classes, prior.network.profiles)
        return np.stack([bases, self.turns, profiles, self.boosts, *self.chromas, *self.tilts])

    def take(self, symbols: np.ndarray, prior: Field) -> None:
        """Undo `symbols`. A grey picture may lack those of chroma."""
        self.classes = symbols[BASIS] * prior.network.profiles + symbols[PROFILE]
        self.turns, self.boosts = symbols[TURN], symbols[BOOST]
        if len(symbols) > U:
            self.chromas, self.tilts = symbols[U:TILT_U], symbols[TILT_U:]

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
            if prior.hyperprior and table != "counts.scale":
                symbols = self.symbols(prior)[: SYMBOLS if self.coarse.planes > 1 else U]
                code_tiles(coder, prior.hyperprior, prior.activities, self.noise_index, symbols)
                self.take(symbols, prior)
                break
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

    def tile_log_variances(self, prior: Field) -> np.ndarray:
        """(tiles, planes, slots), without the spikes. A weight that is not coded keeps its own."""
        bases, profiles = np.divmod(self.classes.ravel(), prior.network.profiles)
        log_variances = np.empty((len(bases), self.coarse.planes, prior.network.tile**2), np.int16)
        log_variances[:, 0] = prior.luma_log_variances[bases, profiles]
        for plane in range(1, self.coarse.planes):
            log_variances[:, plane] = prior.chroma_log_variances[
                bases, self.chromas[plane - 1].ravel()
            ]
        boosts = LOG_VARIANCE_PER_BIT * self.boosts.reshape(-1, 1, 1)
        raised = np.flatnonzero(boosts)
        log_variances[raised, :, 1:] = (
            coded_log_variances(log_variances[raised, :, 1:]) + boosts[raised]
        )
        return log_variances

    def log_variances(self, prior: Field) -> np.ndarray:
        """Of every weight: the coarse field's, and then the tiles'."""
        coarse = self.coarse.log_variances(self.scales, self.noise_index).astype(np.int16)
        log_variances, (places, bits) = (
            np.append(coarse, self.tile_log_variances(prior)),
            self.spikes,
        )
        log_variances[places] = (
            coded_log_variances(log_variances[places]) + LOG_VARIANCE_PER_BIT * bits
        )
        return np.minimum(log_variances, _MOST_LOG_VARIANCE, out=log_variances)
