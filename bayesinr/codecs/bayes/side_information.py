"""A `bayes` file's side information: all that chooses the prior of the field's weights.

None of it is a part of the picture itself. The *field* is a weighted sum of basis functions in
square tiles, whose means are coded apart as the *coarse field*. A weight's prior is given by its
*log variance*, the KL that it expects in sixteenths of a bit. The side information sets those with:

- a *scale* for each block of the coarse field;
- for each tile, a *class* (a basis, and a *profile* of variances for luma), a *turn* (a rotation or
  reflection), a *boost* (more bits for every weight), a profile for each chroma, and two *tilts* of
  the colour axes;
- a list of *spikes*, which are single weights too large for their tile's prior, and get more bits.

The same code writes it and reads it, as the range coder that it is given does.

The coarse field is a pyramid, whose levels are its *depths*. The *noise index* names the file's
quality. A class's *activity* says how busy its tiles are. A prior codes the tiles' symbols either
by a small network, its *hyperprior*, or by tables of counts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.coarse_field import CoarseField
from bayesinr.codecs.bayes.field_prior import FieldPrior
from bayesinr.codecs.bayes.hyperprior import code_tiles
from bayesinr.codecs.bayes.layout import (
    BASIS,
    BOOST,
    BOOSTS,
    LUMA_SYMBOLS,
    NO_TILT,
    PROFILE,
    SCALES,
    TILT_U,
    TILTS,
    TURN,
    TURNS,
    U,
    scale_context,
)
from bayesinr.codecs.bayes.variances import LOG_VARIANCE_PER_BIT, coded_log_variances
from bayesinr.entropy.adaptive import code_grid, code_numbers
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import damaged

# The format's range for the bits that a spike adds to its weight.
LEAST_SPIKE_BITS = 2
MOST_SPIKE_BITS = 32
_MOST_SPIKES_PER_BYTE = 4  # A spike takes at least two bits of the payload.
# The gaps between spikes are written in an exp-Golomb code, whose order has a field of this width.
_GOLOMB_ORDER_BITS = 5
_LARGEST_GOLOMB_ORDER = 24
_LARGEST_QUOTIENT_BITS = 25  # The order is raised until no gap's high part has more bits than this.
_LARGEST_LOG_VARIANCE = 40 * LOG_VARIANCE_PER_BIT  # So that a variance stays well within a float32.


class SymbolGrid(NamedTuple):
    """A grid of one kind of symbol, with what selects each symbol's row in a table of counts."""

    table: str  # The name of the table in the prior.
    contexts: np.ndarray  # Its first index for each symbol. It broadcasts to the grid's shape.
    # For each value of the symbol, what it counts for as a neighbour. The mean of that for the
    # symbols above and to the left is the table's second index.
    neighbour_weights: np.ndarray
    symbols: np.ndarray  # (rows, columns)


@dataclass
class SideInformation:
    """The side information of one picture. `rows` and `columns` count tiles."""

    noise_index: int
    coarse: CoarseField
    scales: list[np.ndarray]  # (planes, blocks) for each depth of the coarse field.
    classes: np.ndarray  # (rows, columns): `basis * profiles + profile`.
    turns: np.ndarray  # (rows, columns)
    boosts: np.ndarray  # (rows, columns)
    chroma_profiles: np.ndarray  # (2, rows, columns)
    tilts: np.ndarray  # (2, rows, columns)
    spike_places: np.ndarray  # Each spike's index in `log_variances`, in rising order.
    spike_bits: np.ndarray  # The bits that each spike adds to its weight.

    @classmethod
    def blank(
        cls, noise_index: int, grid: tuple[int, int], coarse: CoarseField
    ) -> "SideInformation":
        """Return side information to fill in, with no tilts, no spikes, and zeros elsewhere."""
        return cls(
            noise_index=noise_index,
            coarse=coarse,
            scales=[
                np.zeros((coarse.planes, np.prod(depth.blocks)), np.int64)
                for depth in coarse.depths
            ],
            classes=np.zeros(grid, np.int64),
            turns=np.zeros(grid, np.int64),
            boosts=np.zeros(grid, np.int64),
            chroma_profiles=np.zeros((2, *grid), np.int64),
            tilts=np.full((2, *grid), NO_TILT, np.int64),
            spike_places=np.zeros(0, np.int64),
            spike_bits=np.zeros(0, np.int64),
        )

    @property
    def has_colour(self) -> bool:
        """Return whether the picture has chroma planes."""
        return self.coarse.planes > 1

    def symbols(self, prior: FieldPrior) -> np.ndarray:
        """Return a copy of the tiles' symbols as (8, rows, columns), in the hyperprior's order."""
        bases, profiles = np.divmod(self.classes, prior.network.profiles)
        return np.stack(
            [bases, self.turns, profiles, self.boosts, *self.chroma_profiles, *self.tilts]
        )

    def set_symbols(self, symbols: np.ndarray, prior: FieldPrior) -> None:
        """Set the tiles' symbols from an array like `symbols()`. A grey one may have only four."""
        self.classes = symbols[BASIS] * prior.network.profiles + symbols[PROFILE]
        self.turns = symbols[TURN]
        self.boosts = symbols[BOOST]
        if len(symbols) > LUMA_SYMBOLS:
            self.chroma_profiles = symbols[U:TILT_U]
            self.tilts = symbols[TILT_U:]

    def scale_grids(self) -> Iterator[SymbolGrid]:
        """Yield each depth's grid of scales, which is (planes, blocks)."""
        for depth, scales in enumerate(self.scales):
            contexts = np.array([[scale_context(depth, plane)] for plane in range(len(scales))])
            yield SymbolGrid("counts.scale", contexts, np.zeros(SCALES, int), scales)

    def tile_grids(self, prior: FieldPrior) -> Iterator[SymbolGrid]:
        """Yield the grids of the tiles' symbols, in the order that tables of counts code them.

        A grid's contexts come from the grids before it, so a reader must fill each in before it
        asks for the next.
        """
        no_context = np.zeros((), int)
        yield SymbolGrid("counts.class", no_context, prior.activities, self.classes)
        yield SymbolGrid("counts.turn", self.classes, np.zeros(TURNS, int), self.turns)
        yield SymbolGrid("counts.boost", no_context, np.arange(BOOSTS), self.boosts)
        if self.has_colour:
            halved_activities = prior.activities[self.classes] // 2
            profile_weights = np.arange(prior.network.chroma_profiles)
            u_profiles, v_profiles = self.chroma_profiles
            yield SymbolGrid("counts.u", halved_activities, profile_weights, u_profiles)
            yield SymbolGrid("counts.v", u_profiles, profile_weights, v_profiles)
            u_tilts, v_tilts = self.tilts
            yield SymbolGrid("counts.tilt_u", halved_activities, np.arange(TILTS), u_tilts)
            yield SymbolGrid("counts.tilt_v", u_tilts, np.arange(TILTS), v_tilts)

    def code(self, coder: RangeCoder, prior: FieldPrior) -> None:
        """Write all but the noise index, or read it into a `blank` one if the coder is reading."""
        _code_grids(coder, prior, self.scale_grids())
        if prior.hyperprior:
            symbols = self.symbols(prior)
            if not self.has_colour:
                symbols = symbols[:LUMA_SYMBOLS]
            code_tiles(coder, prior.hyperprior, prior.activities, self.noise_index, symbols)
            self.set_symbols(symbols, prior)
        else:
            _code_grids(coder, prior, self.tile_grids(prior))
        self._code_spikes(coder, weight_count=self.coarse.size * (1 + prior.network.tile**2))

    def _code_spikes(self, coder: RangeCoder, weight_count: int) -> None:
        """Write or read the spikes: their count, the gaps between them, and then their bits.

        Raises the error of a damaged file if they do not fit a field of `weight_count` weights.
        """
        count = coder.number(len(self.spike_places), 0)
        most_spikes = weight_count
        if coder.reading:
            most_spikes = min(most_spikes, _MOST_SPIKES_PER_BYTE * len(coder.data))
        if count > most_spikes:
            raise damaged("it has more spikes than it can hold")
        if not count:
            return

        if coder.reading:
            gaps = np.zeros(count, np.int64)
            extra_bits = np.zeros(count, np.int64)
        else:
            gaps = np.diff(self.spike_places, prepend=-1) - 1
            extra_bits = self.spike_bits - LEAST_SPIKE_BITS
        order = coder.bits(_golomb_order(gaps), _GOLOMB_ORDER_BITS)
        code_numbers(coder, gaps, order)
        code_numbers(coder, extra_bits, 0)

        end = gaps.sum(dtype=float) + count  # In floats, so that a damaged file cannot wrap it.
        if end > weight_count or extra_bits.max() + LEAST_SPIKE_BITS > MOST_SPIKE_BITS:
            raise damaged("a spike in it is out of range")
        self.spike_places = np.cumsum(gaps + 1) - 1
        self.spike_bits = extra_bits + LEAST_SPIKE_BITS

    def _tile_log_variances(self, prior: FieldPrior) -> np.ndarray:
        """Return the tiles' log variances before any spike, as (tiles, planes, pixels a tile)."""
        bases, profiles = np.divmod(self.classes.ravel(), prior.network.profiles)
        log_variances = np.empty((len(bases), self.coarse.planes, prior.network.tile**2), np.int16)
        log_variances[:, 0] = prior.luma_log_variances[bases, profiles]
        for plane in range(1, self.coarse.planes):
            chroma_profiles = self.chroma_profiles[plane - 1].ravel()
            log_variances[:, plane] = prior.chroma_log_variances[bases, chroma_profiles]

        # A tile's first weight stands for its mean, which is coded apart, so no boost raises it.
        boosts = self.boosts.reshape(-1, 1, 1)
        boosted = np.flatnonzero(boosts)
        log_variances[boosted, :, 1:] = _raised(log_variances[boosted, :, 1:], boosts[boosted])
        return log_variances

    def log_variances(self, prior: FieldPrior) -> np.ndarray:
        """Return every weight's log variance in flat int16: the coarse field's, then the tiles'.

        A weight that is too small to be coded keeps its log variance, which may be negative.
        """
        coarse = self.coarse.log_variances(self.scales, self.noise_index).astype(np.int16)
        log_variances = np.append(coarse, self._tile_log_variances(prior))
        spikes = self.spike_places
        log_variances[spikes] = _raised(log_variances[spikes], self.spike_bits)
        return np.minimum(log_variances, _LARGEST_LOG_VARIANCE, out=log_variances)


def _code_grids(coder: RangeCoder, prior: FieldPrior, grids: Iterator[SymbolGrid]) -> None:
    """Write each grid under its table of counts, or read into it if the coder is reading."""
    for grid in grids:
        counts = prior.counts[grid.table]
        code_grid(coder, counts, grid.contexts, grid.neighbour_weights, grid.symbols)


def _golomb_order(gaps: np.ndarray) -> int:
    """Return an order of exp-Golomb code that suits the median gap, and can hold the largest."""
    typical_gap = max(int(np.median(gaps)), int(gaps.max()) >> _LARGEST_QUOTIENT_BITS)
    return min(typical_gap.bit_length(), _LARGEST_GOLOMB_ORDER)


def _raised(log_variances: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Return log variances that expect `bits` more. One that was not coded is raised from 0."""
    return coded_log_variances(log_variances) + LOG_VARIANCE_PER_BIT * bits
