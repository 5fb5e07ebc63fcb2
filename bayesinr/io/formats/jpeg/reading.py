"""Reading a JPEG as a page.

The decoder is given only the segments that it needs, so that no tag can refuse the pixels.
"""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bayesinr.image.lanczos import resampled_from_extent
from bayesinr.image.shrinking import shrunk_size
from bayesinr.io.formats.jpeg.metadata import EXTRA_PICTURES, ApplicationSegments, is_for_decoder
from bayesinr.io.formats.jpeg.segments import (
    END,
    FRAMES,
    HUFFMAN_BLOCK_FRAMES,
    START,
    Segment,
    body_of,
    segments_of,
)
from bayesinr.io.limits import Limits
from bayesinr.io.page import DecodedPage, Miniature, is_transposed, orientation_in
from bayesinr.io.pillow import opened_as, page_of_image
from bayesinr.losses import Loss, LossKind, trailing, unread
from bayesinr.settings import Size

# A frame's header: the bits of a sample, the height, the width and the number of components. Three
# bytes follow for each component, and the first is its identifier.
_FRAME_HEADER = struct.Struct(">BHHB")
_PROCESS = 0b11  # The bits of a frame's marker that say how it is coded.
_PROGRESSIVE = 2
# The start of a scan of one to four components, up to the low byte of its header's length.
_SCAN_START = re.compile(rb"\xff\xda\0(?=([\x08\x0a\x0c\x0e].{4}))", re.DOTALL)
_COEFFICIENTS = 64  # Of a block.
_BITS_LEFT_OUT = 0x0F  # In a scan header's last byte: the low bits that later scans must bring.
_FILLERS = (b"", b"\x5a" * 256, b"\xa7" * 256)  # Unlike bytes to go on with after the data.
_LEAST_PIXELS_REDUCED = 2**20  # A smaller miniature might pass for a map of labels.
_REDUCTIONS = (8, 4, 2)  # libjpeg can divide each side by these as it decodes.
# Such a picture is a little blurred and aliased, which does not show if it is then resampled to
# fewer pixels by at least this factor.
_LEAST_OVERSAMPLING = 2
_LATE_SEGMENTS = Loss(LossKind.UNKNOWN, "the metadata that follows its first scan is not kept")
_TRUNCATED = "the file is truncated"


def read(data: bytes, limits: Limits) -> list[DecodedPage]:
    """Return the file's first picture, with its tags, and with all that is left out as losses."""
    return [_read_page(data, limits, _decoded_even_if_unended)]


def read_miniature(data: bytes, limits: Limits) -> Miniature | None:
    """Return a large picture at an eighth of its size, for which every bit of it is still read.

    The result is `None` for a file that is small, unusual or damaged, which only `read` can judge.
    """
    with suppress(OSError, ValueError, IndexError):
        width, height = _reducible_size(data)
        if width * height >= _LEAST_PIXELS_REDUCED:
            page = _read_page(data, limits, partial(_decoded_small, _REDUCTIONS[0]))
            return Miniature(page, width, height)
    return None


def read_shrunk(data: bytes, limits: Limits, size: Size) -> Miniature | None:
    """Return the picture at the size that `size` asks of it, from only its low frequencies.

    The result is `None` if that size needs them all, or if the file is unusual or damaged.
    """
    with suppress(OSError, ValueError, IndexError, ZeroDivisionError):
        width, height = _reducible_size(data)
        exif_block = _applications_in(list(segments_of(data))[:-1]).info.get("exif", b"")
        if is_transposed(orientation_in(exif_block)):
            new_height, new_width = shrunk_size(size, height, width)
        else:
            new_width, new_height = shrunk_size(size, width, height)
        most = min(width / new_width, height / new_height) / _LEAST_OVERSAMPLING
        reduction = next((reduction for reduction in _REDUCTIONS if reduction <= most), None)
        if reduction:
            page = _read_page(data, limits, partial(_decoded_small, reduction))
            extent = width / reduction, height / reduction
            page.pixels = resampled_from_extent(page.pixels, extent, new_width, new_height)
            return Miniature(page, width, height)
    return None


def _reducible_size(data: bytes) -> tuple[int, int]:
    """Return a JPEG's stored (width, height). Raises `ValueError` if Pillow cannot reduce it."""
    (frame,) = (segment for segment in segments_of(data) if segment.marker in FRAMES)
    if frame.marker not in HUFFMAN_BLOCK_FRAMES or frame.content[0] != 8:
        raise ValueError("its samples are not in blocks of 8 bits")
    _, height, width, _ = _FRAME_HEADER.unpack_from(frame.content)
    return width, height


def _applications_in(headers: list[Segment]) -> ApplicationSegments:
    """Return what the segments before the first scan hold of metadata and of colour."""
    applications = ApplicationSegments()
    for segment in headers:
        applications.take(segment.marker, segment.content)
    applications.finish()
    return applications


def _read_page(
    data: bytes, limits: Limits, decode: Callable[[list[Segment], bytes, int], DecodedPage]
) -> DecodedPage:
    """Return the file's first picture. `decode` takes its headers, its scans and its depth."""
    try:
        segments = list(segments_of(data))
    except (ValueError, IndexError) as error:
        raise OSError(_TRUNCATED) from error
    *headers, scans = segments
    bits = 8
    for segment in headers:
        if segment.marker in FRAMES:
            bits, height, width, components = _FRAME_HEADER.unpack_from(segment.content)
            limits.check(width, height, is_measured=bits > 8 and components == 1)
    applications = _applications_in(headers)
    losses = applications.losses + unread("JPEG segments", applications.unknown)
    _, late_segments, trailer = body_of(scans.whole)
    if late_segments:
        losses.append(_LATE_SEGMENTS)
    has_video = b"ftyp" in trailer
    if has_video or EXTRA_PICTURES not in losses:  # Otherwise the trailer is those pictures.
        losses += trailing(trailer)
    needed = [segment for segment in headers if is_for_decoder(segment.marker, segment.content)]
    page = decode(needed, scans.whole, bits)
    if not page.losses:  # Otherwise the profile was of inks, and has been applied.
        applications.info["icc_profile"] = applications.profile
    return replace(
        page,
        info=applications.info,
        losses=page.losses + losses,
        tags=applications.tags,
        is_as_stored=False,
    )


def _file_of(headers: list[Segment], scans: bytes) -> bytes:
    """Return the JPEG of these segments and scans."""
    return b"".join([START, *(segment.whole for segment in headers), scans])


def _decoded_small(reduction: int, headers: list[Segment], scans: bytes, bits: int) -> DecodedPage:
    """Return the samples of a JPEG of 8 bits, with each side divided by one of `_REDUCTIONS`."""
    image = opened_as("JPEG", _file_of(headers, scans))
    image.draft(None, (max(image.width // reduction, 1), max(image.height // reduction, 1)))
    return page_of_image(image)


def _decoded_even_if_unended(headers: list[Segment], scans: bytes, bits: int) -> DecodedPage:
    """Return the samples. A file that lacks only its end marker is read, and a cut one is not."""
    file = _file_of(headers, scans)
    try:
        return _decoded(file, bits)
    except OSError:
        frame = next(segment for segment in headers if segment.marker in FRAMES)
        if not _has_all_scans(scans, frame):
            raise
        # If only the end marker is missing, nothing that follows the data changes a pixel.
        unended = file.removesuffix(b"\xff")
        page, *others = (_decoded(unended + filler + END, bits) for filler in _FILLERS)
        if not all(np.array_equal(page.pixels, other.pixels) for other in others):
            raise
        return page


def _decoded(file: bytes, bits: int) -> DecodedPage:
    """Return the samples of a JPEG. Pillow decodes only 8 bits."""
    if bits == 8:
        return page_of_image(opened_as("JPEG", file))
    import imagecodecs

    if not file.rstrip(b"\0").endswith(END):  # libjpeg would make up the rest.
        raise OSError(_TRUNCATED)
    return DecodedPage.of_array(imagecodecs.jpeg8_decode(file), 2**bits - 1)


def _has_all_scans(scans: bytes, frame: Segment) -> bool:
    """Return whether the scans that begin reach the last bit of every coefficient.

    A progressive file has many scans, and one that is cut between two would decode with no error.
    """
    components = frame.content[_FRAME_HEADER.size :: 3]
    is_progressive = frame.marker & _PROCESS == _PROGRESSIVE
    missing = {(component, index) for component in components for index in range(_COEFFICIENTS)}
    for match in _SCAN_START.finditer(scans):
        # The header has a count, two bytes for each component, and three for what it brings.
        header_bytes = match[1][0] - 2
        header_start = match.end() + 1
        header = scans[header_start : header_start + header_bytes]
        first, last, precision = header[-3:] if is_progressive else (0, _COEFFICIENTS - 1, 0)
        if len(header) == header_bytes and not precision & _BITS_LEFT_OUT:
            indices = range(first, last + 1)
            missing -= {(component, index) for component in header[1:-3:2] for index in indices}
    return not missing
