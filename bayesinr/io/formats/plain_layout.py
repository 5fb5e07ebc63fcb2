"""Finding the raster of a file that is a header and raw rows: PNM, BMP and TGA."""

import io

from PIL import Image

from bayesinr.io.formats.plain import is_pnm, pnm_header
from bayesinr.io.layout import Samples, Split
from bayesinr.io.raster.geometry import Raster
from bayesinr.io.raster.layout import Rasters
from bayesinr.io.raster.segments import check_raster

# By Pillow's name for the stored form: the channels, and those of them that are no intensities.
_RAW_MODES = {"L": (1, ()), "P": (1, (0,)), "LA": (2, (1,)), "BGR": (3, ())}
_RAW_MODES |= {"BGRA": (4, (3,)), "BGRX": (4, (3,))}


def _split(file: bytes, raster: Raster, top: int, exact: tuple[int, ...]) -> Split:
    check_raster(raster, file)
    layout = Rasters.of(file, [raster], len(file))
    values = layout.read(file)[0][:, :]
    exact = exact if values.max() <= top and top > 15 else tuple(range(raster.channels))
    return Split(layout, [Samples(values, exact)])


def _raster(
    width: int, height: int, channels: int, bits: int, start: int, pitch: int = 0
) -> Raster:
    pitch = pitch or (width * channels * bits + 7) // 8
    return Raster(height, width, channels, bits, pitch, height, width, position=start)


def split(file: bytes) -> Split | None:
    if is_pnm(file):
        if (header := pnm_header(file)).number < 4:  # Its samples are text.
            return None
        bits = 1 if header.number == 4 else 8 if header.top < 256 else 16
        raster = _raster(header.width, header.height, header.depth, bits, header.length)
        has_alpha = header.depth in (2, 4) and not header.is_bands or b"ALPHA" in header.tuple_type
        return _split(file, raster, header.top, (header.depth - 1,) * has_alpha)
    image = Image.open(io.BytesIO(file), formats=["BMP", "TGA"])
    ((codec, _, start, arguments),) = image.tile
    if codec != "raw" or not isinstance(arguments, tuple) or arguments[0] not in _RAW_MODES:
        return None
    channels, exact = _RAW_MODES[arguments[0]]
    return _split(file, _raster(*image.size, channels, 8, start, arguments[1]), 255, exact)
