"""What Pillow drops in silence as it loads: a file's true samples, and the scale of a colour key.

These can be seen only before the image is loaded.
"""

import struct

import numpy as np
from PIL import Image, TiffImagePlugin


def _header(image: Image.Image, length: int) -> bytes:
    file = getattr(image, "fp", None)
    if file is None:
        return b""
    position = file.tell()
    file.seek(0)
    header: bytes = file.read(length)
    file.seek(position)
    return header


def _decoder_arguments(image: Image.Image) -> tuple[object, ...]:
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else None
    return arguments if isinstance(arguments, tuple) else (arguments,)


def stored_bits(image: Image.Image) -> int:
    """Bits a sample in the file, or 8 where that cannot be told."""
    arguments = _decoder_arguments(image)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return int(max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))))
    if image.format == "PPM" and isinstance(arguments[-1], int) and arguments[-1] > 255:
        return arguments[-1].bit_length()
    if image.format == "PNG" and len(header := _header(image, 25)) == 25:
        return header[24]
    if image.format == "AVIF":
        flags = _header(image, 4096).partition(b"av1C")[2][2:3] or b"\0"
        return {0x40: 10, 0x60: 12}.get(flags[0] & 0x60, 8)
    if image.format == "JPEG2000":
        size = _header(image, 2**16).partition(b"\xff\x4f\xff\x51")[2]
        return (size[38] & 127) + 1 if len(size) > 38 else 8
    return int(image.info.get("bit_depth", 8))


def is_deep_grey_with_alpha(image: Image.Image) -> bool:
    """Pillow has no mode for it, and opens it as RGBA."""
    return _decoder_arguments(image) == ("LA;16B",)


def declares_other_colours(image: Image.Image) -> bool:
    """Whether code points (ITU-T H.273) name a wide gamut or HDR, which Pillow does not apply."""
    mark, layout = (b"cICP", ">BB") if image.format == "PNG" else (b"colrnclx", ">HH")
    header = _header(image, 4096) if image.format in ("PNG", "AVIF", "HEIF") else b""
    points = header.partition(b"IDAT")[0].partition(mark)[2]
    if len(points) < 4:
        return False
    primaries, transfer = struct.unpack_from(layout, points)
    return primaries not in (1, 2) or transfer in (8, 16, 18)


def deep_colour_key(image: Image.Image) -> np.ndarray | None:
    """The alpha of a 16-bit RGB PNG with a `tRNS` colour, which needs both bytes of a sample."""
    key = image.info.get("transparency")
    file = getattr(image, "fp", None)
    if key is None or file is None or _decoder_arguments(image) != ("RGB;16B",):
        return None
    halves = []
    for raw_mode in ("RGB;16B", "RGB;16L"):  # Each keeps the byte that it takes for the higher.
        again = Image.open(file, formats=["PNG"])
        again.tile = [tile._replace(args=raw_mode) for tile in again.tile]
        halves.append(np.asarray(again).astype(np.uint16))
    return np.uint8(255) * ((halves[0] << 8 | halves[1]) != key).any(2)


def grey_key(key: int, bits: int) -> int:
    """A `tRNS` grey on the scale of the samples, which Pillow widens to 8 bits."""
    return key * 255 // (2**bits - 1) if bits < 8 and key < 2**bits else key
