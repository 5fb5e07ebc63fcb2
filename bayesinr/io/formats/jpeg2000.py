"""JPEG 2000, in boxes or as a bare codestream."""

import io
import struct
from dataclasses import replace

import numpy as np
from PIL import Image

from bayesinr.image import calibration, exif
from bayesinr.image.display import widened
from bayesinr.image.ifd import Entry
from bayesinr.image.picture import Picture
from bayesinr.io.failures import Undrawn, undrawn_samples
from bayesinr.io.formats.boxes import box, boxes, inside, others
from bayesinr.io.page import INDICES, Found, check_samples
from bayesinr.losses import unread

_CODESTREAM = b"\xff\x4f\xff\x51"
_GEOTIFF = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")  # A TIFF that holds only the tags.
_INFO_BY_UUID = {
    bytes.fromhex("be7acfcb97a942e89c71999491e3afac"): "xmp",
    bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38"): "iptc",
    b"JpgTiffExif->JP2": "exif",
}
_OPACITY = 1


def _has_alpha(header: bytes, count: int) -> bool:
    """Only a channel definition makes the last band alpha."""
    channels = struct.iter_unpack(
        ">3H", (listed := inside(header, b"cdef")[2:])[: len(listed) // 6 * 6]
    )
    return any((number, kind) == (count - 1, _OPACITY) for number, kind, _ in channels)


def _decoded(image: Image.Image, data: bytes, header: bytes) -> Found:
    sizes = (inside(data, b"jp2c") if header else data).removeprefix(_CODESTREAM)
    count, palette = int.from_bytes(sizes[36:38]), inside(header, b"pclr")
    depths = {*(palette[3 : 3 + palette[2]] if palette else sizes[38 : 38 + 3 * count : 3])}
    if max(depths) & 128:
        raise undrawn_samples(np.dtype("i2"), image.size)
    if len(depths) > 1:
        raise Undrawn("its bands have unlike depths", is_measurement=True, size=image.size)
    top, count = 2 ** (depths.pop() + 1) - 1, palette[2] if palette else count
    is_bands = count in (2, 4) and not _has_alpha(header, count)
    if image.mode == "CMYK" or (top == 255 and not palette and not is_bands):
        return Found.of_image(image)
    import imagecodecs

    samples = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1)
    check_samples(samples)
    samples = samples.reshape(*samples.shape[:2], count)
    found = Found.of_array(samples[..., : count - is_bands], top)
    bands = [widened(samples[..., -1], top)] if is_bands else []
    return replace(found, bands=bands, losses=[INDICES] * bool(palette))


def read(image: Image.Image, data: bytes) -> Found:
    found = _decoded(image, data, header := inside(data, b"jp2h"))
    colour = inside(header, b"colr")
    profile = colour[3:] if colour[:1] in (b"\2", b"\3") and image.mode != "CMYK" else None
    found.info = {"icc_profile": profile, "dpi": image.info.get("dpi")}
    if not (comment := image.info.get("comment", b"")).startswith(
        (b"Created by", b"Kakadu", b"Kdu")
    ):
        found.info["comment"] = comment  # The others only name the encoder.
    if not header:
        return found
    unknown = others(data, b"jP  ,ftyp,jp2h,jp2c,rreq,uuid")
    for content in (content for name, content in boxes(data) if name == b"uuid"):
        if content.startswith(_GEOTIFF):
            tags = exif.parse(content[16:]).items()
            placing = {
                a: x for a, x in tags if a in calibration.SCIENTIFIC and isinstance(x, Entry)
            }
            found.calibration, found.is_scientific = [*calibration.as_tags({**placing})], True
        elif key := _INFO_BY_UUID.get(content[:16]):
            found.info[key] = content[16:]
        else:
            unknown.append("uuid")
    return replace(found, losses=found.losses + unread("boxes", unknown))


def write(picture: Picture, samples: np.ndarray) -> bytes:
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
    header = dict(boxes(inside(data, b"jp2h")))
    if picture.profile:
        header[b"colr"] = b"\2\0\0" + picture.profile
    if picture.alpha is not None:
        colours = picture.pixels.shape[2]
        channels = [x for n in range(colours) for x in (n, 0, n + 1)] + [colours, _OPACITY, 0]
        header[b"cdef"] = struct.pack(f">{len(channels) + 1}H", colours + 1, *channels)
    joined = b"".join(box(name, content) for name, content in header.items())
    return b"".join(box(name, joined if name == b"jp2h" else x) for name, x in boxes(data))
