"""Priors: their settings, their file, and where they are kept.

A *prior* is what a codec learned from many pictures. The encoder and the decoder must have the same
one, so a compressed file names its prior by the start of that file's hash.
"""
