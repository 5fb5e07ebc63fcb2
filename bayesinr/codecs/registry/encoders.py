"""The encoder of each codec."""

from bayesinr.codecs.encoder import CoefficientEncoder, InterEncoder, LossyEncoder, SampleEncoder
from bayesinr.codecs.loading import as_prior, jpeg_prior_of
from bayesinr.codecs.registry.kinds import LOSSLESS_KINDS
from bayesinr.priors.prior import Prior


def lossy_encoder(prior: Prior) -> LossyEncoder:
    """Return the encoder of a prior, which must be of a lossy kind."""
    match prior.kind:
        case "bayes":
            from bayesinr.codecs.bayes.front_end import BayesEncoder

            return BayesEncoder(prior)
        case "photo":
            from bayesinr.codecs.photo.front_end import PhotoEncoder

            return PhotoEncoder(prior)
        case "siren":
            from bayesinr.codecs.siren.front_end import SirenEncoder

            return SirenEncoder(prior)
    raise ValueError(f"a prior of the kind {prior.kind!r} has no lossy encoder")


def inter_encoder(prior: Prior) -> InterEncoder | None:
    """Return the prior's encoder if it can code tiles and chains of pictures, and else `None`."""
    if prior.kind in LOSSLESS_KINDS:
        return None
    encoder = lossy_encoder(prior)
    return encoder if isinstance(encoder, InterEncoder) else None


def sample_encoder(prior: Prior | None = None, *, is_fast: bool = False) -> SampleEncoder:
    """Return the encoder of exact samples. It uses `prior` if that is exact, or the shipped one.

    With `is_fast`, fitted weights predict the samples in place of the prior's network.
    """
    from bayesinr.codecs.exact.encode import ExactEncoder

    return ExactEncoder(prior, is_fast=is_fast)


def coefficient_encoder(prior: Prior | None = None, *, is_fast: bool = False) -> CoefficientEncoder:
    """Return the encoder of a JPEG's coefficients, with `prior` if it suits, or the shipped one.

    With `is_fast`, no posterior is fitted or sent.
    """
    from bayesinr.codecs.jpeg.encode import JpegEncoder

    return JpegEncoder(as_prior(jpeg_prior_of(prior)), is_fast=is_fast)
