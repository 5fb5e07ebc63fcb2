"""The gradient of a picture's error with respect to the linear field, back through the SIREN.

The decoded picture is the field plus a correction, which the SIREN computes from *features*: the
field's differences between each pixel and nearby *taps*, as `taps.py` lists them. So the field at
a pixel affects the error there and at its neighbours. The error is half the sum of squares, in
units of the noise, which makes it nats. There are two implementations: vector kernels for the CPU,
and autograd for a torch device.
"""

from typing import NamedTuple

import numpy as np
import torch

from bayesinr.codecs.bayes import model
from bayesinr.codecs.bayes.features import input_planes, source_at_pixels, with_margin
from bayesinr.codecs.bayes.synthesis import DecodedField
from bayesinr.codecs.bayes.taps import (
    ALL_TAPS,
    CENTRE_TAPS,
    COLOUR_PLANES,
    CONTEXT_PLANES,
    FEATURES,
    NORMALISED_TAPS,
    REACH,
    SOFT_SIGN_TAPS,
    SOFTNESS,
)
from bayesinr.inr.network.backward import SirenGradient
from bayesinr.inr.network.inference import Siren
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Lanes, steps
from bayesinr.runtime.devices import batch_bytes
from bayesinr.runtime.threads import Threads

_STRIP_PIXELS = 2**16  # On the CPU, the picture is cut into strips of about this size.
_RUNS_AT_ONCE = 128  # The features of this many runs of `LANES` pixels stay in the CPU's cache.
_DEVICE_BYTES_PER_PIXEL = 4000  # The memory that autograd takes.


class ErrorGradient(NamedTuple):
    """A picture's error, and its gradient with respect to the field."""

    gradient: np.ndarray  # (planes, rows, columns)
    error_nats: float


@vector_kernel
def _backpropagate_features(
    values: Array,
    tap_offsets: Array,
    run_starts: Array,
    feature_gradients: Array,
    field_gradients: Array,
    out: Array,
) -> None:
    """Add to `out` the gradient with respect to the field's planes, from some runs of pixels.

    The first three arrays are a `FeatureSource`'s, and `out` is laid out as `values` is.
    `feature_gradients` is (features, points). `field_gradients` is (3, points), and is the gradient
    that reaches the field directly. Only the loop over `steps` happens at run time.
    """
    for run in steps(run_starts.shape[0]):
        start = run_starts.integer(run)
        column = run * LANES

        # The forward pass is repeated, as far as the gain.
        places = {tap: start + tap_offsets.integer(number) for number, tap in enumerate(ALL_TAPS)}
        differences = {}
        for tap in SOFT_SIGN_TAPS:
            plane, _, _ = tap
            differences[tap] = values[places[tap]] - values[places[CENTRE_TAPS[plane]]]
        squares = (differences[tap] * differences[tap] for tap in NORMALISED_TAPS)
        gain = (sum(squares, Lanes(0)) * (1 / len(NORMALISED_TAPS)) + SOFTNESS).inverse_root()

        # The context planes come first among the features, and take no gradient.
        incoming = (feature_gradients[row, column] for row in range(CONTEXT_PLANES, FEATURES))
        gain_feature_gradient = next(incoming)
        normalised_gradients = {tap: next(incoming) for tap in NORMALISED_TAPS}
        soft_sign_gradients = {tap: next(incoming) for tap in SOFT_SIGN_TAPS}

        # The gain is in its own feature, 4 sqrt(gain) - 1.5, and in each normalised difference.
        gain_gradient = 2 * gain_feature_gradient * gain.inverse_root()
        for tap in NORMALISED_TAPS:
            gain_gradient += normalised_gradients[tap] * differences[tap] * 0.5
        # Times one of those differences, this is the gradient that reaches it through the gain.
        through_gain = gain_gradient * gain * gain * gain * (-1 / len(NORMALISED_TAPS))

        centre_gradients = [field_gradients[plane, column] for plane in range(COLOUR_PLANES)]
        for tap, difference in differences.items():
            plane, _, _ = tap
            # The slope of d / sqrt(SOFTNESS + d**2) is SOFTNESS / sqrt(SOFTNESS + d**2)**3.
            scale = difference.times_plus(difference, SOFTNESS).inverse_root()
            gradient = soft_sign_gradients[tap] * scale * scale * scale * SOFTNESS
            if tap in normalised_gradients:
                gradient += normalised_gradients[tap] * gain * 0.5 + through_gain * difference
            out[places[tap]] += gradient
            centre_gradients[plane] -= gradient
        for plane, gradient in enumerate(centre_gradients):
            out[places[CENTRE_TAPS[plane]]] += gradient


def gradient_by_kernels(
    field: DecodedField, siren: Siren, original: np.ndarray, threads: Threads
) -> ErrorGradient:
    """Return the error of the field with the SIREN's correction, and its gradient, on the CPU.

    `original` is the picture as (planes, height, width), in units of the noise. A grey picture has
    one plane. The gradient has the same shape.
    """
    plane_count, height, width = original.shape
    backpropagate_siren = SirenGradient(siren)

    def gradient_of_strip(rows: range) -> ErrorGradient:
        """Return the error in some rows, and its gradient with a margin of `REACH` around them."""
        source = source_at_pixels(field, rows, range(width))
        run_starts = source.run_starts.ravel()
        # The mask leaves out the padding at the end of each row, and a grey picture's chromas.
        targets, mask = np.zeros((2, COLOUR_PLANES, len(rows), source.padded_width), np.float32)
        targets[:plane_count, :, :width] = original[:, rows.start : rows.stop]
        mask[:plane_count, :, :width] = 1
        targets = targets.reshape(COLOUR_PLANES, -1)
        mask = mask.reshape(COLOUR_PLANES, -1)

        gradient = np.zeros_like(source.values)
        nats = 0.0
        for first_run in range(0, len(run_starts), _RUNS_AT_ONCE):
            starts = run_starts[first_run : first_run + _RUNS_AT_ONCE]
            points = slice(first_run * LANES, (first_run + _RUNS_AT_ONCE) * LANES)
            features = source.features(starts)
            errors = (siren(features) + source.field(starts) - targets[:, points]) * mask[:, points]
            feature_gradients = backpropagate_siren(features, errors)
            _backpropagate_features(
                source.values, source.tap_offsets, starts, feature_gradients, errors, gradient
            )
            nats += float(np.square(errors).sum()) / 2

        planes = gradient.reshape(-1, len(rows) + 2 * REACH, source.padded_width + 2 * REACH)
        return ErrorGradient(planes[:COLOUR_PLANES].copy(), nats)  # The copy frees the others.

    strips = _strips(height, width, _STRIP_PIXELS)
    return _join_strips(strips, threads.map(gradient_of_strip, strips), original.shape)


def gradient_by_torch(
    field: DecodedField, siren: Siren, original: np.ndarray, device: torch.device
) -> ErrorGradient:
    """Return what `gradient_by_kernels` does, computed by autograd on a torch device."""
    plane_count, height, width = original.shape
    layers = [
        torch.tensor(matrix, dtype=torch.float32, device=device)
        for matrix in (*siren.layers, siren.skip)
    ]

    def gradient_of_strip(rows: range) -> ErrorGradient:
        """Return the error in some rows, and its gradient with a margin of `REACH` around them."""
        planes = input_planes(field, with_margin(rows.start, len(rows)), with_margin(0, width))
        colours, context = torch.from_numpy(planes).to(device).tensor_split([COLOUR_PLANES])
        with torch.enable_grad():
            colours = colours.clone().requires_grad_()
            picture = model.reconstruct(torch.cat([colours, context]), layers, siren.w0)
            errors = picture[:plane_count] - picture.new_tensor(original[:, rows.start : rows.stop])
            nats = errors.square().sum() / 2
            (gradient,) = torch.autograd.grad(nats, colours)
        return ErrorGradient(gradient.cpu().numpy(), float(nats.detach()))

    strip_pixels = _STRIP_PIXELS
    if device.type != "cpu":
        strip_pixels = batch_bytes(device) // _DEVICE_BYTES_PER_PIXEL
    strips = _strips(height, width, strip_pixels)
    return _join_strips(strips, [gradient_of_strip(rows) for rows in strips], original.shape)


def _strips(height: int, width: int, most_pixels: int) -> list[range]:
    """Return the rows of each strip of a picture. A strip has at least one row."""
    row_count = max(most_pixels // width, 1)
    return [range(top, min(top + row_count, height)) for top in range(0, height, row_count)]


def _join_strips(
    strips: list[range], results: list[ErrorGradient], shape: tuple[int, ...]
) -> ErrorGradient:
    """Return the sum of the strips' results, for a picture of this (planes, height, width).

    A strip's gradient reaches `REACH` pixels past its own. What falls outside the picture is lost.
    """
    plane_count, height, width = shape
    total = np.zeros((plane_count, height + 2 * REACH, width), np.float32)
    for rows, result in zip(strips, results, strict=True):
        gradient = result.gradient[:plane_count, :, REACH : REACH + width]
        total[:, rows.start : rows.stop + 2 * REACH] += gradient
    return ErrorGradient(total[:, REACH:-REACH], sum(result.error_nats for result in results))
