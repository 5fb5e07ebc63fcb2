"""The WebP method, which stores 8-bit (rows, columns, channels) as lossless WebP.

It suits drawings and screenshots, which repeat themselves. The headers of a WebP file say nothing
that our container does not, so they are cut off, and are put back for Pillow to read.
"""

import io
import struct

import numpy as np
from PIL import Image

from bayesinr.errors import damaged

_MOST_SIDE = 16383  # It is WebP's own limit.
_MOST_PIXELS = 2**26  # It is our format's limit.
# A file has 20 bytes of RIFF headers, which end with the length of its one chunk. That chunk starts
# with 5 bytes for a signature and the picture's size.
_CHUNK_START = 20
_STREAM_START = _CHUNK_START + 5
_SIGNATURE = 0x2F
_HAS_ALPHA = 1 << 28
# For 1 to 4 channels, which of WebP's red, green, blue and alpha hold them.
_RGBA_CHANNELS = {1: [1], 2: [1, 3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}


def suits_webp(samples: np.ndarray) -> bool:
    """Return whether the method can hold an array of this shape and type."""
    height, width, channels = samples.shape
    is_small = max(height, width) <= _MOST_SIDE and height * width <= _MOST_PIXELS
    return samples.dtype == np.uint8 and channels <= 4 and is_small


def pack_webp(samples: np.ndarray, **options: int) -> bytes:
    """Return the samples as a lossless WebP stream with no headers. `options` are Pillow's."""
    channels = samples.shape[2]
    image = Image.fromarray(samples[..., 0] if channels == 1 else samples)
    image = image.convert("RGB" if channels in (1, 3) else "RGBA")
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", lossless=True, exact=True, **options)
    file = buffer.getvalue()
    chunk_length = int.from_bytes(file[_CHUNK_START - 4 : _CHUNK_START], "little")
    return file[_STREAM_START : _CHUNK_START + chunk_length]


def unpack_webp(data: bytes, like: np.ndarray, name: str) -> np.ndarray:
    """Return samples with the shape of `like`, from `pack_webp`'s stream.

    `name` says in an error what the samples are.
    """
    height, width, channels = like.shape
    if not suits_webp(like):
        raise damaged(f"its {name} does not fit the picture")
    size_field = (width - 1) | ((height - 1) << 14) | _HAS_ALPHA
    chunk = struct.pack("<BI", _SIGNATURE, size_field) + data
    padded = chunk + bytes(len(chunk) % 2)
    file = struct.pack("<4sI8sI", b"RIFF", 12 + len(padded), b"WEBPVP8L", len(chunk)) + padded
    try:
        rgba = np.asarray(Image.open(io.BytesIO(file), formats=["WEBP"]).convert("RGBA"))
    except (OSError, EOFError) as error:
        raise damaged(f"its {name} cannot be unpacked") from error
    return rgba[..., _RGBA_CHANNELS[channels]]
