"""The formats that are a header and raw samples: PNM, PAM and BMP."""

import io
import re
import struct
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from bayesinr.errors import ImageError
from bayesinr.image.display import widened
from bayesinr.image.picture import Picture
from bayesinr.io.limits import Limits
from bayesinr.io.page import Found
from bayesinr.losses import Loss, LossKind, trailing

_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_PNM = re.compile(rb"P([2356])" + (_GAP + rb"(\d{1,9})") * 3 + rb"\s")
_PBM = re.compile(rb"P([14])" + (_GAP + rb"(\d{1,9})") * 2 + rb"\s")
_COMMENT = re.compile(rb"#[ \t]*([^\r\n]*)")
_BMP_START, _V4_BYTES, _V5_BYTES, _EMBEDDED = 14, 108, 124, b"DEBM"


def is_pnm(start: bytes) -> bool:
    return bool(re.match(rb"P[1-7]\s", start))


class PnmHeader(NamedTuple):
    number: int  # After the P.
    width: int
    height: int
    depth: int
    top: int
    length: int  # Of the header.
    tuple_type: bytes = b""

    @property
    def is_bands(self) -> bool:
        return self.depth > 4 or self.tuple_type.startswith(b"CMYK")


def pnm_header(data: bytes) -> PnmHeader:
    if found := _PNM.match(data) or _PBM.match(data):
        number, width, height, top, *_ = *map(int, found.groups()), 1
        header = PnmHeader(number, width, height, 3 if number in (3, 6) else 1, top, found.end())
    else:
        end = data.find(b"\nENDHDR\n", 0, 2**16)
        fields = dict(re.findall(rb"^(\w+)[ \t]+(\w+)", data[: max(end, 0)], re.MULTILINE))
        numbers = [fields.get(x, b"") for x in (b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL")]
        if not all(x.isdigit() for x in numbers):
            raise ImageError("its header is damaged")
        header = PnmHeader._make([7, *map(int, numbers), end + 8, fields.get(b"TUPLTYPE", b"")])
    if not 0 < header.top < 2**16 or not header.depth:
        raise ImageError("its header is damaged")
    return header


def _pnm_samples(header: PnmHeader, body: bytes) -> tuple[np.ndarray, bytes]:
    """Flat, and what follows them."""
    count = header.width * header.height * header.depth
    if header.number == 1:
        digits = b"".join(_COMMENT.sub(b"", body).split())
        return 1 - (np.frombuffer(digits[:count], np.uint8) & 1), digits[count:]
    if header.number < 4:
        words = _COMMENT.sub(b"", body).split(None, count)
        return np.array(words[:count], np.uint16), b"".join(words[count:])
    if header.number == 4:
        pitch = -(-header.width // 8)
        rows = np.frombuffer(body, np.uint8, min(header.height, len(body) // pitch) * pitch)
        bits = np.unpackbits(~rows.reshape(-1, pitch), 1, header.width)
        return bits.ravel(), body[len(rows) :]
    dtype = np.dtype("u1" if header.top < 256 else ">u2")
    samples = np.frombuffer(body, dtype, min(count, len(body) // dtype.itemsize))
    return samples, body[samples.nbytes :]


def read_pnm(data: bytes, limits: Limits) -> Found:
    _, width, height, depth, top, length, _ = header = pnm_header(data)
    parts = depth if header.is_bands else 1
    limits.check(width, height, parts=parts, is_measured=top > 255 and depth < 3)
    samples, rest = _pnm_samples(header, data[length:])
    if len(samples) < width * height * depth:
        raise OSError("the file is truncated")
    samples = samples.reshape(height, width, depth)
    if header.is_bands:
        first, *bands = np.moveaxis(widened(samples, top), 2, 0)
        found = Found(first[..., None], bands=bands, is_rescaled=top not in (255, 65535))
    else:
        found = Found.of_array(samples, top)
    more = [Loss(LossKind.FRAMES, "only the first picture in it is kept")]
    notes = [("Comment", x.decode(errors="replace")) for x in _COMMENT.findall(data[:length])]
    losses = more if re.match(rb"\s*P[1-7]", rest) else trailing(rest)
    return replace(found, info={"text": notes}, losses=losses)


def write_pnm(picture: Picture, samples: np.ndarray) -> bytes:
    height, width, channels = picture.pixels.shape
    header = f"P{5 if channels == 1 else 6}\n{width} {height}\n{np.iinfo(samples.dtype).max}\n"
    return header.encode() + samples.astype(samples.dtype.newbyteorder(">")).tobytes()


def read_bmp(image: Image.Image, data: bytes) -> Found:
    found, header = Found.of_image(image), data[_BMP_START : _BMP_START + _V5_BYTES]
    first, length = struct.unpack_from("<II", data, 10)
    bits, compression, size = struct.unpack_from("<HII", header, 14) if length >= 40 else (0, 1, 0)
    pitch, space = (image.width * bits + 31) // 32 * 4, header[56:60] * (length >= _V4_BYTES)
    end = first + (size or len(data) if compression in (1, 2) else pitch * image.height)
    if bits == 32 and found.alpha is None and {*data[first + 3 : end : 4]} not in ({0}, {255}):
        lost = "its fourth channel, which some programs take for alpha, is not kept"
        found.losses.append(Loss(LossKind.UNKNOWN, lost))
    if space == _EMBEDDED and length == _V5_BYTES:
        start, size = struct.unpack_from("<II", header, 112)
        found.info["icc_profile"] = data[_BMP_START + start :][:size]
        end = max(end, _BMP_START + start + size)
    elif space == b"KNIL" or (space == bytes(4) and any(header[60:_V4_BYTES])):
        found.losses.append(Loss(LossKind.COLOUR, "its calibrated or linked colours are not kept"))
    found.losses += trailing(data[end:])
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
