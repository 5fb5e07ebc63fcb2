"""A stranger's instrument file is refused in one line or kept whole, and reaches no other file."""

import gzip
import random
import struct
import time
import warnings
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from instruments import save_dicom, save_fits, save_hdf5, save_mrc, save_nifti, scene

import bayesinr
from bayesinr.errors import FormatError
from bayesinr.io.formats.instruments import calling
from bayesinr.io.opening import split_of
from bayesinr.io.raster.chunked import ChunkedLayout
from bayesinr.io.raster.gzipped import GzipLayout
from bayesinr.limits import MAX_PIXELS

STACK = 2, 24, 32
FILES = [
    ("a.dcm", save_dicom, {}),
    ("a.nii", save_nifti, {}),
    ("a.nii.gz", save_nifti, {}),
    ("a.fits", save_fits, {}),
    ("a.mrc", save_mrc, {}),
    ("a.h5", save_hdf5, {"chunks": (1, 16, 16), "attributes": {"units": "K"}}),
]
each_file = pytest.mark.parametrize(("name", "save", "options"), FILES, ids=[x[0] for x in FILES])


def content_of(data):
    try:
        return gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return data


@each_file
def test_a_cut_file_is_kept_whole_and_said_to_be_damaged(cli, name, save, options):
    source = save(name, scene(STACK, "<i2"), **options)
    source.write_bytes(source.read_bytes()[: 3500 if name == "a.fits" else -400])
    with warnings.catch_warnings(action="error"):
        ran = cli("compress", source)
    (said,) = ran.err.splitlines()
    assert ran.status == 0 and name in said and "may be damaged" in said
    assert bayesinr.decompress_file(Path("a.bin").read_bytes()) == source.read_bytes()
    assert cli("compress", source, "-o", "b.bin", "--psnr", 40).refused(name)


@pytest.mark.slow
@each_file
def test_a_file_with_random_damage_comes_back_or_is_refused(tmp_path, capfd, name, save, options):
    source = save(tmp_path / name, scene(STACK, "<i2"), **options)
    sound = source.read_bytes()
    rng = random.Random(name)
    for _ in range(40):
        data = bytearray(sound)
        for _ in range(rng.randint(1, 6)):
            data[rng.randrange(rng.choice([600, len(data)]))] = rng.choice([0, 1, 45, 57, 255])
        source.write_bytes(data)
        with warnings.catch_warnings(record=True, action="always") as warned:
            try:
                compressed = bayesinr.compress(source, effort="fast")
            except bayesinr.BayesinrError as error:
                assert "\n" not in str(error)
                continue
        assert all("it may be damaged" in str(warning.message) for warning in warned)
        assert content_of(bayesinr.decompress_file(compressed)) == content_of(bytes(data))
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_library_that_crashes_or_hangs_costs_only_its_file(monkeypatch, capfd):
    monkeypatch.setattr(calling, "_LEAST_SECONDS", 0.2)
    for code in (b"import os; os._exit(139)", b"while True: pass"):
        with pytest.raises(ValueError, match="damaged"):
            calling.call_in_child(exec, code)
    assert calling.call_in_child(len, b"abc") == 3 and capfd.readouterr() == ("", "")


def test_nothing_outside_an_hdf5_file_is_read(cli):
    secret = scene((9, 40, 56), "<i2", seed=1)
    save_hdf5("other.h5", secret)
    Path("other.raw").write_bytes(secret.tobytes())
    array = scene(STACK, "<i2")
    with h5py.File(save_hdf5("a.h5", array), "a") as file:
        file["linked"] = h5py.ExternalLink("other.h5", "/scan/counts")
        file["soft"] = h5py.SoftLink("/linked")
        file["scan/loop"] = file["/"]
        file.create_dataset("stored", secret.shape, "<i2", external="other.raw")
        layout = h5py.VirtualLayout(secret.shape, "<i2")
        layout[:] = h5py.VirtualSource("other.h5", "scan/counts", secret.shape)
        file.create_virtual_dataset("virtual", layout)
    compressed = bayesinr.compress("a.h5", effort="fast")
    assert np.array_equal(bayesinr.decompress_array(compressed), array)
    assert bayesinr.decompress_file(compressed) == Path("a.h5").read_bytes()
    Path("other.h5").unlink()
    Path("other.raw").unlink()
    assert bayesinr.compress("a.h5", effort="fast") == compressed


def test_datasets_that_share_their_bytes_are_kept_whole(cli):
    with h5py.File("a.h5", "w") as file:
        file["a"] = scene(STACK, "<i2")
        file["b"] = scene(STACK, "<u2")
        first, second = (struct.pack("<Q", file[name].id.get_offset()) for name in "ab")
    Path("a.h5").write_bytes(Path("a.h5").read_bytes().replace(second, first))
    assert "may be damaged" in cli("compress", "a.h5", "--max-error", 3).err
    assert bayesinr.decompress_file(Path("a.bin").read_bytes()) == Path("a.h5").read_bytes()


def test_a_fits_unit_of_negative_size_ends_the_search(cli):
    data = save_fits("a.fits", None, scene((1, 1440), ">i2")).read_bytes()
    length = b"NAXIS2  = " + b"1".rjust(20)
    Path("a.fits").write_bytes(data.replace(length, length[:-2] + b"-1"))
    assert "may be damaged" in cli("compress", "a.fits").err


@pytest.mark.parametrize("lie", ["shape", "offset", "none"])
def test_a_gzip_bomb_is_refused_quickly(cli, lie):
    header = bytearray(save_nifti("a.nii", scene(STACK, "<i2")).read_bytes())
    if lie == "shape":
        struct.pack_into("<3h", header, 42, 2048, 2048, 1024)
    elif lie == "offset":
        struct.pack_into("<f", header, 108, 2**33)
    Path("a.nii.gz").write_bytes(gzip.compress(header) + gzip.compress(bytes(2**23)) * 1025)
    start = time.process_time()
    assert cli("compress", "a.nii.gz").refused("a.nii.gz", "inflate")
    assert time.process_time() - start < 3 and not Path("a.bin").exists()


@pytest.mark.parametrize(
    ("name", "save", "options", "layout_class"),
    [(*FILES[2], GzipLayout), (*FILES[5], ChunkedLayout)],
)
def test_a_nonsense_layout_is_refused_or_joins(tmp_path, name, save, options, layout_class):
    file = save(tmp_path / name, scene(STACK, "<i2"), **options).read_bytes()
    layout, samples, form = split_of(file, MAX_PIXELS)
    rng = random.Random(0)
    for _ in range(300):
        if layout_class is GzipLayout:
            header = bytearray(layout.header)
            header[rng.randrange(len(header))] = rng.randrange(256)
            changed = GzipLayout(bytes(header), layout.content)
        else:
            chunking = layout.chunkings[0]
            field = rng.choice(["shape", "chunk_shape", "starts"])
            numbers = list(getattr(chunking, field))
            numbers[rng.randrange(len(numbers))] = rng.choice([0, 1, 2, 17, 5000, 2**40])
            chunkings = {rng.choice([0, 0, 1]): chunking._replace(**{field: numbers})}
            changed = ChunkedLayout(layout.rasters, layout.holes, layout.remainder, 0, chunkings)
        try:
            unpacked = layout_class.unpack(changed.pack(), form, MAX_PIXELS)
        except FormatError:
            continue
        joined = unpacked.join([volume.values for volume in samples], compact=False)
        assert len(content_of(joined)) == len(content_of(file))
