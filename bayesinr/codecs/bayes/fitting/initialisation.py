"""What the fit of a `bayes` prior starts from: made-up tensors, or those of a smaller prior.

The *field* is a weighted sum of functions in square tiles. Each tile uses one *basis* of functions,
and one of that basis's *profiles*, which gives each function's weight a variance. A fresh field has
the DCT, and bases for edges and textures at many angles. Those only need to differ from each other,
since the fit moves them, so the constants that shape them are rough. The *SIREN* is the network
that corrects the field.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.coarse_field import dct_matrix
from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.variances import STORED_LOG_VARIANCE_OFFSET, coded_log_variances
from bayesinr.errors import ConfigError
from bayesinr.inr.network.shape import SirenShape
from bayesinr.priors.prior import Prior, Tensors

# The encoder's filter stretches the step across a border by this much, so the decoder's smooths it.
# That costs the basis a little of its orthogonality, and saves 3% of the bytes.
_BORDER_STRETCH = 1.3
_GOLDEN_RATIO = 0.618034  # The fractional parts of its multiples spread evenly.
# The variance of the first weights in the calmest profile, as a multiple of the noise's, and in the
# busiest ones, for each pixel of a tile.
_CALMEST_VARIANCE = 0.5
_BUSIEST_LUMA_VARIANCE = 60
_BUSIEST_CHROMA_VARIANCE = 8
_COPY_JITTER = 2  # The deviation of the noise that sets a profile's copies apart, in log variances.
_FIRST_SIREN_STD = 0.02  # The SIREN's prior deviation, as a share of each layer's scale.


class InitialField(NamedTuple):
    """A fresh field's arrays. A tile has one function fewer than pixels, as its mean has none."""

    bases: np.ndarray  # (bases, functions, pixels)
    luma_variances: np.ndarray  # (bases, profiles, functions), as multiples of the noise's.
    chroma_variances: np.ndarray  # (bases, chroma profiles, functions)


def lap_matrix(overlap: int) -> np.ndarray:
    """Return the decoder's filter for the `2 * overlap` pixels across a border between tiles.

    It is the post-filter of a time-domain lapped transform (Tran, Liang and Tu, 2003).
    """
    centres = np.arange(overlap) + 0.5
    dct_iv = np.sqrt(2 / overlap) * np.cos(np.pi / overlap * np.outer(centres, centres))
    stretch = np.eye(overlap)
    stretch[0, 0] = _BORDER_STRETCH
    identity = np.eye(overlap)
    flip = np.eye(overlap)[::-1]
    # The butterfly gives the sums and the differences across the border. Only the latter change.
    butterfly = np.block([[identity, flip], [flip, -identity]])
    middle = np.eye(2 * overlap)
    middle[overlap:, overlap:] = flip @ dct_matrix(overlap).T @ stretch @ dct_iv @ flip
    pre_filter = butterfly @ middle @ butterfly / 2
    return np.linalg.inv(pre_filter).astype(np.float32)


def initial_field(network: BayesNetwork, seed: int) -> InitialField:
    """Return the bases and the profiles that a fit from nothing starts with."""
    rng = np.random.default_rng(seed)
    pairs = [_dct_basis(network.tile)]
    pairs += [_oriented_basis(network.tile, number, rng) for number in range(1, network.bases)]
    bases = np.array([functions for functions, _ in pairs])
    spectra = np.array([spectrum for _, spectrum in pairs])
    spectra = spectra / spectra[:, :4].mean(1, keepdims=True)
    area = network.tile**2
    return InitialField(
        bases,
        _profiles(spectra, network.profiles, _BUSIEST_LUMA_VARIANCE * area),
        _profiles(spectra, network.chroma_profiles, _BUSIEST_CHROMA_VARIANCE * area),
    )


def _dct_functions(tile: int) -> np.ndarray:
    """Return (functions, pixels): the 2-D DCT of a tile, without its constant function."""
    return np.kron(dct_matrix(tile), dct_matrix(tile))[1:]


def _dct_basis(tile: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the DCT's functions by falling variance, and those variances under a power law."""
    squares = np.arange(tile) ** 2
    spectrum = (0.5 + np.add.outer(squares, squares)).ravel()[1:] ** -1.4
    order = np.argsort(-spectrum, kind="stable")
    return _dct_functions(tile)[order], spectrum[order]


def _oriented_basis(
    tile: int, number: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal components of a random oriented texture, and their falling variances.

    `number` picks the texture's angle and its kind, so that successive bases differ in both.
    """
    # Each pixel's (down, right) from the tile's centre, in tiles.
    points = (np.indices((tile, tile)).reshape(2, -1).T + 0.5) / tile - 0.5
    # Rotating and reflecting a tile gives the other angles. Every sixth basis follows the axes.
    angle = 0.0 if number % 6 == 1 else np.pi / 4 * (number * _GOLDEN_RATIO % 1)
    along = points @ [np.sin(angle), np.cos(angle)]
    across = points @ [np.cos(angle), -np.sin(angle)]
    elongation = rng.uniform(2, 12)
    distances = np.hypot(
        np.subtract.outer(across, across), np.subtract.outer(along, along) / elongation
    )

    # Two bases in three are busy only in a part of the tile: near a line, or else near a point.
    if number % 4:
        from_busy_part = across - rng.uniform(0, 0.5)
    else:
        down, right = (points - rng.uniform(0, 0.5, 2)).T
        from_busy_part = np.hypot(down, right)
    if number % 3 == 1:
        envelope = np.ones(tile**2)
    else:
        envelope = 0.15 + np.exp(-np.square(from_busy_part / 0.25))
    covariance = np.exp(-2 * distances**1.2) * np.outer(envelope, envelope)

    # Working in the DCT's functions leaves out the tile's mean.
    dct = _dct_functions(tile)
    rising_spectrum, eigenvectors = np.linalg.eigh(dct @ covariance @ dct.T)
    return eigenvectors.T[::-1] @ dct, rising_spectrum[::-1].clip(1e-9)


def _profiles(spectra: np.ndarray, count: int, largest_gain: float) -> np.ndarray:
    """Return (bases, count, functions): each basis's spectrum of variances at rising gains.

    Of every three profiles, one falls more gently than the spectrum, and one more steeply.
    """
    gains = np.geomspace(_CALMEST_VARIANCE, largest_gain, count)[:, None]
    exponents = 1 + 0.2 * (np.arange(count)[:, None] % 3 - 1)
    return gains * spectra[:, None] ** exponents


def initial_siren(shape: SirenShape, seed: int) -> Tensors:
    """Return the tensors of a fresh prior over the SIREN's weights, whose mean adds nothing."""
    rng = np.random.default_rng(seed)
    means = np.zeros(shape.size, np.float32)
    # A layer is (inputs + 1, outputs), with its biases last. The output layer and the skip stay 0.
    for layer in shape.layers(means)[: shape.num_layers - 1]:
        layer[:] = rng.normal(0, 1 / math.sqrt(len(layer)), layer.shape)
        layer[-1] = rng.uniform(-1, 1, layer.shape[1])
    deviations = [
        np.full(rows * columns, _FIRST_SIREN_STD / math.sqrt(rows), np.float32)
        for rows, columns in shape.shapes
    ]
    return {
        "prior_mu": means,
        "prior_std": np.concatenate(deviations),
        "kl_shares": np.ones(shape.size, np.int32),
    }


def grow_prior(network: BayesNetwork, small: Prior, seed: int) -> Tensors:
    """Return the tensors of a smaller prior, with each basis copied to fill a larger network.

    The copies of a basis share out its profiles, from the calmest to the busiest. Each copy repeats
    those that it gets, with a little noise, so that it has as many as before. Raises `ConfigError`
    if the networks differ in any other way.
    """
    copies = _copies_per_basis(network, small)
    tensors = dict(small.tensors)
    stored = tensors["luma_levels"]  # (bases, profiles, functions) of log variances, as bytes.
    expected_kl = coded_log_variances(stored.astype(int) - STORED_LOG_VARIANCE_OFFSET).sum(2)
    # For each new basis, and for each of its profiles, the old one that it starts from.
    old_bases = np.arange(len(stored)).repeat(copies)
    old_profiles = np.argsort(expected_kl, 1).reshape(network.bases, -1).repeat(copies, 1)

    copied = stored[old_bases[:, None], old_profiles]
    jitter_std = _COPY_JITTER if copies > 1 else 0
    jitter = np.random.default_rng(seed).normal(0, jitter_std, copied.shape)
    tensors["luma_levels"] = np.rint(copied + jitter).clip(0, 255).astype(np.uint8)
    for name in ("bases", "predictors", "chroma_levels"):
        tensors[name] = tensors[name][old_bases]

    old_classes = (old_bases[:, None] * network.profiles + old_profiles).ravel()
    tensors["counts.class"] = np.maximum(tensors["counts.class"][..., old_classes] // copies, 1)
    tensors["counts.turn"] = tensors["counts.turn"][old_classes]
    return tensors


def _copies_per_basis(network: BayesNetwork, small: Prior) -> int:
    """Return how many bases each of the small prior's becomes, or raise `ConfigError`."""
    old = small.network
    may_differ = {"bases", "hyperprior_hidden"}
    if (
        isinstance(old, BayesNetwork)
        and old.model_dump(exclude=may_differ) == network.model_dump(exclude=may_differ)
        and not old.hyperprior_hidden
    ):
        copies, remainder = divmod(network.bases, old.bases)
        if remainder == 0 and network.profiles % copies == 0:
            return copies
    raise ConfigError(
        f"to grow from {small.name}, a network may only multiply its bases and add a hyperprior"
    )
