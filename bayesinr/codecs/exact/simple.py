"""Methods that predict little or nothing, for drawings and masks of (rows, columns, channels)."""

import io
import struct

import numpy as np
from PIL import Image

from bayesinr.bitstream.deflate import inflate
from bayesinr.bitstream.fields import Cursor
from bayesinr.codecs.exact.floats import bits_of
from bayesinr.codecs.exact.shuffled import little
from bayesinr.errors import damaged

_WEBP_SIDE, _WEBP_PIXELS, _WEBP_HEADER = 16383, 2**26, 25


def differenced(samples: np.ndarray, axes: int) -> bytes:
    """`axes` is 1 for rows, plus 2 for columns."""
    samples = bits_of(samples)
    for axis in (0, 1):
        if axes >> axis & 1:
            samples = np.diff(samples, axis=axis, prepend=samples.dtype.type(0))
    return little(samples).tobytes()


def from_deflate(data: bytes, axes: int, like: np.ndarray, name: str) -> np.ndarray:
    if len(content := inflate(data, like.nbytes, name)) != like.nbytes:
        raise damaged(f"its {name} does not fit the picture")
    samples = np.frombuffer(content, f"<u{like.itemsize}").astype(f"u{like.itemsize}")
    samples = samples.reshape(like.shape)
    for axis in (0, 1):
        if axes >> axis & 1:
            samples = samples.cumsum(axis, dtype=samples.dtype)
    return samples.view(like.dtype)


def suits_webp(like: np.ndarray) -> bool:
    height, width, channels = like.shape
    is_small = max(height, width) <= _WEBP_SIDE and height * width <= _WEBP_PIXELS
    return like.dtype == np.uint8 and channels <= 4 and is_small


def as_webp(samples: np.ndarray, **options: int) -> bytes:
    channels = samples.shape[2]
    image = Image.fromarray(samples[..., 0] if channels == 1 else samples)
    image.convert("RGB" if channels % 2 else "RGBA").save(
        file := io.BytesIO(), "WEBP", lossless=True, exact=True, **options
    )
    data = file.getvalue()
    return data[_WEBP_HEADER : 20 + int.from_bytes(data[16:20], "little")]


def from_webp(data: bytes, like: np.ndarray, name: str) -> np.ndarray:
    height, width, channels = like.shape
    if not suits_webp(like):
        raise damaged(f"its {name} does not fit the picture")
    body = struct.pack("<BI", 0x2F, width - 1 | height - 1 << 14 | 1 << 28) + data
    padded = body + bytes(len(body) % 2)
    file = struct.pack("<4sI8sI", b"RIFF", 12 + len(padded), b"WEBPVP8L", len(body)) + padded
    try:
        rgba = np.asarray(Image.open(io.BytesIO(file), formats=["WEBP"]).convert("RGBA"))
    except (OSError, EOFError) as error:
        raise damaged(f"its {name} cannot be unpacked") from error
    return rgba[..., ([1], [1, 3], [0, 1, 2], [0, 1, 2, 3])[channels - 1]]


def as_two_colours(samples: np.ndarray) -> bytes | None:
    samples = bits_of(samples)
    if len(np.unique(samples[len(samples) // 2, :64], axis=0)) > 2:
        return None
    differs = (samples != samples[0, 0]).any(2)
    other = samples.reshape(-1, samples.shape[2])[differs.argmax()]
    if ((samples != other).any(2) & differs).any():
        return None
    head = little(np.array([samples[0, 0], other])).tobytes()
    if not differs.any():
        return head
    from bayesinr.codecs.exact.predictor import code_bits
    from bayesinr.entropy.range_coder import RangeCoder

    code_bits(coder := RangeCoder(), differs)
    return head + coder.written()


def from_two_colours(data: bytes, like: np.ndarray) -> np.ndarray:
    from bayesinr.codecs.exact.predictor import code_bits
    from bayesinr.entropy.range_coder import RangeCoder

    cursor, bits = Cursor(data), np.zeros(like.shape[:2], np.uint8)
    colours = np.frombuffer(cursor.take(2 * like[0, 0].nbytes), like.dtype.newbyteorder("<"))
    if rest := cursor.rest():
        bits = code_bits(coder := RangeCoder(rest), bits)
        coder.expect_end()
    return colours.astype(like.dtype).reshape(2, -1)[bits]
