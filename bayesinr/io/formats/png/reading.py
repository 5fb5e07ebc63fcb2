"""Reading a PNG as a page. Of an animation, the first frame is read.

The decoder is given only the chunks that hold the picture. `metadata.py` reads the others.
"""

from dataclasses import replace

from bayesinr.image.picture import Tag
from bayesinr.io.formats.png.chunks import (
    END,
    GREY,
    GREY_ALPHA,
    HEADER_END,
    MAGIC,
    PALETTE,
    Chunk,
    Header,
    chunk,
    chunks,
)
from bayesinr.io.formats.png.metadata import AncillaryChunks
from bayesinr.io.limits import Limits
from bayesinr.io.page import DecodedPage, frames_lost, pictures_lost
from bayesinr.io.pillow import opened_as, page_of_image
from bayesinr.losses import trailing, unread

_STILL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")  # All that a still picture needs.
_SEQUENCE_BYTES = 4  # A frame's data chunk starts with its number, and is otherwise like `IDAT`.
_SIGNIFICANT_BITS = int.from_bytes(b"sBIT")


class _SortedChunks:
    """A file's chunks, sorted into those of its still picture, of its first frame, and others."""

    def __init__(self, data: bytes, header: Header) -> None:
        """Walk all the chunks of a file."""
        self.ancillary = AncillaryChunks(header)
        self.still = list[Chunk]()
        self.first_frame = list[bytes]()  # Its data, made into `IDAT` chunks.
        self.still_is_no_frame = False  # Whether it comes before any frame's control chunk.
        self.end = len(MAGIC)  # The offset where the last chunk ends.
        frames_begun = 0
        for item in chunks(data):
            self.end += len(item.whole)
            is_critical = item.name[:1].isupper()
            if item.name == b"fcTL":
                frames_begun += 1
            elif item.name == b"fdAT":
                if frames_begun == 1:
                    self.first_frame.append(chunk(b"IDAT", bytes(item.content[_SEQUENCE_BYTES:])))
            elif is_critical or item.name == b"tRNS":
                self.still.append(item)
                if item.name == b"IDAT" and not frames_begun:
                    self.still_is_no_frame = True
                if item.name not in _STILL_CHUNKS:
                    self.ancillary.unknown.append(item.name.decode("latin-1"))
            else:
                self.ancillary.take(item)

    @property
    def hides_still(self) -> bool:
        """Return whether it is an animation, and its still picture is none of the frames."""
        return self.still_is_no_frame and bool(self.first_frame) and "frames" in self.ancillary.info

    @property
    def colour_key(self) -> int | None:
        """Return the first number in `tRNS`, if there is one. For grey, that value is clear."""
        keys = [int.from_bytes(item.content[:2]) for item in self.still if item.name == b"tRNS"]
        return keys[-1] if keys else None

    def bare_file(self) -> bytes:
        """Return a PNG of nothing but the picture that a browser shows first."""
        if not self.hides_still:
            return b"".join([MAGIC, *(item.whole for item in self.still)])
        start = [item.whole for item in self.still if item.name not in (b"IDAT", b"IEND")]
        return b"".join([MAGIC, *start, *self.first_frame, END])


def read(data: bytes, limits: Limits) -> list[DecodedPage]:
    """Return the file's one page, with its tags, and with all that is left out as losses."""
    header = _checked_header(data)
    is_deep_grey = header.depth == 16 and header.colour_type in (GREY, GREY_ALPHA)
    limits.check(header.width, header.height, is_measured=is_deep_grey)
    parts = _SortedChunks(data, header)
    ancillary = parts.ancillary
    key = parts.colour_key
    page = _decoded(parts.bare_file(), header, key)
    losses = ancillary.losses + frames_lost(ancillary.info.get("frames", 1))
    if parts.hides_still:
        losses.append(pictures_lost("the one for viewers that show no animation"))
    losses += page.losses + unread("PNG chunks", ancillary.unknown) + trailing(data[parts.end :])
    calibration = ancillary.calibration
    if key is not None and header.colour_type != PALETTE:  # The key has become an alpha channel.
        calibration = [_with_alpha_bits(tag, header.depth) for tag in calibration]
    page = replace(
        page,
        info=ancillary.info,
        losses=losses,
        calibration=calibration,
        tags=ancillary.tags,
        is_as_stored=page.is_as_stored and header.depth >= 8 and key is None,
    )
    return [page]


def _checked_header(data: bytes) -> Header:
    """Return the file's header. Raises `OSError` unless that is its first chunk, and is sound."""
    first = next(chunks(data[:HEADER_END]), None)
    if len(data) < HEADER_END or not first or first.name != b"IHDR" or not first.is_sound:
        raise OSError("its header is damaged")
    return Header.of(data)


def _decoded(bare_file: bytes, header: Header, key: int | None) -> DecodedPage:
    """Return the samples of a PNG. Pillow would cut colours of 16 bits to 8."""
    if header.depth == 16:
        import imagecodecs

        return DecodedPage.of_array(imagecodecs.png_decode(bare_file))
    image = opened_as("PNG", bare_file)
    if key is not None and header.colour_type == GREY:  # Pillow widens samples, but not their key.
        image.info["transparency"] = key * 255 // (2**header.depth - 1)
    return page_of_image(image)


def _with_alpha_bits(tag: Tag, depth: int) -> Tag:
    """Return an `sBIT` chunk with an entry for a new alpha channel, and any other tag as it is."""
    if tag.code != _SIGNIFICANT_BITS:
        return tag
    return tag._replace(data=tag.data + bytes([depth]))
