"""Reading a TIFF, through tifffile: any depth, any bands and all pages."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image

from bayesinr.blobs import Blob, stream_of
from bayesinr.errors import ImageError
from bayesinr.images import calibration
from bayesinr.images.colour import converted
from bayesinr.images.display import PALETTE, WHITE_IS_ZERO, through_palette, widened
from bayesinr.images.form import Form
from bayesinr.images.formats import tiff_axes, tiff_tags
from bayesinr.images.formats.found import (
    INDICES,
    Found,
    Limits,
    Undrawn,
    pictures_lost,
    undrawn_samples,
)
from bayesinr.images.formats.tiff_tags import PageTags
from bayesinr.images.ifd import Style
from bayesinr.images.scale import needs_scale
from bayesinr.losses import Loss, LossKind, trailing
from bayesinr.settings import MAX_PIXELS, check_parts

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
RAW = "it is a camera's raw file"
BLACK_IS_ZERO, RGB, INKS, _YCBCR = 1, 2, 5, 6
PREMULTIPLIED, ALPHA = 1, 2
_MOSAICS, _OLD_JPEG, _JPEG, _DNG_VERSION = (32803, 34892), 6, 7, 50706
_REDUCED, IS_MASK = 1, 4  # Bits of a page's NewSubfileType.
_MOST_PADDING, _MOST_SPARE = 16, 2**16
_TRUNCATED = "cannot read the image: the file is truncated"


def all_pages(tiff: Any) -> list[Any]:
    """Each followed by those inside it."""
    pages = []
    for outer in (page.aspage() for page in tiff.pages):
        for page in (outer, *(outer.pages or ())):
            pages.append(page.aspage())
            check_parts(len(pages), 0, 0)
    if not pages:
        raise ImageError("it is a TIFF with no page that can be read")
    return pages


def is_raw(pages: list[Any], start: Blob) -> bool:
    is_canon = start[8:11] == b"CR\2" and pages[0].compression == _OLD_JPEG
    return (
        is_canon or _DNG_VERSION in pages[0].tags or any(x.photometric in _MOSAICS for x in pages)
    )


def main_pages(pages: list[Any]) -> list[Any]:
    """Without the thumbnails, the coarser copies and the masks."""
    return [x for x in pages if not x.subfiletype & (_REDUCED | IS_MASK)] or pages[:1]


def planes_of(page: Any, is_alone: bool) -> int:
    """How many planes a page stands for. Some programs list only the first of a large stack."""
    with suppress(Exception):  # A description may hold anything.
        fields = calibration.shaped(page.description.encode()) or {}
        if not page.is_final or not (is_alone or fields.get("truncated")):
            return 1
        if fields:
            return max(int(math.prod(fields["shape"]) // page.size), 1)
        if page.is_stk:
            return int(page.tags[33629].count)
        return max(int((page.parent.imagej_metadata or {}).get("images", 1)), 1)
    return 1


def extras_of(page: Any) -> list[int]:
    """A fourth sample of RGB that is not declared at all is alpha, as other readers have it."""
    is_undeclared = (page.photometric, page.samplesperpixel) == (RGB, 4) and 338 not in page.tags
    return [ALPHA] if is_undeclared else [*page.extrasamples]


def colours_of(page: Any) -> int:
    """How many of its samples are one colour. With too few of them, each is a band."""
    count = {RGB: 3, _YCBCR: 3, INKS: 4, 8: 3, 9: 3}.get(page.photometric, 1)
    is_other_inks = page.photometric == INKS and page.tags.valueof(332, 1) != 1
    return 1 if is_other_inks or page.samplesperpixel < count else count


def _parts(page: Any) -> int:
    has_alpha = any(x in (PREMULTIPLIED, ALPHA) for x in extras_of(page))
    return int(page.imagedepth * max(1 + page.samplesperpixel - colours_of(page) - has_alpha, 1))


def area_of(data: Blob) -> int:
    import tifffile

    tiff_tags.check_directories(data, cast(Style, Style.of(data)), MAX_PIXELS)
    with tifffile.TiffFile(stream_of(data)) as tiff:
        pages = main_pages(all_pages(tiff))
        counts = (_parts(x) * planes_of(x, len(pages) == 1) for x in pages)
        return sum(n * x.imagelength * x.imagewidth for n, x in zip(counts, pages, strict=True))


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
        is_scientific=tags.is_scientific,
    )


def _planes(page: Any, count: int, data: bytes, is_scientific: bool) -> Iterator[np.ndarray]:
    """Each is (height, width, samples)."""
    size = page.imagewidth, page.imagelength
    if page.dtype is None:
        raise undrawn_samples(
            np.dtype({2: "i2", 5: "i2", 1: "u4"}.get(page.sampleformat, "f4")), size
        )
    if page.dtype.kind == "c":
        raise undrawn_samples(page.dtype, size)
    if count == 1:
        stored = page.asarray(squeeze=False, maxworkers=1)[None]
    else:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        stored = np.frombuffer(data, dtype, count * page.size, page.dataoffsets[0])
        stored = stored.astype(page.dtype).reshape(count, *page.shaped)
    # Pillow saves its mode I in 32 bits, and with no description.
    is_pillows = page.dtype.str[1:] in ("i4", "u4") and not (page.description or is_scientific)
    if is_pillows and len(page.parent.pages) == 1 and 0 <= stored.min() <= stored.max() < 2**16:
        stored = stored.astype(np.uint16)
    for volume in stored:  # (samples in planes, depth, height, width, samples in pixels)
        yield from (x.reshape(*x.shape[:2], -1) for x in np.moveaxis(volume, 0, -1))


def _of_planes(page: Any, planes: Iterator[np.ndarray], tags: PageTags) -> list[Found]:
    first, *rest = (_of_samples(page, x, tags) for x in planes)
    # The page's description and metadata are of the stack, and stand once.
    repeated = (*calibration.DISPLAY, *calibration.RESOLUTION, calibration.PLANAR)
    shared = [x for x in first.calibration if x.code in (*repeated, calibration.NO_DATA)]
    info = {key: x for key, x in first.info.items() if key in ("dpi", "aspect", "icc_profile")}
    return [first, *(replace(x, calibration=shared, tags=[], info=info) for x in rest)]


def _of_page(data: bytes, page: Any, count: int, tags: PageTags) -> list[Found]:
    kind = page.photometric
    if kind <= INKS or (kind == _YCBCR and page.compression == _JPEG and page.planarconfig == 1):
        return _of_planes(page, _planes(page, count, data, tags.is_scientific), tags)
    try:  # Lab, and YCbCr outside JPEG. Pillow turns these upright as it loads them.
        (image := Image.open(io.BytesIO(data), formats=["TIFF"])).seek(page.index)
    except (OSError, SyntaxError) as error:
        cause = f"{page.bitspersample}-bit {getattr(kind, 'name', kind)} is not read"
        raise Undrawn(cause, size=(page.imagewidth, page.imagelength)) from error
    found = Found.of_image(image)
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


def end_of_samples(page: Any, count: int = 1) -> int:
    if count > 1:
        return int(page.dataoffsets[0] + count * page.nbytes)
    return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)


def _is_saved_alone(page: Any, size: int) -> bool:
    """As a page that was taken from a stack is, with the stack's description."""
    start = page.dataoffsets[0]
    return bool(page.offset > start or size - start - page.nbytes < _MOST_PADDING)


def _of_file(data: Blob, style: Style, pages: list[Any], counts: list[int]) -> list[Loss]:
    """The losses of what lies beside the main pages."""
    main = {id(page): count for page, count in zip(main_pages(pages), counts, strict=False)}
    kinds = [page.subfiletype & IS_MASK for page in pages if id(page) not in main]
    losses = [pictures_lost("a separate transparency mask")] * any(kinds)
    losses += [pictures_lost("thumbnails or a pyramid's coarser levels")] * (not all(kinds))
    end = max(x for _, x in tiff_tags.directory_spans(data, style, [x.offset for x in pages]))
    end = max(end, *(end_of_samples(page, main.get(id(page), 1)) for page in pages))
    # tifffile ends a stack with a spare copy of the values that its pages share.
    is_spare = (
        len(main) > 1 and len(data) - end < _MOST_SPARE and data[end:] in data[: min(end, 2**26)]
    )
    return losses + ([] if is_spare else trailing(data[end:]))


class Listing(NamedTuple):
    """A file's pages, as its headers give them."""

    data: Blob
    style: Style
    every: list[Any]
    pages: list[Any]  # The main ones,
    counts: list[int]  # and how many slices each stands for.
    told: int  # By the first page, if that is a stack's description on one of its slices.

    @property
    def parts(self) -> list[int]:
        return [count * _parts(page) for count, page in zip(self.counts, self.pages, strict=True)]

    @property
    def pixels(self) -> int:
        areas = (page.imagelength * page.imagewidth for page in self.pages)
        return int(sum(n * area for n, area in zip(self.parts, areas, strict=True)))

    @property
    def is_measured(self) -> bool:
        first, bits = self.pages[0], np.max(self.pages[0].bitspersample)
        is_deep = (colours_of(first) == 1 and bits > 8) or bits > 16 or first.sampleformat != 1
        return bool(len(self.pages) > 1 or self.counts[0] * _parts(first) > 1 or is_deep)

    def tags_of(self, page: Any) -> PageTags:
        is_stack = len(self.pages) > 1 or self.counts[0] * _parts(self.pages[0]) > 1
        return tiff_tags.tags_of(self.data, self.style, page, is_stack, self.is_measured)

    @property
    def form(self) -> Form | None:
        """If its pages are alike."""
        first = self.pages[0]
        if (
            len({(x.shaped, x.dtype, x.photometric) for x in self.pages}) > 1
            or first.imagedepth > 1
        ):
            return None
        is_shown = first.dtype is not None and (
            needs_scale(first.dtype)
            or (
                first.photometric in (BLACK_IS_ZERO, RGB)
                and first.bitspersample in (8, 16)
                and first.tags.valueof(calibration.ORIENTATION, 1) == 1
                and PREMULTIPLIED not in extras_of(first)
                and (self.is_measured or first.shaped[0] == 1)
            )
        )
        return tiff_axes.form_of(first, sum(self.counts), is_shown)


@contextmanager
def listed(
    data: Blob, max_pixels: int, only: int | None = None, limits: Limits | None = None
) -> Iterator[Listing]:
    """Of every page, or `only` the one of this number. A file that is cut is refused.

    `limits` are for reading it whole.
    """
    import tifffile

    style = Style.of(data)
    assert style
    is_whole = tiff_tags.check_directories(data, style, max_pixels)
    with tifffile.TiffFile(stream_of(data)) as tiff:
        if is_raw(every := all_pages(tiff), data):
            raise Undrawn(RAW)
        pages = main_pages(every) if only is None else [tiff.pages[only].aspage()]
        counts = [planes_of(page, len(every) == 1) if only is None else 1 for page in pages]
        is_part = counts[0] > 1 == len(every) and end_of_samples(pages[0], 2) > len(data)
        told = counts[0] if is_part and _is_saved_alone(pages[0], len(data)) else 0
        own = Listing(data, style, every, pages, [1] if told else counts, told)
        parts, pixels, is_measured = sum(own.parts), own.pixels, own.is_measured
        for width, height in {(x.imagewidth, x.imagelength) for x in pages} if limits else ():
            assert limits
            limits.check(width, height, parts=parts, pixels=pixels, is_measured=is_measured)
        if max(map(end_of_samples, pages, own.counts)) > len(data):
            raise ImageError(_TRUNCATED)
        if only is None and not is_whole:
            raise ImageError(f"{_TRUNCATED}, and lacks some pages")
        yield own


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


def read(data: bytes, limits: Limits, only: int | None = None) -> list[Found]:
    """Every page, or `only` the one of this number."""
    with listed(data, limits.max_pixels, only, limits) as own:
        pages = zip(own.pages, own.counts, strict=True)
        founds = [x for page, n in pages for x in _of_page(data, page, n, own.tags_of(page))]
        return _finished(own, founds, only is None)


def read_with(
    own: Listing, samples_of: Callable[[int], np.ndarray], only: int | None
) -> list[Found]:
    """Every slice of the main pages, or `only` one, with stored samples from elsewhere."""
    founds, first = list[Found](), 0
    for page, count in zip(own.pages, own.counts, strict=True):
        if numbers := [n for n in range(first, first + count) if only in (None, n)]:
            founds += _of_planes(page, map(samples_of, numbers), own.tags_of(page))
        first += count
    return _finished(own, founds, only is None or first == 1)
