"""From the walk's result to pixels, in stripes, so that memory does not grow with the picture.

Stripes overlap by the networks' reach, so that their height changes no result.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from bayesinr.images.picture import Picture
from bayesinr.model.photo import PhotoModel, finish
from bayesinr.model.planes import samples_of
from bayesinr.model.synthesis import SirenInput, siren_inputs
from bayesinr.model.walk import Canvas, Walked

STRIPE_PIXELS = 2**17


def pieces(model: PhotoModel, walked: Walked, canvas: Canvas) -> Iterator[SirenInput]:
    """What the SIREN reads, a few rows at a time from the top."""
    planes, halo = walked.planes.transpose(0, 1), (model.synthesis.reach + 1) // 2 * 2
    half_rows = max(STRIPE_PIXELS // canvas.width // 4 * 2, 8 * halo)
    for start in range(0, walked.lattice.height, half_rows):
        first, last = max(start - halo, 0), min(start + half_rows + halo, walked.lattice.height)
        state = walked.lattice.join_rows(walked.state, first, last)
        stripe = planes[:, :, 2 * first : 2 * last]
        learned = model.synthesis(state.float() * (1 / walked.one), stripe)
        stop = min(2 * (start + half_rows), canvas.height) - 2 * first
        yield from siren_inputs(learned, stripe, canvas.step, range(2 * (start - first), stop))


def draw(
    given: Iterable[SirenInput], weights: list[Tensor], canvas: Canvas, like: Picture
) -> np.ndarray:
    rows = (finish(piece, weights)[0] * canvas.step for piece in given)
    return np.concatenate([samples_of(planes, like, canvas.colour) for planes in rows])
