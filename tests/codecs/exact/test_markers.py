"""A bound keeps the values that mark a cell and measure nothing, even where none is declared."""

import numpy as np
import pytest
import xarray

import bayesinr
from bayesinr.chunks import ChunkCoder
from bayesinr.zarr import BayesinrCodec

Y, X = np.mgrid[:64, :96]
BOUNDS = [{"max_error": 1}, {"max_error": 4}, {"max_noise": 1, "noise": (1, 0, 3)}]
STORE_BOUNDS = [{"max_error": 2}, {"max_error": 3}, {"max_noise": 1, "noise": (0, 0, 3)}]
GAPS = {
    "none": np.zeros(X.shape, bool),
    "one cell": (Y == 9) & (X == 20),
    "a small block": (Y // 8 == 2) & (X // 8 == 2),
    "a large block": Y // 16 == 1,
    "a column": X == 30,
    "scattered": np.random.default_rng(1).random(X.shape) < 0.025,
}


def assert_marked_alike(original, decoded, markers):
    """Assert that exactly the same cells have each marker."""
    for marker in markers:
        assert np.array_equal(original == marker, decoded == marker), marker


def field_without(marker, seed=0):
    """Return two planes of whole numbers around 0, in which no cell has the marker's value."""
    rng = np.random.default_rng(seed)
    field = np.rint(20 * np.sin(X / 9) * np.cos(Y / 13) + rng.normal(0, 2, (2, *X.shape)))
    is_marker = field == marker
    field[is_marker] += rng.choice([-1, 1], is_marker.sum())
    return field


@pytest.mark.parametrize("bound", BOUNDS)
@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        ("i4", (-1, -2)),
        ("i2", (-1, -2, -3)),
        ("f4", (-1, -2)),
        ("u4", (2**32 - 1, 2**32 - 2)),
        ("u2", (65535, 65534)),
        ("u1", (255, 254)),
        ("i2", (-9999, -9998, 9999, 9998)),
        ("f4", (-9999, -8888.25)),
    ],
)
def test_a_detector_keeps_its_flags(dtype, flags, bound):
    counts = np.random.default_rng(0).poisson(6 + X / 4, (2, *X.shape)).astype(dtype)
    counts[:, 40:44] = flags[0]
    for place, flag in enumerate(flags[1:]):
        counts[:, 5 + place, ::31] = flag
    decoded = bayesinr.decompress_array(
        bayesinr.compress(counts, axes="TYX", effort="fast", **bound)
    )
    assert_marked_alike(counts, decoded, flags)
    assert (decoded != counts).mean() > 0.2
    assert (decoded[~np.isin(counts, flags)] >= 0).all()


@pytest.mark.parametrize("bound", STORE_BOUNDS)
@pytest.mark.parametrize("gaps", GAPS)
def test_a_chunk_keeps_a_marker_among_its_values(gaps, bound):
    coder = ChunkCoder.of({"effort": "fast", **bound})
    for marker in (-7, -1, 5, 6, 10, 12):
        chunk = np.where(GAPS[gaps], marker, field_without(marker)).astype(np.int16)
        decoded = chunk
        for _ in range(2):
            decoded = coder.decompress(coder.compress(decoded, 0))
            assert_marked_alike(chunk, decoded, [marker])
            assert np.abs(decoded - chunk).max() <= bound.get("max_error", 3)
        # Under a noise bound, a chunk stays exact if sparing its marker would shift its means.
        assert (decoded != chunk).mean() > 0.2 or "max_noise" in bound


@pytest.mark.parametrize("gaps", ["a small block", "a column", "scattered"])
def test_a_chunk_that_is_written_in_parts_keeps_its_marker_and_its_bound(gaps):
    coder = ChunkCoder(max_error=2, effort="fast")
    for marker in (-7, 5, 12):
        chunk = np.where(GAPS[gaps], marker, field_without(marker)).astype(np.int16)
        stored = np.zeros_like(chunk)
        for plane, top in np.ndindex(2, 2):
            part = plane, slice(32 * top, 32 * top + 32)
            stored[part] = chunk[part]
            stored = coder.decompress(coder.compress(stored, 0))
        assert_marked_alike(chunk, stored, [marker])
        assert np.abs(stored - chunk).max() <= 2


@pytest.mark.parametrize(("marker", "gaps"), [(-1, "none"), (-1, "one cell"), (2.75, "a column")])
def test_a_chunk_of_floats_keeps_its_marker(marker, gaps):
    field = np.random.default_rng(2).normal(0, 4, X.shape)
    chunk = np.where(GAPS[gaps], marker, field).astype(np.float32)
    coder = ChunkCoder(max_error=0.5, effort="fast")
    assert_marked_alike(chunk, coder.decompress(coder.compress(chunk, np.nan)), [marker])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("marker", [-1, 5])
def test_xarray_finds_the_same_cells_missing(tmp_path, marker):
    field = np.where(GAPS["a small block"], np.nan, field_without(marker))
    encoding = {
        "serializer": BayesinrCodec(max_error=2, effort="fast"),
        "compressors": None,
        "chunks": (2, 64, 48),
        "dtype": "i2",
        "_FillValue": marker,
    }
    dataset = xarray.Dataset({"field": (("t", "y", "x"), field)})
    dataset.to_zarr(tmp_path / "store", zarr_format=3, encoding={"field": encoding})
    decoded = xarray.open_zarr(tmp_path / "store").field.values
    assert np.array_equal(np.isnan(decoded), np.isnan(field))
    assert np.nanmax(np.abs(decoded - field)) == 2
