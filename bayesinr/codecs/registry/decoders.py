"""The decoder of each codec. Nothing that this module imports encodes or trains."""

from bayesinr.codecs.decoder import CoefficientDecoder, InterDecoder, LossyDecoder, SampleDecoder
from bayesinr.codecs.loading import as_prior, jpeg_prior_of
from bayesinr.codecs.registry.kinds import LOSSLESS_KINDS
from bayesinr.errors import damaged
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile


def lossy_decoder(prior: Prior) -> LossyDecoder:
    """Return the decoder of a file's lossy payloads. A lossless kind has none: that is damage."""
    match prior.kind:
        case "bayes":
            from bayesinr.codecs.bayes.decode import BayesDecoder

            return BayesDecoder(prior)
        case "photo":
            from bayesinr.codecs.photo.decode import PhotoDecoder

            return PhotoDecoder(prior)
        case "siren":
            from bayesinr.codecs.siren.decode import SirenDecoder

            return SirenDecoder(prior)
    raise damaged("its payload is not of its prior's kind")


def inter_decoder(prior: Prior) -> InterDecoder | None:
    """Return the prior's decoder if its payloads may be tiles or references, and else `None`."""
    if prior.kind in LOSSLESS_KINDS:
        return None
    decoder = lossy_decoder(prior)
    return decoder if isinstance(decoder, InterDecoder) else None


def sample_decoder(prior: Prior | PriorFile | None = None) -> SampleDecoder:
    """Return the decoder of exact samples. It uses `prior` if that is exact, or the shipped one."""
    from bayesinr.codecs.exact.decode import ExactDecoder

    return ExactDecoder(prior)


def coefficient_decoder(prior: Prior | PriorFile | None = None) -> CoefficientDecoder:
    """Return the decoder of a JPEG's coefficients, with `prior` if it suits, or the shipped one."""
    from bayesinr.codecs.jpeg.decode import JpegDecoder

    return JpegDecoder(as_prior(jpeg_prior_of(prior)))
