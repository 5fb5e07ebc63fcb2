"""MRC and CCP4, the maps and stacks of electron microscopy. mrcfile reads the header."""

import math

from bayesinr.io.formats.instruments.instrument import Instrument
from bayesinr.io.formats.instruments.inventory import (
    Inventory,
    Meaning,
    StoredArray,
    form_of,
    picture_roles,
)
from bayesinr.runtime.blobs import Blob, stream_of

# The fourth word is the mode, a small number in either byte order. The 53rd is the mark.
_SIGNATURE = rb".{12}(.\0\0\0|\0\0\0.).{192}MAP[ \0]"
_FIRST_SIGNED_VERSION = 20140  # Before it, some programs took a byte to be unsigned.


def _find_arrays(file: Blob) -> Inventory:
    """Return the file's one array, unless its mode is one that mrcfile has no type for."""
    from mrcfile import utils
    from mrcfile.mrcinterpreter import MrcInterpreter

    # A permissive reader takes the wrong machine stamps that many programs write.
    with MrcInterpreter(stream_of(file), permissive=True, header_only=True) as reader:
        header = reader.header
        reader._read_only = True  # Otherwise closing it would write the header back.
    try:
        dtype = utils.data_dtype_from_header(header)
    except ValueError:
        return Inventory()
    shape = utils.data_shape_from_header(header)
    form = form_of(shape, dtype, picture_roles(len(shape)), "TZYX"[-len(shape) :])
    if not form or header.nsymbt < 0:
        raise ValueError("its header has a size that is impossible")
    # A bound on each part of a complex number is none on its phase.
    meaning = Meaning(is_measured=dtype.kind != "c")
    if dtype.itemsize == 1 and header.nversion < _FIRST_SIGNED_VERSION:
        # Only the bytes from 0 up then have one value, whichever sign a reader takes them for.
        meaning = meaning._replace(valid_range=(0, math.inf))
    return Inventory([StoredArray("map", form, header.nbytes + int(header.nsymbt), meaning)])


FORMAT = Instrument(
    name="MRC", library="mrcfile", find_arrays=_find_arrays, usual_saving=30
).file_format((".mrc", ".mrcs", ".map", ".ccp4", ".rec", ".st"), _SIGNATURE)
