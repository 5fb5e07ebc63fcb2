"""Choosing the shape of the tiles that a volume of exact samples is cut into.

A *volume* is an array of (slices, rows, columns, channels), and a *plane* is one channel of one
slice. A *frame* is the `period` slices in turn that are the channels of one moment or depth. A
*slab* is all the tiles that hold the same slices, so reading one slice decodes one slab.

Each tile is coded alone: its model has learned nothing from the others, and it has no slice before
it and no neighbours at its edges. So smaller tiles cost bytes, and larger ones make a region or a
slice slower to read.
"""

import numpy as np

from bayesinr.decode.tiles import CACHE_BYTES
from bayesinr.image.form import Shape4
from bayesinr.io.layout import Samples, Shape, shape_of
from bayesinr.runtime.blobs import HELD_BYTES

_SIDE = 320  # The most rows and columns of a usual tile.
_GREY_SIDE = 512  # For a volume of one plane.
_SMALL_SIDE = 768  # For a picture of up to four such tiles, which is quick to read whole.
_FLAT_PLANES = 4  # A volume of at most this many planes is one picture.
_SHALLOW_PLANES = 16  # A deeper slab of at most this many planes has tiles that are twice as wide.
_MOST_CHANNELS = 32  # A tile has no more than these.
_TILE_BYTES = 2**24  # For a small volume. A large one's tiles have a quarter, to save memory.

_SLAB_FRAMES = 8  # A CT in slabs of this depth is about 1% larger than in one slab.
_LEAST_SLAB_SAMPLES = 2**19  # A slab of this size is quick to read, however many frames it has.
# A scene is still if a frame alone takes this many times the bits that it takes after the frame
# before. Thin slabs would then make the file about a tenth larger.
_STILL_RATIO = 2
_PROBES = 5  # That is judged from this many pairs of frames.
_PROBE_SAMPLES = 2**12  # About this many samples of each frame are compared.


def tile_shape(volume: Samples) -> Shape4:
    """Return the (slices, rows, columns, channels) of the tiles to cut a volume into."""
    shape = shape_of(volume.values)
    slices, height, width, channels = (max(length, 1) for length in shape.size)
    slab_slices = _slab_slices(volume)
    side = _tile_side(slices * channels, height * width)
    most_bytes = _TILE_BYTES // 4 if shape.nbytes > 2 * HELD_BYTES else _TILE_BYTES
    # A sample counts as at least two bytes, so 8-bit tiles have no more samples than 16-bit ones.
    most_samples = most_bytes // max(shape.dtype.itemsize, 2)

    # A thin picture's tiles are longer, and so are a shallow slab's if they have the room.
    most_rows = max(side, side**2 // width)
    most_columns = max(side, side**2 // height)
    planes_in_wide_tile = most_samples // (2 * side**2)
    is_shallow = slab_slices * channels <= min(_SHALLOW_PLANES, planes_in_wide_tile)
    if slices * channels > _FLAT_PLANES and is_shallow:
        most_columns *= 2
    tile_rows = _piece_length(height, most_rows)
    tile_columns = _piece_length(width, most_columns)
    tile_channels = _piece_length(channels, _MOST_CHANNELS)

    # A tile has no more slices than fit its bytes, and a whole row of tiles can be held.
    row_of_tiles_bytes = tile_rows * width * channels * shape.dtype.itemsize
    most_slices = min(
        slab_slices,
        most_samples // (tile_rows * tile_columns * tile_channels),
        HELD_BYTES // row_of_tiles_bytes,
    )
    # A tile holds whole frames, unless not even one fits. Each slice then counts as a frame.
    period = volume.period if volume.period <= most_slices else 1
    frames = -(-slices // period)
    tile_frames = _piece_length(frames, max(most_slices // period, 1))
    return min(period * tile_frames, slices), tile_rows, tile_columns, tile_channels


def _tile_side(planes: int, pixels: int) -> int:
    """Return the side of a square tile, for a volume of so many planes of so many pixels each."""
    if planes <= _FLAT_PLANES and pixels <= 4 * _SMALL_SIDE**2:
        return _SMALL_SIDE
    return _GREY_SIDE if planes == 1 else _SIDE


def _piece_length(length: int, most: int) -> int:
    """Return the length of each of the fewest equal pieces that are at most `most` long."""
    pieces = -(-length // most)
    return -(-length // pieces)


def _slab_slices(volume: Samples) -> int:
    """Return the most slices that a slab may have, so that one of them is quick to read."""
    shape = shape_of(volume.values)
    slices = shape.size[0]
    if not shape.nbytes:
        return 1
    frame_bytes = volume.period * shape.nbytes // slices
    frames = max(_SLAB_FRAMES, _LEAST_SLAB_SAMPLES * shape.dtype.itemsize // frame_bytes)
    if frames * volume.period >= slices:
        return slices
    if _is_still(volume, shape):
        frames = slices
    # A reader can step through a slab only while all of it stays in its cache.
    frames = min(frames, max(CACHE_BYTES // frame_bytes, 1))
    return min(frames * volume.period, slices)


def _is_still(volume: Samples, shape: Shape) -> bool:
    """Return whether a frame is so like the one before that starting afresh is dear.

    It compares a few strips of rows, which go from the top of an early frame to the bottom of a
    late one, with the same rows of the frames before those.
    """
    slices, height, width, channels = shape.size
    strip_height = min(max(_PROBE_SAMPLES // (width * channels), 1), height)
    bits_alone = 0.0
    bits_after = 0.0
    for probe in range(_PROBES):
        share = (probe + 0.5) / _PROBES
        earlier_slice = int(share * (slices - volume.period))
        top = int(share * (height - strip_height))
        rows = slice(top, top + strip_height)
        earlier = _strip(volume, earlier_slice, rows)
        later = _strip(volume, earlier_slice + volume.period, rows)
        change = later - earlier
        # Alone, a sample is predicted from its left neighbour. After a frame, it is predicted from
        # that neighbour, from the frame before, or from both, whichever takes the fewest bits.
        strip_bits = _bits_of(np.diff(later, axis=1))
        bits_alone += strip_bits
        bits_after += min(strip_bits, _bits_of(change), _bits_of(np.diff(change, axis=1)))
    return bits_alone > _STILL_RATIO * bits_after


def _strip(volume: Samples, slice_number: int, rows: slice) -> np.ndarray:
    """Return some (rows, columns, channels) of a slice as float64. A float gives its bits."""
    samples = volume.values[slice_number : slice_number + 1, rows][0]
    if samples.dtype.kind == "f":
        samples = samples.view(samples.dtype.str.replace("f", "i"))
    return samples.astype(np.float64)


def _bits_of(errors: np.ndarray) -> float:
    """Return about how many bits it takes to code these errors of prediction."""
    return float(np.log2(1 + 2 * np.abs(errors)).sum())
