"""A whole-slide TIFF is taken for a measurement, and comes back byte for byte."""

import numpy as np
import pytest
import tifffile
from helpers import photo, quick

import bayesinr

DESCRIPTION = "Aperio Image Library\n64x48 |AppMag = 20|MPP = 0.5"


@pytest.mark.parametrize("tile", [None, (16, 16)])
def test_an_aperio_tiff_is_a_measurement_in_strips_and_in_tiles(tmp_path, tile):
    source = tmp_path / "a.tif"
    tifffile.imwrite(source, photo(), description=DESCRIPTION, metadata=None, tile=tile)
    assert np.array_equal(bayesinr.decompress_array(quick(source)), photo())


@pytest.mark.filterwarnings("ignore:the bound is not used")
@pytest.mark.parametrize("target", [{"lossless": True}, {"max_error": 2}], ids=str)
@pytest.mark.parametrize("label_type", [0, 1])
def test_a_slide_with_a_label_in_lzw_comes_back_byte_for_byte(tmp_path, target, label_type):
    source = tmp_path / "a.tif"
    with tifffile.TiffWriter(source) as tiff:
        tiff.write(photo(), compression="jpeg", description=DESCRIPTION, metadata=None)
        tiff.write(photo(160, 160), compression="lzw", subfiletype=label_type, metadata=None)
    assert bayesinr.decompress_file(quick(source, **target)) == source.read_bytes()
