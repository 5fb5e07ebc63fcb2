"""Walking a TIFF's directories without tifffile, to check them and to find the bytes they take."""

from collections.abc import Iterator

from bayesinr.errors import LimitError
from bayesinr.image import ifd
from bayesinr.image.ifd import Style
from bayesinr.io.formats.tiff import codes
from bayesinr.limits import MAX_METADATA_BYTES, MAX_PARTS, check_parts, scaled_limit
from bayesinr.runtime.blobs import Blob

_MOST_DIRECTORIES = 4 * MAX_PARTS  # With each page's directories for EXIF, GPS and so on.
_INNER_DIRECTORIES = (ifd.EXIF, ifd.GPS, ifd.INTEROP)  # The tags that point to one.


def check_directories(data: Blob, style: Style, max_pixels: int) -> bool:
    """Return whether the chain of pages is whole, and not cut by the file's end.

    Too many pages or tags are an error. tifffile would read all the tags before any limit applied.
    """
    room = len(data) + scaled_limit(MAX_METADATA_BYTES, max_pixels)
    entry_bytes = style.entry.size
    file_bytes = len(data)
    for offset in _chain_of_pages(data, style):
        if offset + style.length.size > file_bytes:
            return False
        for field in ifd.fields(data, offset, style):
            is_in_file = field.offset + field.size <= file_bytes
            room -= entry_bytes + (field.size if is_in_file else 0)
        if room < 0:
            raise LimitError(f"its pages' tags are over the limit of {MAX_METADATA_BYTES:,} bytes")
    return True


def may_have_masks(data: Blob, style: Style) -> bool:
    """Return false if no page is marked as other than a main one, and none has pages inside it.

    This takes a small share of the time that listing the pages does. It is true if in doubt.
    """
    fields_left = len(data) // style.entry.size  # Only directories that overlap have more.
    for offset in _chain_of_pages(data, style):
        for field in ifd.fields(data, offset, style):
            fields_left -= 1
            if field.code == codes.SUB_PAGES or fields_left < 0:
                return True
            if field.code == codes.NEW_SUBFILE_TYPE:
                entry = ifd.entry_of(data, field, style)
                if not entry or entry.numbers not in ([0], [codes.IS_PAGE]):
                    return True
    return False


def _chain_of_pages(data: Blob, style: Style) -> Iterator[int]:
    """Yield the offset of each outer page's directory. The last may lie past the file's end."""
    offset = ifd.first_directory(data, style)
    seen = set[int]()
    while offset and offset not in seen:
        seen.add(offset)
        check_parts(len(seen), 0, 0)
        yield offset
        if offset + style.length.size > len(data):
            return
        link = ifd.link_of(data, offset, style)
        offset = ifd.number_at(data, link, style.word) if link + style.word.size <= len(data) else 0


def directory_spans(data: Blob, style: Style, offsets: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of the header, these directories, inner ones, and all values."""
    waiting = offsets.copy()
    seen = set[int]()
    yield 0, len(style.header(0))
    while waiting and len(seen) < _MOST_DIRECTORIES:
        offset = waiting.pop()
        if offset in seen or not 0 < offset <= len(data) - style.length.size:
            continue
        seen.add(offset)
        yield offset, ifd.link_of(data, offset, style) + style.word.size
        for field in ifd.fields(data, offset, style):
            is_outside_entry = field.size > style.word.size
            if is_outside_entry and field.offset + field.size <= len(data):
                yield field.offset, field.offset + field.size
            elif field.code in _INNER_DIRECTORIES:
                entry = ifd.entry_of(data, field, style)
                if entry and entry.numbers:
                    waiting.append(int(entry.numbers[0]))
