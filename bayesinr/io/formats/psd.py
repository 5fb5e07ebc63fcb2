"""Photoshop documents. Pillow reads the flattened picture, and this reads the metadata.

After the header come three sections, each with its length first: the palette, the image resources,
and the layers. The flattened picture follows them.
"""

import struct
from dataclasses import replace

from PIL import Image

from bayesinr.image import iptc
from bayesinr.io.failures import Undrawn
from bayesinr.io.file_format import FileFormat, PillowReader, Refusal
from bayesinr.io.page import DecodedPage
from bayesinr.io.pillow import page_of_image
from bayesinr.losses import Loss, LossKind

_HEADER = struct.Struct(">12xH10xH")  # Of its fields, only the channels and the colour mode.
_LENGTH_BYTES = 4
# By colour mode: bitmap, grey, indexed, RGB, CMYK and Lab.
_COLOUR_CHANNELS = {0: 1, 1: 1, 2: 1, 3: 3, 4: 4, 9: 3}
_INFO_KEYS = {iptc.RESOURCE: "iptc", 1058: "exif", 1060: "xmp"}  # By a resource's number.
_PROFILE_RESOURCE = 1039  # Pillow reads this one.


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the flattened picture with its metadata. One with further channels is refused.

    Pillow would take any further channel for alpha, and leave the colours blended with white.
    """
    channels, mode = _HEADER.unpack_from(data)
    if channels != _COLOUR_CHANNELS.get(mode):
        cause = "a PSD with transparency, selections or spot colours is not read; export a TIFF"
        raise Undrawn(cause, size=image.size)
    resources_start = _HEADER.size + _LENGTH_BYTES + _length_at(data, _HEADER.size)
    layers_start = resources_start + _LENGTH_BYTES + _length_at(data, resources_start)
    page = page_of_image(image)
    resources = dict(iptc.resources(data[resources_start + _LENGTH_BYTES : layers_start]))
    for number, key in _INFO_KEYS.items():
        if number in resources:
            page.info[key] = resources[number]
    if resources.keys() - {*_INFO_KEYS, _PROFILE_RESOURCE, *iptc.DERIVED_RESOURCES}:
        page.losses.append(Loss(LossKind.METADATA, "its paths, guides and settings are not kept"))
    # The section of layers starts with the length of its own list of them.
    if _length_at(data, layers_start) and _length_at(data, layers_start + _LENGTH_BYTES):
        page.losses.append(Loss(LossKind.LAYERS, "its layers are flattened"))
    return replace(page, is_as_stored=False)


def _length_at(data: bytes, offset: int) -> int:
    """Return the length that is written at this offset."""
    return int.from_bytes(data[offset : offset + _LENGTH_BYTES])


FORMAT = FileFormat(
    name="PSD",
    suffixes=(".psd",),
    signature=rb"8BPS",
    pillow=PillowReader(_read),
    refusal=Refusal("a PSD of this depth or mode is not read; export a TIFF"),
)
