"""Making a JPEG file smaller by coding its coefficients, and giving the very same bytes back.

A *frame* is one JPEG picture in the file: the main one, or a thumbnail, preview or gain map. Frames
are cut out from the first to the last, and put back from the last to the first. Each step then
undoes exactly one other, however the frames lie within each other. Only one frame's coefficients
are in memory at a time. The caller passes in the codec, which this package does not know.

To *cut out* a frame is to remove its *scans*, which are its Huffman-coded bytes, and to leave its
headers. What is left of the file is the *remainder*. A frame's *cut* says how to write its scans
again, and its *payload* is its coefficients as the codec coded them. The *layout* holds all three,
with the cuts in its *index*. An *MCU* is the group of 8×8 blocks that a scan codes at one place.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import Component
from bayesinr.bitstream.source import MOST_JPEG_FRAMES
from bayesinr.errors import FormatError, LimitError
from bayesinr.image import exif
from bayesinr.io.formats.jpeg import segments
from bayesinr.io.formats.jpeg.cutting import CutFrame, checked_blocks, cut_frame, with_scans
from bayesinr.io.formats.jpeg.frames import next_marker, segments_from
from bayesinr.io.formats.jpeg.layout import JpegLayout, ThumbnailPlace
from bayesinr.io.formats.jpeg.scans import components_in
from bayesinr.io.page import UPRIGHT, orientation_in
from bayesinr.io.whole import FrameDecoder, FrameEncoder, Thumbnail
from bayesinr.limits import check_parts

_MOST_STARTS_TRIED = 4 * MOST_JPEG_FRAMES  # Other data may look like the start of a JPEG.
_INDEX_BYTES = 8  # About what a further frame adds to the index.
_ALL_FRAMES_LIMIT = 2  # All frames together may have this many times the limit on pixels.
# The segments that may hold a thumbnail start with these.
_THUMBNAIL_LABELS = (exif.PREFIX, b"JFXX\0", b"Photoshop 3.0\0")
# A *band* is `_BAND_ROWS` rows of MCUs. An estimate codes one band in every `_BAND_PITCH`.
_BAND_ROWS = 4
_BAND_PITCH = 16


class _CodedFrame(NamedTuple):
    """A file with one more frame cut out, and that frame's coded coefficients."""

    remainder: bytes
    cut: CutFrame
    payload: bytes
    pixels: int


def recompress(file: bytes, max_pixels: int, encode: FrameEncoder) -> bytes:
    """Return a JPEG's packed layout, or raise `FormatError` if its main frame cannot be rebuilt."""
    remainder, main_cut, main_payload, pixels = _code_frame(file, 0, max_pixels, encode)
    cuts = [main_cut]
    payloads = [main_payload]
    thumbnail_ordinal, orientation = _find_thumbnail(file)
    thumbnail_frame = 0
    start = 0
    # An *ordinal* counts the places that look like the start of a JPEG, with the main frame as 0.
    # A further frame that cannot be cut out, or that would save nothing, stays in the remainder.
    for ordinal in range(1, _MOST_STARTS_TRIED):
        start = remainder.find(segments.MAGIC, start + 1)
        if start < 0 or len(cuts) == MOST_JPEG_FRAMES:
            break
        pixels_left = min(_ALL_FRAMES_LIMIT * max_pixels - pixels, max_pixels)
        try:
            inner = _code_frame(remainder, start, pixels_left, encode)
        except (FormatError, LimitError):
            continue
        if ordinal == thumbnail_ordinal:  # It is cut even at a loss, for `restore_thumbnail`.
            thumbnail_frame = len(cuts)
        elif len(inner.payload) + _INDEX_BYTES >= inner.cut.length:
            continue
        remainder = inner.remainder
        cuts.append(inner.cut)
        payloads.append(inner.payload)
        pixels += inner.pixels
    thumbnail = _thumbnail_place(remainder, cuts, thumbnail_frame, orientation)
    return JpegLayout(remainder, cuts, payloads, thumbnail).pack()


def estimate_size(file: bytes, max_pixels: int, encode: FrameEncoder) -> float:
    """Return about how many bytes the main frame's coefficients take, from some bands of them.

    The bands' coded size is scaled up by the frame's count of coefficients other than 0 over
    theirs. It raises `FormatError` as `recompress` does.
    """
    cutting = cut_frame(file, 0, max_pixels)
    mcu_rows, _ = cutting.frame.header.mcu_grid
    bands = np.arange(mcu_rows) // _BAND_ROWS
    is_sampled = bands % _BAND_PITCH == bands[-1] // 2 % _BAND_PITCH  # The middle one is in.
    samples = []
    for coefficients, table, sampling in cutting.components:
        rows = np.repeat(is_sampled, sampling[0])
        samples.append(Component(coefficients[rows], table, sampling))
    return len(encode(samples)) * _detail_in(cutting.components) / _detail_in(samples)


def restore(content: bytes, max_pixels: int, decode: FrameDecoder) -> bytes:
    """Return the JPEG that `recompress` gave this content for."""
    layout = JpegLayout.unpack(content, max_pixels)
    file = layout.remainder
    pixels = 0
    for cut, payload in zip(layout.frames[::-1], layout.payloads[::-1], strict=True):
        header = cut.headers_in(file).header
        pixels += header.width * header.height
        # This refuses frames that together have over `_ALL_FRAMES_LIMIT` times `max_pixels`.
        check_parts(1, -(-pixels // _ALL_FRAMES_LIMIT), max_pixels)
        file = _restore_frame(file, cut, payload, max_pixels, decode)
    return file


def restore_thumbnail(content: bytes, max_pixels: int, decode: FrameDecoder) -> Thumbnail | None:
    """Return the thumbnail of the JPEG that `recompress` gave this content for, if it has one."""
    layout = JpegLayout.unpack(content, max_pixels)
    if not layout.thumbnail:
        return None
    number, length, orientation = layout.thumbnail
    cut = layout.frames[number]
    remainder = layout.remainder[cut.start : cut.start + length]
    payload = layout.payloads[number]
    file = _restore_frame(remainder, cut._replace(start=0), payload, max_pixels, decode)
    return Thumbnail(file, orientation)


def _detail_in(components: list[Component]) -> int:
    """Return the number of coefficients other than 0, plus 1 so that it can be a divisor."""
    return 1 + sum(int(np.count_nonzero(component.coefficients)) for component in components)


def _code_frame(file: bytes, start: int, max_pixels: int, encode: FrameEncoder) -> _CodedFrame:
    """Cut out the frame at an offset, and code its coefficients."""
    remainder, frame, cut, components = cut_frame(file, start, max_pixels)
    return _CodedFrame(remainder, cut, encode(components), frame.header.width * frame.header.height)


def _restore_frame(
    remainder: bytes, cut: CutFrame, payload: bytes, max_pixels: int, decode: FrameDecoder
) -> bytes:
    """Return the file with one more frame's scans in it."""
    frame = cut.headers_in(remainder)
    blocks = checked_blocks(frame, max_pixels)
    decode(payload, components_in(blocks, frame))
    return with_scans(remainder, frame, cut, blocks)


def _find_thumbnail(file: bytes) -> tuple[int, int]:
    """Return how many JPEGs start before the thumbnail, or 0 if there is none, and its orientation.

    That count stays the same while scans are cut out, as an offset would not. In an EXIF segment,
    the thumbnail comes after any preview in the maker's note.
    """
    ordinal = 0
    orientations = []
    for marker, content, end in segments_from(file, len(segments.START)):
        if marker == segments.SCAN:
            break
        if marker == segments.APP1 and content.startswith(exif.PREFIX):
            orientations.append(orientation_in(content))
        if not ordinal and content.startswith(_THUMBNAIL_LABELS) and segments.MAGIC in content:
            ordinal = file.count(segments.MAGIC, 0, end) - 1
    return ordinal, orientations[0] if orientations else UPRIGHT


def _thumbnail_place(
    remainder: bytes, cuts: list[CutFrame], number: int, orientation: int
) -> ThumbnailPlace | None:
    """Return the place of the frame of this number, if it is a whole JPEG that holds no other.

    `restore_thumbnail` rebuilds that frame alone, so it must end with its end marker, define its
    Huffman tables, and have no other frame cut out of it. The number 0 means that there is none.
    """
    cut = cuts[number]
    if not number or cut.implied_tables:
        return None
    with suppress(FormatError):
        end = next_marker(remainder, cut.headers_in(remainder).scans[-1].start)
        holds_another = number + 1 < len(cuts) and cuts[number + 1].start < end
        if remainder.startswith(segments.END, end) and not holds_another:
            return ThumbnailPlace(number, end + len(segments.END) - cut.start, orientation)
    return None
