"""What the codecs' trainers share: their interface, the pool of images, and the optimiser.

Nothing here knows a codec. The code that runs a trainer for `fit-prior` is in `prior_fitting/`.
"""
