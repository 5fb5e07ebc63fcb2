"""Fitting the prior of the linear field by online expectation-maximisation (EM).

The field is a weighted sum of functions in square tiles. A tile uses one *basis* of functions, and
has a *slot* for each function's weight. Slot 0 stays empty. Each of a basis's *profiles* gives
every slot a variance, and its *predictor* guesses the weights from the neighbouring tiles' means.

A step takes a batch of crops. First the encoder chooses each tile's basis and profiles, which is
the E step. Then every basis, predictor and profile takes one damped Newton step toward the tiles
that chose it, which is the M step. The curvatures for those steps are running sums, and fade by a
factor, the *retention*, at each step. Values are in units of the noise's standard deviation.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.field_prior import FieldPrior, hyperprior_of, with_empty_slot
from bayesinr.codecs.bayes.fitting.counts import CountLearner
from bayesinr.codecs.bayes.fitting.hyperprior import HyperpriorLearner
from bayesinr.codecs.bayes.fitting.initialisation import initial_field, lap_matrix
from bayesinr.codecs.bayes.fitting.quantisation import field_tensors, nearest_log_variances
from bayesinr.codecs.bayes.fitting.shortlist import DeviceTileCosts
from bayesinr.codecs.bayes.layout import BOOST, NEIGHBOURS, PROFILE, SYMBOLS, TILT_U, U
from bayesinr.codecs.bayes.noise import noise_of
from bayesinr.codecs.bayes.search.analysis import TiledPictures
from bayesinr.codecs.bayes.search.mode_decision import choose_all_but_spikes, choose_orientations
from bayesinr.codecs.bayes.search.rate_models import Choices
from bayesinr.codecs.bayes.search.tile_costs import TileCosts
from bayesinr.codecs.bayes.tiles import tilt_colours
from bayesinr.codecs.bayes.variances import coded_log_variances, variances_of
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.threads import Threads
from bayesinr.training.ranks import Ranks

# Each of these is how many tiles' worth of evidence holds something where it was. A fit that starts
# from an earlier one holds on harder.
_PROFILE_DAMPING = 4.0
_TUNED_PROFILE_DAMPING = 12.0
_BASIS_DAMPING = 30.0
_FITTED_BASIS_EVIDENCE = 300.0

# A weight's square counts as at most this many times its variance. A file would code a larger one
# apart, as an outlier, so it should not widen the profile.
_LARGEST_RELATIVE_SQUARE = 25.0
_LARGEST_ANGLE = 0.2  # In radians, for one pair of functions in one step. The step is second order.
_UPKEEP_INTERVAL = 8  # The steps between two rounds of orthonormalising, aligning and splitting.
_GROWN_HEAD_START = 40  # A grown prior forgets as slowly as a fresh one does after this many steps.
_SPLITTING_SHARE = 0.6  # No profile is split after this share of the fit, so that all can settle.
_IDLE_WORTH = 0.05  # A profile is replaced if it is worth less than this share of its basis's best.
_SPLIT_NOISE = 0.2  # The deviation of the logarithm of the factor that sets the two halves apart.
_HYPERPRIOR_LEARNING_RATE = 0.004
_TUNED_HYPERPRIOR_LEARNING_RATE = 0.002


class _Samples(NamedTuple):
    """The planes of the tiles that chose one basis, each as one sample."""

    weights: Tensor  # (samples, slots)
    neighbours: Tensor  # (samples, 8): the neighbouring tiles' means, less the tile's own.
    profiles: Tensor  # (samples): the profile that each chose. Chroma's are numbered after luma's.


class FieldLearner:
    """The field's prior and its running sums, over the steps of one fit."""

    def __init__(
        self, network: BayesNetwork, start: Tensors | None, seed: int, ranks: Ranks, is_grown: bool
    ) -> None:
        """Start from an earlier fit's tensors, or from made-up ones if there are none.

        A start that `is_grown` from a smaller prior has new bases, so it is not held as firmly.
        `ranks` joins the processes that share the fit.
        """
        self._network = network
        self._ranks = ranks
        self._rng = np.random.default_rng(seed)
        self._is_fresh = not start or is_grown
        self._steps = _GROWN_HEAD_START if is_grown else 0
        self._counts = CountLearner(network, start, ranks)
        self._hyperprior = None
        if network.hyperprior_hidden:
            self._hyperprior = HyperpriorLearner(network, start or {}, seed, ranks)

        slots = network.tile**2
        if start:
            prior = FieldPrior.from_tensors(network, start)
            self._lap = prior.lap
            bases = prior.bases
            predictors = prior.predictors
            log_variances = [prior.luma_log_variances, prior.chroma_log_variances]
            variances = variances_of(np.concatenate(log_variances, 1))
        else:
            initial = initial_field(network, seed)
            self._lap = lap_matrix(network.overlap)
            bases = with_empty_slot(initial.bases, axis=1)
            predictors = np.zeros((network.bases, NEIGHBOURS, slots))
            variances = np.concatenate([initial.luma_variances, initial.chroma_variances], 1)
            variances = with_empty_slot(variances, axis=2)
        self._bases = _orthonormalised(self._on_device(bases))  # (bases, slots, pixels)
        self._predictors = self._on_device(predictors)  # (bases, 8, slots)
        self._variances = self._on_device(variances)  # (bases, luma and chroma profiles, slots)

        # These are the running sums: the samples that each profile has had, the curvature for
        # rotating each pair of a basis's functions, and the curvature for each slot's predictor.
        self._profile_usage = torch.zeros_like(self._variances[..., 0])
        self._rotation_curvature = torch.zeros_like(self._bases)
        self._predictor_curvature = self._bases.new_zeros(
            network.bases, slots, NEIGHBOURS, NEIGHBOURS
        )
        if start:
            self._add_evidence_for_start()

    def _on_device(self, array: np.ndarray) -> Tensor:
        """Return a float32 copy of an array on this process's device."""
        return torch.tensor(array, dtype=torch.float32, device=self._ranks.device)

    def _sum_over_ranks(self, tensor: Tensor) -> Tensor:
        """Return the sum of a tensor over all the processes. Each of them must call this."""
        return self._ranks.mean(tensor) * self._ranks.count

    def _add_evidence_for_start(self) -> None:
        """Add the curvature of some typical tiles, so that one batch cannot undo an earlier fit."""
        luma_variances = self._variances[:, : self._network.profiles]
        typical = luma_variances.clamp(min=1).log().mean(1).exp()
        ratios = typical[:, :, None] / typical[:, None]
        # The true curvature has 2 in place of 1.8, which would leave equal variances free to turn.
        self._rotation_curvature += _FITTED_BASIS_EVIDENCE * (ratios + ratios.mT - 1.8)
        self._predictor_curvature += _FITTED_BASIS_EVIDENCE * torch.eye(NEIGHBOURS).to(typical) / 4

    def field_prior(self) -> FieldPrior:
        """Return the current prior, with unrounded bases, and a hyperprior once that is warm."""
        log_variances = nearest_log_variances(self._variances.cpu().numpy())
        luma, chroma = np.split(log_variances, [self._network.profiles], 1)
        hyperprior = None
        if self._hyperprior and self._hyperprior.is_warm:
            hyperprior = hyperprior_of(self._network, self._hyperprior.tensors())
        return FieldPrior(
            network=self._network,
            lap=self._lap,
            bases=self._bases.cpu().numpy(),
            predictors=self._predictors.cpu().numpy(),
            luma_log_variances=luma,
            chroma_log_variances=chroma,
            counts=self._counts.tensors(),
            hyperprior=hyperprior,
        )

    def tensors(self) -> Tensors:
        """Return the field's tensors and the side information's, as a prior's file holds them."""
        prior = self.field_prior()
        hyperprior_tensors = self._hyperprior.tensors() if self._hyperprior else {}
        return prior.counts | hyperprior_tensors | field_tensors(prior)

    def learn(
        self,
        planes: np.ndarray,
        noise_indices: list[int],
        done: float,
        threads: Threads,
        uses_torch: bool,
    ) -> None:
        """Take one step of EM on a batch of crops, each at its own noise.

        `planes` is (crops, planes, height, width), in 8-bit levels. `done` is the share of the fit
        that has gone. With `uses_torch`, the device takes the place of the CPU's kernels.
        """
        prior = self.field_prior()
        self._steps += 1
        retention = self._retention(done)

        costs: TileCosts
        if uses_torch:
            costs = DeviceTileCosts(prior, self._ranks.device, is_orthonormal=True)
        else:
            costs = TileCosts(prior, is_orthonormal=True)
        noises = np.array([noise_of(index) for index in noise_indices], np.float32)
        tiled = TiledPictures(costs, planes / noises[:, None, None, None], threads)
        choose_orientations(tiled, noise_indices, noise=1.0)
        sides = choose_all_but_spikes(tiled, noise_indices, noise=1.0)
        symbols = np.stack([side.symbols(prior) for side in sides], 1)

        self._counts.learn(sides, prior, retention)
        if self._hyperprior:
            choices = Choices(symbols, np.array(noise_indices))
            rate = _hyperprior_learning_rate(self._hyperprior.is_fresh, done)
            self._hyperprior.learn(choices, prior.activities, rate)
        for basis, samples in enumerate(self._samples_by_basis(tiled, symbols)):
            self._update(basis, samples, retention)

        if self._steps % _UPKEEP_INTERVAL == 0:
            self._bases = _orthonormalised(self._bases)
            self._ranks.align([self._bases, self._predictors, self._variances])
            # A hyperprior would go on giving a replaced profile its old, low probability.
            if self._is_fresh and done < _SPLITTING_SHARE and not prior.hyperprior:
                self._split_profiles()

    def _retention(self, done: float) -> float:
        """Return the share of the running sums that this step keeps.

        Fine-tuning keeps nearly all. In a fresh fit, early choices were made under worse bases, so
        they are forgotten sooner.
        """
        if self._is_fresh:
            return 1 - (4 - 3.5 * done) / (self._steps + 5)
        return 1 - 1 / (self._steps + 50)

    def _samples_by_basis(self, tiled: TiledPictures, symbols: np.ndarray) -> list[_Samples]:
        """Return the samples of each basis, on the device, in the axes and units of its profiles.

        `symbols` is (8, crops, rows, columns): what each tile chose.
        """
        symbols = symbols.reshape(SYMBOLS, -1)
        plane_count = tiled.coarse.planes
        neighbours = tiled.costs.turn_vectors(tiled.vectors, tiled.turns)[..., -NEIGHBOURS:]
        values = tilt_colours(np.concatenate([tiled.coefficients, neighbours], 2), symbols[TILT_U:])
        values = values / 2.0 ** symbols[BOOST, :, None, None]
        chroma_profiles = self._network.profiles + symbols[U:TILT_U]
        profiles = np.stack([symbols[PROFILE], *chroma_profiles], 1)[:, :plane_count]

        # All go to the device in one copy, sorted by basis, so that no basis waits for the host.
        order = np.argsort(tiled.bases, kind="stable")
        counts = (plane_count * np.bincount(tiled.bases, minlength=self._network.bases)).tolist()
        sorted_values = self._on_device(values[order]).flatten(0, 1)
        sorted_profiles = torch.from_numpy(profiles[order].ravel()).to(self._ranks.device)
        by_basis = zip(sorted_values.split(counts), sorted_profiles.split(counts), strict=True)
        return [
            _Samples(rows[:, :-NEIGHBOURS], rows[:, -NEIGHBOURS:], row_profiles)
            for rows, row_profiles in by_basis
        ]

    def _update(self, basis: int, samples: _Samples, retention: float) -> None:
        """Take one damped Newton step each for a basis's profiles, predictor and functions."""
        # All three steps use the variances from before them. None is taken as below the noise's.
        variances = self._variances[basis].clamp(min=1)
        sample_variances = variances[samples.profiles]
        squares = samples.weights.square().minimum(_LARGEST_RELATIVE_SQUARE * sample_variances)
        weights = squares.sqrt().copysign(samples.weights)
        weight_gradients = weights / sample_variances  # Of a weight's nats, by that weight.

        usage = torch.zeros_like(variances[:, 0])
        usage.index_add_(0, samples.profiles, torch.ones_like(weights[:, 0]))
        usage = self._sum_over_ranks(usage)
        sums_of_squares = torch.zeros_like(variances).index_add_(0, samples.profiles, squares)
        self._update_profiles(basis, usage, self._sum_over_ranks(sums_of_squares), retention)
        self._update_predictor(
            basis, samples.neighbours, weight_gradients, sample_variances, retention
        )
        correlations = self._sum_over_ranks(weight_gradients.T @ weights)
        self._rotate_functions(basis, correlations, usage, variances, retention)

    def _update_profiles(
        self, basis: int, usage: Tensor, sums_of_squares: Tensor, retention: float
    ) -> None:
        """Move each of a basis's variances toward the mean square of the weights that had it.

        `usage` counts each profile's samples in this step. `sums_of_squares` is (profiles, slots).
        """
        self._profile_usage[basis] = retention * self._profile_usage[basis] + usage
        damping = _PROFILE_DAMPING if self._is_fresh else _TUNED_PROFILE_DAMPING
        evidence = self._profile_usage[basis, :, None] + damping
        variances = self._variances[basis]
        variances += (sums_of_squares - usage[:, None] * variances) / evidence

    def _update_predictor(
        self,
        basis: int,
        neighbours: Tensor,
        weight_gradients: Tensor,
        sample_variances: Tensor,
        retention: float,
    ) -> None:
        """Add to a basis's predictor the ridge regression of each slot's weight on the neighbours.

        The weights are what the predictor now misses. `neighbours` is (samples, 8), and the other
        two tensors are (samples, slots).
        """
        outer_products = (neighbours[:, :, None] * neighbours[:, None]).flatten(1)
        new_curvature = self._sum_over_ranks((1 / sample_variances).T @ outer_products)
        curvature = self._predictor_curvature[basis]  # (slots, 8, 8)
        curvature *= retention
        curvature += new_curvature.view_as(curvature)
        ridge = 1 + 0.01 * curvature.diagonal(0, 1, 2).mean(1)[:, None, None]
        damped = curvature + ridge * torch.eye(NEIGHBOURS, device=curvature.device)
        gradient = self._sum_over_ranks(weight_gradients.T @ neighbours)
        step, _ = torch.linalg.solve_ex(damped, gradient)  # Unlike `solve`, it waits for no host.
        self._predictors[basis] += step.T

    def _rotate_functions(
        self, basis: int, correlations: Tensor, usage: Tensor, variances: Tensor, retention: float
    ) -> None:
        """Rotate a basis toward the one whose weights are uncorrelated under all of its profiles.

        This is joint diagonalisation (Pham, 2001), in which each pair of functions turns by a small
        angle of its own. `correlations` is (slots, slots): the sum over the samples of one weight
        times another, over the first's variance. `usage` counts each profile's samples, and
        `variances` is (profiles, slots).
        """
        ratios = (usage[:, None] * variances).T @ (1 / variances)
        curvature = self._rotation_curvature[basis]
        curvature *= retention
        curvature += ratios + ratios.T - 2 * usage.sum()
        angles = (correlations.T - correlations) / (curvature.clamp(min=0) + _BASIS_DAMPING)
        angles[0] = 0  # Slot 0 stays empty.
        angles[:, 0] = 0

        # The Cayley transform makes an exact rotation from those angles.
        half_angles = angles.clamp(-_LARGEST_ANGLE, _LARGEST_ANGLE) / 2
        identity = torch.eye(len(angles), device=angles.device)
        rotation, _ = torch.linalg.solve_ex(identity - half_angles, identity + half_angles)
        self._bases[basis] = rotation @ self._bases[basis]
        self._predictors[basis] = self._predictors[basis] @ rotation.T

    def _split_profiles(self) -> None:
        """Replace each basis's idlest luma profile, if it is idle, by half of its best one.

        A profile's worth grows with its usage, and with the bits that it expects of a tile.
        """
        profile_count = self._network.profiles
        usage = self._profile_usage.cpu().numpy()
        log_variances = nearest_log_variances(self._variances[:, :profile_count].cpu().numpy())
        expected_kl = coded_log_variances(log_variances).sum(2)
        for basis, worth in enumerate(usage[:, :profile_count] * np.sqrt(expected_kl + 1)):
            idle = int(worth.argmin())
            busy = int(worth.argmax())
            if worth[idle] < _IDLE_WORTH * worth[busy]:
                variances = self._variances[basis]
                noise = self._rng.normal(0, _SPLIT_NOISE, variances.shape[1])
                factors = variances.new_tensor(noise).exp()
                variances[idle] = variances[busy] * factors
                variances[busy] = variances[busy] / factors
                # With little evidence behind them, the two halves can move apart quickly.
                self._profile_usage[basis, [idle, busy]] = float(usage[basis, busy]) / 8
                first_class = basis * profile_count
                self._counts.split_class(first_class + busy, first_class + idle)


def _hyperprior_learning_rate(is_fresh: bool, done: float) -> float:
    """Return a rate that is level for the first third of the fit, and then falls evenly to 0."""
    peak = _HYPERPRIOR_LEARNING_RATE if is_fresh else _TUNED_HYPERPRIOR_LEARNING_RATE
    return peak * min(1, 1.5 * (1 - done))


def _orthonormalised(bases: Tensor) -> Tensor:
    """Return nearly orthonormal (bases, slots, pixels) made exact, by Newton-Schulz iteration."""
    for _ in range(3):
        bases = 1.5 * bases - 0.5 * bases @ bases.mT @ bases
    return bases
