"""A region or some damage costs only its own tiles, and a large file is never held whole."""

import io
import pickle
import tracemalloc
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
from helpers import FAST, deep, photo, quick, save
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from PIL import Image, ImageOps

import bayesinr
from bayesinr.bitstream import envelope, reader
from bayesinr.codecs.exact.decode import ExactDecoder
from bayesinr.decode import large_volumes
from bayesinr.encode import tile_shapes
from bayesinr.encode import tiles as tile_coding
from bayesinr.io import layout, opening
from bayesinr.io.formats.tiff import splitting
from bayesinr.io.raster import segments
from bayesinr.runtime import blobs

GREY = deep(1, 96, 112)[..., 0]
STACK = np.stack([np.roll(GREY, 3 * n, 1) + n for n in range(6)]).reshape(3, 2, 96, 112)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """A file says its tiles' shape, so a reader takes any."""
    for name, value in {
        "_SIDE": 32,
        "_GREY_SIDE": 32,
        "_SMALL_SIDE": 32,
        "_TILE_BYTES": 2**13,
    }.items():
        monkeypatch.setattr(tile_shapes, name, value)


@pytest.fixture
def decoded(monkeypatch):
    """The shape of each tile that is decoded."""
    shapes, real = [], ExactDecoder.decode
    monkeypatch.setattr(
        ExactDecoder,
        "decode",
        lambda self, x, shape, *rest: shapes.append(shape) or real(self, x, shape, *rest),
    )
    return shapes


@settings(max_examples=150)
@given(
    numpy_st.basic_indices(STACK.shape, allow_newaxis=True)
    | st.sampled_from([([2, 0, 2], 1, [5, 90, -1]), (STACK[:, 0, 0, 0] > STACK[0, 0, 0, 0],)])
)
def test_a_lazy_array_is_indexed_as_numpy_would(_files, key):
    for lazy, array in _files:
        np.testing.assert_array_equal(lazy[key], array[key], strict=True)


@pytest.fixture
def _files():
    return [(bayesinr.open(quick(STACK, axes=axes)), STACK) for axes in ("TCYX", "YZXC")]


def sources(folder):
    pixels = photo(96, 112)
    turned = Image.Exif()
    turned[274] = 6
    tifffile.imwrite(
        folder / "a.tif", STACK[:, 0], photometric="minisblack", tile=(32, 48), compression="zlib"
    )
    np.save(folder / "a.npy", STACK[:, 0].astype("f4"))
    Image.fromarray(pixels).convert("P").save(folder / "palette.png")
    return [
        *(folder / name for name in ("a.tif", "a.npy", "palette.png")),
        *(save(folder / f"a.{suffix}", pixels) for suffix in ("png", "ppm", "bmp")),
        Image.fromarray(pixels),
    ], save(folder / "turned.png", pixels, exif=turned)


def test_a_region_decodes_only_its_own_tiles(tmp_path, decoded):
    for source in sources(tmp_path)[0]:
        # At `fast`, such tiny tiles of dithered indices lose to the PNG, which is then kept whole.
        effort = "default" if "palette" in str(source) else "fast"
        data = quick(source, lossless=True, effort=effort)
        whole = bayesinr.decompress_array(data)
        is_stack, count = whole.shape[0] == 3, len(reader.unpack(data, 10**6).tiles.lengths)
        expected = (whole[1] if is_stack else whole)[40:50, 33:53]
        decoded.clear()
        part = bayesinr.decompress_array(data, region=(33, 40, 20, 10), page=1 + is_stack)
        np.testing.assert_array_equal(part, expected, strict=True)
        assert len(decoded) <= 2 < count / 4, source
        lazy = bayesinr.open(data)
        assert (lazy.shape, lazy.dtype) == (whole.shape, whole.dtype)
        np.testing.assert_equal(lazy[1, 40:50, 33:53] if is_stack else lazy[40:50, 33:53], expected)
        assert len(decoded) <= 6, source


def test_a_region_is_of_the_upright_picture_in_any_file(tmp_path):
    path = sources(tmp_path)[1]
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    part = bayesinr.decompress_array(quick(path, lossless=True), region=(3, 90, 20, 10))
    np.testing.assert_equal(part, upright[90:100, 3:23])
    for data in (quick(path, quality=50), quick(save(tmp_path / "a.jpg"), lossless=True)):
        whole = bayesinr.decompress_array(data)
        np.testing.assert_equal(
            bayesinr.decompress_array(data, region=(3, 9, 20, 10)), whole[9:19, 3:23]
        )
        np.testing.assert_equal(bayesinr.open(data)[9:19, ::2], whole[9:19, ::2])
        assert bayesinr.decompress(data, region=(3, 9, 20, 10), size=10).size == (10, 5)


@pytest.mark.parametrize("target", [("--lossless",), ("--psnr", 40)])
def test_a_region_stays_where_it_is_on_the_map(cli, target):
    tags = [(33550, "d", 3, (10, 10, 0), False), (33922, "d", 6, (0, 0, 0, 500, 900, 0), False)]
    tifffile.imwrite("a.tif", GREY.astype("f4"), extratags=tags, metadata=None)
    cli("compress", "a.tif", *target, *FAST)
    assert "20x10" in cli("decompress", "a.bin", "--region", "30,40,20,10").out
    page = tifffile.TiffFile("a.decoded.tif").pages[0]
    column, row, _, east, north, _ = page.tags[33922].value
    assert (east - 10 * column, north + 10 * row, page.dtype) == (800, 500, "f4")


def test_a_region_of_a_hyperstack_keeps_its_axes_and_a_page_counts_from_one(cli):
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata={"axes": "TCYX", "unit": "um"})
    cli("compress", "a.tif", *FAST)
    assert cli("decompress", "a.bin", "--region", "30,40,20,10").status == 0
    np.testing.assert_equal(tifffile.imread("a.decoded.tif"), STACK[..., 40:50, 30:50])
    assert cli("decompress", "a.bin", "--page", 4, "-o", "b.png").status == 0
    np.testing.assert_equal(np.asarray(Image.open("b.png")), STACK[1, 1])
    assert cli("decompress", "a.bin", "--page", 7, "-o", "c.tif").refused("a.bin", "1 to 6")
    assert cli("decompress", "a.bin", "--region", "100,0,13,1", "-o", "c.tif").refused("112x96")
    assert cli("decompress", "a.bin", "--region", "1,2,3").status == 2


def test_a_damaged_tile_is_named_and_costs_only_itself(cli):
    tifffile.imwrite("a.tif", GREY)
    cli("compress", "a.tif", *FAST)
    data = bytearray(Path("a.bin").read_bytes())
    tiles = reader.unpack(bytes(data), 10**6).tiles
    data[tiles.starts[5] - tiles.starts[-1] + 9] ^= 1
    Path("a.bin").write_bytes(data)
    named = "a.bin", "1 of its 12 tiles", "tile 6 (region 28,32,28,32)"
    assert cli("decompress", "a.bin").refused(*named) and not Path("a.decoded.tif").exists()
    assert named[2] in cli("verify", "a.bin").err and cli("info", "a.bin").refused("6")
    ran, expected = cli("decompress", "a.bin", "--partial"), GREY.copy()
    expected[32:64, 28:56] = 0
    assert ran.status == 0 and named[2] in ran.err
    np.testing.assert_equal(tifffile.imread("a.decoded.tif"), expected)
    np.testing.assert_equal((lazy := bayesinr.open("a.bin"))[:32], GREY[:32])
    with pytest.raises(bayesinr.FormatError, match="a.bin.*tile 6"):
        lazy[40]
    with pytest.warns(bayesinr.LossWarning, match="tile 6"):
        np.testing.assert_equal(bayesinr.open("a.bin", partial=True)[40], expected[40])


def test_every_flipped_byte_and_cut_of_a_tiled_file_is_refused():
    data = quick(array := (GREY[:40, :40] // 1024).astype("i1"))
    flipped = [data[:n] + bytes([data[n] ^ 1 << n % 8]) + data[n + 1 :] for n in range(len(data))]
    for damaged in [*flipped, *(data[:n] for n in range(len(data))), data + b"\0"]:
        with pytest.raises((bayesinr.FormatError, bayesinr.PriorError)):
            bayesinr.decompress_array(damaged)
    with pytest.warns(bayesinr.LossWarning, match="tile 4 "):
        np.testing.assert_equal(bayesinr.decompress_array(data[:-1], partial=True)[:20], array[:20])


def test_dask_takes_a_lazy_array_and_other_processes_get_only_its_path(tmp_path, decoded):
    (path := tmp_path / "a.bin").write_bytes(quick(STACK, axes="TCYX"))
    decoded.clear()
    array = dask.array.from_array(lazy := bayesinr.open(path))
    assert not decoded and len(pickle.dumps(lazy)) < 1000
    np.testing.assert_equal(array.max(0).compute(), STACK.max(0))
    np.testing.assert_equal(pickle.loads(pickle.dumps(lazy))[2, 1], STACK[2, 1])


def test_the_file_is_the_same_at_any_thread_count(monkeypatch):
    files = set()
    for threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        files.add(bayesinr.compress(STACK, max_error=1))
    assert len(files) == 1


@pytest.mark.slow
def test_a_drawing_of_many_tiles_is_no_larger_than_webp():
    pixels = np.tile(photo(30, 30) // 128 * 200, (9, 9, 1))
    Image.fromarray(pixels).save(file := io.BytesIO(), "WEBP", lossless=True, method=6, quality=100)
    assert len(quick(pixels, lossless=True)) <= len(file.getvalue())


@pytest.mark.slow
@pytest.mark.parametrize(
    "write",
    [
        lambda x: tifffile.imwrite("a.tif", x, imagej=True, truncate=True) or "a.tif",
        lambda x: tifffile.imwrite("a.tif", x, compression="zlib", rowsperstrip=50) or "a.tif",
        lambda x: np.save("a.npy", x) or "a.npy",
    ],
)
def test_a_large_stack_is_never_held_and_needs_no_pixel_limit(cli, monkeypatch, write):
    source = write(stack := np.tile(STACK.reshape(6, 96, 112), (8, 4, 4)))
    np.save("warm.npy", STACK)  # So that priors and kernels are loaded before memory is traced.
    assert cli("compress", "warm.npy", *FAST).status == cli("verify", "warm.bin").status == 0
    for module in (
        blobs,
        envelope,
        tile_coding,
        tile_shapes,
        large_volumes,
        layout,
        opening,
        segments,
        splitting,
    ):
        monkeypatch.setattr(module, "HELD_BYTES", 2**19)
    for name, value in {"_SIDE": 128, "_TILE_BYTES": 2**19}.items():
        monkeypatch.setattr(tile_shapes, name, value)
    monkeypatch.setattr(blobs, "_CHUNK", 2**16)
    monkeypatch.setattr("bayesinr.limits.MAX_PIXELS", 10**6)
    limit = "--max-pixels", 10**6
    tracemalloc.start()
    assert cli("compress", source, *FAST, *limit).status == 0
    assert cli("decompress", "a.bin", *limit).status == 0
    assert cli("verify", "a.bin", "--against", source, *limit).status == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (restored,) = Path().glob("a.decoded.*")
    np.testing.assert_equal((np.load if "npy" in source else tifffile.imread)(restored), stack)
    assert peak < stack.nbytes / 2
    assert cli("decompress", "a.bin", "--force", "--max-pixels", 10**5).refused("--max-pixels")


def test_masks_of_several_axes_and_scalars_are_as_numpys():
    array = np.random.default_rng(0).integers(-99, 99, (3, 2, 9, 11), np.int16)
    lazy, mask = bayesinr.open(quick(array, axes="TCYX")), array > 50
    for key in (mask, mask[..., 0, 0], (1, ..., mask[0, 0]), (1, 1, 1, 1), (1, 1, ..., 1, 1)):
        assert type(lazy[key]) is type(array[key]) and np.array_equal(lazy[key], array[key])
    with pytest.raises(IndexError):
        lazy[mask[:2]]


@pytest.mark.parametrize("shape", [(5, 20, 24), (2, 5, 20, 24)])
def test_planar_bands_with_no_note_of_their_shape_open_as_tifffile_gives_them(tmp_path, shape):
    array, path = np.random.default_rng(0).integers(0, 99, shape, np.int16), tmp_path / "a.tif"
    tifffile.imwrite(path, array, planarconfig="separate", photometric="minisblack", metadata=None)
    data = quick(path)
    assert np.array_equal(bayesinr.open(data)[...], tifffile.imread(path))
    assert np.array_equal(bayesinr.decompress_array(data), np.moveaxis(array, -3, -1))


@pytest.mark.parametrize("options", [{"bitspersample": 12}, {"photometric": "miniswhite"}])
def test_a_region_of_a_measurement_keeps_its_counts_in_a_tiff(cli, options):
    counts = np.random.default_rng(0).integers(0, 4096, (20, 24), np.uint16)
    tifffile.imwrite("a.tif", counts, **options)
    cli("compress", "a.tif")
    assert not cli("decompress", "a.bin", "--region", "3,4,10,12", "-o", "part.tif").err
    with tifffile.TiffFile("part.tif") as part, tifffile.TiffFile("a.tif") as whole:
        assert np.array_equal(part.asarray(), counts[4:16, 3:13])
        assert all(getattr(part.pages[0], x) == getattr(whole.pages[0], x) for x in options)
