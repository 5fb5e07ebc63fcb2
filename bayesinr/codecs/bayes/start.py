"""What a fit of the field starts from: bases for edges and textures at many angles."""

import numpy as np

from bayesinr.codecs.bayes.coarse import cosines
from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.field import coded_log_variances
from bayesinr.codecs.bayes.layout import LOG_VARIANCE_ZERO
from bayesinr.errors import ConfigError
from bayesinr.priors.prior import Prior, Tensors

# Of the step across a border. Above 1, drawing smooths it. That costs the basis a little of its
# orthogonality, and gains 3% of the bytes.
_STRETCH = 1.3
_GOLDEN = 0.618034


def lap_matrix(overlap: int) -> np.ndarray:
    """The post-filter of a time-domain lapped transform (Tran, Liang and Tu, 2003)."""
    places = np.arange(overlap) + 0.5
    fourth = np.sqrt(2 / overlap) * np.cos(np.pi / overlap * np.outer(places, places))
    stretch = np.diag([_STRETCH, *[1] * (overlap - 1)])
    same, flip = np.eye(overlap), np.eye(overlap)[::-1]
    middle = np.eye(2 * overlap)
    middle[overlap:, overlap:] = flip @ cosines(overlap).T @ stretch @ fourth @ flip
    butterfly = np.block([[same, flip], [flip, -same]])
    return np.linalg.inv(butterfly @ middle @ butterfly / 2).astype(np.float32)


def _basis(tile: int, number: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows in falling order of variance, and those variances. The first basis is the cosines."""
    if not number:
        spread = (0.5 + np.add.outer(*[np.arange(tile) ** 2] * 2)).ravel()[1:] ** -1.4
        order = np.argsort(-spread, kind="stable")
        return np.kron(cosines(tile), cosines(tile))[1:][order], spread[order]
    points = (np.indices((tile, tile)).reshape(2, -1).T + 0.5) / tile - 0.5
    angle = np.pi / 4 * (number * _GOLDEN % 1) * (number % 6 != 1)  # Turns give the other angles.
    along, across = (
        points @ x for x in ([np.sin(angle), np.cos(angle)], [np.cos(angle), -np.sin(angle)])
    )
    apart = np.hypot(
        np.subtract.outer(across, across), np.subtract.outer(along, along) / rng.uniform(2, 12)
    )
    # Half of them are busy only in one part of the tile.
    where = (
        across - rng.uniform(0, 0.5)
        if number % 4
        else np.hypot(*(points - rng.uniform(0, 0.5, 2)).T)
    )
    envelope = 0.15 + np.exp(-np.square(where / 0.25)) if number % 3 != 1 else np.ones(tile**2)
    covariance = np.exp(-2 * apart**1.2) * np.outer(envelope, envelope)
    flat = np.kron(cosines(tile), cosines(tile))[1:]
    spread, vectors = np.linalg.eigh(flat @ covariance @ flat.T)
    return vectors.T[::-1] @ flat, spread[::-1].clip(1e-9)


def first_field(network: BayesNetwork, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bases, and luma's and chroma's variances over the noise's. None has the empty slot."""
    rng = np.random.default_rng(seed)
    bases, spreads = map(
        np.array, zip(*(_basis(network.tile, n, rng) for n in range(network.bases)), strict=True)
    )
    spreads = (spreads / spreads[:, :4].mean(1, keepdims=True))[:, None]

    def ladder(count: int, top: float) -> np.ndarray:
        gains = np.geomspace(0.5, top * network.tile**2, count)[:, None]
        return gains * spreads ** (1 + 0.2 * (np.arange(count)[:, None] % 3 - 1))

    return bases, ladder(network.profiles, 60), ladder(network.chroma_profiles, 8)


def grown(network: BayesNetwork, small: Prior, seed: int) -> Tensors:
    """With each basis in several copies, which share out its profiles from the calmest."""
    old, tensors = small.network, dict(small.tensors)
    free = {"bases", "hyperprior_hidden"}
    if (
        not isinstance(old, BayesNetwork)
        or old.model_dump(exclude=free) != network.model_dump(exclude=free)
        or old.hyperprior_hidden
        or network.bases % old.bases
        or network.profiles % (copies := network.bases // old.bases)
    ):
        raise ConfigError(
            f"to grow from {small.name}, a network may only multiply its bases and add a hyperprior"
        )
    log_variances, bases = tensors["luma_levels"], np.arange(old.bases).repeat(copies)
    order = np.argsort(coded_log_variances(log_variances.astype(int) - LOG_VARIANCE_ZERO).sum(2), 1)
    profiles = order.reshape(network.bases, -1).repeat(copies, 1)
    jitter = np.random.default_rng(seed).normal(
        0, 2 * (copies > 1), (*profiles.shape, log_variances.shape[2])
    )
    tensors["luma_levels"] = (
        np.rint(log_variances[bases[:, None], profiles] + jitter).clip(0, 255).astype("u1")
    )
    tensors |= {name: tensors[name][bases] for name in ("bases", "predictors", "chroma_levels")}
    classes = (bases[:, None] * network.profiles + profiles).ravel()
    tensors["counts.class"] = np.maximum(tensors["counts.class"][..., classes] // copies, 1)
    return tensors | {"counts.turn": tensors["counts.turn"][classes]}
