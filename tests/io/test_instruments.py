"""DICOM, NIfTI, FITS, MRC and HDF5 are split into samples and a remainder, and come back."""

import gzip
import os
import pickle
import shutil
import sys
import zlib
from functools import partial
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from astropy.io import fits
from helpers import PINNED, python
from instruments import (
    LIBRARIES,
    datasets_in,
    load,
    save_dicom,
    save_fits,
    save_hdf5,
    save_mrc,
    save_nifti,
    scene,
)
from PIL import Image
from pydicom import uid

import bayesinr
from bayesinr.archive.names import stem_of
from bayesinr.bitstream.envelope import version_of
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.source import Packing, suffix_of
from bayesinr.io.limits import Limits
from bayesinr.io.opening import open_source
from bayesinr.io.source import Keeping
from bayesinr.limits import MAX_PIXELS

FAST = ("--effort", "fast")
FLAT = 40, 56
STACK = 3, 40, 56
SAVERS = {
    "a.dcm": save_dicom,
    "a.nii": save_nifti,
    "a.nii.gz": save_nifti,
    "a.fits": save_fits,
    "a.mrc": save_mrc,
    "a.h5": save_hdf5,
}
# A file's name, its array's shape and type, and the options of its saver.
KINDS = [
    ("a.dcm", FLAT, "<i2", {}),
    ("a.dcm", STACK, ">u2", {}),
    ("a.dcm", (41, 55), "u1", {"syntax": uid.ImplicitVRLittleEndian}),
    ("a.dcm", STACK, "<f4", {}),
    ("a.dcm", (*FLAT, 3), "u1", {"colours": 3}),
    ("a.dcm", (*STACK, 3), "u1", {"colours": 3, "is_planar": True}),
    ("a.nii", (2, *STACK), "<i2", {}),
    ("a.nii", STACK, ">f8", {}),
    ("a.nii", FLAT, ">i4", {"image_class": nibabel.Nifti2Image}),
    ("a.nii.gz", (2, *STACK), "<i2", {}),
    ("a.nii.gz", STACK, ">f4", {"image_class": nibabel.Nifti2Image}),
    ("a.fits", FLAT, ">i2", {}),
    ("a.fits", STACK, ">f4", {}),
    ("a.fits", FLAT, ">i8", {}),
    ("a.fits", (3000,), "u1", {}),
    ("a.mrc", STACK, "<u2", {}),
    ("a.mrc", (2, *STACK), ">f4", {}),
    ("a.mrc", FLAT, "i1", {}),
    ("a.mrc", FLAT, "<f2", {}),
    ("a.h5", STACK, "<u2", {}),
    ("a.h5", STACK, ">f8", {"userblock_size": 512}),
    ("a.h5", (*FLAT, 3), "u1", {}),
    ("a.h5", STACK, ">i2", {"chunks": (2, 16, 24), "userblock_size": 512}),
    ("a.h5", (3, *STACK), "<f4", {"chunks": (2, 2, 32, 32), "fillvalue": -7}),
    ("a.h5", (*FLAT, 3), "<u2", {"chunks": (16, 16, 2), "fletcher32": True}),
    ("a.h5", FLAT, "<u2", {"chunks": (64, 32), "maxshape": (None, None)}),
    ("a.h5", STACK, "<i2", {"chunks": (1, 16, 24), "fillvalue": 9, "fill_time": "never"}),
]
each_kind = pytest.mark.parametrize(("name", "shape", "dtype", "options"), KINDS, ids=str)
each_format = pytest.mark.parametrize("name", SAVERS)


def content_of(path):
    data = Path(path).read_bytes()
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def packing_of(path):
    return unpack(Path(path).read_bytes(), MAX_PIXELS).source.packing


def comes_back(cli, source, *options):
    """Compress a file to `a.bin`, assert that it is restored, and return what `compress` said."""
    ran = cli("compress", source, "-o", "a.bin", "--force", *FAST, *options)
    restored = "back" + suffix_of(source)
    assert ran.status == cli("decompress", "a.bin", "-o", restored, "--force").status == 0
    assert content_of(restored) == content_of(source)
    assert cli("verify", "a.bin", "--against", source).status == 0
    return ran.err


@pytest.fixture
def without_libraries(monkeypatch):
    """Return a function after which none of the five libraries can be imported."""

    def remove():
        for module in [*LIBRARIES, *sys.modules]:
            if module.partition(".")[0] in LIBRARIES:
                monkeypatch.setitem(sys.modules, module, None)

    return remove


@each_kind
def test_a_file_comes_back_and_opens_as_its_library_reads_it(cli, name, shape, dtype, options):
    array = scene(shape, dtype)
    source = SAVERS[name](name, array, **options)
    assert comes_back(cli, source) == ""
    opened = bayesinr.open("a.bin")
    assert packing_of("a.bin") >= Packing.RASTERS
    assert opened.shape == shape and opened.dtype == dtype
    assert np.array_equal(opened[...], load(source))
    is_new = name.endswith(".gz") or "chunks" in options
    assert (packing_of("a.bin") > Packing.RASTERS) == is_new
    assert version_of(Path("a.bin").read_bytes()) == 4 or not is_new


@pytest.mark.parametrize("name", [*SAVERS, "chunks.h5"])
def test_a_file_is_within_100_bytes_of_its_array_and_its_deflated_remainder(cli, name):
    array = scene((4, 64, 96), ">i2")
    array.flat[0] = 12345  # So that its bytes can be found.
    if name == "chunks.h5":
        source = save_hdf5(name, array, chunks=(2, 32, 48))
        pieces = [array[z : z + 2, y : y + 32, x : x + 48] for z, y, x in CORNERS]
    else:
        source = SAVERS[name](name, array)
        pieces = [array]
    remainder = content_of(source)
    for piece in pieces:
        remainder = remainder.replace(piece.tobytes(), b"")
    assert len(remainder) == len(content_of(source)) - array.nbytes
    as_array = bayesinr.compress(array, effort="fast")
    most_bytes = len(as_array) + len(zlib.compress(remainder, 9, -15)) + 100
    assert len(bayesinr.compress(source, effort="fast")) <= most_bytes


CORNERS = [(z, y, x) for z in (0, 2) for y in (0, 32) for x in (0, 48)]


@each_format
def test_restoring_and_reading_parts_need_no_library(cli, without_libraries, name):
    array = scene(STACK, "<u2" if name != "a.fits" else "u1")
    source = SAVERS[name](name, array)
    assert cli("compress", source, *FAST).status == 0
    without_libraries()
    assert cli("decompress", "a.bin").status == 0
    assert content_of("a.decoded" + suffix_of(name)) == content_of(source)
    assert cli("verify", "a.bin", "--against", source).status == 0
    assert np.array_equal(bayesinr.open("a.bin")[1, 5:9], array[1, 5:9])
    ran = cli("decompress", "a.bin", "--region", "8,4,16,10", "-o", "part.npy")
    assert "headers are not kept" in ran.err
    assert np.array_equal(np.load("part.npy"), array[:, 4:14, 8:24])
    assert cli("decompress", "a.bin", "--page", 2, "-o", "page.png").status == 0
    assert np.array_equal(Image.open("page.png"), array[1])
    assert cli("decompress", "a.bin", "-o", "all.tif").status == 0
    assert np.array_equal(tifffile.imread("all.tif"), array)
    assert cli("decompress", "a.bin", "--page", 4, "-o", "x.png").refused("1 to 3", status=1)


@each_format
def test_without_its_library_a_file_is_kept_whole_and_told_the_saving(cli, without_libraries, name):
    source = SAVERS[name](name, scene(STACK, "<i2"))
    without_libraries()
    said = comes_back(cli, source)
    assert "kept whole" in said and "bayesinr[lab]" in said and "% smaller" in said
    assert Path("back" + suffix_of(name)).read_bytes() == source.read_bytes()
    assert cli("decompress", "a.bin", "-o", "b.png").refused("cannot be converted")


@pytest.mark.slow
def test_a_library_is_imported_only_for_a_file_of_its_format(tmp_path):
    save_mrc(tmp_path / "a.mrc", scene(STACK, "<i2"))
    code = f"""
import sys, bayesinr
bayesinr.compress("a.mrc", effort="fast")
print(*sys.modules.keys() & {set(LIBRARIES)})
"""
    assert python("-c", code, cwd=tmp_path).stdout.split() == [b"mrcfile"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "plain_name"),
    [*zip(SAVERS, 2 * ["1.2.840.113619.2.55.3", "2.25.123456789012345", "IM0001"], strict=True)],
)
def test_a_file_is_known_without_its_extension(cli, name, plain_name):
    array = scene(FLAT, "<i2")
    os.mkdir("in")
    source = SAVERS[name](name, array).rename(Path("in", plain_name))
    assert cli("compress", "in", "-o", "out", *FAST).status == 0
    (stored,) = Path("out").glob("*.bin")
    assert np.array_equal(bayesinr.open(stored), array)
    assert cli("decompress", "out", "-o", "back").status == 0
    assert content_of(Path("back", plain_name)) == content_of(source)
    assert cli("decompress", stored, "-o", name).status == 0
    assert np.array_equal(load(name), array)


def test_a_dicom_is_split_whatever_its_preamble_and_without_one(cli):
    array = scene(FLAT, "<i2")
    data = save_dicom("a.dcm", array, uid.ImplicitVRLittleEndian).read_bytes()
    first_element = data.index(b"\x08\0\x05\0")
    for variant in (b"II*\0\x08" + data[5:], data[132:], data[first_element:]):
        Path("scan").write_bytes(variant)
        assert comes_back(cli, "scan") == ""
        assert np.array_equal(bayesinr.open("a.bin"), array)


def test_a_file_that_only_has_such_an_extension_is_one_more_file(cli):
    os.mkdir("in")
    Path("in/script.js.map").write_text("{}" * 400)
    Path("in/mill.nc").write_text("G0 X1")
    Path("in/numbers").write_bytes(np.array([2, 4, 8, 2] * 99, "<i4").tobytes())
    Path("in/notes.gz").write_bytes(gzip.compress(bytes(2000)))
    assert cli("compress", "in", "-o", "out", "--copy-others").status == 0
    for path in Path("in").iterdir():
        assert Path("out", path.name).read_bytes() == path.read_bytes()


def test_like_units_are_one_stack_and_the_others_are_further_pages(cli):
    chips = [scene(FLAT, ">f4", seed) for seed in range(3)]
    quality = scene((2, 30, 30), ">i2")
    source = save_fits("a.fits", None, fits.ImageHDU(quality, name="DQ"), *chips)
    assert comes_back(cli, source) == ""
    assert np.array_equal(bayesinr.open("a.bin"), chips)
    assert "--page 4 to 5" in cli("decompress", "a.bin", "-o", "main.npy").err
    assert np.array_equal(np.load("main.npy"), chips)
    assert cli("decompress", "a.bin", "--page", 5, "--region", "1,2,3,4").status == 0
    assert np.array_equal(np.load("a.decoded.npy"), quality[1, 2:6, 1:4])
    data = Path("a.bin").read_bytes()
    assert np.array_equal(bayesinr.decompress_array(data, page=4), quality[0])
    assert cli("info", "a.bin", "--json").rows[0]["pages"] == 5


def test_datasets_of_every_kind_come_back_together(cli):
    frames = scene(STACK, "<u2")
    with h5py.File("a.h5", "w") as file:
        for number, frame in enumerate(frames):
            file.create_dataset(f"frames/{number}", data=frame, chunks=(16, 32))
        file["again"] = file["frames/0"]
        file["dark"] = scene((30, 30), ">f4")
        file["waves"] = scene((20, 20), "<f4") * np.complex64(1 + 2j)
        file["is_lit"] = scene((40, 40), "i1") > 0
        file["records"] = np.zeros((30, 30), [("a", "i2"), ("b", "f4")])
        file["words"] = [["a", "b"], ["c", "d"]]
        file["nothing"] = h5py.Empty("f4")
        file.create_dataset("unwritten", (100, 100), "u2")
        file.create_dataset("packed", data=scene((30, 30), "u2"), compression="gzip")
    assert comes_back(cli, "a.h5") == ""
    assert np.array_equal(bayesinr.open("a.bin"), frames)


def test_chunks_that_were_never_written_read_as_the_fill_value(cli):
    with h5py.File("a.h5", "w") as file:
        counts = file.create_dataset("scan/counts", (6, 40, 56), "<i2", chunks=(2, 32, 32))
        counts[4:, :30] = scene((2, 30, 56), "<i2")
        counts[0] = scene(FLAT, "<i2")
    assert comes_back(cli, "a.h5") == ""
    assert np.array_equal(bayesinr.open("a.bin"), load("a.h5"))
    assert cli("compress", "a.h5", "-o", "b.bin", "--max-error", 4, *FAST).status == 0
    assert cli("decompress", "b.bin", "-o", "b.h5").status == 0
    assert np.array_equal(bayesinr.open("b.bin"), load("b.h5"))


def test_chunks_whose_padding_is_not_the_fill_value_stay_bytes(cli):
    with h5py.File("a.h5", "w") as file:
        counts = file.create_dataset("counts", FLAT, "<i2", chunks=(48, 64), maxshape=(48, 64))
        counts.id.write_direct_chunk((0, 0), scene((48, 64), "<i2").tobytes())
    assert comes_back(cli, "a.h5") == ""
    assert packing_of("a.bin") == Packing.DEFLATED


def save_rle_dicom(path, array):
    dataset = pydicom.dcmread(save_dicom(path, array))
    dataset.compress(uid.RLELossless)
    dataset.save_as(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.dcm", save_rle_dicom),
        ("a.dcm", partial(save_dicom, syntax=uid.DeflatedExplicitVRLittleEndian)),
        ("a.fits", lambda path, array: save_fits(path, None, fits.CompImageHDU(array))),
        ("a.h5", partial(save_hdf5, compression="gzip")),
        ("a.h5", partial(save_hdf5, shuffle=True)),
    ],
)
def test_compressed_samples_stay_bytes(cli, name, save):
    save(name, scene(STACK, "<i2"))
    assert comes_back(cli, name) == ""
    assert packing_of("a.bin") <= Packing.DEFLATED
    (said,) = comes_back(cli, name, "--max-error", 2).splitlines()
    assert "the bound is not used" in said


def test_a_small_raw_array_does_not_pass_for_a_compressed_picture(cli):
    save_hdf5("a.h5", scene((8, 40, 56), "<i2"), compression="gzip")
    with h5py.File("a.h5", "a") as file:
        file["lat"] = scene(FLAT, "<i4")
    assert comes_back(cli, "a.h5") == ""
    assert packing_of("a.bin") == Packing.RASTERS
    assert cli("decompress", "a.bin", "-o", "b.npy").refused("cannot be converted")
    assert cli("decompress", "a.bin", "--page", 1).refused("cannot be converted")


@pytest.fixture
def little_memory(monkeypatch):
    """Make anything over 128 kB too large to hold, as 64 MB otherwise is."""
    for name, module in list(sys.modules.items()):
        if name.startswith("bayesinr.") and hasattr(module, "HELD_BYTES"):
            monkeypatch.setattr(module, "HELD_BYTES", 2**17)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in SAVERS),
        ("a.h5", {"chunks": (5, 50, 50), "fillvalue": 9}),
        ("a.h5", {"compression": "gzip"}),
    ],
    ids=str,
)
def test_a_large_file_is_never_held(cli, little_memory, name, options):
    array = scene((24, 120, 160), "<i2")
    path = SAVERS[name](name, array, **options)
    # In a batch, a child process opens the file and sends the source back.
    source = pickle.loads(pickle.dumps(open_source(path, name, Keeping.ALL, Limits())))
    assert source.data is None and len(source.split.layout.pack()) < 2**17
    (volume,) = source.split.samples
    assert volume.is_opaque or np.array_equal(volume.values[7:9, 3:5][..., 0], array[7:9, 3:5])
    assert comes_back(cli, path) == ""
    if not volume.is_opaque:
        assert np.array_equal(bayesinr.open("a.bin")[::5], array[::5])


def test_a_large_remainder_is_no_page_and_no_bound_moves_it(cli, little_memory):
    array = scene(STACK, "<i2")
    with h5py.File(save_hdf5("a.h5", array), "a") as file:
        file["events"] = scene((2**17,), "<f4")
    assert cli("compress", "a.h5", "--max-error", 2, *FAST).status == 0
    assert cli("decompress", "a.bin", "--page", 4).refused("1 to 3")
    assert cli("decompress", "a.bin").status == 0
    assert np.abs(load("a.decoded.h5") - array).max() == 2
    assert np.array_equal(datasets_in("a.decoded.h5")["events"], datasets_in("a.h5")["events"])


def test_a_large_file_is_not_held_without_its_library_either(cli, little_memory, without_libraries):
    source = save_nifti("a.nii.gz", scene((24, 120, 160), "<i2"))
    without_libraries()
    assert "kept whole" in comes_back(cli, source)
    assert packing_of("a.bin") == Packing.RASTERS
    assert Path("back.nii.gz").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("name", ["gzip.nii.gz", "chunks.h5", "unsigned.fits"])
def test_a_pinned_file_restores_its_source(name):
    source = PINNED / "instruments" / name
    restored = bayesinr.decompress_file(source.with_name(stem_of(name) + ".bin"))
    content = gzip.decompress(restored) if name.endswith(".gz") else restored
    assert content == content_of(source)


@pytest.mark.slow
def test_a_folder_goes_in_is_verified_and_comes_back(cli):
    os.makedirs("in/sub")
    for seed, (name, save) in enumerate(SAVERS.items()):
        save(f"in/{name}", scene(STACK, "<i2", seed))
    content = content_of(save_nifti("in/sub/b.nii", scene(STACK, "<i2")))
    os.remove("in/sub/b.nii")
    # No one Deflate stream gives this file again.
    Path("in/sub/b.nii.gz").write_bytes(gzip.compress(content[:999]) + gzip.compress(content[999:]))
    Path("in/notes.txt").write_text("calibrated " * 100)
    assert cli("compress", "-r", "in", "-o", "out", "--copy-others", *FAST).status == 0
    assert Path("out/notes.txt").read_bytes() == Path("in/notes.txt").read_bytes()
    assert Path("out/sub/b.bin").is_file() and Path("out/a.nii.gz.bin").is_file()
    assert cli("verify", "-r", "out", "--against", "in").status == 0
    assert cli("decompress", "-r", "out", "-o", "back", "--copy-others").status == 0
    for path in filter(Path.is_file, Path("in").rglob("*")):
        assert content_of("back" / path.relative_to("in")) == content_of(path)
    assert Path("back/sub/b.nii.gz").read_bytes()[:2] == b"\x1f\x8b"
    assert cli("verify", "-r", "out", "--against", "back").status == 0

    changed = bytearray(content)
    changed[-1] ^= 1
    Path("in/sub/b.nii.gz").write_bytes(gzip.compress(changed))
    assert cli("verify", "-r", "out", "--against", "in", "--quiet").refused("b.nii.gz")


def test_verify_judges_a_gzip_by_its_content(cli):
    source = save_nifti("a.nii.gz", scene(STACK, "<i2"))
    content = content_of(source)
    assert cli("compress", source, *FAST).status == 0
    source.write_bytes(gzip.compress(content, 9))
    assert cli("verify", "a.bin", "--against", source).status == 0
    others = (content[:-1] + b"\x77", content[:150] + b"x" + content[151:], content + b"\0")
    for other in (*map(gzip.compress, others), content, gzip.compress(content)[:-9]):
        source.write_bytes(other)
        assert cli("verify", "a.bin", "--against", source, "--quiet").refused("a.nii.gz")


def test_a_gzip_keeps_its_headers_name_and_time(cli):
    content = content_of(save_nifti("a.nii", scene(STACK, "<i2")))
    with gzip.GzipFile("a.nii.gz", "wb", mtime=12345) as file:
        file.write(content)
    comes_back(cli, "a.nii.gz")
    assert Path("back.nii.gz").read_bytes()[:16] == Path("a.nii.gz").read_bytes()[:16]


@pytest.mark.parametrize("option", [("--psnr", 40), ("--strip-metadata",), ("--size", 20)], ids=str)
def test_a_dicom_is_never_passed_off_as_anonymous(cli, option):
    os.mkdir("in")
    source = save_dicom("in/a.dcm", scene(FLAT, "<u2"))
    assert cli("compress", source, *option).refused("a.dcm", "never made lossy or anonymous")
    Image.fromarray(scene(FLAT, "u1")).save("in/b.png")
    assert "never made lossy or anonymous" in cli("compress", "in", "-o", "out", *option, *FAST).err
    assert [path.name for path in Path("out").glob("a*")] == []
    assert cli("compress", source, *FAST).status == 0
    assert "not make it anonymous" in cli("decompress", "in/a.bin", "-o", "a.png").err


@pytest.mark.parametrize("is_damaged", [False, True])
def test_stripping_metadata_copies_no_dicom(cli, is_damaged):
    os.mkdir("in")
    source = save_dicom("in/a.dcm", scene(FLAT, "<u2"))
    if is_damaged:
        source.write_bytes(source.read_bytes()[:-99])
    ran = cli("compress", "in", "-o", "out", "--strip-metadata", "--copy-others", *FAST)
    assert ran.status == 1 and not list(Path().glob("out/a*"))


@pytest.mark.slow
def test_a_named_file_takes_a_lossy_target_and_one_in_a_folder_is_left(cli):
    os.mkdir("in")
    array = scene(FLAT, ">f4")
    source = save_fits("in/a.fits", array)
    ran = cli("compress", source, "-o", "a.bin", "--psnr", 35, *FAST)
    assert ran.status == 0 and "FITS headers are not kept" in ran.err
    assert np.abs(bayesinr.open("a.bin")[...] - array).mean() < 3
    assert cli("verify", "a.bin", "--against", source, "--allow", "lossy").status == 1
    assert cli("compress", "in", "-o", "out", "--psnr", 35, "--copy-others", *FAST).status == 0
    assert Path("out/a.fits").read_bytes() == source.read_bytes()


@pytest.mark.slow
def test_fit_prior_reads_every_format(cli):
    os.mkdir("in")
    for seed, (name, save) in enumerate(SAVERS.items()):
        save(f"in/{name}", scene(STACK, "<i2", seed))
    ran = cli("fit-prior", "in", "-o", "own.safetensors", "--minutes", 0.001)
    assert ran.status == 0 and "skipped" not in ran.err
    assert cli("info", "own.safetensors", "--json").rows[0]["kind"] == "exact"


@pytest.mark.slow
def test_the_files_of_real_instruments_come_back(cli, shared):
    for path in (shared / "inputs" / "instruments").iterdir():
        if path.suffix != ".md":
            assert comes_back(cli, shutil.copy(path, ".")) == ""
            assert Path("a.bin").stat().st_size < len(gzip.compress(content_of(path))) + 100
