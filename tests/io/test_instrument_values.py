"""What is read from an instrument's file is what its own library gives, or else is refused."""

import gzip
import io
import os
import tarfile
import warnings
import zlib
from pathlib import Path

import h5py
import numpy as np
import pydicom
import pytest
import tifffile
from astropy.io import fits
from instruments import datasets_in, load, save_dicom, save_fits, save_hdf5, save_nifti, scene
from pydicom import uid
from sensors import CCD, record, smooth

import bayesinr
from bayesinr.bitstream.envelope import version_of
from bayesinr.bitstream.rescaling import unpack_rescalings
from bayesinr.errors import FormatError, ImageError
from bayesinr.io.formats.instruments import mrc, stacks
from bayesinr.io.limits import Limits
from bayesinr.io.opening import split_of
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.limits import MAX_PIXELS

FAST = ("--effort", "fast")
FLAT = 40, 56
STACK = 3, 40, 56
PYDICOM_FILES = Path(pydicom.__file__).parent / "data" / "test_files"


def compressed(path, **options):
    """Return a file compressed, having checked that it comes back."""
    data = bayesinr.compress(path, **options)
    assert bayesinr.decompress_file(data) == Path(path).read_bytes()
    return data


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_each_of_pydicoms_files_gives_its_pixel_array_or_no_picture():
    opened = set()
    for path in PYDICOM_FILES.glob("*.dcm"):
        if path.name == "no_meta.dcm":  # It starts with a stray byte.
            continue
        data = compressed(path, effort="fast")
        try:
            array = bayesinr.decompress_array(data)
        except ImageError as error:
            assert "cannot be converted" in str(error)
            continue
        assert np.array_equal(array, pydicom.dcmread(path).pixel_array), path.name
        opened.add(path.name)
    assert {"CT_small.dcm", "ExplVR_BigEnd.dcm", "rtdose_expb.dcm"} <= opened


@pytest.mark.parametrize(
    ("dtype", "odd_value", "opens"),
    [("<i2", -2048, True), ("<i2", 4095, False), ("<u2", 4095, True), ("<u2", 4096, False)],
)
def test_a_dicom_whose_unused_bits_would_be_masked_gives_no_picture(cli, dtype, odd_value, opens):
    array = scene(STACK, dtype)
    array[-1, -1, -1] = odd_value
    save_dicom("a.dcm", array, BitsStored=12, HighBit=11)
    Path("a.bin").write_bytes(compressed("a.dcm", effort="fast"))
    ran = cli("decompress", "a.bin", "-o", "a.tif")
    if opens:
        assert np.array_equal(tifffile.imread("a.tif"), load("a.dcm"))
    else:
        assert ran.refused("cannot be converted") and not np.array_equal(array, load("a.dcm"))


def test_a_dicom_of_luma_and_chroma_is_coded_as_samples_and_gives_no_picture(cli):
    array = scene((*FLAT, 3), "u1")
    source = save_dicom("a.dcm", array, colours=3, PhotometricInterpretation="YBR_FULL")
    assert len(split_of(source.read_bytes(), MAX_PIXELS).samples) == 1
    with pytest.raises(ImageError, match="cannot be converted"):
        bayesinr.decompress_array(compressed(source, effort="fast"))


def test_a_dicom_whose_compressed_pixels_are_cut_is_said_to_be_damaged(cli):
    Path("a.dcm").write_bytes((PYDICOM_FILES / "MR_small_jp2klossless.dcm").read_bytes()[:-900])
    assert "may be damaged" in cli("compress", "a.dcm").err
    assert cli("compress", PYDICOM_FILES / "UN_sequence.dcm", "-o", "b.bin").err == ""


@pytest.mark.parametrize("dtype", ["i1", "u2", "u4", "u8"])
def test_a_fits_file_gives_the_type_that_its_zero_stands_for(cli, dtype):
    array = scene(STACK, dtype)
    array.flat[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    data = compressed(save_fits("a.fits", array.copy()))
    opened = bayesinr.decompress_array(data)
    assert opened.dtype.newbyteorder("=") == dtype and np.array_equal(opened, array)
    assert np.array_equal(load("a.fits"), array) and version_of(data) == 4


def test_the_blank_of_an_unsigned_fits_file_stays_under_a_bound(cli):
    array = scene(STACK, "u2")
    array[:, ::7, ::5] = 103
    save_fits("a.fits", array.copy(), BLANK=103 - 2**15)
    after = bayesinr.decompress_array(bayesinr.compress("a.fits", max_error=4, effort="fast"))
    assert np.array_equal(after == 103, array == 103) and (after != array).any()


@pytest.mark.parametrize(
    ("name", "save", "options"),
    [
        ("a.dcm", save_dicom, {"RescaleSlope": 0.5, "RescaleIntercept": -1024}),
        ("a.nii", save_nifti, {"scl_slope": 0.5, "scl_inter": -1024}),
        ("a.h5", save_hdf5, {"attributes": {"scale_factor": 0.5, "add_offset": -1024}}),
    ],
)
def test_a_conversion_gives_the_numbers_of_the_scale_that_it_leaves(cli, name, save, options):
    save(name, scene(STACK, "<i2"), **options)
    assert cli("compress", name, *FAST).status == 0
    assert "by 0.5 and add -1024 " in cli("decompress", "a.bin", "-o", "a.tif").err
    assert cli("decompress", "a.bin", "-o", "a.png").refused("int16", ".tif")


@pytest.mark.parametrize("content", [b"\0" * 15, b"\0" * 16, b"\xff" * 16])
def test_an_impossible_scale_is_refused(content):
    with pytest.raises(FormatError, match="scale is impossible"):
        unpack_rescalings(content)


@pytest.mark.parametrize("is_scaled", [False, True])
def test_info_gives_an_estimated_noise_as_the_option_takes_it(cli, is_scaled):
    counts = record(smooth(256), CCD)
    np.save("plain.npy", counts)
    scale, zero = (2, 500) if is_scaled else (1, 0)
    unit = fits.PrimaryHDU(counts.astype("i2") if is_scaled else counts)
    if is_scaled:
        unit.header.update(BSCALE=scale, BZERO=zero)
    unit.writeto("a.fits")
    for name in ("plain.npy", "a.fits"):
        assert cli("compress", name, "--max-noise", 0.5, *FAST).status == 0
    (plain,) = cli("info", "plain.bin", "--json").rows
    (shown,) = cli("info", "a.bin", "--json").rows
    assert shown["noise_gain"][0] == pytest.approx(scale * plain["noise_gain"][0])
    assert shown["noise_offset"][0] == pytest.approx(scale * plain["noise_offset"][0] + zero)


@pytest.mark.parametrize("user_block", [1024, 2**13, 2**18])
def test_an_hdf5_file_is_found_after_a_user_block_of_any_length(cli, user_block):
    os.mkdir("in")
    array = scene(STACK, "<i2")
    source = save_hdf5("in/scan", array, userblock_size=user_block, chunks=(1, 16, 32))
    assert cli("compress", "in", "-o", "out", *FAST).status == 0
    assert np.array_equal(bayesinr.open("out/scan.bin"), array)
    assert bayesinr.decompress_file("out/scan.bin") == source.read_bytes()


@pytest.mark.parametrize(
    ("fill", "opens"),
    [(np.complex64(2 + 2j), True), (np.complex64(1 + 2j), False), (np.float32(-0.0), True)],
)
def test_an_absent_chunk_gives_every_bit_of_the_fill_value_or_no_picture(cli, fill, opens):
    with h5py.File("a.h5", "w") as file:
        waves = file.create_dataset("waves", STACK, fill.dtype, chunks=(1, *FLAT), fillvalue=fill)
        waves[0] = scene(FLAT, "<f4").astype(fill.dtype)
    data = compressed("a.h5", effort="fast")
    if opens:
        assert bayesinr.decompress_array(data).tobytes() == datasets_in("a.h5")["waves"].tobytes()
    else:
        with pytest.raises(ImageError, match="cannot be converted"):
            bayesinr.decompress_array(data)


@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_chunks_at_uneven_offsets_cost_no_more_than_the_remainder_deflated(
    cli, version, user_block
):
    array = scene((300, 16, 24), "<i2")
    lengths = np.random.default_rng(0).integers(1, 900, len(array))
    with h5py.File("a.h5", "w", libver=version, userblock_size=user_block) as file:
        film = file.create_dataset(
            "film", (0, 16, 24), "<i2", maxshape=(None, 16, 24), chunks=(1, 16, 24)
        )
        for number, frame in enumerate(array):
            film.resize(number + 1, axis=0)
            film[number] = frame
            file[f"log/{number}"] = np.zeros(lengths[number], "u1")
            file.flush()
    remainder = Path("a.h5").read_bytes()
    for frame in array:
        remainder = remainder.replace(frame.tobytes(), b"")
    most_bytes = len(bayesinr.compress(array, effort="fast")) + len(
        zlib.compress(remainder, 9, -15)
    )
    assert len(compressed("a.h5", effort="fast")) <= most_bytes + 100


def test_a_sound_file_that_is_kept_whole_is_not_called_damaged(cli, monkeypatch):
    monkeypatch.setattr(RasterLayout, "is_valid", lambda layout: False)
    said = cli("compress", save_fits("a.fits", scene(STACK, ">i2"))).err
    assert "kept whole" in said and "more pieces" in said and "damaged" not in said


def test_arrays_past_a_decoders_limit_stay_bytes_and_a_bound_says_so(cli, monkeypatch):
    monkeypatch.setattr(stacks, "MOST_RASTERS", 6)
    small = [fits.ImageHDU(scene(FLAT, ">i2", seed), name=f"CUT{seed}") for seed in range(3)]
    save_fits("a.fits", scene((4, *FLAT), ">i2"), *small)
    assert "not used on 'CUT0'" in cli("compress", "a.fits", "--max-error", 2, *FAST).err


def test_reading_a_damaged_file_raises_only_the_packages_error():
    with pytest.raises(ImageError, match="may be damaged"):
        mrc.FORMAT.read(b"MAP ", Limits())
    with pytest.raises(ImageError, match="may be damaged"):
        mrc.FORMAT.count_pixels(b"MAP ")


def in_tar(data):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.USTAR_FORMAT) as file:
        entry = tarfile.TarInfo("a.dcm")
        entry.size = len(data)
        file.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def test_stripping_metadata_copies_no_dicom_in_any_wrapping_and_warns_of_the_rest(cli):
    os.mkdir("in")
    data = save_dicom("a.dcm", scene(FLAT, "<u2"), uid.ImplicitVRLittleEndian).read_bytes()
    variants = [gzip.compress(data), in_tar(data), gzip.compress(in_tar(data)), data[128:]]
    variants.append(data[data.index(b"\x08\0\x16\0") :])
    for name in ("ExplVR_BigEndNoMeta", "ExplVR_LitEndNoMeta", "no_meta", "rtstruct"):
        variants.append((PYDICOM_FILES / f"{name}.dcm").read_bytes())
    for number, variant in enumerate(variants):
        Path(f"in/scan{number}").write_bytes(variant)
    Path("in/notes.txt").write_text("Jane Doe came at noon.")
    ran = cli("compress", "in", "-o", "out", "--strip-metadata", "--copy-others", "--lossless")
    assert ran.status == 1 and "copies keep all that they hold" in ran.err
    assert [path.name for path in Path("out").glob("[!.]*")] == ["notes.txt"]


def test_a_folder_whose_images_are_all_skipped_says_why(cli):
    os.mkdir("in")
    save_dicom("in/a.dcm", scene(FLAT, "<u2"))
    ran = cli("compress", "-r", "in", "-o", "out", "--quality", 50)
    assert ran.refused("a.dcm", "never made lossy") and "no images" not in ran.err


def test_a_file_that_is_named_by_a_uid_keeps_all_its_name(cli):
    for name in ("2.25.1029384756", "2.25.1029384757", "CT.1.2.840.7"):
        source = save_dicom(name, scene(FLAT, "<u2"))
        assert cli("compress", name, *FAST).status == cli("decompress", f"{name}.bin").status == 0
        assert Path(f"{name}.decoded").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("is_split", [True, False])
def test_a_gzipped_nifti_gives_its_content_under_the_plain_extension(cli, is_split):
    content = gzip.decompress(save_nifti("a.nii.gz", scene(STACK, "<i2")).read_bytes())
    if not is_split:
        content = content[:-9]
        Path("a.nii.gz").write_bytes(gzip.compress(content))
    with warnings.catch_warnings(action="ignore"):
        Path("a.bin").write_bytes(bayesinr.compress("a.nii.gz", effort="fast"))
    assert cli("decompress", "a.bin", "-o", "b.nii").status == 0
    assert Path("b.nii").read_bytes() == content
    assert cli("decompress", "a.bin", "-o", "b.xyz").refused("b.xyz", ".nii.gz")


def test_a_region_in_an_instruments_format_is_refused_with_the_formats_that_can(cli):
    assert cli("compress", save_dicom("a.dcm", scene(FLAT, "<u2")), *FAST).status == 0
    ran = cli("decompress", "a.bin", "--region", "8,4,16,16", "-o", "r.dcm")
    assert ran.refused("a region", ".tif") and "x.dcm" not in ran.err
