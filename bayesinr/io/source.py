"""A source: the file that the user gave, where it is kept so that it can be given back.

A lossy target codes only the picture of a file. A lossless or bounded one codes the file itself,
as its stored samples and a layout of all its other bytes.
"""

from enum import Enum, auto
from typing import NamedTuple

from bayesinr.bitstream.source import Packing, SourceHeader
from bayesinr.image.picture import Picture
from bayesinr.io.layout import Split
from bayesinr.limits import MAX_SIDE, check_parts, streamed_limit
from bayesinr.settings import Keep, Target


class Keeping(Enum):
    """Which sources are kept as files, to be given back."""

    NONE = auto()
    ARRAYS = auto()  # They have no metadata to strip.
    MEASUREMENTS = auto()  # And arrays.
    ALL = auto()

    @classmethod
    def of(cls, target: Target, keep: Keep) -> "Keeping":
        """Return which sources are kept under a target and a choice of metadata.

        A file that is given back has all its metadata, so stripping codes only the picture.
        """
        if not target.has_bound and not target.is_default:
            return cls.NONE
        if keep == Keep.NONE:
            return cls.ARRAYS
        return cls.MEASUREMENTS if target.is_default else cls.ALL

    def takes(self, is_measurement: bool) -> bool:
        """Return whether an image file is kept, by whether it holds a measurement."""
        return self == Keeping.ALL or (self == Keeping.MEASUREMENTS and is_measurement)


class SourceFile(NamedTuple):
    """A file that is to be kept, taken apart, with what is known of its picture."""

    data: bytes | None  # `None` if it is too large to hold, or is an array in memory.
    header: SourceHeader  # The encoder fills in its packing and its error.
    size: tuple[int, int]  # (width, height) as it is shown, or (1, 1) if that is not known.
    is_grey: bool
    is_measurement: bool
    split: Split
    has_position: bool = False  # Whether its metadata gives a GPS position.
    notes: tuple[str, ...] = ()  # What the user should know of how it is kept.
    bound_notes: tuple[str, ...] = ()  # These are told only if there is a bound.
    stays_lossless: bool = False  # Whether no bound may move any of it. `bound_notes` says why.


def header_of(picture: Picture, suffix: str) -> SourceHeader:
    """Return the header that describes a source with this picture and this extension."""
    has_parts = bool(picture.bands or picture.pages)
    return SourceHeader(
        packing=Packing.STORED,
        suffix=suffix,
        is_drawable=True,
        is_deep=bool(picture.used),
        has_alpha=picture.alpha is not None,
        bands=len(picture.bands),
        pages=len(picture.pages),
        pixels=sum(part.area for part in picture.parts()) if has_parts else 0,
    )


def source_of_array(split: Split, suffix: str, max_pixels: int) -> SourceFile:
    """Return the source of a file that is one array. Its form says all, so no sample is read."""
    form = split.form
    assert form
    check_parts(1, form.pixels, streamed_limit(max_pixels))
    slices, height, width, channels = form.volume
    further_bands = 0 if form.has_colours else max(channels - 1, 0)
    header = SourceHeader(
        packing=split.layout.packing,
        suffix=suffix,
        is_drawable=bool(form.pixels),
        is_deep=form.dtype != "|u1",
        has_alpha=form.has_colours and channels in (2, 4),
    )
    if form.pixels != width * height or max(width, height) > MAX_SIDE:
        header = header._replace(bands=further_bands, pages=max(slices - 1, 0), pixels=form.pixels)
    return SourceFile(
        data=None,
        header=header,
        size=(width, height),
        is_grey=bool(further_bands) or channels < 3,
        is_measurement=True,
        split=split,
    )
