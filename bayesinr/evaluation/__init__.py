"""The `eval` command's work: comparing priors with other codecs. It needs the `eval` extra.

`sweep.py` runs each codec at each of its settings on each image, and keeps the results as the
points of `points.py`. `report.py` turns those into tables of BD-rates and into figures.
"""
