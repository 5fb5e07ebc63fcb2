"""Files as instruments write them: DICOM, NIfTI, FITS, MRC, and HDF5 with NetCDF-4.

Each of these is headers around arrays of raw samples. The format's own library only says where the
arrays lie, and what the headers say of them, as an `Inventory` (`inventory.py`), and `calling.py`
guards that call. From there all formats go one way: `stacks.py` groups the arrays, and
`splitting.py` takes them out of the file. `companions.py` and `bounds.py` decide what a *bound*,
which is `--max-error` or `--max-noise`, may move. `instrument.py` makes a `FileFormat` of it all.

The libraries are the `lab` extra, and each is imported only when a file of its format is met. A
compressed file records ranges of bytes, so restoring it needs none of them.
"""
