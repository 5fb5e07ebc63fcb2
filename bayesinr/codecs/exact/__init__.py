"""The `exact` codec, which stores an array's samples without loss or within a bound.

`encode` writes a tile by the smallest of several `methods`, and `decode` reads it. The main method
turns the samples into whole numbers (`mapping`, `values`), and codes those under the predictions of
a small network (`wavefront`) or of a `linear_filter`. docs/format-exact.md defines them all.
"""
