"""Comparing priors with other codecs. It needs the `eval` extra."""
