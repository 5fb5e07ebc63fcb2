"""The part of the lossless route for a source file that has no samples to split off.

Such a file is *recompressed* if its format has a way to, as JPEG has with the `jpeg` codec. It is
restored and compared before that counts. Any other file, and one that does not come back the same,
is deflated or stored.
"""

import zlib
from contextlib import suppress
from functools import partial

from bayesinr.codecs.registry.encoders import coefficient_encoder
from bayesinr.decode.frames import Frames
from bayesinr.encode.request import Request
from bayesinr.errors import FormatError
from bayesinr.io.registry import recompressor_of
from bayesinr.io.whole import Recompressor, Whole
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort

_PIECES = 16
_PIECE_BYTES = 2**16
_SMALL_PIECE_BYTES = 2**11
_JPEG_PIECE_BYTES = 2**12  # What repeats in a JPEG's scan lies close by.
# Each of these makes a file at most about so many times smaller than quick Deflate does.
_DEFLATE_GAIN = 1.25
_NOISY_DEFLATE_GAIN = 1.1  # This is for a file that Deflate does not even halve.
_JPEG_GAIN = 3
# A recompressed file takes at least this share of the size that is estimated for it.
_LEAST_SHARE_OF_ESTIMATE = 0.8
_DEFLATE_WON = "kept whole: Deflate makes it smaller than coding its coefficients does"


def smallest_whole(
    file: bytes, request: Request, machine: Machine
) -> tuple[Whole, tuple[str, ...]]:
    """Return the file in the smallest of the forms that give it back byte for byte, and any notes.

    A note says why a file whose format has a recompressor is not recompressed.
    """
    recompressor = recompressor_of(file)
    if not recompressor:
        return Whole.of(file, request.max_pixels), ()
    recompressed = _recompressed(file, recompressor, request, machine)
    if not recompressed:
        note = f"kept whole, with little saving: {recompressor.why_unparsed(file)}"
        return Whole.of(file, request.max_pixels), (note,)
    size = len(recompressed.content)
    if _deflates_to(file, _DEFLATE_GAIN * size, _JPEG_PIECE_BYTES):
        plain = Whole.of(file, request.max_pixels)
        if len(plain.content) <= size:
            return plain, (_DEFLATE_WON,)
    return recompressed, ()


def whole_may_fit(file: bytes, limit: int, max_pixels: int, machine: Machine) -> bool:
    """Return a quick guess at whether `smallest_whole` would take at most `limit` bytes."""
    recompressor = recompressor_of(file)
    if not recompressor:
        return _deflates_to(file, _DEFLATE_GAIN * limit, _PIECE_BYTES)
    if not _deflates_to(file, _JPEG_GAIN * limit, _JPEG_PIECE_BYTES):
        return False
    if _deflates_to(file, _DEFLATE_GAIN * limit, _JPEG_PIECE_BYTES):
        return True
    with suppress(FormatError), Threads(machine.threads) as threads:
        encode = partial(coefficient_encoder(is_fast=True).encode, threads=threads)
        return _LEAST_SHARE_OF_ESTIMATE * recompressor.estimate(file, max_pixels, encode) <= limit
    return False


def may_beat_samples(file: bytes, limit: float) -> bool:
    """Return a quick guess at whether a file deflates to the size of its coded samples.

    The samples' coder has looked for repeats that lie far apart, so small pieces are enough here.
    """
    return _deflates_to(file, _NOISY_DEFLATE_GAIN * limit, _SMALL_PIECE_BYTES)


def _recompressed(
    file: bytes, recompressor: Recompressor, request: Request, machine: Machine
) -> Whole | None:
    """Return the file as its format recompresses it, if it comes back from that the same."""
    encoder = coefficient_encoder(request.prior, is_fast=request.effort == Effort.FAST)
    with suppress(FormatError):
        with Threads(machine.threads) as threads:
            encode = partial(encoder.encode, threads=threads)
            content = recompressor.encode(file, request.max_pixels, encode)
        frames = Frames(encoder.prior, machine.threads)
        whole = recompressor.layout(content, request.max_pixels, frames.decode)
        if whole.describes(file):
            return whole
    return None


def _deflates_to(file: bytes, limit: float, piece_bytes: int) -> bool:
    """Return whether quick Deflate brings a file within `limit` bytes, judged by pieces of it."""
    pitch = max(len(file) // _PIECES, piece_bytes)
    pieces = [file[start : start + piece_bytes] for start in range(0, len(file), pitch)]
    spare_bytes = limit * sum(map(len, pieces)) / len(file)
    deflater = zlib.compressobj(1)
    for piece in pieces:
        spare_bytes -= len(deflater.compress(piece))
        if spare_bytes < 0:  # A photo's PNG is ruled out here after a piece or two.
            return False
    return len(deflater.flush()) <= spare_bytes
