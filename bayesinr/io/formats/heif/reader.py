"""HEIF and AVIF: one main picture among a file's items."""

import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from bayesinr.image import exif
from bayesinr.image.picture import Home, Picture, Tag
from bayesinr.io.formats.boxes import others
from bayesinr.io.formats.heif.items import XMP_TYPE, Items
from bayesinr.io.page import Found, pictures_lost
from bayesinr.losses import Loss, LossKind, listing, unread
from bayesinr.runtime.memory import require_memory

_PICTURES = (b"av01", b"hvc1", b"grid", b"iden", b"iovl", b"tmap", b"jpeg", b"unci", b"avc1")
_ALPHAS = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
_APPLIED = (
    b"ispe pixi av1C hvcC nclx prof rICC irot imir clap pasp clli mdcv a1op a1lx lsel".split()
)
_OF_SAMPLES = (*_APPLIED, b"auxC")  # The properties that hold no metadata.


def _role(items: Items, item: int) -> bytes:
    """Return the name of what an auxiliary picture holds, such as alpha or depth."""
    return items.properties[item].get(b"auxC", b"")[4:].partition(b"\0")[0]


def _with_parts(items: Items, pictures: set[int]) -> set[int]:
    """Return these pictures with their alpha, and with the tiles that they are made of."""
    parts = set(pictures)
    for _, origin, target in items.links:
        if target in pictures and _role(items, origin) in _ALPHAS:
            parts.add(origin)
    for _ in range(2):
        parts |= {x.target for x in items.links if x.kind == b"dimg" and x.origin in parts}
    return parts


def _losses(items: Items, data: bytes) -> list[Loss]:
    """Return the loss of every item but the main picture's parts, thumbnails, EXIF and XMP."""
    thumbnails = {link.origin for link in items.links if link.kind == b"thmb"}
    used = _with_parts(items, {items.main, *thumbnails})
    tiles = {
        link.target
        for link in items.links
        if link.kind == b"dimg" and items.kinds.get(link.origin) != b"tmap"
    }
    pictures = []
    unknown = others(data, b"ftyp,meta,mdat,moov")
    for item, kind in items.kinds.items():
        if item in used or kind.startswith(b"Exif") or XMP_TYPE in kind:
            continue
        role = _role(items, item).lower()
        if kind[:4] not in _PICTURES:
            unknown.append(kind[:4].decode("latin-1").strip())
        elif kind.startswith(b"tmap") or b"gainmap" in role:
            pictures.append("a gain map")
        elif b"depth" in role or role.endswith(b"auxid:2"):
            pictures.append("a depth map")
        elif item not in tiles:
            pictures.append("an auxiliary picture" if role else "another picture")
    unknown += [x.decode("latin-1") for x in items.properties[items.main] if x not in _APPLIED]
    losses = [pictures_lost(listing(pictures))] if pictures else []
    return losses + unread("boxes", unknown)


def _with_items(found: Found, items: Items, data: bytes, bits: int) -> Found:
    """Return the picture with what its container says. A profile comes before code points."""
    properties = items.properties[items.main]
    if len(points := properties.get(b"nclx", b"")) >= 8 and not found.info.get("icc_profile"):
        primaries, transfer = points[5], points[7]
        if primaries not in (1, 2) or transfer in (8, 16, 18):
            found.info["code_points"] = bytes(
                [1 if primaries == 2 else primaries, 13 if transfer == 2 else transfer, 0, 1]
            )
    if len(shape := properties.get(b"pasp", b"")) == 8:
        found.info["aspect"] = struct.unpack(">II", shape)[::-1]
    levels = {}  # As PNG has them: in 0.0001 cd/m2, and with red first where here green is.
    if len(light := properties.get(b"clli", b"")) == 4:
        levels[b"cLLI"] = struct.pack(">II", *(10_000 * x for x in struct.unpack(">HH", light)))
    if len(volume := properties.get(b"mdcv", b"")) == 24:
        levels[b"mDCV"] = volume[8:12] + volume[:8] + volume[12:]
    if 8 < bits < 16:  # The samples have been widened, and an AVIF gets this depth again.
        levels[b"sBIT"] = bytes([bits]) * (found.pixels.shape[2] + (found.alpha is not None))
    tags = [Tag(Home.PNG, int.from_bytes(name), content) for name, content in levels.items()]
    losses = found.losses + _losses(items, data)
    return replace(found, losses=losses, calibration=tags, is_as_stored=False)


def read_avif(image: Image.Image, data: bytes) -> Found:
    items = Items.read(data)
    found = Found.of_image(image)
    properties, frames = items.properties[items.main], getattr(image, "n_frames", 1)
    depths = properties.get(b"pixi", b"")[5:6], properties.get(b"av1C", bytes(3))[2:3]
    bits = depths[0][0] if depths[0] else {0x40: 10, 0x60: 12}.get(depths[1][0] & 0x60, 8)
    if bits > 8:
        import imagecodecs

        # Given an index, imagecodecs makes room for one frame and then writes them all there.
        require_memory(8 * frames * image.width * image.height)
        deep = imagecodecs.avif_decode(data, numthreads=1)
        deep = deep[image.tell()] if frames > 1 else deep
        found = replace(Found.of_array(deep, 2**bits - 1), info=found.info)
    rows, columns = found.pixels.shape[:2]
    with suppress(KeyError, struct.error, ZeroDivisionError):
        numbers = struct.unpack(">4IiIiI", properties[b"clap"])
        width, height, right, down = (
            a / b for a, b in zip(numbers[::2], numbers[1::2], strict=True)
        )
        top, left = round(down + (rows - height) / 2), round(right + (columns - width) / 2)
        if min(top, left, height - 1, width - 1, rows - top - height, columns - left - width) >= 0:
            found = found.cropped(top, left, round(height), round(width))
            lost = Loss(LossKind.SAMPLES, "the pixels outside its crop are not kept")
            found.losses += [lost] * (max(rows - height, columns - width) > 1)  # 1 is padding.
    # Pillow gives the boxes' orientation, which is the one that counts, as EXIF.
    found.orientation = exif.orientation(found.info.get("exif", b"").removeprefix(exif.PREFIX))
    found.info["exif"] = items.exif()
    return _with_items(found, items, data, bits)


def read_heif(image: Image.Image, data: bytes) -> Found:
    found = Found.of_image(image)
    if (bits := image.info.get("bit_depth", 8)) > 8:
        import pillow_heif

        deep = np.array(pillow_heif.open_heif(data, convert_hdr_to_8bit=False)[image.tell()])
        found = replace(Found.of_array(deep >> 16 - bits, 2**bits - 1), info=found.info)
    return _with_items(found, Items.read(data), data, bits)


def with_metadata(data: bytes, picture: Picture) -> bytes:
    """Return the file with only its main picture, as it is coded, and `picture`'s metadata."""
    items = Items.read(data)
    stored_exif = exif.as_stored(picture.metadata.exif, exif.orientation(items.exif()))
    items.keep_only(_with_parts(items, {items.main}))
    for item in items.kinds:
        properties = items.properties[item].items()
        items.properties[item] = {x: content for x, content in properties if x in _OF_SAMPLES}
    items.add_metadata(stored_exif, picture.metadata.xmp)
    return items.pack()
