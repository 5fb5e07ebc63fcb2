"""The weights that a fit starts from: random ones, around those of a smaller prior if it has one.

Nothing that the smaller network had reads what is new, so the grown one starts as its equal.
"""

from collections.abc import Iterator
from typing import cast

import numpy as np

from bayesinr.codecs.photo.architecture import PhotoNetwork, every_tensor, siren_shape, tiers
from bayesinr.codecs.photo.config import PhotoConfig
from bayesinr.errors import ConfigError
from bayesinr.priors.prior import Prior, Tensors

_FIRST_STD = 0.01  # As a share of each layer's scale.


def unfitted(config: PhotoConfig) -> Tensors:
    """Return random tensors for a prior that starts from nothing."""
    rng = np.random.default_rng(config.fit.seed)
    shape = siren_shape(config.network)
    tensors = {
        name: rng.normal(0, std, size).astype(np.float32)
        for name, (size, std) in every_tensor(config.network).items()
    }
    for name, tensor in tensors.items():
        if name.endswith(".cross"):
            tensor[:, 0] += 0.5  # A site starts by heeding itself.
    siren = {"prior_std": _FIRST_STD * shape.scales, "kl_shares": np.ones(shape.size, np.int32)}
    return tensors | siren


def _insert(old: np.ndarray, new: np.ndarray, last: int) -> None:
    """Write a matrix into a larger one, whose new inputs then do not reach the old outputs.

    Rows are outputs. The `last` columns stay at the end, and the others at the start.
    """
    rows = len(old)
    first = old.shape[1] - last
    new[:rows] = 0
    new[:rows, :first] = old[:, :first]
    new[:rows, new.shape[1] - last :] = old[:, first:]


def _kept(config: PhotoConfig, small: Prior) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the small prior's tensors, under each name that they must have in the grown one."""
    splits = len(tiers(config.network)) > len(tiers(cast(PhotoNetwork, small.network)))
    for name, tensor in small.tensors.items():
        if splits and name.startswith("context"):
            yield name.replace("context", "coarse"), tensor
        if not (splits and name.startswith(("context.closing", "context.correct"))):
            yield name, tensor


def grown(config: PhotoConfig, small: Prior) -> Tensors:
    """Return tensors of the config's shapes that code a picture just as `small` does."""
    network = small.network
    if not isinstance(network, PhotoNetwork):
        raise ConfigError(f"grown_from must name a photo prior, and {small.name} is {small.kind}")
    tensors = unfitted(config)
    kept = dict(_kept(config, small))
    if any(
        name not in tensors or np.greater(x.shape, tensors[name].shape).any()
        for name, x in kept.items()
    ):
        raise ConfigError(f"the network is smaller than {small.name}'s, so it cannot grow")
    for name in every_tensor(config.network):
        tier = tiers(network)[-1 if name.startswith("coarse") else 0]
        old = kept.get(name)
        new = tensors[name]
        if old is None:
            if ".project." in name:  # A new residual block starts by adding nothing.
                new[:] = 0
        elif name.startswith("siren"):
            _insert(old.T, new.T, 1)
        elif name.endswith("levels") or old.ndim != 2:
            new[tuple(map(slice, old.shape))] = old
        else:
            has_extras = name.endswith(("expand.weight", "chroma_hidden.weight"))
            _insert(old, new, old.shape[1] - tier.channels if has_extras else 0)
    if siren_shape(network) == siren_shape(config.network):
        tensors |= {name: small.tensors[name] for name in ("prior_std", "kl_shares")}
    return tensors
