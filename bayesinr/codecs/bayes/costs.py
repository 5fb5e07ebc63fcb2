"""What a tile costs under each of a prior's classes.

A weight `x` of variance `v`, both in units of the noise, costs (ln v + x**2 / v) / 2 nats: its best
posterior's KL plus that posterior's expected error.
"""

from functools import cached_property, lru_cache

import numpy as np

from bayesinr.codecs.bayes.field import Field, coded_log_variances, variances
from bayesinr.codecs.bayes.layout import (
    NEIGHBOURS,
    TURNS,
)
from bayesinr.codecs.bayes.side_models import CountModel, NetworkModel, SideModel
from bayesinr.codecs.bayes.tiles import neighbour_turnings, turnings
from bayesinr.kernels.product import product
from bayesinr.runtime.threads import Threads

_LEADING = 88  # Every basis and turn is first judged by this many slots, and the rest's energy.
_SCREENED_AT_ONCE = 48
SHORTLIST = 8


class Profiles:
    """The cost of each of a basis's profiles is `squares @ weights + constants`."""

    def __init__(self, log_variances: np.ndarray) -> None:
        own = variances(coded_log_variances(log_variances))
        self.weights, self.constants = (0.5 / own).swapaxes(1, 2).copy(), np.log(own).sum(2) / 2

    def nats(self, basis: int, values: np.ndarray) -> np.ndarray:
        return product(values * values, self.weights[basis]) + self.constants[basis]


class Chooser:
    """What choosing needs of a prior."""

    def __init__(self, field: Field, orthonormal: bool = False) -> None:
        self.field, self.orthonormal = field, orthonormal
        self.luma, self.chroma = (
            Profiles(field.luma_log_variances),
            Profiles(field.chroma_log_variances),
        )
        self.counts = CountModel(field)
        network = field.hyperprior
        self.model: SideModel = NetworkModel(field, network) if network else self.counts
        area = field.network.tile**2
        self.turnings = np.hstack([turnings(field.network.tile), area + neighbour_turnings()])

    @cached_property
    def analyses(self) -> list[np.ndarray]:
        """By basis: from a turned tile and its neighbours to its weights."""
        matrices = []
        for basis, predictor in zip(self.field.bases, self.field.predictors, strict=True):
            inverse = basis.T
            for _ in range(0 if self.orthonormal else 2):  # Newton's steps undo the rounding.
                inverse = (2 * inverse - product(inverse, product(basis, inverse))).clip(-2, 2)
            matrices.append(np.vstack([inverse, -predictor]))
        return matrices

    @cached_property
    def screens(self) -> list[tuple[np.ndarray, ...]]:
        """By basis: to the leading weights and what gives their whole energy, and on to costs."""
        screens: list[tuple[np.ndarray, ...]] = []
        usual = self.counts.class_nats.min(0)
        for basis, analysis in enumerate(self.analyses):
            weights, predictor = self.luma.weights[basis], self.field.predictors[basis]
            order = np.argsort(weights.mean(1), kind="stable")
            leading, others = (
                order[: min(_LEADING, len(order) - 8)],
                order[min(_LEADING, len(order) - 8) :],
            )
            rest, cross = weights[others].mean(0), product(analysis, -predictor.T)
            cross[: len(weights)] *= 2
            costs = np.vstack([weights[leading] - rest, np.tile(rest, (NEIGHBOURS, 1))])
            fixed = self.luma.constants[basis] + usual[basis] + self.counts.turn_nats[basis]
            screens.append((np.hstack([analysis[:, leading], cross]), costs, rest, fixed))
        return screens

    def shortlist(self, rows: np.ndarray, threads: Threads) -> np.ndarray:
        """(tiles, few): the likeliest of `basis * TURNS + turn`, for luma in units of the noise."""
        _ = self.screens  # Made once, before the threads want it.
        parts = np.split(rows, range(_SCREENED_AT_ONCE, len(rows), _SCREENED_AT_ONCE))
        return np.concatenate(threads.map(self._screened, parts))

    def _screened(self, rows: np.ndarray) -> np.ndarray:
        turned = rows.take(self.turnings, 1)
        energy = np.square(rows[:, :-NEIGHBOURS]).sum(1)[:, None, None]
        nats = np.empty((len(rows), len(self.screens), TURNS), np.float32)
        for basis, (matrix, costs, rest, fixed) in enumerate(self.screens):
            values = product(turned, matrix)
            cross = values[..., -NEIGHBOURS:] * turned[..., -NEIGHBOURS:]
            values *= values
            values[..., -NEIGHBOURS:] = cross
            nats[:, basis] = (product(values, costs) + energy * rest + fixed).min(2)
        return np.argsort(nats.reshape(len(rows), -1), 1)[:, :SHORTLIST]

    def turned(self, rows: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """`rows` is (tiles, planes, pixels and neighbours)."""
        out = np.empty_like(rows)
        for turn, places in enumerate(self.turnings):
            own = np.flatnonzero(turns == turn)
            out[own] = rows[own].take(places, 2)
        return out


@lru_cache(maxsize=2)
def chooser_of(field: Field) -> Chooser:
    return Chooser(field)
