"""PNG. Its chunks are read and written here, so that no large or damaged one refuses the pixels."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.image import calibration, exif, iptc
from bayesinr.image.picture import Home, Metadata, Picture, Tag
from bayesinr.io.limits import Limits
from bayesinr.io.page import Found, frames_lost, pictures_lost
from bayesinr.limits import MAX_METADATA_BYTES, MAX_PROFILE_BYTES, MAX_TEXTS
from bayesinr.losses import Loss, LossKind, trailing, unread

MAGIC = b"\x89PNG\r\n\x1a\n"
HEADER_END = 33
XMP_KEY = "XML:com.adobe.xmp"
_METRES_AN_INCH = 0.0254
_COLOUR_CHUNKS = (b"iCCP", b"gAMA", b"cHRM", b"cICP", b"sRGB")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
# These hold the picture and say how to show it. No metadata is among them.
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")
_PALETTE = 3
# These say how a file was laid out or quantised, and hold nothing of their own.
_HINTS = (b"hIST", b"sPLT", b"iDOT")


def chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each one's name, and all its bytes."""
    start, name = len(MAGIC), b""
    while start + 8 <= len(data) and name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, start)
        yield name, memoryview(data)[start : start + length + 12]
        start += length + 12


def chunk(name: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


def is_sound(whole: memoryview) -> bool:
    return zlib.crc32(whole[4:-4]) == int.from_bytes(whole[-4:])


def _inflated(data: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    content = stream.decompress(data, limit + 1)
    if not stream.eof:
        raise ValueError
    return content


def _raw_profile(text: bytes) -> bytes:
    """ImageMagick's: a line with its name, a line with its length, and then hexadecimal."""
    return bytes.fromhex(text.decode().lstrip().split("\n", 2)[2])


class _Ancillary:
    """What the chunks beside the pixels say."""

    def __init__(self, depth: int, colour_type: int) -> None:
        self.depth, self.colour_type = depth, colour_type
        self.info: dict[str, Any] = {"text": []}
        self.calibration, self.tags, self.unknown = list[Tag](), list[Tag](), list[str]()
        self.losses: dict[Loss, None] = {}
        self._room = MAX_METADATA_BYTES

    def take(self, name: bytes, whole: memoryview) -> None:
        try:
            if not is_sound(whole):
                raise ValueError
            self._take(name, bytes(whole[8:-4]))
        except (ValueError, IndexError, struct.error, zlib.error):
            kind = LossKind.COLOUR if name in _COLOUR_CHUNKS else LossKind.METADATA
            shown = name.decode() if name.isalpha() and len(self.losses) < 8 else "next"
            self.losses[Loss(kind, f"its {shown} chunk is dropped: it is damaged or too large")] = (
                None
            )

    def _take(self, name: bytes, content: bytes) -> None:
        info, tag = self.info, Tag(Home.PNG, int.from_bytes(name), content)
        match name:
            case b"iCCP" if "icc_profile" not in info:
                info["icc_profile"] = b""  # So that a file of many bombs costs only one.
                info["icc_profile"] = _inflated(content.partition(b"\0")[2][1:], MAX_PROFILE_BYTES)
            case b"gAMA":
                info["gamma"] = struct.unpack(">I", content)[0] / 1e5
            case b"cHRM":
                info["chromaticity"] = tuple(x / 1e5 for x in struct.unpack(">8I", content))
            case b"cICP":
                info["code_points"] = bytes(struct.unpack("4B", content))
            case b"sRGB":
                info["srgb"] = 0
            case b"eXIf":
                info["exif"] = content
            case b"acTL":
                info["frames"] = struct.unpack(">II", content)[0]
            case b"pHYs":
                *both, per_metre = struct.unpack(">IIB", content)
                scale = _METRES_AN_INCH if per_metre else 1
                info["dpi" if per_metre else "aspect"] = [x * scale for x in both]
            case _ if name in _TEXT_CHUNKS:
                self._take_text(name, content)
            case b"bKGD" | b"sBIT" | b"pCAL" if self.depth < 8 or self.colour_type == _PALETTE:
                kind = LossKind.CALIBRATION if name == b"pCAL" else LossKind.METADATA
                lost = f"its {name.decode()} chunk is dropped: it is of the stored values"
                self.losses[Loss(kind, lost)] = None
            case _ if name in calibration.CHUNKS and len(content) < 2**16:
                self.calibration = [x for x in self.calibration if x.code != tag.code] + [tag]
            case b"tIME" | b"bKGD" | b"oFFs":
                self.tags.append(tag)
            case _ if name.isalpha() and name[3:].islower():  # It is marked as safe to copy.
                self.tags.append(tag)
            case _ if name not in _HINTS:
                self.unknown.append(name.decode("latin-1"))

    def _take_text(self, name: bytes, content: bytes) -> None:
        key, _, rest = content.partition(b"\0")
        is_packed = name == b"zTXt" or (name == b"iTXt" and rest[0])
        *language, rest = rest[2:].split(b"\0", 2) if name == b"iTXt" else [rest[name == b"zTXt" :]]
        room, self._room = self._room, 0  # If this one is too large, so is every later one.
        text = _inflated(rest, room) if is_packed else rest
        self._room = max(room - len(text), 0)
        if len(self.info["text"]) >= MAX_TEXTS:
            raise ValueError
        if key.decode("latin-1") == XMP_KEY:
            self.info["xmp"] = text
        elif key == b"Raw profile type exif" and "exif" not in self.info:
            self.info["exif"] = _raw_profile(text)
        elif key == b"Raw profile type iptc":
            block = _raw_profile(text)
            self.info["iptc"] = dict(iptc.resources(block)).get(iptc.RESOURCE, block)
        else:
            key = b"\0".join([key, *language]) if any(language) else key
            code = "utf-8" if name == b"iTXt" else "latin-1"
            self.info["text"].append((key.decode("latin-1"), text.decode(code, "replace")))


def read(data: bytes, limits: Limits) -> Found:
    width, height, depth, kind = struct.unpack_from(">IIBB", data, 16)
    if data[12:16] != b"IHDR" or not is_sound(memoryview(data)[8:HEADER_END]):
        raise OSError("its header is damaged")
    limits.check(width, height, is_measured=depth == 16 and kind in (0, 4))
    side, kept, key, end = _Ancillary(depth, kind), list[memoryview | bytes](), None, len(MAGIC)
    first_frame, controls, is_default_hidden = list[bytes](), 0, False
    for name, whole in chunks(data):
        end += len(whole)
        if name == b"fcTL":
            controls += 1
        elif name == b"fdAT":
            first_frame += [chunk(b"IDAT", bytes(whole[12:-4]))] if controls == 1 else []
        elif name[:1].isupper() or name == b"tRNS":
            kept.append(whole)
            key = int.from_bytes(whole[8:10]) if name == b"tRNS" else key
            is_default_hidden |= name == b"IDAT" and not controls
            if name not in (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS"):
                side.unknown.append(name.decode("latin-1"))
        else:
            side.take(name, whole)
    losses = [*side.losses, *frames_lost(side.info.get("frames", 1))]
    if is_default_hidden and first_frame and "frames" in side.info:
        before = [x for x in kept if x[4:8] not in (b"IDAT", b"IEND")]
        kept = [*before, *first_frame, chunk(b"IEND", b"")]
        losses.append(pictures_lost("the one for viewers that show no animation"))
    found = _decoded(b"".join([MAGIC, *kept]), depth, key if kind == 0 else None)
    losses += found.losses + unread("PNG chunks", side.unknown) + trailing(data[end:])
    if key is not None and kind != _PALETTE:  # Its key has become a channel.
        side.calibration = [
            x._replace(data=x.data + bytes([depth])) if x.code.to_bytes(4) == b"sBIT" else x
            for x in side.calibration
        ]
    return replace(
        found,
        info=side.info,
        losses=losses,
        calibration=side.calibration,
        tags=side.tags,
        is_as_stored=found.is_as_stored and depth >= 8 and key is None,
    )


def _decoded(data: bytes, depth: int, grey_key: int | None) -> Found:
    if depth == 16:
        import imagecodecs

        return Found.of_array(imagecodecs.png_decode(data))
    image = Image.open(io.BytesIO(data), formats=["PNG"])
    if grey_key is not None:  # Pillow widens the samples, but not their key.
        image.info["transparency"] = grey_key * 255 // (2**depth - 1)
    return Found.of_image(image)


def write(picture: Picture, samples: np.ndarray) -> bytes:
    if picture.used and samples.ndim == 3:
        import imagecodecs

        data = bytes(imagecodecs.png_encode(samples, 6, strategy=zlib.Z_RLE))
    else:
        Image.fromarray(samples).save(file := io.BytesIO(), "PNG", compress_type=zlib.Z_RLE)
        data = file.getvalue()
    tags = [
        (b"cICP", picture.code_points),
        (b"iCCP", picture.profile and b"ICC Profile\0\0" + zlib.compress(picture.profile)),
        (b"sRGB", b"\0" * picture.srgb),
        (b"gAMA", picture.gamma),
        (b"cHRM", picture.primaries),
        (b"eXIf", picture.metadata.exif),
        *_carried(picture.calibration + picture.metadata.tags),
    ]
    if picture.resolution:
        *both, per_inch = picture.resolution
        is_whole = all(x % 1 == 0 for x in both)
        scale = 1 / _METRES_AN_INCH if per_inch else 1 if is_whole else 1e4 / min(both)
        counts = (min(max(round(x * scale), 1), 2**31 - 1) for x in both)
        tags.append((b"pHYs", struct.pack(">IIB", *counts, per_inch)))
    tags += _texts(picture.metadata)
    written = (chunk(name, content) for name, content in tags if content)
    return b"".join([data[:HEADER_END], *written, data[HEADER_END:]])


def _carried(tags: tuple[Tag, ...]) -> list[tuple[bytes, bytes]]:
    """Return the name and the content of each tag that is a PNG chunk."""
    return [(tag.code.to_bytes(4), tag.data) for tag in tags if tag.home == Home.PNG]


def _texts(metadata: Metadata) -> list[tuple[bytes, bytes]]:
    """Return the name and the content of a chunk for each text, IPTC field and XMP packet."""
    pairs = (*metadata.text, *iptc.as_text(metadata.iptc))
    texts = [(key, text.encode(errors="replace")) for key, text in pairs]
    if metadata.xmp:
        texts.append((XMP_KEY, metadata.xmp))
    contents = []
    for key, text in texts:
        name, language, translated, *_ = key.encode("latin-1", "replace").split(b"\0") + [b""] * 2
        contents.append(b"\0".join([name[:79] or b"Comment", b"\0\0" + language, translated, text]))
    return [(b"iTXt", content) for content in contents]


def with_metadata(data: bytes, picture: Picture) -> bytes:
    """Return the file with its coded picture as it is, and with only `picture`'s metadata."""
    kept_names = {*_PICTURE_CHUNKS, *_COLOUR_CHUNKS, *calibration.CHUNKS}
    kept_names.update(name for name, _ in _carried(picture.metadata.tags))
    if picture.resolution:
        kept_names.add(b"pHYs")
    ancillary = _Ancillary(depth=data[24], colour_type=data[25])
    kept = []
    for name, whole in chunks(data):
        if name in kept_names:
            kept.append(whole)
        else:
            ancillary.take(name, whole)
    turn = exif.orientation(ancillary.info.get("exif", b"").removeprefix(exif.PREFIX))
    metadata = [(b"eXIf", exif.as_stored(picture.metadata.exif, turn)), *_texts(picture.metadata)]
    written = [chunk(name, content) for name, content in metadata if content]
    header, *others = kept
    return b"".join([MAGIC, header, *written, *others])
