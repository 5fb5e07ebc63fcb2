"""Finding a TIFF's rasters. A page that is stored in any other way stays in the remainder."""

import io
from typing import Any

import numpy as np

from bayesinr.images import calibration, ifd
from bayesinr.images.display import WHITE_IS_ZERO
from bayesinr.images.formats import tiff
from bayesinr.images.formats.tiff_tags import directory_spans
from bayesinr.images.ifd import Entry, Style
from bayesinr.sources.layout import Samples, Split
from bayesinr.sources.raster import Compression, Raster
from bayesinr.sources.rasters import Rasters, Span, merged, read_raster, segments

_OLD_DEFLATE, _SIGNED, _FLOATING = 32946, 2, 3
_INTENSITIES = (WHITE_IS_ZERO, tiff.BLACK_IS_ZERO, tiff.RGB, tiff.INKS)


def _raster(page: Any, file: bytes, style: Style, slices: int) -> Raster:
    """Raises `ValueError` for a page that is not one."""
    is_plain = page.fillorder == page.imagedepth == 1 and page.predictor in (1, 2)
    if not is_plain or page.is_subsampled or not isinstance(page.bitspersample, int):
        raise ValueError
    if page.parent.is_lsm and page.compression != Compression.NONE:  # Its lengths are untrue.
        raise ValueError
    planes, _, height, width, channels = page.shaped
    across, down = width, min(page.rowsperstrip or height, height)
    if page.is_tiled:
        across, down = page.tilewidth, page.tilelength
        width, height = -(-width // across) * across, -(-height // down) * down
    places = {found.code: found.position for found in ifd.fields(file, page.offset, style)}
    offsets, lengths = (places[code] for code in ((324, 325) if page.is_tiled else (273, 279)))
    raster = Raster(
        height=height,
        width=width,
        channels=channels,
        bits=page.bitspersample,
        row_bytes=(across * channels * page.bitspersample + 7) // 8,
        segment_height=height if slices > 1 else down,
        segment_width=across,
        planes=planes,
        slices=slices,
        is_big_endian=style.order == ">",
        is_signed=page.sampleformat == _SIGNED,
        is_differenced=page.predictor == 2,
        compression=Compression.DEFLATE if page.compression == _OLD_DEFLATE else page.compression,
        position=page.dataoffsets[0] if slices > 1 else offsets,
        lengths_position=0 if slices > 1 else lengths,
    )
    if not raster.is_valid:
        raise ValueError
    return raster


def _samples(page: Any, first: Any, raster: Raster, values: np.ndarray) -> Samples:
    channels, top, keys = values.shape[2], 2 ** min(raster.bits, 16) - 1, tuple[int, ...]()
    is_measure = 8 <= raster.bits <= 16 and page.sampleformat < _FLOATING
    if not is_measure or page.photometric not in _INTENSITIES or page.subfiletype & tiff.IS_MASK:
        return Samples(values, top, tuple(range(channels)))
    extras = enumerate(meanings := tiff.extras_of(page), channels - len(meanings))
    alphas = tuple(n for n, meaning in extras if meaning in (tiff.PREMULTIPLIED, tiff.ALPHA))
    # A pyramid's levels may leave no-data to the first page.
    texts = {x: page.tags.valueof(x, first.tags.valueof(x)) for x in calibration.VALUES}
    entries = {code: Entry.of_text(x.encode()) for code, x in texts.items() if isinstance(x, str)}
    marks = [x + raster.sign_bit for x in calibration.no_data_values(entries)]
    if marks and all(x % 1 == 0 and 0 <= x <= top for x in marks):
        keys = tuple(map(int, np.resize(marks, channels)))
    return Samples(values, top, alphas, keys)


def _length(spans: list[Span]) -> int:
    return sum(end - start for start, end in spans)


def split(file: bytes) -> Split | None:
    import tifffile

    if not (style := Style.of(file)):
        return None
    rasters, samples, holes = list[Raster](), list[Samples](), list[Span]()
    with tifffile.TiffFile(io.BytesIO(file)) as opened:
        if tiff.is_raw(pages := tiff.all_pages(opened), file):
            return None
        others = [*directory_spans(file, style, [page.offset for page in pages])]
        for page in pages:
            try:
                slices = tiff.planes_of(page, len(pages) == 1)
                slices = slices if tiff.end_of_samples(page, slices) <= len(file) else 1
                own = read_raster(raster := _raster(page, file, style, slices), file)
            except (ValueError, KeyError, RuntimeError):  # The last is any codec's.
                spans = zip(page.dataoffsets, page.databytecounts, strict=False)
                others += [(start, start + length) for start, length in spans]
                continue
            rasters.append(raster)
            samples += [_samples(page, pages[0], raster, values) for values in own]
            holes += segments(raster, file)
    # Bytes that are samples and something else as well cannot be written again.
    if not rasters or _length(both := merged(holes + others)) != _length(holes + merged(others)):
        return None
    return Split(Rasters.of(file, rasters, max(len(file) - both[-1][1], 0)), samples)
