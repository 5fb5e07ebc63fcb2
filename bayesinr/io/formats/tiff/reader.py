"""Reading a TIFF, through tifffile: any depth, any bands and all pages."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.image import calibration
from bayesinr.image.colour import converted
from bayesinr.image.display import PALETTE, WHITE_IS_ZERO, through_palette, upright, widened
from bayesinr.image.ifd import Style
from bayesinr.image.scale import needs_scale
from bayesinr.io.failures import Undrawn, undrawn_samples
from bayesinr.io.formats.tiff import tags as tiff_tags
from bayesinr.io.formats.tiff.lerc import LERC, read_lerc
from bayesinr.io.formats.tiff.masks import mask_pages, read_mask
from bayesinr.io.formats.tiff.pages import (
    ALPHA,
    BLACK_IS_ZERO,
    INKS,
    IS_MASK,
    IS_REDUCED,
    JPEG,
    PREMULTIPLIED,
    RGB,
    YCBCR,
    Listing,
    colours_of,
    end_of_samples,
    extras_of,
    is_grey,
    listed,
    main_pages,
)
from bayesinr.io.formats.tiff.tags import PageTags
from bayesinr.io.limits import Limits
from bayesinr.io.page import INDICES, Found, pictures_lost
from bayesinr.losses import Loss, LossKind, trailing
from bayesinr.runtime.blobs import Blob

_MOST_SPARE = 2**16


def _from_inks(inks: np.ndarray, info: dict[str, Any]) -> np.ndarray:
    top, profile = np.iinfo(inks.dtype).max, info.pop("icc_profile", None)
    if profile:
        narrow = inks if top == 255 else (inks >> 8).astype(np.uint8)
        if shown := converted(
            Image.frombytes("CMYK", inks.shape[1::-1], narrow.tobytes()), profile
        ):
            return np.asarray(shown).astype(inks.dtype) * (top // 255)
    clear = (top - inks).astype(np.float32)
    return np.rint(clear[..., :3] * clear[..., 3:] / top).astype(inks.dtype)


def _of_wide_samples(page: Any, samples: np.ndarray, tags: PageTags) -> Found:
    """Signed, 32-bit or floating-point ones. They stay as they are stored."""
    count, losses = (
        3 if page.photometric == RGB and colours_of(page) == 3 else 1,
        tags.losses.copy(),
    )
    is_plain = page.photometric in (BLACK_IS_ZERO, RGB) and not any(extras_of(page))
    if not is_plain or page.tags.valueof(calibration.ORIENTATION, 1) != 1:
        lost = (
            "its samples are kept as plain bands, without their colour model, alpha or orientation"
        )
        losses.append(Loss(LossKind.COLOUR, lost))
    return Found(
        samples[..., :count],
        info=dict(tags.info),
        losses=losses,
        bands=[*np.moveaxis(samples[..., count:], 2, 0)],
        orientation=1,
        calibration=[*calibration.as_tags(tags.calibration)],
        tags=[*calibration.as_tags(tags.others)],
        no_data=next(iter(tags.no_data), None),
        is_scientific=tags.is_scientific,
    )


def _of_samples(page: Any, samples: np.ndarray, tags: PageTags) -> Found:
    """`samples` is (height, width, samples), as they are stored."""
    if needs_scale(samples.dtype):
        return _of_wide_samples(page, samples, tags)
    count, info, losses = colours_of(page), dict(tags.info), list[Loss]()
    kind = page.photometric if count > 1 or page.photometric in (0, PALETTE) else BLACK_IS_ZERO
    bits = {*np.ravel(page.bitspersample)}  # tifffile itself widens samples of unlike depths.
    top = 2 ** min(int(min(bits)), 16) - 1 if len(bits) == 1 else np.iinfo(samples.dtype).max
    meanings = extras_of(page)[: samples.shape[2] - count]
    marked = next((n for n, x in enumerate(meanings) if x in (PREMULTIPLIED, ALPHA)), None)
    is_premultiplied = marked is not None and meanings[marked] == PREMULTIPLIED and kind != PALETTE
    # Its tags speak of the stored values, so those stay. In ImageJ a palette is only a view.
    keeps_values = tags.is_scientific and kind != INKS and (kind != PALETTE or tags.is_imagej)
    wide = samples.astype("u1" if top < 256 else "u2", copy=False)
    wide = wide if keeps_values else widened(samples, top)
    pixels, full = wide[..., :count], np.iinfo(wide.dtype).max
    extras = [*np.moveaxis(wide[..., count:], 2, 0)]
    alpha = None if marked is None else extras.pop(marked)
    if alpha is not None and is_premultiplied:
        gain = np.float32(top if keeps_values else full) / np.maximum(alpha, 1)[..., None]
        pixels = np.rint(pixels * gain).clip(max=top if keeps_values else full).astype(wide.dtype)
    own, turn = dict(tags.calibration), page.tags.valueof(calibration.ORIENTATION)
    turn = int(turn) if turn in range(1, 9) else 1
    if keeps_values:
        is_usual = {calibration.BITS: top == full, calibration.ORIENTATION: turn == 1}
        is_usual |= {calibration.PHOTOMETRIC: kind not in (WHITE_IS_ZERO, PALETTE)}
        own |= {code: x for code, x in tags.display.items() if not is_usual.get(code)}
    elif kind == WHITE_IS_ZERO:
        pixels = ~pixels
    elif kind == PALETTE:
        pixels = through_palette(samples[..., :1].astype(wide.dtype), page.colormap)
        losses.append(INDICES)
    elif kind == INKS:
        through = " at 8 bits" if info.get("icc_profile") and full > 255 else ""
        pixels = _from_inks(pixels, info)
        losses.append(Loss(LossKind.COLOUR, f"converted from CMYK to RGB{through}"))
    if not keeps_values and (kind in (PALETTE, INKS) or turn > 4):
        stale = (calibration.DESCRIPTION, *calibration.VALUES, *calibration.RESOLUTION * (turn > 4))
        if [code for code in stale if own.pop(code, None) and code not in calibration.RESOLUTION]:
            lost = "its description of the stored values is dropped, as they have been converted"
            losses.append(Loss(LossKind.CALIBRATION, lost))
    no_data = {x for x in tags.no_data if keeps_values and x % 1 == 0 and 0 <= x <= full}
    if len(no_data) > 1:
        lost = "its no-data colour, which differs by band, is not kept exactly"
        losses.append(Loss(LossKind.CALIBRATION, lost))
    is_plain = kind in (BLACK_IS_ZERO, RGB) and top == full
    return Found(
        pixels,
        alpha,
        info,
        tags.losses + losses,
        extras,
        orientation=1 if keeps_values else turn,
        calibration=[*calibration.as_tags(own)],
        tags=[*calibration.as_tags(tags.others)],
        no_data=int(min(no_data)) if len(no_data) == 1 else None,
        is_rescaled=not keeps_values and top > 1 and (top != full or kind == WHITE_IS_ZERO),
        is_as_stored=(keeps_values or is_plain) and not is_premultiplied,
        is_scientific=tags.is_scientific or is_grey(page),
    )


def _planes(
    page: Any, count: int, data: bytes, tags: PageTags
) -> tuple[Iterator[np.ndarray], np.ndarray | None]:
    """Return each plane's (height, width, samples), and any mask that is coded with them."""
    size = page.imagewidth, page.imagelength
    if page.dtype is None:
        raise undrawn_samples(
            np.dtype({2: "i2", 5: "i2", 1: "u4"}.get(page.sampleformat, "f4")), size
        )
    if page.dtype.kind == "c":
        raise undrawn_samples(page.dtype, size)
    valid = None
    if page.compression == LERC and page.imagedepth == 1:
        keys = calibration.no_data_keys(
            calibration.as_entries(calibration.as_tags(tags.calibration)), page.dtype
        )
        samples, valid = read_lerc(page, data, tags.no_data if page.dtype.kind == "f" else keys)
        stored = samples[None, None, None]
    elif count == 1:
        stored = page.asarray(squeeze=False, maxworkers=1)[None]
    else:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        stored = np.frombuffer(data, dtype, count * page.size, page.dataoffsets[0])
        stored = stored.astype(page.dtype).reshape(count, *page.shaped)
    # Pillow saves its mode I in 32 bits, and with no description.
    is_pillows = page.dtype.str[1:] in ("i4", "u4") and not (page.description or tags.is_scientific)
    is_pillows &= len(page.parent.pages) == page.samplesperpixel == 1
    if is_pillows and 0 <= stored.min() <= stored.max() < 2**16:
        stored = stored.astype(np.uint16)
    # A volume is (samples in planes, depth, height, width, samples in pixels).
    layers = (layer for volume in stored for layer in np.moveaxis(volume, 0, -1))
    return (layer.reshape(*layer.shape[:2], -1) for layer in layers), valid


def _masked(found: Found, valid: np.ndarray | None) -> Found:
    """Return `found` with any mask, of (height, width, 1 or all its stored samples)."""
    if valid is None:
        return found
    band_count = len(found.bands)
    if valid.shape[2] == 1:
        return replace(found, masks=[valid[..., 0]] * (1 + band_count))
    first_band = valid.shape[2] - band_count
    band_masks = np.moveaxis(valid[..., first_band:], 2, 0)
    return replace(found, masks=[valid[..., :first_band].min(axis=2), *band_masks])


def _of_planes(page: Any, planes: Iterator[np.ndarray], tags: PageTags) -> list[Found]:
    first, *rest = (_of_samples(page, x, tags) for x in planes)
    # The page's description and metadata are of the stack, and stand once.
    repeated = (*calibration.DISPLAY, *calibration.RESOLUTION, calibration.PLANAR)
    shared = [x for x in first.calibration if x.code in (*repeated, calibration.NO_DATA)]
    info = {key: x for key, x in first.info.items() if key in ("dpi", "aspect", "icc_profile")}
    return [first, *(replace(x, calibration=shared, tags=[], info=info) for x in rest)]


def _of_page(data: bytes, page: Any, count: int, tags: PageTags, mask: Any) -> list[Found]:
    """Return the planes of a main page. `mask` is the page of its internal mask, or `None`."""
    kind = page.photometric
    valid = None if mask is None else read_mask(mask)
    if kind <= INKS or (kind == YCBCR and page.compression == JPEG and page.planarconfig == 1):
        planes, coded_valid = _planes(page, count, data, tags)
        if coded_valid is not None:
            valid = coded_valid if valid is None else valid & coded_valid
        return [_masked(found, valid) for found in _of_planes(page, planes, tags)]
    try:  # Lab, and YCbCr outside JPEG. Pillow turns these upright as it loads them.
        (image := Image.open(io.BytesIO(data), formats=["TIFF"])).seek(page.index)
    except (OSError, SyntaxError) as error:
        cause = f"{page.bitspersample}-bit {getattr(kind, 'name', kind)} is not read"
        raise Undrawn(cause, size=(page.imagewidth, page.imagelength)) from error
    found = Found.of_image(image)
    if valid is not None:
        found = _masked(found, upright(valid, page.tags.valueof(calibration.ORIENTATION, 1)))
    return [
        replace(
            found,
            info=tags.info | {"icc_profile": found.info.get("icc_profile")},
            losses=tags.losses + found.losses,
            orientation=1,
            calibration=[*calibration.as_tags(tags.calibration)],
            tags=[*calibration.as_tags(tags.others)],
            is_as_stored=False,
            is_scientific=tags.is_scientific,
        )
    ]


def _of_file(data: Blob, style: Style, pages: list[Any], counts: list[int]) -> list[Loss]:
    """The losses of what lies beside the main pages."""
    main = {id(page): count for page, count in zip(main_pages(pages), counts, strict=False)}
    kept = {*main, *map(id, mask_pages(pages).values())}
    kinds = {page.subfiletype & (IS_MASK | IS_REDUCED) for page in pages if id(page) not in kept}
    losses = []
    if IS_MASK in kinds:
        losses.append(pictures_lost("a transparency mask that fits no page"))
    if kinds - {IS_MASK}:
        losses.append(pictures_lost("thumbnails or a pyramid's coarser levels"))
    end = max(x for _, x in tiff_tags.directory_spans(data, style, [x.offset for x in pages]))
    end = max(end, *(end_of_samples(page, main.get(id(page), 1)) for page in pages))
    # tifffile ends a stack with a spare copy of the values that its pages share.
    is_spare = (
        len(main) > 1 and len(data) - end < _MOST_SPARE and data[end:] in data[: min(end, 2**26)]
    )
    return losses + ([] if is_spare else trailing(data[end:]))


def _finished(own: Listing, founds: list[Found], is_all: bool) -> list[Found]:
    """With what the file as a whole says. `is_all` is whether these are all its pages."""
    first, tiff = founds[0], own.pages[0].parent
    first.losses += _of_file(own.data, own.style, own.every, own.counts) if is_all else []
    if own.told:
        lost = f"only one page is in it, though it tells of {own.told}"
        first.losses.append(Loss(LossKind.FRAMES, lost))
    is_renumbered = tiff.is_ome and len(own.pages) < len(tiff.pages)
    if own.told or is_renumbered or not (is_all or len(own.every) == sum(own.counts) == 1):
        kept = [x for x in first.calibration if x.code != calibration.DESCRIPTION]
        lost = "its description is dropped: it tells of other pages"
        first.losses += [Loss(LossKind.CALIBRATION, lost)] * (kept != first.calibration)
        first.calibration = kept
    elif (
        (form := own.form)
        and form.is_shown
        and len(form.shape) > 2
        and first.pixels.dtype == form.dtype
    ):
        is_usual = form.roles in ("dhw", "hwc", "dhwc") and not form.axes
        first.form = None if is_usual or not own.is_measured else form
    return founds


def read(
    data: bytes, limits: Limits, only: int | None = None, as_stored: bool = False
) -> list[Found]:
    """Every page, or `only` the one of this number."""
    with listed(data, limits.max_pixels, only, limits) as own:
        masks = mask_pages(own.every)
        founds = []
        for page, count in zip(own.pages, own.counts, strict=True):
            tags = own.tags_of(page, as_stored)
            founds += _of_page(data, page, count, tags, masks.get(page.offset))
        return _finished(own, founds, only is None)


def read_with(
    own: Listing,
    samples_of: Callable[[int], np.ndarray],
    only: int | None,
    as_stored: bool = False,
    mask_of: Callable[[int], np.ndarray | None] = lambda number: None,
) -> list[Found]:
    """Return every slice of the main pages, or `only` one, with samples and masks by number."""
    founds, first = list[Found](), 0
    for page, count in zip(own.pages, own.counts, strict=True):
        if numbers := [n for n in range(first, first + count) if only in (None, n)]:
            planes = _of_planes(page, map(samples_of, numbers), own.tags_of(page, as_stored))
            founds += map(_masked, planes, map(mask_of, numbers))
        first += count
    return _finished(own, founds, only is None or first == 1)
