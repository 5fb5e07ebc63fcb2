"""What a level takes from the reference: features for its state, and a part of each mean."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesinr.codecs.photo import context_kernels as at_sites
from bayesinr.codecs.photo.arithmetic import SQUASHED, UNIT, snap_to_grid, squash
from bayesinr.codecs.photo.layout import BEND_X, LOW, PASSES, REFERENCE_FEATURES
from bayesinr.entropy.symbols import CERTAIN, TABLES
from bayesinr.kernels.lanes import LANES, padded
from bayesinr.runtime.threads import Threads

if TYPE_CHECKING:
    from bayesinr.codecs.photo.level import Level

_TRUSTS = (TABLES.yes / CERTAIN).repeat(8)  # By an activation, plus 2048.


class Trusted(NamedTuple):
    """Of a run, with a row a site."""

    trusts: np.ndarray  # Each colour's, from 0 to 1.
    misses: np.ndarray  # Of the taps' prediction of the reference itself, times `UNIT`.
    luma: np.ndarray  # The reference's.

    @classmethod
    def blank(cls, sites: int) -> "Trusted":
        return cls(np.empty((sites, 3)), np.empty((sites, 3)), np.empty((sites, 1)))

    def rows(self, part: slice) -> "Trusted":
        return Trusted(*(column[part] for column in self))

    def luma_change(self, values: np.ndarray) -> np.ndarray:
        """Luma less the trusted part of the reference's, for chroma's mean to follow."""
        change = (values - self.trusts[:, 1:2] * self.luma).astype(np.float32)
        snap_to_grid(change)
        return change


def reference_planes(level: "Level", bands: list[np.ndarray]) -> np.ndarray:
    """Like the level's own, and in its local steps. `bands` are in levels."""
    planes = np.zeros_like(level.planes)
    for number, (view, band) in enumerate(zip(level.bands(planes), bands, strict=True)):
        np.multiply(band, np.float32(1 / level.canvas.step), out=view)
        for colour in range(3) if number != LOW and not level.canvas.map.is_flat else ():
            view[..., colour] /= level.grid_ratios(colour)[: len(band), : band.shape[1]]
    snap_to_grid(planes)
    return planes


def enter(level: "Level", known: np.ndarray, threads: Threads) -> None:
    """Add to the state how the low band has changed, and the reference's detail. Sets its bends."""
    grid, places = level.grid, level.grid.positions()
    changes = level.describe(grid.view(level.planes[LOW] - known[LOW]), known).reshape(-1, 12)
    np.subtract(level.planes[BEND_X:], known[BEND_X:], out=known[BEND_X:])

    def enter_some(part: slice) -> None:
        here, signed = places[part], REFERENCE_FEATURES // 2
        features = np.zeros((len(here), padded(REFERENCE_FEATURES)), np.int16)
        features[:, :12] = changes.take(here, 0)
        features[:, 12:signed] = squash(np.hstack([x.take(here, 0) for x in known[1:BEND_X]]))
        np.abs(features[:, :signed], out=features[:, signed:REFERENCE_FEATURES])
        level.context.refer(level.state, here, extra=features, add_to=level.state, at=here)

    threads.share(enter_some, len(places))


def before_block(level: "Level", known: np.ndarray, number: int, places: np.ndarray) -> None:
    features, band = np.zeros((len(places), LANES), np.int16), known[PASSES[number].band]
    planes = level.planes.reshape(-1, 3), known.reshape(-1, 3), band
    at_sites.compare_taps(*planes, places, level.taps(number), SQUASHED, features)
    refer = level.context.references[number].refer
    refer(level.state, places, extra=features, add_to=level.state, at=places)


def trust(
    level: "Level",
    known: np.ndarray,
    number: int,
    places: np.ndarray,
    head: np.ndarray,
    out: Trusted,
) -> np.ndarray:
    """Fill `out`, and give what the reference adds to the taps' prediction."""
    logits = level.context.references[number].trust(level.state, places)
    out.trusts[:] = _TRUSTS.take(logits[:, [0, 1, 1]] + 2048)
    own = known[PASSES[number].band].take(places, 0)
    at_sites.weigh_taps(known.reshape(-1, 3), places, level.taps(number), head, out.misses)
    np.subtract(own * UNIT, out.misses, out=out.misses)
    out.luma[:] = own[:, :1]
    return out.trusts * out.misses
