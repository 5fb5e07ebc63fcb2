"""`compress --size` resizes first, as Pillow would, and that counts as a loss."""

import io
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from helpers import deep, photo, psnr, quick, save, swapped_profile
from PIL import Image, ImageOps

import bayesinr
from bayesinr.encode.options import make_request
from bayesinr.encode.plan import make_plan
from bayesinr.encode.source import read_source
from bayesinr.io.inputs import input_of
from bayesinr.limits import MAX_PIXELS

pytestmark = pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")
ORIENTATION = 274
GPS = 34853


def exactly(image, size):
    """Return the file of an image that is resized, and then loses nothing more."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of an unused prior.
        return quick(image, size=size, prior="exact")


@pytest.mark.parametrize(
    ("size", "expected"),
    [(32, (32, 24)), ((20, 30), (20, 30)), (1, (1, 1)), (65, (64, 48)), ((96, 96), (48, 48))],
)
def test_a_size_is_a_width_or_both_sides_and_never_enlarges(size, expected):
    wanted = np.asarray(Image.fromarray(photo()).resize(expected, Image.Resampling.LANCZOS))
    decoded = bayesinr.decompress_array(exactly(photo(), size))
    assert decoded.shape == wanted.shape
    assert np.abs(decoded.astype(int) - wanted).mean() < 0.5


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("width", [20, 45, 90, 200])
def test_a_jpeg_is_upright_and_as_if_decoded_in_full(tmp_path, orientation, width):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    path = tmp_path / "a.jpg"
    Image.fromarray(photo(377, 417, 0, 0)).save(path, quality=92, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(path))
    size = width, round(width * upright.height / upright.width)
    picture = read_source(path, make_request(size=width)).picture
    assert picture.size == size
    assert psnr(picture.pixels, np.asarray(upright.resize(size, Image.Resampling.LANCZOS))) > 41


def test_a_cut_jpeg_is_refused(cli):
    whole = Path(save("a.jpg", photo(128, 128))).read_bytes()
    Path("a.jpg").write_bytes(whole[: len(whole) // 2])
    ran = cli("compress", "a.jpg", "--size", 8)
    assert ran.status == 1 and "truncated" in ran.err and not Path("a.bin").exists()


def test_a_hidden_colour_does_not_bleed():
    pixels = np.full((48, 64, 4), (0, 255, 0, 0), np.uint8)
    pixels[9:31, 13:41] = 200, 30, 30, 255
    decoded = bayesinr.decompress_array(exactly(pixels, 16))
    assert decoded[..., 3].min() == 0 and decoded[..., 3].max() == 255
    assert (decoded[decoded[..., 3] > 0, :3] == (200, 30, 30)).all()


def test_colour_and_resolution_follow(tmp_path):
    save(tmp_path / "a.png", icc_profile=swapped_profile(), dpi=(300, 300))
    info = bayesinr.decompress(quick(tmp_path / "a.png", size=32)).info
    assert info["icc_profile"] == swapped_profile()
    assert info["dpi"] == pytest.approx((150, 150), rel=1e-3)


@pytest.mark.parametrize("target", [{}, {"psnr": 60}])
@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_a_stack_keeps_its_type_and_its_values(dtype, target):
    stack = (np.moveaxis(deep(3), 2, 0) // 4).astype(dtype)
    decoded = bayesinr.decompress_array(quick(stack, size=24, axes="ZYX", **target))
    planes = [Image.fromarray(plane.astype("f4")) for plane in stack]
    wanted = np.stack([plane.resize((24, 20), Image.Resampling.LANCZOS) for plane in planes])
    assert (decoded.shape, decoded.dtype) == (wanted.shape, stack.dtype)
    assert np.abs(decoded - wanted).mean() < 0.002 * np.ptp(stack)


@pytest.mark.parametrize("target", [[], ["--psnr", 50]])
def test_a_map_keeps_its_place_and_its_gaps(cli, target):
    heights = deep(1)[..., 0].astype("f4") / 7
    heights[:20, :24] = -9999
    transform = rasterio.Affine(10, 0, 500000, 0, -10, 4000000)
    profile = {"count": 1, "dtype": "float32", "nodata": -9999, "crs": "EPSG:32633"}
    with rasterio.open("a.tif", "w", width=48, height=40, transform=transform, **profile) as file:
        file.write(heights, 1)
        bounds = file.bounds
    assert cli("compress", "a.tif", "--size", 24, "--effort", "fast", *target).status == 0
    assert cli("decompress", "a.bin", "-o", "b.tif").status == 0
    with rasterio.open("b.tif") as file:
        assert (file.bounds, file.res, file.nodata) == (bounds, (20, 20), -9999)
        decoded = file.read(1, masked=True)
    assert np.array_equal(decoded.mask, heights[::2, ::2] == -9999)
    assert decoded.min() > 0
    assert cli("verify", "a.bin", "--against", "a.tif", "--allow", "size,lossy").status == 0


def test_a_shrunk_measurement_holds_no_position(tmp_path):
    exif = Image.Exif()
    exif[GPS] = {1: "N", 2: (48.0, 8.0, 0.0)}
    Image.fromarray(deep(1)[..., 0]).save(tmp_path / "a.png", exif=exif)
    for keep in (False, True):
        data = quick(tmp_path / "a.png", size=24, keep_metadata=keep)
        assert (GPS in bayesinr.decompress(data).getexif()) == keep


def test_an_image_that_is_small_enough_gets_its_usual_file(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", deep(1)[..., 0])
    save(tmp_path / "b.png")
    for image in (tmp_path / "a.tif", tmp_path / "b.png", deep(1).astype("f4"), photo()):
        assert quick(image, size=64) == quick(image)


def test_a_focus_is_given_in_the_originals_pixels():
    mask = np.zeros((48, 64), np.uint8)
    mask[:, 32:] = 255
    request = make_request(size=16, focus=[(40, 8, 10, 16), mask])
    source = read_source(input_of(photo(), MAX_PIXELS), request)
    rectangle, small_mask = make_plan(source, request).target.focus
    assert rectangle == (10, 2, 3, 4)
    assert np.array_equal(small_mask.samples > 127, mask[::4, ::4] > 127)
    with pytest.raises(bayesinr.TargetError, match="outside its 64x48"):
        quick(photo(), size=16, focus=(70, 0, 5, 5))


def test_python_and_pillow_warn_of_the_loss():
    bayesinr.register_pillow_plugin()
    file = io.BytesIO()
    with pytest.warns(bayesinr.LossWarning, match="resized"):
        Image.fromarray(photo()).save(file, "BAYESINR", size=32, effort="fast")
    assert Image.open(file).size == (32, 24)
    assert list(bayesinr.compress_many([photo()], size=32, effort="fast")) == [file.getvalue()]


@pytest.mark.parametrize(
    "bound", [["--lossless"], ["--max-error", 0], ["--max-noise", 1], ["--noise", "1,0,2"]]
)
def test_it_is_refused_beside_a_bound(cli, bound):
    ran = cli("compress", save("a.png"), "--size", 32, *bound)
    assert ran.status == 2
    assert f"--size changes every sample, so it cannot go with {bound[0]}" in ran.err
    assert not Path("a.bin").exists()


@pytest.mark.parametrize("size", [0, -3, 2.5, "64", (8,), (8, 0), (1, 2, 3), True, (8, True)])
def test_a_wrong_size_is_refused(size):
    with pytest.raises(bayesinr.ConfigError, match="size must be"):
        quick(photo(), size=size)


def test_results_archives_and_verify_count_it_as_a_loss(cli):
    Path("in").mkdir()
    save("in/a.jpg", photo(128, 160), quality=95)
    tifffile.imwrite("in/b.tif", deep(1)[..., 0])
    command = "compress", "in", "-o", "out", "--effort", "fast"
    for line in map(json.loads, cli(*command, "--size", 32, "--json").out.splitlines()):
        assert line["width"] == 32 and "size" in line["loss_kinds"] and not line["lossless"]
    assert not json.loads(cli("info", "out/b.bin", "--json").out)["lossless"]
    assert cli(*command, "--size", 32).status == 0
    assert cli(*command, "--size", 16).status == 1  # Those results are of other options.

    check = "verify", "out", "--against", "in", "--allow"
    ran = cli(*check, "lossy,attributes", "--json")
    assert ran.status == 1
    verdicts = [line for line in map(json.loads, ran.out.splitlines()) if "loss_kinds" in line]
    assert sum("size" in verdict["loss_kinds"] for verdict in verdicts) == 2
    assert cli(*check, "lossy,attributes,size").status == 0


def test_verify_tells_a_shrunk_file_of_another_picture(cli):
    cli("compress", save("a.png"), "--size", 32, "--effort", "fast")
    save("b.png", photo(top=200))
    assert cli("verify", "a.bin", "--against", "a.png", "--allow", "lossy,size").status == 0
    assert cli("verify", "a.bin", "--against", "b.png", "--allow", "lossy,size").status == 1


def test_python_names_its_own_keywords_beside_a_bound():
    with pytest.raises(bayesinr.ConfigError, match=r"^size .* with max_error$"):
        quick(photo(), size=8, max_error=2)


def resized_both_ways(array, size):
    """Return an array as `compress` resizes it, and as `decompress_array` does its exact file."""
    early = bayesinr.decompress_array(quick(array, size=size))
    late = bayesinr.decompress_array(quick(array, lossless=True), size=size)
    return early, late


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4", "f8"])
def test_a_measurement_stays_within_its_range(dtype):
    values = np.random.default_rng(0).integers(100, 400, (60, 80)).astype(dtype)
    values[10:30, 20:50] = 4095
    early, late = resized_both_ways(values, 33)
    assert np.array_equal(early, late)
    assert values.min() <= early.min() and 4094 < early.max() <= 4095
    assert not np.isin(early, values).all()  # It is filtered, and not taken for labels.


@pytest.mark.parametrize(("dtype", "pitch"), [("u1", 2), ("u2", 300), ("i4", 1000003), ("f4", 7)])
@pytest.mark.parametrize("size", [12, 50])
def test_a_map_of_labels_takes_only_its_own_labels(dtype, pitch, size):
    classes = np.random.default_rng(0).permutation(96).reshape(8, 12) * pitch
    labels = np.kron(classes, np.ones((9, 9), int)).astype(dtype)
    early, late = resized_both_ways(labels, size)
    assert np.array_equal(early, late)
    assert np.array_equal(np.unique(early), np.unique(labels))


def test_thin_strokes_of_a_black_and_white_page_turn_grey_and_do_not_vanish():
    page = np.full((64, 64), 255, np.uint8)
    page[:, ::8] = 0
    for resized in resized_both_ways(page, 16):
        assert abs(resized.mean() - page.mean()) < 3


def test_a_shrunk_jpeg_costs_no_more_than_its_lossless_file(cli):
    save("a.jpg", photo(256, 256, 0, 0), quality=5)
    whole = quick("a.jpg", lossless=True)
    ran = cli("compress", "a.jpg", "--size", 240, "--effort", "fast")
    assert f"held to {len(whole)} bytes" in ran.err and "quality" not in ran.out
    assert Path("a.bin").stat().st_size <= len(whole)
    assert bayesinr.decompress("a.bin").size == (240, 240)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        assert len(quick("a.jpg", size=240, psnr=42)) > len(whole)


def test_a_result_larger_than_its_source_is_noted(cli):
    source = save("a.png", np.tile(photo(16, 16), (12, 12, 1)))
    for size, grows in ((181, True), (8, False)):
        ran = cli("compress", source, "--size", size, "--effort", "fast", "-o", f"{size}.bin")
        assert (Path(f"{size}.bin").stat().st_size > source.stat().st_size) == grows
        assert ("more than its source's" in ran.err) == grows
