"""`photo`: range-coded latents, and a posterior over the SIREN that reads them."""

from bayesinr.codecs.interface import Codec

CODEC = Codec(kind="photo", draws_any_grid=False, draws_start=True, yields_to_copies=True)
