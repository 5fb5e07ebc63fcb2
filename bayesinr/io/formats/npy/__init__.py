"""numpy's `.npy`: a header that gives an array's shape and type, and then its raw samples."""

import re

import numpy as np

from bayesinr.errors import OutputError
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture
from bayesinr.io.arrays import array_of, pages_of_array
from bayesinr.io.file_format import Feature, FileFormat, Splitter, Writer, Written
from bayesinr.io.formats.npy.header import MAGIC, SUFFIX, header_in, usual_header
from bayesinr.io.formats.npy.splitting import NpyLayout, open_unread, read_part, split
from bayesinr.io.limits import Limits
from bayesinr.io.page import DecodedPage
from bayesinr.losses import trailing


def _read(data: bytes, limits: Limits) -> list[DecodedPage]:
    """Return a page for each slice of the array. Any bytes after the array are a loss."""
    header = header_in(data)
    pages = pages_of_array(lambda: header.array_in(data), header.form, limits)
    pages[0].losses += trailing(data[header.end_of_array :])
    return pages


def _write(picture: Picture) -> Written:
    """Return the picture's array as a file. Floats that a mask hides become NaN."""
    array = array_of(picture)
    if isinstance(array, list):
        raise OutputError("its pages differ in shape or type, so they are no array; write a .tif")
    if array.dtype.kind == "f":
        array = np.ma.filled(array, np.nan)
    header = usual_header(Form.of(array.shape, array.dtype.str))
    return Written(header + np.asarray(array).tobytes())


FORMAT = FileFormat(
    name="NPY",
    suffixes=(SUFFIX,),
    signature=re.escape(MAGIC),
    piped_suffix=SUFFIX,
    read=_read,
    count_pixels=lambda data: header_in(data).form.pixels,
    writer=Writer(_write, Feature.ALPHA | Feature.DEPTH | Feature.PARTS),
    splitter=Splitter(NpyLayout, split, open_unread=open_unread, read_part=read_part),
)
