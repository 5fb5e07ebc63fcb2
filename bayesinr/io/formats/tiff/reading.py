"""Reading a TIFF of any depth, with all its bands, pages and masks.

Each *slice* of a main page becomes one decoded page. A page has several slices if it is a volume,
or if it stands for a whole stack whose other pages are not listed.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from bayesinr.image import calibration
from bayesinr.image.display import upright
from bayesinr.image.form import Form
from bayesinr.io.failures import Undrawn, undrawn_samples
from bayesinr.io.formats.tiff import codes
from bayesinr.io.formats.tiff.colours import decoded_slice, with_tags
from bayesinr.io.formats.tiff.directories import directory_spans
from bayesinr.io.formats.tiff.lerc import read_lerc
from bayesinr.io.formats.tiff.listing import Listing, listed
from bayesinr.io.formats.tiff.masks import mask_pages, read_mask
from bayesinr.io.formats.tiff.page_kinds import (
    TiffPage,
    end_of_samples,
    orientation_of,
    role_of,
    size_of,
    stored_samples,
)
from bayesinr.io.formats.tiff.tags import PageTags
from bayesinr.io.limits import Limits
from bayesinr.io.page import UPRIGHT, DecodedPage, pictures_lost
from bayesinr.io.pillow import opened_as, page_of_image
from bayesinr.io.raster.geometry import SIGNED, UNSIGNED
from bayesinr.losses import Loss, LossKind, trailing

# The types that a message names for samples that numpy has no type for. Others are floats.
_NEAREST_TYPES = {UNSIGNED: "u4", SIGNED: "i2", codes.COMPLEX_SIGNED: "i2"}
# A page's description and metadata are of its whole stack. Only these hold for each slice.
_TAGS_OF_EACH_SLICE = (
    *calibration.DISPLAY,
    *calibration.RESOLUTION,
    calibration.PLANAR,
    calibration.NO_DATA,
)
_INFO_OF_EACH_SLICE = ("dpi", "aspect", "icc_profile")
_USUAL_ROLES = ("dhw", "hwc", "dhwc")  # A picture gives these arrays with no form to say so.
_MOST_SPARE_BYTES = 2**16
_SEARCHED_BYTES = 2**26


def read(data: bytes, limits: Limits, as_stored: bool = False) -> list[DecodedPage]:
    """Return every slice of every main page."""
    with listed(data, limits.max_pixels, limits=limits) as listing:
        return _with_file_notes(listing, _decoded(listing, data, as_stored), is_all=True)


def read_as_stored(data: bytes, limits: Limits) -> list[DecodedPage]:
    """Return every slice. An upright measurement keeps its values, as a scientific file does."""
    return read(data, limits, as_stored=True)


def read_one_page(data: bytes, limits: Limits, index: int) -> DecodedPage:
    """Return the first slice of the page of this index, whether or not it is a main page."""
    with listed(data, limits.max_pixels, only=index, limits=limits) as listing:
        return _with_file_notes(listing, _decoded(listing, data, as_stored=False), is_all=False)[0]


def read_with(
    listing: Listing,
    samples_of: Callable[[int], np.ndarray],
    only: int | None,
    as_stored: bool = False,
    mask_of: Callable[[int], np.ndarray | None] = lambda number: None,
) -> list[DecodedPage]:
    """Return every slice, or `only` the one of this number, with samples from elsewhere.

    `samples_of` gives the (rows, columns, samples) of a slice by number, and `mask_of` any mask.
    """
    decoded = list[DecodedPage]()
    first_slice = 0
    for page, count in listing.counted_pages():
        numbers = [n for n in range(first_slice, first_slice + count) if only in (None, n)]
        if numbers:
            tags = listing.tags_of(page, as_stored)
            slices = _decoded_slices(page, map(samples_of, numbers), tags)
            decoded += map(_masked, slices, map(mask_of, numbers))
        first_slice += count
    return _with_file_notes(listing, decoded, is_all=only is None or listing.slice_count == 1)


def _decoded(listing: Listing, data: bytes, as_stored: bool) -> list[DecodedPage]:
    """Return the slices of the listing's main pages, each with its mask."""
    masks = mask_pages(listing.all_pages)
    decoded = []
    for page, count in listing.counted_pages():
        tags = listing.tags_of(page, as_stored)
        valid = read_mask(masks[page.offset]) if page.offset in masks else None
        if _is_decoded_by_tifffile(page):
            slices, coded_valid = _stored_slices(data, page, count, tags)
            if coded_valid is not None:
                valid = coded_valid if valid is None else valid & coded_valid
            decoded += [_masked(one, valid) for one in _decoded_slices(page, slices, tags)]
        else:
            decoded.append(_decoded_by_pillow(data, page, tags, valid))
    return decoded


def _is_decoded_by_tifffile(page: TiffPage) -> bool:
    """Return whether tifffile gives a page as grey, RGB, indices or inks. Lab is none of those."""
    is_jpeg = page.compression == codes.JPEG and page.planarconfig == codes.SIDE_BY_SIDE
    return page.photometric <= codes.INKS or (page.photometric == codes.YCBCR and is_jpeg)


def _stored_slices(
    data: bytes, page: TiffPage, count: int, tags: PageTags
) -> tuple[Iterator[np.ndarray], np.ndarray | None]:
    """Return each slice's (height, width, samples), and any mask that is coded with them."""
    if page.dtype is None:
        raise undrawn_samples(np.dtype(_NEAREST_TYPES.get(page.sampleformat, "f4")), size_of(page))
    if page.dtype.kind == "c":
        raise undrawn_samples(page.dtype, size_of(page))
    valid = None
    # `stored` is (count, samples in planes, depth, height, width, samples side by side).
    if page.compression == codes.LERC and page.imagedepth == 1:
        marks = tags.no_data
        if page.dtype.kind != "f":
            marks = calibration.no_data_keys(tags.calibration_entries, page.dtype)
        samples, valid = read_lerc(page, data, marks)
        stored = samples[None, None, None]
    elif count == 1:
        stored = stored_samples(page)[None]
    else:
        stored_type = page.dtype.newbyteorder(page.parent.byteorder)
        stored = np.frombuffer(data, stored_type, count * page.size, page.dataoffsets[0])
        stored = stored.astype(page.dtype).reshape(count, *page.shaped)
    if _may_be_pillows_deep_grey(page, tags) and 0 <= stored.min() <= stored.max() < 2**16:
        stored = stored.astype(np.uint16)
    layers = (layer for volume in stored for layer in np.moveaxis(volume, 0, -1))
    return (layer.reshape(*layer.shape[:2], -1) for layer in layers), valid


def _may_be_pillows_deep_grey(page: TiffPage, tags: PageTags) -> bool:
    """Return whether a page is as Pillow saves its mode I: alone, in 32 bits, and undescribed."""
    is_plain = not page.description and not tags.is_scientific
    is_alone = len(page.parent.pages) == 1 and page.samplesperpixel == 1
    return page.dtype.str[1:] in ("i4", "u4") and is_plain and is_alone


def _decoded_slices(
    page: TiffPage, slices: Iterable[np.ndarray], tags: PageTags
) -> list[DecodedPage]:
    """Return a decoded page for each slice of one page. The first has the tags of the stack."""
    first, *others = (decoded_slice(page, samples, tags) for samples in slices)
    meaning = [tag for tag in first.calibration if tag.code in _TAGS_OF_EACH_SLICE]
    info = {key: value for key, value in first.info.items() if key in _INFO_OF_EACH_SLICE}
    return [first, *(replace(other, calibration=meaning, tags=[], info=info) for other in others)]


def _decoded_by_pillow(
    data: bytes, page: TiffPage, tags: PageTags, valid: np.ndarray | None
) -> DecodedPage:
    """Return a page in Lab, or in YCbCr outside JPEG. Pillow turns it upright as it loads it."""
    try:
        image = opened_as("TIFF", data)
        image.seek(page.index)
    except (OSError, SyntaxError) as error:
        model = getattr(page.photometric, "name", page.photometric)
        raise Undrawn(
            f"{page.bitspersample}-bit {model} is not read", size=size_of(page)
        ) from error
    decoded = page_of_image(image)
    if valid is not None:
        decoded = _masked(decoded, upright(valid, orientation_of(page)))
    profile = decoded.info.get("icc_profile")  # It has none if it was converted through its own.
    decoded = with_tags(decoded, tags, tags.calibration)
    decoded.info["icc_profile"] = profile
    return replace(decoded, orientation=UPRIGHT, is_as_stored=False)


def _masked(decoded: DecodedPage, valid: np.ndarray | None) -> DecodedPage:
    """Return a slice with any mask, which is (height, width, 1 or all its stored samples)."""
    if valid is None:
        return decoded
    band_count = len(decoded.bands)
    if valid.shape[2] == 1:
        return replace(decoded, masks=[valid[..., 0]] * (1 + band_count))
    first_band = valid.shape[2] - band_count
    band_masks = np.moveaxis(valid[..., first_band:], 2, 0)
    return replace(decoded, masks=[valid[..., :first_band].min(axis=2), *band_masks])


def _with_file_notes(
    listing: Listing, slices: list[DecodedPage], is_all: bool
) -> list[DecodedPage]:
    """Give the first slice the losses and the form of the file as a whole, and return them all.

    `is_all` is whether they are all the file's slices.
    """
    first = slices[0]
    if is_all:
        first.losses += _unread_pages_lost(listing) + _trailer_lost(listing)
    if listing.slices_described:
        text = f"only one page is in it, though it tells of {listing.slices_described}"
        first.losses.append(Loss(LossKind.FRAMES, text))
    if _description_holds(listing, is_all):
        first.form = _unusual_form(listing, first)
    elif any(tag.code == codes.DESCRIPTION for tag in first.calibration):
        first.calibration = [tag for tag in first.calibration if tag.code != codes.DESCRIPTION]
        text = "its description is dropped: it tells of other pages"
        first.losses.append(Loss(LossKind.CALIBRATION, text))
    return slices


def _description_holds(listing: Listing, is_all: bool) -> bool:
    """Return whether the slices that are read are all that the description tells of."""
    tiff = listing.main_pages[0].parent
    # OME refers to pages by their numbers, which change if any is left out.
    is_renumbered = tiff.is_ome and len(listing.main_pages) < len(tiff.pages)
    has_one_slice = len(listing.all_pages) == 1 and listing.slice_count == 1
    return not listing.slices_described and not is_renumbered and (is_all or has_one_slice)


def _unusual_form(listing: Listing, first: DecodedPage) -> Form | None:
    """Return the form of a measurement's array, if its pages and bands alone would not give it."""
    form = listing.form
    if not form or not form.is_shown or len(form.shape) <= 2 or first.pixels.dtype != form.dtype:
        return None
    is_usual = form.roles in _USUAL_ROLES and not form.axes
    return form if listing.is_measured and not is_usual else None


def _unread_pages_lost(listing: Listing) -> list[Loss]:
    """Return the losses of the pages that are neither main ones nor their masks."""
    read_pages = (*listing.main_pages, *mask_pages(listing.all_pages).values())
    read_ids = set(map(id, read_pages))
    roles = {role_of(page) for page in listing.all_pages if id(page) not in read_ids}
    losses = []
    if codes.IS_MASK in roles:
        losses.append(pictures_lost("a transparency mask that fits no page"))
    if roles - {codes.IS_MASK}:
        losses.append(pictures_lost("thumbnails or a pyramid's coarser levels"))
    return losses


def _trailer_lost(listing: Listing) -> list[Loss]:
    """Return the loss of any bytes that follow all the file's directories and samples."""
    data = listing.data
    offsets = [page.offset for page in listing.all_pages]
    ends = [end for _, end in directory_spans(data, listing.style, offsets)]
    main_counts = {id(page): count for page, count in listing.counted_pages()}
    ends += [end_of_samples(page, main_counts.get(id(page), 1)) for page in listing.all_pages]
    end = max(ends)
    # tifffile ends a stack with a spare copy of the values that its pages share.
    may_be_spare = len(listing.main_pages) > 1 and len(data) - end < _MOST_SPARE_BYTES
    if may_be_spare and data[end:] in data[: min(end, _SEARCHED_BYTES)]:
        return []
    return trailing(data[end:])
