"""The `jpeg` codec, which codes a JPEG's quantised coefficients without loss.

A small network gives each coefficient's distribution from the coefficients that are already coded.
Its weights come from a prior, and the encoder may send a sample of a posterior over its last layer.

Start at `decode.py`, which leads to `wavefront.py`. The encoder starts at `encode.py`, and fitting
a prior at `train.py`. docs/format-jpeg-coefficients.md defines the payload.
"""
