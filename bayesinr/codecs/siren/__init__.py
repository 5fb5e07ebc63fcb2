"""The `siren` codec: COMBINER (Guo et al., 2023) on a picture, tile by tile.

A picture is cut into square *tiles*. Each has a SIREN of its own, from its pixels' coordinates to
their colours, and the payload holds one sample of each SIREN's posterior. The method itself is in
`inr/`. This folder lays a picture out for it, and shares the picture's bytes among the tiles.

Decoding starts at `decode.py`, encoding at `encode.py`, and fitting a prior at `train.py`.
`docs/format.md` specifies the payload.
"""
