"""A compressed file whose checksum holds and whose prior is found, and how it is to be drawn."""

import hashlib
import zlib
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.envelope import file_id, head_of, made_whole
from bayesinr.bitstream.fields import Cursor
from bayesinr.bitstream.reader import unpack, unpack_start
from bayesinr.bitstream.tiles import Tiles
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.decoders import inter_decoder, lossy_decoder, sample_decoder
from bayesinr.codecs.registry.kinds import EXACT_KIND
from bayesinr.errors import FormatError, PriorError, damaged, naming
from bayesinr.io.layout import Layout
from bayesinr.io.opening import layout_of
from bayesinr.limits import MAX_KEY_INTERVAL, MAX_PIXELS
from bayesinr.losses import Loss, LossKind
from bayesinr.pipeline.references import Found, References
from bayesinr.pipeline.untiling import TileReader
from bayesinr.pipeline.volumes import pages_of, runs_of
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, find_prior, priors_named_by
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.blobs import Blob
from bayesinr.settings import Rectangle, Size


class Drawing(NamedTuple):
    """How to draw a file."""

    size: Size | None = None
    partial: bool = False
    texture: bool = False
    region: Rectangle | None = None
    page: int | None = None  # From 1.
    max_pixels: int = MAX_PIXELS
    spool_folder: Path | None = None  # For what is too large to hold.
    progress: Progress = no_progress
    as_stored: bool = False  # For a TIFF, whose tags can say how a measurement's values are shown.
    references: References | None = None  # Those that were named, and any that a batch shares.

    @property
    def is_all(self) -> bool:
        return self.region is None and self.page is None

    @property
    def is_derived(self) -> bool:
        """Whether a region, a page or a size was asked for."""
        return not self.is_all or self.size is not None


@dataclass(frozen=True, eq=False)
class Opened:
    container: Container
    prior: Prior | PriorFile
    how: Drawing
    head: bytes  # The file, but for any tiles.
    beside: Path | None
    named_prior: Prior | PriorFile | None
    cut: Loss | None = None  # If it is only the start of a file.
    # If it is opened as another's reference: its name in errors, and any path.
    name: str | None = None
    path: Path | None = None
    _damage: dict[Loss, None] = field(default_factory=dict)

    @cached_property
    def id(self) -> bytes:
        return file_id(self.head)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.head).digest()

    @property
    def prior_file(self) -> PriorFile:
        return self.prior if isinstance(self.prior, PriorFile) else self.prior.file

    @cached_property
    def pages(self) -> list[list[Container]]:
        return pages_of(self.container)

    @cached_property
    def references(self) -> References:
        return self.how.references or References()

    @cached_property
    def reference(self) -> "Opened | None":
        """The file that it was coded against."""
        if not (wanted := self.container.reference):
            return None
        how = Drawing(max_pixels=self.how.max_pixels, references=self.references)
        return open_reference(self.references.find(wanted, self.beside), self.named_prior, how)

    def chain(self) -> list["Opened"]:
        """Itself, its reference, and so on to a key picture."""
        files = [self]
        while len(files) <= MAX_KEY_INTERVAL:
            with files[-1].named():
                if not (reference := files[-1].reference):
                    return files
            files.append(reference)
        raise damaged(f"it rests on more than {MAX_KEY_INTERVAL:,} other files")

    def named(self) -> AbstractContextManager[None]:
        return naming(self.name) if self.name else nullcontext()

    def note_damage(self, text: str) -> None:
        self._damage[Loss(LossKind.SAMPLES, text)] = None

    @cached_property
    def layout(self) -> Layout:
        """Of a file that holds its source."""
        return layout_of(
            self.container, Cursor(self.container.payload).framed(), self.how.max_pixels
        )

    @cached_property
    def reader(self) -> TileReader:
        """Of a file that holds its source, or has tiles."""
        container, tiles, tile = self.container, self.container.tiles, b""
        if container.source:
            (cursor := Cursor(container.payload)).framed()
            shapes, tile = self.layout.shapes, cursor.rest()
        else:
            shapes = [shape for shape, _ in runs_of(pages_of(container))]
        if tile and tiles:
            raise damaged("it has bytes left over")
        if not tiles:  # Its payload ends with its only tile, if it has one.
            lengths = [len(tile)] * bool(tile)
            sizes = [x.size for x in shapes if x.nbytes]
            tiles = Tiles(sizes, lengths, [zlib.crc32(tile)] * bool(tile), tile)
        return TileReader(tiles, shapes, sample_decoder(self.prior), self.how.partial)

    @property
    def losses(self) -> list[Loss]:
        """Of what was cut or damaged, among all that has been read."""
        if self.cut:
            return [self.cut]
        return self.reader.losses if self.container.tiles else [*self._damage]


def open_file(
    data: Blob, named: Prior | PriorFile | None, beside: Path | None, how: Drawing
) -> Opened:
    """`named` and `beside` are where to look for the prior, and `beside` for any reference."""
    head = head_of(data)
    if how.partial:
        suspects = priors_named_by(head, beside, named)
        if not (whole := made_whole(head, [x.hash for x in suspects])):
            return _open_start(head.rstrip(b"\0"), as_prior(suspects[0]), beside, how)
        data, head = whole if len(head) == len(data) else data, whole
    scope = how.references.scope if how.references else None
    prior = find_prior(head, beside, named, scope)
    container = unpack(data, how.max_pixels)
    for tiles in filter(None, (part.lossy_tiles for part in container.parts())):
        if not inter_decoder(as_prior(prior)):
            raise damaged("it has tiles that its prior cannot draw")
        if len(tiles.index.data) > tiles.index.starts[-1] and not how.partial:
            raise damaged("it has bytes left over")
    return Opened(container, prior, how, head, beside, named)


def open_with_any_prior(
    data: Blob, named: Prior | PriorFile | None, beside: Path | None, how: Drawing
) -> Opened:
    """Among the files of several priors, where a `named` one is only tried first."""
    with suppress(PriorError):
        if named:
            return open_file(data, named, beside, how)
    return open_file(data, None, beside, how)


def reference_to_code_against(
    found: Found, references: References, prior: Prior | None, max_pixels: int
) -> Opened:
    references.add(found)
    return open_reference(found, prior, Drawing(max_pixels=max_pixels, references=references))


def open_reference(found: Found, named: Prior | PriorFile | None, how: Drawing) -> Opened:
    name, beside = (
        f"the reference {found.path or file_id(found.data).hex()}",
        found.path and found.path.parent,
    )
    with naming(name):
        opened = open_with_any_prior(found.data, named, beside, how)
    return replace(opened, name=name, path=found.path, named_prior=named)


def _open_start(data: bytes, prior: Prior, beside: Path | None, how: Drawing) -> Opened:
    container, percent = unpack_start(data, how.max_pixels)
    if container.exact or container.source or prior.kind == EXACT_KIND:
        raise FormatError(
            "it is cut or damaged, and only the whole of a lossless or bounded file of one tile "
            "can be drawn"
        )
    lossy_decoder(prior).check_decodes_prefix()
    note = f"drawn from the {len(data):,} bytes that arrived, which could not be checked"
    if percent is not None:
        note += (
            f"; they hold {percent}% of its colours, which any alpha and metadata follow, "
            "and any further bands and pages are left out"
        )
    return Opened(container, prior, how, data, beside, prior, Loss(LossKind.SAMPLES, note))
