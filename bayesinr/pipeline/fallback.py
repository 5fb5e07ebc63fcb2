"""The lossless file that takes a lossy file's place where it is smaller.

A JPEG of low quality, a palette PNG or a stack of equal pages can cost less as it is than under a
lossy target. The lossless file may hold no metadata that the lossy one would have left out, so a
source that has some is scrubbed first. Nothing is coded unless a quick estimate says it may win.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bayesinr.codecs.registry.encoders import sample_encoder
from bayesinr.errors import BayesinrError
from bayesinr.image.metadata import metadata_lost, selected
from bayesinr.image.picture import Picture
from bayesinr.io.failures import explained
from bayesinr.io.inputs import Array
from bayesinr.io.limits import Limits
from bayesinr.io.opening import open_array, open_source
from bayesinr.io.reading import file_bytes, picture_in
from bayesinr.io.registry import may_be_recompressed, scrubber_of
from bayesinr.io.source import Keeping, SourceFile
from bayesinr.losses import Loss, LossKind
from bayesinr.pipeline.request import Encoded
from bayesinr.settings import Keep

# A reader leaves these out of a picture, but they tell nothing more than the picture does.
_HARMLESS_LOSSES = (
    LossKind.INDICES,
    LossKind.COLOUR,
    LossKind.DEPTH,
    LossKind.FRAMES,
    LossKind.HIDDEN_COLOUR,
)
_PIECES = 16
_PIECE_BYTES = 2**16
_JPEG_GAIN = 3  # libjxl makes a JPEG at most about this many times smaller than quick Deflate does,
_DEFLATE_GAIN = 1.25  # and thorough Deflate any other file.
_SAMPLED_PARTS = 3
_MEASUREMENT_GAIN = 2  # For what the estimate cannot see: like pages, and unused low bits.


class Original(NamedTuple):
    """A picture that is to be coded, with what it was read from."""

    picture: Picture
    origin: Path | bytes | Array | None = None
    name: str = ""
    limits: Limits = Limits()


class _Candidate(NamedTuple):
    """A source for a lossless file, and what that lacks of the original."""

    source: Picture | SourceFile
    losses: tuple[Loss, ...] = ()  # Besides metadata.
    is_scrubbed: bool = False


def metadata_losses(original: Picture, kept: Picture, keep: Keep) -> list[Loss]:
    """Return the metadata that `kept` lacks, each with its cause or with the way to keep it."""
    hint = "it is past the limits" if keep == Keep.ALL else "--keep-metadata keeps it"
    return [x._replace(text=f"{x.text}; {hint}") for x in metadata_lost(original, kept)]


def smaller_lossless(
    original: Original,
    keep: Keep,
    limit: int,
    encode_lossless: Callable[[Picture | SourceFile], Encoded],
) -> Encoded | None:
    """Return the smallest lossless file with only the metadata of `keep`, if it fits `limit`."""
    kept = selected(original.picture, keep)
    smallest = None
    for candidate in _candidates(original, kept, keep, limit):
        encoded = encode_lossless(candidate.source)
        if len(encoded.data) > limit:
            continue
        if candidate.is_scrubbed:
            told = [] if keep == Keep.NONE else metadata_losses(original.picture, kept, keep)
            losses = (*encoded.losses, *candidate.losses, *told)
            encoded = encoded._replace(losses=losses, is_lossless=False)
        smallest = encoded
        limit = len(encoded.data) - 1
    return smallest


def _candidates(original: Original, kept: Picture, keep: Keep, limit: int) -> Iterator[_Candidate]:
    """Yield the sources whose lossless files may fit. The most complete one comes first."""
    samples_may_fit = _samples_may_fit(kept, limit)
    lacks_metadata = bool(metadata_lost(original.picture, kept))
    holds_source = False
    if isinstance(original.origin, Array):
        if samples_may_fit:
            yield _Candidate(open_array(original.origin, Keeping.ALL, original.limits))
        return
    if original.origin is not None:
        for candidate in _file_candidates(original, kept, keep, limit, samples_may_fit):
            holds_source |= not candidate.is_scrubbed
            yield candidate
    if samples_may_fit and (keep == Keep.NONE or not holds_source):
        yield _Candidate(kept, is_scrubbed=lacks_metadata)


def _file_candidates(
    original: Original, kept: Picture, keep: Keep, limit: int, samples_may_fit: bool
) -> Iterator[_Candidate]:
    """Yield the original's file as it is, and scrubbed, where each is allowed and may fit."""
    assert isinstance(original.origin, Path | bytes)
    picture = original.picture
    # A file that cannot be scrubbed, or has changed since it was read, is no candidate.
    with suppress(BayesinrError), explained():
        data = file_bytes(original.origin, original.limits)
        scrubber = None if keep == Keep.ALL else scrubber_of(data)
        files = [data] if keep == Keep.ALL or _holds_only(kept, picture) else []
        if scrubber:
            files.append(scrubber(data, kept))
        for file in dict.fromkeys(files):
            if not samples_may_fit and not _bytes_may_fit(file, limit):
                continue
            reread = picture_in(file, original.limits, original.name)
            if not _look_alike(picture, reread):
                continue
            source = open_source(file, original.name, Keeping.ALL, original.limits)
            losses = tuple(loss for loss in picture.losses if loss not in reread.losses)
            yield _Candidate(source, losses, is_scrubbed=file != data)


def _holds_only(kept: Picture, original: Picture) -> bool:
    """Return whether the original's file has no metadata and no unread part beyond `kept`."""
    is_all_read = all(loss.kind in _HARMLESS_LOSSES for loss in original.losses)
    return is_all_read and not metadata_lost(original, kept)


def _look_alike(first: Picture, second: Picture) -> bool:
    """Return whether two pictures have the same samples, alpha, mask and colour tags."""

    def content(part: Picture) -> tuple[object, ...]:
        planes = [None if x is None else x.tobytes() for x in (part.values, part.alpha, part.mask)]
        tags = part.profile, part.srgb, part.gamma, part.primaries, part.code_points
        return part.pixels.shape, planes, part.no_data, tags

    ours, theirs = list(first.parts()), list(second.parts())
    if len(ours) != len(theirs):
        return False
    return all(content(a) == content(b) for a, b in zip(ours, theirs, strict=True))


def _samples_may_fit(picture: Picture, limit: int) -> bool:
    """Return whether exact samples may take `limit` bytes, judged by strips of a few parts."""
    parts = list(picture.parts())
    gain = _MEASUREMENT_GAIN if picture.used or picture.is_measurement else 1
    limit_per_sample = gain * limit / sum(part.pixels.size for part in parts)
    return any(
        sample_encoder().might_fit(part.pixels, round(limit_per_sample * part.pixels.size))
        for part in parts[:: -(-len(parts) // _SAMPLED_PARTS)]
    )


def _bytes_may_fit(file: bytes, limit: int) -> bool:
    """Return whether the file, kept whole, may take `limit` bytes, judged by pieces of it."""
    pitch = max(len(file) // _PIECES, _PIECE_BYTES)
    pieces = [file[start : start + _PIECE_BYTES] for start in range(0, len(file), pitch)]
    gain = _JPEG_GAIN if may_be_recompressed(file) else _DEFLATE_GAIN
    spare_bytes = gain * limit * sum(map(len, pieces)) / len(file)
    deflater = zlib.compressobj(1)
    for piece in pieces:
        spare_bytes -= len(deflater.compress(piece))
        if spare_bytes < 0:  # A photo's PNG is ruled out here after a piece or two.
            return False
    return len(deflater.flush()) <= spare_bytes
