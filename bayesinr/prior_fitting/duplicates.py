"""Dropping the images that repeat others, so that none is both fitted to and held aside.

Files with the same bytes are always found. To find the same pixels in different files takes
decoding, so that is done only until a fixed number of pixels has been read.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from bayesinr.image.picture import Picture
from bayesinr.training.pool import Reader, Source, area_of

_GLANCE_BYTES = 2**14  # A file is read whole only if another has its size and this much of it.
_MOST_DECODED_PIXELS = 2**25
_LEAST_COUNTED_PIXELS = 2**15  # A smaller file counts as this, so that few are decoded.


def without_duplicates(sources: Sequence[Source], read: Reader) -> list[Source]:
    """Return the sources in their order, without any that repeats an earlier one."""
    glances = [_glance(source) for source in sources]
    glance_counts = Counter(glances)
    seen_digests: set[bytes] = set()
    distinct = []
    decoded_pixels = 0
    for source, glance in zip(sources, glances, strict=True):
        digests = []
        if isinstance(source, Path) and glance is not None and glance_counts[glance] > 1:
            with source.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        if isinstance(source, Picture) or decoded_pixels < _MOST_DECODED_PIXELS:
            parts = read(source)
            decoded_pixels += max(sum(map(area_of, parts)), _LEAST_COUNTED_PIXELS)
            # A file that cannot be read stays in the list, where it counts as skipped.
            digests = [*digests, _pixel_digest(parts)] if parts else []
        if seen_digests.isdisjoint(digests):
            distinct.append(source)
        seen_digests.update(digests)
    return distinct


def _glance(source: Source) -> Hashable:
    """Return a file's size and a digest of its middle, or `None` if there is no file to read."""
    if isinstance(source, Picture) or not source.is_file():
        return None
    try:
        size = source.stat().st_size
        with source.open("rb") as file:
            file.seek(max(size - _GLANCE_BYTES, 0) // 2)
            return size, hashlib.sha256(file.read(_GLANCE_BYTES)).digest()
    except OSError:  # The reader reports it.
        return None


def _pixel_digest(pictures: list[Picture]) -> bytes:
    """Return a digest of the samples in all of some pictures' bands and pages."""
    digest = hashlib.sha256()
    for picture in pictures:
        for part in picture.parts():
            samples = part.pixels if part.stored is None else part.stored
            digest.update(repr(samples.shape).encode())
            digest.update(np.ascontiguousarray(samples).data)
    return digest.digest()
