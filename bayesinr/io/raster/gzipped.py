"""The layout of a gzip file whose content is a file of rasters, as a `.nii.gz` is.

The content comes back byte for byte, after the file's own header and in a new Deflate stream.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from bayesinr.bitstream.fields import Cursor, framed
from bayesinr.bitstream.source import Packing
from bayesinr.errors import LimitError, damaged
from bayesinr.image.form import Form
from bayesinr.io.gzip_files import DAMAGED, is_gzip_header, unzipped, zipped
from bayesinr.io.layout import Shape, Volume
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.runtime.blobs import Blob

_START_BYTES = 2**9  # Enough of the content to tell its format.
_MOST_RATIO = 100  # No measurement deflates as well as this, though a mask may.


@dataclass(frozen=True)
class GzipLayout:
    """A gzip file as its header and the layout of its content. It is a `Layout`."""

    header: bytes
    content: RasterLayout
    packing: ClassVar[Packing] = Packing.GZIP

    @property
    def shapes(self) -> list[Shape]:
        """Return the shape of each of the content's volumes."""
        return self.content.shapes

    @property
    def start(self) -> bytes:
        """Return a gzip file of the content's start."""
        return bytes(zipped(self.header, self.content.start[:_START_BYTES], None, compact=False))

    def pack(self) -> bytes:
        """Return the framed header, and then the content's layout."""
        return framed(self.header) + self.content.pack()

    @classmethod
    def unpack(cls, content: bytes, form: Form | None, max_pixels: int) -> "GzipLayout":
        """Return the layout that `pack` gave `content` for."""
        cursor = Cursor(content)
        header = cursor.framed()
        if not is_gzip_header(header):
            raise damaged("its source's layout is impossible")
        return cls(header, RasterLayout.unpack(cursor.rest(), form, max_pixels))

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> Blob:
        """Return a gzip file of the content with these samples."""
        content = self.content.join(volumes, compact=False, folder=folder)
        return zipped(self.header, content, folder, compact=compact)

    def describes(self, file: Blob) -> bool:
        """Return whether a file is a sound gzip of this content, but for the samples."""
        try:
            return self.content.describes(unzipped(file, self.content.size))
        except (*DAMAGED, LimitError):
            return False

    def read(self, file: Blob) -> list[Volume]:
        """Return the volumes of the file's content."""
        return self.content.read(unzipped(file, self.content.size))


def check_not_a_bomb(file_bytes: int, content_bytes: int, max_pixels: int) -> None:
    """Refuse a small gzip file whose header describes more bytes than the limit has pixels."""
    if content_bytes > max(max_pixels, _MOST_RATIO * file_bytes):
        raise LimitError(
            f"its {file_bytes:,} bytes would inflate to {content_bytes:,}, which is over the "
            "limit; raise it with --max-pixels if you trust the file"
        )
