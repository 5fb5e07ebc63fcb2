"""A `bayes` prior's classes of tile, as the arrays that drawing and choosing use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.hyperprior import Hyperprior
from bayesinr.codecs.bayes.layout import (
    ACTIVITY_BITS,
    LEAST_LOG_VARIANCE,
    LOG_VARIANCE_PER_BIT,
    LOG_VARIANCE_ZERO,
)
from bayesinr.inr.shape import WeightPrior
from bayesinr.priors.prior import Prior, Tensors

_TILES_AT_ONCE = 256


def coded_log_variances(log_variances: np.ndarray) -> np.ndarray:
    return log_variances * (log_variances >= LEAST_LOG_VARIANCE)


def variances(log_variances: np.ndarray) -> np.ndarray:
    """Over the noise's."""
    return np.exp2(log_variances * np.float32(2 / LOG_VARIANCE_PER_BIT), dtype=np.float32)


def _slotted(array: np.ndarray, axis: int, value: int = 0) -> np.ndarray:
    """A tile has as many slots as pixels. The first would be its mean's, and stays empty."""
    return np.insert(array, 0, value, axis)


def hyperprior_of(network: BayesNetwork, tensors: Tensors) -> Hyperprior | None:
    if "hyperprior.heads" not in tensors:
        return None
    tables = tensors["hyperprior.embeddings"], tensors["hyperprior.heads"]
    return Hyperprior(network.hyperprior_rows, *(np.array(x) for x in tables))


@dataclass(frozen=True, eq=False)
class Field:
    network: BayesNetwork
    lap: np.ndarray
    bases: np.ndarray  # (bases, slots, pixels)
    predictors: np.ndarray  # (bases, neighbours, slots)
    luma_log_variances: np.ndarray  # (bases, profiles, slots)
    chroma_log_variances: np.ndarray
    counts: Tensors  # The side information's tables.
    hyperprior: Hyperprior | None = None  # It takes the place of all those but the coarse scales'.

    @classmethod
    def of(cls, network: BayesNetwork, tensors: Tensors) -> "Field":
        bases = tensors["bases"].astype(np.float32)
        bases -= bases.mean(2, keepdims=True)
        bases /= np.maximum(np.sqrt(np.einsum("bsp,bsp->bs", bases, bases)), 1)[..., None]
        luma, chroma = (
            _slotted(tensors[name], 2).astype(np.int16) - LOG_VARIANCE_ZERO
            for name in ("luma_levels", "chroma_levels")
        )
        predictors = _slotted(tensors["predictors"].astype(np.float32), 2)
        counts = {name: tensors[name] for name in network.tables}
        arrays = tensors["lap"], _slotted(bases, 1), predictors, luma, chroma
        return cls(network, *arrays, counts, hyperprior_of(network, tensors))

    @cached_property
    def activities(self) -> np.ndarray:
        """By class."""
        bits = coded_log_variances(self.luma_log_variances).sum(2).ravel() // LOG_VARIANCE_PER_BIT
        return np.searchsorted(ACTIVITY_BITS, bits, "right")


@lru_cache(maxsize=2)
def field_of(prior: Prior) -> Field:
    assert isinstance(prior.network, BayesNetwork)
    return Field.of(prior.network, prior.tensors)


def siren_prior(network: BayesNetwork, tensors: Tensors) -> WeightPrior:
    return WeightPrior(network.shape, *(tensors[x] for x in ("prior_mu", "prior_std", "kl_shares")))


def by_basis(bases: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each basis in use with some of the places that name it, a cache's worth at a time."""
    order = np.argsort(bases, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(bases[order])) + 1):
        for start in range(0, len(places), _TILES_AT_ONCE):
            yield int(bases[places[0]]), places[start : start + _TILES_AT_ONCE]
