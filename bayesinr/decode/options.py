"""The options of decoding: which part of a compressed file is wanted, and at what size."""

from pathlib import Path
from typing import NamedTuple

from bayesinr.decode.references import References
from bayesinr.limits import MAX_PIXELS
from bayesinr.progress import Progress, no_progress
from bayesinr.settings import Rectangle, Size


class DecodeOptions(NamedTuple):
    """How a file is to be decoded. The defaults give all of it, at its own size."""

    size: Size | None = None  # A width, which keeps the shape, or (width, height).
    partial: bool = False  # Whether a cut or damaged file gives what is intact, and no error.
    texture: bool = False  # Whether noise is added in place of lost detail.
    region: Rectangle | None = None
    page: int | None = None  # It counts from 1.
    max_pixels: int = MAX_PIXELS
    spool_folder: Path | None = None  # Samples that are too large for memory are kept here.
    progress: Progress = no_progress
    # Whether a measurement keeps its stored values, because the result is a TIFF, whose tags can
    # say how they are shown.
    as_stored: bool = False
    # Where to find the files that this one was coded against. A batch shares one of these.
    references: References | None = None

    @property
    def is_derived(self) -> bool:
        """Return whether a region, a page or a size was asked for."""
        return self.region is not None or self.page is not None or self.size is not None
