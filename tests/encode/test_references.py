"""A picture is coded against the one before it, in another file or in the same one."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import FAST, film, photo, psnr, quick
from PIL import Image

import bayesinr
from bayesinr.bitstream.reader import unpack
from bayesinr.codecs.description import Referred
from bayesinr.codecs.photo.payload import PhotoPayload


def referred(data):
    """Return which earlier picture, if any, each part of a `photo` file is predicted from."""
    return [PhotoPayload.unpack(x.payload).referred for x in unpack(data, 10**9).parts()]


@pytest.mark.slow
@pytest.mark.parametrize("effort", ["fast", "default"])
def test_a_reference_saves_most_of_the_bytes_at_one_psnr(effort):
    first, second = film(2)
    before, alone = (quick(x, psnr=33, effort=effort) for x in (first, second))
    data = quick(second, psnr=33, effort=effort, reference=before)
    assert psnr(second, bayesinr.decompress(data, reference=before)) >= 33
    assert len(data) < 0.3 * len(alone)


@pytest.mark.parametrize("gain", [0.6, 1.25])
def test_a_change_of_light_keeps_most_of_the_saving(gain):
    first, second = film(2) * 0.8
    first, second = first.astype(np.uint8), (second * gain).astype(np.uint8)
    assert len(quick(second, reference=quick(first))) < 0.6 * len(quick(second))


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [
        (photo(96, 128, 380, 10), {}, "smaller"),
        (photo(90, 128), {}, "another size"),
        (film(1)[0], {"lossless": True}, "not a lossy photo file"),
        (film(1)[0], {"prior": "bayes"}, "not a lossy photo file"),
    ],
)
def test_a_reference_of_no_use_costs_nothing_and_is_not_needed(other, options, cause):
    with pytest.warns(RuntimeWarning, match=f"the reference is not used: .*{cause}"):
        assert quick(film(1)[0], reference=quick(other, **options)) == quick(film(1)[0])


@pytest.mark.slow
def test_a_still_scene_does_not_drift():
    frames = np.stack([photo(96, 128)] * 24)
    data = quick(frames, layout="pages", quality=55)
    back = bayesinr.decompress_array(data)
    assert psnr(frames[-1], back[-1]) > psnr(frames[0], back[0]) - 0.25
    assert len(data) < 2 * len(quick(frames[0], quality=55))


def test_a_reference_may_have_another_prior_step_map_and_colour():
    first, second = film(2)
    before = quick(first, prior="photo2", tune="eye", quality=70)
    for picture in (second, np.asarray(Image.fromarray(second).convert("L"))):
        data = quick(picture, reference=before, focus=(0, 0, 32, 32))
        assert len(data) < 0.6 * len(quick(picture, focus=(0, 0, 32, 32)))
        assert psnr(picture, bayesinr.decompress(data, reference=before)) > 30


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (np.zeros((8, 8), "u2"), {}),
        (photo(8, 8)[..., 0].repeat(2, 0).reshape(2, 8, 8), {"layout": "pages"}),
        (np.zeros((96, 128, 3), "u1"), {"bytes": 1000}),
    ],
)
def test_a_picture_that_is_kept_exactly_leaves_its_reference_unused(samples, options):
    with pytest.warns(RuntimeWarning, match="the reference is not used"):
        data = quick(samples, reference=quick(film(1)[0]), **options)
    assert (bayesinr.decompress_array(data) == samples).all()


@pytest.mark.slow
@pytest.mark.parametrize("effort", ["fast", "default"])
def test_a_small_budget_is_filled_after_a_reference_of_that_size(effort):
    first, second = film(2, 192, 256)
    before = quick(first, bytes=170)
    assert 0.95 * 170 <= len(quick(second, bytes=170, reference=before, effort=effort)) <= 170


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [((3, 24, 32, 3), "u1", "TYXS"), ((24, 32, 6), "u2", "YXC"), ((3, 24, 32), "f4", "ZYX")],
)
def test_a_cut_stack_gives_its_first_picture_and_says_so(cli, shape, dtype, axes):
    samples = np.resize(photo(24, 32), shape).astype(dtype)
    kind, planar = "rgb" if "S" in axes else "minisblack", None if axes == "ZYX" else "contig"
    tifffile.imwrite(
        "a.tif", samples, metadata={"axes": axes}, photometric=kind, planarconfig=planar
    )
    assert cli("compress", "a.tif", "--psnr", 30, *FAST).status == 0
    data, first = Path("a.bin").read_bytes(), shape[1:] if axes != "YXC" else shape[:2]
    for length in (len(data) // 2, len(data) - 6, len(data) - 1):
        Path("cut.bin").write_bytes(data[:length])
        ran = cli("decompress", "cut.bin", "--partial", "-o", "cut.tif", "--force")
        assert "bands and pages are left out" in ran.err
        with tifffile.TiffFile("cut.tif") as file:
            assert file.asarray().shape == first
            assert all(x["shape"] == [*first] for x in file.shaped_metadata or ())
        with pytest.warns(bayesinr.LossWarning):
            assert bayesinr.decompress_array("cut.bin", partial=True).shape == first


def test_a_sequence_from_python_takes_no_frame_ahead():
    frames, taken, files = film(4, 48, 64), [], []
    source = (taken.append(n) or frame for n, frame in enumerate(frames))
    for data in bayesinr.compress_many(source, sequence=True, effort="fast"):
        files.append(data)
        assert len(taken) == len(files)
    assert [bool(unpack(x, 10**9).reference) for x in files] == [False, True, True, True]
    back = [*map(np.asarray, bayesinr.decompress_many(files))]
    assert min(map(psnr, frames, back)) > 31
    assert (bayesinr.decompress_array(files[3], reference=files[2::-1]) == back[3]).all()
    lazy = pickle.loads(pickle.dumps(bayesinr.open(files[3], reference=files[:3])))
    assert (lazy[...] == back[3]).all()
    assert quick(frames[3], reference=files[:3]) == files[3]
    with pytest.raises(bayesinr.FormatError, match="needs the reference"):
        quick(frames[3], reference=files[2])
    with pytest.warns(RuntimeWarning, match="a key picture is due"):
        assert quick(frames[3], reference=files[:3], key_interval=3) == quick(frames[3])


def test_a_cut_file_or_a_thumbnail_is_drawn_on_its_reference():
    first, second = film(2)
    data = quick(second, reference=(before := quick(first)))
    with pytest.warns(bayesinr.LossWarning):
        cut = bayesinr.decompress(data[: len(data) // 2], reference=before, partial=True)
        small = bayesinr.decompress(data, reference=before, size=32)
    assert psnr(second, cut) > 24
    assert psnr(Image.fromarray(second).resize((32, 24), Image.Resampling.LANCZOS), small) > 27


@pytest.mark.slow
def test_pages_refer_to_the_page_before_up_to_a_key_picture():
    frames = film(6)
    data, alone = (quick(frames, layout="pages", psnr=33, key_interval=n) for n in (4, 1))
    assert referred(data) == [Referred(n % 4 > 0) for n in range(6)] and not any(referred(alone))
    assert len(data) < 0.55 * len(alone) and not unpack(data, 10**9).reference
    back = bayesinr.decompress_array(data)
    assert min(map(psnr, frames, back)) >= 33
    assert (bayesinr.decompress_array(data, page=4) == back[3]).all()


@pytest.mark.slow
def test_bands_refer_to_the_band_before_whatever_their_ranges():
    scene = photo(96, 128).astype(float).sum(2)
    cube = np.dstack([scene * 9 + 100, 60000 - scene * 50, scene * 2, scene * 3, scene])
    cube = cube.astype(np.uint16)
    data, alone = (quick(cube, layout="bands", psnr=38, key_interval=n) for n in (32, 1))
    assert referred(data) == [Referred.NOTHING, *[Referred.BAND] * 4] and len(data) < len(alone) / 2
    for band, back in zip(cube.T, bayesinr.decompress_array(data).T, strict=True):
        assert psnr(band, back, int(np.ptp(band))) >= 37.99


@pytest.mark.slow
@pytest.mark.parametrize("effort", ["fast", "default"])
def test_a_budget_goes_to_the_pages_that_need_it(effort):
    frames = film(5)
    data = quick(frames, layout="pages", bytes=4000, effort=effort)
    each = [*map(psnr, frames, bayesinr.decompress_array(data))]
    assert 0.95 * 4000 <= len(data) <= 4000 and max(each) - min(each) < 1.2
    alone = quick(frames, layout="pages", bytes=4000, key_interval=1)
    assert min(each) > psnr(frames, bayesinr.decompress_array(alone)) + 4


@pytest.mark.slow
def test_the_smallest_stack_that_is_named_can_be_had():
    with pytest.raises(bayesinr.TargetError, match=r"(\d+) bytes; allow") as error:
        quick(film(3, 32, 32), layout="pages", bytes=20)
    least = int(str(error.value).split(", ")[-1].split()[0])
    assert len(quick(film(3, 32, 32), layout="pages", bytes=least)) <= least


def test_a_page_that_is_kept_exactly_is_no_reference():
    frames = film(4, 48, 64)
    frames[1] = 0
    frames[1, ::4, ::5] = 255
    data = quick(frames, layout="pages", quality=70)
    assert [bool(x.exact) for x in unpack(data, 10**9).parts()] == [False, True, False, False]
    assert min(map(psnr, frames, bayesinr.decompress_array(data))) > 34


@pytest.mark.parametrize(
    "options",
    [{"lossless": True}, {"prior": "photo2"}, {"prior": "bayes"}, {"key_interval": 0}],
    ids=str,
)
def test_options_that_cannot_go_with_a_reference_are_refused(options):
    with warnings.catch_warnings(action="error"), pytest.raises(bayesinr.ConfigError):
        quick(photo(), reference=quick(photo()), **options)
