"""Fitting a prior to a collection of images."""
