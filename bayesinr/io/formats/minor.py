"""The formats whose pixels Pillow reads well. This finds what else their files hold."""

import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from PIL import Image

from bayesinr.image import iptc
from bayesinr.io.failures import Undrawn
from bayesinr.io.formats import webp
from bayesinr.io.page import Found, pictures_lost
from bayesinr.losses import Loss, LossKind, trailing, unread

_GIF_IMAGE, _GIF_EXTENSION, _GIF_CONTROL, _GIF_COMMENT = 0x2C, 0x21, 0xF9, 0xFE
_GIF_LOOPS = (b"NETSCAPE", b"ANIMEXTS")
_DDS_CUBE_OR_VOLUME = 0x200200
_PSD_COLOURS = {0: 1, 1: 1, 2: 1, 3: 3, 4: 4, 9: 3}  # By its mode.
_PSD_INFO = {iptc.RESOURCE: "iptc", 1058: "exif", 1060: "xmp"}
_PSD_PROFILE = 1039
_TGA_FOOTER = b"TRUEVISION-XFILE.\0"


def _gif(data: bytes) -> list[Loss]:
    def table(flags: int) -> int:
        return 6 << (flags & 7) if flags & 128 else 0

    start, unknown = 13 + table(data[10]), []
    with suppress(IndexError):
        while (kind := data[start]) in (_GIF_IMAGE, _GIF_EXTENSION):
            label, name = data[start + 1], data[start + 3 : start + 11]
            is_known = label in (_GIF_CONTROL, _GIF_COMMENT) or name in _GIF_LOOPS
            unknown += [name.decode("latin-1")] * (kind == _GIF_EXTENSION and not is_known)
            start += 11 + table(data[start + 9]) if kind == _GIF_IMAGE else 2
            while data[start]:
                start += data[start] + 1
            start += 1
    return unread("GIF extensions", unknown) + trailing(data[start + 1 :])


def _ico(data: bytes) -> list[Loss]:
    count = int.from_bytes(data[4:6], "little")
    return [pictures_lost(f"{count - 1} of its {count} icons")] * (count > 1)


def _dds(data: bytes) -> list[Loss]:
    mipmaps, kinds = (int.from_bytes(data[x : x + 4], "little") for x in (28, 112))
    is_array = data[84:88] == b"DX10" and int.from_bytes(data[140:144], "little") > 1
    faces = [pictures_lost("its other faces or slices")] * bool(
        kinds & _DDS_CUBE_OR_VOLUME or is_array
    )
    return faces + [pictures_lost("its mipmaps")] * (mipmaps > 1)


def _tga(data: bytes) -> list[Loss]:
    areas = data[-26:-18] if data.endswith(_TGA_FOOTER) else b""
    parts = {"identifier": data[0], "extension": any(areas[:4]), "developer": any(areas[4:])}
    return unread("TGA areas", (name for name, is_there in parts.items() if is_there))


def _qoi(data: bytes) -> list[Loss]:
    return trailing(data.rpartition(bytes(7) + b"\1")[2])


def _reader(losses_of: Callable[[bytes], list[Loss]]) -> Callable[[Image.Image, bytes], Found]:
    def read(image: Image.Image, data: bytes) -> Found:
        found = Found.of_image(image)
        return replace(found, losses=found.losses + losses_of(data), is_as_stored=False)

    return read


def _read_psd(image: Image.Image, data: bytes) -> Found:
    """Pillow takes any further channel for alpha, and leaves the colours blended with white."""
    channels, mode = struct.unpack_from(">H10xH", data, 12)
    if channels != _PSD_COLOURS.get(mode):
        cause = "a PSD with transparency, selections or spot colours is not read; export a TIFF"
        raise Undrawn(cause, size=image.size)
    start = 30 + int.from_bytes(data[26:30])
    end = start + 4 + int.from_bytes(data[start : start + 4])
    found, resources = Found.of_image(image), dict(iptc.resources(data[start + 4 : end]))
    found.info |= {
        key: resources[number] for number, key in _PSD_INFO.items() if number in resources
    }
    if resources.keys() - {*_PSD_INFO, _PSD_PROFILE, *iptc.DERIVED_RESOURCES}:
        found.losses.append(Loss(LossKind.METADATA, "its paths, guides and settings are not kept"))
    if any(data[end : end + 4]) and any(data[end + 4 : end + 8]):
        found.losses.append(Loss(LossKind.LAYERS, "its layers are flattened"))
    return replace(found, is_as_stored=False)


_LOSSES = {"WEBP": webp.losses, "GIF": _gif, "ICO": _ico, "DDS": _dds, "TGA": _tga, "QOI": _qoi}
READERS = {name: _reader(losses_of) for name, losses_of in _LOSSES.items()} | {"PSD": _read_psd}
