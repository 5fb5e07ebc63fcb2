"""The formats that are made of boxes: AVIF, HEIF and JPEG 2000."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from bayesinr.images.formats.found import Found, check_samples, refuse_samples, widened
from bayesinr.images.picture import Picture

_CODESTREAM = b"\xff\x4f\xff\x51"


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while start + 8 <= len(data):
        (size, name), header = struct.unpack_from(">I4s", data, start), 8
        if size == 1:
            size, header = int.from_bytes(data[start + 8 : start + 16]), 16
        size = max(size or len(data), header)
        yield name, data[start + header : start + size]
        start += size


def _inside(data: bytes, name: bytes) -> bytes:
    return next((content for own, content in _boxes(data) if own == name), b"")


def _box(name: bytes, content: bytes) -> bytes:
    return (len(content) + 8).to_bytes(4) + name + content


def _properties(data: bytes) -> dict[bytes, bytes]:
    """Of the main picture. A colour box goes by the name of its kind."""
    meta, found = _inside(data, b"meta")[4:], {}
    main, holder = int.from_bytes(_inside(meta, b"pitm")[4:]), _inside(meta, b"iprp")
    listed, links = [*_boxes(_inside(holder, b"ipco"))], io.BytesIO(_inside(holder, b"ipma"))
    with suppress(struct.error, IndexError):
        version, is_wide, items = struct.unpack(">B2xBI", links.read(8))
        for _ in range(items):
            item, count, size = (
                int.from_bytes(links.read(4 if version else 2)),
                links.read(1)[0],
                1 + is_wide % 2,
            )
            for number in [
                int.from_bytes(links.read(size)) % 2 ** (8 * size - 1) for _ in range(count)
            ]:
                if item == main and number:
                    name, content = listed[number - 1]
                    found[content[:4] if name == b"colr" else name] = content
    return found


def _with_code_points(found: Found, properties: dict[bytes, bytes]) -> Found:
    """In these formats a profile comes first."""
    if len(points := properties.get(b"nclx", b"")) >= 8 and not found.info.get("icc_profile"):
        primaries, transfer = points[5], points[7]
        if primaries not in (1, 2) or transfer in (8, 16, 18):
            found.info["code_points"] = bytes(
                [1 if primaries == 2 else primaries, 13 if transfer == 2 else transfer, 0, 1]
            )
    return found


def read_avif(image: Image.Image, data: bytes) -> Found:
    properties, found = _properties(data), Found.of_image(image)
    depths = properties.get(b"pixi", b"")[5:6], properties.get(b"av1C", bytes(3))[2:3]
    bits = depths[0][0] if depths[0] else {0x40: 10, 0x60: 12}.get(depths[1][0] & 0x60, 8)
    if bits > 8:
        import imagecodecs

        deep = imagecodecs.avif_decode(data, image.tell(), numthreads=1)
        found = Found.of_array(widened(deep, 2**bits - 1), found.info)
    rows, columns = found.pixels.shape[:2]
    with suppress(KeyError, struct.error, ZeroDivisionError):
        numbers = struct.unpack(">4IiIiI", properties[b"clap"])
        width, height, right, down = (
            a / b for a, b in zip(numbers[::2], numbers[1::2], strict=True)
        )
        top, left = round(down + (rows - height) / 2), round(right + (columns - width) / 2)
        if min(top, left, height - 1, width - 1, rows - top - height, columns - left - width) >= 0:
            found = found.cropped(top, left, round(height), round(width))
    if len(shape := properties.get(b"pasp", b"")) == 8:
        found.info["aspect"] = struct.unpack(">II", shape)[::-1]
    return _with_code_points(found, properties)


def read_heif(image: Image.Image, data: bytes) -> Found:
    found = Found.of_image(image)
    if (bits := image.info.get("bit_depth", 8)) > 8:
        import pillow_heif

        deep = pillow_heif.open_heif(data, convert_hdr_to_8bit=False)[image.tell()]
        found = Found.of_array(widened(np.array(deep) >> 16 - bits, 2**bits - 1), found.info)
    return _with_code_points(found, _properties(data))


def read_jpeg2000(image: Image.Image, data: bytes) -> Found:
    header = _inside(data, b"jp2h")
    sizes = (_inside(data, b"jp2c") if header else data).removeprefix(_CODESTREAM)
    if sizes[38] & 128:
        raise refuse_samples("signed")
    bits, count = sizes[38] + 1, int.from_bytes(sizes[36:38])
    if bits == 8 or image.mode in ("P", "PA", "CMYK"):
        found = Found.of_image(image)
    else:
        import imagecodecs

        samples = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1)
        check_samples(samples.dtype)
        found = Found.of_array(widened(samples.reshape(*samples.shape[:2], count), 2**bits - 1))
    colour = _inside(header, b"colr")
    profile = colour[3:] if colour[:1] in (b"\2", b"\3") and not found.losses else None
    return replace(found, info={"icc_profile": profile, "dpi": image.info.get("dpi")})


def write_jpeg2000(picture: Picture, samples: np.ndarray) -> bytes:
    if picture.used and samples.ndim == 3:
        import imagecodecs

        spaces = imagecodecs.JPEG2K.CLRSPC
        space = spaces.SRGB if picture.pixels.shape[2] == 3 else spaces.GRAY
        data = bytes(
            imagecodecs.jpeg2k_encode(
                samples, 0, codecformat="jp2", colorspace=space, planar=False, reversible=True
            )
        )
    else:
        Image.fromarray(samples).save(file := io.BytesIO(), "JPEG2000")
        data = file.getvalue()
    if not picture.profile:
        return data
    colour = {b"colr": b"\2\0\0" + picture.profile}
    header = b"".join(_box(name, colour.get(name, x)) for name, x in _boxes(_inside(data, b"jp2h")))
    return b"".join(_box(name, header if name == b"jp2h" else x) for name, x in _boxes(data))
