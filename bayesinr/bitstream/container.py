"""What a compressed file holds, as a value: a size, sections and a payload.

The *payload* is what a codec wrote of the samples. A *section* is any other numbered string of
bytes, such as a colour profile. A *part* is a page's colours or one of its further bands, and each
part has a container of its own. `writer.py` and `reader.py` turn a container into bytes and back,
as `docs/format.md` specifies.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from bayesinr.bitstream.envelope import FILE_ID_BYTES, USUAL_VERSION
from bayesinr.bitstream.fields import Cursor, amount, varint
from bayesinr.bitstream.form import unpack_form
from bayesinr.bitstream.lossy_tiles import LossyTiles
from bayesinr.bitstream.noise import NoiseRecord
from bayesinr.bitstream.rescaling import Rescaling, unpack_rescalings
from bayesinr.bitstream.source import Packing, SourceHeader
from bayesinr.bitstream.tiles import Tiles
from bayesinr.errors import FormatError, damaged
from bayesinr.image.form import Form
from bayesinr.losses import listing

NEEDS_TIFF = 1  # As the first byte of the tags, it says that only a TIFF holds their calibration.
SRGB_CURVE = b"\1"  # The only content that the curve's section may have.
_WHOLE_ERRORS = 2**16  # A whole largest error below this needs no amount of its own.

# These two sections are asked for many times, and parsing them so often would slow a small chunk.
_source_header_in = lru_cache(maxsize=16)(SourceHeader.unpack)
_form_in = lru_cache(maxsize=16)(unpack_form)


class Colour(IntEnum):
    """The channels of a part."""

    RGB = 0
    GREY = 1
    NEUTRAL = 2  # RGB whose three channels are equal, which is coded as grey.


class Section(IntEnum):
    """The kinds of section, by their numbers in a file."""

    ALPHA = 1
    PROFILE = 2  # An ICC profile.
    RANGE = 3  # The lowest and highest sample of a 16-bit picture.
    GAMMA = 4
    PRIMARIES = 5
    CODE_POINTS = 6
    RESOLUTION = 7
    EXACT = 8  # It says that the `exact` codec wrote the payload.
    EXTREMES = 9  # Rare samples beyond the range, which replace the decoded ones.
    WHITE = 10  # A mask of the pixels that are set to pure white.
    BLACK = 11  # A mask of the pixels that are set to pure black.
    METADATA = 12  # EXIF, XMP and texts.
    BANDS = 13  # The further bands' containers.
    PAGES = 14  # The further pages' containers.
    SOURCE = 15  # It says that the payload is a whole source file.
    TAGS = 16  # Calibration, and the other tags that are carried unread.
    NO_DATA = 17
    FORM = 18  # The shape and type of the array that all the parts make.
    SCALE = 19  # The map from 16-bit samples to values of another type.
    REFERENCE = 20  # The id of the file that this one was coded against.
    CURVE = 21  # It says that linear samples were coded on the sRGB curve.
    NOISE = 22  # The bound in deviations of the noise, and the model of that noise.
    RESCALING = 23  # How a source's headers scale its stored values.


# In a further page, one of these sections that is empty stands for that of the page before.
INHERITED_SECTIONS = (Section.PROFILE, Section.METADATA, Section.TAGS)


class Exact(NamedTuple):
    """The section of a part whose payload the `exact` codec wrote, whatever the file's prior."""

    max_error: float
    with_alpha: bool  # Whether the payload holds alpha too.
    is_lossless: bool = False  # Whether the file lacks nothing else that its source had.

    def pack(self) -> bytes:
        """Return the section's bytes. Its last two fields are left off where they say nothing."""
        whole_error = int(self.max_error) if self.max_error < _WHOLE_ERRORS else 0
        needs_amount = whole_error != self.max_error
        content = varint(2 * whole_error + self.with_alpha)
        if self.is_lossless or needs_amount:
            content += bytes([self.is_lossless])
        if needs_amount:
            content += amount(self.max_error)
        return content

    @classmethod
    def unpack(cls, content: bytes) -> "Exact":
        """Return the section that these bytes hold."""
        cursor = Cursor(content)
        whole_error, with_alpha = divmod(cursor.varint(), 2)
        is_lossless = not cursor.is_done and cursor.take(1) == b"\1"
        max_error = whole_error if cursor.is_done else cursor.amount()
        return cls(max_error, bool(with_alpha), is_lossless)


@dataclass(frozen=True, kw_only=True)
class Container:
    """One coded part. A file's first part also holds its further bands and pages."""

    width: int
    height: int
    colour: Colour
    srgb: bool = False
    sections: dict[Section, bytes] = field(default_factory=dict)
    payload: bytes = b""
    bands: tuple["Container", ...] = ()
    pages: tuple["Container", ...] = ()
    tiles: Tiles | None = None  # The exact samples of all the parts, if they are in tiles.
    lossy_tiles: LossyTiles | None = None  # This part's lossy tiles, in place of a payload.
    is_cut: bool = False  # Whether the payload may be only the start of what was written.
    # For the writer: the oldest format version whose readers know all that is inside the payload.
    payload_version: int = field(default=USUAL_VERSION, compare=False)

    def adding(self, sections: dict[Section, bytes]) -> "Container":
        """Return the container with these sections too. They replace any of the same kind."""
        return replace(self, sections=self.sections | sections)

    def parts(self) -> list["Container"]:
        """Return itself and its bands, and then each further page and its bands."""
        return [part for page in (self, *self.pages) for part in (page, *page.bands)]

    @property
    def exact(self) -> Exact | None:
        """Return how the `exact` codec coded this part, or `None` if it did not."""
        content = self.sections.get(Section.EXACT)
        return None if content is None else Exact.unpack(content)

    @property
    def source(self) -> SourceHeader | None:
        """Return the header of the whole source file that it holds, if it holds one."""
        content = self.sections.get(Section.SOURCE)
        return None if content is None else _source_header_in(content)

    @property
    def noise(self) -> NoiseRecord | None:
        """Return the file's bound in deviations of the noise, if its samples moved within one."""
        content = self.sections.get(Section.NOISE)
        return None if content is None else NoiseRecord.unpack(content)

    @property
    def rescalings(self) -> tuple[Rescaling, ...]:
        """Return how its source's headers scale the first volumes. They scale no later one."""
        return unpack_rescalings(self.sections.get(Section.RESCALING, b""))

    @property
    def holds_coefficients(self) -> bool:
        """Return whether it holds a JPEG whose coefficients the `jpeg` codec wrote."""
        source = self.source
        return source is not None and source.packing == Packing.JPEG

    @property
    def form(self) -> Form | None:
        """Return the shape and type of the array that it came from, if it records them."""
        content = self.sections.get(Section.FORM)
        return None if content is None else _form_in(content)

    @property
    def reference(self) -> bytes | None:
        """Return the id of the file that it was coded against, if there is one."""
        content = self.sections.get(Section.REFERENCE)
        if content is not None and len(content) != FILE_ID_BYTES:
            raise damaged("its reference's id has the wrong length")
        return content

    def check_tiles(self) -> None:
        """Raise `FormatError` if any tile fails its checksum. The file's own covers no tile."""
        if self.tiles:
            numbers = range(len(self.tiles.lengths))
            are_intact = [self.tiles.intact(number) is not None for number in numbers]
        else:
            tiled_parts = [part for part in self.parts() if part.lossy_tiles]
            are_intact = [
                not tile.is_cut for part in tiled_parts for tile in part.with_one_payload_each()
            ]
        faulty = [number for number, is_intact in enumerate(are_intact, 1) if not is_intact]
        if faulty:
            raise FormatError(
                f"of its {len(are_intact):,} tiles, these are cut or damaged: {listing(faulty)}; "
                "get another copy, or decompress --partial gives the rest"
            )

    def with_one_payload_each(self) -> list["Container"]:
        """Return a container for each of its lossy tiles, or just itself if it has none."""
        if not self.lossy_tiles:
            return [self]
        return [self.lossy_tile(number) for number in range(self.lossy_tiles.tiling.total)]

    def lossy_tile(self, number: int) -> "Container":
        """Return a lossy tile as a picture of its own, which `is_cut` if it lacks a layer."""
        tiles = self.lossy_tiles
        assert tiles
        payload = tiles.payload(number)
        rows, columns = tiles.tiling.boxes[number]
        return Container(
            height=rows.stop - rows.start,
            width=columns.stop - columns.start,
            colour=self.colour,
            payload=payload,
            is_cut=len(payload) < tiles.size_of(number),
        )

    @property
    def has_tiles(self) -> bool:
        """Return whether any of its parts is in tiles, exact or lossy."""
        return bool(self.tiles) or any(part.lossy_tiles for part in self.parts())

    @property
    def has_alpha(self) -> bool:
        """Return whether this part has alpha, in a section or in its payload."""
        return Section.ALPHA in self.sections or bool(self.exact and self.exact.with_alpha)

    @property
    def pixels(self) -> int:
        """Return the number of pixels in all its bands and pages."""
        source = self.source
        if source and source.pixels:
            return source.pixels
        return sum(part.width * part.height for part in self.parts())

    def bpp_of(self, file_bytes: int) -> float | None:
        """Return the bits per pixel of its file, or `None` if it holds a source with no pixels."""
        source = self.source
        form = self.form
        # A source that is no picture and whose size is unknown is given as 1x1.
        is_sizeless = source is not None and not source.is_drawable and self.pixels == 1
        is_empty_array = form is not None and not form.pixels
        return None if is_sizeless or is_empty_array else 8 * file_bytes / self.pixels

    @property
    def size(self) -> tuple[int, int]:
        """Return this part's (height, width)."""
        return self.height, self.width

    @property
    def has_colour(self) -> bool:
        """Return whether this part's payload has three channels, and not one."""
        return self.colour == Colour.RGB


def with_parts(containers: list[Container], bands: list[int]) -> Container:
    """Return the container that has these parts. This undoes `Container.parts`.

    `bands` has the number of each page's further bands.
    """
    remaining = iter(containers)
    pages = []
    for band_count in bands:
        colours = next(remaining)
        pages.append(replace(colours, bands=tuple(next(remaining) for _ in range(band_count))))
    return replace(pages[0], pages=tuple(pages[1:]))
