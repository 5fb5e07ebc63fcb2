"""A Zarr v2 store keeps its arrays through the numcodecs codec, and xarray reads both versions."""

import json

import dask.array
import distributed
import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from helpers import deep, python

import bayesinr
from bayesinr.zarr import BayesinrCodec

GREY = deep(1, 48, 56)[..., 0]
STACK = np.random.default_rng(0).poisson(GREY, (4, *GREY.shape)).astype("i2")
STACK -= np.median(STACK).astype("i2")  # So that the usual fill values lie among the samples.


def compressor(**settings):
    return numcodecs.get_codec({"id": "bayesinr", "effort": "fast", **settings})


def store_of(like, codec, path=None, chunks=(3, 32, 32), **options):
    layout = {"shape": like.shape, "dtype": like.dtype, "chunks": chunks, "zarr_format": 2}
    return zarr.create_array(path or {}, **layout, compressors=codec, **options)


def largest_error(decoded, original):
    return np.nanmax(np.abs(decoded.astype(float) - original))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<i2", ">i2", ">f4", "?", "<M8[s]", "<c8", "S6"])
def test_every_type_comes_back_in_either_order(dtype, order):
    array = STACK.astype(dtype)
    store = store_of(array, compressor(), order=order)
    store[:] = array
    np.testing.assert_array_equal(store[:], array, strict=True)


@pytest.mark.parametrize("dtype", ["<M8[s]", "<c8", "S6"])
def test_a_bound_leaves_alone_what_is_no_real_number(dtype):
    array = STACK.astype(dtype)
    store = store_of(array, compressor(max_error=5))
    store[:] = array
    np.testing.assert_array_equal(store[:], array)


@pytest.mark.parametrize(
    "buffer", [b"", b"some bytes", np.float32(1.5), np.zeros((0, 3)), STACK[:, ::2, 1::3]], ids=type
)
def test_any_buffer_comes_back(buffer):
    codec = compressor()
    expected = buffer if isinstance(buffer, bytes) else buffer.tobytes()
    assert codec.decode(codec.encode(buffer)).tobytes() == expected


@pytest.mark.parametrize("order", ["C", "F"])
def test_decoding_fills_a_buffer_of_the_right_size(order):
    codec = compressor()
    array = np.asarray(STACK, ">i2", order=order)
    data = codec.encode(array)
    out = np.empty_like(array)
    codec.decode(data, out=out)
    np.testing.assert_array_equal(out, array)
    memory = bytearray(array.nbytes)
    codec.decode(memoryview(data), out=memory)
    assert memory == array.tobytes(order)
    with pytest.raises(ValueError):
        codec.decode(data, out=bytearray(10))


@pytest.mark.parametrize(
    "earlier_filter",
    [numcodecs.Delta("i2"), numcodecs.Shuffle(2), numcodecs.CRC32(), numcodecs.AsType("i4", "i2")],
    ids=lambda codec: codec.codec_id,
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_bound_holds_behind_a_filter(earlier_filter, order):
    store = store_of(STACK, compressor(max_error=3), filters=[earlier_filter], order=order)
    store[:] = STACK
    assert largest_error(store[:], STACK) <= 3


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("array", "error"), [(STACK, 4), (STACK.astype(">f4") / 7, 0.3)])
def test_a_bound_holds_when_chunks_are_written_bit_by_bit(array, error, order):
    store = store_of(array, compressor(max_error=error), chunks=array.shape, order=order)
    for number in range(len(array)):
        store[number] = array[number]
    assert 0.9 * error < largest_error(store[:], array) <= error


@pytest.mark.parametrize(("dtype", "fill"), [("i2", 0), ("i2", -1), ("f4", 0.3), ("f4", np.nan)])
def test_exactly_the_same_cells_have_the_fill_value_under_a_bound(dtype, fill):
    expected = STACK.astype(dtype)
    expected[1:] = fill
    settings = {"fill_value": fill} if fill else {}
    store = store_of(expected, compressor(max_error=20, **settings), fill_value=fill)
    store[0] = expected[0]
    is_fill = np.isclose(store[:], fill, rtol=1e-7, atol=0, equal_nan=True)
    assert np.array_equal(is_fill, np.isclose(expected, fill, rtol=1e-7, atol=0, equal_nan=True))
    assert 0 < largest_error(store[:], expected) <= 20


def test_a_fill_value_that_the_type_cannot_hold_is_passed_over():
    codec = compressor(max_error=2, fill_value=-9999)
    array = (GREY >> 8).astype("u1")
    assert 0 < largest_error(codec.decode(codec.encode(array)), array) <= 2


@pytest.mark.parametrize("fill", [0, None, np.nan, np.int16(-1), 0.5])
def test_the_settings_survive_json(fill):
    codec = compressor(max_error=np.float32(0.5), prior="exact", fill_value=fill)
    assert numcodecs.get_codec(json.loads(json.dumps(codec.get_config(), allow_nan=False))) == codec


@pytest.mark.parametrize(
    "settings", [{"max_error": -1}, {"prior": "photo"}, {"level": 1}, {"fill_value": "0"}]
)
def test_a_wrong_setting_is_refused(settings):
    with pytest.raises(bayesinr.BayesinrError):
        compressor(**settings)


def test_both_versions_of_zarr_get_the_same_chunk(tmp_path):
    store_of(STACK, compressor(max_error=2), tmp_path / "2", chunks=STACK.shape)[:] = STACK
    serializer = BayesinrCodec(max_error=2, effort="fast")
    zarr.create_array(
        tmp_path / "3", data=STACK, chunks=STACK.shape, serializer=serializer, compressors=None
    )
    assert (tmp_path / "2/0.0.0").read_bytes() == (tmp_path / "3/c/0/0/0").read_bytes()


def test_a_damaged_chunk_is_an_error():
    codec = compressor()
    with pytest.raises(bayesinr.FormatError, match="damaged"):
        codec.decode(codec.encode(STACK)[:-1])


@pytest.mark.slow
def test_the_codec_is_found_and_works_without_zarr():
    code = (
        "import sys; sys.modules['zarr'] = sys.modules['torch'] = None; import numcodecs;"
        "codec = numcodecs.get_codec({'id': 'bayesinr', 'max_error': 0, 'effort': 'fast'});"
        "assert codec.decode(codec.encode(b'abc')).tobytes() == b'abc'"
    )
    ran = python("-c", code)
    assert ran.returncode == 0, ran.stderr.decode()


def test_an_ome_zarr_image_of_five_axes_is_well_below_zarrs_own_default(tmp_path):
    image = STACK.reshape(1, 2, 2, *GREY.shape)
    layout = {"chunks": (1, 1, 2, 48, 56), "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    sizes = {}
    for name, codec in {"ours": compressor(), "default": "auto"}.items():
        store_of(image, codec, tmp_path / name, **layout)[:] = image
        sizes[name] = (tmp_path / name / "0/1/0/0/0").stat().st_size
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "ours")[:], image)
    assert sizes["ours"] < 0.8 * sizes["default"]


def field_with_gaps():
    """Return a dataset whose field has scattered missing values and a missing block."""
    values = STACK.astype("f4")
    values[values == 0] = 1  # One of the encodings below takes 0 to mean missing.
    values[np.random.default_rng(1).random(values.shape) < 0.05] = np.nan
    values[2:, :24] = np.nan
    times = np.arange(len(values)).astype("M8[D]").astype("M8[ns]")
    return xarray.Dataset({"field": (("time", "y", "x"), values)}, {"time": times})


def encoding_for(zarr_format, max_error):
    if zarr_format == 2:
        return {"compressors": [compressor(max_error=max_error)]}
    return {"serializer": BayesinrCodec(max_error=max_error, effort="fast"), "compressors": None}


def assert_same_gaps_and_bounded(decoded, dataset, max_error):
    np.testing.assert_array_equal(decoded["time"], dataset["time"])
    np.testing.assert_array_equal(decoded["field"].isnull(), dataset["field"].isnull())
    error = largest_error(decoded["field"].values, dataset["field"].values)
    assert 0.9 * max_error <= error <= max_error


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("max_error", [0, 20])
@pytest.mark.parametrize(
    "packing",
    [{}, {"dtype": "i2", "_FillValue": -32768}, {"dtype": "i2", "_FillValue": 0}],
    ids=["nan", "outside", "among"],
)
def test_xarray_keeps_its_missing_values(zarr_format, max_error, packing):
    dataset = field_with_gaps()
    encoding = {"chunks": (3, 24, 32), **packing, **encoding_for(zarr_format, max_error)}
    store = zarr.storage.MemoryStore()
    dataset.to_zarr(
        store, encoding={"field": encoding}, zarr_format=zarr_format, consolidated=False
    )
    decoded = xarray.open_zarr(store, consolidated=False, chunks=None)
    assert_same_gaps_and_bounded(decoded, dataset, max_error)


@pytest.mark.slow
def test_a_cluster_writes_and_reads_both_versions_through_xarray(tmp_path):
    dataset = field_with_gaps()
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", local_directory=tmp_path, **options) as cluster,
        distributed.Client(cluster),
    ):
        for zarr_format in (2, 3):
            path = tmp_path / f"{zarr_format}.zarr"
            encoding = {"field": encoding_for(zarr_format, 20)}
            chunked = dataset.chunk(time=2, y=24)
            chunked.to_zarr(path, encoding=encoding, zarr_format=zarr_format, consolidated=False)
            decoded = xarray.open_zarr(path, consolidated=False)
            assert isinstance(decoded["field"].data, dask.array.Array)
            assert_same_gaps_and_bounded(decoded.compute(), dataset, 20)
