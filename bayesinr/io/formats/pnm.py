"""The Netpbm formats: PBM, PGM and PPM, which are called PNM together, and PAM.

A file starts with `P` and a digit, which gives its kind. A header in text follows, and then the
samples, in text or in binary. Pillow calls them all PPM, and reads neither PAM nor 16-bit colour.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image.display import widened
from bayesinr.image.picture import Picture
from bayesinr.io.arrays import samples_of
from bayesinr.io.bits import packed_bytes
from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Splitter, Writer, Written
from bayesinr.io.layout import Split
from bayesinr.io.limits import Limits
from bayesinr.io.page import DecodedPage
from bayesinr.io.raster.geometry import Raster
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.raster.plain import split_plain
from bayesinr.losses import Loss, LossKind, trailing
from bayesinr.runtime.blobs import Blob

# The kinds, by the digit after the P.
_TEXT_BITS = 1
_TEXT_GREY = 2
_TEXT_RGB = 3
_BINARY_BITS = 4
_BINARY_GREY = 5
_BINARY_RGB = 6
_PAM = 7

_NUMBER = rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})"  # With the spaces and comments before it.
_PNM_HEADER = re.compile(rb"P([2356])" + 3 * _NUMBER + rb"\s")  # Width, height and white.
_PBM_HEADER = re.compile(rb"P([14])" + 2 * _NUMBER + rb"\s")  # Width and height.
_PAM_FIELD = re.compile(rb"^(\w+)[ \t]+(\w+)", re.MULTILINE)
_PAM_HEADER_END = b"\nENDHDR\n"
_MOST_PAM_HEADER_BYTES = 2**16
_COMMENT = re.compile(rb"#[ \t]*([^\r\n]*)")
_ANOTHER_PICTURE = re.compile(rb"\s*P[1-7]")
_DAMAGED = "its header is damaged"


class _Header(NamedTuple):
    """What a file's header says."""

    kind: int
    width: int
    height: int
    channels: int
    top: int  # The stored value of white.
    length: int  # The header's own, in bytes.
    tuple_type: bytes = b""  # A PAM's name for what its channels are.

    @property
    def has_bands(self) -> bool:
        """Return whether its channels are anything but grey or RGB, and then any alpha."""
        return self.channels > 4 or self.tuple_type.startswith(b"CMYK")

    @property
    def has_text_samples(self) -> bool:
        """Return whether its samples are written as decimal text."""
        return self.kind in (_TEXT_BITS, _TEXT_GREY, _TEXT_RGB)

    @property
    def bits(self) -> int:
        """Return the bits that a binary sample takes."""
        if self.kind == _BINARY_BITS:
            return 1
        return 8 if self.top < 256 else 16


def _header_of(data: bytes) -> _Header:
    """Return a file's header. A damaged one is an error."""
    match = _PNM_HEADER.match(data) or _PBM_HEADER.match(data)
    if match:
        kind, width, height, *white = map(int, match.groups())
        channels = 3 if kind in (_TEXT_RGB, _BINARY_RGB) else 1
        header = _Header(kind, width, height, channels, white[0] if white else 1, match.end())
    else:
        header = _pam_header_of(data)
    if not 0 < header.top < 2**16 or not header.channels:
        raise ImageError(_DAMAGED)
    return header


def _pam_header_of(data: bytes) -> _Header:
    """Return a PAM's header, which has a name and a value on each line."""
    end = data.find(_PAM_HEADER_END, 0, _MOST_PAM_HEADER_BYTES)
    fields = dict(_PAM_FIELD.findall(data[: max(end, 0)]))
    numbers = [fields.get(name, b"") for name in (b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL")]
    if not all(number.isdigit() for number in numbers):
        raise ImageError(_DAMAGED)
    width, height, channels, top = map(int, numbers)
    length = end + len(_PAM_HEADER_END)
    return _Header(_PAM, width, height, channels, top, length, fields.get(b"TUPLTYPE", b""))


def _read(data: bytes, limits: Limits) -> list[DecodedPage]:
    """Return the file's first picture, with the header's comments as its texts."""
    header = _header_of(data)
    limits.check(
        header.width,
        header.height,
        parts=header.channels if header.has_bands else 1,
        is_measured=header.top > 255 and header.channels < 3,
    )
    samples, rest = _flat_samples(header, data[header.length :])
    if len(samples) < header.width * header.height * header.channels:
        raise OSError("the file is truncated")
    samples = samples.reshape(header.height, header.width, header.channels)
    if header.has_bands:
        page = DecodedPage.of_bands(widened(samples, header.top))
        page.is_rescaled = header.top not in (255, 65535)
    else:
        page = DecodedPage.of_array(samples, header.top)
    comments = _COMMENT.findall(data[: header.length])
    texts = [("Comment", comment.decode(errors="replace")) for comment in comments]
    if _ANOTHER_PICTURE.match(rest):
        losses = [Loss(LossKind.FRAMES, "only the first picture in it is kept")]
    else:
        losses = trailing(rest)
    return [replace(page, info={"text": texts}, losses=losses)]


def _flat_samples(header: _Header, body: bytes) -> tuple[np.ndarray, bytes]:
    """Return as many of the picture's samples as `body` has, and the bytes that follow them.

    A PBM stores black as 1, so its bits are inverted.
    """
    count = header.width * header.height * header.channels
    if header.kind == _TEXT_BITS:
        digits = b"".join(_COMMENT.sub(b"", body).split())
        is_black = np.frombuffer(digits[:count], np.uint8) & 1
        return 1 - is_black, digits[count:]
    if header.has_text_samples:
        words = _COMMENT.sub(b"", body).split(None, count)
        return np.array(words[:count], np.uint16), b"".join(words[count:])
    if header.kind == _BINARY_BITS:
        row_bytes = packed_bytes(header.width, 1)
        row_count = min(header.height, len(body) // row_bytes)
        packed = np.frombuffer(body, np.uint8, row_count * row_bytes)
        bits = np.unpackbits(~packed.reshape(-1, row_bytes), axis=1, count=header.width)
        return bits.ravel(), body[len(packed) :]
    dtype = np.dtype("u1" if header.bits == 8 else ">u2")
    samples = np.frombuffer(body, dtype, min(count, len(body) // dtype.itemsize))
    return samples, body[samples.nbytes :]


def _write(picture: Picture) -> Written:
    """Return the picture as a binary PGM or PPM, of 8 or 16 bits."""
    samples = samples_of(picture)
    height, width, colours = picture.pixels.shape
    kind = _BINARY_GREY if colours == 1 else _BINARY_RGB
    header = f"P{kind}\n{width} {height}\n{np.iinfo(samples.dtype).max}\n"
    return Written(header.encode() + samples.astype(samples.dtype.newbyteorder(">")).tobytes())


def _split(file: Blob, max_pixels: int) -> Split | None:
    """Return the file taken apart, unless its samples are text."""
    data = bytes(file)
    header = _header_of(data)
    if header.has_text_samples:
        return None
    raster = Raster.of_run(header.length, header.width, header.height, header.channels, header.bits)
    alpha_is_implied = header.channels in (2, 4) and not header.has_bands
    has_alpha = alpha_is_implied or b"ALPHA" in header.tuple_type
    return split_plain(data, raster, header.top, exact=(header.channels - 1,) if has_alpha else ())


_SPLITTER = Splitter(
    RasterLayout,
    _split,
    rows_holding=lambda rows, height: {rows},
    why_not_in_c=lambda layout, limit: None,
)

FORMAT = FileFormat(
    name="PPM",
    suffixes=(".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
    signature=rb"P[1-6]\s",
    read=_read,
    pillow=PillowReader(),
    writer=Writer(_write, Feature.DEPTH, offered_suffixes=(".ppm", ".pgm")),
    splitter=_SPLITTER,
)

PAM_FORMAT = FileFormat(
    name="PAM", suffixes=(".pam",), signature=rb"P7\s", read=_read, splitter=_SPLITTER
)
