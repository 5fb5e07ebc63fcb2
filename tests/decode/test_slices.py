"""One slice costs only its own slab of tiles, and a large stack is restored a slab at a time."""

import math
import os
import stat
import sys
from functools import partial
from pathlib import Path

import instruments
import numpy as np
import pytest
import tifffile
from helpers import FAST, quick

import bayesinr
from bayesinr.codecs.exact.decode import ExactDecoder
from bayesinr.decode import large_volumes
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.encode import tile_shapes
from bayesinr.io.layout import Samples
from bayesinr.progress import no_progress
from bayesinr.runtime import blobs
from bayesinr.runtime.files import write_atomically

SLAB_SLICES = 8


def scan(slices, side, dtype="u2"):
    """Return a stack in which a smooth shape drifts under fresh noise, as in a CT."""
    depth, down, across = np.ogrid[:slices, :side, :side]
    shape = 900 + 300 * np.sin(across / 19 + depth / 30) * np.cos(down / 23)
    return (shape + np.random.default_rng(0).normal(0, 9, shape.shape)).astype(dtype)


def still_film(frames, side, dtype="u2"):
    """Return a film of a detailed scene in which only a small square moves."""
    scene = np.random.default_rng(0).integers(0, 200, (side, side))
    film = np.repeat(scene[None], frames, axis=0).astype(dtype)
    for number, frame in enumerate(film):
        frame[number : number + 9, 5:14] = 255
    return film


STACK = scan(64, 32)


@pytest.fixture
def small_slabs(monkeypatch):
    """Cut even a stack of tiny slices into slabs, each of two tiles."""
    monkeypatch.setattr(tile_shapes, "_LEAST_SLAB_SAMPLES", 0)
    monkeypatch.setattr(tile_shapes, "_SIDE", 20)


@pytest.fixture
def decoded(monkeypatch):
    """Return a list that gets the number of samples in each tile that is decoded."""
    counts = []
    decode = ExactDecoder.decode

    def counting(self, data, shape, *rest):
        counts.append(math.prod(shape))
        return decode(self, data, shape, *rest)

    monkeypatch.setattr(ExactDecoder, "decode", counting)
    return counts


def depth_of_tiles(stack, period=1):
    """Return how many slices the tiles of a stack of grey slices have."""
    return tile_shapes.tile_shape(Samples(stack[..., None], period=period))[0]


@pytest.mark.parametrize("dtype", ["u2", ">i2", "f4"])
def test_a_scan_gets_thin_slabs_and_a_still_film_deep_ones(dtype):
    assert depth_of_tiles(scan(32, 256, dtype)) == SLAB_SLICES
    assert depth_of_tiles(still_film(32, 256, dtype)) == 32


def test_a_slab_holds_whole_frames_and_a_film_is_judged_channel_by_channel():
    assert depth_of_tiles(scan(48, 256), period=3) == 3 * SLAB_SLICES
    film = still_film(16, 256)
    channels = np.stack([film, film.swapaxes(1, 2)], axis=1)
    assert depth_of_tiles(channels.reshape(32, 256, 256), period=2) == 32


def test_small_slices_share_a_deeper_slab_and_huge_ones_a_slab_that_fits_the_cache():
    assert depth_of_tiles(scan(64, 32)) == 64
    huge = np.broadcast_to(np.uint16(0), (64, 8192, 8192))
    assert depth_of_tiles(huge) * huge[0].nbytes <= tile_shapes.CACHE_BYTES


def compressed_as(kind, folder):
    """Return the compressed file of the stack, given to `compress` in one of several ways."""
    if kind == "array":
        return quick(STACK)
    if kind == "pages":
        return quick(STACK, layout="pages", lossless=True)
    if kind == "default effort":
        return bayesinr.compress(STACK)
    path = folder / "a.tif"
    if kind == "imagej":
        tifffile.imwrite(path, STACK, imagej=True, truncate=True)
    else:
        tifffile.imwrite(path, STACK, compression="zlib")
    return quick(path, lossless=True, strip_metadata=kind == "stripped")


@pytest.mark.parametrize("kind", ["array", "pages", "default effort", "tiff", "imagej", "stripped"])
def test_one_slice_decodes_under_a_quarter_and_stepping_decodes_each_tile_once(
    small_slabs, decoded, tmp_path, kind
):
    data = compressed_as(kind, tmp_path)
    decoded.clear()
    lazy = bayesinr.open(data)
    np.testing.assert_array_equal(lazy[30], STACK[30], strict=True)
    assert sum(decoded) < STACK.size / 4
    for number in range(len(STACK)):
        np.testing.assert_array_equal(lazy[number], STACK[number])
    assert sum(decoded) == STACK.size

    decoded.clear()
    np.testing.assert_array_equal(bayesinr.decompress_array(data, page=31), STACK[30])
    assert sum(decoded) == SLAB_SLICES * STACK[0].size


SAVERS = {
    "a.tif": tifffile.imwrite,
    "a.npy": np.save,
    "a.dcm": instruments.save_dicom,
    "a.nii": instruments.save_nifti,
    "a.nii.gz": instruments.save_nifti,
    "a.fits": instruments.save_fits,
    "a.mrc": instruments.save_mrc,
    "a.h5": instruments.save_hdf5,
    "chunks.h5": partial(instruments.save_hdf5, chunks=(20, 16, 16)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_one_slice_or_page_of_any_file_decodes_one_slab(small_slabs, decoded, cli, name):
    stack = STACK.astype(np.int16)
    SAVERS[name](Path(name), stack)
    assert cli("compress", name, "-o", "a.bin", *FAST).status == 0
    decoded.clear()
    assert cli("decompress", "a.bin", "--page", 31, "-o", "page.tif").status == 0
    np.testing.assert_array_equal(tifffile.imread("page.tif"), stack[30])
    assert sum(decoded) == SLAB_SLICES * stack[0].size
    decoded.clear()
    np.testing.assert_array_equal(bayesinr.open("a.bin")[30], stack[30])
    assert sum(decoded) == SLAB_SLICES * stack[0].size


def test_changing_a_slice_that_was_read_does_not_change_the_next_read(small_slabs):
    lazy = bayesinr.open(quick(STACK))
    for key in (30, slice(24, 32), Ellipsis):
        lazy[key].fill(0)
        np.testing.assert_array_equal(lazy[key], STACK[key])


@pytest.mark.parametrize("held_slices", [SLAB_SLICES, 1])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_volume_is_read_in_any_order_and_in_order_is_decoded_once(
    small_slabs, decoded, monkeypatch, held_slices, threads
):
    reader = open_file(quick(STACK), None, None, DecodeOptions()).reader
    for module in (large_volumes, blobs):
        monkeypatch.setattr(module, "HELD_BYTES", held_slices * STACK[0].nbytes)
    decoded.clear()
    (volume,) = large_volumes.all_volumes(reader, threads, None, no_progress)
    assert bool(decoded) == (held_slices < SLAB_SLICES)  # A slab that can be held is streamed.
    for block in (np.s_[0:1, :], np.s_[1:2, 9:20], np.s_[5:30, 3:4], np.s_[50:64, :]):
        np.testing.assert_array_equal(volume[block][..., 0], STACK[block])
    assert sum(decoded) == STACK.size
    for block in (np.s_[3:12, :], np.s_[60:61, :], np.s_[:, :]):
        np.testing.assert_array_equal(volume[block][..., 0], STACK[block])
    assert sum(decoded) <= 2 * STACK.size


@pytest.mark.parametrize("failing_tile", [2, 3, 5, 6])
def test_a_large_volume_is_read_rightly_after_a_read_that_failed(
    small_slabs, monkeypatch, failing_tile
):
    reader = open_file(quick(STACK), None, None, DecodeOptions()).reader
    for module in (large_volumes, blobs):
        monkeypatch.setattr(module, "HELD_BYTES", SLAB_SLICES * STACK[0].nbytes)
    shares = []

    def fail_once(share):
        shares.append(share)
        if len(shares) == failing_tile:
            raise MemoryError

    (volume,) = large_volumes.all_volumes(reader, 1, None, fail_once)
    with pytest.raises(MemoryError):
        volume[:, :]
    for first in (SLAB_SLICES, 0, 2 * SLAB_SLICES):
        block = np.s_[first : first + SLAB_SLICES, :]
        np.testing.assert_array_equal(volume[block][..., 0], STACK[block])


def test_a_large_tiff_with_thumbnails_is_restored_with_its_mode(small_slabs, monkeypatch, cli):
    with tifffile.TiffWriter("a.tif") as tiff:
        for page in STACK:
            tiff.write(page, metadata=None)
            tiff.write(page[::4, ::4], subfiletype=1, metadata=None)
    os.chmod("a.tif", 0o640)
    cli("compress", "a.tif", *FAST)
    for module in (large_volumes, blobs):
        monkeypatch.setattr(module, "HELD_BYTES", SLAB_SLICES * STACK[0].nbytes)
    assert cli("decompress", "a.bin", "-o", "new/b.tif").status == 0
    restored = Path("new/b.tif")
    assert restored.read_bytes() == Path("a.tif").read_bytes()
    assert os.listdir("new") == ["b.tif"] and restored.stat().st_nlink == 1
    assert os.name == "nt" or stat.S_IMODE(restored.stat().st_mode) == 0o640


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a temporary file")
@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_a_spool_is_saved_with_the_zeros_at_its_end(monkeypatch, tmp_path, has_nameless_files):
    monkeypatch.setattr(blobs, "HELD_BYTES", 4)
    if not has_nameless_files:
        monkeypatch.setattr(blobs, "_nameless_file", lambda _: blobs.tempfile.TemporaryFile())
    spool = blobs.Spool(9, tmp_path, 9, is_output=True)
    spool.write(2, b"abc")
    path = tmp_path / "a"
    path.write_bytes(b"old")
    write_atomically(path, spool)
    assert path.read_bytes() == b"\0\0abc\0\0\0\0" and os.listdir(tmp_path) == ["a"]
