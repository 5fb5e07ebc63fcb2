"""A picture in memory: its samples, colour, metadata and calibration, and its errors when decoded.

`picture.py` defines the `Picture` that the other modules work on. Nothing here opens a file, and
nothing imports torch.
"""
