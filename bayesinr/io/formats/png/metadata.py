"""Reading a PNG's ancillary chunks: all those that the pixels can be decoded without.

They are read here and not by Pillow, so that no large or damaged one refuses the pixels.
"""

import struct
import zlib
from typing import Any

from bayesinr.image import calibration, iptc
from bayesinr.image.picture import Home, Tag
from bayesinr.io.formats.png.chunks import PALETTE, Chunk, Header
from bayesinr.io.formats.resolution import METRES_AN_INCH
from bayesinr.limits import MAX_METADATA_BYTES, MAX_PROFILE_BYTES, MAX_TEXTS
from bayesinr.losses import Loss, LossKind

# The keys of the texts that hold a block of metadata. The last two are ImageMagick's.
XMP_KEY = "XML:com.adobe.xmp"
EXIF_KEY = "Raw profile type exif"
IPTC_KEY = "Raw profile type iptc"

COLOUR_CHUNKS = (b"iCCP", b"gAMA", b"cHRM", b"cICP", b"sRGB")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
# These say how a file was laid out or quantised, and hold nothing of their own.
_HINT_CHUNKS = (b"hIST", b"sPLT", b"iDOT")
_FIXED_POINT_ONE = 1e5  # Gamma and primaries are stored as whole numbers of these parts.
_MOST_CALIBRATION_BYTES = 2**16 - 1
_MOST_NAMED_LOSSES = 8


class AncillaryChunks:
    """What the ancillary chunks of one file say. They are given to `take` one by one."""

    def __init__(self, header: Header) -> None:
        """Start with nothing taken."""
        self.info: dict[str, Any] = {"text": []}  # Under Pillow's keys.
        self.calibration = list[Tag]()
        self.tags = list[Tag]()  # Chunks that are carried unread.
        self.unknown = list[str]()  # The names of those that are dropped unread.
        self.losses = list[Loss]()
        # Indices and samples of a few bits are converted, so what speaks of them no longer holds.
        self._samples_are_converted = header.depth < 8 or header.colour_type == PALETTE
        self._room_for_text = MAX_METADATA_BYTES

    def take(self, chunk: Chunk) -> None:
        """Read a chunk. One that is damaged or too large is only noted as a loss."""
        try:
            if not chunk.is_sound:
                raise ValueError("its CRC is wrong")
            self._read(chunk.name, bytes(chunk.content))
        except (ValueError, IndexError, struct.error, zlib.error):
            kind = LossKind.COLOUR if chunk.name in COLOUR_CHUNKS else LossKind.METADATA
            is_named = chunk.name.isalpha() and len(self.losses) < _MOST_NAMED_LOSSES
            name = chunk.name.decode() if is_named else "next"
            self._lose(kind, f"its {name} chunk is dropped: it is damaged or too large")

    def _lose(self, kind: LossKind, text: str) -> None:
        """Note a loss, unless it is noted already."""
        loss = Loss(kind, text)
        if loss not in self.losses:
            self.losses.append(loss)

    def _read(self, name: bytes, content: bytes) -> None:
        """Put what a sound chunk says in `info`, or else carry or drop the chunk."""
        info = self.info
        match name:
            case b"iCCP" if "icc_profile" not in info:
                info["icc_profile"] = b""  # So that a file of many bombs costs only one.
                _, _, method_and_profile = content.partition(b"\0")  # After the profile's name.
                info["icc_profile"] = _inflated(method_and_profile[1:], MAX_PROFILE_BYTES)
            case b"gAMA":
                (gamma,) = struct.unpack(">I", content)
                info["gamma"] = gamma / _FIXED_POINT_ONE
            case b"cHRM":
                coordinates = struct.unpack(">8I", content)
                info["chromaticity"] = tuple(value / _FIXED_POINT_ONE for value in coordinates)
            case b"cICP":
                info["code_points"] = bytes(struct.unpack("4B", content))
            case b"sRGB":
                info["srgb"] = 0
            case b"eXIf":
                info["exif"] = content
            case b"acTL":
                info["frames"], _ = struct.unpack(">II", content)
            case b"pHYs":
                across, down, is_per_metre = struct.unpack(">IIB", content)
                if is_per_metre:
                    info["dpi"] = [across * METRES_AN_INCH, down * METRES_AN_INCH]
                else:
                    info["aspect"] = [across, down]
            case _ if name in _TEXT_CHUNKS:
                self._read_text(name, content)
            case _:
                self._carry_or_drop(name, content)

    def _carry_or_drop(self, name: bytes, content: bytes) -> None:
        """Keep a chunk as it is, if it will still be true of the decoded picture."""
        tag = Tag(Home.PNG, int.from_bytes(name), content)
        is_safe_to_copy = name.isalpha() and name[3:].islower()  # As its last letter says.
        if name in (b"bKGD", b"sBIT", b"pCAL") and self._samples_are_converted:
            kind = LossKind.CALIBRATION if name == b"pCAL" else LossKind.METADATA
            self._lose(kind, f"its {name.decode()} chunk is dropped: it is of the stored values")
        elif name in calibration.CHUNKS and len(content) <= _MOST_CALIBRATION_BYTES:
            others = [other for other in self.calibration if other.code != tag.code]
            self.calibration = [*others, tag]
        elif name in (b"tIME", b"bKGD", b"oFFs") or is_safe_to_copy:
            self.tags.append(tag)
        elif name not in _HINT_CHUNKS:
            self.unknown.append(name.decode("latin-1"))

    def _read_text(self, name: bytes, content: bytes) -> None:
        """Read a text chunk, which may hold a block of XMP, EXIF or IPTC in place of words."""
        key_bytes, _, stored_text = content.partition(b"\0")
        is_compressed = False
        language_fields = list[bytes]()  # A language's tag, and the key in that language.
        if name == b"zTXt":  # A byte names the method.
            is_compressed = True
            stored_text = stored_text[1:]
        elif name == b"iTXt":  # A byte says whether it is compressed, and another by what method.
            is_compressed = bool(stored_text[0])
            *language_fields, stored_text = stored_text[2:].split(b"\0", 2)
        text = self._within_room(stored_text, is_compressed)
        if len(self.info["text"]) >= MAX_TEXTS:
            raise ValueError("there are too many texts")
        key = key_bytes.decode("latin-1")
        if key == XMP_KEY:
            self.info["xmp"] = text
        elif key == EXIF_KEY and "exif" not in self.info:
            self.info["exif"] = _raw_profile(text)
        elif key == IPTC_KEY:
            block = _raw_profile(text)
            self.info["iptc"] = dict(iptc.resources(block)).get(iptc.RESOURCE, block)
        else:
            if any(language_fields):
                key = b"\0".join([key_bytes, *language_fields]).decode("latin-1")
            encoding = "utf-8" if name == b"iTXt" else "latin-1"
            self.info["text"].append((key, text.decode(encoding, "replace")))

    def _within_room(self, stored_text: bytes, is_compressed: bool) -> bytes:
        """Return a text, inflated if need be, and take its length from the room for all texts."""
        room = self._room_for_text
        self._room_for_text = 0  # If this one is too large, so is every later one.
        text = _inflated(stored_text, room) if is_compressed else stored_text
        self._room_for_text = max(room - len(text), 0)
        return text


def _inflated(data: bytes, most_bytes: int) -> bytes:
    """Return what a zlib stream holds. Raises `ValueError` if it is cut or holds too much."""
    stream = zlib.decompressobj()
    content = stream.decompress(data, most_bytes + 1)
    if not stream.eof:
        raise ValueError("the stream is cut or too large")
    return content


def _raw_profile(text: bytes) -> bytes:
    """Return the block in ImageMagick's text: a line for its name, one for its length, and hex."""
    _, _, hexadecimal = text.decode().lstrip().split("\n", 2)
    return bytes.fromhex(hexadecimal)
