"""A volume that a file stores in raw *chunks*, as HDF5 may: blocks of one shape, at any offsets.

A chunk has its samples in C order. One at the array's far edge is as large as the others, and its
*padding* holds the fill value. A chunk may also be absent, and then reads as that value.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.tiles import grid_of
from bayesinr.io.layout import Volume, blocks_of, ranges_in, shape_of
from bayesinr.io.raster.segments import Span
from bayesinr.runtime.blobs import HELD_BYTES, Blob, Spool

MOST_CHUNKS = 2**20
ABSENT = 0  # The offset of a chunk that was never written. A file's header lies there.
_SLICE_AXES = slice(None, -3)  # The last three axes are the rows, the columns and the channels.
_PLANE_AXES = slice(-3, None)
_LEAST_PLANE = 16  # A chunk with fewer samples of each slice would take too long to gather.
_MOST_PADDED = 8  # The chunks may take this many times the bytes of the samples.
_MOST_ABSENT = 64  # The samples may take this many times the bytes of the chunks.
_BLOCKS_HELD = 2  # Blocks are sized so that this many of them could be held.
_PIECE_BYTES = 2**18  # Several slices of a chunk are read together, up to this many bytes.


class _Piece(NamedTuple):
    """A run of one chunk's bytes, which has some of the samples of a block of the volume."""

    start: int  # Its offset in the file.
    shape: tuple[int, ...]  # (slices, rows, columns, channels), with any padding.
    in_piece: tuple[np.ndarray, slice, slice, slice]  # Where those samples lie in it.
    in_block: tuple[np.ndarray, slice, slice, slice]

    def read(self, file: Blob, dtype: np.dtype) -> np.ndarray:
        """Return all its samples, which may not be written to."""
        end = self.start + math.prod(self.shape) * dtype.itemsize
        return np.frombuffer(file[self.start : end], dtype).reshape(self.shape)


class Chunking(NamedTuple):
    """How a volume is cut into chunks, and where they lie."""

    shape: tuple[int, ...]  # One or more axes of slices, and then rows, columns and channels.
    chunk_shape: tuple[int, ...]
    fill: bytes  # One sample, as it is stored.
    starts: list[int]  # The offset of each chunk, in C order, or `ABSENT`.

    @property
    def grid(self) -> tuple[int, ...]:
        """Return how many chunks it has along each axis."""
        return grid_of(self.shape, self.chunk_shape)

    @property
    def volume_size(self) -> tuple[int, ...]:
        """Return the volume's (slices, rows, columns, channels)."""
        return math.prod(self.shape[_SLICE_AXES]), *self.shape[_PLANE_AXES]

    @property
    def chunk_bytes(self) -> int:
        """Return the length of a chunk."""
        return math.prod(self.chunk_shape) * len(self.fill)

    @property
    def spans(self) -> list[Span]:
        """Return where each chunk lies that is not absent."""
        chunk_bytes = self.chunk_bytes
        return [(start, start + chunk_bytes) for start in self.starts if start]

    def is_valid(self, file_bytes: int) -> bool:
        """Return whether it fits a file this long, and takes work in proportion to its samples."""
        if not self.shape[_SLICE_AXES] or min(*self.shape, *self.chunk_shape, len(self.fill)) < 1:
            return False
        sample_bytes = math.prod(self.shape) * len(self.fill)
        stored_bytes = self.chunk_bytes * sum(map(bool, self.starts))
        has_padding = any(map(int.__mod__, self.shape, self.chunk_shape))
        return (
            len(self.starts) == math.prod(self.grid) <= MOST_CHUNKS
            and math.prod(self.chunk_shape[_PLANE_AXES]) >= _LEAST_PLANE
            and stored_bytes <= _MOST_PADDED * sample_bytes
            and sample_bytes <= _MOST_ABSENT * stored_bytes
            and (self.chunk_bytes <= HELD_BYTES or not has_padding)
            and 0 <= min(self.starts) <= max(self.starts) <= file_bytes - self.chunk_bytes
        )

    def is_padded_with_fill(self, file: Blob) -> bool:
        """Return whether all the padding of a file's chunks holds the fill value."""
        word = np.dtype(f"u{len(self.fill)}")
        for start, inside in self._padded_chunks():
            words = np.frombuffer(file[start : start + self.chunk_bytes], word)
            differs = words.reshape(self.chunk_shape) != np.frombuffer(self.fill, word)
            differs[inside] = False
            if differs.any():
                return False
        return True

    def write(self, file: Spool, volume: Volume, stored_type: np.dtype) -> None:
        """Write a volume's samples into a file's chunks, with their padding."""
        for start, _ in self._padded_chunks():
            file.write(start, self.fill * math.prod(self.chunk_shape))
        shape = shape_of(volume)
        # A block has as many whole slices as can be held, so that few chunks are written twice.
        depth = max(HELD_BYTES * shape.size[0] // (_BLOCKS_HELD * shape.nbytes), 1)
        for block in blocks_of(shape, depth):
            samples = volume[block]
            for piece in self.pieces(*ranges_in(block, volume.shape)):
                stored = piece.read(file, stored_type).copy()
                stored[piece.in_piece] = samples[piece.in_block]
                file.write(piece.start, stored.tobytes())

    def pieces(self, slices: range, rows: range) -> Iterator[_Piece]:
        """Yield the pieces that hold these slices and rows. An absent chunk has none."""
        chunk_height, chunk_width, chunk_channels = self.chunk_shape[_PLANE_AXES]
        _, width, channels = self.shape[_PLANE_AXES]
        row_bytes = chunk_width * chunk_channels * len(self.fill)
        plane_grid = self.grid[_PLANE_AXES]
        _, across, deep = plane_grid
        chunk_rows = range(rows.start // chunk_height, -(-rows.stop // chunk_height))
        for layer, members, depths in self._slice_runs(slices, chunk_height * row_bytes):
            first_depth = int(depths.min())
            depth_count = int(depths.max()) + 1 - first_depth
            for place in product(chunk_rows, range(across), range(deep)):
                chunk_row, column, group = place
                number = ((layer * plane_grid[0] + chunk_row) * across + column) * deep + group
                if not self.starts[number]:
                    continue
                chunk_top = chunk_row * chunk_height
                wanted_rows = _overlap(rows.start, rows.stop, chunk_top, chunk_height)
                columns = _overlap(0, width, column * chunk_width, chunk_width)
                bands = _overlap(0, channels, group * chunk_channels, chunk_channels)
                # The rows of one slice follow each other, so only those wanted need be read.
                read_rows = wanted_rows
                if depth_count > 1:
                    read_rows = slice(chunk_top, chunk_top + chunk_height)
                rows_before = first_depth * chunk_height + read_rows.start - chunk_top
                yield _Piece(
                    start=self.starts[number] + rows_before * row_bytes,
                    shape=(depth_count, _length(read_rows), chunk_width, chunk_channels),
                    in_piece=(
                        depths - first_depth,
                        _shifted(wanted_rows, read_rows.start),
                        slice(_length(columns)),
                        slice(_length(bands)),
                    ),
                    in_block=(members, _shifted(wanted_rows, rows.start), columns, bands),
                )

    def _slice_runs(
        self, slices: range, plane_bytes: int
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield the sets of slices that lie close together in their chunks.

        Each comes as the number of its *layer*, which is all the chunks that have these slices,
        then each slice's index in `slices`, and then each slice's index within a chunk.
        """
        chunk_sides = self.chunk_shape[_SLICE_AXES]
        indices = np.unravel_index(np.arange(slices.start, slices.stop), self.shape[_SLICE_AXES])
        chunk_indices, inner_indices = zip(*map(divmod, indices, chunk_sides), strict=True)
        layers = np.ravel_multi_index(chunk_indices, self.grid[_SLICE_AXES])
        depths = np.ravel_multi_index(inner_indices, chunk_sides)
        runs = layers * math.prod(chunk_sides) + depths // max(_PIECE_BYTES // plane_bytes, 1)
        order = np.argsort(runs, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(runs[order])) + 1):
            yield int(layers[members[0]]), members, depths[members]

    def _padded_chunks(self) -> Iterator[tuple[int, tuple[slice, ...]]]:
        """Yield the offset of each chunk that has padding, and where its samples lie in it."""
        if not any(map(int.__mod__, self.shape, self.chunk_shape)):
            return
        for start, place in zip(self.starts, np.ndindex(self.grid), strict=True):
            axes = zip(place, self.shape, self.chunk_shape, strict=True)
            sides = tuple(min(length - index * side, side) for index, length, side in axes)
            if start and sides != self.chunk_shape:
                yield start, tuple(map(slice, sides))


class ChunkedVolume:
    """A volume that is gathered from a file's chunks as it is asked for."""

    def __init__(self, chunking: Chunking, file: Blob, stored_type: np.dtype) -> None:
        """Take the type of the samples in the file's byte order. Nothing is read yet."""
        self._chunking = chunking
        self._file = file
        self._stored_type = stored_type
        self.shape = chunking.volume_size
        self.dtype = stored_type.newbyteorder("=")

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        """Return these slices and rows, with all their columns and channels."""
        slices, rows = ranges_in(block, self.shape)
        samples = np.empty((len(slices), len(rows), *self.shape[2:]), self.dtype)
        samples[:] = np.frombuffer(self._chunking.fill, self._stored_type)
        for piece in self._chunking.pieces(slices, rows):
            samples[piece.in_block] = piece.read(self._file, self._stored_type)[piece.in_piece]
        return samples


def _overlap(start: int, stop: int, chunk_start: int, chunk_side: int) -> slice:
    """Return the indices from `start` to `stop` on an axis that lie within a chunk."""
    return slice(max(start, chunk_start), min(stop, chunk_start + chunk_side))


def _shifted(indices: slice, origin: int) -> slice:
    """Return some indices, counted from `origin`."""
    return slice(indices.start - origin, indices.stop - origin)


def _length(indices: slice) -> int:
    """Return how many indices a slice has."""
    return indices.stop - indices.start
