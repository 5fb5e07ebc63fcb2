"""A fax TIFF is coded as its pixels, and comes back byte for byte. libtiff writes the faxes."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from faxes import CODINGS, FILL_ORDER, PHOTOMETRIC, ROWS_PER_STRIP, T4_OPTIONS, fax_of, page
from helpers import PINNED
from PIL import Image

import bayesinr
from bayesinr.bitstream.envelope import version_of
from bayesinr.io.raster.fax import fax_bytes
from bayesinr.io.raster.geometry import Compression, FaxStyle


def with_strip(fax, strip):
    """Return a fax of one strip with other codes, which go to the end of the file."""
    file = io.BytesIO(fax.replace(strip_of(fax), bytes(len(strip_of(fax)))) + strip)
    with tifffile.TiffFile(file, mode="r+") as tiff:
        tiff.pages[0].tags["StripOffsets"].overwrite(len(fax))
        tiff.pages[0].tags["StripByteCounts"].overwrite(len(strip))
    return file.getvalue()


def strip_of(fax):
    with tifffile.TiffFile(io.BytesIO(fax)) as tiff:
        return fax[tiff.pages[0].dataoffsets[0] :][: tiff.pages[0].databytecounts[0]]


def round_trip(cli, fax, *options):
    """Return the compressed file of a fax, after checking that it gives back the same bytes."""
    with open("fax.tif", "wb") as file:
        file.write(fax)
    assert cli("compress", "fax.tif", *(options or ["--lossless"])).status == 0
    assert cli("decompress", "fax.bin", "-o", "back.tif", "--force").status == 0
    with open("back.tif", "rb") as restored, open("fax.bin", "rb") as compressed:
        assert restored.read() == fax
        return compressed.read()


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize(
    "tags", [{}, {FILL_ORDER: 2, PHOTOMETRIC: 0, ROWS_PER_STRIP: 37}], ids=["plain", "fax machine"]
)
def test_a_fax_shrinks_and_comes_back_the_same(cli, coding, tags):
    fax = fax_of([page()], coding, tags, dpi=(204, 196 if tags else 98))
    data = round_trip(cli, fax)
    assert version_of(data) == 4
    assert len(data) < 0.6 * len(fax)
    np.testing.assert_array_equal(bayesinr.decompress(data).convert("1"), page())


def test_pages_of_several_sizes_come_back_under_a_bound(cli):
    pages = [page(0), page(1), page(2, (200, 90))]
    fax = fax_of(pages, tags={PHOTOMETRIC: 0, ROWS_PER_STRIP: 64})
    data = round_trip(cli, fax, "--max-error", 2)
    assert len(data) < 0.6 * len(fax)
    assert cli("verify", "fax.bin", "--against", "fax.tif").status == 0
    part = bayesinr.decompress(data, page=2, region=(9, 20, 50, 40))
    np.testing.assert_array_equal(part.convert("1"), pages[1].crop((9, 20, 59, 60)))


@pytest.mark.parametrize("coding", CODINGS)
def test_every_length_of_run_is_coded_as_libtiff_codes_it(coding):
    lengths = np.array([*range(130), *range(191, 2700, 64), 5119, 5120, 5184, 5300])
    runs = np.arange(5300) < lengths[:, None]
    noise = np.random.default_rng(0).random((60, 5300)) < np.linspace(0, 1, 60)[:, None] ** 3
    pixels = np.concatenate([runs, ~runs, noise])
    fax = fax_of([Image.fromarray(pixels)], coding, {ROWS_PER_STRIP: len(pixels)})
    compression = tifffile.TiffFile(io.BytesIO(fax)).pages[0].compression
    options = CODINGS[coding][1].get(T4_OPTIONS, 0)
    style = FaxStyle(False, compression == Compression.FAX_GROUP_4, options > 1, options % 2 * 2)
    strip = strip_of(fax)
    assert fax_bytes(pixels, compression, style, len(strip)) == strip
    with pytest.raises(ValueError, match="do not fit"):
        fax_bytes(pixels, compression, style, len(strip) - 1)


def bits_of(strip):
    return "".join(f"{byte:08b}" for byte in strip)


def bytes_of(bits):
    return np.packbits([int(bit) for bit in bits]).tobytes()


def test_other_endings_of_a_strip_are_written_again(cli):
    end_of_line = "000000000001"
    group_4 = fax_of([page()])
    unended = bits_of(strip_of(group_4)).rstrip("0").removesuffix(2 * end_of_line)
    # A row's codes are followed at once by the end of line of a further row.
    longer = Image.fromarray(np.pad(page(), ((0, 1), (0, 0))))
    rows, _, _ = bits_of(strip_of(fax_of([longer], "group 3"))).rpartition(end_of_line)
    for fax in (
        with_strip(group_4, bytes_of(unended)),
        with_strip(group_4, strip_of(group_4) + bytes(3)),
        with_strip(fax_of([page()], "group 3"), bytes_of(rows + 6 * end_of_line)),
    ):
        assert version_of(round_trip(cli, fax, "--lossless", "--force")) == 4


def test_a_fax_that_would_be_written_differently_keeps_its_bytes(cli):
    fax = fax_of([page()])
    assert version_of(round_trip(cli, with_strip(fax, strip_of(fax) + b"\x55"))) == 3


def test_restoring_calls_no_library(cli, monkeypatch):
    fax = fax_of([page()])
    round_trip(cli, fax)
    monkeypatch.setattr(imagecodecs, "ccittfax4_decode", None)
    assert cli("decompress", "fax.bin", "-o", "again.tif").status == 0
    with open("again.tif", "rb") as restored:
        assert restored.read() == fax


@pytest.mark.parametrize("name", ["group-3", "group-4"])
def test_a_pinned_fax_restores_its_bytes(name):
    path = PINNED / "fax" / f"{name}.bin"
    assert bayesinr.decompress_file(path) == path.with_suffix(".tif").read_bytes()


def test_tiles_and_a_page_of_grey_may_go_with_a_fax(cli):
    pixels = ~np.asarray(page(size=(320, 160)))
    style = FaxStyle(is_lowest_bit_first=False, has_end=True, is_aligned=False, period=0)
    tiles = [
        fax_bytes(tile, Compression.FAX_GROUP_4, style, 4000).rstrip(b"\0")
        for tile in np.hsplit(pixels, 2)
    ]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        layout = {"shape": pixels.shape, "dtype": bool, "tile": (160, 160), "metadata": None}
        tiff.write(iter(tiles), **layout, compression="zlib", photometric="miniswhite")
        tiff.write(np.asarray(page().convert("L")), metadata=None)
    file.seek(0)
    with tifffile.TiffFile(file, mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(4)
    assert np.array_equal(Image.open(file), ~pixels)
    assert version_of(round_trip(cli, file.getvalue())) == 4
