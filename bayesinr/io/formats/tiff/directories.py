"""Walking a TIFF's directories without tifffile, to check them and to find the bytes they take."""

from collections.abc import Iterator

from bayesinr.errors import LimitError
from bayesinr.image import ifd
from bayesinr.image.ifd import Style
from bayesinr.limits import MAX_METADATA_BYTES, MAX_PARTS, check_parts, scaled_limit
from bayesinr.runtime.blobs import Blob

_MOST_DIRECTORIES = 4 * MAX_PARTS  # With each page's directories for EXIF, GPS and so on.
_INNER_DIRECTORIES = (ifd.EXIF, ifd.GPS, ifd.INTEROP)  # The tags that point to one.


def check_directories(data: Blob, style: Style, max_pixels: int) -> bool:
    """Return whether the chain of pages is whole, and not cut by the file's end.

    Too many pages or tags are an error. tifffile would read all the tags before any limit applied.
    """
    offset = ifd.first_directory(data, style)
    seen = set[int]()
    room = len(data) + scaled_limit(MAX_METADATA_BYTES, max_pixels)
    while offset and offset not in seen:
        if offset + style.length.size > len(data):
            return False
        seen.add(offset)
        check_parts(len(seen), 0, 0)
        for field in ifd.fields(data, offset, style):
            is_in_file = field.offset + field.size <= len(data)
            room -= style.entry.size + (field.size if is_in_file else 0)
        if room < 0:
            raise LimitError(f"its pages' tags are over the limit of {MAX_METADATA_BYTES:,} bytes")
        link = ifd.link_of(data, offset, style)
        offset = ifd.number_at(data, link, style.word) if link + style.word.size <= len(data) else 0
    return True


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
