"""A source that is kept byte for byte: as it is, deflated, or as its format recompresses it.

Any file can be kept this way, so it is what remains when a file cannot be split.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bayesinr.bitstream.source import Packing
from bayesinr.io.layout import Shape, Volume, deflated, inflated
from bayesinr.runtime.blobs import Blob


class Recompressor(NamedTuple):
    """A format's own way to make a whole file smaller, from which the same bytes come back."""

    packing: Packing
    encode: Callable[[bytes], bytes]  # It may raise anything for a file that it cannot take.
    decode: Callable[[bytes, int], bytes]  # It also takes the pixel limit.


@dataclass(frozen=True)
class Whole:
    """The layout of a file that is kept whole. It has no volumes."""

    packing: Packing
    content: bytes  # The file, packed in that way.
    max_pixels: int
    recompressor: Recompressor | None = None  # If `packing` is a recompressor's.
    start = b""

    @classmethod
    def of(cls, file: bytes, max_pixels: int, recompressor: Recompressor | None = None) -> "Whole":
        """Return the file in the smallest of the forms that give it back."""
        candidates = [cls(Packing.STORED, file, max_pixels)]
        if recompressor:
            try:
                content = recompressor.encode(file)
                recompressed = cls(recompressor.packing, content, max_pixels, recompressor)
                if recompressed.describes(file):
                    candidates.append(recompressed)
            except ImportError:
                raise
            except Exception:
                pass  # The other two forms hold any file.
        candidates.append(cls(Packing.DEFLATED, deflated(file), max_pixels))
        return min(candidates, key=lambda candidate: len(candidate.content))

    @property
    def shapes(self) -> list[Shape]:
        """Return no shapes."""
        return []

    def pack(self) -> bytes:
        """Return the packed file."""
        return self.content

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> bytes:
        """Return the file. The arguments matter only to layouts that have volumes."""
        if self.recompressor:
            return self.recompressor.decode(self.content, self.max_pixels)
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
