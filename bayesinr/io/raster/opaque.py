"""Rasters of *opaque* bytes, which let a large file that is mostly no samples stay on disk.

A layout holds its remainder in memory. Where that would be large, as with compressed chunks or a
long table, most of it becomes one further volume. Each slice of that volume is one row of bytes, so
a tile is a run of the file.
"""

from bayesinr.io.raster.geometry import Raster
from bayesinr.io.raster.layout import spans_between
from bayesinr.io.raster.segments import Span, length_of
from bayesinr.runtime.blobs import HELD_BYTES

_ROW_BYTES = 2**16


def opaque_rasters(file_bytes: int, holes: list[Span], volume: int, origin: int) -> list[Raster]:
    """Return rasters for the long runs between a file's holes, or none if those are few bytes.

    They make the volume of this number. The bytes that tell the file's format are in none. They
    follow the offset `origin`, which is 0 unless the file starts with something else.
    """
    if file_bytes - length_of(holes) <= HELD_BYTES:
        return []
    rasters = []
    for gap_start, end in spans_between(holes, file_bytes):
        start = max(gap_start, origin + _ROW_BYTES)
        row_count = (end - start) // _ROW_BYTES
        if row_count > 0:
            raster = Raster.of_run(start, _ROW_BYTES, height=1, channels=1, bits=8)
            rasters.append(raster._replace(slices=row_count, volume=volume))
    return rasters
