"""GIF. Pillow reads its pixels, and this walks its blocks to find what else it holds.

After the header come images and extensions. Each has a start of its own, and then sub-blocks: a
length byte and that many bytes, until a length of zero.
"""

from contextlib import suppress

from PIL import Image

from bayesinr.io.file_format import FileFormat, PillowReader
from bayesinr.io.page import DecodedPage
from bayesinr.io.pillow import page_losing
from bayesinr.losses import Loss, trailing, unread

_HEADER_BYTES = 13
_FLAGS_IN_HEADER = 10
_IMAGE = 0x2C
_IMAGE_START_BYTES = 11  # With the byte for its code size, but without its colour table.
_FLAGS_IN_IMAGE = 9
_EXTENSION = 0x21
_EXTENSION_START_BYTES = 2
_READ_LABELS = (0xF9, 0xFE)  # The extensions for graphic control and for a comment.
_LOOP_APPLICATIONS = (b"NETSCAPE", b"ANIMEXTS")  # These only say how often an animation repeats.
_HAS_TABLE = 0x80
_TABLE_SIZE = 0x07


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the frame that the image is at, with what Pillow does not read as losses."""
    return page_losing(image, _losses(data))


def _losses(data: bytes) -> list[Loss]:
    """Return the losses of unknown extensions, and of any bytes after the file's end."""
    position = _HEADER_BYTES + _table_bytes(data[_FLAGS_IN_HEADER])
    unknown = []
    with suppress(IndexError):  # The file is cut.
        while data[position] in (_IMAGE, _EXTENSION):
            if data[position] == _IMAGE:
                position += _IMAGE_START_BYTES + _table_bytes(data[position + _FLAGS_IN_IMAGE])
            else:
                label = data[position + 1]
                application = data[position + 3 : position + 11]
                if label not in _READ_LABELS and application not in _LOOP_APPLICATIONS:
                    unknown.append(application.decode("latin-1"))
                position += _EXTENSION_START_BYTES
            while data[position]:
                position += 1 + data[position]
            position += 1
    after_end_byte = position + 1
    return unread("GIF extensions", unknown) + trailing(data[after_end_byte:])


def _table_bytes(flags: int) -> int:
    """Return the length of the colour table that a header's or an image's flags announce."""
    colours = 2 << (flags & _TABLE_SIZE)
    return 3 * colours if flags & _HAS_TABLE else 0


FORMAT = FileFormat(name="GIF", suffixes=(".gif",), pillow=PillowReader(_read))
