"""Opening a compressed file: checking it, finding its prior, and unpacking its container.

A file's *head* is all of it but any tiles, which have checksums of their own and are read later.
A *part* is one band of one page. A *reference* is another compressed file that this one was coded
against, and a *key picture* has none. `beside` is always the folder of the compressed file, where
its prior and its reference are looked for.
"""

import hashlib
import zlib
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.envelope import file_id, head_of, made_whole
from bayesinr.bitstream.fields import Cursor
from bayesinr.bitstream.reader import unpack, unpack_start
from bayesinr.bitstream.tiles import Tiles
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.decoders import inter_decoder, lossy_decoder, sample_decoder
from bayesinr.codecs.registry.kinds import EXACT_KIND, JPEG_KIND, kind_of
from bayesinr.decode.frames import Frames
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.references import ReferenceFile, References
from bayesinr.decode.tiles import TileReader
from bayesinr.decode.volumes import pages_of, volumes_of
from bayesinr.errors import BayesinrError, FormatError, PriorError, damaged, naming
from bayesinr.io.layout import Layout, Shape
from bayesinr.io.opening import layout_of
from bayesinr.limits import MAX_KEY_INTERVAL
from bayesinr.losses import Loss, LossKind
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, find_prior, priors_named_by
from bayesinr.runtime.blobs import Blob


@dataclass(frozen=True, eq=False, kw_only=True)
class CompressedFile:
    """A compressed file whose checksum holds and whose prior has been found."""

    container: Container
    prior: Prior | PriorFile  # Its tensors are loaded only when a codec needs them.
    options: DecodeOptions
    head: bytes
    beside: Path | None
    named_prior: Prior | PriorFile | None  # The user's choice, which its reference tries too.
    cut: Loss | None = None  # What is missing, if only the start of the file arrived.
    name: str | None = None  # What errors call it, if it was opened as a reference.
    path: Path | None = None  # Where it was read, if it was opened as a reference.
    _damage: dict[Loss, None] = field(default_factory=dict)  # An ordered set.

    @cached_property
    def id(self) -> bytes:
        """Return the few bytes by which another file names this one as its reference."""
        return file_id(self.head)

    @cached_property
    def digest(self) -> bytes:
        """Return a hash that, unlike the id, no other file has."""
        return hashlib.sha256(self.head).digest()

    @property
    def prior_file(self) -> PriorFile:
        """Return the file of its prior, without loading the tensors."""
        return self.prior if isinstance(self.prior, PriorFile) else self.prior.file

    @cached_property
    def pages(self) -> list[list[Container]]:
        """Return the containers of its parts, by page and then by band."""
        return pages_of(self.container)

    @property
    def holds_all_metadata(self) -> bool:
        """Return whether it is of a kind that keeps private metadata without being asked to."""
        return bool(self.container.source) or all(part.exact for part in self.container.parts())

    @cached_property
    def references(self) -> References:
        """Return the store in which its references are found."""
        return self.options.references or References()

    @cached_property
    def reference(self) -> "CompressedFile | None":
        """Return the file that it was coded against, if any, or raise an error if that is gone."""
        reference_id = self.container.reference
        if not reference_id:
            return None
        file = self.references.find(reference_id, self.beside)
        return _open_reference(file, self.references, self.named_prior, self.options.max_pixels)

    def chain(self) -> list["CompressedFile"]:
        """Return this file, its reference, and so on back to a key picture."""
        files = [self]
        while len(files) <= MAX_KEY_INTERVAL:
            with files[-1].named_in_errors():
                reference = files[-1].reference
            if not reference:
                return files
            files.append(reference)
        raise chain_too_long()

    def named_in_errors(self) -> AbstractContextManager[None]:
        """Return a context in which errors start with this file's name, if it is a reference."""
        return naming(self.name) if self.name else nullcontext()

    @cached_property
    def layout(self) -> Layout:
        """Return all of the source file but its samples. The file must hold its source."""
        return self.layout_on(thread_count=1)

    def layout_on(self, thread_count: int) -> Layout:
        """Return the layout, which will decode any JPEG's coefficients on this many threads."""
        frames = Frames(self.prior, thread_count)
        return layout_of(self.container, self.packed_layout, self.options.max_pixels, frames.decode)

    @property
    def packed_layout(self) -> bytes:
        """Return the layout's bytes. The file must hold its source."""
        return Cursor(self.container.payload).framed()

    @cached_property
    def reader(self) -> TileReader:
        """Return the reader of its exact samples. The file must hold its source, or have tiles."""
        container = self.container
        if container.source:
            payload = Cursor(container.payload)
            payload.framed()  # This passes over the layout.
            shapes = self.layout.shapes
            only_tile = payload.rest()
        else:
            shapes = [volume.shape for volume in volumes_of(self.pages)]
            only_tile = b""
        if only_tile and container.tiles:
            raise damaged("it has bytes left over")
        tiles = container.tiles or _index_of_only_tile(only_tile, shapes)
        return TileReader(tiles, shapes, sample_decoder(self.prior), self.options.partial)

    def note_damage(self, text: str) -> None:
        """Add to `losses` that some lossy tiles were decoded although they are damaged."""
        self._damage[Loss(LossKind.SAMPLES, text)] = None

    @property
    def losses(self) -> list[Loss]:
        """Return what was cut or damaged, among all that has been decoded so far."""
        if self.cut:
            return [self.cut]
        return self.reader.losses if self.container.tiles else list(self._damage)


def open_file(
    data: Blob, named_prior: Prior | PriorFile | None, beside: Path | None, options: DecodeOptions
) -> CompressedFile:
    """Check a compressed file, find its prior, and return it ready to be decoded."""
    head = head_of(data)
    if options.partial:
        possible_priors = priors_named_by(head, beside, named_prior)
        whole_head = made_whole(head, [prior.hash for prior in possible_priors])
        if not whole_head:
            return _open_start(head.rstrip(b"\0"), as_prior(possible_priors[0]), beside, options)
        if len(head) == len(data):  # No tiles follow.
            data = whole_head
        head = whole_head
    scope = options.references.scope if options.references else None
    try:
        prior = find_prior(head, beside, named_prior, scope)
    except FormatError as error:
        if options.partial or not _opens_in_part(data, named_prior, beside, options):
            raise
        raise FormatError(f"{error}, or draw what it holds with decompress --partial") from error
    container = unpack(data, options.max_pixels)
    _check_lossy_tiles(container, prior, options)
    _check_coefficients(container, prior)
    return CompressedFile(
        container=container,
        prior=prior,
        options=options,
        head=head,
        beside=beside,
        named_prior=named_prior,
    )


def open_with_any_prior(
    data: Blob, named_prior: Prior | PriorFile | None, beside: Path | None, options: DecodeOptions
) -> CompressedFile:
    """Open one of many files that may differ in their priors. The named one is only tried first."""
    if named_prior:
        with suppress(PriorError):
            return open_file(data, named_prior, beside, options)
    return open_file(data, None, beside, options)


def reference_to_code_against(
    file: ReferenceFile, references: References, named_prior: Prior | None, max_pixels: int
) -> CompressedFile:
    """Open a file as the reference of a new one, and add it to `references` for that to find."""
    references.add(file)
    return _open_reference(file, references, named_prior, max_pixels)


def chain_too_long() -> FormatError:
    """Return the error for a chain of references that no encoder writes, such as a circle."""
    return damaged(f"it rests on more than {MAX_KEY_INTERVAL:,} other files")


def _open_reference(
    file: ReferenceFile,
    references: References,
    named_prior: Prior | PriorFile | None,
    max_pixels: int,
) -> CompressedFile:
    """Open a reference so that its errors say which file they are about."""
    name = f"the reference {file.path or file_id(file.data).hex()}"
    beside = file.path.parent if file.path else None
    options = DecodeOptions(max_pixels=max_pixels, references=references)
    with naming(name):
        reference = open_with_any_prior(file.data, named_prior, beside, options)
    return replace(reference, name=name, path=file.path, named_prior=named_prior)


def _opens_in_part(
    data: Blob, named_prior: Prior | PriorFile | None, beside: Path | None, options: DecodeOptions
) -> bool:
    """Return whether a file whose checksum is wrong would open with the option `partial`."""
    with suppress(BayesinrError):
        open_file(data, named_prior, beside, options._replace(partial=True))
        return True
    return False


def _open_start(
    data: bytes, prior: Prior, beside: Path | None, options: DecodeOptions
) -> CompressedFile:
    """Open a file that was cut short, if its codec can decode the start of a payload."""
    container, percent = unpack_start(data, options.max_pixels)
    if container.holds_coefficients:
        raise FormatError(
            "it is cut or damaged, and no part of a lossless JPEG can be restored without the "
            "rest; get another copy"
        )
    if container.exact or container.source or prior.kind in (EXACT_KIND, JPEG_KIND):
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
    return CompressedFile(
        container=container,
        prior=prior,
        options=options,
        head=data,
        beside=beside,
        named_prior=prior,
        cut=Loss(LossKind.SAMPLES, note),
    )


def _check_lossy_tiles(
    container: Container, prior: Prior | PriorFile, options: DecodeOptions
) -> None:
    """Raise an error if the file has lossy tiles that its codec or its length rules out."""
    for part in container.parts():
        if not part.lossy_tiles:
            continue
        if not inter_decoder(as_prior(prior)):
            raise damaged("it has tiles that its prior cannot draw")
        index = part.lossy_tiles.index
        if len(index.data) > index.starts[-1] and not options.partial:
            raise damaged("it has bytes left over")


def _check_coefficients(container: Container, prior: Prior | PriorFile) -> None:
    """Raise `FormatError` unless a file holds coefficients exactly if its prior is for those."""
    kind = kind_of(prior) if isinstance(prior, PriorFile) else prior.kind
    if container.holds_coefficients != (kind == JPEG_KIND):
        raise damaged("its payload is not of its prior's kind")


def _index_of_only_tile(tile: bytes, shapes: list[Shape]) -> Tiles:
    """Return an index for a file that stores none, because its payload has one tile or no tile."""
    tile_shapes = [shape.size for shape in shapes if shape.nbytes]
    if not tile:
        return Tiles(tile_shapes, [], [], b"")
    return Tiles(tile_shapes, [len(tile)], [zlib.crc32(tile)], tile)
