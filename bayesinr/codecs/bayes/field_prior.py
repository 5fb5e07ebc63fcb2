"""A `bayes` prior's tensors, unpacked into the arrays that the decoder and the encoder use.

The *field* is the linear part of the picture: in each square tile, a weighted sum of the functions
of one *basis*. A tile's plane has a *slot* for the weight of each function, and as many slots as
pixels. Slot 0 would be the tile's mean, which is coded apart, so it stays empty. A *profile* gives
every slot a log variance, which is the KL that its weight expects, in sixteenths of a bit. A
*class* is a basis with one of its luma profiles, and is numbered `basis * profiles + profile`.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.hyperprior import Hyperprior
from bayesinr.codecs.bayes.layout import ACTIVITY_BITS
from bayesinr.codecs.bayes.table_rows import EMBEDDINGS_NAME, HEADS_NAME
from bayesinr.codecs.bayes.variances import (
    LOG_VARIANCE_PER_BIT,
    STORED_LOG_VARIANCE_OFFSET,
    coded_log_variances,
)
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.priors.prior import Prior, Tensors


@dataclass(frozen=True, eq=False)
class FieldPrior:
    """All that a prior knows of the field. Two are equal only if they are the same object."""

    network: BayesNetwork
    lap: np.ndarray  # (2 overlap, 2 overlap): the decoder's filter across a border between tiles.
    bases: np.ndarray  # (bases, slots, pixels). Each function has a mean of 0 and a length of 1.
    predictors: np.ndarray  # (bases, 8, slots): from the neighbouring tiles' means to the weights.
    luma_log_variances: np.ndarray  # (bases, profiles, slots)
    chroma_log_variances: np.ndarray  # (bases, chroma profiles, slots)
    counts: Tensors  # The tables that give the side information its probabilities, by name.
    # A network that takes the place of every table of counts but `counts.scale`.
    hyperprior: Hyperprior | None = None

    @classmethod
    def from_tensors(cls, network: BayesNetwork, tensors: Tensors) -> "FieldPrior":
        """Return the field's prior from tensors that are as a prior's file holds them."""
        # A file holds each function as small integers, at whatever scale suited its rounding.
        bases = tensors["bases"].astype(np.float32)
        bases -= bases.mean(2, keepdims=True)
        lengths = np.sqrt(np.einsum("bsp,bsp->bs", bases, bases))
        bases /= np.maximum(lengths, 1)[..., None]
        return cls(
            network=network,
            lap=tensors["lap"],
            bases=with_empty_slot(bases, axis=1),
            predictors=with_empty_slot(tensors["predictors"].astype(np.float32), axis=2),
            luma_log_variances=_unpack_log_variances(tensors["luma_levels"]),
            chroma_log_variances=_unpack_log_variances(tensors["chroma_levels"]),
            counts={name: tensors[name] for name in network.count_shapes},
            hyperprior=hyperprior_of(network, tensors),
        )

    @cached_property
    def activities(self) -> np.ndarray:
        """Return each class's activity, from 0 to 15, which rises with the bits that it expects."""
        totals = coded_log_variances(self.luma_log_variances).sum(2).ravel()
        return np.searchsorted(ACTIVITY_BITS, totals // LOG_VARIANCE_PER_BIT, "right")


def with_empty_slot(array: np.ndarray, axis: int) -> np.ndarray:
    """Return the array with zeros for slot 0 put before its other slots, which lie along `axis`."""
    return np.insert(array, 0, 0, axis)


def _unpack_log_variances(stored: np.ndarray) -> np.ndarray:
    """Return int16 log variances, (bases, profiles, slots), from the bytes in a prior's file."""
    return with_empty_slot(stored, axis=2).astype(np.int16) - STORED_LOG_VARIANCE_OFFSET


def hyperprior_of(network: BayesNetwork, tensors: Tensors) -> Hyperprior | None:
    """Return a copy of the hyperprior that the tensors hold, or None if they hold none."""
    if HEADS_NAME not in tensors:
        return None
    return Hyperprior(
        rows=network.hyperprior_rows,
        embeddings=np.array(tensors[EMBEDDINGS_NAME]),
        heads=np.array(tensors[HEADS_NAME]),
    )


@lru_cache(maxsize=2)
def field_prior_of(prior: Prior) -> FieldPrior:
    """Return the field's part of a `bayes` prior. The last two results are cached."""
    assert isinstance(prior.network, BayesNetwork)
    return FieldPrior.from_tensors(prior.network, prior.tensors)


def siren_prior_of(network: BayesNetwork, tensors: Tensors) -> WeightPrior:
    """Return the Gaussian prior over the weights of the SIREN, which corrects the field."""
    return WeightPrior(
        network.shape, tensors["prior_mu"], tensors["prior_std"], tensors["kl_shares"]
    )
