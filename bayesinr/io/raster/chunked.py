"""The layout of a file of rasters in which some volumes are stored in chunks.

Such a volume has one raster, which gives its shape and its type as though its samples followed each
other. Its `Chunking` says where they really lie.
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
from bayesinr.io.raster.chunks import MOST_CHUNKS, ChunkedVolume, Chunking
from bayesinr.io.raster.geometry import Raster
from bayesinr.io.raster.layout import RasterLayout, read_numbers, remainder_of
from bayesinr.io.raster.segments import merged, spans_of
from bayesinr.runtime.blobs import Blob, Spool

_MOST_AXES = MOST_AXES + 1  # A chunking has an axis of channels, even where its form has none.


@dataclass(frozen=True)
class ChunkedLayout(RasterLayout):
    """A file as its rasters, its holes, its remainder, and the chunks of some volumes."""

    chunkings: dict[int, Chunking] = field(default_factory=dict)  # By the number of the volume.
    packing: ClassVar[Packing] = Packing.CHUNKS

    @classmethod
    def of_chunks(
        cls, file: Blob, rasters: list[Raster], chunkings: dict[int, Chunking], max_pixels: int
    ) -> "ChunkedLayout":
        """Return the layout of a file that has these rasters, and these chunks for some."""
        spans = []
        for raster in rasters:
            chunking = chunkings.get(raster.volume)
            spans += chunking.spans if chunking else spans_of(raster, file)
        holes = merged(spans)
        return cls(rasters, holes, remainder_of(file, holes, max_pixels), 0, chunkings)

    def pack(self) -> bytes:
        """Return the framed Deflate of the chunkings, and then the layout of the rasters."""
        table = b"".join(_packed(volume, chunking) for volume, chunking in self.chunkings.items())
        return framed(deflated(table)) + super().pack()

    @classmethod
    def unpack(cls, content: bytes, form: Form | None, max_pixels: int) -> "ChunkedLayout":
        """Return the layout that `pack` gave `content` for, unless it is impossible or too big."""
        cursor = Cursor(content)
        table = Cursor(inflated(cursor.framed(), max_pixels))
        plain = RasterLayout.unpack(cursor.rest(), form, max_pixels)
        chunkings = {}
        while not table.is_done:
            volume = table.varint()
            if volume in chunkings or volume >= len(plain.groups):
                raise damaged("its source's layout is impossible")
            chunkings[volume] = _read_chunking(table)
        layout = cls(plain.rasters, plain.holes, plain.remainder, plain.trailer_bytes, chunkings)
        if not layout.is_valid():
            raise damaged("its source's layout is impossible")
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


def _packed(volume: int, chunking: Chunking) -> bytes:
    """Return a volume's chunking. Each offset is given by its step, which deflates to little."""
    steps = np.diff([0, *chunking.starts])
    unsigned_steps = np.where(steps < 0, -2 * steps - 1, 2 * steps).tolist()
    shapes = varints(len(chunking.shape), *chunking.shape, *chunking.chunk_shape)
    starts = varints(len(unsigned_steps), *unsigned_steps)
    return varints(volume) + shapes + framed(chunking.fill) + starts


def _read_chunking(table: Cursor) -> Chunking:
    """Read and return what `_packed` gave, after the number of the volume."""
    axis_count = table.varint()
    shape = read_numbers(table, axis_count, _MOST_AXES)
    chunk_shape = read_numbers(table, axis_count, _MOST_AXES)
    fill = table.framed()
    unsigned_steps = read_numbers(table, table.varint(), MOST_CHUNKS)
    steps = (-(number + 1) // 2 if number % 2 else number // 2 for number in unsigned_steps)
    return Chunking(tuple(shape), tuple(chunk_shape), fill, list(accumulate(steps)))
