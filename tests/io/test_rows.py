"""Filtered, predicted and packed rows, against the definitions in PNG's and TIFF's standards."""

import numpy as np
import pytest
import tifffile

from bayesinr.io.bits import dtype_for, pack_rows, unpack_rows
from bayesinr.io.formats.png.chunks import CHANNELS, GREY, GREY_ALPHA, RGB, RGB_ALPHA, Header
from bayesinr.io.formats.png.scanlines import scanlines_of
from bayesinr.io.raster.coding import samples_in, stored_rows_of
from bayesinr.io.raster.geometry import BYTE_DIFFERENCES, DIFFERENCES, Raster


def noise(shape, dtype):
    top = np.iinfo(dtype).max
    return np.random.default_rng(0).integers(0, top, shape, dtype, endpoint=True)


def paeth_scanlines(samples):
    pixel_bytes = samples[0, 0].nbytes
    rows = samples.astype(samples.dtype.newbyteorder(">")).reshape(len(samples), -1).view("u1")
    rows = np.pad(rows, ((1, 0), (pixel_bytes, 0))).tolist()
    scanlines = []
    for upper, row in zip(rows, rows[1:], strict=False):
        scanlines.append(4)
        for at in range(pixel_bytes, len(row)):
            neighbours = row[at - pixel_bytes], upper[at], upper[at - pixel_bytes]
            estimate = neighbours[0] + neighbours[1] - neighbours[2]
            distances = [abs(estimate - neighbour) for neighbour in neighbours]
            scanlines.append((row[at] - neighbours[np.argmin(distances)]) % 256)
    return bytes(scanlines)


@pytest.mark.parametrize("colour_type", [GREY, GREY_ALPHA, RGB, RGB_ALPHA])
@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (1, 5), (65, 1), (70, 3)])
def test_every_row_of_a_compact_png_has_the_paeth_filter(colour_type, depth, height, width):
    samples = noise((height, width, CHANNELS[colour_type]), dtype_for(depth))
    header = Header(width, height, depth, colour_type, is_interlaced=False)
    assert b"".join(scanlines_of(samples, header, compact=True)) == paeth_scanlines(samples)


@pytest.mark.parametrize("predictor", [DIFFERENCES, BYTE_DIFFERENCES])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("size", [1, 2, 4, 8])
@pytest.mark.parametrize(("width", "channels"), [(1, 1), (1, 3), (7, 1), (7, 3)])
def test_tiffs_predictors_hold_for_any_bits(predictor, order, size, width, channels):
    samples = noise((4, width, channels), f"u{size}")
    raster = Raster.of_run(8, width, 4, channels, 8 * size)
    raster = raster._replace(predictor=predictor, is_big_endian=order == ">")
    if predictor == DIFFERENCES:
        terms = samples
    else:  # A row has all its highest bytes first.
        by_significance = samples.astype(f">u{size}").view("u1").reshape(4, -1, size).swapaxes(1, 2)
        terms = by_significance.reshape(4, -1, channels)
    differences = np.diff(terms, axis=1, prepend=terms.dtype.type(0))
    expected = differences.astype(terms.dtype.newbyteorder(order)).tobytes()
    assert stored_rows_of(raster, samples).tobytes() == expected
    stored_rows = np.frombuffer(expected, np.uint8).reshape(4, -1)
    assert np.array_equal(samples_in(raster, stored_rows), samples)
    assert stored_rows.tobytes() == stored_rows_of(raster, samples).tobytes()


@pytest.mark.parametrize("bits", [*range(1, 8), *range(9, 16)])
@pytest.mark.parametrize("count", [1, 8, 13])
def test_rows_are_packed_from_the_highest_bit_and_padded(bits, count):
    samples = noise((3, count), dtype_for(bits))
    all_bits = (samples[..., None] >> np.arange(bits)[::-1]) & 1
    expected = np.packbits(all_bits.reshape(3, -1), axis=1)
    assert np.array_equal(pack_rows(samples, bits), expected)
    assert np.array_equal(unpack_rows(expected, count, bits), samples % 2**bits)


def test_a_tiff_that_does_not_say_how_its_planes_lie_is_refused(cli):
    planes = noise((3, 9, 7), "u1")
    tifffile.imwrite("a.tif", planes, photometric="rgb", planarconfig="separate")
    with tifffile.TiffFile("a.tif", mode="r+b") as tiff:
        tiff.pages[0].tags["PlanarConfiguration"].overwrite(5)
    assert cli("compress", "a.tif").refused("a.tif", "damaged")
