"""Choosing the side information: for each tile, the class under which it costs least."""

from collections.abc import Iterator

import numpy as np

from bayesinr.codecs.bayes.coarse import LOG_VARIANCE_PER_SCALE, Coarse, cosines
from bayesinr.codecs.bayes.costs import Chooser
from bayesinr.codecs.bayes.field import by_basis, coded_log_variances, variances
from bayesinr.codecs.bayes.layout import (
    BASIS,
    BOOSTS,
    COARSE_DEPTHS,
    NEIGHBOURS,
    NO_TILT,
    PROFILE,
    SCALES,
    SLOPES,
    SYMBOLS,
    TILT_U,
    TURN,
    TURNS,
    noise_of,
)
from bayesinr.codecs.bayes.side import LEAST_SPIKE_BITS, MOST_SPIKE_BITS, Side
from bayesinr.codecs.bayes.side_models import Choices
from bayesinr.codecs.bayes.tiles import cut, lap, neighbour_turnings, neighbours, tilted
from bayesinr.kernels.product import product
from bayesinr.runtime.threads import Threads

ROUNDS = 3  # Of choosing each tile, given its neighbours' last choices.
_ROUGHEST = 8.0  # The finest detail that the classes cover, in the noise's deviations.
_FARTHEST_SQUARE = 22.0  # In a weight's own variances. Past this a spike is the cheaper.


class Tiled:
    """Pictures of one size as tiles, each picture in units of its own. A file has just one."""

    def __init__(
        self, chooser: Chooser, planes: np.ndarray, threads: Threads, rounds: int = ROUNDS
    ) -> None:
        """`planes` is (pictures, planes, rows, columns)."""
        self.chooser, self.field = chooser, chooser.field
        self.threads, self.rounds = threads, rounds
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

    def _choices(self, symbols: np.ndarray, noise_indices: list[int]) -> Choices:
        return Choices(symbols.reshape(SYMBOLS, *self.grid), np.array(noise_indices))

    def orient(self, noise_indices: list[int], noise: float) -> None:
        """Choose each tile's basis and turn, which suit any noise that is near this one.

        `noise_indices` is each picture's, and `noise` is in the pictures' units.
        """
        chooser, (_, scales), count = self.chooser, self._scales(noise), len(self.rows)
        luma, profiles = self.rows[:, :1] * scales[:, None, None], self.field.network.profiles
        bases, turns = np.divmod(chooser.shortlist(luma[:, 0], self.threads), TURNS)
        nats = np.empty((bases.size, profiles), np.float32)

        def judge(group: tuple[int, np.ndarray]) -> None:
            basis, places = group
            turned = chooser.turned(luma[places // bases.shape[1]], turns.ravel()[places])
            nats[places] = chooser.luma.nats(basis, product(turned[:, 0], chooser.analyses[basis]))

        self.threads.map(judge, by_basis(bases.ravel()))
        fits, tiles = nats.reshape(*bases.shape, -1), np.arange(count)
        naming = chooser.counts.class_nats.min(0)[bases] + chooser.counts.turn_nats[bases, turns]
        symbols = np.zeros((SYMBOLS, count), np.int64)
        for number in range(self.rounds):
            if number:
                naming = chooser.model.luma_nats(
                    self._choices(symbols, noise_indices), bases, turns
                )
            best, symbols[PROFILE] = np.divmod(
                (fits + naming).reshape(count, -1).argmin(1), profiles
            )
            symbols[BASIS], symbols[TURN] = bases[tiles, best], turns[tiles, best]
        self.take_orientation(symbols[BASIS], symbols[TURN])

    def take_orientation(self, bases: np.ndarray, turns: np.ndarray) -> None:
        self.bases, self.turns = bases, turns
        self.threads.map(self._analyse, by_basis(bases))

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

    def classify(self, noise_indices: list[int], noise: float) -> Choices:
        """All of each tile's symbols, given its basis and turn."""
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
        given = self.bases, self.turns, luma[0].argmin(1), boosts, *chroma[0].argmin(2).T
        symbols, tiles = np.vstack([*given, options[-1]]), np.arange(count)
        for _ in range(self.rounds):
            last, each = self._choices(symbols, noise_indices), np.stack([symbols] * len(options))
            own = (
                luma + chooser.model.luma_nats(last, self.bases[:, None], self.turns[:, None])[:, 0]
            )
            each[:, PROFILE], each[:, TILT_U:], total = own.argmin(2), options, own.min(2)
            for number in range(len(options)) if self.coarse.planes > 1 else ():
                total[number] += chooser.model.choose_chroma(last, each[number], chroma[number])
            symbols = np.ascontiguousarray(each[total.argmin(0), :, tiles].T)
        return self._choices(symbols, noise_indices)

    def sides(self, noise_indices: list[int], noise: float) -> list[Side]:
        """Each picture's, with no spikes. `noise` is in the pictures' units."""
        symbols, sides = self.classify(noise_indices, noise).symbols, []
        for number, (noise_index, means) in enumerate(zip(noise_indices, self.means, strict=True)):
            side = Side.blank(noise_index, self.grid[1:], self.coarse)
            side.scales = self._coarse_scales(means / noise, noise_index)
            side.take(symbols[:, number].copy(), self.field)
            sides.append(side)
        return sides

    def _coarse_scales(self, means: np.ndarray, noise_index: int) -> list[np.ndarray]:
        chosen, parts = [], self.coarse.split(self.coarse.analyse(means))
        for number, depth in enumerate(self.coarse.depths):
            log_variances = depth.first_log_variances(noise_index)[
                :, None
            ] + LOG_VARIANCE_PER_SCALE * np.arange(SCALES)
            own, block = variances(coded_log_variances(log_variances)), depth.block_of_weight
            naming = self.chooser.counts.nats["counts.scale"][
                2 * min(number, COARSE_DEPTHS - 1) :, 0
            ]
            nats = np.zeros((self.coarse.planes, np.prod(depth.blocks), SCALES))
            for plane, values in enumerate(parts[number]):
                np.add.at(nats[plane], block, (np.log(own) + values[:, None] ** 2 / own) / 2)
                nats[plane] += naming[min(plane, 1)]
            chosen.append(nats.argmin(2))
        return chosen

    def side(self, noise_index: int) -> Side:
        """Of the one picture, which is in levels."""
        noise = noise_of(noise_index)
        (side,) = self.sides([noise_index], noise)
        values = np.append(self.coarse_values(noise).astype(np.float32), self.fine_values(side))
        squares = np.square(values, out=values)
        squares /= variances(coded_log_variances(side.log_variances(self.field)))
        places = np.flatnonzero(squares > _FARTHEST_SQUARE)
        bits = np.rint(np.log2(squares[places]) / 2).clip(LEAST_SPIKE_BITS, MOST_SPIKE_BITS)
        side.spikes = np.array([places, bits], np.int64)
        return side

    def coarse_values(self, noise: float) -> np.ndarray:
        return self.coarse.analyse(self.means[0]) / noise

    def fine_values(self, side: Side, means: np.ndarray | None = None) -> np.ndarray:
        """In the noise's deviations, as are `means`: the decoder's, which it predicts from."""
        noise = noise_of(side.noise_index)
        values = self.values / np.float32(noise)
        if means is not None:
            misses = neighbours(self.means[0] / noise - means)
            misses = np.take_along_axis(misses, neighbour_turnings()[self.turns, None], 2)
            for basis, tiles in by_basis(self.bases):
                values[tiles] += product(misses[tiles], self.field.predictors[basis])
        return tilted(values, side.tilts.reshape(2, -1))
