"""A prior at an effort, as one of the codecs under comparison."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from bayesinr.evaluation.others import Codec
from bayesinr.image.picture import Picture
from bayesinr.pipeline.decode import decode
from bayesinr.pipeline.encode import encode
from bayesinr.pipeline.request import Request
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target, Tune


@cache
def _source_digest() -> str:
    """Of all our code, so that no point is kept from another encoder, released or not."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def ours(
    prior: Prior, effort: Effort, tune: Tune, qualities: Sequence[float], machine: Machine
) -> Codec:
    """Measures are of the mean, with no texture."""
    Request.for_measuring(prior, Target(tune=tune), effort)  # It refuses a prior that cannot.

    def written(picture: Picture, **amount: Any) -> bytes:
        request = Request.for_measuring(prior, Target(tune=tune, **amount), effort)
        return bytes(encode(picture, request, machine).data)

    return Codec(
        f"{Path(prior.name).stem} ({prior.id}) {effort}" + " eye" * (tune == Tune.EYE),
        sorted(qualities),
        lambda picture, x: written(picture, quality=x),
        lambda data, _: decode(data, prior).pixels,
        f"{prior.hash.hex()[:16]} {_source_digest()}",
        lambda picture, size: written(picture, bytes=size),
    )
