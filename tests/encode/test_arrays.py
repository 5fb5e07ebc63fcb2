"""Any array comes back with its shape, axes and type: from memory, a `.npy` or a TIFF."""

import io
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import deep, photo, psnr, quick, save
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

import bayesinr

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", ">i2", ">f4"]
GREY = deep(1, 48, 56)[..., 0].astype(float)
FILM = np.stack([np.roll(GREY, n, 0) + 90 * n for n in range(12)]).reshape(2, 3, 2, 48, 56) / 16


def assert_same(back, array):
    assert (back.shape, back.dtype, back.tobytes()) == (array.shape, array.dtype, array.tobytes())


@settings(max_examples=150)
@given(st.data())
def test_any_array_comes_back_to_the_bit(data):
    shape = data.draw(numpy_st.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4))
    array = data.draw(numpy_st.arrays(st.sampled_from([*DTYPES, "?"]), shape))
    axes = "".join(data.draw(st.permutations("TZCYX"[5 - len(shape) :])))
    array = np.asfortranarray(array).reshape(shape) if data.draw(st.booleans()) else array
    file = quick(array, axes=axes)
    assert_same(bayesinr.decompress_array(file), array)
    assert_same(np.load(io.BytesIO(bayesinr.decompress_file(file))), array)
    assert_same(np.asarray(lazy := bayesinr.open(file)), array)
    assert lazy.axes == (axes or None)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_keep_every_nan_and_zero_under_any_bound(dtype):
    array = (FILM[0, 0] / 7 - 40 + np.random.default_rng(0).random((2, 48, 56))).astype(dtype)
    array.flat[:5] = np.nan, -0.0, np.inf, -np.inf, np.finfo(dtype).max
    array.view(f"u{array.itemsize}").flat[5] = np.iinfo(f"u{array.itemsize}").max  # Another NaN.
    assert_same(bayesinr.decompress_array(whole := bayesinr.compress(array)), array)
    back = bayesinr.decompress_array(bounded := bayesinr.compress(array, max_error=0.01))
    finite = np.isfinite(array)
    assert back[~finite].tobytes() == array[~finite].tobytes() and len(bounded) < 0.7 * len(whole)
    assert 0.009 < np.abs(back[finite].astype(float) - array[finite]).max() <= 0.01


def test_floats_that_repeat_far_apart_are_no_larger_than_zstd():
    array = np.tile(np.random.default_rng(0).random((40, 500), np.float32), (20, 3))
    shuffled = array.reshape(-1, 1).view(np.uint8).T.tobytes()
    assert len(quick(array)) <= len(imagecodecs.zstd_encode(shuffled))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["i1", "i2", "u4", "i4", "f4", ">f8"])
def test_a_psnr_and_a_budget_work_on_any_type(dtype):
    array = ((FILM[0] - FILM.mean() * (dtype != "u4")) / (40 if dtype == "i1" else 0.3)).astype(
        dtype
    )
    if "f" in dtype:
        array[..., :9, :9] = np.nan
    for target in ({"psnr": 42}, {"bytes": 2500}):
        back = bayesinr.decompress_array(data := quick(array, axes="ZCYX", **target))
        assert (back.shape, back.dtype, bayesinr.open(data).axes) == (
            array.shape,
            array.dtype,
            "ZCYX",
        )
        assert (np.isnan(back) == np.isnan(array)).all() and len(data) <= target.get("bytes", 9000)
        for ours, theirs in zip(
            *(x.reshape(6, -1).astype(float) for x in (array, back)), strict=True
        ):
            known = np.isfinite(ours)
            assert psnr(ours[known], theirs[known], np.ptp(ours[known])) >= target.get("psnr", 24)


def test_a_lossy_array_keeps_its_far_extremes_and_their_neighbours():
    array = GREY.astype("f4")
    array[5, 5] = 1e30
    back = bayesinr.decompress_array(quick(array, psnr=40))
    assert back[5, 5] == array[5, 5] and np.abs(back - array).max() < 0.1 * np.ptp(GREY)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_npy_comes_back_byte_for_byte(cli, order):
    np.save("a.npy", array := FILM.astype("f4", order))
    assert "lossless" in cli("compress", "a.npy", "--effort", "fast").out
    assert (
        cli("decompress", "a.bin").status
        == cli("verify", "a.bin", "--against", "a.npy").status
        == 0
    )
    assert Path("a.decoded.npy").read_bytes() == Path("a.npy").read_bytes()
    facts = cli("info", "a.bin", "--json").rows[0]
    assert (facts["shape"], facts["dtype"]) == ([*array.shape], "float32")
    assert cli("decompress", "a.bin", "-o", "a.tif").status == 0
    assert_same(tifffile.imread("a.tif"), array)
    assert cli("decompress", "a.bin", "-o", "a.png").refused("a.bin", "float32")
    assert cli("compress", "a.npy", "-o", "b.bin", "--psnr", 40, "--effort", "fast").status == 0
    assert (
        cli("decompress", "b.bin").status
        == cli("verify", "b.bin", "--against", "a.npy", "--allow=lossy").status
        == 0
    )
    assert np.load("b.decoded.npy").shape == array.shape


def test_an_npy_that_is_cut_is_refused_and_a_pickle_is_never_read(cli):
    class Bomb:
        def __reduce__(self):
            return open, ("ran", "w")

    np.save("a.npy", np.array([Bomb()]))
    assert cli("compress", "a.npy", "--psnr", 40).refused("a.npy", "object")
    assert cli("compress", "a.npy").status == cli("decompress", "a.bin").status == 0
    assert Path("a.decoded.npy").read_bytes() == Path("a.npy").read_bytes()
    assert not Path("ran").exists()
    np.save("b.npy", FILM)
    Path("b.npy").write_bytes(Path("b.npy").read_bytes()[:-1])
    assert cli("compress", "b.npy").refused("b.npy", "truncated")


TIFFS = {
    "shaped": (FILM.astype("i2"), {"metadata": {"axes": "TZCYX"}}),
    "imagej": (FILM.astype("f4"), {"imagej": True, "metadata": {"axes": "TZCYX"}}),
    "ome": (FILM.astype("u2"), {"ome": True, "tile": (32, 32), "metadata": {"axes": "CTZYX"}}),
    "planar": (FILM[0, :, 0].astype("f8"), {"photometric": "rgb", "planarconfig": 2}),
    "bands": (np.moveaxis(FILM[0, 0], 0, 2).astype("i4"), {"planarconfig": 1}),
    "ones": (FILM[:1, :2, :1].astype("u4"), {"compression": "zlib", "predictor": True}),
}


@pytest.mark.parametrize("target", [{}, {"strip_metadata": True}, {"psnr": 40}], ids=str)
@pytest.mark.parametrize("name", TIFFS)
def test_a_tiff_comes_back_as_tifffile_reads_it(tmp_path, name, target):
    array, options = TIFFS[name]
    tifffile.imwrite(path := tmp_path / "a.tif", array, **{"photometric": "minisblack"} | options)
    lazy = bayesinr.open(data := quick(path, **target))
    file = tifffile.TiffFile(io.BytesIO(bayesinr.decompress_file(data)))
    for back in (bayesinr.decompress_array(data), lazy[...], file.asarray()):
        assert (back.shape, back.dtype) == (array.shape, array.dtype)
        assert (
            psnr(back, array, float(np.ptp(array))) >= 40
            if "psnr" in target
            else (back == array).all()
        )
    if axes := options.get("metadata", {}).get("axes"):
        assert lazy.axes == file.series[0].axes == axes


@pytest.mark.parametrize("options", [{}, {"strip_metadata": True}], ids=str)
def test_a_bound_never_moves_a_floats_no_data(tmp_path, options):
    array = np.where(np.median(GREY) > GREY, -1, GREY / GREY.max() - 1.7).astype("f4")
    tifffile.imwrite(path := tmp_path / "a.tif", array, extratags=[(42113, "s", 0, "-1", False)])
    back = bayesinr.decompress_array(quick(path, max_error=0.125, **options))
    assert ((back == -1) == (array == -1)).all() and 0.1 < np.abs(back - array).max() <= 0.125


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (FILM, {"axes": "ZYX"}, "5 axes"),
        (FILM, {"axes": "TTCYX"}, "twice"),
        (GREY, {"axes": "YX", "layout": "pages"}, "only one"),
        (GREY.astype(complex), {}, "complex128"),
        (np.ma.masked_less(GREY, 5), {}, "mask"),
        (GREY, {"max_error": float("nan")}, "finite"),
    ],
)
def test_what_is_no_array_to_code_is_refused(array, options, words):
    with pytest.raises(bayesinr.BayesinrError, match=words):
        bayesinr.compress(array, **options)


@pytest.mark.slow
def test_measurements_get_an_exact_prior_of_their_own_and_it_travels(cli):
    rng = np.random.default_rng(0)
    Path("in").mkdir()
    for name in (*(f"in/{number}" for number in range(14)), "unseen"):
        noise = rng.integers(0, 900, (2, 48, 48), np.int16)
        noise[:, 1:, 1::2] = noise[:, :-1, ::2]  # No shipped prior has seen such copies.
        tifffile.imwrite(f"{name}.tif", noise, photometric="minisblack")
    assert "an exact prior" in cli("fit-prior", "in", "--minutes", 1e-6).out
    Path("c.toml").write_text('kind = "exact"\n[fit]\nsteps = 300')
    assert "% smaller" in cli("fit-prior", "in", "--resume", "--config", "c.toml").out
    sizes = [
        cli("compress", "unseen.tif", "-o", f"{name}/0.bin", "--json", *more).rows[0]["bytes"]
        for name, more in (
            ("a", ("--prior", "exact")),
            ("b", ("--prior", "prior.safetensors", "--effort", "fast")),
        )
    ]
    assert sizes[1] < 0.97 * sizes[0]
    Path("prior.safetensors").unlink()
    assert cli("verify", "b/0.bin", "--against", "unseen.tif").status == 0
    next(Path("b").glob("prior-*")).unlink()
    assert cli("decompress", "b/0.bin").refused("needs the prior")


def test_a_prior_that_is_named_is_used_or_it_is_said(cli):
    fast = "--effort", "fast", "--force"
    assert (
        "prior photo is not used"
        in cli("compress", save("a.png"), "--lossless", "--prior", "photo", *fast).err
    )
    assert (
        "prior exact is not used" in cli("compress", save("b.jpg"), "--prior", "exact", *fast).err
    )
    assert cli("compress", "a.png", "--prior", "exact", "--psnr", 30, *fast).refused(
        "exact", "lossy"
    )
    ran = cli("compress", "a.png", "--prior", "exact", *fast)
    assert "lossless" in ran.out and not ran.err
    with pytest.warns(RuntimeWarning, match="not used"):
        quick(FILM, prior="bayes")
    with warnings.catch_warnings(action="error"):
        quick(photo(), lossless=True)


@pytest.mark.parametrize("scale", [1e-300, 1e-318])
def test_a_psnr_holds_for_the_smallest_floats(scale):
    values = photo()[..., 1].astype(float)
    back = bayesinr.decompress_array(quick(values * scale, psnr=40)) / scale
    assert psnr(back, values, np.ptp(values)) >= 39.9


def test_a_bound_that_cannot_be_used_is_said(cli):
    tifffile.imwrite("a.tif", photo().sum(2, np.uint16), compression="jpeg2000")
    assert "the bound is not used" in cli("compress", "a.tif", "--max-error", 4).err
