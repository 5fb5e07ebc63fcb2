"""A bound on an instrument's file moves only measurements, and leaves its headers true."""

import io
from pathlib import Path

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
from astropy.io import fits
from instruments import (
    datasets_in,
    load,
    save_dicom,
    save_fits,
    save_hdf5,
    save_mrc,
    save_nifti,
    scene,
)

from bayesinr.bitstream.source import suffix_of
from bayesinr.io.formats.instruments.inventory import names_a_measurement

FLAT = 40, 56
STACK = 3, 40, 56
ERROR = 4
BOUNDS = [("--max-error", ERROR), ("--max-noise", 1, "--noise", "0,0,3")]
each_bound = pytest.mark.parametrize("bound", BOUNDS, ids=lambda bound: bound[0])


def bounded(cli, source, bound=BOUNDS[0]):
    """Return the file that comes back from under a bound, and what `compress` said."""
    ran = cli("compress", source, "-o", "a.bin", "--effort", "fast", *bound)
    restored = Path("back" + suffix_of(source))
    assert ran.status == cli("decompress", "a.bin", "-o", restored).status == 0
    assert cli("verify", "a.bin", "--against", source, "--allow", "bounded").status == 0
    return restored, ran.err


def largest_error(before, after):
    return np.nanmax(np.abs(before.astype(float) - after))


@pytest.mark.parametrize("dtype", [">i2", "<f4"])
@pytest.mark.parametrize(
    ("name", "save", "options"),
    [
        ("a.nii", save_nifti, {}),
        ("a.nii.gz", save_nifti, {}),
        ("a.fits", save_fits, {}),
        ("a.mrc", save_mrc, {}),
        ("a.h5", save_hdf5, {}),
        ("a.h5", save_hdf5, {"chunks": (2, 16, 24), "userblock_size": 512}),
    ],
)
def test_samples_move_within_the_bound_and_the_extremes_stay(cli, name, save, options, dtype):
    array = scene(STACK, dtype)
    restored, said = bounded(cli, save(name, array, **options))
    after = load(restored)
    assert said == "" and 0 < largest_error(array, after) <= ERROR
    assert (after.min(), after.max()) == (array.min(), array.max())
    assert cli("verify", "a.bin", "--against", name).status == 1


@each_bound
@pytest.mark.parametrize(
    ("name", "save", "options", "cause"),
    [
        ("a.dcm", save_dicom, {"PixelPaddingValue": 3}, "DICOM"),
        ("a.fits", save_fits, {"checksum": True}, "checksum"),
        ("a.fits", save_fits, {"checksum": "datasum"}, "checksum"),
        ("a.h5", save_hdf5, {"fletcher32": True}, "checksum"),
        ("a.h5", save_hdf5, {"attributes": {"md5": "00ff"}}, "checksum"),
    ],
)
def test_a_file_that_vouches_for_its_samples_stays_lossless(cli, name, save, options, cause, bound):
    source = save(name, scene(STACK, "<i2"), **options)
    restored, said = bounded(cli, source, bound)
    assert restored.read_bytes() == source.read_bytes()
    assert "stays lossless" in said and cause in said and len(said.splitlines()) == 1
    assert cli("info", "a.bin", "--json").rows[0]["lossless"]
    assert cli("compress", source, "-o", "b.bin", "--effort", "fast").status == 0
    assert Path("a.bin").read_bytes() == Path("b.bin").read_bytes()


def stored_values(path):
    if path.suffix == ".fits":
        return fits.getdata(io.BytesIO(path.read_bytes()), ignore_blank=True)
    return load(path)


@each_bound
@pytest.mark.parametrize(
    ("name", "save", "dtype", "options"),
    [
        ("a.fits", save_fits, ">i2", {"BLANK": 3}),
        ("a.h5", save_hdf5, "<i2", {"fillvalue": 3}),
        ("a.h5", save_hdf5, "<i2", {"fillvalue": 3, "chunks": (2, 16, 24)}),
        ("a.h5", save_hdf5, ">f4", {"attributes": {"_FillValue": [3.0]}}),
        ("a.h5", save_hdf5, "<i2", {"attributes": {"missing_value": 3}, "fillvalue": -32767}),
    ],
)
def test_a_blank_among_the_values_is_neither_moved_nor_taken(
    cli, name, save, dtype, options, bound
):
    array = scene(STACK, dtype)
    array[:, ::7, ::5] = 3
    restored, _ = bounded(cli, save(name, array, **options), bound)
    after = stored_values(restored)
    assert np.array_equal(after == 3, array == 3) and largest_error(array, after) > 0


@each_bound
@pytest.mark.parametrize(("name", "save"), [("a.fits", save_fits), ("a.nii", save_nifti)])
def test_nan_and_infinity_stay(cli, name, save, bound):
    array = scene(STACK, ">f4")
    array[0, :9] = np.nan
    array[1, 2, 3] = np.inf
    after = load(bounded(cli, save(name, array), bound)[0])
    is_special = ~np.isfinite(array)
    assert np.array_equal(after[is_special], array[is_special], equal_nan=True)
    assert 0 < largest_error(array[~is_special], after[~is_special]) < np.inf


@each_bound
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("<i2", {"_FillValue": 3, "missing_value": 5}),
        ("<i2", {"valid_range": [-10, 10]}),
        ("<f4", {"valid_max": 10}),
        ("<f4", {"units": "degrees_east"}),
        ("i1", {"_Unsigned": "true"}),
        ("<i2", {"flag_meanings": "cloud snow"}),
        ("<f4", {"CLASS": np.bytes_("DIMENSION_SCALE")}),
    ],
)
def test_values_that_a_bound_could_change_the_meaning_of_stay_exact(cli, dtype, attributes, bound):
    source = save_hdf5("a.h5", scene(STACK, dtype), attributes)
    restored, said = bounded(cli, source, bound)
    assert restored.read_bytes() == source.read_bytes() and "'scan/counts' exact" in said


def test_samples_within_their_valid_range_move_and_stay_within_it(cli):
    array = scene(STACK, "<i2").clip(-10, 10)
    array[:, ::7, ::5] = -999
    attributes = {"valid_range": [-10, 10], "_FillValue": -999}
    after = load(bounded(cli, save_hdf5("a.h5", array, attributes))[0])
    assert np.array_equal(np.abs(after) > 10, array == -999) and largest_error(array, after) > 0


def save_scaled_fits(path, array, scale):
    unit = fits.PrimaryHDU(array)
    unit.header["BSCALE"] = scale
    unit.writeto(path)


@pytest.mark.parametrize("scale", [2.0, -2.0, 0.25])
@pytest.mark.parametrize("name", ["a.fits", "a.nii", "a.h5"])
def test_a_bound_holds_for_the_stored_and_for_the_scaled_values(cli, name, scale):
    array = scene(STACK, ">i2")
    if name == "a.fits":
        save_scaled_fits(name, array, scale)
    elif name == "a.nii":
        save_nifti(name, array, scl_slope=scale, scl_inter=0)
    else:
        save_hdf5(name, array, {"scale_factor": scale})
    restored, said = bounded(cli, name)
    unapplied_scale = abs(scale) if name == "a.h5" else 1  # xarray applies it, and h5py does not.
    scaled_error = unapplied_scale * largest_error(load(name), load(restored))
    assert scaled_error == min(ERROR, ERROR * abs(scale))
    assert f"scales the samples by {scale:g}" in said


@each_bound
def test_only_the_measurements_among_datasets_move(cli, bound):
    companions = ["lat", "depths", "labels/cells", "frameIndex", "rain", "kinds"]
    with h5py.File("a.h5", "w") as file:
        for seed, name in enumerate(["heat", "dew", *companions[:-1]]):
            file[name] = scene((40 + seed % 2, 56), "<f4", seed)
            file[name].attrs["units"] = "mm" if name == "rain" else "K"
        file["heat"].attrs["coordinates"] = "lat depths"
        file["zenith"] = scene(STACK, "<f4")
        file["zenith"].attrs["units"] = "K"
        file["kinds"] = scene(STACK, "i1").view(h5py.enum_dtype({"a": 0, "b": 1}, "i1"))
        file["seconds"] = scene((2000,), "<f8")
    restored, said = bounded(cli, "a.h5", bound)
    before = datasets_in("a.h5")
    after = datasets_in(restored)
    assert {name for name in before if largest_error(before[name], after[name])} == {
        "heat",
        "dew",
        "zenith",
    }
    assert all(name in said for name in companions)


@each_bound
def test_only_the_measurements_among_a_fits_files_units_move(cli, bound):
    names = ["SCI", "ERR", "DQ", "WHT"]
    units = [fits.ImageHDU(scene(STACK, ">f4", len(name)), name=name) for name in names]
    restored, _ = bounded(cli, save_fits("a.fits", None, *units), bound)
    errors = [largest_error(fits.getdata("a.fits", x), fits.getdata(restored, x)) for x in names]
    assert errors[0] > 0 and errors[1:] == [0, 0, 0]


def test_each_unit_keeps_the_extremes_that_its_header_states(cli):
    units = [fits.ImageHDU(scene((40, 56), ">i2", seed) // (seed + 1)) for seed in range(3)]
    for unit in units:
        unit.header.update(DATAMIN=int(unit.data.min()), DATAMAX=int(unit.data.max()))
    restored, _ = bounded(cli, save_fits("a.fits", None, *units))
    for number in (1, 2, 3):
        after, header = fits.getdata(restored, number, header=True)
        assert (after.min(), after.max()) == (header["DATAMIN"], header["DATAMAX"])


def test_an_mrc_stays_valid_under_a_bound_that_is_small_beside_its_values(cli):
    restored, _ = bounded(cli, save_mrc("a.mrc", scene(STACK, "<u2") * 9))
    with mrcfile.open(restored) as file:
        assert (file.data.min(), file.data.max()) == (file.header.dmin, file.header.dmax)
        assert abs(file.data.mean() - file.header.dmean) <= ERROR
        assert abs(file.data.std() - file.header.rms) <= ERROR


def test_the_bytes_of_an_old_mrc_may_be_unsigned_and_so_never_wrap(cli):
    source = save_mrc("a.mrc", scene(STACK, "i1"))
    with mrcfile.open(source, "r+") as file:
        file.header.nversion = 0
    assert bounded(cli, source)[0].read_bytes() == source.read_bytes()


@each_bound
def test_a_nifti_of_labels_or_of_complex_numbers_stays_exact(cli, bound):
    labels = nibabel.nifti1.intent_codes["label"]
    labelled = save_nifti("a.nii", scene(STACK, "<i2"), intent_code=labels)
    waves = save_nifti("b.nii", scene(STACK, "<f4") * np.complex64(1 + 1j))
    for source in (labelled, waves):
        restored, said = bounded(cli, source, (*bound, "--force"))
        assert restored.read_bytes() == source.read_bytes() and "exact" in said
        restored.unlink()


def test_names_tell_measurements_from_their_companions():
    measured = ["SCI", "entry/data/data", "position_1/TimePoint 0/Data", "plate", "time_series", ""]
    others = [
        "DQ",
        "VAR_POISSON",
        "labels/0",
        "cellIDs_mask",
        "nav_lat",
        "XLONG",
        "grid/X",
        "D2IMARR",
    ]
    assert all(map(names_a_measurement, measured)) and not any(map(names_a_measurement, others))


@each_bound
def test_a_companion_moves_only_if_it_is_plainly_the_same_measurement(cli, bound):
    def chip(seed):
        return scene(FLAT, ">f4", seed) + np.float32(2000)

    arrays = {"SCI": chip(0), "SOUTH": chip(1), "FLATNESS": chip(2) / 2000, "SKY": chip(3) - 2000}
    units = [fits.ImageHDU(array, name=name) for name, array in arrays.items()]
    units.append(fits.ImageHDU(chip(4)[:30] / 3, name="SCI", ver=2))
    restored, said = bounded(cli, save_fits("a.fits", None, *units), bound)
    has_moved = [
        largest_error(fits.getdata("a.fits", number), fits.getdata(restored, number)) > 0
        for number in range(1, 6)
    ]
    assert has_moved == [True, True, False, False, True]
    assert "moves only 'SCI', 'SOUTH'" in said and "'FLATNESS', 'SKY' exact" in said


def test_unnamed_units_of_unlike_ranges_stay_exact(cli):
    source = save_fits("a.fits", scene(FLAT, ">f4"), scene(FLAT, ">f4", 1) / np.float32(1000))
    restored, said = bounded(cli, source)
    assert restored.read_bytes() == source.read_bytes() and "'HDU 1' exact" in said


def test_a_dataset_that_nothing_marks_stays_exact_beside_the_picture(cli):
    with h5py.File(save_hdf5("a.h5", scene(STACK, "<f8")), "a") as file:
        file["poses"] = scene((500, 3, 3), "<f8") / 20
    before = datasets_in("a.h5")
    after = datasets_in(bounded(cli, "a.h5")[0])
    assert {name for name in before if largest_error(before[name], after[name])} == {"scan/counts"}


@each_bound
@pytest.mark.parametrize(("dtype", "level"), [("u2", 110), (">i2", 10), (">f4", 10.3)])
def test_no_sample_moves_at_or_across_a_declared_saturation(cli, dtype, level, bound):
    array = scene(STACK, dtype)
    restored, _ = bounded(cli, save_fits("a.fits", array.copy(), SATURATE=level), bound)
    after = load(restored)
    is_saturated = array >= level
    assert 0.05 < is_saturated.mean() < 0.5 and np.array_equal(after >= level, is_saturated)
    assert np.array_equal(after[is_saturated], array[is_saturated])
    assert (after != array).mean() > 0.3


@pytest.mark.parametrize("place", ["root", "group", "dataset"])
def test_a_checksum_anywhere_in_an_hdf5_file_keeps_it_lossless(cli, place):
    source = save_hdf5("a.h5", scene(STACK, "<i2"))
    with h5py.File(source, "a") as file:
        holder = {"root": file.attrs, "group": file["scan"].attrs, "dataset": file["scan"]}[place]
        holder["sha256"] = "00ff"
    restored, said = bounded(cli, source)
    assert restored.read_bytes() == source.read_bytes() and "checksum" in said


def test_a_dataset_that_stays_bytes_is_named(cli):
    with h5py.File(save_hdf5("a.h5", scene(STACK, "<i2")), "a") as file:
        file.create_dataset("narrow", data=scene(FLAT, "<i2"), chunks=(2, 2))
    assert "the bound is not used on 'narrow'" in bounded(cli, "a.h5")[1]


@each_bound
def test_a_blank_that_the_type_cannot_hold_stands_for_no_value(cli, bound):
    array = scene(STACK, "u1")
    plain = load(bounded(cli, save_hdf5("a.h5", array), bound)[0])
    source = save_hdf5("a.h5", array, {"missing_value": 256 + 101})
    Path("back.h5").unlink()
    assert np.array_equal(load(bounded(cli, source, (*bound, "--force"))[0]), plain)


@pytest.mark.parametrize(("name", "options"), [("t", {}), ("counts", {"compression": "gzip"})])
def test_a_companion_does_not_move_in_place_of_a_picture_that_cannot(cli, name, options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset(name, data=scene(STACK, "<i2"), **options)
        file["angles"] = scene(FLAT, "<f8")
    restored, said = bounded(cli, "a.h5")
    assert restored.read_bytes() == Path("a.h5").read_bytes() and "'angles'" in said
