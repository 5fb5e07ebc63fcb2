"""The compiled steps around the synthesis network: what it reads, and what the SIREN reads.

They work on one tile. Its *planar* picture is (5, rows, columns): the rough picture's three colours
in quantiser steps, then each pixel's *ratio*, which is its local step over the file's, and then the
ratio's inverse. It has a border of `BORDER` pixels, and a spare vector at the end of each row.

The network has a *position* for each 2x2 pixels. Its *head* gives each of those pixels a change and
some features. A pixel's *base* is the rough picture plus that change. The SIREN is a small network
of sines that the file holds. It reads a pixel's features, and adds a last correction to its base.

The *rough* picture is what the wavelet bands alone give. The vector kernels are traced, as
`kernels.lanes` explains, so `steps` is a loop of the compiled code.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.layout import CHANGE_SCALE, FEATURES, LEARNED_FEATURES, NEIGHBOURS
from bayesinr.image.planes import MID_GREY, OPPONENT
from bayesinr.inr.network.inference import POINTS_AT_ONCE, PackedSiren, Stack
from bayesinr.kernels.jit import kernel, vector_kernel
from bayesinr.kernels.lanes import LANES, AnyArray, Array, Int, Lanes, scratch, steps
from bayesinr.kernels.network import LIMIT
from bayesinr.kernels.shuffles import gathered_pairs, interleaved

BORDER = 2  # The filters read this many pixels beyond a tile's positions.
HEAD_CHANNELS = 3 + LEARNED_FEATURES  # The synthesis network's outputs for one pixel.
RATIO, INVERSE_RATIO = 3, 4  # The planes after the colours.
PATCH_SIDE = 4  # The network reads the detail of so many pixels each way around a position.
# Red, green and blue each have a row, with the weights of luma and of the two chromas in it.
_CHANNEL_WEIGHTS = np.array(OPPONENT, np.float32).T.copy()
_MID_GREY = np.float32(MID_GREY)


class PixelInputs(NamedTuple):
    """What a tile's pixels are made from. A kernel sees a float as `Lanes`."""

    planar: AnyArray
    head_outputs: AnyArray  # (rows, columns, outputs). A channel has four, one for each pixel.
    last_column: Int | int  # The last of those columns that has any pixel of the tile.
    head_scale: Lanes | float  # An output times this is a real number.
    colour_scale: Lanes | float  # A pixel's colour, in steps, times this is a feature.


@vector_kernel
def find_detail(planar: Array, detail: Array, compressed: Array) -> None:
    """Fill `detail`, (3, rows, columns), with each pixel less its 3x3 mean, in local steps.

    `compressed` is (rows, 3 * columns) with a border of one pixel, and gets `d / sqrt(|d| + 1)` of
    each. If it is int16, those are activations. The order of the operations is part of the format.
    """
    _, rows, columns = detail.shape
    for row in steps(rows):
        y = row + BORDER
        for column in steps(columns, LANES):
            x = column + BORDER
            colours = []
            for colour in range(3):
                left, middle, right = (  # They are the sums of the window's three columns.
                    planar[colour, y - 1, at] + planar[colour, y, at] + planar[colour, y + 1, at]
                    for at in (x - 1, x, x + 1)
                )
                mean = (left + middle + right) / 9
                difference = (planar[colour, y, x] - mean) / planar[RATIO, y, x]
                detail[colour, row, column] = difference
                value = difference / (abs(difference) + 1).root()
                if compressed.is_integer:
                    value = (value * UNIT).round().clamp(-LIMIT, LIMIT)
                colours.append(value)
            for number, values in enumerate(interleaved(*colours)):
                compressed[row + 1, 3 * (column + 1) + number * LANES] = values


@vector_kernel
def copy_patches(compressed: Array, rows: Int, columns: Int, patches: Array) -> None:
    """Fill each position's row of `patches` with the 4x4 pixels of `compressed` around it.

    A patch's row of 12 samples is copied as 16, and the next covers the rest. So `patches` needs a
    row to spare.
    """
    samples = patches.flat()
    for row in steps(rows):
        for column in steps(columns):
            start = (row * columns + column) * patches.shape[1]
            for down in range(PATCH_SIDE):
                # Positions lie two pixels apart, which is six samples along a row.
                samples[start + 3 * PATCH_SIDE * down] = compressed[2 * row + down, 6 * column]


def _base_and_features(inputs: PixelInputs, y: Int, x: Int) -> Iterator[Lanes]:
    """Yield the base's three colours, and then the SIREN's features, for sixteen pixels of a row.

    `y` and `x` count from the corner of the head's outputs, and `x` is even.
    """
    planar = inputs.planar
    head_outputs = inputs.head_outputs.part(y >> 1)
    columns = [((x >> 1) + pair).at_most(inputs.last_column) for pair in range(LANES // 2)]

    def head_channel(channel: int) -> Lanes:
        """Return one channel of the head's outputs, spread from positions to pixels."""
        # A channel's four outputs are the upper pair of pixels, and then the lower pair.
        output = 2 * (y & 1) + 4 * channel
        pairs = gathered_pairs(head_outputs, [(column, output) for column in columns])
        return pairs * inputs.head_scale

    def pixels(plane: int, down: int = 0, right: int = 0) -> Lanes:
        """Return one plane at the pixels, or at an offset from them."""
        return Lanes(planar[plane, y + (BORDER + down), x + (BORDER + right)])

    rough = [pixels(colour) for colour in range(3)]
    change_scale = pixels(RATIO) * CHANGE_SCALE
    inverse_ratio = pixels(INVERSE_RATIO)
    for colour in range(3):
        yield head_channel(colour).times_plus(change_scale, rough[colour])
    for channel in range(3, HEAD_CHANNELS):
        yield head_channel(channel)
    for colour, down, right in NEIGHBOURS:
        gap = (pixels(colour, down, right) - rough[colour]) * inverse_ratio
        # This is `gap / sqrt(1 + gap**2 / 4)`. It keeps small differences, which may be ringing,
        # and flattens edges.
        yield gap * gap.times_plus(gap * 0.25, 1).inverse_root()
    for colour in range(3):
        yield rough[colour] * inputs.colour_scale


@vector_kernel
def fill_strip(inputs: PixelInputs, top: Int, left: Int, out: Array) -> None:
    """Fill `out`, (3 + FEATURES, rows, columns), with some pixels' base and then their features.

    They start `top` and `left` pixels into the region that the head's outputs cover.
    """
    _, rows, columns = out.shape
    for row in steps(rows):
        for column in steps(columns, LANES):
            for plane, values in enumerate(_base_and_features(inputs, top + row, left + column)):
                out[plane, row, column] = values


@vector_kernel
def finish_pixels(
    inputs: PixelInputs, corner: tuple[Int, Int], siren: PackedSiren, step: Lanes, out: Array
) -> None:
    """Fill `out`, (3, rows, columns), with the pixels' base plus the SIREN's part, times `step`.

    They start at the `corner`'s row and column of the region that the head's outputs cover. A few
    vectors at a time go through all of it, so that their features stay in the first-level cache.
    The `stack` is the SIREN's layers with room for those vectors, and a *point* is a pixel in it.
    """
    top, left = corner
    _, rows, columns = out.shape
    vectors_in_a_row = columns // LANES
    vector_count = rows * vectors_in_a_row
    stack = Stack(siren, Int(FEATURES))
    bases = scratch(3, POINTS_AT_ONCE)

    def stacked_vectors(first: Int) -> Iterator[tuple[Int, Int, Int]]:
        """Emit a loop over the stack's vectors. Yield one's point, and its row and column."""
        for point in steps(POINTS_AT_ONCE, LANES):
            vector = (first + point // LANES).at_most(vector_count - 1)  # The last may repeat.
            row = vector // vectors_in_a_row
            yield point, row, (vector - row * vectors_in_a_row) * LANES

    for first in steps(vector_count, POINTS_AT_ONCE // LANES):
        for point, row, column in stacked_vectors(first):
            for plane, values in enumerate(_base_and_features(inputs, top + row, left + column)):
                if plane < 3:
                    bases[plane, point] = values
                else:
                    stack.rows[plane - 3, point] = values
        stack.run()
        for point, row, column in stacked_vectors(first):
            ratio = inputs.planar[RATIO, top + row + BORDER, left + column + BORDER]
            for colour in range(3):
                in_steps = bases[colour, point] + ratio * stack.output(colour, point)
                out[colour, row, column] = in_steps * step


@kernel
def paint_rgb(planes: np.ndarray, top: int, left: int, width: int, pixels: np.ndarray) -> None:
    """Do what `image.planes.paint` does for plain 8-bit RGB, which most pictures are, but faster.

    `planes` is (3, rows, at least `width`). `pixels` is the whole picture, (rows, 3 * columns), and
    takes them from the pixel at `top` and `left` on.
    """
    for row in range(planes.shape[1]):
        line = pixels[top + row, 3 * left :]
        for column in range(width):
            luma = planes[0, row, column]
            red_blue = planes[1, row, column]
            green = planes[2, row, column]
            for channel in range(3):
                weights = _CHANNEL_WEIGHTS[channel]
                level = weights[0] * luma + weights[1] * red_blue + weights[2] * green + _MID_GREY
                level = level if level > 0 else np.float32(0)  # A NaN becomes 0 too.
                level = level if level < 255 else np.float32(255)
                line[3 * column + channel] = np.int32(np.rint(level))
