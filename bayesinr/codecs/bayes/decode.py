"""The `bayes` decoder: from a payload to pixels on any grid, and to maps of its bits and its error.

A picture is the sum of two parts. The *field* is a weighted sum of basis functions in square tiles.
The *SIREN* is a small network that reads the field around a point, and adds a correction there. The
payload holds the weights of both, and side information that chooses the prior of the field's. Both
work in units of the *noise*, the standard deviation of the error that the file allows.
"""

import itertools

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.bayes.contents import SIREN_STATE_BITS, Contents
from bayesinr.codecs.bayes.features import FeatureSource, source_at_pixels, source_between_pixels
from bayesinr.codecs.bayes.field_prior import FieldPrior, field_prior_of, siren_prior_of
from bayesinr.codecs.bayes.messages import FieldMessages
from bayesinr.codecs.bayes.noise import noise_of
from bayesinr.codecs.bayes.synthesis import DecodedField, FieldWeights, synthesise
from bayesinr.codecs.bayes.variances import coded_log_variances
from bayesinr.codecs.decoder import LossyDecoder, PixelMap
from bayesinr.entropy.message import Message
from bayesinr.image.heat import over_pixels
from bayesinr.image.lanczos import resampled
from bayesinr.image.picture import Picture
from bayesinr.image.planes import paint
from bayesinr.inr.network.inference import Siren
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.runtime.threads import Threads

# A thread reconstructs a window of this size at a time, which bounds its memory.
_WINDOW_ROWS = 128
_WINDOW_COLUMNS = 208
_ROWS_AT_ONCE = 16  # The SIREN's inputs for this many rows of a window stay in the CPU's cache.


class BayesDecoder(LossyDecoder):
    """Decodes the payloads of a `bayes` prior."""

    bytes_per_pixel = 45

    def decode(
        self,
        container: Container,
        like: Picture,
        size: tuple[int, int],
        threads: Threads,
        texture: bool = False,
    ) -> np.ndarray:
        """Return the file's picture at this (height, width), with samples like those of `like`.

        `texture` has no effect, since this codec adds no noise to a picture.
        """
        field_prior = field_prior_of(self.prior)
        contents = Contents.unpack(container, field_prior)
        siren = decode_siren(
            siren_prior_of(field_prior.network, self.prior.tensors), contents.siren_bits
        )
        pixels = reconstruct_pixels(
            decode_field(field_prior, contents, container.size, threads),
            siren,
            like,
            _evaluation_size(container.size, size),
            threads,
        )
        height, width = size
        return resampled(pixels, width, height)

    def bits_by_pixel(self, container: Container, threads: Threads) -> np.ndarray:
        """Return a (height, width) map of the bits that the payload spends on each pixel.

        A tile has the bits of its own weights. All the other bits are spread evenly.
        """
        field_prior = field_prior_of(self.prior)
        contents = Contents.unpack(container, field_prior)
        side = contents.side
        # The weights share the field's bits in proportion to their log variances.
        shares = coded_log_variances(side.log_variances(field_prior))
        tile_shares = shares[side.coarse.size :].reshape(*side.classes.shape, -1).sum(2)
        tile_bits = tile_shares * (len(contents.field_bits) / max(shares.sum(), 1))
        other_bits = 8 * len(container.payload) - tile_bits.sum()
        other_bits_per_pixel = other_bits / np.prod(container.size)
        tile = field_prior.network.tile
        return over_pixels(tile_bits, (tile, tile), container.size) + np.float32(
            other_bits_per_pixel
        )

    def deviation_by_pixel(self, container: Container, threads: Threads) -> np.ndarray:
        """Return a (height, width) map of the predicted RMS error, in 8-bit levels."""
        field_prior = field_prior_of(self.prior)
        contents = Contents.unpack(container, field_prior)
        field = decode_field(field_prior, contents, container.size, threads)
        unknown_luma, unknown_chroma, _ = field.variance_planes
        # Each plane's mean in a tile is known to within the noise, which the tile's pixels share.
        plane_count = 3 if field.has_colour else 1
        unknown_means = plane_count / field.tile**2
        variance = (unknown_luma + 2 * unknown_chroma + unknown_means) / 3
        return noise_of(field.noise_index) * np.sqrt(variance)

    def error_map(self) -> PixelMap:
        """Return `deviation_by_pixel`, since every prior of this kind predicts its error."""
        return self.deviation_by_pixel


def _evaluation_size(coded_size: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """Return the (height, width) at which to run the SIREN, for a picture that is wanted at `size`.

    Points further apart than the coded pixels would alias. So a side that shrinks keeps its coded
    length, and is averaged afterwards. If one side shrinks while the other grows, that grid could
    be larger than both pictures together, and then the coded size is used for both sides.
    """
    coded_height, coded_width = coded_size
    height, width = size
    dense_height = max(height, coded_height)
    dense_width = max(width, coded_width)
    if dense_height * dense_width > coded_height * coded_width + height * width:
        return coded_size
    return dense_height, dense_width


def decode_siren(prior: WeightPrior, siren_bits: np.ndarray) -> Siren:
    """Return the SIREN whose weights these bits name. With no bits, it is the prior's mean."""
    message = Message(prior.kl_shares, len(siren_bits), SIREN_STATE_BITS)
    return Siren.of(prior.shape, prior.weights(message.whitened(siren_bits)))


def decode_field(
    prior: FieldPrior, contents: Contents, size: tuple[int, int], threads: Threads
) -> DecodedField:
    """Return the field that a payload holds, for a picture that was coded at this size."""
    side = contents.side
    bits = contents.field_bits
    log_variances = side.log_variances(prior)
    messages = FieldMessages(log_variances, side.coarse.size, len(bits), contents.state_bits)
    weights = FieldWeights(messages.read_coarse(bits), messages.read_tiles(bits, threads))
    return synthesise(prior, side, log_variances, weights, size, threads)


def reconstruct_pixels(
    field: DecodedField, siren: Siren, like: Picture, size: tuple[int, int], threads: Threads
) -> np.ndarray:
    """Return the field plus the SIREN's correction, on a grid of this (height, width).

    The result is (height, width, channels), with the channels and the sample type of `like`.
    """
    height, width = size
    noise = noise_of(field.noise_index)
    pixels = np.empty((height, width, like.pixels.shape[2]), like.pixels.dtype)

    def reconstruct_window(corner: tuple[int, int]) -> None:
        """Fill in the pixels of the window with this top row and left column."""
        top, left = corner
        rows = range(top, min(top + _WINDOW_ROWS, height))
        columns = range(left, min(left + _WINDOW_COLUMNS, width))
        source = _window_source(field, rows, columns, size)
        strips = np.split(source.run_starts, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        sums = np.concatenate(
            [siren(source.features(strip)) + source.field(strip) for strip in strips], 1
        )
        planes = sums.reshape(3, len(rows), source.padded_width)[..., : len(columns)]
        paint(pixels[top : rows.stop, left : columns.stop], noise * planes, like, field.has_colour)

    corners = itertools.product(range(0, height, _WINDOW_ROWS), range(0, width, _WINDOW_COLUMNS))
    threads.map(reconstruct_window, corners)
    return pixels


def _window_source(
    field: DecodedField, rows: range, columns: range, size: tuple[int, int]
) -> FeatureSource:
    """Return what the SIREN reads in some rows and columns of a grid of this (height, width)."""
    if size == field.planes.shape[1:]:
        return source_at_pixels(field, rows, columns)
    _, coded_height, coded_width = field.planes.shape
    height, width = size
    # The two grids share their outer edges, and a pixel's centre is half a pixel from its edge.
    row_coordinates = (np.array(rows) + 0.5) * coded_height / height - 0.5
    column_coordinates = (np.array(columns) + 0.5) * coded_width / width - 0.5
    return source_between_pixels(field, row_coordinates, column_coordinates)
