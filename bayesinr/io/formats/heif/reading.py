"""Reading a HEIF or an AVIF as a page: one main picture among the file's items.

Pillow decodes it at 8 bits. A deeper one is decoded again by the codec's own library, and what
Pillow leaves out of the container is read here.
"""

import struct
from dataclasses import replace

import numpy as np
from PIL import Image

from bayesinr.image.picture import Home, Tag
from bayesinr.io.formats.boxes import unknown_boxes
from bayesinr.io.formats.heif.items import XMP_TYPE, Items
from bayesinr.io.formats.heif.properties import (
    APPLIED,
    HLG_TRANSFER,
    IDENTITY_MATRIX,
    LINEAR_TRANSFER,
    PQ_TRANSFER,
    SRGB_PRIMARIES,
    SRGB_TRANSFER,
    UNSPECIFIED,
    light_as_png_chunks,
)
from bayesinr.io.page import DecodedPage, orientation_in, pictures_lost
from bayesinr.io.pillow import page_of_image
from bayesinr.losses import Loss, LossKind, listing, unread
from bayesinr.runtime.memory import require_memory

_KNOWN_BOXES = (b"ftyp", b"meta", b"mdat", b"moov")
_PICTURE_TYPES = (b"av01", b"hvc1", b"grid", b"iden", b"iovl", b"tmap", b"jpeg", b"unci", b"avc1")
_GAIN_MAPPED = b"tmap"  # The type of a picture that is derived from another and its gain map.

# Fields of properties.
_FIRST_DEPTH_IN_PIXI = slice(5, 6)
_FLAGS_IN_AV1C = 2
_DEPTH_FLAGS = 0x60
_BITS_BY_FLAGS = {0x40: 10, 0x60: 12}
_NCLX = struct.Struct(">5xBxB")  # The low bytes of the primaries and of the transfer.
_PIXEL_SHAPE = struct.Struct(">II")  # A pixel's relative width and height.
_CROP = struct.Struct(">4IiIiI")  # Four fractions: width, height, and the centre's two offsets.

_FULL_RANGE = 1
_DEEP_PIXEL_BYTES = 8  # Four channels of 16 bits.


def read_avif(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the frame of an AVIF that the image is at, at its full depth and cropped."""
    items = Items.read(data)
    page = page_of_image(image)
    properties = items.properties[items.main]
    bits = _avif_bits(properties)
    if bits > 8:
        page = replace(DecodedPage.of_array(_deep_avif(image, data), 2**bits - 1), info=page.info)
    page = _cropped(page, properties.get(b"clap", b""))
    # Pillow gives the boxes' orientation, which is the one that counts, as EXIF.
    page.orientation = orientation_in(page.info.get("exif", b""))
    page.info["exif"] = items.exif()
    return _with_container(page, items, data, bits)


def read_heif(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the picture of a HEIF that the image is at, at its full depth."""
    page = page_of_image(image)
    bits = image.info.get("bit_depth", 8)
    if bits > 8:
        import pillow_heif

        pictures = pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
        samples = np.array(pictures[image.tell()]) >> (16 - bits)  # It gives them shifted up.
        page = replace(DecodedPage.of_array(samples, 2**bits - 1), info=page.info)
    return _with_container(page, Items.read(data), data, bits)


def _avif_bits(properties: dict[bytes, bytes]) -> int:
    """Return the bits of a sample, by the item's pixel information or else its codec's setup."""
    depth = properties.get(b"pixi", b"")[_FIRST_DEPTH_IN_PIXI]
    if depth:
        return depth[0]
    if b"av1C" not in properties:
        return 8
    return _BITS_BY_FLAGS.get(properties[b"av1C"][_FLAGS_IN_AV1C] & _DEPTH_FLAGS, 8)


def _deep_avif(image: Image.Image, data: bytes) -> np.ndarray:
    """Return the stored samples of the frame that the image is at."""
    import imagecodecs

    # All frames are decoded. Given an index, imagecodecs makes room for one and writes all there.
    frames = getattr(image, "n_frames", 1)
    require_memory(_DEEP_PIXEL_BYTES * frames * image.width * image.height)
    samples = imagecodecs.avif_decode(data, numthreads=1)
    return samples[image.tell()] if frames > 1 else samples


def _cropped(page: DecodedPage, crop: bytes) -> DecodedPage:
    """Return the page within the property `clap`, unless that is absent or impossible."""
    if len(crop) != _CROP.size:
        return page
    numbers = _CROP.unpack(crop)
    numerators, denominators = numbers[::2], numbers[1::2]
    if not all(denominators):
        return page
    width, height, right, down = (a / b for a, b in zip(numerators, denominators, strict=True))
    rows, columns = page.pixels.shape[:2]
    top = round(down + (rows - height) / 2)
    left = round(right + (columns - width) / 2)
    margins = top, left, rows - top - height, columns - left - width
    if min(margins) < 0 or min(height, width) < 1:
        return page
    page = page.cropped(top, left, round(height), round(width))
    if max(rows - height, columns - width) > 1:  # One row or column is only padding.
        page.losses.append(Loss(LossKind.SAMPLES, "the pixels outside its crop are not kept"))
    return page


def _with_container(page: DecodedPage, items: Items, data: bytes, bits: int) -> DecodedPage:
    """Return the page with what its item's properties say, and with the other items as losses."""
    properties = items.properties[items.main]
    code_points = _code_points(properties.get(b"nclx", b""))
    if code_points and not page.info.get("icc_profile"):  # A profile comes before code points.
        page.info["code_points"] = code_points
    pixel_shape = properties.get(b"pasp", b"")
    if len(pixel_shape) == _PIXEL_SHAPE.size:
        pixel_width, pixel_height = _PIXEL_SHAPE.unpack(pixel_shape)
        page.info["aspect"] = pixel_height, pixel_width  # These are densities: the inverse.
    contents = light_as_png_chunks(properties)
    if 8 < bits < 16:  # The samples have been widened, and an AVIF gets this depth again.
        channels = page.pixels.shape[2] + (0 if page.alpha is None else 1)
        contents[b"sBIT"] = bytes([bits]) * channels
    tags = [Tag(Home.PNG, int.from_bytes(name), content) for name, content in contents.items()]
    losses = page.losses + _losses(items, data)
    return replace(page, losses=losses, calibration=tags, is_as_stored=False)


def _code_points(nclx: bytes) -> bytes:
    """Return the content of PNG's `cICP` for a colour property, or nothing if it is like sRGB."""
    if len(nclx) < _NCLX.size:
        return b""
    primaries, transfer = _NCLX.unpack_from(nclx)
    if primaries == UNSPECIFIED:
        primaries = SRGB_PRIMARIES
    if transfer == UNSPECIFIED:
        transfer = SRGB_TRANSFER
    if primaries == SRGB_PRIMARIES and transfer not in (LINEAR_TRANSFER, PQ_TRANSFER, HLG_TRANSFER):
        return b""
    return bytes([primaries, transfer, IDENTITY_MATRIX, _FULL_RANGE])


def _losses(items: Items, data: bytes) -> list[Loss]:
    """Return the loss of every item but the main picture's parts, thumbnails, EXIF and XMP."""
    thumbnails = {link.origin for link in items.links if link.kind == b"thmb"}
    used = items.with_parts({items.main, *thumbnails})
    tiles = {
        link.target
        for link in items.links
        if link.kind == b"dimg" and items.kinds.get(link.origin) != _GAIN_MAPPED
    }
    pictures = []
    unknown = unknown_boxes(data, _KNOWN_BOXES)
    for item, kind in items.kinds.items():
        if item in used or kind.startswith(b"Exif") or XMP_TYPE in kind:
            continue
        item_type = kind[:4]
        role = items.role(item).lower()
        if item_type not in _PICTURE_TYPES:
            unknown.append(item_type.decode("latin-1").strip())
        elif item_type == _GAIN_MAPPED or b"gainmap" in role:
            pictures.append("a gain map")
        elif b"depth" in role or role.endswith(b"auxid:2"):
            pictures.append("a depth map")
        elif item not in tiles:
            pictures.append("an auxiliary picture" if role else "another picture")
    properties = items.properties[items.main]
    unknown += [name.decode("latin-1") for name in properties if name not in APPLIED]
    losses = [pictures_lost(listing(pictures))] if pictures else []
    return losses + unread("boxes", unknown)
