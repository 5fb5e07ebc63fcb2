"""The layout of a file of rasters in which some volumes are stored in chunks.

Such a volume has one raster, which gives its shape and its type as though its samples followed each
other. Its `Chunking` says where they really lie.

The offsets of the chunks are packed only once. So the packed layout lists none of the holes that
they make, and its remainder has them erased from the file's own index.
"""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import ClassVar

import numpy as np

from bayesinr.bitstream.fields import Cursor, framed, varints
from bayesinr.bitstream.source import Packing
from bayesinr.errors import damaged
from bayesinr.image.form import MOST_AXES, Form
from bayesinr.io.layout import Volume, deflated, inflated
from bayesinr.io.raster.addresses import places_of, toggled
from bayesinr.io.raster.chunks import ABSENT, MOST_CHUNKS, ChunkedVolume, Chunking
from bayesinr.io.raster.geometry import Raster
from bayesinr.io.raster.layout import RasterLayout, Skeleton, read_numbers, remainder_of
from bayesinr.io.raster.segments import Span, merged, spans_of
from bayesinr.limits import check_file_size, streamed_limit
from bayesinr.runtime.blobs import Blob, Spool

_MOST_AXES = MOST_AXES + 1  # A chunking has an axis of channels, even where its form has none.


@dataclass(frozen=True)
class ChunkedLayout(RasterLayout):
    """A file as its rasters, its holes, its remainder, and the chunks of some volumes."""

    chunkings: dict[int, Chunking] = field(default_factory=dict)  # By the number of the volume.
    origin: int = 0  # The file's own index counts its chunks' addresses from this offset.
    packing: ClassVar[Packing] = Packing.CHUNKS

    @classmethod
    def of_chunks(
        cls,
        file: Blob,
        rasters: list[Raster],
        chunkings: dict[int, Chunking],
        origin: int,
        max_pixels: int,
    ) -> "ChunkedLayout":
        """Return the layout of a file that has these rasters, and these chunks for some."""
        holes = merged(_unchunked_spans(rasters, chunkings, file) + _chunk_spans(chunkings))
        return cls(rasters, holes, remainder_of(file, holes, max_pixels), 0, chunkings, origin)

    def pack(self) -> bytes:
        """Return the framed Deflate of the table of chunks, and then the layout of the rasters."""
        addresses = _addresses_of(self.chunkings, self.origin)
        places = places_of(addresses, self.remainder)
        table = varints(self.size, self.origin, len(self.chunkings))
        table += b"".join(_packed(volume, chunking) for volume, chunking in self.chunkings.items())
        table += _packed_steps(places)
        holes = merged(_unchunked_spans(self.rasters, self.chunkings, Skeleton(self)))
        plain = RasterLayout(self.rasters, holes, toggled(self.remainder, addresses, places))
        return framed(deflated(table)) + plain.pack()

    @classmethod
    def unpack(cls, content: bytes, form: Form | None, max_pixels: int) -> "ChunkedLayout":
        """Return the layout that `pack` gave `content` for, unless it is impossible or too big."""
        cursor = Cursor(content)
        table = Cursor(inflated(cursor.framed(), max_pixels))
        plain = RasterLayout.unpack_unchecked(cursor.rest(), max_pixels)
        size = table.varint(wide=True)
        origin = table.varint(wide=True)
        check_file_size(size, streamed_limit(max_pixels))
        chunkings = {}
        for _ in range(table.varint()):
            volume = table.varint()
            chunking = _read_chunking(table)
            if volume in chunkings or volume >= len(plain.groups) or not chunking.is_valid(size):
                raise damaged("its source's layout is impossible")
            chunkings[volume] = chunking
        addresses = _addresses_of(chunkings, origin)
        try:
            remainder = toggled(plain.remainder, addresses, _read_steps(table, len(addresses)))
        except ValueError as error:
            raise damaged("its source's layout is impossible") from error
        holes = merged(plain.holes + _chunk_spans(chunkings))
        layout = cls(plain.rasters, holes, remainder, 0, chunkings, origin)
        if layout.size != size or not table.is_done:
            raise damaged("its source's layout is impossible")
        layout.check(max_pixels)
        return layout

    def is_valid(self) -> bool:
        """Return whether its rasters are valid, and each chunking fits its raster and the file."""
        if not super().is_valid():
            return False
        for volume, chunking in self.chunkings.items():
            raster, *others = self.groups[volume]
            if others or raster.volume != volume or not chunking.is_valid(self.size):
                return False
            if chunking.volume_size != raster.shape.size or 8 * len(chunking.fill) != raster.bits:
                return False
        return True

    def describes(self, file: Blob) -> bool:
        """Return whether a file has this remainder, and the fill value in all its padding."""
        return super().describes(file) and all(
            chunking.is_padded_with_fill(file) for chunking in self.chunkings.values()
        )

    def read(self, file: Blob) -> list[Volume]:
        """Return the file's volumes, which are read from it as they are asked for."""
        volumes = super().read(file)
        for volume, chunking in self.chunkings.items():
            (raster,) = self.groups[volume]
            volumes[volume] = ChunkedVolume(chunking, file, _stored_type(raster))
        return volumes

    def _write(self, file: Spool, raster: Raster, volumes: list[Volume], compact: bool) -> None:
        """Write one raster's samples into the file: into its chunks, if it has any."""
        chunking = self.chunkings.get(raster.volume)
        if chunking:
            chunking.write(file, volumes[raster.volume], _stored_type(raster))
        else:
            super()._write(file, raster, volumes, compact)


def _stored_type(raster: Raster) -> np.dtype:
    """Return the type of a raster's samples, in the file's byte order."""
    return raster.dtype.newbyteorder(">" if raster.is_big_endian else "<")


def _unchunked_spans(
    rasters: list[Raster], chunkings: dict[int, Chunking], file: Blob
) -> list[Span]:
    """Return where the samples of the rasters that have no chunks lie in a file."""
    unchunked = (raster for raster in rasters if raster.volume not in chunkings)
    return [span for raster in unchunked for span in spans_of(raster, file)]


def _chunk_spans(chunkings: dict[int, Chunking]) -> list[Span]:
    """Return where all the chunks lie."""
    return [span for chunking in chunkings.values() for span in chunking.spans]


def _addresses_of(chunkings: dict[int, Chunking], origin: int) -> list[int]:
    """Return the offset from `origin` of each chunk that is not absent, volume after volume."""
    starts = (start for chunking in chunkings.values() for start in chunking.starts)
    return [start - origin for start in starts if start != ABSENT]


def _packed(volume: int, chunking: Chunking) -> bytes:
    """Return the number of a volume, and then its chunking."""
    shapes = varints(len(chunking.shape), *chunking.shape, *chunking.chunk_shape)
    starts = varints(len(chunking.starts)) + _packed_steps(chunking.starts)
    return varints(volume) + shapes + framed(chunking.fill) + starts


def _read_chunking(table: Cursor) -> Chunking:
    """Read and return what `_packed` gave, after the number of the volume."""
    axis_count = table.varint()
    shape = read_numbers(table, axis_count, _MOST_AXES)
    chunk_shape = read_numbers(table, axis_count, _MOST_AXES)
    fill = table.framed()
    count = table.varint()
    if count > MOST_CHUNKS:
        raise damaged("its source has too many parts")
    return Chunking(tuple(shape), tuple(chunk_shape), fill, _read_steps(table, count))


def _packed_steps(offsets: list[int]) -> bytes:
    """Return each offset as its step from the one before, which deflates to little."""
    steps = np.diff([0, *offsets])
    return varints(*np.where(steps < 0, -2 * steps - 1, 2 * steps).tolist())


def _read_steps(table: Cursor, count: int) -> list[int]:
    """Read and return the `count` offsets that `_packed_steps` was given."""
    numbers = (table.varint(wide=True) for _ in range(count))
    return list(accumulate(-(number + 1) // 2 if number % 2 else number // 2 for number in numbers))
