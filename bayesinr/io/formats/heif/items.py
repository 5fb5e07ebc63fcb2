"""The container that HEIF and AVIF share (ISO/IEC 23008-12): items, properties and links."""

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
_VERSION_0 = bytes(4)  # A full box starts with a version byte and three bytes of flags.
_HANDLER = box(b"hdlr", _VERSION_0 + bytes(4) + b"pict" + bytes(13))


class Link(NamedTuple):
    """A reference from one item to another, such as from a grid to a tile."""

    kind: bytes
    origin: int
    target: int


class _Numbers(io.BytesIO):
    def next(self, size: int) -> int:
        """Return the next big-endian number of this many bytes."""
        number = self.read(size)
        if len(number) < size:
            raise EOFError
        return int.from_bytes(number)


@dataclass
class Items:
    """A still picture's file. Every table is keyed by an item's number."""

    brands: bytes
    main: int
    kinds: dict[int, bytes] = field(default_factory=dict)  # A type, a name and any content type.
    hidden: set[int] = field(default_factory=set)
    extents: dict[int, list[memoryview]] = field(default_factory=dict)
    # A colour box goes by the name of its kind, since an item may have two.
    properties: dict[int, dict[bytes, bytes]] = field(default_factory=lambda: defaultdict(dict))
    links: list[Link] = field(default_factory=list)

    @classmethod
    def read(cls, file: bytes) -> "Items":
        """Return the items of a file. A damaged table is read as far as it goes."""
        meta = inside(file, b"meta")[4:]
        items = cls(inside(file, b"ftyp"), int.from_bytes(inside(meta, b"pitm")[4:]))
        for read_table in (items._read_kinds, items._read_properties, items._read_links):
            with suppress(EOFError, IndexError):
                read_table(meta)
        with suppress(EOFError):
            items._read_extents(meta, file)
        return items

    def _read_kinds(self, meta: bytes) -> None:
        table = inside(meta, b"iinf")
        for _, entry in boxes(table[8 if table[0] else 6 :]):
            number_bytes = 4 if entry[0] > 2 else 2
            item = int.from_bytes(entry[4 : 4 + number_bytes])
            self.kinds[item] = entry[6 + number_bytes :]
            if entry[3] & 1:
                self.hidden.add(item)

    def _read_properties(self, meta: bytes) -> None:
        holder = inside(meta, b"iprp")
        pool = list(boxes(inside(holder, b"ipco")))
        table = _Numbers(inside(holder, b"ipma"))
        item_bytes = 4 if table.next(1) else 2
        index_bytes = 1 + table.next(3) % 2
        for _ in range(table.next(4)):
            item = table.next(item_bytes)
            for _ in range(table.next(1)):
                index = table.next(index_bytes) % 2 ** (8 * index_bytes - 1)
                if index:
                    name, content = pool[index - 1]
                    self.properties[item][content[:4] if name == b"colr" else name] = content

    def _read_links(self, meta: bytes) -> None:
        table = inside(meta, b"iref")
        for kind, content in boxes(table[4:]):
            numbers = _Numbers(content)
            item_bytes = 4 if table[0] else 2
            origin = numbers.next(item_bytes)
            for _ in range(numbers.next(2)):
                self.links.append(Link(kind, origin, numbers.next(item_bytes)))

    def _read_extents(self, meta: bytes, file: bytes) -> None:
        table = _Numbers(inside(meta, b"iloc"))
        inline_data = inside(meta, b"idat")
        version = table.next(4) >> 24
        sizes = table.next(2)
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

    def content(self, item: int) -> bytes:
        """Return an item's bytes."""
        return b"".join(self.extents.get(item, ()))

    def exif(self) -> bytes:
        """Return the EXIF block as it is stored, from its TIFF header on."""
        for item, kind in self.kinds.items():
            if kind.startswith(b"Exif"):
                block = self.content(item)
                return block[4 + int.from_bytes(block[:4]) :]
        return b""

    def keep_only(self, kept: Collection[int]) -> None:
        """Remove every other item, and the links to it and from it."""
        self.kinds = {item: kind for item, kind in self.kinds.items() if item in kept}
        self.links = [x for x in self.links if x.origin in self.kinds and x.target in self.kinds]

    def add_metadata(self, exif: bytes, xmp: bytes) -> None:
        """Add an item that describes the main picture for each of the two that is not empty."""
        header_offset = bytes(4)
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
        count = struct.pack(">H", len(contents))
        locations = _VERSION_0 + b"\x44\0" + count  # Offsets and lengths have four bytes.
        kinds = _VERSION_0 + count
        for item, content in contents.items():
            locations += struct.pack(">HHHII", item, 0, 1, data_start, len(content))
            data_start += len(content)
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
        groups = defaultdict[tuple[bytes, int], list[int]](list)
        for link in self.links:
            groups[link.kind, link.origin].append(link.target)
        entries = b"".join(
            box(kind, struct.pack(f">{2 + len(targets)}H", origin, len(targets), *targets))
            for (kind, origin), targets in groups.items()
        )
        return box(b"iref", _VERSION_0 + entries) if entries else b""

    def _properties_box(self) -> bytes:
        pool: dict[bytes, int] = {}  # Each distinct property, with its index from 1.
        items = sorted(item for item in self.kinds if self.properties[item])
        table = struct.pack(">II", 1, len(items))  # The flag gives each index two bytes.
        for item in items:
            table += struct.pack(">HB", item, len(self.properties[item]))
            for name, content in self.properties[item].items():
                packed = box(b"colr" if name in _COLOUR_KINDS else name, content)
                index = pool.setdefault(packed, len(pool) + 1)
                table += struct.pack(">H", index | 0x8000 if name in _ESSENTIAL else index)
        return box(b"iprp", box(b"ipco", b"".join(pool)) + box(b"ipma", table))
