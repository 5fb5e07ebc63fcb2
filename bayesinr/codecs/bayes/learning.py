"""Fitting the field's prior by online EM: choose the tiles' classes, then move the classes."""

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.bayes.choosing import Tiled
from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.costs import Chooser
from bayesinr.codecs.bayes.field import Field, coded_levels, variances
from bayesinr.codecs.bayes.layout import LEVEL_ZERO, LEVELS_PER_BIT, NEIGHBOURS, noise_of
from bayesinr.codecs.bayes.start import first_field, lap_matrix
from bayesinr.codecs.bayes.tiles import tilted
from bayesinr.entropy.adaptive import ROW_TOTAL, nearness
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Tensors
from bayesinr.training.ranks import Ranks

# How many tiles' worth of evidence holds each thing where it was.
_PROFILE_DAMPING, _TUNED_PROFILE_DAMPING = 4.0, 12.0
_BASIS_DAMPING = 30.0
_TUNED_BASIS_TILES = 300.0
_COUNT_DAMPING = 24.0
_FARTHEST_SQUARE = 25.0  # A weight counts as at most this far out, since a spike would take it.
_LARGEST_TURN = 0.2
_SPLIT_STEPS = 8


def _levels(spreads: np.ndarray) -> np.ndarray:
    levels = np.rint(np.log2(np.maximum(spreads, 1e-9)) * LEVELS_PER_BIT / 2)
    return levels.clip(-LEVEL_ZERO, 255 - LEVEL_ZERO).astype(np.int16)


def _nearest_orthonormal(bases: Tensor) -> Tensor:
    for _ in range(3):
        bases = 1.5 * bases - 0.5 * bases @ bases.mT @ bases
    return bases


class FieldLearner:
    def __init__(
        self, network: BayesNetwork, start: Tensors | None, seed: int, ranks: Ranks
    ) -> None:
        self.network, self.ranks, self.rng, self.steps = (
            network,
            ranks,
            np.random.default_rng(seed),
            0,
        )
        area = network.tile**2
        if start:
            field = Field.of(network, start)
            self.lap, bases, predictors = field.lap, field.bases, field.predictors
            spreads = variances(np.concatenate([field.luma_levels, field.chroma_levels], 1))
            self.first_chances = {k: x / x.sum(2, keepdims=True) for k, x in field.counts.items()}
        else:
            bases, *both = first_field(network, seed)
            self.lap, bases = lap_matrix(network.overlap), np.insert(bases, 0, 0, 1)
            predictors = np.zeros((network.bases, NEIGHBOURS, area))
            spreads = np.insert(np.concatenate(both, 1), 0, 0, 2)
            self.first_chances = {k: np.full(x, 1 / x[2]) for k, x in network.tables.items()}
        self.is_fresh = not start
        self.bases, self.predictors, self.spreads = (
            torch.tensor(x, dtype=torch.float32, device=ranks.device)
            for x in (bases, predictors, spreads)
        )
        self.bases = _nearest_orthonormal(self.bases)
        # What has been seen, fading: by profile, by pair of slots, by predictor, and by symbol.
        self.usage = torch.zeros_like(self.spreads[..., 0])
        self.pair_curvature = torch.zeros_like(self.bases)
        self.near_curvature = self.bases.new_zeros(network.bases, area, NEIGHBOURS, NEIGHBOURS)
        self.tallies = {name: np.zeros(shape) for name, shape in network.tables.items()}
        if start:
            usual = self.spreads[:, : network.profiles].clamp(min=1).log().mean(1).exp()
            ratio = usual[:, :, None] / usual[:, None]
            self.pair_curvature += _TUNED_BASIS_TILES * (ratio + ratio.mT - 1.8)
            self.near_curvature += _TUNED_BASIS_TILES * torch.eye(NEIGHBOURS).to(usual) / 4

    def _counts(self) -> Tensors:
        counts = {}
        for name, tally in self.tallies.items():
            first = self.first_chances[name]
            if self.is_fresh:  # A row that has seen little leans on all the rows.
                pooled = tally.sum((0, 1)) + 1
                first = 0.9 * pooled / pooled.sum() + 0.1 * first
            seen = tally + first * max(_COUNT_DAMPING, tally.shape[2] / 4) * (
                1 if self.is_fresh else 4
            )
            chances = seen / seen.sum(2, keepdims=True)
            counts[name] = np.rint(chances * ROW_TOTAL).clip(1, 65535).astype(np.uint16)
        return counts

    def field(self) -> Field:
        bases, predictors, spreads = (
            x.cpu().numpy() for x in (self.bases, self.predictors, self.spreads)
        )
        luma, chroma = np.split(_levels(spreads), [self.network.profiles], 1)
        return Field(self.network, self.lap, bases, predictors, luma, chroma, self._counts())

    def tensors(self) -> Tensors:
        field = self.field()
        bases = field.bases[:, 1:]
        return field.counts | {
            "lap": field.lap,
            "bases": np.rint(127 * bases / np.abs(bases).max(2, keepdims=True)).astype(np.int8),
            "predictors": field.predictors[..., 1:].clip(-100, 100).astype(np.float16),
            "luma_levels": (field.luma_levels[..., 1:] + LEVEL_ZERO).astype(np.uint8),
            "chroma_levels": (field.chroma_levels[..., 1:] + LEVEL_ZERO).astype(np.uint8),
        }

    def _summed(self, tensor: Tensor) -> Tensor:
        return self.ranks.mean(tensor) * self.ranks.count

    def learn(self, planes: np.ndarray, grades: list[int], done: float, threads: Threads) -> None:
        """`planes` is (pictures, planes, rows, columns), in levels."""
        field, self.steps = self.field(), self.steps + 1
        # Early choices were made by worse classes, so they are forgotten sooner.
        kept = (
            1 - (4 - 3.5 * done) / (self.steps + 5) if self.is_fresh else 1 - 1 / (self.steps + 50)
        )
        noises = np.array([*map(noise_of, grades)], np.float32)
        tiled = Tiled(
            Chooser(field, orthonormal=True), planes / noises[:, None, None, None], threads
        )
        tiled.orient(1.0)
        sides = tiled.sides(grades, 1.0)
        seen = {name: np.zeros_like(tally) for name, tally in self.tallies.items()}
        for side in sides:
            for table, given, weights, symbols in side.grids(field):
                np.add.at(seen[table], (given, nearness(symbols, weights), symbols), 1)
        for name, tally in seen.items():
            summed = self._summed(torch.from_numpy(tally).to(self.ranks.device)).cpu().numpy()
            self.tallies[name] = kept * self.tallies[name] + summed

        each = [
            np.vstack([x.classes[None], x.boosts[None], x.chromas, x.tilts]).reshape(6, -1)
            for x in sides
        ]
        (classes, boosts, *chromas), tilts = np.split(np.hstack(each), [4])
        near = tiled.chooser.turned(tiled.rows, tiled.turns)[..., -NEIGHBOURS:]
        rows = tilted(np.concatenate([tiled.values, near], 2), tilts) / 2.0 ** boosts[:, None, None]
        profiles = np.stack(
            [classes % self.network.profiles, *(self.network.profiles + x for x in chromas)], 1
        )
        for basis in range(self.network.bases):
            own = tiled.bases == basis
            values = self.bases.new_tensor(rows[own].reshape(-1, rows.shape[2]))
            named = torch.from_numpy(profiles[own, : rows.shape[1]].ravel()).to(values.device)
            self._move(basis, values[:, :-NEIGHBOURS], values[:, -NEIGHBOURS:], named, kept)
        if self.steps % _SPLIT_STEPS == 0:
            self.bases = _nearest_orthonormal(self.bases)
            self.ranks.align([self.bases, self.predictors, self.spreads])
            if done < 0.6 and self.is_fresh:
                self._split()

    def _move(self, basis: int, values: Tensor, near: Tensor, named: Tensor, kept: float) -> None:
        """One damped Newton step each for a basis, its predictor and its profiles."""
        spreads = self.spreads[basis]
        own = spreads.clamp(min=1)
        squares = values.square().minimum(_FARTHEST_SQUARE * own[named])
        values = squares.sqrt().copysign(values)
        scaled = values / own[named]
        usage = self._summed(
            torch.zeros_like(own[:, 0]).index_add_(0, named, torch.ones_like(values[:, 0]))
        )
        sums = self._summed(torch.zeros_like(own).index_add_(0, named, squares))
        self.usage[basis] = kept * self.usage[basis] + usage
        damping = _PROFILE_DAMPING if self.is_fresh else _TUNED_PROFILE_DAMPING
        spreads += (sums - usage[:, None] * spreads) / (self.usage[basis, :, None] + damping)

        outer = (near[:, :, None] * near[:, None]).flatten(1)
        curvature = self.near_curvature[basis].mul_(kept)
        curvature += self._summed((1 / own[named]).T @ outer).view_as(curvature)
        ridge = 1 + 0.01 * curvature.diagonal(0, 1, 2).mean(1)[:, None, None]
        held = curvature + ridge * torch.eye(NEIGHBOURS).to(own)
        self.predictors[basis] += torch.linalg.solve(held, self._summed(scaled.T @ near)).T

        # Joint diagonalisation (Pham, 2001): each pair of slots turns by its own small angle.
        ratios = (usage[:, None] * own).T @ (1 / own)
        self.pair_curvature[basis].mul_(kept).add_(ratios + ratios.T - 2 * usage.sum())
        gradient = self._summed(scaled.T @ values)
        angles = (gradient.T - gradient) / (
            self.pair_curvature[basis].clamp(min=0) + _BASIS_DAMPING
        )
        angles[0], angles[:, 0] = 0, 0
        half, same = angles.clamp(-_LARGEST_TURN, _LARGEST_TURN) / 2, torch.eye(len(angles)).to(own)
        rotation = torch.linalg.solve(same - half, same + half)
        self.bases[basis] = rotation @ self.bases[basis]
        self.predictors[basis] = self.predictors[basis] @ rotation.T

    def _split(self) -> None:
        """Give each basis's idlest profile half of the tiles of its costliest."""
        count, usage = self.network.profiles, self.usage.cpu().numpy()
        bits = coded_levels(_levels(self.spreads[:, :count].cpu().numpy())).sum(2)
        worth = usage[:, :count] * np.sqrt(bits + 1)
        for basis, (idle, busy) in enumerate(zip(worth.argmin(1), worth.argmax(1), strict=True)):
            if worth[basis, idle] < 0.05 * worth[basis, busy]:
                spreads = self.spreads[basis]
                nudge = spreads.new_tensor(self.rng.normal(0, 0.2, spreads.shape[1])).exp()
                spreads[idle], spreads[busy] = spreads[busy] * nudge, spreads[busy] / nudge
                self.usage[basis, [idle, busy]] = float(usage[basis, busy]) / 8
                pair = basis * count + np.array([idle, busy])
                classes, turns = self.tallies["counts.class"], self.tallies["counts.turn"]
                classes[..., pair], turns[pair] = classes[..., pair[1:]] / 2, turns[pair[1]] / 2
