"""Fitting the field's prior by online EM: choose the tiles' classes, then move the classes."""

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.bayes.choosing import Tiled
from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.costs import Chooser
from bayesinr.codecs.bayes.field import Field, coded_log_variances, hyperprior_of, variances
from bayesinr.codecs.bayes.hyperprior_learning import HyperpriorLearner
from bayesinr.codecs.bayes.layout import (
    LOG_VARIANCE_PER_BIT,
    LOG_VARIANCE_ZERO,
    NEIGHBOURS,
    noise_of,
)
from bayesinr.codecs.bayes.screening import DeviceChooser
from bayesinr.codecs.bayes.side_models import Choices
from bayesinr.codecs.bayes.start import first_field, lap_matrix
from bayesinr.codecs.bayes.tiles import tilted
from bayesinr.entropy.adaptive import ROW_TOTAL, nearness
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.threads import Threads
from bayesinr.training.ranks import Ranks

# How many tiles' worth of evidence holds each thing where it was.
_PROFILE_DAMPING, _TUNED_PROFILE_DAMPING = 4.0, 12.0
_BASIS_DAMPING = 30.0
_TUNED_BASIS_TILES = 300.0
_COUNT_DAMPING = 24.0
_FARTHEST_SQUARE = 25.0  # A weight counts as at most this far out, since a spike would take it.
# The RMS of a function in a file, for each deviation of its weights, and at least.
_STEPS_A_DEVIATION, _FEWEST_STEPS = 3.0, 4.6
_LARGEST_TURN = 0.2
_SPLIT_STEPS, _GROWN_STEPS = 8, 40
_HYPERPRIOR_RATE, _TUNED_HYPERPRIOR_RATE = 0.004, 0.002


def _log_variances(spreads: np.ndarray) -> np.ndarray:
    log_variances = np.rint(np.log2(np.maximum(spreads, 1e-9)) * LOG_VARIANCE_PER_BIT / 2)
    return log_variances.clip(-LOG_VARIANCE_ZERO, 255 - LOG_VARIANCE_ZERO).astype(np.int16)


def _rounded_bases(field: Field) -> np.ndarray:
    """A function's rounding leaks its weight's variance into the others'. So one whose weights are
    small is rounded coarsely, which keeps the prior's file small."""
    bases, log_variances = field.bases[:, 1:], field.luma_log_variances[..., 1:]
    deviations = np.sqrt(variances(coded_log_variances(log_variances)).mean(1))[..., None]
    wanted = np.maximum(_STEPS_A_DEVIATION * deviations, _FEWEST_STEPS) * field.network.tile
    return np.rint(bases * np.minimum(wanted, 127 / np.abs(bases).max(2, keepdims=True))).astype(
        np.int8
    )


def _stored(log_variances: np.ndarray) -> np.ndarray:
    """Those of weights that are not coded steer nothing, and are rounded so that they deflate."""
    rounded = np.where(log_variances < 0, (log_variances + 2) // 4 * 4, log_variances)
    return (rounded[..., 1:] + LOG_VARIANCE_ZERO).astype(np.uint8)


def _nearest_orthonormal(bases: Tensor) -> Tensor:
    for _ in range(3):
        bases = 1.5 * bases - 0.5 * bases @ bases.mT @ bases
    return bases


class FieldLearner:
    def __init__(
        self, network: BayesNetwork, start: Tensors | None, seed: int, ranks: Ranks, is_grown: bool
    ) -> None:
        """A start that `is_grown` has new classes, so it is forgotten as fast as a fresh one."""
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
            spreads = variances(
                np.concatenate([field.luma_log_variances, field.chroma_log_variances], 1)
            )
            self.first_probabilities = {
                k: x / x.sum(2, keepdims=True) for k, x in field.counts.items()
            }
        else:
            bases, *both = first_field(network, seed)
            self.lap, bases = lap_matrix(network.overlap), np.insert(bases, 0, 0, 1)
            predictors = np.zeros((network.bases, NEIGHBOURS, area))
            spreads = np.insert(np.concatenate(both, 1), 0, 0, 2)
            self.first_probabilities = {k: np.full(x, 1 / x[2]) for k, x in network.tables.items()}
        self.is_fresh, self.steps = not start or is_grown, _GROWN_STEPS * is_grown
        self.has_counts = bool(start)
        self.hyperprior = None
        if network.hyperprior_hidden:
            self.hyperprior = HyperpriorLearner(network, start or {}, seed, ranks)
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
            first = self.first_probabilities[name]
            if not self.has_counts:  # A row that has seen little leans on all the rows.
                pooled = tally.sum((0, 1)) + 1
                first = 0.9 * pooled / pooled.sum() + 0.1 * first
            seen = tally + first * max(_COUNT_DAMPING, tally.shape[2] / 4) * (
                4 if self.has_counts else 1
            )
            probabilities = seen / seen.sum(2, keepdims=True)
            counts[name] = np.rint(probabilities * ROW_TOTAL).clip(1, 65535).astype(np.uint16)
        return counts

    def field(self) -> Field:
        bases, predictors, spreads = (
            x.cpu().numpy() for x in (self.bases, self.predictors, self.spreads)
        )
        luma, chroma = np.split(_log_variances(spreads), [self.network.profiles], 1)
        warm = self.hyperprior.tensors() if self.hyperprior and self.hyperprior.is_warm else {}
        arrays = self.lap, bases, predictors, luma, chroma
        return Field(self.network, *arrays, self._counts(), hyperprior_of(self.network, warm))

    def tensors(self) -> Tensors:
        field = self.field()
        return (
            field.counts
            | (self.hyperprior.tensors() if self.hyperprior else {})
            | {
                "lap": field.lap,
                "bases": _rounded_bases(field),
                "predictors": (
                    np.rint(256 * field.predictors[..., 1:].clip(-100, 100)) / 256 + 0.0
                ).astype(np.float16),
                "luma_levels": _stored(field.luma_log_variances),
                "chroma_levels": _stored(field.chroma_log_variances),
            }
        )

    def _summed(self, tensor: Tensor) -> Tensor:
        return self.ranks.mean(tensor) * self.ranks.count

    def learn(
        self,
        planes: np.ndarray,
        noise_indices: list[int],
        done: float,
        threads: Threads,
        uses_torch: bool,
    ) -> None:
        """`planes` is (pictures, planes, rows, columns), in levels."""
        field, self.steps = self.field(), self.steps + 1
        # Early choices were made by worse classes, so they are forgotten sooner.
        kept = (
            1 - (4 - 3.5 * done) / (self.steps + 5) if self.is_fresh else 1 - 1 / (self.steps + 50)
        )
        noises = np.array([*map(noise_of, noise_indices)], np.float32)
        chooser = (
            DeviceChooser(field, self.ranks.device, True) if uses_torch else Chooser(field, True)
        )
        tiled = Tiled(chooser, planes / noises[:, None, None, None], threads)
        tiled.orient(noise_indices, 1.0)
        sides = tiled.sides(noise_indices, 1.0)
        seen = {name: np.zeros_like(tally) for name, tally in self.tallies.items()}
        for side in sides:
            for table, given, weights, symbols in side.grids(field):
                np.add.at(seen[table], (given, nearness(symbols, weights), symbols), 1)
        for name, tally in seen.items():
            summed = self._summed(self.bases.new_tensor(tally)).cpu().numpy()
            self.tallies[name] = kept * self.tallies[name] + summed

        if self.hyperprior:
            choices = Choices(
                np.stack([x.symbols(field) for x in sides], 1), np.array(noise_indices)
            )
            rate = _HYPERPRIOR_RATE if self.hyperprior.is_fresh else _TUNED_HYPERPRIOR_RATE
            self.hyperprior.learn(choices, field.activities, rate * min(1, 1.5 * (1 - done)))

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
        # One copy to the device, in the bases' order, so that no basis waits for the host.
        order, planes_a_tile = np.argsort(tiled.bases, kind="stable"), rows.shape[1]
        counts = (planes_a_tile * np.bincount(tiled.bases, minlength=self.network.bases)).tolist()
        values = self.bases.new_tensor(rows[order]).flatten(0, 1).split(counts)
        named = (
            torch.from_numpy(profiles[order, :planes_a_tile].ravel())
            .to(self.ranks.device)
            .split(counts)
        )
        for basis, own in enumerate(values):
            self._move(basis, own[:, :-NEIGHBOURS], own[:, -NEIGHBOURS:], named[basis], kept)
        if self.steps % _SPLIT_STEPS == 0:
            self.bases = _nearest_orthonormal(self.bases)
            self.ranks.align([self.bases, self.predictors, self.spreads])
            if done < 0.6 and self.is_fresh and not field.hyperprior:  # It would not follow.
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
        held = curvature + ridge * torch.eye(NEIGHBOURS, device=own.device)
        self.predictors[basis] += torch.linalg.solve_ex(held, self._summed(scaled.T @ near))[0].T

        # Joint diagonalisation (Pham, 2001): each pair of slots turns by its own small angle.
        ratios = (usage[:, None] * own).T @ (1 / own)
        self.pair_curvature[basis].mul_(kept).add_(ratios + ratios.T - 2 * usage.sum())
        gradient = self._summed(scaled.T @ values)
        angles = (gradient.T - gradient) / (
            self.pair_curvature[basis].clamp(min=0) + _BASIS_DAMPING
        )
        angles[0], angles[:, 0] = 0, 0
        half, same = (
            angles.clamp(-_LARGEST_TURN, _LARGEST_TURN) / 2,
            torch.eye(len(angles), device=own.device),
        )
        rotation = torch.linalg.solve_ex(same - half, same + half)[0]
        self.bases[basis] = rotation @ self.bases[basis]
        self.predictors[basis] = self.predictors[basis] @ rotation.T

    def _split(self) -> None:
        """Give each basis's idlest profile half of the tiles of its costliest."""
        count, usage = self.network.profiles, self.usage.cpu().numpy()
        bits = coded_log_variances(_log_variances(self.spreads[:, :count].cpu().numpy())).sum(2)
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
