"""A caller's torch settings change no file, and the library leaves them as they were."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from helpers import QUICK_PHOTO, QUICK_SIREN, photo, python, quick

import bayesinr


@contextmanager
def setting(get, put, value):
    before = get()
    put(value)
    try:
        yield
        assert get() == value
    finally:
        put(before)


def precision(value):
    return setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, value)


MODES = {
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "float64": lambda: setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "device": lambda: torch.device("meta"),
}


def files():
    return quick(photo(128, 128), effort="default", tune="eye"), quick(
        photo(8, 8), prior="siren", bytes=30
    )


def fitted(folder, text):
    (folder / "c.toml").write_text(text)
    images, options = [photo(), photo(top=200)], {"config": folder / "c.toml", "force": True}
    return bayesinr.fit_prior(images, folder / f"{len(list(folder.iterdir()))}.prior", **options)


@pytest.fixture(scope="module")
def expected():
    return files()


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_callers_torch_settings_change_nothing(mode, expected, tmp_path):
    seed = torch.get_rng_state()
    with mode():
        assert files() == expected
        priors = [fitted(tmp_path, text) for text in (QUICK_SIREN, QUICK_PHOTO)]
    assert [prior.history.steps for prior in priors] == [6, 3]
    assert torch.equal(torch.get_rng_state(), seed)


@pytest.mark.slow
def test_coarse_matrix_products_break_no_file(expected):
    pictures = [*map(bayesinr.decompress, expected)]
    with precision("medium"):
        assert [*map(bayesinr.decompress, expected)] == pictures
        assert [bayesinr.decompress(data).size for data in files()] == [(128, 128), (8, 8)]


@pytest.mark.slow
def test_a_first_call_under_inference_mode_and_the_new_precision_setting():
    code = """
import bayesinr, numpy, torch
if hasattr(torch.backends, "fp32_precision"):
    torch.backends.fp32_precision = "ieee"
pixels = numpy.arange(128 * 128, dtype="u1").reshape(128, 128)
with torch.inference_mode():
    first = bayesinr.compress(pixels)
assert bayesinr.compress(pixels) == first
"""
    ran = python("-c", code)
    assert ran.returncode == 0, ran.stderr.decode()


@pytest.mark.slow
def test_calls_from_several_threads_leave_torch_as_it_was(expected):
    def state():
        cudnn = torch.backends.cudnn
        return (
            torch.get_rng_state().tolist(),
            cudnn.enabled,
            cudnn.benchmark,
            torch.get_num_threads(),
        )

    before = state()
    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(lambda _: files(), range(2))] == [expected] * 2
    assert all(isinstance(x, bytes) for x in bayesinr.compress_many([photo(128, 128)] * 2))
    assert state() == before
