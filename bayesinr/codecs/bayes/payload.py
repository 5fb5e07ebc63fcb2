"""What `info` says of a `bayes` payload. Its parts have no lengths, so the prior must read them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from bayesinr.codecs.bayes.layout import INDICES_PER_GRADE
from bayesinr.codecs.interface import Description
from bayesinr.format.container import Container

if TYPE_CHECKING:
    from bayesinr.priors.prior import Prior


def describe(container: Container, load: Callable[[], Prior]) -> Description:
    from bayesinr.codecs.bayes.contents import Contents
    from bayesinr.codecs.bayes.field import field_of

    contents = Contents.unpack(container, field_of(load()))
    step_index = INDICES_PER_GRADE * contents.side.grade
    field, weights = len(contents.field) // 8, len(contents.siren) // 8
    side = len(container.payload) - field - weights
    facts = {"step_index": step_index, "trellis_state_bits": contents.state_bits}
    return Description(facts, {"field": field, "weights": weights, "side_information": side})
