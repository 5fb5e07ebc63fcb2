"""A Zarr store keeps its arrays, exactly or within a bound, through the `bayesinr` codec."""

import os
import shutil
import time

import dask.array
import distributed
import numpy as np
import psutil
import pytest
import zarr
from helpers import deep, photo, python

import bayesinr
from bayesinr.priors.prior import History, prior_bytes
from bayesinr.zarr import BayesinrCodec

GREY = deep(1, 96, 112)[..., 0]
STACK = np.random.default_rng(0).poisson(GREY, (8, *GREY.shape)).astype("i2") - 900


def store_of(path, like=STACK, chunks=(2, 64, 64), shards=None, **settings):
    codec = {"name": "bayesinr", "configuration": settings}
    shapes = {"shape": like.shape, "dtype": like.dtype, "chunks": chunks, "shards": shards}
    return zarr.create_array(path, **shapes, serializer=codec, compressors=None)


def bytes_of(path):
    return sum(x.stat().st_size for x in path.glob("c/**/*") if x.is_file())


@pytest.mark.parametrize("shards", [None, (4, 128, 128)])
def test_a_store_is_lossless_and_well_below_zarrs_own_default(tmp_path, shards):
    store_of(tmp_path / "a", shards=shards)[:] = STACK
    zarr.create_array(tmp_path / "b", data=STACK, chunks=(2, 64, 64))
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a")[:], STACK, strict=True)
    assert bytes_of(tmp_path / "a") < 0.7 * bytes_of(tmp_path / "b")


@pytest.mark.parametrize(("array", "error"), [(STACK, 4), (STACK.astype("f4") / 7, 0.3)])
def test_a_bound_holds_when_chunks_are_written_bit_by_bit(tmp_path, array, error):
    store = store_of(tmp_path, array, (8, 96, 112), max_error=error, effort="fast")
    for number in range(8):
        store[number] = array[number]
    assert 0.9 * error < np.abs(store[:].astype(float) - array).max() <= error


@pytest.mark.slow
def test_a_store_with_its_own_prior_moves_and_opens_without_importing_us(tmp_path):
    shipped = bayesinr.load_prior("exact")
    tensors = {name: x * np.float32(0.99) for name, x in shipped.tensors.items()}
    (prior := tmp_path / "mine.safetensors").write_bytes(
        prior_bytes(shipped.config, History(), tensors)
    )
    store_of(tmp_path / "a", prior=str(prior))[:] = STACK
    assert (tmp_path / "a/c/0/0/0").read_bytes()[3:5].hex() == bayesinr.load_prior(prior).id
    assert str(tmp_path) not in (tmp_path / "a/zarr.json").read_text()
    prior.unlink()
    shutil.move(tmp_path / "a", tmp_path / "b")
    code = "import sys, numpy, zarr; numpy.save(sys.argv[2], zarr.open(sys.argv[1])[:])"
    ran = python(
        "-c", code + "; assert 'torch' not in sys.modules", tmp_path / "b", tmp_path / "c.npy"
    )
    assert ran.returncode == 0, ran.stderr.decode()
    np.testing.assert_equal(np.load(tmp_path / "c.npy"), STACK)


def test_a_shipped_prior_is_stored_by_its_own_name():
    assert BayesinrCodec(prior="exact").to_dict()["configuration"]["prior"] == "exact1"


@pytest.mark.parametrize(
    "settings", [{"max_error": -1}, {"effort": "x"}, {"prior": "photo"}, {"level": 1}]
)
def test_a_wrong_setting_is_refused_before_anything_is_written(tmp_path, settings):
    with pytest.raises(bayesinr.BayesinrError):
        store_of(tmp_path / "a", **settings)
    assert not (tmp_path / "a/zarr.json").exists()


def test_a_damaged_or_misplaced_chunk_is_an_error(tmp_path):
    (store := store_of(tmp_path, effort="fast"))[:] = STACK
    chunk = tmp_path / "c/0/0/0"
    for content in (chunk.read_bytes()[:-1], bayesinr.compress(STACK[:1], effort="fast")):
        chunk.write_bytes(content)
        with pytest.raises(bayesinr.FormatError, match="damaged"):
            store[0]
    np.testing.assert_equal(store[2:], STACK[2:])


@pytest.mark.slow
def test_a_cluster_writes_a_store_though_a_worker_is_killed(tmp_path):
    def held_up(block, block_id):
        """Until the kill, each worker stops at its first block from the second half."""
        while block_id[0] >= 2 and not (tmp_path / "killed").exists():
            (tmp_path / f"waiting-{os.getpid()}").touch()
            time.sleep(0.05)
        return block

    store = store_of(tmp_path / "a")
    source = dask.array.from_array(STACK, store.chunks).map_blocks(held_up, meta=STACK[:0])
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", local_directory=tmp_path, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.compute(
            source[:4].store(store, regions=(slice(0, 4),), lock=False, compute=False), sync=True
        )
        writing = client.compute(source.store(store, lock=False, compute=False))
        deadline = time.monotonic() + 120
        while not (waiting := [*tmp_path.glob("waiting-*")]):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        victim = int(waiting[0].name.removeprefix("waiting-"))
        assert victim in client.run(os.getpid).values() and not writing.done()
        psutil.Process(victim).kill()
        (tmp_path / "killed").touch()
        writing.result(timeout=120)
        np.testing.assert_equal(dask.array.from_zarr(str(tmp_path / "a")).compute(), STACK)


@pytest.mark.parametrize(("dtype", "fill"), [("i2", -1), ("i2", 0), ("u1", 7), ("f4", 0.3)])
def test_cells_that_were_never_written_keep_the_fill_value_under_a_bound(dtype, fill):
    serializer = {"name": "bayesinr", "configuration": {"max_error": 2}}
    shape, plane = (2, 48, 64), photo()[..., 1]
    store = zarr.create_array(
        {}, shape=shape, chunks=shape, dtype=dtype, fill_value=fill, serializer=serializer
    )
    store[0] = plane
    assert (store[1] == store.fill_value).all()
    assert 0 < np.abs(store[0].astype(float) - plane).max() <= 2
