"""A `siren` prior's rates as `SirenPrior`s, and back."""

import math
from collections.abc import Sequence

import numpy as np

from bayesinr.codecs.loading import parse_config
from bayesinr.codecs.siren.config import network_of, rate_of
from bayesinr.codecs.siren.train import FIRST_BETA, tensors_of
from bayesinr.errors import ConfigError
from bayesinr.inr.embedding import Embedding
from bayesinr.inr.shape import SHARES_PER_NAT
from bayesinr.inr.siren import SirenPrior
from bayesinr.priors.prior import History, Prior, prior_bytes


def modules_of(prior: Prior) -> list[SirenPrior]:
    network, modules = network_of(prior), []
    for rate, beta in enumerate(prior.tensors["beta"].tolist()):
        modules.append(SirenPrior.of_shape(network.shape))
        embedding = Embedding.plain(2, network.embedding, network.top_frequency)
        modules[-1].take(rate_of(prior, rate), embedding, beta)
    return modules


def file_of(modules: Sequence[SirenPrior], tile: int, overlap: int) -> bytes:
    tops = {round(x.embedding.top_frequency, 6) for x in modules if x.embedding}
    if len({x.shape for x in modules}) != 1 or len(tops) > 1:
        raise ConfigError("give at least one SirenPrior, and all of one shape and top frequency")
    shape = modules[0].shape
    if (
        shape.dim_out != 3
        or shape.dim_skip
        or any(x.embedding and len(x.embedding.origin) != 2 for x in modules)
    ):
        raise ConfigError("a prior for images has two coordinates, dim_out=3 and no dim_skip")
    flats = [x.flat() for x in modules]
    bits = (x.kl_shares.sum() / SHARES_PER_NAT / math.log(2) for x in flats)
    rates = [min(max(float(x) / (tile or 512) ** 2, 0.001), 24.0) for x in bits]
    sizes = {"embedding": shape.dim_emb, "hidden": shape.dim_hid, "layers": shape.num_layers}
    network = {
        **sizes,
        "w0": float(shape.w0),
        "c": float(shape.c),
        "tile": tile,
        "overlap": overlap,
    }
    network |= {"top_frequency": tops.pop()} if tops else {}
    config = parse_config({"kind": "siren", "network": network, "fit": {"rates_bpp": rates}})
    betas = [FIRST_BETA if x.beta is None else float(x.beta) for x in modules]
    return prior_bytes(config, History(), tensors_of(flats, np.clip(betas, 1e-9, 1e3).tolist()))
