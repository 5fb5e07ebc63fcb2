"""Cutting a large picture into *windows*, which the encoder works on as if each were a picture.

A window's finest wavelet coefficients are the whole picture's, except at its edges. Its coarsest
are not, so smaller windows give the encoder a slightly worse view of the picture.
"""

import itertools

import numpy as np

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.photo.adaptive_quantisation import AdaptiveQuantisation
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of

# In pixels. The kernels' gradient takes about 250 bytes a pixel, so this bounds its memory.
LARGEST_SIDE = 1536
SIDE_UNIT = 256  # In pixels. A smaller window's side is a multiple of this.


def _spans(length: int, most: int) -> list[slice]:
    """Cut a side into the fewest spans of about equal length that are not much over `most`.

    Each starts at a multiple of a power of two, so its fine coefficients are the whole picture's.
    """
    count = -(-length // most)
    unit = min(most, SIDE_UNIT) // 2
    starts = (-(-n * length // (count * unit)) * unit for n in range(count))
    return [slice(*ends) for ends in itertools.pairwise((*starts, length))]


def parts_of(canvas: Canvas, side: int = LARGEST_SIDE) -> list[tuple[Box, Canvas]]:
    """Return windows that cover a picture, each with a canvas of its own."""
    parts = []
    for rows, columns in itertools.product(_spans(canvas.height, side), _spans(canvas.width, side)):
        part = canvas._replace(
            height=rows.stop - rows.start,
            width=columns.stop - columns.start,
            map=AdaptiveQuantisation(canvas.map).window((rows, columns)).map,
        )
        is_whole = (part.height, part.width) == (canvas.height, canvas.width)
        if canvas.reference and not is_whole:
            part = part._replace(reference=canvas.reference.window((rows, columns)))
        parts.append(((rows, columns), part))
    return parts


def planes_in(picture: Picture, window: Box) -> np.ndarray:
    """Return the luma and the chromas of a window on a picture, as (rows, columns, 3)."""
    rows, columns = window
    height = rows.stop - rows.start
    width = columns.stop - columns.start
    return planes_of(picture.window(rows.start, columns.start, height, width))
