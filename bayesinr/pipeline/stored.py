"""A source file into a compressed one: its remainder, and its samples by the `exact` codec."""

import math
from contextlib import suppress
from dataclasses import replace

from bayesinr.bitstream.container import Colour, Container, Section
from bayesinr.bitstream.fields import framed
from bayesinr.bitstream.form import pack_form
from bayesinr.bitstream.writer import pack
from bayesinr.errors import BayesinrError, TargetError
from bayesinr.image.metrics import NO_ERRORS, Errors, Tally
from bayesinr.io.layout import Samples, Split, Volume, blocks_of, shape_of
from bayesinr.io.opening import layout_of
from bayesinr.io.source import SourceFile
from bayesinr.io.whole import Whole
from bayesinr.limits import MAX_SIDE
from bayesinr.pipeline.assembling import exact_file
from bayesinr.pipeline.request import Encoded, Request
from bayesinr.pipeline.tiling import pack_volumes
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Target

_TRUSTED_PIXELS = 2**50
_UNMOVED = (
    "the bound is not used: samples that are packed in this way are kept whole, as they are; "
    "save them as a plain TIFF for a smaller file"
)


def errors_between(originals: list[Samples], volumes: list[Volume]) -> Errors:
    tally = Tally()
    for number, (own, other) in enumerate(zip(originals, volumes, strict=True)):
        shape = shape_of(other)
        for block in blocks_of(shape, max(2**20 * shape.size[0] // max(shape.nbytes, 1), 1)):
            ours, theirs = (x[block].astype(shape.dtype, copy=False) for x in (own.values, other))
            tally.add((number, block[0].start), ours, theirs, own.exact, own.keys)
    return tally.errors()


def _container(source: SourceFile, split: Split, bound: float) -> Container:
    header = source.header._replace(packing=split.layout.packing, max_error=bound)
    width, height = source.size if 0 < min(source.size) <= max(source.size) <= MAX_SIDE else (1, 1)
    form = {Section.FORM: pack_form(split.form)} if split.form else {}
    return Container(
        width=width,
        height=height,
        colour=Colour.GREY if source.is_grey else Colour.RGB,
        sections={Section.SOURCE: header.pack()} | form,
        payload=framed(split.layout.pack()),
    )


def _comes_back(source: SourceFile) -> bool:
    """Whether its layout, as a decoder reads it, joins its samples to the same file again.

    A large file is not joined, since that would take as much disk again.
    """
    split = source.split
    with suppress(BayesinrError, ValueError, RuntimeError):
        layout = layout_of(_container(source, split, 0), split.layout.pack(), _TRUSTED_PIXELS)
        if source.data is None:
            return layout == split.layout
        written = layout.read(layout.join([x.values for x in split.samples], compact=False))
        return layout.describes(source.data) and not errors_between(split.samples, written).largest
    return False


def encode_file(
    source: SourceFile, request: Request, target: Target, machine: Machine, progress: Progress
) -> Encoded:
    """The smaller of the file taken apart and the file whole."""
    split, made = source.split, list[tuple[Container, Errors, bool]]()
    has_labels = False
    if not split.samples:
        made.append((_container(source, split, 0), NO_ERRORS, False))
    elif _comes_back(source):
        bound = request.bound_of(target)
        tiles, errors, uses_prior, has_labels = pack_volumes(
            split.samples, bound, request.sample_encoder, machine, progress
        )
        apart = _container(source, split, bound.error if errors.largest else 0)
        if len(tiles.lengths) == len(tiles.shapes) == 1:  # The file's own checksum serves.
            apart = replace(apart, payload=apart.payload + bytes(tiles.data))
        else:
            apart = replace(apart, tiles=tiles)
        made.append((apart, errors, uses_prior))
    size = _size_of(made[0][0]) if made else math.inf
    # Deflate takes a while, and wins only on a small file or on one that is hard to predict.
    if split.samples and source.data is not None and len(source.data) < max(2 * size, 2**16):
        whole = Split(Whole.of(source.data, _TRUSTED_PIXELS), [], split.form)
        made.insert(0, (_container(source, whole, 0), NO_ERRORS, False))
    if not made:
        raise TargetError("the file fails its check against the source; please report this")
    container, errors, uses_prior = min(made, key=lambda x: _size_of(x[0]))
    return Encoded(
        data=exact_file(container, request.prior if uses_prior else None),
        target=target,
        size=source.size[::-1],
        pixels=container.pixels,
        psnr=errors.psnr,
        errors=errors,
        is_lossless=not errors.largest,
        uses_prior=uses_prior and request.is_exact,
        has_labels=has_labels,
        notes=(_UNMOVED,) * bool(target.max_error and source.is_measurement and not split.samples),
    )


def _size_of(container: Container) -> int:
    return len(pack(container, b"")) + (len(container.tiles.data) if container.tiles else 0)
