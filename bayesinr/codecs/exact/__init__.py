"""`exact`: the samples themselves, without loss or within a bound."""

from bayesinr.codecs.interface import Codec

CODEC = Codec(
    kind="exact", held_side=256, draws_any_grid=False, yields_to_exact=True, is_exact=True
)
