"""The description of a file format: how it is recognised, and what can be done with its files.

Only the name is required. A format that cannot be read, written, split or scrubbed leaves that
field out. The package's docstring says what those words mean.
"""

import re
from collections.abc import Callable
from enum import Flag, auto
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

from PIL import Image

from bayesinr.bitstream.source import Packing
from bayesinr.image.form import Form
from bayesinr.image.picture import Home, Picture
from bayesinr.io.failures import Undrawn
from bayesinr.io.layout import Layout, Split
from bayesinr.io.limits import Limits
from bayesinr.io.page import DecodedPage, Miniature
from bayesinr.io.part import HeldSamples, MaskPlaces, Part
from bayesinr.io.source import Keeping, SourceFile
from bayesinr.io.whole import Recompressor, Unpacker
from bayesinr.losses import Loss
from bayesinr.runtime.blobs import Blob
from bayesinr.settings import Size

SIGNATURE_BYTES = 1024  # A signature is looked for in this many of a file's first bytes.


class SplitLayout(Layout, Protocol):
    """The layout of a file that is split. Its class has a `packing`, and can unpack it."""

    packing: ClassVar[Packing]

    @classmethod
    def unpack(cls, content: bytes, form: Form | None, max_pixels: int) -> Self:
        """Return the layout that `pack` gave `content` for. `form` is that of its `Split`."""


ItsLayout = TypeVar("ItsLayout", bound=SplitLayout)


class Feature(Flag):
    """What a picture may have besides 8-bit colours, and a format may have no room for."""

    NONE = 0
    ALPHA = auto()
    MASK = auto()  # Of valid pixels.
    DEPTH = auto()  # 16-bit samples.
    PARTS = auto()  # Further bands and pages, and signed, 32-bit or floating-point samples.
    PROFILE = auto()
    GAMMA = auto()  # And primaries.
    CODE_POINTS = auto()
    RESOLUTION = auto()
    EXIF = auto()
    XMP = auto()
    TEXT = auto()
    IPTC = auto()


class Written(NamedTuple):
    """A file that a writer made, and what it lacks beyond the features that its format lacks."""

    data: bytes
    losses: tuple[Loss, ...] = ()


class Writer(NamedTuple):
    """How a picture becomes a file of a format."""

    write: Callable[[Picture], Written]  # The picture has only what the format has room for.
    holds: Feature
    is_lossy: bool = False
    # The features in `holds` that there is no room for in the case of this picture.
    no_room_for: Callable[[Picture], Feature] | None = None
    # Changes a picture in a way that only this format needs, and says what that loses.
    prepare: Callable[[Picture], tuple[Picture, list[Loss]]] | None = None
    home: Home | None = None  # It holds the tags that a picture carries from this format.
    foreign_tags: tuple[tuple[Home, int], ...] = ()  # Carried tags of other homes that it holds.
    offered_suffixes: tuple[str, ...] = ()  # Those that a message names, if not just the first.


class PillowReader(NamedTuple):
    """How a format that Pillow opens is read. Pillow knows it by the format's `name`."""

    # Takes the opened image and its file, to find what Pillow leaves out. By default nothing is.
    read_image: Callable[[Image.Image, bytes], DecodedPage] | None = None
    may_crash: bool = False  # Whether even its header is read by a library that may crash.
    register_plugin: Callable[[], None] | None = None  # Raises `ImportError` if it is absent.


class Splitter(NamedTuple, Generic[ItsLayout]):
    """How a file of a format is taken apart. Its layout joins it again."""

    layout: type[ItsLayout]
    # Takes the file and the pixel limit. If it gives `None` or fails, the file is kept whole.
    split: Callable[[Blob, int], Split | None]
    variants: tuple[type[ItsLayout], ...] = ()  # Subclasses of `layout` with packings of their own.
    # Opens a file without reading it as a picture, so that it may be larger than memory. It takes
    # the file, its extension, what is kept and the pixel limit. `None` has it read as usual.
    open_unread: Callable[[Blob, str, Keeping, int], SourceFile | None] | None = None
    # Reads a part of a held file from its tiles. `None` has the whole file joined and read.
    read_part: Callable[[ItsLayout, HeldSamples, Part], Picture | None] | None = None
    # For a file that is joined and read: the stored rows that may hold these rows of a picture of
    # this height. No others are decoded.
    rows_holding: Callable[[range, int], set[range]] | None = None
    # Finds a held file's masks of valid pixels. It also takes the pixel limit.
    find_masks: Callable[[ItsLayout, int], MaskPlaces] | None = None
    # Says what kind of file the C decoder takes it for if it cannot draw it, and else `None`. It
    # also takes the pixel limit. Without this, the C decoder draws only a plain array's form.
    why_not_in_c: Callable[[ItsLayout, int], str | None] | None = None


class Refusal(NamedTuple):
    """Why a file of a format has no picture, when no reader opens it. It can be kept whole."""

    cause: str
    is_measurement: bool = False
    is_for_missing_plugin: bool = False  # With the plugin installed, such a file is damaged.

    def error(self) -> Undrawn:
        """Return the error that gives this cause."""
        return Undrawn(self.cause, is_measurement=self.is_measurement)


class FileFormat(NamedTuple):
    """All that the rest of the package knows of a file format."""

    name: str  # For messages. It is Pillow's name, if Pillow has one.
    suffixes: tuple[str, ...] = ()  # In lower case, with their dots. The usual one is first.
    suffixes_are_synonyms: bool = False  # Otherwise each may stand for a variant of the format.
    signature: bytes | None = None  # A regular expression that matches the start of its files.
    # Takes the start of a file with the signature, where that alone does not tell the format.
    confirms_signature: Callable[[bytes], bool] | None = None
    # Takes a whole file that lacks the signature at its start, where the format allows it later.
    has_later_signature: Callable[[Blob], bool] | None = None
    piped_suffix: str = ""  # What a file that came with no name is restored with.
    is_known_by_suffix: bool = True  # It is false if files of other kinds have its extensions too.
    # If set, a folder's files are skipped for this reason, unless they would be kept as files.
    why_only_kept: str = ""
    is_always_kept: bool = False  # Then even a file that is named is refused for that reason.

    # Reads a file's pages. It must check the limits before it decodes any pixels.
    read: Callable[[bytes, Limits], list[DecodedPage]] | None = None
    # Does the same, but a measurement keeps its stored values, and tags say how to show them.
    read_as_stored: Callable[[bytes, Limits], list[DecodedPage]] | None = None
    # Checks and describes a file whose samples are not needed, in less time and memory than `read`
    # takes. `None` has it read as usual.
    read_miniature: Callable[[bytes, Limits], Miniature | None] | None = None
    # Reads a file at a smaller size, in less time than `read` takes. `None` has it read as usual.
    read_shrunk: Callable[[bytes, Limits, Size], Miniature | None] | None = None
    # Counts the pixels of all bands and pages from the headers alone, where Pillow cannot.
    count_pixels: Callable[[Blob], int] | None = None
    pillow: PillowReader | None = None
    refusal: Refusal | None = None

    writer: Writer | None = None
    splitter: Splitter[Any] | None = None
    recompressor: Recompressor | None = None
    retired_packings: tuple[tuple[Packing, Unpacker], ...] = ()  # Earlier releases wrote these.
    # Gives the file with its coded picture as it is, and with only this picture's metadata. It
    # builds a new file from the parts that it knows, so nothing that is unknown is carried over.
    scrub: Callable[[bytes, Picture], bytes] | None = None

    @property
    def is_read(self) -> bool:
        """Return whether there is a reader for its files."""
        return bool(self.read or self.pillow)

    def recognises(self, start: bytes, file: Blob) -> bool:
        """Return whether a file, which has these first bytes, is of this format."""
        if not has_signature(start, self.signature):
            return self.has_later_signature is not None and self.has_later_signature(file)
        return not self.confirms_signature or self.confirms_signature(start)


def has_signature(start: bytes, signature: bytes | None) -> bool:
    """Return whether a file's first bytes match a signature, if there is one."""
    return signature is not None and bool(re.match(signature, start, re.DOTALL))
