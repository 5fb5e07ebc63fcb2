"""Finding a TIFF's rasters. A page that is stored in any other way stays in the remainder."""

from typing import Any

import numpy as np

from bayesinr.image import calibration, ifd
from bayesinr.image.display import WHITE_IS_ZERO
from bayesinr.image.ifd import Entry
from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff.pages import Listing
from bayesinr.io.formats.tiff.tags import directory_spans
from bayesinr.io.layout import Samples, Split
from bayesinr.io.raster.geometry import FLOATING, UNSIGNED, Compression, Raster
from bayesinr.io.raster.layout import Rasters
from bayesinr.io.raster.segments import UNREADABLE, Span, check_raster, merged, spans_of
from bayesinr.runtime.blobs import Blob

_OLD_DEFLATE = 32946
_INTENSITIES = (WHITE_IS_ZERO, tiff_pages.BLACK_IS_ZERO, tiff_pages.RGB, tiff_pages.INKS)


def raster_of(own: Listing, page: Any, slices: int) -> Raster:
    """Raises `ValueError` or `KeyError` for a page that is not one."""
    is_plain = page.fillorder == page.imagedepth == 1 and not page.is_subsampled
    if not is_plain or not isinstance(page.bitspersample, int):
        raise ValueError
    if page.parent.is_lsm and page.compression != Compression.NONE:  # Its lengths are untrue.
        raise ValueError
    planes, _, height, width, channels = page.shaped
    across, down = width, min(page.rowsperstrip or height, height)
    if page.is_tiled:
        across, down = page.tilewidth, page.tilelength
        width, height = -(-width // across) * across, -(-height // down) * down
    places = {x.code: x.position for x in ifd.fields(own.data, page.offset, own.style)}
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
        is_big_endian=own.style.order == ">",
        sample_format=int(page.sampleformat) if _is_number(page) else UNSIGNED,
        predictor=int(page.predictor),
        compression=int(
            Compression.DEFLATE if page.compression == _OLD_DEFLATE else page.compression
        ),
        position=page.dataoffsets[0] if slices > 1 else offsets,
        lengths_position=0 if slices > 1 else lengths,
    )
    if not raster.is_valid:
        raise ValueError
    return raster


def _is_number(page: Any) -> bool:
    """Whether its samples have a type that numpy has too. Any others are kept as their bits."""
    is_whole = page.bitspersample % 8 == 0 and page.sampleformat <= FLOATING
    return bool(page.dtype is not None and (is_whole or page.sampleformat == UNSIGNED))


def _meaning(page: Any, first: Any, raster: Raster) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The channels that a bound must leave alone, and each channel's no-data value."""
    channels = raster.shape.size[3]
    is_measure = raster.bits >= 8 and _is_number(page) and page.photometric in _INTENSITIES
    if not is_measure or page.subfiletype & tiff_pages.IS_MASK:
        return tuple(range(channels)), ()
    extras = enumerate(meanings := tiff_pages.extras_of(page), channels - len(meanings))
    alphas = tuple(
        n for n, meaning in extras if meaning in (tiff_pages.PREMULTIPLIED, tiff_pages.ALPHA)
    )
    # A pyramid's levels may leave no-data to the first page.
    texts = {x: page.tags.valueof(x, first.tags.valueof(x)) for x in calibration.VALUES}
    entries = {code: Entry.of_text(x.encode()) for code, x in texts.items() if isinstance(x, str)}
    marks = calibration.no_data_keys(entries, raster.dtype)
    return alphas, tuple(np.resize(marks, channels).tolist()) if marks else ()


def _length(spans: list[Span]) -> int:
    return sum(end - start for start, end in spans)


def split_listed(own: Listing, max_pixels: int) -> Split | None:
    """Pages that are alike share a volume, and the first main page's is the first.

    A file with a main page in a compression that is not undone, such as JPEG, is not split.
    """
    if any(page.compression not in (*Compression, _OLD_DEFLATE) for page in own.pages):
        return None
    counts = {id(page): count for page, count in zip(own.pages, own.counts, strict=True)}
    rasters, holes, kinds = list[Raster](), list[Span](), dict[tuple, int]()
    others = [*directory_spans(own.data, own.style, [page.offset for page in own.every])]
    for page in sorted(own.every, key=lambda x: id(x) not in counts):
        try:
            check_raster(raster := raster_of(own, page, counts.get(id(page), 1)), own.data)
        except (*UNREADABLE, KeyError):
            spans = zip(page.dataoffsets, page.databytecounts, strict=False)
            others += [(start, start + length) for start, length in spans]
            continue
        sizes = id(page) in counts, page.shaped, raster.shape.size[1:], raster.dtype, raster.bits
        kind = *_meaning(page, own.every[0], raster), *sizes
        rasters.append(raster._replace(volume=kinds.setdefault(kind, len(kinds))))
        holes += spans_of(raster, own.data)
    # Bytes that are samples and something else as well cannot be written again.
    if not rasters or _length(both := merged(holes + others)) != _length(holes + merged(others)):
        return None
    layout = Rasters.of(own.data, rasters, max_pixels, max(len(own.data) - both[-1][1], 0))
    if not layout.is_valid():
        return None
    samples = [Samples(x, *kind[:2]) for x, kind in zip(layout.read(own.data), kinds, strict=True)]
    is_all = next(iter(kinds))[2] and layout.shapes[0].size[0] == sum(own.counts)
    form = own.form if is_all and _is_number(own.pages[0]) else None
    samples[0] = samples[0]._replace(period=form.period if form else 1)
    return Split(layout, samples, form)


def split(file: Blob, max_pixels: int) -> Split | None:
    with tiff_pages.listed(file, max_pixels) as own:
        return split_listed(own, max_pixels)


def place_of(listing: Listing, layout: Rasters, page: Any, count: int) -> tuple[int, int] | None:
    """Return the volume and the first slice of a page of `count` slices, if it is a raster."""
    try:
        return layout.places[raster_of(listing, page, count).position]
    except (ValueError, KeyError):
        return None


def slices_of(own: Listing, layout: Rasters) -> list[tuple[int, int]] | None:
    """The volume and the slice of each of its main pages' slices, if they all have one."""
    found = []
    for page, count in zip(own.pages, own.counts, strict=True):
        place = place_of(own, layout, page, count)
        if not place or page.photometric > tiff_pages.INKS or not _is_number(page):
            return None
        number, first = place
        found += [(number, first + n) for n in range(count)]
    return found
