"""DirectDraw textures. Pillow reads the first surface, and this finds whether there are more."""

from PIL import Image

from bayesinr.io.file_format import FileFormat, PillowReader
from bayesinr.io.page import DecodedPage, pictures_lost
from bayesinr.io.pillow import page_losing

# Fields of the header.
_MIPMAP_COUNT = slice(28, 32)
_PIXEL_FORMAT = slice(84, 88)
_SURFACE_FLAGS = slice(112, 116)
_ARRAY_SIZE = slice(140, 144)  # Only where the pixel format is `DX10`.
_CUBE_OR_VOLUME = 0x200200  # Among the surface flags.


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the first surface, with any other faces, slices and mipmaps as losses."""
    is_array = data[_PIXEL_FORMAT] == b"DX10" and int.from_bytes(data[_ARRAY_SIZE], "little") > 1
    losses = []
    if is_array or int.from_bytes(data[_SURFACE_FLAGS], "little") & _CUBE_OR_VOLUME:
        losses.append(pictures_lost("its other faces or slices"))
    if int.from_bytes(data[_MIPMAP_COUNT], "little") > 1:
        losses.append(pictures_lost("its mipmaps"))
    return page_losing(image, losses)


FORMAT = FileFormat(name="DDS", suffixes=(".dds",), pillow=PillowReader(_read))
