"""Grouping the arrays of an instrument's file into the volumes that are coded.

Arrays that are alike in shape, type, meaning and name make one *stack*, which is one volume of
samples. The *main* stack comes first: it is the largest that holds measurements, and it is the
file's picture. The slices of the others are further pages.
"""

import re
from typing import NamedTuple

import numpy as np

from bayesinr.image.form import CHANNEL, SLICE, Form
from bayesinr.io.formats.instruments.inventory import Inventory, OpaqueArray, StoredArray
from bayesinr.io.raster.chunks import ABSENT, Chunking
from bayesinr.io.raster.geometry import FLIPPED_FORMAT_OF_KIND, FORMAT_OF_KIND, Raster
from bayesinr.io.raster.layout import MOST_RASTERS, MOST_UNLISTED
from bayesinr.io.raster.segments import Span
from bayesinr.runtime.blobs import HELD_BYTES, Blob

_LEAST_FURTHER_BYTES = 2**10  # A smaller stack beside the main one costs less as plain bytes.
_MOST_ROW_BYTES = HELD_BYTES // 4  # A row is the least that is read at once.
_UNKNOWN_AXIS = "Q"
_USUAL_MAIN_NAME = re.compile(r"(.*/)?(sci|primary|data|images?|raw|counts|flux)", re.IGNORECASE)


class Stack(NamedTuple):
    """Arrays that are alike, and so share a volume."""

    arrays: list[StoredArray]
    chunking: Chunking | None = None  # Where its samples lie, if they are scattered in chunks.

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
    def has_usual_name(self) -> bool:
        """Return whether it is named as a file's picture usually is."""
        return bool(_USUAL_MAIN_NAME.fullmatch(self.first.name))

    @property
    def sample_count(self) -> int:
        """Return the number of its samples."""
        return len(self.arrays) * self.first.sample_count

    @property
    def nbytes(self) -> int:
        """Return the bytes that its samples take."""
        return len(self.arrays) * self.first.nbytes

    @property
    def segment_count(self) -> int:
        """Return how many *segments* its rasters have, which are runs of whole rows in the file.

        Here a segment is one slice, or one channel of a slice where those are stored apart.
        """
        slices, _, _, channels = self.form.volume
        return slices * channels if self.first.is_planar else slices

    @property
    def spans(self) -> list[Span]:
        """Return the start and the end of each run of its samples in the file."""
        if self.chunking:
            return self.chunking.spans
        return [(array.start, array.start + array.nbytes) for array in self.arrays]

    def rasters(self, volume: int) -> list[Raster]:
        """Return the rasters that make it the volume of this number.

        A stack in chunks has one raster, which only gives the volume's shape and type. Its chunking
        says where the samples lie, and the raster's start serves only to tell it from the others.
        """
        if self.chunking:
            first_start, _ = self.spans[0]
            return [_raster_of(self.first._replace(form=self.form, start=first_start), volume)]
        return [_raster_of(array, volume) for array in self.arrays]


def stacks_of(file: Blob, inventory: Inventory) -> tuple[list[Stack], list[OpaqueArray]]:
    """Return the stacks to code, with the main one first, and all the arrays that stay bytes."""
    stacks = list[Stack]()
    opaque_arrays = list(inventory.opaque_arrays)
    # A decoder refuses a layout with more of these. Half is left for the rasters of opaque bytes.
    segments_left = MOST_UNLISTED // 2
    rasters_left = MOST_RASTERS // 2
    for candidate in sorted(_like_arrays(inventory), key=_rank):
        _, _, width, channels = candidate.form.volume
        row_bytes = width * channels * np.dtype(candidate.form.dtype).itemsize
        raster_count = 1 if candidate.first.chunks else len(candidate.arrays)
        is_worth_coding = not stacks or candidate.nbytes >= _LEAST_FURTHER_BYTES
        has_room = candidate.segment_count <= segments_left and raster_count <= rasters_left
        stack = None
        if is_worth_coding and has_room and row_bytes <= _MOST_ROW_BYTES:
            stack = _with_chunking(candidate, file)
        if stack:
            stacks.append(stack)
            segments_left -= stack.segment_count
            rasters_left -= raster_count
        elif is_worth_coding:
            opaque_arrays.append(OpaqueArray(candidate.first.name, candidate.sample_count))
    return stacks, opaque_arrays


def _like_arrays(inventory: Inventory) -> list[Stack]:
    """Return the arrays in stacks, in the order of the inventory."""
    arrays_by_kind = dict[object, list[StoredArray]]()
    for number, array in enumerate(inventory.arrays):
        storage = (array.chunks.shape, array.chunks.fill) if array.chunks else array.is_planar
        kind: object = (array.form, array.meaning, array.name_pattern, storage)
        # Under a bound, only a whole volume's least and greatest samples are sure to stay. So an
        # array whose header states its own two gets a volume to itself.
        if array.meaning.states_extremes:
            kind = number
        arrays_by_kind.setdefault(kind, []).append(array)
    return [Stack(arrays) for arrays in arrays_by_kind.values()]


def _rank(stack: Stack) -> tuple[bool, int, bool]:
    """Return the key that sorts measurements before all else, and larger stacks before smaller.

    Among stacks of one size, one with a picture's usual name comes first.
    """
    return not stack.first.meaning.is_measured, -stack.sample_count, not stack.has_usual_name


def _with_chunking(stack: Stack, file: Blob) -> Stack | None:
    """Return a stack with any chunking, or `None` if its samples would not give its chunks back."""
    form = stack.first.form
    chunks = stack.first.chunks
    if not chunks:
        return stack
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
        return stack._replace(chunking=chunking)
    # A writer that is told to fill nothing leaves zeros in the padding. Zeros can stand for the
    # fill value only if no chunk is absent, since an absent one is read as that value.
    with_zeros = chunking._replace(fill=bytes(len(chunks.fill)))
    if ABSENT not in chunking.starts and with_zeros.is_padded_with_fill(file):
        return stack._replace(chunking=with_zeros)
    return None


def _raster_of(array: StoredArray, volume: int) -> Raster:
    """Return the raster of an array whose samples follow each other from its start."""
    slices, height, width, channels = array.form.volume
    dtype = np.dtype(array.form.dtype)
    planes = channels if array.is_planar else 1
    format_of_kind = FLIPPED_FORMAT_OF_KIND if array.is_top_bit_flipped else FORMAT_OF_KIND
    raster = Raster.of_run(array.start, width, height, channels // planes, 8 * dtype.itemsize)
    return raster._replace(
        planes=planes,
        slices=slices,
        is_big_endian=array.form.dtype.startswith(">"),
        sample_format=format_of_kind[dtype.kind],
        volume=volume,
    )
