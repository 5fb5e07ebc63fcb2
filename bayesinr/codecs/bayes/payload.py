"""What `info` says of a `bayes` payload. Its parts have no lengths, so the prior must read them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from bayesinr.bitstream.container import Container
from bayesinr.codecs.bayes.layout import NOISE_INDEX_STRIDE
from bayesinr.codecs.interface import Description, layer_bits

if TYPE_CHECKING:
    from bayesinr.priors.prior import Prior


def describe(container: Container, load: Callable[[], Prior]) -> Description:
    from bayesinr.codecs.bayes.contents import Contents
    from bayesinr.codecs.bayes.field import field_of

    prior = load()
    contents = Contents.unpack(container, field_of(prior))
    bits: dict[str, float] = {"field": len(contents.field)}
    if len(contents.siren):
        bits |= layer_bits(
            field_of(prior).network.shape, prior.tensors["kl_shares"], len(contents.siren)
        )
    step_index = NOISE_INDEX_STRIDE * contents.side.noise_index
    field, weights = len(contents.field) // 8, len(contents.siren) // 8
    side = len(container.payload) - field - weights
    facts = {"step_index": step_index, "trellis_state_bits": contents.state_bits}
    return Description(facts, {"field": field, "weights": weights, "side_information": side}, bits)
