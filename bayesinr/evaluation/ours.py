"""A prior at an effort, as one of the codecs under comparison."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from bayesinr.decoder import decode
from bayesinr.devices import Machine
from bayesinr.encoder import encode
from bayesinr.evaluation.others import Codec
from bayesinr.priors.prior import Prior
from bayesinr.settings import Effort, Target


@cache
def _source_digest() -> str:
    """Of all our code, so that no point is kept from another encoder, released or not."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def ours(prior: Prior, effort: Effort, qualities: Sequence[float], machine: Machine) -> Codec:
    return Codec(
        f"{Path(prior.name).stem} ({prior.id}) {effort}",
        sorted(qualities),
        lambda picture, x: encode(picture, prior, Target(quality=x), effort, machine).data,
        lambda data, _: decode(data, prior).pixels,
        f"{prior.hash.hex()[:16]} {_source_digest()}",
        lambda picture, size: encode(picture, prior, Target(bytes=size), effort, machine).data,
    )
