"""TIFF, through tifffile: any depth, any bands and all pages."""

import io
import math
import struct
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from bayesinr.errors import ImageError
from bayesinr.images.colour import converted
from bayesinr.images.formats.found import Found, check_samples, widened
from bayesinr.images.picture import Picture
from bayesinr.settings import check_parts, check_size

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
RAW = "it is a camera's raw file; develop it to a TIFF or a JPEG first"
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _MASK, _INKS, _YCBCR = range(7)
_MOSAICS, _JPEG, _DNG_VERSION = (32803, 34892), 7, 50706
_PREMULTIPLIED, _ALPHA = 1, 2
_REDUCED, _IS_MASK = 1, 4  # Bits of a page's NewSubfileType.
_MOST_PADDING = 16
_PLACING = (33550, 33922, 34264, 34735)
_ORIENTATION, _XMP, _PROFILE, _EXIF, _GPS = 274, 700, 34675, 34665, 34853
# The tags of a page that describe the picture, and not how it is stored.
_IPTC = 33723
_TEXTS = (269, 270, 271, 272, 285, 305, 306, 315, 316, 33432)


def _pages(tiff: Any) -> list[Any]:
    """Without the thumbnails, the coarser copies and the masks."""
    pages = []
    for page in tiff.pages:
        pages.append(page.aspage())
        check_parts(len(pages), 0, 0)
    if not pages:
        raise ImageError("it is a TIFF with no page that can be read")
    inner = [x.aspage() for page in pages for x in (page, *(page.pages or ()))]
    if _DNG_VERSION in pages[0].tags or any(x.photometric in _MOSAICS for x in inner):
        raise ImageError(RAW)
    return [x for x in inner if not x.subfiletype & (_REDUCED | _IS_MASK)] or pages[:1]


def _stacked(tiff: Any) -> int:
    """How many pages a lone one stands for. ImageJ and tifffile list no more of a large stack."""
    with suppress(Exception):  # A description may hold anything.
        if len(tiff.pages) == 1 and tiff.pages[0].is_final:
            listed = (
                math.prod(tiff.shaped_metadata[0]["shape"]) // tiff.pages[0].size
                if tiff.is_shaped
                else 1
            )
            return max(int((tiff.imagej_metadata or {}).get("images", listed)), 1)
    return 1


def _extras(page: Any) -> list[int]:
    """A fourth sample of RGB that is not declared at all is alpha, as other readers have it."""
    is_undeclared = (page.photometric, page.samplesperpixel) == (_RGB, 4) and 338 not in page.tags
    return [_ALPHA] if is_undeclared else [*page.extrasamples]


def _parts(page: Any) -> int:
    colours = {_RGB: 3, _YCBCR: 3, _INKS: 4, 8: 3, 9: 3}.get(page.photometric, 1)
    has_alpha = any(x in (_PREMULTIPLIED, _ALPHA) for x in _extras(page))
    return int(page.imagedepth * max(1 + page.samplesperpixel - colours - has_alpha, 1))


def area_of(file: BinaryIO) -> int:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        return sum(_parts(x) * x.imagelength * x.imagewidth for x in _pages(tiff))


def _exif(file: BinaryIO, page: Any) -> bytes:
    """The page's texts, and its camera's and its place's tags, as a JPEG would hold them."""
    ours = Image.Exif()
    for code in _TEXTS:
        # tifffile's own note of an array's shape is no description.
        if (
            isinstance(text := page.tags.valueof(code), str)
            and text
            and not text.startswith(('{"shape"', "tifffile.py"))
        ):
            ours[code] = text.encode()
    with suppress(Exception):  # Pillow raises nearly every type on damaged tags.
        if _EXIF in page.tags or _GPS in page.tags:
            file.seek(0)
            (theirs := Image.Exif()).load_from_fp(file)
            ours.update({code: theirs.get_ifd(code) for code in (_EXIF, _GPS) if code in theirs})
    with suppress(Exception):
        return ours.tobytes() if len(ours) else b""
    return b""


def _info(file: BinaryIO, page: Any) -> dict[str, Any]:
    tags, info = page.tags, {"exif": _exif(file, page)}
    with suppress(TypeError, ValueError, ZeroDivisionError):
        unit = {2: 1, 3: 2.54}.get(tags.valueof(296, 2))
        both = [a / b * (unit or 1) for a, b in (tags.valueof(282), tags.valueof(283))]
        info["dpi" if unit else "aspect"] = both  # type: ignore[assignment]
    info["iptc"] = tags.valueof(_IPTC)
    return info | {"icc_profile": tags.valueof(_PROFILE), "xmp": tags.valueof(_XMP)}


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


def _of_samples(page: Any, samples: np.ndarray, info: dict[str, Any]) -> Found:
    """`samples` is (height, width, samples), as they are stored."""
    kind, bits, losses = page.photometric, np.broadcast_to(page.bitspersample, samples.shape[2]), []
    count = {_RGB: 3, _YCBCR: 3, _INKS: 4}.get(kind, 1)
    if kind == _INKS and (page.tags.valueof(332, 1) != 1 or samples.shape[2] < count):
        kind, count = _BLACK_IS_ZERO, 1  # Inks other than CMYK are bands.
    # tifffile itself widens samples of unlike depths.
    top = 2 ** min(int(bits[0]), 16) - 1 if len(set(bits)) == 1 else np.iinfo(samples.dtype).max
    wide = widened(samples, top)
    pixels, extras, full = (
        wide[..., :count],
        [*np.moveaxis(wide[..., count:], 2, 0)],
        np.iinfo(wide.dtype).max,
    )
    meanings, alpha = _extras(page)[: len(extras)], None
    if marked := [n for n, x in enumerate(meanings) if x in (_PREMULTIPLIED, _ALPHA)]:
        alpha = extras.pop(marked[0])
        if meanings[marked[0]] == _PREMULTIPLIED and kind != _PALETTE:
            gain = np.float32(full) / np.maximum(alpha, 1)[..., None]
            pixels = np.rint(pixels * gain).clip(max=full).astype(wide.dtype)
    if kind == _WHITE_IS_ZERO:
        pixels = full - pixels
    elif kind == _PALETTE:
        colours = page.colormap.T.astype(np.uint16)
        colours = colours * 257 if colours.max() < 256 else colours  # As old programs wrote it.
        colours, stored = (colours >> 8 if full == 255 else colours), samples[..., 0].astype(int)
        pixels = colours.astype(wide.dtype)[stored]
        shown = colours[np.flatnonzero(np.bincount(stored.ravel()))]
        if len(np.unique(shown, axis=0)) < len(shown):
            losses.append("its palette gives several stored values one colour, which is kept")
    elif kind == _INKS:
        through = " at 8 bits" if info.get("icc_profile") and full > 255 else ""
        pixels, losses = _from_inks(pixels, info), [f"converted from CMYK to RGB{through}"]
    return Found(pixels, alpha, info, losses, extras)


def _of_stored(page: Any, stored: np.ndarray, info: dict[str, Any]) -> list[Found]:
    """`stored` is (planes, depth, height, width, samples)."""
    if stored.dtype.itemsize == 4 and 0 <= stored.min() <= stored.max() < 2**16:
        stored = stored.astype(np.uint16)  # As Pillow saves its mode I.
    check_samples(stored.dtype)
    slices = np.moveaxis(stored, 0, -1)
    return [_of_samples(page, x.reshape(*x.shape[:2], -1), dict(info)) for x in slices]


def _of_page(file: BinaryIO, page: Any) -> list[Found]:
    if page.dtype is None or page.dtype.str[1:] not in ("i4", "u4"):
        usual = {2: "i2", 5: "i2", 1: "u4", 4: "u4"}.get(page.sampleformat, "f4")
        check_samples(np.dtype(usual) if page.dtype is None else page.dtype)
    info, kind = _info(file, page), page.photometric
    if kind <= _INKS or (kind == _YCBCR and page.compression == _JPEG and page.planarconfig == 1):
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=0) > page.parent.filehandle.size:
            raise ImageError("cannot read the image: the file is truncated")
        founds = _of_stored(page, page.asarray(squeeze=False, maxworkers=1), info)
        turn = page.tags.valueof(_ORIENTATION)
    else:  # Lab, and YCbCr outside JPEG. Pillow turns these upright as it loads them.
        try:
            (image := Image.open(file, formats=["TIFF"])).seek(page.index)
        except (OSError, SyntaxError) as error:
            name = getattr(kind, "name", kind)
            raise ImageError(
                f"{page.bitspersample}-bit {name} is not read; save it as RGB"
            ) from error
        founds, turn = [Found.of_image(image)], 1
        founds[0].info = info | {"icc_profile": founds[0].info.get("icc_profile")}
    for found in founds:
        found.orientation = int(turn) if turn in range(1, 9) else 1
    return founds


def read(file: BinaryIO, max_pixels: int, only: int | None = None) -> list[Found]:
    """Every page, or `only` the one of this number."""
    import tifffile

    file.seek(8)
    if file.read(2) == b"CR":
        raise ImageError(RAW)
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        pages = _pages(tiff)
        pages = pages if only is None else [tiff.pages[only].aspage()]
        copies = _stacked(tiff) if only is None else 1
        for page in pages:
            check_size(page.imagewidth, page.imagelength, max_pixels)
        areas = (_parts(x) * x.imagelength * x.imagewidth for x in pages)
        check_parts(copies * sum(map(_parts, pages)), copies * sum(areas), max_pixels)
        founds = [found for page in pages for found in _of_page(file, page)]
        first = pages[0]
        room = (tiff.filehandle.size - first.dataoffsets[0]) // first.nbytes if copies > 1 else 1
        if room == 1 < copies and _ends_with_its_page(tiff):
            founds[0].losses.append(f"only one page is in it, though it tells of {copies}")
            copies = 1
        if only is None and (room < copies or _is_cut(tiff)):
            raise ImageError("cannot read the image: the file is truncated, and lacks some pages")
        for number in range(1, copies):
            tiff.filehandle.seek(first.dataoffsets[0] + number * first.nbytes)
            stored = tiff.filehandle.read_array(tiff.byteorder + first.dtype.char, first.size)
            founds += _of_stored(first, stored.reshape(first.shaped), {})
        if any(x.aspage().subfiletype & _IS_MASK for x in tiff.pages):
            founds[0].losses.append("its separate transparency mask is dropped")
        if any(code in first.tags for code in _PLACING):
            founds[0].losses.append("its GeoTIFF tags, which place it on a map, are dropped")
    return founds


def _ends_with_its_page(tiff: Any) -> bool:
    """As a page that was saved by itself does, with its stack's description."""
    page = tiff.pages[0]
    return page.offset > (start := page.dataoffsets[0]) or (
        tiff.filehandle.size - start - page.nbytes < _MOST_PADDING
    )


def _is_cut(tiff: Any) -> bool:
    """tifffile stops, with only a line in its log, at a page that lies past the end."""
    layout, handle = tiff.tiff, tiff.filehandle
    handle.seek(tiff.pages[-1].offset)
    (tags,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    handle.seek(tags * layout.tagsize, io.SEEK_CUR)
    following = handle.read(layout.offsetsize).ljust(layout.offsetsize, b"\0")
    return bool(struct.unpack(layout.offsetformat, following)[0] + 2 > handle.size)


def _tags(page: Picture) -> list[tuple[Any, ...]]:
    exif, tags = Image.Exif(), []
    with suppress(Exception):  # As in `_exif`.
        exif.load(page.metadata.exif)
        texts = {code: exif[code] for code in _TEXTS if isinstance(exif.get(code), str)}
        tags = [(code, "s", 0, x.encode("latin-1", "replace"), False) for code, x in texts.items()]
    xmp = page.metadata.xmp
    return tags + [(_XMP, "B", len(xmp), xmp, False)] * bool(xmp)


def write(pages: list[tuple[Picture, np.ndarray]]) -> bytes:
    """Each page comes with its samples: the colours, any alpha, and then the bands."""
    import tifffile

    file, is_big = io.BytesIO(), sum(x.nbytes for _, x in pages) > 2**32 - 2**28
    with tifffile.TiffWriter(file, bigtiff=is_big, byteorder="<") as tiff:
        for page, samples in pages:
            across, down, per_inch = page.resolution or (1, 1, False)
            tiff.write(
                samples,
                photometric="rgb" if page.pixels.shape[2] == 3 else "minisblack",
                planarconfig="contig" if samples.ndim == 3 else None,
                extrasamples=[_ALPHA] * (page.alpha is not None) + [0] * len(page.bands),
                compression="zlib",
                predictor=True,
                resolution=(across, down),
                resolutionunit="inch" if per_inch else "none",
                iccprofile=page.profile or None,
                extratags=_tags(page),
                metadata=None,
                software=False,
                maxworkers=1,
            )
    return (
        _with_camera_tags(file.getvalue(), pages[0][0].metadata.exif)
        if not is_big
        else file.getvalue()
    )


def _with_camera_tags(data: bytes, tags: bytes) -> bytes:
    """tifffile writes no EXIF or GPS directory. So the first page's is written again, with them."""
    from PIL import TiffImagePlugin

    exif, added, entries = Image.Exif(), b"\0" * (len(data) % 2), []
    with suppress(Exception):  # As in `_exif`.
        exif.load(tags)
        for code in (code for code in (_EXIF, _GPS) if code in exif):
            directory = TiffImagePlugin.ImageFileDirectory_v2(b"II*\0" + bytes(4), group=code)
            directory.update({key: x for key, x in exif.get_ifd(code).items() if key != 40965})
            start = len(data) + len(added)
            added += directory.tobytes(start)
            entries.append(struct.pack("<HHII", code, 4, 1, start))
    if not entries:
        return data
    first = int.from_bytes(data[4:8], "little") + 2
    end = first + 12 * int.from_bytes(data[first - 2 : first], "little")
    entries += [data[n : n + 12] for n in range(first, end, 12)]
    entries.sort(key=lambda entry: entry[1::-1])
    link, count = struct.pack("<I", len(data) + len(added)), struct.pack("<H", len(entries))
    return b"".join([data[:4], link, data[8:], added, count, *entries, data[end : end + 4]])
