"""Scrubbing a HEIF or an AVIF: giving it other metadata, with its main picture as it is coded."""

from bayesinr.image import exif
from bayesinr.image.picture import Picture
from bayesinr.io.formats.heif.items import Items
from bayesinr.io.formats.heif.properties import APPLIED

_KEPT_PROPERTIES = (*APPLIED, b"auxC")  # They hold no metadata. The last marks an item as alpha.


def scrub(data: bytes, picture: Picture) -> bytes:
    """Return the file with only its main picture, as it is coded, and `picture`'s metadata."""
    items = Items.read(data)
    stored_exif = exif.as_stored(picture.metadata.exif, exif.orientation(items.exif()))
    items.keep_only(items.with_parts({items.main}))
    for item in items.kinds:
        properties = items.properties[item]
        kept_names = [name for name in properties if name in _KEPT_PROPERTIES]
        items.properties[item] = {name: properties[name] for name in kept_names}
    items.add_metadata(stored_exif, picture.metadata.xmp)
    return items.pack()
