"""A prior at an effort, as one of the codecs under comparison."""

from collections.abc import Sequence
from pathlib import Path

import torch

from bayesinr.decoder import decode
from bayesinr.encoder import encode
from bayesinr.evaluation.others import Codec
from bayesinr.prior.file import Prior
from bayesinr.settings import Effort, Target


def ours(prior: Prior, effort: Effort, qualities: Sequence[float], device: torch.device) -> Codec:
    return Codec(
        f"{Path(prior.name).stem} ({prior.id}) {effort}",
        sorted(qualities),
        lambda picture, x: encode(picture, prior, Target(quality=x), effort, device).data,
        lambda data, _: decode(data, prior, device).pixels,
        prior.hash.hex()[:16],
        lambda picture, size: encode(picture, prior, Target(bytes=size), effort, device).data,
    )
