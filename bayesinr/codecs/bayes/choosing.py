"""Choosing the side information: for each tile, the class under which it costs least."""

from collections.abc import Iterator

import numpy as np

from bayesinr.codecs.bayes.coarse import LEVELS_PER_SCALE, Coarse, cosines
from bayesinr.codecs.bayes.costs import Chooser
from bayesinr.codecs.bayes.field import by_basis, coded_levels, variances
from bayesinr.codecs.bayes.layout import (
    BOOSTS,
    COARSE_DEPTHS,
    NEIGHBOURS,
    NO_TILT,
    SCALES,
    SLOPES,
    TURNS,
    noise_of,
)
from bayesinr.codecs.bayes.side import LEAST_SPIKE_BITS, MOST_SPIKE_BITS, Side
from bayesinr.codecs.bayes.tiles import cut, lap, neighbour_turnings, neighbours, tilted
from bayesinr.entropy.adaptive import nearness
from bayesinr.kernels.product import product
from bayesinr.kernels.threads import Threads

_SCREENED_AT_ONCE = 48
_ROUNDS = 3  # Of choosing each tile, given its neighbours' last choices.
_ROUGHEST = 8.0  # The finest detail that the classes cover, in the noise's deviations.
_FARTHEST_SQUARE = 22.0  # In a weight's own variances. Past this a spike is the cheaper.


class Tiled:
    """Pictures of one size as tiles, each picture in units of its own. A file has just one."""

    def __init__(self, chooser: Chooser, planes: np.ndarray, threads: Threads) -> None:
        """`planes` is (pictures, planes, rows, columns)."""
        self.chooser, self.field, self.threads = chooser, chooser.field, threads
        tile, (pictures, count, *size) = self.field.network.tile, planes.shape
        planes = np.pad(planes, [(0, 0), (0, 0), *((0, -n % tile) for n in size)], "symmetric")
        self.grid = pictures, planes.shape[2] // tile, planes.shape[3] // tile
        self.coarse, area = Coarse(self.grid[1:], tile, count), tile * tile
        lap(planes.reshape(-1, *planes.shape[2:]), np.linalg.pinv(self.field.lap), tile)
        # Each tile's pixels less their mean, and then its neighbours.
        self.rows = np.empty((np.prod(self.grid), count, area + NEIGHBOURS), np.float32)
        self.means = np.empty((pictures, count, *self.grid[1:]))
        for picture, means, rows in zip(
            planes, self.means, np.split(self.rows, pictures), strict=True
        ):
            rows[..., :area] = cut(picture, tile)
            own = rows[..., :area].mean(2, dtype=float)
            means[:] = own.T.reshape(means.shape)
            rows[..., :area] -= own[..., None].astype(np.float32)
            rows[..., area:] = neighbours(means)
        squares = self.rows[..., :area].reshape(-1, count, tile, tile)
        finest = squares[..., ::2, ::2] + squares[..., 1::2, 1::2]
        finest -= squares[..., ::2, 1::2] + squares[..., 1::2, ::2]
        self.roughness = np.sqrt(np.square(finest).mean((2, 3)).max(1)) / 2
        self.bases, self.turns = np.zeros((2, len(self.rows)), int)
        self.values = np.zeros((len(self.rows), count, area), np.float32)

    def cosine_values(self) -> Iterator[np.ndarray]:
        """All the picture's coefficients under plain cosines, in parts."""
        tile = self.field.network.tile
        matrix = np.kron(cosines(tile), cosines(tile)).T.astype(np.float32, order="C")
        for rows in np.split(self.rows, range(1024, len(self.rows), 1024)):
            yield product(rows[..., :-NEIGHBOURS], matrix)[..., 1:]
        yield self.coarse_values(1.0)

    def _scales(self, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """Each tile's boost, and the factor that brings it to the classes' units."""
        excess = np.maximum(self.roughness / (noise * _ROUGHEST), 1)
        boosts = np.ceil(np.log2(excess)).clip(max=BOOSTS - 1).astype(int)
        return boosts, (1 / (noise * 2.0**boosts)).astype(np.float32)

    def _near(self, symbols: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return nearness(symbols.reshape(self.grid), weights).ravel()

    def orient(self, noise: float) -> None:
        """Choose each tile's basis and turn, which suit any noise that is near this one."""
        chooser, (_, scales), count = self.chooser, self._scales(noise), len(self.rows)
        luma, profiles = self.rows[:, :1] * scales[:, None, None], self.field.network.profiles
        parts = np.split(luma[:, 0], range(_SCREENED_AT_ONCE, count, _SCREENED_AT_ONCE))
        _ = chooser.screens  # Made once, before the threads want it.
        bases, turns = np.divmod(np.concatenate(self.threads.map(chooser.shortlist, parts)), TURNS)
        nats = np.empty((bases.size, profiles), np.float32)

        def judge(group: tuple[int, np.ndarray]) -> None:
            basis, places = group
            turned = chooser.turned(luma[places // bases.shape[1]], turns.ravel()[places])
            nats[places] = chooser.luma.nats(basis, product(turned[:, 0], chooser.analyses[basis]))

        self.threads.map(judge, by_basis(bases.ravel()))
        fixed = nats.reshape(*bases.shape, -1) + chooser.turn_nats[bases, turns]
        naming, tiles = chooser.class_nats.min(0)[bases], np.arange(count)
        for _ in range(_ROUNDS):
            best, profile = np.divmod((fixed + naming).reshape(count, -1).argmin(1), profiles)
            self.bases, self.turns = bases[tiles, best], turns[tiles, best]
            near = self._near(self.bases * profiles + profile, self.field.activities)
            naming = chooser.class_nats[near[:, None], bases]
        self.threads.map(self._analyse, by_basis(self.bases))

    def _analyse(self, group: tuple[int, np.ndarray]) -> None:
        basis, tiles = group
        turned = self.chooser.turned(self.rows[tiles], self.turns[tiles])
        self.values[tiles] = product(turned, self.chooser.analyses[basis])

    def _tilt_options(self, noise: float) -> np.ndarray:
        """(options, 2, tiles): none, the slopes that fit each tile, and those around it."""
        none = np.full((1, 2, len(self.rows)), NO_TILT)
        if self.coarse.planes == 1:
            return none
        own = np.einsum("tps,ts->pt", self.values, self.values[:, 0]) / noise**2
        own[0] += 1
        votes = np.pad((own / np.sqrt(own[0])).reshape(3, *self.grid), [(0, 0)] * 2 + [(1, 0)] * 2)
        pooled = (votes[..., 1:, 1:] / 2 + votes[..., :-1, 1:] + votes[..., 1:, :-1]).reshape(3, -1)
        borders = np.convolve(SLOPES, [0.5, 0.5], "valid")
        return np.vstack([none, [np.searchsorted(borders, x[1:] / x[0]) for x in (own, pooled)]])

    def classify(self, noise: float) -> list[np.ndarray]:
        """Each tile's class, turn, boost, chromas and tilts, given its basis and turn."""
        chooser, network, count = self.chooser, self.field.network, len(self.rows)
        (boosts, scales), options = self._scales(noise), self._tilt_options(noise)
        luma = np.empty((len(options), count, network.profiles), np.float32)
        chroma = np.zeros((len(options), count, 2, network.chroma_profiles), np.float32)

        def judge(group: tuple[int, np.ndarray]) -> None:
            basis, tiles = group
            scaled = self.values[tiles] * scales[tiles, None, None]
            for number, tilts in enumerate(options):
                values = tilted(scaled, tilts[:, tiles]) if number else scaled
                luma[number, tiles] = chooser.luma.nats(basis, values[:, 0])
                if self.coarse.planes > 1:
                    chroma[number, tiles] = chooser.chroma.nats(basis, values[:, 1:])

        self.threads.map(judge, by_basis(self.bases))
        luma += chooser.turn_nats[self.bases, self.turns]
        nats, tiles, same = chooser.nats, np.arange(count), np.arange(256)
        chosen = np.vstack([luma[0].argmin(1), chroma[0].argmin(2).T, options[-1]])
        chosen[0] += self.bases * network.profiles
        for _ in range(_ROUNDS):
            near = [*map(self._near, chosen, [self.field.activities, *[same] * 4])]
            own = luma + chooser.class_nats[near[0], self.bases]
            classes = self.bases * network.profiles + own.argmin(2)
            busy = self.field.activities[classes] // 2
            u = chroma[:, :, 0] + nats["counts.u"][busy, near[1]]
            v = chroma[:, :, 1] + nats["counts.v"][u.argmin(2), near[2]]
            total = own.min(2) + u.min(2) + v.min(2)
            total += nats["counts.tilt_u"][busy, near[3], options[:, 0]]
            total += nats["counts.tilt_v"][options[:, 0], near[4], options[:, 1]]
            each = np.array([classes, u.argmin(2), v.argmin(2), options[:, 0], options[:, 1]])
            chosen = np.ascontiguousarray(each[:, total.argmin(0), tiles])
        return [chosen[0], self.turns, boosts, chosen[1:3], chosen[3:]]

    def sides(self, grades: list[int], noise: float) -> list[Side]:
        """Each picture's, with no spikes. `noise` is in the pictures' units."""
        arrays = [x.reshape(*x.shape[:-1], *self.grid) for x in self.classify(noise)]
        return [
            Side(
                grade,
                self.coarse,
                self._coarse_scales(means / noise, grade),
                *(x[..., number, :, :].copy() for x in arrays),
            )
            for number, (grade, means) in enumerate(zip(grades, self.means, strict=True))
        ]

    def _coarse_scales(self, means: np.ndarray, grade: int) -> list[np.ndarray]:
        chosen, parts = [], self.coarse.split(self.coarse.analyse(means))
        for number, depth in enumerate(self.coarse.depths):
            levels = depth.first_levels(grade)[:, None] + LEVELS_PER_SCALE * np.arange(SCALES)
            own, block = variances(coded_levels(levels)), depth.block_of_weight
            naming = self.chooser.nats["counts.scale"][2 * min(number, COARSE_DEPTHS - 1) :, 0]
            nats = np.zeros((self.coarse.planes, np.prod(depth.blocks), SCALES))
            for plane, values in enumerate(parts[number]):
                np.add.at(nats[plane], block, (np.log(own) + values[:, None] ** 2 / own) / 2)
                nats[plane] += naming[min(plane, 1)]
            chosen.append(nats.argmin(2))
        return chosen

    def side(self, grade: int) -> Side:
        """Of the one picture, which is in levels."""
        noise = noise_of(grade)
        (side,) = self.sides([grade], noise)
        values = np.append(self.coarse_values(noise).astype(np.float32), self.fine_values(side))
        squares = np.square(values, out=values)
        squares /= variances(coded_levels(side.levels(self.field)))
        places = np.flatnonzero(squares > _FARTHEST_SQUARE)
        bits = np.rint(np.log2(squares[places]) / 2).clip(LEAST_SPIKE_BITS, MOST_SPIKE_BITS)
        side.spikes = np.array([places, bits], np.int64)
        return side

    def coarse_values(self, noise: float) -> np.ndarray:
        return self.coarse.analyse(self.means[0]) / noise

    def fine_values(self, side: Side, means: np.ndarray | None = None) -> np.ndarray:
        """In the noise's deviations, as are `means`: the decoder's, which it predicts from."""
        noise = noise_of(side.grade)
        values = self.values / np.float32(noise)
        if means is not None:
            misses = neighbours(self.means[0] / noise - means)
            misses = np.take_along_axis(misses, neighbour_turnings()[self.turns, None], 2)
            for basis, tiles in by_basis(self.bases):
                values[tiles] += product(misses[tiles], self.field.predictors[basis])
        return tilted(values, side.tilts.reshape(2, -1))
