"""The coders, which choose the sample of a posterior that some bytes will stand for.

`interface.py` says what a coder does. `blocks.py` is the coder of the COMBINER paper, and
`trellis.py` is the one that the shipped priors use. Reading the bytes back needs neither, and is in
`entropy/`. `sample_format.py` wraps the bytes that `encode_posterior` returns.
"""
