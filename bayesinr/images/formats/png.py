"""PNG. Its tags are read and written here, so that no large or damaged one refuses the pixels."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.images.formats.found import Found
from bayesinr.images.picture import MAX_METADATA_BYTES, MAX_PROFILE_BYTES, Picture
from bayesinr.settings import check_size

MAGIC = b"\x89PNG\r\n\x1a\n"
_HEADER_END = 33
_XMP_KEY = "XML:com.adobe.xmp"
_METRES_AN_INCH = 0.0254
_COLOUR_TAGS = (b"iCCP", b"gAMA", b"cHRM", b"cICP", b"sRGB")


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each one's name, and all its bytes."""
    start, name = len(MAGIC), b""
    while start + 8 <= len(data) and name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, start)
        yield name, memoryview(data)[start : start + length + 12]
        start += length + 12


def _inflated(data: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    content = stream.decompress(data, limit + 1)
    if not stream.eof:
        raise ValueError
    return content


def _take(info: dict[str, Any], name: bytes, content: bytes) -> None:
    key, _, rest = content.partition(b"\0")
    match name:
        case b"iCCP":
            info["icc_profile"] = _inflated(rest[1:], MAX_PROFILE_BYTES)
        case b"gAMA":
            info["gamma"] = struct.unpack(">I", content)[0] / 1e5
        case b"cHRM":
            info["chromaticity"] = tuple(x / 1e5 for x in struct.unpack(">8I", content))
        case b"cICP":
            info["code_points"] = bytes(struct.unpack("4B", content))
        case b"sRGB":
            info["srgb"] = 0
        case b"eXIf":
            info["exif"] = content
        case b"acTL":
            info["frames"] = struct.unpack(">II", content)[0]
        case b"pHYs":
            *both, per_metre = struct.unpack(">IIB", content)
            info["dpi" if per_metre else "aspect"] = [
                x * _METRES_AN_INCH if per_metre else x for x in both
            ]
        case b"tEXt" | b"zTXt" | b"iTXt":
            is_packed = name == b"zTXt" or (name == b"iTXt" and rest[0])
            rest = rest[2:].split(b"\0", 2)[2] if name == b"iTXt" else rest[name == b"zTXt" :]
            room = MAX_METADATA_BYTES - sum(len(x) for _, x in info["text"])
            text = _inflated(rest, max(room, 0)) if is_packed else rest
            if key.decode("latin-1") == _XMP_KEY:
                info["xmp"] = text
            elif key == b"Raw profile type exif":  # As ImageMagick writes it.
                info.setdefault("exif", bytes.fromhex(text.decode().split(None, 2)[2]))
            else:
                code = "utf-8" if name == b"iTXt" else "latin-1"
                info["text"].append((key.decode("latin-1"), text.decode(code, "replace")))


def read(data: bytes, max_pixels: int) -> Found:
    info: dict[str, Any] = {"text": []}
    kept, losses, key = [MAGIC], [], None
    for name, whole in _chunks(data):
        if name[:1].isupper() or name == b"tRNS":
            kept.append(bytes(whole))
            key = int.from_bytes(whole[8:10]) if name == b"tRNS" else key
            continue
        with suppress(ValueError, IndexError, struct.error, zlib.error):
            if zlib.crc32(whole[4:-4]) == int.from_bytes(whole[-4:]):
                _take(info, name, bytes(whole[8:-4]))
                continue
        if name in _COLOUR_TAGS:
            losses.append(
                f"its {name.decode()} colour chunk is dropped: it is damaged or too large"
            )
    width, height, depth, kind = struct.unpack_from(">IIBB", data, 16)
    check_size(width, height, max_pixels)
    if depth == 16:
        import imagecodecs

        found = Found.of_array(imagecodecs.png_decode(b"".join(kept)))
    else:
        image = Image.open(io.BytesIO(b"".join(kept)), formats=["PNG"])
        if not kind and key is not None:  # Pillow widens the samples, but not their key.
            image.info["transparency"] = key * 255 // (2**depth - 1)
        found = Found.of_image(image)
    if info.get("frames", 1) > 1:
        losses.append(f"only the first frame of {info['frames']} is kept")
    return Found(found.pixels, found.alpha, info, losses)


def _chunk(name: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


def write(picture: Picture, samples: np.ndarray) -> bytes:
    if picture.used and samples.ndim == 3:
        import imagecodecs

        data = bytes(imagecodecs.png_encode(samples, 6, strategy=zlib.Z_RLE))
    else:
        Image.fromarray(samples).save(file := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE)
        data = file.getvalue()
    exif, xmp, text = picture.metadata
    tags = [
        (b"cICP", picture.code_points),
        (b"iCCP", picture.profile and b"ICC Profile\0\0" + zlib.compress(picture.profile)),
        (b"sRGB", b"\0" * picture.srgb),
        (b"gAMA", picture.gamma),
        (b"cHRM", picture.primaries),
        (b"eXIf", exif),
    ]
    if picture.resolution:
        *both, per_inch = picture.resolution
        is_whole = all(x % 1 == 0 for x in both)
        scale = 1 / _METRES_AN_INCH if per_inch else 1 if is_whole else 1e4 / min(both)
        counts = (min(max(round(x * scale), 1), 2**31 - 1) for x in both)
        tags.append((b"pHYs", struct.pack(">IIB", *counts, per_inch)))
    texts = [(key, x.encode(errors="replace")) for key, x in text] + [(_XMP_KEY, xmp)] * bool(xmp)
    for key, value in texts:
        name = key.replace("\0", " ").encode("latin-1", "replace")[:79] or b"Comment"
        tags.append((b"iTXt", name + bytes(5) + value))
    chunks = (_chunk(name, content) for name, content in tags if content)
    return b"".join([data[:_HEADER_END], *chunks, data[_HEADER_END:]])
