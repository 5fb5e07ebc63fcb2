"""The formats that are a header and raw samples: PNM, PAM and BMP."""

import io
import re
import struct

import numpy as np
from PIL import Image

from bayesinr.errors import ImageError
from bayesinr.images.formats.found import Found, widened
from bayesinr.images.picture import Picture
from bayesinr.settings import check_parts, check_size

_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_PNM = re.compile(rb"P([2356])" + (_GAP + rb"(\d{1,9})") * 3 + rb"\s")
_BMP_START, _V5_BYTES, _EMBEDDED = 14, 124, b"DEBM"


def is_pnm(start: bytes) -> bool:
    """Pillow reads those of one bit a pixel well."""
    return bool(re.match(rb"P[23567]\s", start))


def read_pnm(data: bytes, max_pixels: int) -> Found:
    kind = b""
    if header := _PNM.match(data):
        number, width, height, top = map(int, header.groups())
        depth, body = 1 if number in (2, 5) else 3, data[header.end() :]
    else:
        text, _, body = data.partition(b"\nENDHDR\n")
        fields = dict(re.findall(rb"^(\w+)[ \t]+(\w+)", text[:4096], re.MULTILINE))
        number, kind = 7, fields.get(b"TUPLTYPE", b"")
        numbers = [fields.get(x, b"") for x in (b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL")]
        if not all(x.isdigit() for x in numbers):
            raise ImageError("its header is damaged")
        width, height, depth, top = map(int, numbers)
    check_size(width, height, max_pixels)
    if not 0 < top < 2**16 or not depth:
        raise ImageError("its header is damaged")
    is_bands, count = depth > 4 or kind.startswith(b"CMYK"), width * height * depth
    check_parts(depth * is_bands, count * is_bands, max_pixels)
    if number < 4:
        samples = np.array(re.sub(rb"#[^\r\n]*", b"", body).split()[:count], np.uint16)
    else:
        dtype = np.dtype("u1" if top < 256 else ">u2")
        samples = np.frombuffer(body, dtype, min(count, len(body) // dtype.itemsize))
    if len(samples) < count:
        raise OSError("the file is truncated")
    samples = widened(samples, top).reshape(height, width, depth)
    if is_bands:
        return Found(samples[..., :1], bands=[*np.moveaxis(samples[..., 1:], 2, 0)])
    is_more = body[count * (1 + (top > 255)) :].lstrip()[:1] == b"P" and number > 4
    found = Found.of_array(samples)
    found.losses += ["only the first picture in it is kept"] * is_more
    return found


def write_pnm(picture: Picture, samples: np.ndarray) -> bytes:
    height, width, channels = picture.pixels.shape
    header = f"P{5 if channels == 1 else 6}\n{width} {height}\n{np.iinfo(samples.dtype).max}\n"
    return header.encode() + samples.astype(samples.dtype.newbyteorder(">")).tobytes()


def read_bmp(image: Image.Image, data: bytes) -> Found:
    found, header = Found.of_image(image), data[_BMP_START : _BMP_START + _V5_BYTES]
    if header[:4] == _V5_BYTES.to_bytes(4, "little") and header[56:60] == _EMBEDDED:
        start, length = struct.unpack_from("<II", header, 112)
        found.info["icc_profile"] = data[_BMP_START + start :][:length]
    if found.info.get("dpi") and np.allclose(found.info["dpi"], 96, atol=0.1):
        del found.info["dpi"]  # A BMP must give one, and this is what programs give for none.
    return found


def write_bmp(picture: Picture, samples: np.ndarray) -> bytes:
    across, down, per_inch = picture.resolution or (1, 1, False)
    scale = 1 if per_inch else 96 / min(across, down)
    Image.fromarray(samples).save(file := io.BytesIO(), "BMP", dpi=(across * scale, down * scale))
    data, profile = file.getvalue(), picture.profile
    if not profile:
        return data
    size, first, length = struct.unpack_from("<I4xII", data, 2)
    more = _V5_BYTES - length
    start = struct.pack("<2sI4xII", b"BM", size + more + len(profile), first + more, _V5_BYTES)
    added = struct.pack("<16x4s48xIII4x", _EMBEDDED, 4, size + more - _BMP_START, len(profile))
    return start + data[18 : _BMP_START + length] + added + data[_BMP_START + length :] + profile
