"""Writing a picture as a PNG, and scrubbing a PNG: giving it other metadata but the same pixels."""

import struct
import zlib

from bayesinr.image import calibration, exif, iptc
from bayesinr.image.picture import Home, Metadata, Picture, Resolution, Tag
from bayesinr.io.arrays import channels_of
from bayesinr.io.file_format import Feature, Written
from bayesinr.io.formats.png.chunks import (
    END,
    GREY,
    GREY_ALPHA,
    MAGIC,
    RGB,
    RGB_ALPHA,
    Header,
    chunk,
    chunks,
)
from bayesinr.io.formats.png.metadata import COLOUR_CHUNKS, XMP_KEY, AncillaryChunks
from bayesinr.io.formats.png.scanlines import deflated_chunks
from bayesinr.io.formats.resolution import METRES_AN_INCH, MOST_PER_METRE, fits_per_metre
from bayesinr.io.page import orientation_in

# These hold the picture and say how to show it. No metadata is among them.
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")
_PROFILE_START = b"ICC Profile\0\0"  # Its name, the zero that ends that, and the method Deflate.
_PERCEPTUAL_INTENT = b"\0"
_UNCOMPRESSED_TEXT = b"\0\0"
_MOST_KEY_BYTES = 79
_ASPECT_UNITS = 1e4  # An aspect that is not in whole numbers has this for its smaller side.
_DEFLATE_LEVEL = 1  # The higher ones would take a fifth as long as decoding a photo does.
_COLOUR_TYPES = {1: GREY, 2: GREY_ALPHA, 3: RGB, 4: RGB_ALPHA}  # By the count of channels.

NamedContent = tuple[bytes, bytes]  # A chunk's name and content. An empty one is not written.


def write(picture: Picture) -> Written:
    """Return the picture as a PNG, with all its tags between the header and the pixels."""
    samples = channels_of(picture)
    height, width, channels = samples.shape
    header = Header(width, height, 8 * samples.itemsize, _COLOUR_TYPES[channels], False)
    tags = [
        (b"cICP", picture.code_points),
        (b"iCCP", _PROFILE_START + zlib.compress(picture.profile) if picture.profile else b""),
        (b"sRGB", _PERCEPTUAL_INTENT if picture.srgb else b""),
        (b"gAMA", picture.gamma),
        (b"cHRM", picture.primaries),
        (b"eXIf", picture.metadata.exif),
        *_carried(picture.calibration + picture.metadata.tags),
        (b"pHYs", _physical_size(picture.resolution) if picture.resolution else b""),
        *_texts(picture.metadata),
    ]
    pixels = deflated_chunks(samples, header, _DEFLATE_LEVEL)
    return Written(b"".join([header.file_start(), _packed(tags), *pixels, END]))


def no_room_for(picture: Picture) -> Feature:
    """Return the resolution, if it cannot be given in whole pixels a metre."""
    return Feature.NONE if fits_per_metre(picture.resolution) else Feature.RESOLUTION


def scrub(data: bytes, picture: Picture) -> bytes:
    """Return the file with its coded picture as it is, and with only `picture`'s metadata."""
    kept_names = {*_PICTURE_CHUNKS, *COLOUR_CHUNKS, *calibration.CHUNKS}
    kept_names.update(name for name, _ in _carried(picture.metadata.tags))
    if picture.resolution:
        kept_names.add(b"pHYs")
    dropped = AncillaryChunks(Header.of(data))
    kept = []
    for item in chunks(data):
        if item.name in kept_names:
            kept.append(item.whole)
        else:
            dropped.take(item)
    orientation = orientation_in(dropped.info.get("exif", b""))
    stored_exif = exif.as_stored(picture.metadata.exif, orientation)
    metadata = _packed([(b"eXIf", stored_exif), *_texts(picture.metadata)])
    header, *others = kept
    return b"".join([MAGIC, header, metadata, *others])


def _packed(contents: list[NamedContent]) -> bytes:
    """Return the chunks of these names and contents, but for the empty ones."""
    return b"".join(chunk(name, content) for name, content in contents if content)


def _physical_size(resolution: Resolution) -> bytes:
    """Return the content of `pHYs`: pixels in a metre, or only their ratio, as whole numbers."""
    densities = resolution.across, resolution.down
    if resolution.per_inch:
        scale = 1 / METRES_AN_INCH
    elif all(density % 1 == 0 for density in densities):
        scale = 1
    else:
        scale = _ASPECT_UNITS / min(densities)
    counts = [min(max(round(density * scale), 1), MOST_PER_METRE) for density in densities]
    return struct.pack(">IIB", *counts, resolution.per_inch)


def _carried(tags: tuple[Tag, ...]) -> list[NamedContent]:
    """Return the name and the content of each tag that is a PNG chunk."""
    return [(tag.code.to_bytes(4), tag.data) for tag in tags if tag.home == Home.PNG]


def _texts(metadata: Metadata) -> list[NamedContent]:
    """Return an `iTXt` for each text, each IPTC field and any XMP packet."""
    pairs = (*metadata.text, *iptc.as_text(metadata.iptc))
    texts = [(key, text.encode(errors="replace")) for key, text in pairs]
    if metadata.xmp:
        texts.append((XMP_KEY, metadata.xmp))
    return [(b"iTXt", _text_content(key, text)) for key, text in texts]


def _text_content(key: str, text: bytes) -> bytes:
    """Return the content of an `iTXt`. After zeros, `key` may have a language and a translation."""
    fields = key.encode("latin-1", "replace").split(b"\0")
    name, language, translated_name = [*fields, b"", b""][:3]
    name = name[:_MOST_KEY_BYTES] or b"Comment"
    return b"\0".join([name, _UNCOMPRESSED_TEXT + language, translated_name, text])
