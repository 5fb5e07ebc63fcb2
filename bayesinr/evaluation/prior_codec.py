"""One of our priors, at one effort and tuning, as a codec that `eval` compares."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from bayesinr.decode.picture import decode
from bayesinr.encode.pipeline import encode
from bayesinr.encode.request import Request
from bayesinr.evaluation.compared_codec import ComparedCodec
from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target, Tune


def prior_codec(
    prior: Prior, effort: Effort, tune: Tune, qualities: Sequence[float], machine: Machine
) -> ComparedCodec:
    """Return the codec whose settings are these qualities. It decodes with no added texture."""
    Request.for_measuring(prior, Target(tune=tune), effort)  # This refuses a tuning that it lacks.

    def compress(picture: Picture, target: Target) -> bytes:
        """Return the picture's file for a target."""
        request = Request.for_measuring(prior, target, effort)
        return bytes(encode(picture, request, machine).data)

    def read(data: bytes, original: Picture) -> np.ndarray:
        """Return the file's samples, which already have the original's shape and type."""
        return decode(data, prior).pixels

    name = f"{Path(prior.name).stem} ({prior.id}) {effort}"
    if tune == Tune.EYE:
        name += " eye"
    return ComparedCodec(
        name,
        settings=sorted(qualities),
        write=lambda picture, quality: compress(picture, Target(tune=tune, quality=quality)),
        read=read,
        identity=f"{prior.hash.hex()[:16]} {_source_digest()}",
        write_within=lambda picture, size: compress(picture, Target(tune=tune, bytes=size)),
    )


@cache
def _source_digest() -> str:
    """Return a hash of the package's code, so that no point is kept from another encoder."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    source = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(source).hexdigest()[:16]
