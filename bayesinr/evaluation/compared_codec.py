"""The one interface behind which `eval` runs every codec, ours and the standard ones alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesinr.image.picture import Picture

# The names of the codecs that the others are compared with: by PSNR, and by SSIMULACRA2.
ANCHOR = "AVIF"
EYE_ANCHOR = "AVIF for looks"


@dataclass(frozen=True)
class ComparedCodec:
    """A codec with its options fixed, but for one *setting*, such as a quality."""

    name: str
    settings: Sequence[float]  # Those to measure, from the smallest file to the largest.
    write: Callable[[Picture, float], bytes]  # Returns a picture's file at a setting.
    # Takes a file and its original, and returns samples of that picture's shape and type.
    read: Callable[[bytes, Picture], np.ndarray]
    identity: str = ""  # What the results depend on besides the name.
    # Returns a picture's file within a number of bytes, if the codec can aim at a size itself.
    write_within: Callable[[Picture, int], bytes] | None = None
