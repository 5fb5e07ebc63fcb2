"""Cells that a TIFF marks as missing stay missing, as GDAL reads the files."""

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile

import bayesinr

pytestmark = pytest.mark.filterwarnings(
    "ignore::bayesinr.LossWarning", "ignore::rasterio.errors.NotGeoreferencedWarning"
)

HEIGHT, WIDTH = 40, 56
REGION = (6, 4, 30, 20)
BOX = np.s_[..., 4:24, 6:36]
TILES = {"tiled": True, "blockxsize": 32, "blockysize": 32}
TARGETS = {
    "lossy": {"psnr": 45},
    "lossless": {"lossless": True},
    "stripped": {"lossless": True, "strip_metadata": True},
    "bounded": {"max_error": 2},
    "bounded and stripped": {"max_error": 2, "strip_metadata": True},
}


def terrain(bands, dtype):
    rows, columns = np.indices((HEIGHT, WIDTH))
    noise = np.random.default_rng(0).normal(0, 3, (bands, HEIGHT, WIDTH))
    return (150 + 50 * np.sin(rows / 6) * np.cos(columns / 9) + noise).astype(dtype)


def gap(shift=0):
    missing = np.zeros((HEIGHT, WIDTH), bool)
    missing[10 + shift : 20 + shift, 12:40] = missing[:, 50:] = True
    return missing


def write(path, values, missing=None, overviews=False, **options):
    place = rasterio.Affine(10, 0, 500000, 0, -10, 5000000)
    profile = {"count": len(values), "dtype": values.dtype, "crs": "EPSG:32633", "transform": place}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(path, "w", "GTiff", WIDTH, HEIGHT, **profile, **options) as file,
    ):
        file.write(values)
        if missing is not None:
            file.write_mask(~missing)
        if overviews:
            file.build_overviews([2, 4])


def lerc_floats(path, shifts, **options):
    values = terrain(len(shifts), "f4")
    values[np.stack([*map(gap, shifts)])] = np.nan
    write(path, values, nodata=np.nan, **options)


def lerc_alpha(path):
    values = terrain(4, "u1")
    values[3] = 255 * ~gap()
    write(path, values, compress="lerc", photometric="rgb", alpha="yes")


def inner_mask(path, bands, dtype, fill=0, **options):
    values = terrain(bands, dtype)
    values[:, gap()] = fill
    write(path, values, gap(), **options)


SOURCES = {
    "LERC in strips": lambda path: lerc_floats(path, [0], compress="lerc", blockysize=16),
    "LERC of like bands": lambda path: lerc_floats(path, [0, 0], compress="lerc_deflate", **TILES),
    "LERC of unlike bands": lambda path: lerc_floats(path, [0, 4], compress="lerc_zstd", **TILES),
    "LERC in planes": lambda path: lerc_floats(path, [0, 4], compress="lerc", interleave="band"),
    "LERC with alpha": lerc_alpha,
    "masked RGB": lambda path: inner_mask(path, 3, "u1", overviews=True, **TILES),
    "masked JPEG": lambda path: inner_mask(path, 3, "u1", compress="jpeg", photometric="ycbcr"),
    "masked bands": lambda path: inner_mask(path, 2, "u2", 65535, compress="deflate"),
    "masked floats": lambda path: inner_mask(path, 1, "f4", -9999, overviews=True),
    "masked LERC": lambda path: inner_mask(path, 1, "i2", compress="lerc"),
}


def read_by_gdal(data):
    with rasterio.MemoryFile(data) as memory, memory.open() as file:
        return file.read(masked=True)


def assert_alike(decoded, original, error):
    np.testing.assert_array_equal(np.ma.getmaskarray(decoded), np.ma.getmaskarray(original))
    assert np.abs(decoded.astype(float) - original).max() <= error


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_missing_cells_stay_missing(tmp_path, source, target):
    SOURCES[source](path := tmp_path / "a.tif")
    original = read_by_gdal(path.read_bytes())
    assert original.mask.any()
    data = bayesinr.compress(path, effort="fast", **TARGETS[target])
    error = 8 if target == "lossy" else TARGETS[target].get("max_error", 0)
    if source == "masked JPEG":  # Two JPEG libraries draw its colours a little differently.
        error += 12

    assert_alike(read_by_gdal(bayesinr.decompress_file(data)), original, error)
    part = bayesinr.decompress_file(data, region=REGION, page=1)
    assert_alike(read_by_gdal(part), original[BOX], error)

    halved = read_by_gdal(bayesinr.decompress_file(data, size=WIDTH // 2))
    np.testing.assert_array_equal(halved.mask, original.mask[:, ::2, ::2])
    assert np.abs(halved.astype(float) - original[:, ::2, ::2]).max() < 30

    if source != "LERC with alpha":
        lazy = bayesinr.open(data)
        is_planar = lazy.shape == original.shape
        for array in (lazy[...], bayesinr.decompress_array(data)):
            bands = array if array.shape == original.shape else np.ma.atleast_3d(array).T.mT
            assert_alike(np.ma.masked_invalid(bands), original, error)
        window = lazy[BOX] if is_planar else lazy[BOX[1:]]
        assert np.ma.count_masked(np.ma.masked_invalid(window)) == original.mask[BOX].sum()


@pytest.mark.parametrize("no_data", [None, -9999])
@pytest.mark.parametrize("target", ["lossy", "stripped"])
def test_the_mask_of_lerc_integers_becomes_one_that_gdal_reads(tmp_path, no_data, target):
    values = terrain(1, "i2")
    strip = imagecodecs.lerc_encode(values[0], masks=~gap())
    tags = [(42113, "s", 0, str(no_data))] if no_data else []
    layout = {"shape": (HEIGHT, WIDTH), "dtype": "i2", "rowsperstrip": HEIGHT}
    tifffile.imwrite(
        tmp_path / "a.tif", iter([strip]), compression="lerc", extratags=tags, **layout
    )
    data = bayesinr.compress(tmp_path / "a.tif", effort="fast", **TARGETS[target])
    original = np.ma.masked_array(values, gap()[None])
    assert_alike(read_by_gdal(bayesinr.decompress_file(data)), original, 8 * (target == "lossy"))


def test_big_endian_lerc_is_read_as_gdal_reads_it(tmp_path):
    write(tmp_path / "a.tif", values := terrain(1, "i2"), compress="lerc", endianness="big")
    data = bayesinr.compress(tmp_path / "a.tif", effort="fast", **TARGETS["stripped"])
    np.testing.assert_array_equal(bayesinr.decompress_array(data), values[0])


@pytest.mark.parametrize("target", ["lossy", "lossless", "stripped"])
def test_each_page_and_band_keeps_its_own_mask(tmp_path, target):
    missing = np.array([[gap(0), gap(2)], [gap(4), gap(6)]])
    planar = {"planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for masks in missing:
            file.write(terrain(2, "u2"), photometric="minisblack", **planar)
            file.write(np.uint8(255) * ~masks, photometric="minisblack", **planar)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for page in file.pages[1::2]:  # It writes no mask of several bands, so these become masks.
            file.filehandle.seek(page.tags[305].offset)
            file.filehandle.write(bytes.fromhex("fe000400 01000000 04000000"))
    data = bayesinr.compress(tmp_path / "a.tif", effort="fast", **TARGETS[target])
    for number, masks in enumerate(missing, 1):
        page = read_by_gdal(bayesinr.decompress_file(data, page=number))
        np.testing.assert_array_equal(page.mask, masks)


def test_a_mask_is_alpha_where_a_format_has_no_mask(tmp_path):
    inner_mask(tmp_path / "a.tif", 3, "u1")
    data = bayesinr.compress(tmp_path / "a.tif", quality=60, effort="fast")
    np.testing.assert_array_equal(np.asarray(bayesinr.decompress(data))[..., 3] == 0, gap())
    assert (read_by_gdal(bayesinr.decompress_file(data, format="png")).mask[0] == gap()).all()
    with pytest.warns(bayesinr.LossWarning, match="mask of missing pixels"):
        bayesinr.decompress_file(data, format="bmp")
