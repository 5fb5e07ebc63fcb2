"""The C decoder shows the main array of an instrument's file, as the package opens it."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from c_program import built, program_of
from instruments import save_dicom, save_fits, save_hdf5, save_mrc, save_nifti, scene

import bayesinr
from bayesinr.decode.c_decoder import left_out
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions

pytestmark = pytest.mark.slow
STACK = 3, 40, 56


def save_dicom_that_starts_as_a_tiff(path, array):
    data = save_dicom(path, array).read_bytes()
    Path(path).write_bytes(b"II*\0" + data[4:])


@pytest.mark.parametrize("max_error", [0, 2])
@pytest.mark.parametrize(
    ("name", "save", "dtype"),
    [
        ("a.dcm", save_dicom_that_starts_as_a_tiff, "<i2"),
        ("a.nii", save_nifti, ">f4"),
        ("a.nii.gz", save_nifti, "<u2"),
        ("a.fits", lambda path, array: save_fits(path, array, fits.ImageHDU(array[0])), ">i2"),
        ("a.fits", save_fits, ">u2"),
        ("a.nii", lambda path, array: save_nifti(path, array, scl_slope=2, scl_inter=9), "<i2"),
        ("a.mrc", save_mrc, "<f4"),
        ("a.h5", lambda path, array: save_hdf5(path, array, chunks=(2, 16, 24)), ">u2"),
    ],
)
def test_the_c_decoder_gives_the_array(cli, name, save, dtype, max_error):
    save(name, scene(STACK, dtype))
    assert cli("compress", name, "--max-error", max_error).status == 0
    decode = program_of(built("usual"))
    assert decode("a.bin", "a.npy").status == 0
    assert decode("a.bin", "page.npy", "--page", 2).status == 0
    opened = bayesinr.open("a.bin")
    assert np.load("a.npy").dtype == dtype and np.array_equal(np.load("a.npy"), opened)
    assert np.array_equal(np.load("page.npy"), opened[1])
    assert left_out(open_file(Path("a.bin").read_bytes(), None, None, DecodeOptions())) is None


def test_the_other_arrays_are_further_pages(cli):
    quality = scene((2, 30, 30), ">i4")
    weights = scene((20, 30), ">f4")
    save_fits("a.fits", scene(STACK, ">i2"), weights, quality)
    assert cli("compress", "a.fits").status == 0
    decode = program_of(built("usual"))
    for page, expected in ((5, quality[1]), (6, weights)):
        assert decode("a.bin", f"{page}.npy", "--page", page).status == 0
        assert np.array_equal(np.load(f"{page}.npy"), expected)
    assert "1 to 6" in decode("a.bin", "7.npy", "--page", 7).err
