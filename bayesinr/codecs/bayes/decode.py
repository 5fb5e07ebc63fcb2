"""Reading a `bayes` payload, and drawing its SIREN on any grid."""

import itertools

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.bayes.contents import SIREN_STATE_BITS, Contents
from bayesinr.codecs.bayes.features import source_between, source_of
from bayesinr.codecs.bayes.field import Field, coded_log_variances, field_of, siren_prior
from bayesinr.codecs.bayes.layout import noise_of
from bayesinr.codecs.bayes.synthesis import Drawn, synthesise
from bayesinr.codecs.bayes.weights import Weights
from bayesinr.entropy.message import Message
from bayesinr.image.heat import over_pixels
from bayesinr.image.picture import Picture
from bayesinr.image.planes import paint
from bayesinr.image.resampling import resampled
from bayesinr.inr.drawing import Siren
from bayesinr.inr.shape import WeightPrior
from bayesinr.priors.prior import Prior
from bayesinr.runtime.threads import Threads

_WINDOW = 128, 208  # Rows and columns that are drawn together,
_ROWS_AT_ONCE = 16  # and the rows whose features stay in the cache.


def coded_siren(prior: WeightPrior, stream: np.ndarray) -> Siren:
    whitened = Message(prior.kl_shares, len(stream), SIREN_STATE_BITS).whitened(stream)
    return Siren.of(prior.shape, prior.weights(whitened))


def drawn_field(prior: Field, contents: Contents, size: tuple[int, int], threads: Threads) -> Drawn:
    side, log_variances = contents.side, contents.side.log_variances(prior)
    weights = Weights(log_variances, side.coarse.size, len(contents.field), contents.state_bits)
    both = weights.read_coarse(contents.field), weights.read_tiles(contents.field, threads)
    return synthesise(prior, side, log_variances, both, size, threads)


def draw(
    drawn: Drawn, siren: Siren, like: Picture, size: tuple[int, int], threads: Threads
) -> np.ndarray:
    own, noise = drawn.planes.shape[1:], noise_of(drawn.noise_index)
    pixels = np.empty((*size, like.pixels.shape[2]), like.pixels.dtype)

    def draw_window(corner: tuple[int, ...]) -> None:
        spans = [range(n)[x : x + side] for n, x, side in zip(size, corner, _WINDOW, strict=True)]
        if size == own:
            source = source_of(drawn, *spans)
        else:
            places = zip(spans, own, size, strict=True)
            source = source_between(
                drawn, *((np.array(x) + 0.5) * a / b - 0.5 for x, a, b in places)
            )
        rows, columns = map(len, spans)
        parts = np.split(source.starts, range(_ROWS_AT_ONCE, rows, _ROWS_AT_ONCE))
        planes = np.concatenate([siren(source.features(x)) + source.field(x) for x in parts], 1)
        window = pixels[corner[0] :, corner[1] :][:rows, :columns]
        paint(window, noise * planes.reshape(3, rows, -1)[..., :columns], like, drawn.colour)

    threads.map(draw_window, itertools.product(*map(range, (0, 0), size, _WINDOW)))
    return pixels


def decode(
    container: Container,
    like: Picture,
    prior: Prior,
    size: tuple[int, int],
    threads: Threads,
    texture: bool = False,
) -> np.ndarray:
    field = field_of(prior)
    contents = Contents.unpack(container, field)
    siren = coded_siren(siren_prior(field.network, prior.tensors), contents.siren)
    # Points that lie further apart than the pixels would alias, so those are averaged instead.
    dense = max(size[0], container.height), max(size[1], container.width)
    if dense[0] * dense[1] > container.height * container.width + size[0] * size[1]:
        dense = container.size
    pixels = draw(
        drawn_field(field, contents, container.size, threads), siren, like, dense, threads
    )
    return resampled(pixels, size[1], size[0])


def bits_by_pixel(container: Container, prior: Prior, threads: Threads) -> np.ndarray:
    field = field_of(prior)
    side = (contents := Contents.unpack(container, field)).side
    log_variances = coded_log_variances(side.log_variances(field))
    shares = log_variances[side.coarse.size :].reshape(*side.classes.shape, -1).sum(2)
    bits = shares * (len(contents.field) / max(log_variances.sum(), 1))
    evenly = (8 * len(container.payload) - bits.sum()) / np.prod(container.size)
    return over_pixels(bits, (field.network.tile,) * 2, container.size) + np.float32(evenly)


def deviation_by_pixel(container: Container, prior: Prior, threads: Threads) -> np.ndarray:
    field = field_of(prior)
    drawn = drawn_field(field, Contents.unpack(container, field), container.size, threads)
    luma, chroma, _ = drawn.spreads
    means = (3 if drawn.colour else 1) / drawn.tile**2  # Each is known to within the noise.
    return noise_of(drawn.noise_index) * np.sqrt((luma + 2 * chroma + means) / 3)
