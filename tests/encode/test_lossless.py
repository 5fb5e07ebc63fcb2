"""`--lossless` and `--max-error` give the file back, as other libraries judge it."""

import io
import struct
import zlib
from pathlib import Path
from unittest.mock import patch

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import FAST, deep, photo, png, quick, save
from hypothesis import given, settings
from hypothesis import strategies as st
from judging import largest_error
from PIL import Image

import bayesinr
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.source import Packing
from bayesinr.io.opening import split_of
from bayesinr.io.raster.layout import RasterLayout

GREY = deep(1, 96, 112)[..., 0]


def trip(path, packing=None, **target):
    original, data = Path(path).read_bytes(), quick(path, **target or {"lossless": True})
    assert len(data) <= len(original) + 64
    assert packing is None or unpack(data, 10**7).source.packing == packing
    return bayesinr.decompress_file(data)


def tiff_of(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


@pytest.mark.parametrize("folder", ["archival", "camera", "formats", "pngsuite", "reported"])
def test_the_shared_files_come_back_whole(shared, folder):
    for path in (shared / "inputs" / folder).glob("[!xR]*.*"):
        if path.suffix != ".json":
            assert largest_error(path.read_bytes(), trip(path)) == 0, path.name


def test_a_png_that_zlib_wrote_as_we_would_comes_back_with_its_very_bytes(tmp_path):
    indices = photo(96, 112)[..., 0] // 16
    lines = np.insert(indices, 0, 0, axis=1).tobytes()  # Each has the filter 0.
    header = struct.pack(">IIBBBBB", 112, 96, 8, 3, 0, 0, 0)
    parts = [(b"IHDR", header), (b"PLTE", bytes(range(48))), (b"IDAT", zlib.compress(lines))]
    original = b"\x89PNG\r\n\x1a\n"
    for name, content in [*parts, (b"IEND", b"")]:
        checksum = struct.pack(">I", zlib.crc32(name + content))
        original += struct.pack(">I", len(content)) + name + content + checksum
    (tmp_path / "a.png").write_bytes(original)
    assert trip(tmp_path / "a.png", Packing.PNG) == original


def test_a_cameras_jpegs_shrink_by_a_tenth(shared):
    for path in (shared / "inputs" / "camera").iterdir():
        assert len(quick(path, lossless=True)) <= 0.9 * path.stat().st_size


@pytest.mark.slow
@settings(max_examples=120)
@given(st.data())
def test_any_tiff_comes_back_within_its_bound(tmp_path_factory, data):
    def pick(*values):
        return data.draw(st.sampled_from(values))

    dtype, channels = pick("u1", "u2", "i2", "i1", "u4", "f4", "f8"), pick(1, 3, 6)
    array = np.stack([deep(channels, 50, 70) // 32 + n for n in range(pick(1, 3))]).astype(dtype)
    options = {
        "byteorder": pick("<", ">"),
        "bigtiff": pick(False, True),
        "planarconfig": pick(1, 2),
    }
    options["compression"] = codec = pick(None, "zlib", "lzw", "packbits", "zstd", "lzma")
    options |= pick({}, {"tile": (32, 48)}, {"rowsperstrip": 7})
    options["predictor"] = codec in ("zlib", "lzw") and pick(False, True)
    array = np.moveaxis(array, 3, 1) if options["planarconfig"] == 2 else array
    if channels == 1:
        array, options["planarconfig"] = array.squeeze(), None
    tags = [(65000, "s", 0, "a vendor's own", False)]
    original = tiff_of(array, photometric=1 + (channels == 3), extratags=tags, **options) + b"tail"
    (path := tmp_path_factory.mktemp("tiff") / "a.tif").write_bytes(original)
    bound = pick(0, 2)
    restored = trip(path, Packing.RASTERS, max_error=bound)
    if bound and largest_error(original, restored) == 0:
        # Pages that repeat may be kept exact, but only where using the bound costs more.
        with patch("bayesinr.codecs.exact.encode.bound_may_spoil", return_value=False):
            moved = quick(path, max_error=bound)
        assert len(quick(path, max_error=bound)) <= len(moved)
        restored = bayesinr.decompress_file(moved)
    assert largest_error(original, restored) == bound
    assert restored.endswith(b"tail") and (codec or bound or restored == original)


@pytest.mark.parametrize("bound", [0, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"bitspersample": 12},
        {"photometric": "miniswhite"},
        {"imagej": True, "truncate": True},
        {"truncate": True},
        {"ome": True},
    ],
    ids=str,
)
def test_stored_values_stay_as_they_are_stored(tmp_path, options, bound):
    stack = np.stack([GREY, GREY[::-1], np.minimum(2 * GREY, 4095), GREY // 2, GREY // 3])
    (path := tmp_path / "a.tif").write_bytes(original := tiff_of(stack, **options))
    assert largest_error(original, trip(path, Packing.RASTERS, max_error=bound)) == bound


def test_a_pyramid_comes_back(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(GREY, subifds=1, tile=(32, 32), compression="zlib")
        tiff.write(GREY[::2, ::2], subfiletype=1, tile=(16, 16), compression="lzw")
        tiff.write(photo(), subfiletype=1, compression="jpeg")
    assert largest_error(path.read_bytes(), trip(path, Packing.RASTERS)) == 0


def test_strips_that_outgrow_their_room_and_their_type_move_to_the_end(tmp_path):
    noise = np.random.default_rng(0).integers(0, 2**16, (1, 3000), np.uint16)
    saw = noise + 1000 * np.arange(40, dtype=np.uint16)[:, None] // 999
    original = tiff_of(saw, compression="zlib", predictor=True, rowsperstrip=20) + b"tail"
    split = split_of(original, 10**6)
    changed = np.random.default_rng(1).integers(0, 2**16, (1, 40, 3000, 1), np.uint16)
    restored = split.layout.join([changed], compact=True)
    assert len(restored) > 200_000 > 10 * len(original) and restored.endswith(b"tail")
    np.testing.assert_equal(tifffile.imread(io.BytesIO(restored)), changed[0, ..., 0])


@pytest.mark.parametrize("no_data", [0, 2000, 65535])
def test_a_bound_never_moves_no_data_or_makes_any(tmp_path, no_data):
    cells = np.where(GREY < 1500, no_data, np.maximum(GREY.astype(int) - 1500, 1))
    cells[60:] = np.clip(no_data + GREY[60:].astype(int) % 7 - 3, 0, 65535)
    tags = [(42113, "s", 0, str(no_data), False)]
    tifffile.imwrite(path := tmp_path / "a.tif", cells.astype(np.uint16), extratags=tags)
    for options in ({}, {"strip_metadata": True}):
        data = quick(path, max_error=4, **options)
        back = tifffile.imread(io.BytesIO(bayesinr.decompress_file(data)))
        assert ((back == no_data) == (cells == no_data)).all()
        assert 0 < np.abs(back - cells).max() <= 4


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.tga"])
def test_a_bound_never_moves_indices_or_alpha(tmp_path, name):
    Image.fromarray(photo(96, 96)).convert("P").save(path := tmp_path / name)
    assert largest_error(path.read_bytes(), trip(path, max_error=9)) == 0
    pixels = np.dstack([photo(96, 96), photo(96, 96, 300)[..., 0]])
    back = np.asarray(Image.open(io.BytesIO(trip(save(path, pixels), max_error=2))), int)
    assert np.abs(back[..., :3] - pixels[..., :3]).max() == 2
    assert name == "a.bmp" or (back[..., 3] == pixels[..., 3]).all()


def test_a_bound_keeps_a_colour_key(tmp_path):
    pixels = photo(96, 96) // 8
    key = tuple(pixels[50, 50].tolist())
    back = Image.open(
        io.BytesIO(trip(save(tmp_path / "a.png", pixels, transparency=key), max_error=1))
    )
    assert ((np.asarray(back) == key).all(2) == (pixels == key).all(2)).all()


def test_a_png_keeps_every_chunk_and_what_follows(tmp_path):
    rows = [row.astype(">u2").tobytes() for row in GREY]
    original = png(112, 96, 16, 0, rows, sBIT=b"\x0c", prVT=b"unknown", tEXt=b"a\0b") + b"tail"
    (path := tmp_path / "a.png").write_bytes(original)
    assert largest_error(original, trip(path, Packing.PNG)) == 0
    # Bytes after the last row are no samples, so the file is kept as it is.
    path.write_bytes(original := png(112, 96, 16, 0, [*rows, b"a secret"]))
    assert trip(path) == original


@pytest.mark.parametrize(
    "suffix", ["jpg", "webp", "gif", "bmp", "ppm", "jp2", "avif", "qoi", "tga"]
)
def test_any_other_file_comes_back_byte_for_byte(cli, suffix):
    path = save(f"a.{suffix}", photo(95, 99))
    path.write_bytes(original := path.read_bytes() + b"tail" * (suffix not in ("avif", "jp2")))
    (row,) = cli("compress", path, "--lossless", "--json").rows
    assert row["lossless"] and not row["losses"] and row["bytes"] <= len(original) + 64
    assert cli("decompress", "a.bin").status == 0
    assert Path(f"a.decoded.{suffix}").read_bytes() == original
    assert cli("decompress", "a.bin", "-o", "b.png").status == 0
    np.testing.assert_equal(np.asarray(Image.open("b.png")), Image.open(path).convert("RGB"))
    assert "exact" in cli("verify", "a.bin", "--against", path).out
    path.write_bytes(original + b"\0")
    assert cli("verify", "a.bin", "--against", path).status == 1


def test_another_extension_of_the_same_format_restores_too(cli):
    assert cli("compress", save("a.JPEG"), "--lossless").status == 0
    assert cli("decompress", "a.bin", "-o", "b.jpg").status == 0
    assert Path("b.jpg").read_bytes() == Path("a.JPEG").read_bytes()
    assert cli("decompress", "a.bin", "--size", 8).status == 0
    assert Image.open("a.decoded.png").size == (8, 6)


def test_a_file_that_would_not_come_back_is_kept_as_it_is(tmp_path, monkeypatch):
    def join(layout, arrays, real=RasterLayout.join, **options):
        return real(layout, [x[:, :] ^ 1 for x in arrays], **options)

    monkeypatch.setattr(RasterLayout, "join", join)
    (path := tmp_path / "a.tif").write_bytes(original := tiff_of(GREY))
    assert trip(path, Packing.DEFLATED) == original


def test_strips_that_are_also_a_tags_bytes_are_left_alone(tmp_path):
    original = bytearray(tiff_of(GREY, description="x" * 40, metadata=None))
    page = tifffile.TiffFile(io.BytesIO(original)).pages[0]
    struct.pack_into("<I", original, page.tags[270].offset + 8, page.dataoffsets[0] + 500)
    (path := tmp_path / "a.tif").write_bytes(original)
    assert trip(path, max_error=5) == original


MEASUREMENTS = {
    "deep grey.png": lambda: imagecodecs.png_encode(GREY),
    "bands.tif": lambda: tiff_of((deep(5) // 16).astype("u1"), photometric=1, planarconfig=1),
    "stack.tif": lambda: tiff_of(np.stack([photo(), photo()]), photometric="rgb"),
    "imagej.tif": lambda: tiff_of(photo(), imagej=True),
    "ome.tif": lambda: tiff_of(photo(), ome=True),
    "geo.tif": lambda: tiff_of(photo(), extratags=[(33550, "d", 3, (10, 10, 0), False)]),
    "float.tif": lambda: tiff_of(GREY / 7),
}


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_with_no_target_a_measurement_is_lossless(cli, name):
    Path(name).write_bytes(original := MEASUREMENTS[name]())
    assert "lossless" in cli("compress", name, "-o", "a.bin", "--prior", "bayes").out
    assert largest_error(original, bayesinr.decompress_file(Path("a.bin").read_bytes())) == 0


def test_with_no_target_a_photo_is_lossy_and_an_array_of_measurements_is_not(cli):
    Path("deep.png").write_bytes(imagecodecs.png_encode(deep()))
    for path in (save("a.tif"), "deep.png"):
        assert "quality 60" in cli("compress", path, *FAST).out
    np.testing.assert_equal(bayesinr.decompress_array(quick(GREY)), GREY)


def test_stripping_the_metadata_says_what_else_it_costs(cli):
    tifffile.imwrite("a.tif", GREY, photometric="miniswhite", description="A name", metadata=None)
    ran = cli("compress", "a.tif", "--lossless", "--strip-metadata", "--json")
    assert not ran.rows[0]["lossless"] and ran.rows[0]["loss_kinds"] == ["depth"]
    assert b"A name" not in bayesinr.decompress_file(Path("a.bin").read_bytes(), format="tif")


def test_a_damaged_file_is_not_archived(cli):
    Path("a.png").write_bytes(png(9, 9, 8, 0, [b"short"]))
    Path("b.tif").write_bytes(tiff_of(GREY / 7)[:9000])
    assert cli("compress", "a.png", "--lossless").refused("a.png")
    assert cli("compress", "b.tif", "--lossless").refused("b.tif", "truncated")


def test_the_plugin_opens_a_kept_file(tmp_path):
    bayesinr.register_pillow_plugin()
    data = quick(path := save(tmp_path / "a.jpg"), lossless=True)
    np.testing.assert_equal(np.asarray(Image.open(io.BytesIO(data))), Image.open(path))
