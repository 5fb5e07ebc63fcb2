"""HEIF and AVIF: one main picture among a file's items."""

import io
import struct
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from bayesinr.image import exif
from bayesinr.image.formats.boxes import boxes, inside, others
from bayesinr.image.formats.found import Found, pictures_lost
from bayesinr.image.picture import Home, Picture, Tag
from bayesinr.losses import Loss, LossKind, listing, unread
from bayesinr.runtime.memory import require_memory

_PICTURES = (b"av01", b"hvc1", b"grid", b"iden", b"iovl", b"tmap", b"jpeg", b"unci", b"avc1")
_ALPHAS = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
_APPLIED = (
    b"ispe pixi av1C hvcC nclx prof rICC irot imir clap pasp clli mdcv a1op a1lx lsel".split()
)


class _Numbers(io.BytesIO):
    def next(self, size: int) -> int:
        if len(field := self.read(size)) < size:
            raise EOFError
        return int.from_bytes(field)


class _Items:
    def __init__(self, data: bytes) -> None:
        self.data, self.meta = data, inside(data, b"meta")[4:]
        self.main = int.from_bytes(inside(self.meta, b"pitm")[4:])
        self.kinds: dict[int, bytes] = {}  # A type, and then any name and content type.
        # By item. A colour box goes by the name of its kind.
        self.properties = defaultdict[int, dict[bytes, bytes]](dict)
        self.links: list[tuple[bytes, int, int]] = []  # A kind, from an item, to an item.
        for read in (self._read_kinds, self._read_properties, self._read_links):
            with suppress(EOFError, IndexError):
                read()

    def _read_kinds(self) -> None:
        listed = inside(self.meta, b"iinf")
        for _, content in boxes(listed[8 if listed[0] else 6 :]):
            size = 4 if content[0] > 2 else 2
            self.kinds[int.from_bytes(content[4 : 4 + size])] = content[6 + size :]

    def _read_properties(self) -> None:
        holder = inside(self.meta, b"iprp")
        listed, table = [*boxes(inside(holder, b"ipco"))], _Numbers(inside(holder, b"ipma"))
        version, size = table.next(1), 1 + table.next(3) % 2
        for _ in range(table.next(4)):
            item = table.next(4 if version else 2)
            numbers = [table.next(size) % 2 ** (8 * size - 1) for _ in range(table.next(1))]
            for name, content in (listed[number - 1] for number in numbers if number):
                self.properties[item][content[:4] if name == b"colr" else name] = content

    def _read_links(self) -> None:
        listed = inside(self.meta, b"iref")
        for name, content in boxes(listed[4:]):
            table, size = _Numbers(content), 4 if listed[0] else 2
            item = table.next(size)
            self.links += [(name, item, table.next(size)) for _ in range(table.next(2))]

    def exif(self) -> bytes:
        """As it is stored. Pillow may have laid it out afresh, which garbles a maker note."""
        with suppress(EOFError):
            table = _Numbers(inside(self.meta, b"iloc"))
            version, sizes = table.next(4) >> 24, table.next(2)
            offset, length, base, index = (sizes >> shift & 15 for shift in (12, 8, 4, 0))
            for _ in range(table.next(wide := 4 if version == 2 else 2)):
                item, method = table.next(wide), table.next(2) % 16 if version else 0
                _, start, count = table.next(2), table.next(base), table.next(2)
                sizes_of_extent = index * bool(version), offset, length
                extents = [[*map(table.next, sizes_of_extent)] for _ in range(min(count, 256))]
                if self.kinds.get(item, b"").startswith(b"Exif"):
                    holder = inside(self.meta, b"idat") if method else self.data
                    block = b"".join(holder[start + x : start + x + n] for _, x, n in extents)
                    return block[4 + int.from_bytes(block[:4]) :]
        return b""

    def _role(self, item: int) -> bytes:
        return self.properties[item].get(b"auxC", b"")[4:].partition(b"\0")[0]

    def losses(self) -> list[Loss]:
        """Of every item but the main picture, its tiles, alpha, thumbnails, EXIF and XMP."""
        used = {self.main, *(a for kind, a, _ in self.links if kind == b"thmb")}
        used |= {a for kind, a, b in self.links if b in used and self._role(a) in _ALPHAS}
        for _ in range(2):
            used |= {b for kind, a, b in self.links if kind == b"dimg" and a in used}
        tiles = {b for kind, a, b in self.links if kind == b"dimg" and self.kinds.get(a) != b"tmap"}
        pictures, unknown = [], others(self.data, b"ftyp,meta,mdat,moov")
        for item, kind in self.kinds.items():
            if item in used or kind.startswith(b"Exif") or b"application/rdf+xml" in kind:
                continue
            role = self._role(item).lower()
            if kind[:4] not in _PICTURES:
                unknown.append(kind[:4].decode("latin-1").strip())
            elif kind.startswith(b"tmap") or b"gainmap" in role:
                pictures.append("a gain map")
            elif b"depth" in role or role.endswith(b"auxid:2"):
                pictures.append("a depth map")
            elif item not in tiles:
                pictures.append("an auxiliary picture" if role else "another picture")
        unknown += [x.decode("latin-1") for x in self.properties[self.main] if x not in _APPLIED]
        return [pictures_lost(listing(pictures))] * bool(pictures) + unread("boxes", unknown)


def _with_items(found: Found, items: _Items) -> Found:
    """In these formats a profile comes before code points."""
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
    tags = [Tag(Home.PNG, int.from_bytes(name), content) for name, content in levels.items()]
    losses = found.losses + items.losses()
    return replace(found, losses=losses, calibration=tags, is_as_stored=False)


def read_avif(image: Image.Image, data: bytes) -> Found:
    items, found = _Items(data), Found.of_image(image)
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
    return _with_items(found, items)


def read_heif(image: Image.Image, data: bytes) -> Found:
    found = Found.of_image(image)
    if (bits := image.info.get("bit_depth", 8)) > 8:
        import pillow_heif

        deep = np.array(pillow_heif.open_heif(data, convert_hdr_to_8bit=False)[image.tell()])
        found = replace(Found.of_array(deep >> 16 - bits, 2**bits - 1), info=found.info)
    return _with_items(found, _Items(data))


def write_avif(picture: Picture, samples: np.ndarray) -> bytes:
    own = picture.metadata
    block = own.exif and exif.PREFIX + exif.without_orientation(own.exif)
    tags = {"icc_profile": picture.profile, "exif": block, "xmp": own.xmp}
    Image.fromarray(samples).save(
        file := io.BytesIO(),
        "AVIF",
        quality=90,
        subsampling="4:4:4" if picture.pixels.shape[2] == 3 else "4:0:0",
        **{key: x for key, x in tags.items() if x},
    )
    return file.getvalue()
