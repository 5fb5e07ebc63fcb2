"""The method as the `photo` and `bayes` codecs use it: for a SIREN that corrects a picture.

That SIREN reads features of a picture that is already coded, in place of coordinates, and returns
what to add to each pixel. `pixels.py` holds its data, and `encode.py` fits and codes its posterior.
"""
