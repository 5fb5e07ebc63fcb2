"""`exact`: the samples themselves, without loss or within a bound. It has no prior."""

from bayesinr.codecs.interface import Codec

CODEC = Codec(kind="exact", draws_any_grid=False)
