"""Splitting a file that is a header and one run of raw rows, as PNM, BMP and TGA are."""

from bayesinr.io.layout import Samples, Split
from bayesinr.io.pillow import opened_as
from bayesinr.io.raster.geometry import Raster
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.raster.segments import check_raster

# By Pillow's name for how pixels are stored: how many channels they have, and which of those hold
# an index, alpha or padding, and so no intensity.
_RAW_MODES = {
    "L": (1, ()),
    "P": (1, (0,)),
    "LA": (2, (1,)),
    "BGR": (3, ()),
    "BGRA": (4, (3,)),
    "BGRX": (4, (3,)),
}
_MOST_LEVELS_EXACT = 16  # With so few levels, any error would change the picture's nature.


def split_plain(file: bytes, raster: Raster, top: int, exact: tuple[int, ...]) -> Split:
    """Return a file of one raster, taken apart. Its samples are read into memory.

    `top` is the stored value of white, and `exact` has the channels that a bound must leave alone.
    """
    check_raster(raster, file)
    layout = RasterLayout.of(file, [raster], len(file))
    values = layout.read(file)[0][:, :]
    if values.max() > top or top < _MOST_LEVELS_EXACT:
        exact = tuple(range(raster.channels))
    return Split(layout, [Samples(values, exact)])


def split_as_pillow_finds(file: bytes, format_name: str) -> Split | None:
    """Return a file taken apart, if Pillow finds one run of raw 8-bit samples in it."""
    image = opened_as(format_name, file)
    ((codec, _, start, arguments),) = image.tile
    if codec != "raw" or not isinstance(arguments, tuple) or arguments[0] not in _RAW_MODES:
        return None
    raw_mode, row_bytes = arguments[:2]
    channels, exact = _RAW_MODES[raw_mode]
    raster = Raster.of_run(start, image.width, image.height, channels, 8, row_bytes)
    return split_plain(file, raster, top=255, exact=exact)
