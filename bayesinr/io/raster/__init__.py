"""Files whose samples lie in rows, at offsets that can be found, as in TIFF, PNM and FITS.

A *raster* is a block of such rows (`geometry.py`). It is cut into *segments*, which are TIFF's
strips or tiles (`segments.py`), and each of those may be predicted and compressed (`coding.py`).
A format only has to say where its rasters are. `layout.py` then keeps every other byte of the file
where it was, so no header has to be understood.

Two layouts build on that one: `chunked.py` for HDF5's chunks, and `gzipped.py` for a `.nii.gz`.
"""
