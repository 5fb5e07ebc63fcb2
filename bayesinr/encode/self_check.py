"""Step 5 of encoding: checking that a file decodes to what was promised, and measuring its errors.

No sample is decoded twice for this. Exact tiles may be too many to hold, so each is checked as it
is coded. A lossy codec decodes its own payload to measure it. Whatever those two leave unchecked is
checked by decoding the whole file. A *volume* is an array of (slices, rows, columns, channels).
"""

import math
from contextlib import suppress

import numpy as np

from bayesinr.bitstream.bound import Bound
from bayesinr.bitstream.container import Container
from bayesinr.codecs.decoder import SampleDecoder
from bayesinr.decode.file import open_file
from bayesinr.decode.frames import Frames
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_picture
from bayesinr.encode.coded import Coded
from bayesinr.encode.request import Request
from bayesinr.errors import BayesinrError, TargetError
from bayesinr.image.metrics import Errors, Tally, alpha_error, errors_of
from bayesinr.io.layout import Samples, Volume, blocks_of, shape_of
from bayesinr.io.opening import layout_of
from bayesinr.io.source import SourceFile
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.devices import Machine

TRUSTED_PIXELS = 2**50  # The limit for reading what the encoder itself has just written.
_COMPARED_BYTES = 2**20  # Small slices are compared in blocks of about this size.


def check_failed() -> TargetError:
    """Return the error for a file that would not decode to what was promised."""
    return TargetError("the file fails its check against the source; please report this")


def check_file(data: Blob, coded: Coded, request: Request, machine: Machine) -> Errors | None:
    """Return the errors of the decoded file, or raise an error if what should be exact is not.

    The result is `None` for an 8-bit picture in one lossy payload, which its codec has measured.
    """
    if coded.errors:
        return coded.errors
    picture = coded.picture
    assert picture
    parts = list(picture.parts())
    if len(parts) == len(coded.payloads) == 1 and not picture.used:
        return None

    references = request.reference.references if request.reference else None
    options = DecodeOptions(max_pixels=TRUSTED_PIXELS, references=references)
    decoded = decode_picture(open_file(data, request.prior, None, options), machine.threads)
    errors = errors_of(picture, decoded)
    part_pairs = zip(parts, decoded.parts(), strict=True)
    has_wrong_alpha = any(alpha_error(part, decoded_part) for part, decoded_part in part_pairs)
    if has_wrong_alpha or (not coded.payloads and errors.largest):
        raise check_failed()
    return errors


def check_tile(
    data: bytes, samples: np.ndarray, bound: Bound, decoder: SampleDecoder, start: tuple[int, int]
) -> Tally:
    """Return the errors of a coded tile, or raise an error if any is past the bound.

    `start` has the numbers of the tile's volume and of its first slice.
    """
    decoded = decoder.decode(data, samples.shape, samples.dtype, "tile")
    tally = Tally()
    tally.add(start, samples, decoded, bound.exact, bound.keys)
    if bound.noise:
        tally.add_deviations(samples, decoded, bound.noise)
        is_within = tally.deviations <= bound.noise.deviations and math.isfinite(tally.largest)
    else:  # Any bit that differs counts as an error, even in a zero or a NaN.
        is_within = tally.largest <= bound.error
    if not is_within:
        raise check_failed()
    return tally


def joins_again(source: SourceFile, container: Container) -> bool:
    """Return whether a decoder can join the source's layout and samples into the same file.

    `container` has the source's header. A large file is not joined, since that would take as much
    disk again, so there the layout only has to be read back unchanged.
    """
    split = source.split
    with suppress(BayesinrError, ValueError, RuntimeError):
        layout = layout_of(container, split.layout.pack(), TRUSTED_PIXELS, Frames(None, 1).decode)
        if source.data is None:
            return layout == split.layout
        joined = layout.join([samples.values for samples in split.samples], compact=False)
        volumes = layout.read(joined)
        return layout.describes(source.data) and not errors_between(split.samples, volumes).largest
    return False


def errors_between(originals: list[Samples], volumes: list[Volume]) -> Errors:
    """Return the errors of some volumes against their originals, which are read in blocks."""
    tally = Tally()
    for number, (original, volume) in enumerate(zip(originals, volumes, strict=True)):
        shape = shape_of(volume)
        slices_per_block = max(_COMPARED_BYTES * shape.size[0] // max(shape.nbytes, 1), 1)
        for block in blocks_of(shape, slices_per_block):
            expected = original.values[block].astype(shape.dtype, copy=False)
            actual = volume[block].astype(shape.dtype, copy=False)
            tally.add((number, block[0].start), expected, actual, original.exact, original.keys)
            if original.noise:
                tally.add_deviations(expected, actual, original.noise.from_slice(block[0].start))
    return tally.errors()
