"""All of a JPEG but its coefficients, and its bytes in a compressed file.

A *frame* is one JPEG picture in the file. The *remainder* is the file with the frames' scans cut
out, and the *index* says how to put those back. `docs/format-jpeg.md` specifies both.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

from bayesinr.bitstream.fields import Cursor, framed, varint, varints
from bayesinr.bitstream.source import MOST_JPEG_FRAMES, jpeg_pieces
from bayesinr.errors import FormatError, damaged
from bayesinr.io.formats.jpeg.cutting import CutFrame, CutScan
from bayesinr.io.formats.jpeg.frames import MOST_SCANS
from bayesinr.io.formats.jpeg.scans import Habits
from bayesinr.io.layout import check_room, deflated, inflated
from bayesinr.io.page import ORIENTATIONS
from bayesinr.runtime.memory import require_memory

_BREAK_BYTES = 96  # The memory that Python takes for each break while it is read and used.


class ThumbnailPlace(NamedTuple):
    """Which frame is the file's thumbnail."""

    frame: int
    length: int  # Of all that frame's bytes in the remainder.
    orientation: int  # The main picture's, as EXIF numbers it.


class JpegLayout(NamedTuple):
    """A JPEG file, with the coefficients of its frames coded."""

    remainder: bytes
    frames: list[CutFrame]
    payloads: list[bytes]  # Each frame's coefficients, as the `jpeg` codec wrote them.
    thumbnail: ThumbnailPlace | None

    def pack(self) -> bytes:
        """Return the layout as a compressed file holds it."""
        fields = [varint(len(self.frames)), varints(*self.thumbnail or [0])]
        for frame in self.frames:
            fields += [varint(frame.start), framed(frame.implied_tables), varint(len(frame.scans))]
            fields += map(_pack_scan, frame.scans)
        description = deflated(b"".join([*fields, self.remainder]))
        return b"".join(map(framed, [description, *self.payloads]))

    @classmethod
    def unpack(cls, content: bytes, max_pixels: int) -> "JpegLayout":
        """Return the layout that `pack` gave, unless its file is past the limit or the memory."""
        description, payloads = jpeg_pieces(content)
        cursor = Cursor(inflated(description, max_pixels))
        frame_count = cursor.varint()
        if frame_count != len(payloads) or not 1 <= frame_count <= MOST_JPEG_FRAMES:
            raise _impossible()
        thumbnail = None
        thumbnail_frame = cursor.varint()
        if thumbnail_frame:
            length = cursor.varint()
            thumbnail = ThumbnailPlace(thumbnail_frame, length, orientation=cursor.varint())
        frames = [_read_frame(cursor) for _ in range(frame_count)]
        layout = cls(cursor.rest(), frames, payloads, thumbnail)
        layout._check()
        check_room(len(layout.remainder) + sum(frame.length for frame in frames), max_pixels)
        return layout

    def _check(self) -> None:
        """Raise `FormatError` unless the frames and the thumbnail lie where they can."""
        starts = [frame.start for frame in self.frames]
        if starts[0] != 0 or any(start >= later for start, later in pairwise(starts)):
            raise _impossible()
        if self.thumbnail:
            frame, length, orientation = self.thumbnail
            is_inside = frame < len(starts) and starts[frame] + length <= len(self.remainder)
            if not is_inside or orientation not in ORIENTATIONS:
                raise _impossible()


def _impossible() -> FormatError:
    """Return the error for an index that no encoder writes."""
    return damaged("its JPEG's index is impossible")


def _pack_scan(scan: CutScan) -> bytes:
    """Return a scan's fields in the index."""
    padding, held_limit, breaks = scan.habits
    distances = [later - earlier for earlier, later in pairwise((0, *breaks))]
    return varint(scan.length) + framed(padding) + varints(held_limit, len(breaks), *distances)


def _read_frame(cursor: Cursor) -> CutFrame:
    """Read and return a frame's fields in the index, with those of its scans."""
    start = cursor.varint()
    implied_tables = cursor.framed()
    scan_count = cursor.varint()
    if not 1 <= scan_count <= MOST_SCANS:
        raise _impossible()
    return CutFrame(start, implied_tables, [_read_scan(cursor) for _ in range(scan_count)])


def _read_scan(cursor: Cursor) -> CutScan:
    """Read and return a scan's fields in the index."""
    length = cursor.varint()
    padding = cursor.framed()
    held_limit = cursor.varint()
    break_count = cursor.varint()
    if break_count > len(cursor.data) - cursor.position:
        raise _impossible()
    require_memory(_BREAK_BYTES * break_count)
    distances = [cursor.varint() for _ in range(break_count)]
    if 0 in distances:
        raise _impossible()
    return CutScan(length, Habits(padding, held_limit, tuple(accumulate(distances))))
