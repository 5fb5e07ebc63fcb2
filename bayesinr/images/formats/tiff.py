"""Reading a TIFF, through tifffile: any depth, any bands and all pages."""

import io
import math
import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO, cast

import numpy as np
from PIL import Image

from bayesinr.errors import ImageError
from bayesinr.images import calibration
from bayesinr.images.colour import converted
from bayesinr.images.display import PALETTE, WHITE_IS_ZERO, through_palette, widened
from bayesinr.images.formats import tiff_tags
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


def is_raw(pages: list[Any], start: bytes) -> bool:
    is_canon = start[8:11] == b"CR\2" and pages[0].compression == _OLD_JPEG
    return (
        is_canon or _DNG_VERSION in pages[0].tags or any(x.photometric in _MOSAICS for x in pages)
    )


def _main(pages: list[Any]) -> list[Any]:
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


def area_of(file: BinaryIO) -> int:
    import tifffile

    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        data = cast(bytes, mapped)
        tiff_tags.check_directories(data, cast(Style, Style.of(data)), MAX_PIXELS)
    with tifffile.TiffFile(file) as tiff:
        pages = _main(all_pages(tiff))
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


def _of_samples(page: Any, samples: np.ndarray, tags: PageTags) -> Found:
    """`samples` is (height, width, samples), as they are stored."""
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
    may_narrow = page.dtype.str[1:] in ("i4", "u4") and not is_scientific and count == 1
    if not may_narrow and (page.dtype.kind in "fci" or page.dtype.itemsize > 2):
        raise undrawn_samples(page.dtype, size)
    if count == 1:
        stored = page.asarray(squeeze=False, maxworkers=1)[None]
    else:
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        stored = np.frombuffer(data, dtype, count * page.size, page.dataoffsets[0])
        stored = stored.astype(page.dtype).reshape(count, *page.shaped)
    if may_narrow:  # As Pillow saves its mode I.
        if not 0 <= stored.min() <= stored.max() < 2**16:
            raise undrawn_samples(page.dtype, size)
        stored = stored.astype(np.uint16)
    for volume in stored:  # (samples in planes, depth, height, width, samples in pixels)
        yield from (x.reshape(*x.shape[:2], -1) for x in np.moveaxis(volume, 0, -1))


def _of_page(data: bytes, page: Any, count: int, tags: PageTags) -> list[Found]:
    kind = page.photometric
    if kind <= INKS or (kind == _YCBCR and page.compression == _JPEG and page.planarconfig == 1):
        planes = _planes(page, count, data, tags.is_scientific)
        first, *rest = (_of_samples(page, x, tags) for x in planes)
        # The page's description and metadata are of the stack, and stand once.
        repeated = (*calibration.DISPLAY, *calibration.RESOLUTION, calibration.PLANAR)
        shared = [x for x in first.calibration if x.code in (*repeated, calibration.NO_DATA)]
        info = {key: x for key, x in first.info.items() if key in ("dpi", "aspect", "icc_profile")}
        return [first, *(replace(x, calibration=shared, tags=[], info=info) for x in rest)]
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


def _of_file(data: bytes, style: Style, pages: list[Any], counts: list[int]) -> list[Loss]:
    """The losses of what lies beside the main pages."""
    main = {id(page): count for page, count in zip(_main(pages), counts, strict=False)}
    kinds = [page.subfiletype & IS_MASK for page in pages if id(page) not in main]
    losses = [pictures_lost("a separate transparency mask")] * any(kinds)
    losses += [pictures_lost("thumbnails or a pyramid's coarser levels")] * (not all(kinds))
    end = max(x for _, x in tiff_tags.directory_spans(data, style, [x.offset for x in pages]))
    end = max(end, *(end_of_samples(page, main.get(id(page), 1)) for page in pages))
    # tifffile ends a stack with a spare copy of the values that its pages share.
    is_spare = len(main) > 1 and len(data) - end < _MOST_SPARE and data[end:] in data[:end]
    return losses + ([] if is_spare else trailing(data[end:]))


def read(data: bytes, limits: Limits, only: int | None = None) -> list[Found]:
    """Every page, or `only` the one of this number."""
    import tifffile

    style = Style.of(data)
    assert style
    is_whole = tiff_tags.check_directories(data, style, limits.max_pixels)
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        if is_raw(every := all_pages(tiff), data):
            raise Undrawn(RAW)
        pages = _main(every) if only is None else [tiff.pages[only].aspage()]
        counts = [planes_of(page, len(every) == 1) if only is None else 1 for page in pages]
        is_part = counts[0] > 1 == len(every) and end_of_samples(pages[0], 2) > len(data)
        is_part = is_part and _is_saved_alone(pages[0], len(data))
        told, counts = counts[0], [1] if is_part else counts
        parts = [count * _parts(page) for count, page in zip(counts, pages, strict=True)]
        pixels = sum(n * x.imagelength * x.imagewidth for n, x in zip(parts, pages, strict=True))
        is_measured = sum(parts) > 1 or (
            colours_of(pages[0]) == 1 and np.max(pages[0].bitspersample) > 8
        )
        for width, height in {(page.imagewidth, page.imagelength) for page in pages}:
            limits.check(width, height, parts=sum(parts), pixels=pixels, is_measured=is_measured)
        if max(map(end_of_samples, pages, counts)) > len(data):
            raise ImageError(_TRUNCATED)
        if only is None and not is_whole:
            raise ImageError(f"{_TRUNCATED}, and lacks some pages")
        founds = []
        for page, count in zip(pages, counts, strict=True):
            tags = tiff_tags.tags_of(data, style, page, sum(parts) > 1, is_measured)
            founds += _of_page(data, page, count, tags)
        first = founds[0]
        first.losses += _of_file(data, style, every, counts) if only is None else []
        if is_part:
            lost = f"only one page is in it, though it tells of {told}"
            first.losses.append(Loss(LossKind.FRAMES, lost))
        is_renumbered = tiff.is_ome and len(pages) < len(tiff.pages)
        if is_part or is_renumbered or (only is not None and len(every) > 1):
            kept = [x for x in first.calibration if x.code != calibration.DESCRIPTION]
            lost = "its description is dropped: it tells of other pages"
            first.losses += [Loss(LossKind.CALIBRATION, lost)] * (kept != first.calibration)
            first.calibration = kept
    return founds
