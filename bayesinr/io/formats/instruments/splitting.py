"""Taking an instrument's file apart, once a library has found its arrays.

Arrays that are alike make one *stack*, which is one volume of samples. The *main* stack comes
first: it is the largest that holds measurements, and it is the file's picture. The slices of the
others are further pages. A bound is in the unit of the main stack.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.source import Packing
from bayesinr.image.form import CHANNEL, SLICE, Form
from bayesinr.io.formats.instruments.bounds import exact_samples, guarded_samples
from bayesinr.io.formats.instruments.inventory import Inventory, StoredArray
from bayesinr.io.layout import Samples, Split, Volume
from bayesinr.io.raster.chunked import ChunkedLayout
from bayesinr.io.raster.chunks import Chunking
from bayesinr.io.raster.geometry import FORMAT_OF_KIND, Raster
from bayesinr.io.raster.layout import MOST_UNLISTED, RasterLayout
from bayesinr.io.raster.opaque import opaque_rasters
from bayesinr.io.raster.segments import Span, length_of, merged
from bayesinr.io.whole import Whole
from bayesinr.losses import listing
from bayesinr.runtime.blobs import HELD_BYTES, Blob

_LEAST_FURTHER_BYTES = 2**10  # A smaller stack beside the main one costs less as plain bytes.
_MOST_ROW_BYTES = HELD_BYTES // 4  # A row is the least that is read at once.
_UNKNOWN_AXIS = "Q"


class Parts(NamedTuple):
    """An instrument's file, taken apart."""

    split: Split
    forms: list[Form]  # Those of its stacks, or none if its picture stays as bytes.
    bound_notes: tuple[str, ...]  # What a user who sets a bound has to be told.


class _Stack(NamedTuple):
    """Arrays that are alike, and so share a volume."""

    arrays: list[StoredArray]
    chunking: Chunking | None = None

    @property
    def first(self) -> StoredArray:
        """Return the array that speaks for them all."""
        return self.arrays[0]

    @property
    def form(self) -> Form:
        """Return the form of its only array, or that of all its arrays along a further axis."""
        form = self.first.form
        if len(self.arrays) == 1:
            return form
        return form._replace(
            shape=(len(self.arrays), *form.shape),
            roles=SLICE + form.roles,
            axes=_UNKNOWN_AXIS + form.axes if form.axes else "",
        )

    @property
    def size(self) -> int:
        """Return the number of its samples."""
        return len(self.arrays) * self.first.size

    @property
    def nbytes(self) -> int:
        """Return the bytes that its samples take."""
        return len(self.arrays) * self.first.nbytes

    @property
    def spans(self) -> list[Span]:
        """Return where its samples lie in the file."""
        if self.chunking:
            return self.chunking.spans
        return [(array.start, array.start + array.nbytes) for array in self.arrays]

    def rasters(self, volume: int) -> list[Raster]:
        """Return the rasters that make it the volume of this number."""
        if self.chunking:
            first_start, _ = self.spans[0]
            return [_raster_of(self.form, first_start, volume, is_planar=False)]
        return [
            _raster_of(array.form, array.start, volume, is_planar=array.is_planar)
            for array in self.arrays
        ]


def take_apart(file: Blob, inventory: Inventory, max_pixels: int) -> Parts:
    """Return a file as its stacks and a layout. With no stack, a small file is kept whole.

    It raises `ValueError` if the arrays overlap, or do not lie within the file.
    """
    stacks, packed_size = _stacks_of(file, inventory)
    spans = [span for stack in stacks for span in stack.spans]
    holes = merged(spans)
    if length_of(holes) != length_of(spans):
        raise ValueError("its arrays overlap")
    if not all(0 < start < end <= len(file) for start, end in holes):
        raise ValueError("an array lies outside the file")

    rasters = [raster for volume, stack in enumerate(stacks) for raster in stack.rasters(volume)]
    rasters += opaque_rasters(len(file), holes, volume=len(stacks))
    if not rasters:
        whole = Split(Whole(Packing.STORED, bytes(file), max_pixels), [])
        return Parts(whole, [], _bound_notes(inventory, [], []))
    chunkings = {volume: stack.chunking for volume, stack in enumerate(stacks) if stack.chunking}
    if chunkings:
        layout: RasterLayout = ChunkedLayout.of_chunks(file, rasters, chunkings, max_pixels)
    else:
        layout = RasterLayout.of(file, rasters, max_pixels)
    if not layout.is_valid():
        raise ValueError("it has too many arrays")

    samples = _samples_of(layout.read(file), stacks, inventory)
    has_picture = bool(stacks) and stacks[0].size >= packed_size
    forms = [stack.form for stack in stacks] if has_picture else []
    split = Split(layout, samples, forms[0] if forms else None)
    return Parts(split, forms, _bound_notes(inventory, stacks, samples))


def _stacks_of(file: Blob, inventory: Inventory) -> tuple[list[_Stack], int]:
    """Return the stacks to code, main one first, and the most samples of any that stays bytes."""
    stacks = list[_Stack]()
    packed_size = inventory.packed_size
    segments_left = MOST_UNLISTED
    for stack in sorted(_like_arrays(inventory), key=_rank):
        slices, _, width, channels = stack.form.volume
        row_bytes = width * channels * np.dtype(stack.form.dtype).itemsize
        segment_count = slices * channels if stack.first.is_planar else slices
        if stacks and stack.nbytes < _LEAST_FURTHER_BYTES:
            continue
        fits = segment_count <= segments_left and row_bytes <= _MOST_ROW_BYTES
        chunking = _chunking_of(stack, file) if fits and stack.first.chunks else None
        if fits and (chunking or not stack.first.chunks):
            stacks.append(stack._replace(chunking=chunking))
            segments_left -= segment_count
        else:
            packed_size = max(packed_size, stack.size)
    return stacks, packed_size


def _like_arrays(inventory: Inventory) -> list[_Stack]:
    """Return the arrays in stacks, in the order of the inventory."""
    arrays_by_kind = dict[object, list[StoredArray]]()
    for number, array in enumerate(inventory.arrays):
        storage = (array.chunks.shape, array.chunks.fill) if array.chunks else array.is_planar
        # A bound keeps the extremes of a volume, so an array that states its own stays alone.
        kind = number if array.meaning.states_extremes else (array.form, array.meaning, storage)
        arrays_by_kind.setdefault(kind, []).append(array)
    return [_Stack(arrays) for arrays in arrays_by_kind.values()]


def _rank(stack: _Stack) -> tuple[bool, int]:
    """Return the key that sorts measurements before all else, and larger stacks before smaller."""
    return not stack.first.meaning.is_measured, -stack.size


def _chunking_of(stack: _Stack, file: Blob) -> Chunking | None:
    """Return how a stack lies in chunks, or `None` if its samples would not give them again."""
    form = stack.first.form
    chunks = stack.first.chunks
    assert chunks
    channel_axis = () if CHANNEL in form.roles else (1,)
    chunking = Chunking(
        shape=(len(stack.arrays), *form.shape, *channel_axis),
        chunk_shape=(1, *chunks.shape, *channel_axis),
        fill=chunks.fill,
        starts=[start for array in stack.arrays if array.chunks for start in array.chunks.starts],
    )
    if not chunking.is_valid(len(file)):
        return None
    if chunking.is_padded_with_fill(file):
        return chunking
    # A writer that is told to fill nothing leaves zeros in the padding.
    with_zeros = chunking._replace(fill=bytes(len(chunks.fill)))
    if all(chunking.starts) and with_zeros.is_padded_with_fill(file):
        return with_zeros
    return None


def _raster_of(form: Form, start: int, volume: int, *, is_planar: bool) -> Raster:
    """Return the raster of an array whose samples follow each other from the offset `start`."""
    slices, height, width, channels = form.volume
    dtype = np.dtype(form.dtype)
    planes = channels if is_planar else 1
    raster = Raster.of_run(start, width, height, channels // planes, 8 * dtype.itemsize)
    return raster._replace(
        planes=planes,
        slices=slices,
        is_big_endian=form.dtype.startswith(">"),
        sample_format=FORMAT_OF_KIND[dtype.kind],
        volume=volume,
    )


def _samples_of(volumes: list[Volume], stacks: list[_Stack], inventory: Inventory) -> list[Samples]:
    """Return each volume with what a bound must leave alone. One past the stacks is opaque."""
    all_samples = []
    for volume, stack in zip(volumes, stacks, strict=False):
        meaning = stack.first.meaning
        if inventory.why_lossless or meaning.unit != stacks[0].first.meaning.unit:
            samples = exact_samples(volume)
        else:
            samples = guarded_samples(volume, meaning)
        all_samples.append(samples._replace(period=stack.form.period))
    for volume in volumes[len(stacks) :]:
        all_samples.append(exact_samples(volume)._replace(is_opaque=True))
    return all_samples


def _bound_notes(
    inventory: Inventory, stacks: list[_Stack], samples: list[Samples]
) -> tuple[str, ...]:
    """Return where a bound does less to the file than its user may expect."""
    if inventory.why_lossless:
        return (f"the bound is not used, and it stays lossless: {inventory.why_lossless}",)
    if not stacks:
        return ("the bound is not used: it is kept as its bytes",)
    notes = []
    exact_names = []
    for stack, volume in zip(stacks, samples, strict=False):
        scale = stack.first.meaning.scale
        if volume.exact:
            exact_names += [ascii(array.name) for array in stack.arrays]
        elif not math.isclose(abs(scale), 1):
            notes.append(
                f"its header scales the samples by {scale:g}, and the bound holds both for the "
                "stored values and for the scaled ones"
            )
    if exact_names:
        notes.append(
            f"the bound leaves {listing(exact_names)} exact, as it does coordinates, labels, "
            "uncertainties, other units, and values whose blanks it could not keep apart"
        )
    if inventory.packed_size:
        notes.append("the bound is not used on samples that are compressed already")
    return tuple(dict.fromkeys(notes))
