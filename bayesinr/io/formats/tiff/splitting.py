"""Finding a TIFF's rasters, so that it can be split into its samples and all its other bytes.

A page is a raster if its samples are plain rows, in a compression that can be undone and done
again. A page that is stored in any other way stays among the other bytes.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesinr.image import calibration, ifd
from bayesinr.image.ifd import Entry
from bayesinr.image.metadata import has_position
from bayesinr.io.bits import packed_bytes
from bayesinr.io.formats.tiff import codes
from bayesinr.io.formats.tiff.directories import directory_spans
from bayesinr.io.formats.tiff.fax_style import with_fax_style
from bayesinr.io.formats.tiff.listing import Listing, listed
from bayesinr.io.formats.tiff.page_kinds import (
    TiffPage,
    extras_of,
    is_alpha,
    segment_size,
    segment_spans,
    size_of,
)
from bayesinr.io.formats.tiff.reading import read_with
from bayesinr.io.layout import Samples, Split, Volume
from bayesinr.io.limits import Limits
from bayesinr.io.page import is_transposed
from bayesinr.io.part import SlicePlace
from bayesinr.io.raster.geometry import FAX_COMPRESSIONS, FLOATING, UNSIGNED, Compression, Raster
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.raster.segments import (
    UNREADABLE,
    Span,
    check_raster,
    length_of,
    merged,
    read_raster,
    spans_of,
)
from bayesinr.io.source import Keeping, SourceFile, header_of
from bayesinr.limits import check_file_size, check_parts, streamed_limit
from bayesinr.runtime.blobs import HELD_BYTES, Blob

_INTENSITY_MODELS = (codes.WHITE_IS_ZERO, codes.BLACK_IS_ZERO, codes.RGB, codes.INKS)
_SPLIT_COMPRESSIONS = (*Compression, codes.OLD_DEFLATE)
_MOST_PIXELS_READ = 2**24  # A larger file that is to be kept is not read as a picture first.
_TAGS_OF_POSITION = (ifd.GPS, ifd.EXIF, codes.XMP)  # A page's GPS position can only be in these.


class _VolumeKind(NamedTuple):
    """All that two pages must have in common to share a volume."""

    exact: tuple[int, ...]  # The channels that a bound must leave alone.
    keys: tuple[float, ...]  # Each channel's no-data value, if there is one.
    is_main: bool
    page_shape: tuple[int, ...]  # As tifffile gives it.
    raster_shape: tuple[int, ...]  # With the padding of any tiles.
    dtype: np.dtype
    bits: int


class _Rasters(NamedTuple):
    """What is found in going through a file's pages."""

    rasters: list[Raster]  # The main pages' come first.
    kinds: list[_VolumeKind]  # By the number of a volume.
    other_spans: list[Span]  # Of all else that the file uses.
    # By its position, the samples of each compressed raster that was small enough to keep.
    decompressed: dict[int, np.ndarray]


def split(file: Blob, max_pixels: int) -> Split | None:
    """Return the file taken apart, unless it has no raster or cannot be joined again."""
    with listed(file, max_pixels) as listing:
        return _split_listed(listing, max_pixels)


def open_unread(file: Blob, suffix: str, keeping: Keeping, max_pixels: int) -> SourceFile | None:
    """Return a large file or a plain measurement as a source, if it is kept and is of rasters.

    It is not read as a picture, which for a small file would take longer than coding it does.
    """
    if not keeping.takes(is_measurement=True):
        return None
    with listed(file, max_pixels) as listing:
        if listing.pixels > _MOST_PIXELS_READ or len(file) > HELD_BYTES:
            check_parts(1, listing.pixels, streamed_limit(max_pixels))
            return _source_of(listing, suffix, keeping, max_pixels)
        if not _is_plain_measurement(listing):
            return None
        width, height = size_of(listing.main_pages[0])
        Limits(max_pixels).check(width, height, parts=listing.part_count, is_measured=True)
        check_file_size(len(file), max_pixels)
        source = None
        with suppress(Exception):  # Reading an odd file as a picture will say what is wrong.
            source = _source_of(listing, suffix, keeping, max_pixels)
        return source._replace(data=bytes(file)) if source else None


def _is_plain_measurement(listing: Listing) -> bool:
    """Return whether it is one array of measurements, of which the first page's tags tell all."""
    form = listing.form
    if not listing.is_measured or not form or not form.is_shown:
        return False
    later_pages = listing.main_pages[1:]
    return not any(code in page.tags for page in later_pages for code in _TAGS_OF_POSITION)


def _source_of(
    listing: Listing, suffix: str, keeping: Keeping, max_pixels: int
) -> SourceFile | None:
    """Return the file as a source without its bytes, if it is kept and its main pages are rasters.

    What kind of picture it is shows from its tags and one made-up pixel.
    """
    page = listing.main_pages[0]
    if page.dtype is None or page.dtype.kind == "c" or page.photometric > codes.INKS:
        return None
    one_pixel = np.zeros((1, 1, page.samplesperpixel), page.dtype)
    (stand_in,) = read_with(listing, lambda number: one_pixel, only=0)
    picture = stand_in.picture()
    is_measurement = listing.is_measured or picture.is_measurement
    if not keeping.takes(is_measurement):
        return None
    parts = _split_listed(listing, max_pixels)
    if not parts or not isinstance(parts.layout, RasterLayout):
        return None
    if not slice_places(listing, parts.layout):
        return None
    header = header_of(picture, suffix)
    if listing.part_count > 1 or listing.pixels > _MOST_PIXELS_READ:
        header = header._replace(pages=listing.slice_count - 1, pixels=listing.pixels)
    width, height = size_of(page)
    return SourceFile(
        data=None,
        header=header,
        size=(height, width) if is_transposed(stand_in.stored_orientation) else (width, height),
        is_grey=picture.pixels.shape[2] == 1,
        is_measurement=is_measurement,
        split=parts,
        has_position=has_position(picture),
    )


def place_of(
    listing: Listing, layout: RasterLayout, page: TiffPage, slice_count: int
) -> SlicePlace | None:
    """Return where the first slice of a page lies among the volumes, if the page is a raster."""
    try:
        return layout.places[_raster_of(listing, page, slice_count).position]
    except (ValueError, KeyError):
        return None


def slice_places(listing: Listing, layout: RasterLayout) -> list[SlicePlace] | None:
    """Return where each slice of the picture lies, if all can be drawn from their volumes."""
    places = []
    for page, count in listing.counted_pages():
        first = place_of(listing, layout, page, count)
        if not first or page.photometric > codes.INKS or not _has_numpy_type(page):
            return None
        places += [SlicePlace(first.volume, first.number + step) for step in range(count)]
    return places


def _split_listed(listing: Listing, max_pixels: int) -> Split | None:
    """Return the file taken apart. Like pages share a volume, and the first main page's is first.

    A file with a main page in a compression that is not undone, such as JPEG, is not split.
    """
    if any(page.compression not in _SPLIT_COMPRESSIONS for page in listing.main_pages):
        return None
    data = listing.data
    rasters, kinds, other_spans, decompressed = _rasters_in(listing)
    if not rasters:
        return None
    holes = [span for raster in rasters for span in spans_of(raster, data)]
    used = merged(holes + other_spans)
    # Bytes that are samples and something else as well cannot be written again.
    if length_of(used) != length_of(holes) + length_of(merged(other_spans)):
        return None
    _, used_end = used[-1]
    layout = RasterLayout.of(data, rasters, max_pixels, trailer_bytes=max(len(data) - used_end, 0))
    if not layout.is_valid():
        return None
    volumes = zip(_volumes_of(layout, data, decompressed), kinds, strict=True)
    samples = [Samples(volume, kind.exact, kind.keys) for volume, kind in volumes]
    first_is_all = kinds[0].is_main and layout.shapes[0].size[0] == listing.slice_count
    form = listing.form if first_is_all and _has_numpy_type(listing.main_pages[0]) else None
    if form:
        samples[0] = samples[0]._replace(period=form.period)
    return Split(layout, samples, form)


def _volumes_of(
    layout: RasterLayout, data: Blob, decompressed: dict[int, np.ndarray]
) -> list[Volume]:
    """Return the file's volumes. One whose rasters are all `decompressed` is not read again."""
    volumes = layout.read(data)
    for number, group in enumerate(layout.groups):
        if all(raster.position in decompressed for raster in group):
            volumes[number] = np.concatenate([decompressed[raster.position] for raster in group])
    return volumes


def _rasters_in(listing: Listing) -> _Rasters:
    """Return the pages that are rasters, each of which is checked by reading it."""
    main_counts = {id(page): count for page, count in listing.counted_pages()}
    offsets = [page.offset for page in listing.all_pages]
    other_spans = list(directory_spans(listing.data, listing.style, offsets))
    rasters = []
    decompressed = dict[int, np.ndarray]()
    room = HELD_BYTES // 2  # They are copied once more, into a volume.
    volume_of_kind = dict[_VolumeKind, int]()
    for page in sorted(listing.all_pages, key=lambda page: id(page) not in main_counts):
        try:
            raster = _raster_of(listing, page, main_counts.get(id(page), 1))
            if raster.is_fax:
                raster = with_fax_style(raster, page, listing.data)
            elif raster.is_compressed and raster.shape.nbytes <= room:
                room -= raster.shape.nbytes
                decompressed[raster.position] = read_raster(raster, listing.data)
            else:
                check_raster(raster, listing.data)
        except (*UNREADABLE, KeyError):
            other_spans += segment_spans(page)
            continue
        is_intensity = _holds_intensities(page, raster)
        kind = _VolumeKind(
            exact=_alpha_channels(page, raster) if is_intensity else _all_channels(raster),
            keys=_no_data_keys(page, listing.all_pages[0], raster) if is_intensity else (),
            is_main=id(page) in main_counts,
            page_shape=page.shaped,
            raster_shape=raster.shape.size[1:],
            dtype=raster.dtype,
            bits=raster.bits,
        )
        volume = volume_of_kind.setdefault(kind, len(volume_of_kind))
        rasters.append(raster._replace(volume=volume))
    return _Rasters(rasters, list(volume_of_kind), other_spans, decompressed)


def _raster_of(listing: Listing, page: TiffPage, slice_count: int) -> Raster:
    """Return how a page's samples are stored. Raises `ValueError` or `KeyError` if as no raster."""
    is_in_order = page.fillorder == codes.HIGHEST_BIT_FIRST or page.compression in FAX_COMPRESSIONS
    is_plain = is_in_order and page.imagedepth == 1
    has_one_depth = isinstance(page.bitspersample, int)
    if not is_plain or page.is_subsampled or not has_one_depth:
        raise ValueError("its samples are not plain rows")
    if page.parent.is_lsm and page.compression != Compression.NONE:
        raise ValueError("LSM lists the lengths that its strips have once they are decompressed")
    planes, _, height, width, channels = page.shaped
    segment_height, segment_width = segment_size(page)
    if page.is_tiled:
        width = -(-width // segment_width) * segment_width
        height = -(-height // segment_height) * segment_height
    position, lengths_position = _locators_of(listing, page)
    if slice_count > 1:  # Each slice is one segment, and they follow each other unlisted.
        segment_height = height
        position = page.dataoffsets[0]
        lengths_position = 0
    is_old_deflate = page.compression == codes.OLD_DEFLATE
    raster = Raster(
        height=height,
        width=width,
        channels=channels,
        bits=page.bitspersample,
        row_bytes=packed_bytes(segment_width * channels, page.bitspersample),
        segment_height=segment_height,
        segment_width=segment_width,
        planes=planes,
        slices=slice_count,
        is_big_endian=listing.style.order == ">",
        sample_format=int(page.sampleformat) if _has_numpy_type(page) else UNSIGNED,
        predictor=int(page.predictor),
        compression=int(Compression.DEFLATE if is_old_deflate else page.compression),
        position=position,
        lengths_position=lengths_position,
    )
    if not raster.is_valid:
        raise ValueError("its samples are stored in a way that is not written")
    return raster


def _locators_of(listing: Listing, page: TiffPage) -> tuple[int, int]:
    """Return the offsets of the two entries that list a page's segments' starts and lengths."""
    fields = ifd.fields(listing.data, page.offset, listing.style)
    positions = {field.code: field.position for field in fields}
    if page.is_tiled:
        return positions[codes.TILE_OFFSETS], positions[codes.TILE_LENGTHS]
    return positions[codes.STRIP_OFFSETS], positions[codes.STRIP_LENGTHS]


def _has_numpy_type(page: TiffPage) -> bool:
    """Return whether its samples have a type that numpy has. Any others are kept as their bits."""
    is_whole_bytes = page.bitspersample % 8 == 0 and page.sampleformat <= FLOATING
    return bool(page.dtype is not None and (is_whole_bytes or page.sampleformat == UNSIGNED))


def _holds_intensities(page: TiffPage, raster: Raster) -> bool:
    """Return whether a small error in a page's colours and bands is a small change to them."""
    is_number = raster.bits >= 8 and _has_numpy_type(page)
    is_mask = page.subfiletype & codes.IS_MASK
    return is_number and page.photometric in _INTENSITY_MODELS and not is_mask


def _all_channels(raster: Raster) -> tuple[int, ...]:
    """Return the number of each channel of a raster."""
    return tuple(range(raster.shape.size[3]))


def _alpha_channels(page: TiffPage, raster: Raster) -> tuple[int, ...]:
    """Return the numbers of the channels that hold alpha. The extras are a pixel's last ones."""
    extras = extras_of(page)
    first_extra = raster.shape.size[3] - len(extras)
    return tuple(channel for channel, extra in enumerate(extras, first_extra) if is_alpha(extra))


def _no_data_keys(page: TiffPage, first_page: TiffPage, raster: Raster) -> tuple[float, ...]:
    """Return each channel's no-data value, if any. A pyramid's levels may leave it to the first."""
    entries = {}
    for code in calibration.VALUES:
        text = page.tags.valueof(code, first_page.tags.valueof(code))
        if isinstance(text, str):
            entries[code] = Entry.of_text(text.encode())
    marks = calibration.no_data_keys(entries, raster.dtype)
    return tuple(np.resize(marks, raster.shape.size[3]).tolist()) if marks else ()
