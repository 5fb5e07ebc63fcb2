"""A module or a folder for each file format. Its `FORMAT` is listed in `io/registry.py`."""
