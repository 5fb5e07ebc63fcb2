"""A source that is kept byte for byte: as it is, deflated, or as its format recompresses it.

Any file can be kept this way, so it is what remains when a file cannot be split.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bayesinr.bitstream.coefficients import Component
from bayesinr.bitstream.source import Packing
from bayesinr.io.layout import Shape, Volume, deflated, inflated
from bayesinr.runtime.blobs import Blob

Unpacker = Callable[[bytes, int], bytes]  # It gives a file from its content and the pixel limit.
# A *frame* is one picture of coefficients. These are the two halves of the codec for those.
FrameEncoder = Callable[[list[Component]], bytes]
FrameDecoder = Callable[[bytes, list[Component]], None]  # It fills in the coefficients.


class Thumbnail(NamedTuple):
    """The small picture that a file has of itself."""

    file: bytes
    orientation: int  # How it is turned to be shown, as EXIF numbers that.


class Recompressor(NamedTuple):
    """How a file of a format is made smaller by coding its frames, so that it comes back the same.

    Each function that codes takes the pixel limit and the codec too. It raises `FormatError` for
    a file or a content that it cannot take.
    """

    packing: Packing
    encode: Callable[[bytes, int, FrameEncoder], bytes]
    estimate: Callable[[bytes, int, FrameEncoder], float]  # Of the length of what `encode` gives.
    decode: Callable[[bytes, int, FrameDecoder], bytes]
    thumbnail: Callable[[bytes, int, FrameDecoder], Thumbnail | None]
    # This takes a scrubbed file and the pixel limit. It writes the coded picture anew from what it
    # parses, so that no unread bytes remain.
    rebuild: Callable[[bytes, int], bytes]
    why_unparsed: Callable[[bytes], str]  # The cause, for a note, if one of these refuses a file.

    def layout(self, content: bytes, max_pixels: int, decode_frame: FrameDecoder) -> "Whole":
        """Return the layout of the file that `encode` gave this content for."""
        unpack = partial(self.decode, content, max_pixels, decode_frame)
        return Whole(self.packing, content, max_pixels, unpack)


@dataclass(frozen=True)
class Whole:
    """The layout of a file that is kept whole. It has no volumes."""

    packing: Packing
    content: bytes  # The file, packed in that way.
    max_pixels: int
    unpack: Callable[[], bytes] | None = None  # It gives the file, in a format's own packing.
    start = b""

    @classmethod
    def of(cls, file: bytes, max_pixels: int) -> "Whole":
        """Return the file as it is, or deflated if that is smaller."""
        content = deflated(file)
        if len(content) < len(file):
            return cls(Packing.DEFLATED, content, max_pixels)
        return cls(Packing.STORED, file, max_pixels)

    @property
    def shapes(self) -> list[Shape]:
        """Return no shapes."""
        return []

    def pack(self) -> bytes:
        """Return the packed file."""
        return self.content

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> bytes:
        """Return the file. The arguments matter only to layouts that have volumes."""
        if self.unpack:
            return self.unpack()
        if self.packing == Packing.DEFLATED:
            return inflated(self.content, self.max_pixels)
        return self.content

    def describes(self, file: Blob) -> bool:
        """Return whether `file` has the very bytes of the one that is kept."""
        kept = self.join([], compact=False)
        return len(kept) == len(file) and kept == bytes(file)

    def read(self, file: Blob) -> list[Volume]:
        """Return no volumes."""
        return []
