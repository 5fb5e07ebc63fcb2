"""What a tile's weights would cost under each basis and profile of a prior.

A *basis* is a set of functions, used under one of eight *turns* (rotations and reflections). It has
a *slot* for each function's weight. A *profile* gives each slot a variance. A weight `x` of
variance `v`, both in units of the noise, costs (ln v + x**2 / v) / 2 nats: its best posterior's KL
divergence, plus that posterior's expected error.

A tile's plane is given as a *vector*: its pixels less their mean, and then the means of its eight
neighbours less that mean. Costing every basis and turn in full would be slow, so a cheaper estimate
first *screens* them, and leaves a shortlist.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.field_prior import FieldPrior
from bayesinr.codecs.bayes.layout import NEIGHBOURS, TURNS
from bayesinr.codecs.bayes.search.rate_models import CountModel, HyperpriorModel, RateModel
from bayesinr.codecs.bayes.tiles import neighbour_permutations, turn_permutations
from bayesinr.codecs.bayes.variances import coded_variances
from bayesinr.kernels.product import product
from bayesinr.runtime.threads import Threads

SHORTLIST_LENGTH = 8
# Screening computes the weights of this many slots. With the eight columns for the neighbours,
# they fill a whole number of vectors.
_LEADING_SLOTS = 88
_LEAST_TRAILING_SLOTS = 8  # A small tile leaves at least this many slots to be judged together.
_SCREENED_AT_ONCE = 48  # The tiles in one thread's task.
_NEWTON_STEPS = 2  # These are enough to undo the rounding of a basis in a prior's file.


class ProfileCosts:
    """The cost of weights under each profile, which is linear in the weights' squares."""

    def __init__(self, log_variances: np.ndarray) -> None:
        """Prepare the costs of the profiles whose log variances are (bases, profiles, slots)."""
        variances = coded_variances(log_variances)
        self.nats_per_square = (0.5 / variances).swapaxes(1, 2).copy()  # (bases, slots, profiles)
        self.constant_nats = np.log(variances).sum(2) / 2  # (bases, profiles)

    def nats(self, basis: int, weights: np.ndarray) -> np.ndarray:
        """Return (..., profiles): what (..., slots) weights cost under a basis's profiles."""
        return product(weights * weights, self.nats_per_square[basis]) + self.constant_nats[basis]


class Screen(NamedTuple):
    """The matrices that estimate a luma vector's cost under every turn and profile of one basis.

    Only the *leading* weights, of the largest variances, are computed. The *trailing* ones are
    judged by their total energy, which is that of all the weights less that of the leading ones.
    The basis is orthonormal, so the energy of all the weights is the pixels' own, corrected for the
    prediction from the neighbours. That correction is a product of the neighbours with eight *cross
    terms*, which are linear in the vector.
    """

    projection: np.ndarray  # (vector, leading + 8): to the leading weights and the cross terms.
    # (leading + 8, profiles): the nats for each leading weight's square, and then for each cross
    # term times its neighbour.
    nats_per_term: np.ndarray
    nats_per_energy: np.ndarray  # (profiles): the nats for the pixels' energy.
    constant_nats: np.ndarray  # (turns, profiles). It includes the cost of naming the choice.


class TileCosts:
    """All that the encoder derives from a prior in order to choose its tiles' symbols."""

    def __init__(self, prior: FieldPrior, *, is_orthonormal: bool = False) -> None:
        """Prepare the costs. `is_orthonormal` says that the bases have not been rounded yet."""
        self.prior = prior
        self._is_orthonormal = is_orthonormal
        self.luma = ProfileCosts(prior.luma_log_variances)
        self.chroma = ProfileCosts(prior.chroma_log_variances)
        self.count_model = CountModel(prior)
        self.rate_model: RateModel = self.count_model
        if prior.hyperprior:
            self.rate_model = HyperpriorModel(prior, prior.hyperprior)
        tile = prior.network.tile
        # (turns, vector): the entry that each entry of a turned vector comes from.
        self.vector_permutations = np.hstack(
            [turn_permutations(tile), tile**2 + neighbour_permutations()]
        )

    @cached_property
    def analysis_matrices(self) -> list[np.ndarray]:
        """Return each basis's (vector, slots) matrix from a turned vector to its weights."""
        matrices = []
        for functions, predictor in zip(self.prior.bases, self.prior.predictors, strict=True):
            inverse = functions.T
            if not self._is_orthonormal:
                # Newton's iteration for an inverse. The clip keeps it finite for any prior.
                for _ in range(_NEWTON_STEPS):
                    correction = product(inverse, product(functions, inverse))
                    inverse = (2 * inverse - correction).clip(-2, 2)
            matrices.append(np.vstack([inverse, -predictor]))
        return matrices

    @cached_property
    def screens(self) -> list[Screen]:
        """Return the `Screen` of each basis."""
        return [self._screen_of(basis) for basis in range(len(self.prior.bases))]

    def _screen_of(self, basis: int) -> Screen:
        """Return the matrices that estimate a tile's cost under one basis."""
        analysis = self.analysis_matrices[basis]
        nats_per_square = self.luma.nats_per_square[basis]
        slot_count = len(nats_per_square)
        by_falling_variance = np.argsort(nats_per_square.mean(1), kind="stable")
        leading_count = min(_LEADING_SLOTS, slot_count - _LEAST_TRAILING_SLOTS)
        leading, trailing = np.split(by_falling_variance, [leading_count])
        nats_per_energy = nats_per_square[trailing].mean(0)

        # The weights are a - p, for the pixels' coefficients a and the prediction p. Their energy
        # is a.a + (2 a - p).(-p), which is why the pixels' rows count twice.
        cross_terms = product(analysis, -self.prior.predictors[basis].T)
        cross_terms[:-NEIGHBOURS] *= 2
        # The energy already charges each leading weight as a trailing one, so that is taken off.
        nats_per_term = np.vstack(
            [nats_per_square[leading] - nats_per_energy, np.tile(nats_per_energy, (NEIGHBOURS, 1))]
        )
        constant_nats = (
            self.luma.constant_nats[basis]
            + self.count_model.least_class_nats[basis]
            + self.count_model.turn_nats[basis]
        )
        projection = np.hstack([analysis[:, leading], cross_terms])
        return Screen(projection, nats_per_term, nats_per_energy, constant_nats)

    def shortlist(self, vectors: np.ndarray, threads: Threads) -> np.ndarray:
        """Return each tile's likeliest choices of `basis * TURNS + turn`, with the best first.

        `vectors` is (tiles, vector), of luma in units of the noise. The result is (tiles, 8).
        """
        screens = self.screens  # They are made here, so that the threads do not each make them.
        batches = np.split(vectors, range(_SCREENED_AT_ONCE, len(vectors), _SCREENED_AT_ONCE))
        shortlists = threads.map(lambda batch: self._shortlist_batch(batch, screens), batches)
        return np.concatenate(shortlists)

    def _shortlist_batch(self, vectors: np.ndarray, screens: list[Screen]) -> np.ndarray:
        """Return the shortlists of a few tiles, computed on the calling thread."""
        turned = vectors.take(self.vector_permutations, 1)  # (tiles, turns, vector)
        energies = np.square(vectors[:, :-NEIGHBOURS]).sum(1)[:, None, None]
        nats = np.empty((len(vectors), len(screens), TURNS), np.float32)
        for basis, screen in enumerate(screens):
            terms = product(turned, screen.projection)
            cross_products = terms[..., -NEIGHBOURS:] * turned[..., -NEIGHBOURS:]
            terms *= terms
            terms[..., -NEIGHBOURS:] = cross_products
            nats_by_profile = (
                product(terms, screen.nats_per_term)
                + energies * screen.nats_per_energy
                + screen.constant_nats
            )
            nats[:, basis] = nats_by_profile.min(2)
        return np.argsort(nats.reshape(len(vectors), -1), 1)[:, :SHORTLIST_LENGTH]

    def turn_vectors(self, vectors: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Return (tiles, planes, vector) with the pixels and neighbours of each tile turned."""
        turned = np.empty_like(vectors)
        for turn, permutation in enumerate(self.vector_permutations):
            tiles = np.flatnonzero(turns == turn)
            turned[tiles] = vectors[tiles].take(permutation, 2)
        return turned


@lru_cache(maxsize=2)
def tile_costs_of(prior: FieldPrior) -> TileCosts:
    """Return the costs under a prior that was read from a file. The last two results are cached."""
    return TileCosts(prior)
