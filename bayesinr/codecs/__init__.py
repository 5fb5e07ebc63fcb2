"""The codecs, and the two interfaces through which the rest of the package uses them.

A *lossy codec* (`photo`, `bayes`, `siren`) codes a picture as a payload that meets a target. A
*sample codec* (`exact`) codes an array of samples without loss, or within a bound. Each interface
has a decoding half, in `decoder.py`, and an encoding half, in `encoder.py`.

Code outside a codec's own folder reaches it only through `registry/`. This module imports nothing,
so that decoding never imports an encoder.
"""
