"""`bayes`: a posterior over a linear field, and one over the SIREN that reads it."""

from bayesinr.codecs.interface import Codec, together_on_device

CODEC = Codec(
    kind="bayes",
    held_side=256,
    held_pixels=8 * 256**2,
    predicts_error=lambda network: True,
    is_bayesian=True,
    together_pixels=together_on_device,
    decoding_bytes=45,
    encoding_bytes=(90, 90),
)
