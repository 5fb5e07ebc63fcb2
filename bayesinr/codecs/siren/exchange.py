"""Converting between a `siren` prior's file and the torch modules that researchers work with.

A file has one or more *rates*. Each is a set of means and deviations for a SIREN's weights, and
becomes one `SirenPrior`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesinr.codecs.loading import parse_config
from bayesinr.codecs.siren.config import network_of, weight_prior_of
from bayesinr.codecs.siren.train import FIRST_BETA, tensors_of
from bayesinr.errors import ConfigError
from bayesinr.inr.model import SirenPrior
from bayesinr.inr.network.embedding import Embedding
from bayesinr.inr.network.shape import SHARES_PER_NAT, WeightPrior
from bayesinr.inr.probe import require_plain
from bayesinr.priors.prior import History, Prior, prior_bytes

_ASSUMED_SIDE = 512  # A prior with one tile for the whole picture is rated at this side.


def modules_of(prior: Prior) -> list[SirenPrior]:
    """Return a module for each of a `siren` prior's rates, with the embedding that a tile has."""
    network = network_of(prior)
    modules = []
    for rate, beta in enumerate(prior.tensors["beta"].tolist()):
        module = SirenPrior.of_shape(network.shape)
        embedding = Embedding.plain(2, network.embedding, network.top_frequency)
        module.take(weight_prior_of(prior, rate), embedding, beta)
        modules.append(module)
    return modules


def file_of(modules: Sequence[SirenPrior], tile: int, overlap: int) -> bytes:
    """Return the file of a prior that has these modules as its rates.

    `tile` and `overlap` are in pixels. Modules that cannot code a picture raise a `ConfigError`.
    """
    network = _network_table(modules) | {"tile": tile, "overlap": overlap}
    for module in modules:
        require_plain(module)
    weight_priors = [module.flat() for module in modules]
    rates_bpp = [_expected_bpp(weight_prior, tile) for weight_prior in weight_priors]
    config = parse_config({"kind": "siren", "network": network, "fit": {"rates_bpp": rates_bpp}})
    betas = [FIRST_BETA if module.beta is None else float(module.beta) for module in modules]
    tensors = tensors_of(weight_priors, np.clip(betas, 1e-9, 1e3).tolist())
    return prior_bytes(config, History(), tensors)


def _network_table(modules: Sequence[SirenPrior]) -> dict[str, Any]:
    """Return the keys of a config's `[network]` table that the modules settle, if they agree."""
    embeddings = [module.embedding for module in modules if module.embedding]
    top_frequencies = {round(embedding.top_frequency, 6) for embedding in embeddings}
    if len({module.shape for module in modules}) != 1 or len(top_frequencies) > 1:
        raise ConfigError("give at least one SirenPrior, and all of one shape and top frequency")
    shape = modules[0].shape
    has_two_coordinates = all(len(embedding.origin) == 2 for embedding in embeddings)
    if shape.dim_out != 3 or shape.dim_skip or not has_two_coordinates:
        raise ConfigError("a prior for images has two coordinates, dim_out=3 and no dim_skip")
    table = {
        "embedding": shape.dim_emb,
        "hidden": shape.dim_hid,
        "layers": shape.num_layers,
        "w0": float(shape.w0),
        "c": float(shape.c),
    }
    if top_frequencies:
        table["top_frequency"] = top_frequencies.pop()
    return table


def _expected_bpp(prior: WeightPrior, tile: int) -> float:
    """Return the KL that a prior expects, in bits per pixel, within the range a config allows."""
    bits = float(prior.kl_shares.sum() / SHARES_PER_NAT / math.log(2))
    return min(max(bits / (tile or _ASSUMED_SIDE) ** 2, 0.001), 24.0)
