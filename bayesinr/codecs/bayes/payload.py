"""What the `info` command reports of a `bayes` payload.

The payload has three parts: side information, the bits of the SIREN's weights, and the bits of the
linear field's. The side information states no length, so it must be read with the prior to find
where the others start.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from bayesinr.bitstream.container import Container
from bayesinr.codecs.bayes.noise import NOISE_INDEX_STRIDE
from bayesinr.codecs.description import Description, layer_bits

if TYPE_CHECKING:
    from bayesinr.priors.prior import Prior


def describe(container: Container, load: Callable[[], Prior]) -> Description:
    """Return the payload's settings, the bytes of its parts, and the bits of each posterior.

    `load` returns the file's prior.
    """
    # These import numpy, which a caller that only imports this module should not wait for.
    from bayesinr.codecs.bayes.contents import Contents
    from bayesinr.codecs.bayes.field_prior import field_prior_of

    prior = load()
    field_prior = field_prior_of(prior)
    contents = Contents.unpack(container, field_prior)
    field_length = len(contents.field_bits)
    siren_length = len(contents.siren_bits)

    facts = {
        "step_index": NOISE_INDEX_STRIDE * contents.side.noise_index,
        "trellis_state_bits": contents.state_bits,
    }
    sizes = {"field": field_length // 8, "weights": siren_length // 8}
    sizes["side_information"] = len(container.payload) - sum(sizes.values())
    posterior_bits: dict[str, float] = {"field": field_length}
    if siren_length:
        kl_shares = prior.tensors["kl_shares"]
        posterior_bits |= layer_bits(field_prior.network.shape, kl_shares, siren_length)
    return Description(facts, sizes, posterior_bits)
