"""A compressed file whose checksum holds and whose prior is found, and how it is to be drawn."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bayesinr.blobs import Blob
from bayesinr.codecs import CODECS
from bayesinr.codecs.loading import as_prior, exact_coding
from bayesinr.errors import FormatError, damaged
from bayesinr.format.container import Container, head_of, made_whole, unpack, unpack_start
from bayesinr.format.fields import Cursor
from bayesinr.format.tiles import Tiles
from bayesinr.losses import Loss, LossKind
from bayesinr.pipeline.bounded import pages_of, runs_of
from bayesinr.pipeline.untiling import TileReader
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, find_prior, priors_named_by
from bayesinr.settings import MAX_PIXELS, Progress, Rectangle, Size, no_progress
from bayesinr.sources.layout import Layout
from bayesinr.sources.opening import layout_of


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

    @property
    def is_all(self) -> bool:
        return self.region is None and self.page is None

    def fingerprint(self) -> bytes:
        return repr(self[: self._fields.index("max_pixels")]).encode()


@dataclass(frozen=True, eq=False)
class Opened:
    container: Container
    prior: Prior | PriorFile
    how: Drawing
    cut: Loss | None = None  # If it is only the start of a file.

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
        return TileReader(tiles, shapes, exact_coding(self.prior), self.how.partial)

    @property
    def losses(self) -> list[Loss]:
        """Of what was cut or damaged, among all that has been read."""
        return [self.cut] if self.cut else self.reader.losses if self.container.tiles else []


def open_file(
    data: Blob, named: Prior | PriorFile | None, beside: Path | None, how: Drawing
) -> Opened:
    """`named` and `beside` are where to look for the prior."""
    head = head_of(data)
    if how.partial:
        suspects = priors_named_by(head, beside, named)
        if not (whole := made_whole(head, [x.hash for x in suspects])):
            return _open_start(head.rstrip(b"\0"), as_prior(suspects[0]), how)
        data, head = whole if len(head) == len(data) else data, whole
    prior = find_prior(head, beside, named)
    return Opened(unpack(data, how.max_pixels), prior, how)


def _open_start(data: bytes, prior: Prior, how: Drawing) -> Opened:
    container, arrived = unpack_start(data, how.max_pixels)
    is_exact = bool(container.exact or container.source)
    if is_exact or not CODECS[prior.kind].draws_start:
        kind = "a lossless or bounded file of one tile" if is_exact else f"a {prior.kind} file"
        raise FormatError(f"it is cut or damaged, and only the whole of {kind} can be drawn")
    note = f"drawn from the {len(data):,} bytes that arrived{arrived}, which could not be checked"
    return Opened(container, prior, how, Loss(LossKind.SAMPLES, note))
