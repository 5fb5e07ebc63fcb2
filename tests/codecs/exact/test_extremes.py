"""Under a bound, a tile's extremes never move, and no other sample reaches or passes them."""

import numpy as np
import pytest
import xarray
import zarr

import bayesinr
from bayesinr.bitstream.bound import Bound
from bayesinr.codecs.registry.encoders import sample_encoder

TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "i8", "u8", "f2", "f4", "f8")


def clipped_field(rng, dtype, shape=(2, 24, 32, 1)):
    """Return a noisy wave that saturates at both ends, at times with a far fill value."""
    rows, columns = np.indices(shape)[1:3]
    field = 40 * np.sin(rows / 5) * np.cos(columns / 7) + rng.normal(0, 4, shape)
    field = field.clip(-rng.uniform(3, 50), rng.uniform(3, 50))
    if np.dtype(dtype).kind == "u":
        field += rng.choice([-field.min(), 100])
    samples = field.astype(dtype)
    if rng.random() < 0.4:
        limits = np.finfo(dtype) if samples.dtype.kind == "f" else np.iinfo(dtype)
        samples[:, :5, :9] = (limits.min, limits.max)[rng.integers(2)]
    return samples


def assert_extremes_hold(samples, decoded, error):
    for extreme in (samples.min(), samples.max()):
        np.testing.assert_array_equal(decoded == extreme, samples == extreme)
    assert (decoded.min(), decoded.max()) == (samples.min(), samples.max())
    assert np.abs(decoded.astype(np.longdouble) - samples).max() <= error


def recoded(samples, bound, is_fast=True):
    encoder = sample_encoder(is_fast=is_fast)
    data = encoder.encode(samples, bound)
    return encoder.decoder().decode(data, samples.shape, samples.dtype, "tile")


@pytest.mark.parametrize("dtype", TYPES)
def test_extremes_and_keys_hold_in_every_type(dtype):
    rng = np.random.default_rng(TYPES.index(dtype))
    moved = 0
    for trial in range(24):
        samples = clipped_field(rng, dtype, (2, 24, 32, 1 + 2 * (trial % 2)))
        keys = tuple(samples[1, 12, 16].tolist()) if trial % 3 == 0 else ()
        error = float(rng.choice([1, 2.5, 4, 30, 1000]))
        bound = Bound(error, keys=keys, uses_fixed_grid=trial % 5 == 0)
        decoded = recoded(samples, bound, is_fast=trial % 4 > 0)
        assert_extremes_hold(samples, decoded, error)
        if keys:
            np.testing.assert_array_equal(decoded == keys, samples == keys)
        moved += (decoded != samples).mean() > 0.3
    assert moved >= 12


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_errors_do_not_add_up_while_a_chunks_extremes_change(dtype):
    rng = np.random.default_rng(0)
    bound = Bound(4, keys=(0,), uses_fixed_grid=True)
    original = clipped_field(rng, dtype)
    chunk = recoded(original, bound)
    np.testing.assert_array_equal(recoded(chunk, bound), chunk)
    for _ in range(40):
        number = rng.integers(2)
        original[number] = chunk[number] = clipped_field(rng, dtype)[0]
        chunk = recoded(chunk, bound)
        assert np.abs(chunk.astype(float) - original).max() <= 4


@pytest.mark.parametrize("options", [{}, {"strip_metadata": True}, {"axes": "YX"}])
def test_saturated_pixels_stay_the_saturated_ones(options):
    samples = clipped_field(np.random.default_rng(1), "u1")[0, ..., 0]
    decoded = bayesinr.decompress_array(bayesinr.compress(samples, max_error=3, **options))
    assert_extremes_hold(samples, decoded, 3)
    assert (decoded != samples).any()


@pytest.mark.parametrize(
    ("dtype", "fill", "mean"),
    [("i2", -32767, 280), ("u2", 0, 9), ("i2", 0, 0), ("u1", 255, 248), ("f4", -9999, 0)],
)
def test_xarray_finds_the_same_missing_cells(dtype, fill, mean):
    values = np.random.default_rng(2).normal(mean, 6, (40, 50)).round()
    if dtype[0] == "u":
        values = values.clip(0, 255)
    values[values == fill] = np.nan
    values[:8] = np.nan
    codec = {"name": "bayesinr", "configuration": {"max_error": 4, "effort": "fast"}}
    encoding = {"dtype": dtype, "_FillValue": fill, "serializer": codec, "chunks": (32, 32)}
    store = zarr.storage.MemoryStore()
    dataset = xarray.Dataset({"field": (("y", "x"), values)})
    dataset.to_zarr(store, encoding={"field": encoding}, zarr_format=3, consolidated=False)
    decoded = xarray.open_zarr(store, consolidated=False, chunks=None)["field"].values
    np.testing.assert_array_equal(np.isnan(decoded), np.isnan(values))
    assert 0 < np.nanmax(np.abs(decoded - values)) <= 4


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize("axes", ["CYX", "YXC"])
def test_each_channel_keeps_its_own_saturation(axes, dtype):
    rows, columns = np.indices((64, 80))
    wave = 1 + np.sin(rows / 9) * np.cos(columns / 11)
    noise = np.random.default_rng(3).normal(0, 15, (2, 64, 80))
    channels = (np.stack([2500 * wave, 700 * wave]) + 100 + noise).round()
    channels = np.minimum(channels, [[[4095]], [[1023]]]).astype(dtype)
    samples = np.moveaxis(channels, 0, axes.index("C"))
    data = bayesinr.compress(samples, axes=axes, max_error=20, effort="fast")
    decoded = np.moveaxis(bayesinr.decompress_array(data), axes.index("C"), 0)
    for before, after in zip(channels, decoded, strict=True):
        np.testing.assert_array_equal(after == before.max(), before == before.max())
        assert after.max() == before.max() and 0 < np.abs(after.astype(float) - before).max() <= 20


def test_an_infinity_does_not_hide_the_level_at_which_its_plane_saturates():
    saturation = np.array([1500.3, 900.3], np.float32)[:, None, None]
    samples = np.random.default_rng(0).uniform(0, 2000, (2, 32, 32)).astype(np.float32)
    samples = np.minimum(samples, saturation)
    samples[:, 0, 0] = np.inf
    decoded = bayesinr.decompress_array(bayesinr.compress(samples, max_error=4, effort="fast"))
    np.testing.assert_equal(decoded == saturation, samples == saturation)
