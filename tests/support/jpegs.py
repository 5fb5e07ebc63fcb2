"""JPEG files of every kind that must come back byte for byte, and a codec that needs no prior."""

import io
import struct
import zlib
from functools import cache

import imagecodecs
import numpy as np
from helpers import photo, with_segment
from PIL import Image
from scipy.fft import idctn

from bayesinr.io.formats.jpeg.cutting import CutScan, cut_frame, with_scans
from bayesinr.io.formats.jpeg.huffman_writer import write_scan
from bayesinr.io.formats.jpeg.segments import END, START, segment, segments_of


def deflate_frame(components):
    """Return a frame's coefficients deflated, so that a test of the parser needs no network."""
    return zlib.compress(b"".join(component.coefficients.tobytes() for component in components))


def inflate_frame(payload, components):
    """Fill in the coefficients that `deflate_frame` was given."""
    values = np.frombuffer(zlib.decompress(payload), np.int16)
    for component in components:
        coefficients = component.coefficients
        coefficients.flat = values[: coefficients.size]
        values = values[coefficients.size :]


def jpeg_of(pixels=None, mode="RGB", **options):
    """Return the JPEG that Pillow writes. The usual picture fills no whole number of blocks."""
    file = io.BytesIO()
    image = Image.fromarray(photo(43, 61) if pixels is None else pixels)
    image.convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def with_thumbnail(jpeg, thumbnail, orientation=1):
    """Return a JPEG with an EXIF segment that has an orientation and a thumbnail."""
    first = struct.pack("<HHHIII", 1, 274, 3, 1, orientation, 26)
    second = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0)
    return with_segment(jpeg, 0xE1, b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail)


def _rewritten(jpeg, **changes):
    """Return a JPEG whose scans are written with other habits, and with codes for any run."""
    remainder, _, cut, components = cut_frame(jpeg, 0, 10**7)
    symbols = bytes(16 * zeros + size for zeros in range(16) for size in range(11))
    table = bytes(7) + bytes([len(symbols)]) + bytes(8) + symbols
    tables = segment(0xC4, b"\x10" + table + b"\x11" + table)
    remainder = remainder.replace(b"\xff\xda\0", tables + b"\xff\xda\0")
    frame = cut.headers_in(remainder)
    blocks = np.concatenate([component.coefficients.reshape(-1, 64) for component in components])
    scans = []
    for scan, cut_scan in zip(frame.scans, cut.scans, strict=True):
        habits = cut_scan.habits._replace(**changes)
        scans.append(CutScan(len(write_scan(blocks, frame.header, scan, habits, 10**6)), habits))
    return with_scans(remainder, frame, cut._replace(scans=scans), blocks)


def _with_sampling(across, down):
    """Return a JPEG of 96 x 96 whose first component has these sampling factors."""
    # Its 4 + 1 + 1 or 2 + 1 + 1 blocks are only laid out anew, so the picture is scrambled.
    jpeg = jpeg_of(photo(96, 96), subsampling=2 if across * down == 4 else 1)
    place = jpeg.index(b"\xff\xc0") + 11
    return jpeg[:place] + bytes([16 * across + down]) + jpeg[place + 1 :]


def _without_huffman_tables():
    """Return a JPEG as a webcam writes it."""
    kept = [part.whole for part in segments_of(jpeg_of(photo(160, 160))) if part.marker != 0xC4]
    return START + b"".join(kept)


def _nested():
    """Return a JPEG with a thumbnail, and after its end a preview that has a thumbnail too."""
    main = with_thumbnail(jpeg_of(restart_marker_blocks=2), jpeg_of(photo(24, 32)), orientation=6)
    preview = with_thumbnail(jpeg_of(progressive=True, quality=90), jpeg_of(photo(32, 32)))
    return main + bytes(5) + preview + b"\xff\xd8\xff and no picture"


def _held_bits():
    """Return a JPEG whose refining scans have long runs of nothing but corrections."""
    rng = np.random.default_rng(0)
    coefficients = rng.choice([-12, 12], (8, 8))
    block = np.round(128 + idctn(coefficients, norm="ortho")).astype(np.uint8)
    return jpeg_of(np.tile(block, (8, 8)), "L", progressive=True, quality=100)


ODD_JPEGS = {
    "4:2:0": jpeg_of,
    "4:2:2": lambda: jpeg_of(subsampling=1),
    "4:4:4 at quality 100": lambda: jpeg_of(subsampling=0, quality=100),
    "4:4:0": lambda: _with_sampling(1, 2),
    "4:1:1": lambda: _with_sampling(4, 1),
    "grey": lambda: jpeg_of(mode="L"),
    "grey with sampling factors": lambda: jpeg_of(mode="L", subsampling=2),
    "CMYK": lambda: jpeg_of(mode="CMYK"),
    "12 bits": lambda: bytes(
        imagecodecs.jpeg8_encode(photo().astype(np.uint16) * 16, 95, bitspersample=12)
    ),
    "16-bit quantisation": lambda: jpeg_of(photo(128, 128), qtables=[[300] + [9] * 63] * 2),
    "optimised": lambda: jpeg_of(optimize=True),
    "no Huffman tables": _without_huffman_tables,
    "restarts": lambda: jpeg_of(restart_marker_blocks=1),
    "progressive": lambda: jpeg_of(progressive=True),
    "progressive CMYK": lambda: jpeg_of(mode="CMYK", progressive=True, quality=95),
    "progressive with restarts": lambda: jpeg_of(progressive=True, restart_marker_blocks=5),
    "progressive with held bits": _held_bits,
    "progressive with short runs": lambda: _rewritten(jpeg_of(progressive=True), breaks=(1, 2, 5)),
    "progressive with long runs": lambda: _rewritten(_held_bits(), held_limit=0),
    "zeros as padding": lambda: _rewritten(jpeg_of(restart_marker_blocks=1), padding=b"\0"),
    "any padding": lambda: _rewritten(jpeg_of(restart_marker_blocks=1), padding=b"\x55\0\x2a"),
    "bytes before the end": lambda: jpeg_of().removesuffix(END) + b"\0\1\xff\xff" + END,
    "no end": lambda: jpeg_of().removesuffix(END),
    "bytes after the end": lambda: jpeg_of() + b"\xff\xda\0\2 trailer",
    "inner JPEGs": _nested,
}


@cache
def odd_jpeg(name):
    """Return the JPEG of this name in `ODD_JPEGS`."""
    return ODD_JPEGS[name]()
