"""The container that HEIF and AVIF share (ISO/IEC 23008-12): items, properties and links.

An *item* is a coded picture, a tile of one, or a block of metadata, and is known by a number. The
box `meta` has a table for each aspect of them: their kinds, where their bytes lie, their
*properties* (such as size and colour), and the *links* between them. Most tables are *full boxes*,
whose content starts with a version. A later version has wider numbers.
"""

import io
import struct
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from bayesinr.io.formats.boxes import box, boxes, inside

EXIF_KIND = b"Exif\0"
XMP_TYPE = b"application/rdf+xml"
XMP_KIND = b"mime\0" + XMP_TYPE + b"\0"
_COLOUR_KINDS = (b"nclx", b"prof", b"rICC")
# A reader that does not know one of these properties may not show the item.
_ESSENTIAL = (b"av1C", b"hvcC", b"irot", b"imir", b"clap", b"a1op", b"lsel")
_MOST_EXTENTS = 256
_ALPHA_ROLES = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
_MOST_DERIVATIONS = 2  # A picture may be derived from a grid, which is derived from its tiles.

_VERSION_BYTES = 4  # A full box starts with a version byte and three bytes of flags.
_VERSION_0 = bytes(_VERSION_BYTES)
_HANDLER = box(b"hdlr", _VERSION_0 + bytes(4) + b"pict" + bytes(13))  # It says "still pictures".
_IS_HIDDEN = 1  # Among the flags of an item's entry.
_HAS_WIDE_INDICES = 1  # Among the flags of the table of properties.
_IS_ESSENTIAL = 0x8000  # The highest bit of a property's wide index.
_FOUR_BYTE_PLACES = b"\x44\0"  # The sizes of an extent's offset and length, and of no base.
_EXIF_OFFSET_BYTES = 4  # An EXIF item starts with the offset of its TIFF header.


class Link(NamedTuple):
    """A reference from one item to another, such as from a grid to a tile."""

    kind: bytes
    origin: int
    target: int


class _Numbers(io.BytesIO):
    """A table that is read one number at a time. Reading past its end raises `EOFError`."""

    def next(self, size: int) -> int:
        """Return the next big-endian number of this many bytes."""
        number = self.read(size)
        if len(number) < size:
            raise EOFError
        return int.from_bytes(number)


@dataclass
class Items:
    """A still picture's file. Every table is keyed by an item's number."""

    brands: bytes  # The content of the box `ftyp`.
    main: int  # The picture that a viewer shows.
    kinds: dict[int, bytes] = field(default_factory=dict)  # A type, a name and any content type.
    hidden: set[int] = field(default_factory=set)
    extents: dict[int, list[memoryview]] = field(default_factory=dict)  # The pieces of its bytes.
    # A colour box goes by the name of its kind, since an item may have two.
    properties: dict[int, dict[bytes, bytes]] = field(default_factory=lambda: defaultdict(dict))
    links: list[Link] = field(default_factory=list)

    @classmethod
    def read(cls, file: bytes) -> "Items":
        """Return the items of a file. A damaged table is read as far as it goes."""
        meta = inside(file, b"meta")[_VERSION_BYTES:]
        main = int.from_bytes(inside(meta, b"pitm")[_VERSION_BYTES:])
        items = cls(brands=inside(file, b"ftyp"), main=main)
        for read_table in (items._read_kinds, items._read_properties, items._read_links):
            with suppress(EOFError, IndexError):
                read_table(meta)
        with suppress(EOFError):
            items._read_extents(meta, file)
        return items

    def _read_kinds(self, meta: bytes) -> None:
        """Read each item's kind, and whether it is hidden, from the table `iinf`."""
        table = inside(meta, b"iinf")
        count_bytes = 4 if table[0] else 2
        for _, entry in boxes(table[_VERSION_BYTES + count_bytes :]):
            item_bytes = 4 if entry[0] > 2 else 2
            item_end = _VERSION_BYTES + item_bytes
            item = int.from_bytes(entry[_VERSION_BYTES:item_end])
            self.kinds[item] = entry[item_end + 2 :]  # After the index of its protection.
            if entry[_VERSION_BYTES - 1] & _IS_HIDDEN:
                self.hidden.add(item)

    def _read_properties(self, meta: bytes) -> None:
        """Read each item's properties: `ipco` is a pool of them, and `ipma` has their indices."""
        holder = inside(meta, b"iprp")
        pool = list(boxes(inside(holder, b"ipco")))
        table = _Numbers(inside(holder, b"ipma"))
        version = table.next(1)
        flags = table.next(3)
        item_bytes = 4 if version else 2
        index_bytes = 2 if flags & _HAS_WIDE_INDICES else 1
        index_mask = 2 ** (8 * index_bytes - 1) - 1  # The highest bit says whether it is essential.
        item_count = table.next(4)
        for _ in range(item_count):
            item = table.next(item_bytes)
            property_count = table.next(1)
            for _ in range(property_count):
                index = table.next(index_bytes) & index_mask
                if index:
                    name, content = pool[index - 1]
                    self.properties[item][content[:4] if name == b"colr" else name] = content

    def _read_links(self, meta: bytes) -> None:
        """Read the links from the table `iref`, which has a box for each kind and origin."""
        table = inside(meta, b"iref")
        for kind, content in boxes(table[_VERSION_BYTES:]):
            numbers = _Numbers(content)
            item_bytes = 4 if table[0] else 2
            origin = numbers.next(item_bytes)
            for _ in range(numbers.next(2)):
                self.links.append(Link(kind, origin, numbers.next(item_bytes)))

    def _read_extents(self, meta: bytes, file: bytes) -> None:
        """Read each item's bytes, which the table `iloc` finds in the file or in the box `idat`."""
        table = _Numbers(inside(meta, b"iloc"))
        inline_data = inside(meta, b"idat")
        version = table.next(1)
        table.next(3)  # Its flags.
        sizes = table.next(2)  # Four bits for each of four kinds of number.
        offset_bytes, length_bytes, base_bytes = (sizes >> shift & 15 for shift in (12, 8, 4))
        index_bytes = sizes & 15 if version else 0
        item_bytes = 4 if version == 2 else 2
        for _ in range(table.next(item_bytes)):
            item = table.next(item_bytes)
            is_inline = table.next(2) % 16 if version else 0
            holder = memoryview(inline_data if is_inline else file)
            table.next(2)  # The data reference, which is always this file.
            base = table.next(base_bytes)
            self.extents[item] = []
            for _ in range(min(table.next(2), _MOST_EXTENTS)):
                table.next(index_bytes)
                start = base + table.next(offset_bytes)
                length = table.next(length_bytes)
                self.extents[item].append(holder[start : start + length])
                if not length:
                    break

    def role(self, item: int) -> bytes:
        """Return the name of what an auxiliary picture holds, such as alpha or depth."""
        name, _, _ = self.properties[item].get(b"auxC", b"")[_VERSION_BYTES:].partition(b"\0")
        return name

    def with_parts(self, pictures: set[int]) -> set[int]:
        """Return these pictures with their alpha, and with the tiles that they are made of."""
        parts = set(pictures)
        for link in self.links:
            if link.target in pictures and self.role(link.origin) in _ALPHA_ROLES:
                parts.add(link.origin)
        derivations = [link for link in self.links if link.kind == b"dimg"]
        for _ in range(_MOST_DERIVATIONS):
            parts |= {link.target for link in derivations if link.origin in parts}
        return parts

    def content(self, item: int) -> bytes:
        """Return an item's bytes."""
        return b"".join(self.extents.get(item, ()))

    def exif(self) -> bytes:
        """Return the EXIF block as it is stored, from its TIFF header on."""
        for item, kind in self.kinds.items():
            if kind.startswith(b"Exif"):
                block = self.content(item)
                header_offset = int.from_bytes(block[:_EXIF_OFFSET_BYTES])
                return block[_EXIF_OFFSET_BYTES + header_offset :]
        return b""

    def keep_only(self, kept: Collection[int]) -> None:
        """Remove every other item, and the links to it and from it."""
        self.kinds = {item: kind for item, kind in self.kinds.items() if item in kept}
        self.links = [
            link for link in self.links if {link.origin, link.target} <= self.kinds.keys()
        ]

    def add_metadata(self, exif: bytes, xmp: bytes) -> None:
        """Add an item that describes the main picture for each of the two that is not empty."""
        header_offset = bytes(_EXIF_OFFSET_BYTES)
        for kind, prefix, block in ((EXIF_KIND, header_offset, exif), (XMP_KIND, b"", xmp)):
            if block:
                item = max([*self.kinds, *self.properties, *self.hidden]) + 1
                self.kinds[item] = kind
                self.extents[item] = [memoryview(prefix + block)]
                self.links.append(Link(b"cdsc", item, self.main))

    def pack(self) -> bytes:
        """Return the file. Raises `struct.error` if an item's number is over 65,535."""
        contents = {item: self.content(item) for item in self.kinds}
        file_type = box(b"ftyp", self.brands)
        # The length of the tables does not depend on the offsets that they hold.
        data_start = len(file_type) + len(self._meta(contents, 0)) + len(box(b"mdat", b""))
        data = box(b"mdat", b"".join(contents.values()))
        return file_type + self._meta(contents, data_start) + data

    def _meta(self, contents: dict[int, bytes], data_start: int) -> bytes:
        """Return the box `meta`, for items whose contents follow each other from `data_start`."""
        count = struct.pack(">H", len(contents))
        locations = _VERSION_0 + _FOUR_BYTE_PLACES + count
        kinds = _VERSION_0 + count
        for item, content in contents.items():
            # The item lies in this file (0), in one extent.
            locations += struct.pack(">HHHII", item, 0, 1, data_start, len(content))
            data_start += len(content)
            # The entry has version 2 and the flag for hiding, and the item no protection (0).
            entry = struct.pack(">BHBHH", 2, 0, item in self.hidden, item, 0)
            kinds += box(b"infe", entry + self.kinds[item])
        tables = [
            _HANDLER,
            box(b"pitm", _VERSION_0 + struct.pack(">H", self.main)),
            box(b"iloc", locations),
            box(b"iinf", kinds),
            self._links_box(),
            self._properties_box(),
        ]
        return box(b"meta", _VERSION_0 + b"".join(tables))

    def _links_box(self) -> bytes:
        """Return the box `iref`, or nothing if there are no links."""
        groups = defaultdict[tuple[bytes, int], list[int]](list)
        for link in self.links:
            groups[link.kind, link.origin].append(link.target)
        entries = b"".join(
            box(kind, struct.pack(f">{2 + len(targets)}H", origin, len(targets), *targets))
            for (kind, origin), targets in groups.items()
        )
        return box(b"iref", _VERSION_0 + entries) if entries else b""

    def _properties_box(self) -> bytes:
        """Return the box `iprp`, with the pool of properties and each item's indices in it."""
        pool: dict[bytes, int] = {}  # Each distinct property, with its index from 1.
        items = sorted(item for item in self.kinds if self.properties[item])
        table = struct.pack(">II", _HAS_WIDE_INDICES, len(items))
        for item in items:
            table += struct.pack(">HB", item, len(self.properties[item]))
            for name, content in self.properties[item].items():
                packed = box(b"colr" if name in _COLOUR_KINDS else name, content)
                index = pool.setdefault(packed, len(pool) + 1)
                table += struct.pack(">H", index | _IS_ESSENTIAL if name in _ESSENTIAL else index)
        return box(b"iprp", box(b"ipco", b"".join(pool)) + box(b"ipma", table))
