"""The picture of a Pillow image that a caller of the API opened, and may have edited.

A file may hold more than Pillow gives, such as 16-bit colour. So an image that is not loaded yet
is read from its file. The caller's edits to its metadata must still hold: what they removed may
not come back. Those edits are found by comparing the image with a *fresh* one of the same file.
"""

import io
from contextlib import suppress
from typing import Any

from PIL import Image

from bayesinr.image import exif, ifd
from bayesinr.image.picture import Picture
from bayesinr.io.failures import explained
from bayesinr.io.formats.png.metadata import EXIF_KEY, IPTC_KEY, XMP_KEY
from bayesinr.io.formats.tiff import codes as tiff_codes
from bayesinr.io.formats.tiff.reading import read_one_page
from bayesinr.io.limits import Limits
from bayesinr.io.page import ORIENTATIONS, UPRIGHT, DecodedPage, frames_lost, picture_of_pages
from bayesinr.io.reading import page_in_image, pages_in
from bayesinr.io.registry import pillow_formats

# The keys of `Image.info` whose edits are copied as they are.
_COPIED_KEYS = {
    *("exif", "xmp", "comment"),
    *("icc_profile", "gamma", "chromaticity", "srgb", "dpi", "aspect"),
}
# The keys under which Pillow gives a block that our readers give under another, and that other.
_BLOCKS_BY_KEY = {XMP_KEY: "xmp", "photoshop": "iptc", IPTC_KEY: "iptc", EXIF_KEY: "exif"}
_BLOCKS_BY_TIFF_TAG = {tiff_codes.XMP: "xmp", tiff_codes.IPTC: "iptc"}
_REREAD_FORMATS = ("PNG", "PPM", "JPEG", "MPO")  # Our readers give more of these than Pillow does.
_INNER_DIRECTORIES = (ifd.EXIF, ifd.GPS)


def picture_of_image(image: Image.Image, max_pixels: int) -> Picture:
    """Return the picture of the frame that an image is at, with the caller's edits to its tags."""
    limits = Limits(max_pixels)
    limits.check(*image.size)
    with explained():
        data = _unloaded_file_of(image)
        info = dict(image.info)
        fresh = Image.open(io.BytesIO(data), formats=pillow_formats()) if data else None
        if data and image.format == "TIFF":
            page = read_one_page(data, limits, image.tell())
            page.losses += frames_lost(getattr(image, "n_frames", 1), image.tell(), "page")
        elif data and fresh and _has_pixels_of(image, fresh):
            (page,) = pages_in(data, limits)
        else:
            page = _page_as_pillow_gives(image, data, limits)
            fresh = None  # The page has the image's tags, so it has the edits too.
        if fresh:
            fresh.seek(image.tell())
            _follow_info(page, info, fresh.info)
            _follow_tiff_tags(page, image, fresh)
        _follow_exif(page, image, fresh)
        return picture_of_pages([page])


def _unloaded_file_of(image: Image.Image) -> bytes | None:
    """Return the file of an image that is not loaded yet, or `None` for any other image."""
    file = getattr(image, "fp", None)
    if not file or not getattr(image, "tile", None):
        return None
    file.seek(0)
    return bytes(file.read())


def _has_pixels_of(image: Image.Image, fresh: Image.Image) -> bool:
    """Return whether our reader gives the pixels that the caller asked Pillow for.

    It does not if they sought another frame, asked for a smaller `draft`, or set a colour key.
    """
    return (
        image.format in _REREAD_FORMATS
        and not image.tell()
        and image.size == fresh.size
        and image.mode == fresh.mode
        and image.info.get("transparency") == fresh.info.get("transparency")
    )


def _page_as_pillow_gives(image: Image.Image, data: bytes | None, limits: Limits) -> DecodedPage:
    """Return the page of Pillow's pixels and tags. It gives each text of a PNG as a tag."""
    page = page_in_image(image, data, limits)
    if image.format == "PNG" and "text" not in page.info:
        texts = [(key, value) for key, value in page.info.items() if isinstance(value, str)]
        page.info["text"] = [(key, text) for key, text in texts if key != XMP_KEY]
    return page


def _follow_info(page: DecodedPage, info: dict[Any, Any], fresh_info: dict[Any, Any]) -> None:
    """Make the same edits to the page as turned `fresh_info` into the image's `info`."""
    changed = {key for key in {*info, *fresh_info} if info.get(key) != fresh_info.get(key)}
    is_cleared = bool(fresh_info) and not info
    for key in changed & _COPIED_KEYS:
        page.info[key] = info.get(key)
    page.info = {key: value for key, value in page.info.items() if value is not None}
    page.info["text"] = [] if is_cleared else _edited(page.info.get("text", []), info, changed)
    for key, block in _BLOCKS_BY_KEY.items():
        if key in changed or is_cleared:
            page.info.pop(block, None)
    if changed - info.keys():  # Tags that nobody has read may repeat what was removed.
        page.tags = []


def _edited(
    texts: list[tuple[str, str]], info: dict[Any, Any], changed: set[Any]
) -> list[tuple[str, str]]:
    """Return the keys and the texts, where each `changed` one is removed or is as in `info`."""
    stale = changed | {"Comment"} if "comment" in changed else changed
    untouched = [(key, text) for key, text in texts if key not in stale]
    rewritten = changed & {key for key, _ in texts} & info.keys()
    return untouched + [(key, info[key]) for key in sorted(rewritten)]


def _follow_tiff_tags(page: DecodedPage, image: Image.Image, fresh: Image.Image) -> None:
    """Remove from the page the TIFF tags that the caller removed from the image."""
    removed = set(getattr(fresh, "tag_v2", ())) - set(getattr(image, "tag_v2", ()))
    if not removed:
        return
    for code, key in _BLOCKS_BY_TIFF_TAG.items():
        if code in removed:
            page.info.pop(key, None)
    page.tags = [tag for tag in page.tags if tag.code not in removed]
    block = page.info.get("exif") or b""
    style = exif.style_of(block)
    if style:
        kept = exif.filtered(exif.parse(block), lambda path: path[0] not in removed)
        page.info["exif"], _ = exif.build(kept, style.order)


def _follow_exif(page: DecodedPage, image: Image.Image, fresh: Image.Image | None) -> None:
    """Give the page the edits to the object that `Image.getexif` returns, which the image keeps."""
    # Calling `getexif` here would load a PNG, and take an orientation from XMP.
    edited_tags = getattr(image, "_exif", None)
    if edited_tags is None:
        return
    is_tiff = image.format == "TIFF"
    if not fresh or not is_tiff:
        fresh = Image.new("L", (1, 1))  # It parses the EXIF in `info`, and has nothing to load.
        fresh.info = image.info
    block = page.info.get("exif")
    page.info["exif"] = None  # It stays removed on any error.
    with suppress(Exception):  # Pillow raises nearly every type on damaged tags.
        edited_text = _as_text(edited_tags)
        fresh_tags = fresh.getexif()
        if edited_text == _as_text(fresh_tags):
            page.info["exif"] = block
            return
        orientation = edited_tags.get(exif.ORIENTATION)
        if orientation != fresh_tags.get(exif.ORIENTATION) and not is_tiff:
            page.orientation = orientation if orientation in ORIENTATIONS else UPRIGHT
        if block:
            _set_exif(page, edited_tags, is_tiff)


def _set_exif(page: DecodedPage, tags: Image.Exif, is_tiff: bool) -> None:
    """Give the page an EXIF block of Pillow's tags. A maker note cannot be moved, so it is lost."""
    directory = exif.parse(tags.tobytes().removeprefix(exif.PREFIX))
    if is_tiff:  # Pillow gives all the page's tags, those of its storage too.
        directory = exif.filtered(directory, lambda path: path[0] in exif.DESCRIPTIVE)
    if exif.note_of(directory):
        directory = exif.without_note(directory)
        page.losses = [*page.losses, exif.NOTE_LOST]
    page.info["exif"], _ = exif.build(directory, tags.endian or ">")


def _as_text(tags: Image.Exif) -> str:
    """Return all the tags as text to compare, since a rational of 0/0 does not equal itself."""
    inner = [tags.get_ifd(code) if code in tags else None for code in _INNER_DIRECTORIES]
    outer = {code: value for code, value in tags.items() if code not in _INNER_DIRECTORIES}
    return repr([directory and sorted(directory.items()) for directory in (outer, *inner)])
