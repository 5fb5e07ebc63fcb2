"""`photo`: range-coded latents, and a posterior over the SIREN that reads them."""

from bayesinr.codecs.interface import Codec, together_on_device

CODEC = Codec(
    kind="photo",
    predicts_error=lambda network: network.error_hidden > 0,
    maps_steps=lambda network: network.step_map,
    links=True,
    refers=lambda network: network.references,
    most_untiled=2**24,
    draws_any_grid=False,
    draws_start=True,
    together_pixels=together_on_device,
    yields_to_exact=True,
    decoding_bytes=40,
    encoding_bytes=(65, 120),
)
