"""The `bayes` codec: a posterior over a linear field, and one over the SIREN that reads it.

A picture is the sum of two parts. The *field* is a weighted sum of learned basis functions, in
overlapping tiles. The *SIREN* is a small network that reads the field around a point, and adds a
correction there. A file holds a sample from the posterior over the weights of each. It also holds
*side information*, which chooses the Gaussian prior of every tile's weights.

The modules in this folder define the format and decode it: start at `decode.py`. The encoder starts
at `encode.py` and has its parts in `search/`. Fitting a prior starts at `train.py` and has its
parts in `fitting/`. Decoding imports neither of those two folders. `docs/format-bayes.md` specifies
the payload, and `docs/method.md` explains the method.
"""
