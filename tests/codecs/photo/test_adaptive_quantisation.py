"""A step map varies the quantiser's step, for `--tune eye`, texture and `--focus`."""

import io
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from helpers import by_method, photo, psnr, quick, save
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import bayesinr
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.writer import pack
from bayesinr.codecs.photo import step_map as maps
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.decode import PhotoDecoder
from bayesinr.codecs.photo.eye.metric import PerceptualMetric
from bayesinr.codecs.photo.eye.reweighting import reweighted_step_map
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.side_information import code_map
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.evaluation.metrics import ssimulacra2_of
from bayesinr.image.focus import islands_of
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Rectangle


def decoded(data, **options):
    return bayesinr.decompress_array(data, **options).astype(float)


def payload_of(data):
    return PhotoPayload.unpack(unpack(data, 10**7).payload)


def score(pixels, data):
    return ssimulacra2_of(Picture(pixels=pixels), bayesinr.decompress_array(data, texture=False))


def test_no_table_entry_is_near_a_tie():
    for table in maps.unrounded_tables().values():
        assert np.abs(table % 1 - 0.5).min() > 1e-4


@settings(max_examples=30)
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from(maps.CELL_BITS), st.integers(0, 9))
def test_any_map_comes_back(height, width, bits, seed):
    rng = np.random.default_rng(seed)
    cells = rng.integers(-16, 17, maps.cells_of(height, width, bits))
    weights = rng.integers(-32, 33, (6, 2)) * (seed % 2)
    code_map(writer := RangeCoder(), (height, width), maps.StepMap(bits, cells, weights))
    back = code_map(reader := RangeCoder(writer.written()), (height, width), maps.FLAT)
    reader.expect_end()
    assert (
        back.cell_bits == bits and (back.cells == cells).all() and (back.weights == weights).all()
    )


def test_a_map_costs_next_to_nothing_where_it_is_flat():
    cells = np.zeros((64, 64), int)
    cells[20:24, 30:34] = -8
    code_map(writer := RangeCoder(), (1024, 1024), maps.StepMap(4, cells))
    assert len(writer.written()) < 20
    pixels, white = photo(64, 64), np.full((64, 64), 255, np.uint8)
    assert quick(pixels, focus=white) == quick(pixels) and not payload_of(quick(pixels)).has_map


def test_a_coarse_level_takes_the_mean_weight_of_its_cells():
    step_map = maps.StepMap(3, np.array([[-8, 0], [4, 0]]))
    weight = np.mean(2.0 ** (-step_map.cells / 2))
    assert step_map.ratios(3, (1, 1)) == pytest.approx(weight**-0.5, 0.02)


def test_the_measure_is_ssimulacra2s():
    """Away from the borders, where that takes the picture to go on as zeros."""
    pixels = skimage.data.astronaut()
    drawn = pixels.copy()
    drawn[128:384, 128:384] = decoded(quick(pixels[128:384, 128:384], quality=40))
    original, copy = (torch.tensor(planes_of(Picture(pixels=x))) for x in (pixels, drawn))
    total = 0.95624 * float(PerceptualMetric(original)(copy))
    ours = 100 - 10 * (2.32677 * total - 0.0208845 * total**2 + 6.2485e-5 * total**3) ** 0.627634
    assert ours == pytest.approx(ssimulacra2_of(Picture(pixels=pixels), drawn), abs=2)


@pytest.mark.slow
def test_the_eye_scores_higher_in_the_same_bytes_and_higher_still_with_effort():
    """Below 225 pixels a side SSIMULACRA2 lacks a scale, and its weights slip to other terms."""
    pictures = skimage.data.chelsea()[:256, 120:376], skimage.data.coffee()[60:316, 150:406]
    scores = []
    for tune, effort in [("psnr", "fast"), ("eye", "fast"), ("eye", "default")]:
        files = [quick(x, bytes=3000, tune=tune, effort=effort) for x in pictures]
        assert all(2900 <= len(data) <= 3000 for data in files)
        scores.append([*map(score, pictures, files)])
    gains = np.diff(scores, axis=0)
    assert gains.min() > 0 and gains.mean(1).min() > 1.5


def test_reweighting_gives_a_finer_step_where_the_same_errors_show_more():
    rng, planes = np.random.default_rng(0), np.zeros((256, 256, 3), "f4")
    planes[:, 128:, 0] = rng.normal(0, 50, (64, 32)).repeat(4, 0).repeat(4, 1)
    drawn = planes + rng.normal(0, 4, planes.shape).astype("f4")
    first = maps.StepMap(5, np.zeros((8, 8), int), np.ones((6, 2), int))
    cells = reweighted_step_map(
        planes, drawn, Canvas(256, 256, True, 1000, first), Machine("cpu")
    ).cells
    assert cells[:, :3].max() < 0 < cells[:, 5:].min() and abs(cells.mean()) < 0.5


@pytest.mark.parametrize("options", [{"tune": "eye"}, {"focus": (30, 40, 50, 60)}])
@pytest.mark.parametrize("quality", [25, 50, 80])
def test_a_quality_keeps_about_its_size(quality, options):
    pixels = photo(200, 200)
    plain, other = (len(quick(pixels, quality=quality, **x)) for x in ({}, options))
    assert other == pytest.approx(plain, 0.15)


@pytest.mark.parametrize(
    "pixels",
    [photo(1, 1), photo(3, 70), photo(37, 41)[..., 0], photo(50, 50)[..., 1] * np.uint16(200)],
    ids=["one pixel", "a strip", "grey", "deep"],
)
@pytest.mark.parametrize(
    "target", [{"quality": 0}, {"quality": 100}, {"bytes": 40}, {"bytes": 900}]
)
def test_any_picture_takes_both(pixels, target):
    data = by_method(pixels, effort="default", tune="eye", focus=(Rectangle(0, 0, 9, 9),), **target)
    assert decoded(data).shape == pixels.shape and len(data) <= target.get("bytes", 10**5)
    assert (
        target != {"quality": 100} or psnr(pixels, decoded(data), np.iinfo(pixels.dtype).max) > 35
    )


@pytest.fixture(scope="module")
def scene():
    """Grass, and beside it a clear sky, flat colour and text."""
    image = Image.new("RGB", (256, 256), (200, 60, 40))
    image.paste(Image.fromarray(skimage.data.grass()[:256, :96]))
    sky = np.linspace((90, 140, 220), (170, 200, 240), 96)[:, None]
    sky = sky + np.random.default_rng(0).normal(0, 0.8, (96, 160, 1))
    image.paste(Image.fromarray(sky.astype(np.uint8)), (96, 0))
    pen = ImageDraw.Draw(image)
    pen.rectangle((96, 160, 256, 256), "ivory")
    for top in range(162, 250, 11):
        pen.text((100, top), "Sphinx of black quartz, judge my vow", "black")
    pixels = np.asarray(image)
    return pixels, quick(pixels, bytes=4000, tune="eye")


def test_texture_is_drawn_on_grass_alone(scene):
    pixels, data = scene
    mean, drawn = decoded(data), decoded(data, texture=True)
    fine = [np.diff(x[:, :80], axis=1).std() for x in (mean, drawn, pixels.astype(float))]
    assert fine[0] * 1.1 < fine[1] < fine[2]
    assert (drawn[:, 112:] == mean[:, 112:]).all()
    assert (decoded(data, texture=True) == drawn).all() and abs((drawn - mean).mean()) < 0.1
    assert psnr(pixels, mean) - psnr(pixels, drawn) < 2


@pytest.mark.slow
def test_every_psnr_is_the_means(cli, scene):
    save("in/a.png", scene[0])
    (made,) = cli(
        "compress",
        "in",
        "-o",
        "out",
        "--tune",
        "eye",
        "--effort",
        "fast",
        "--bytes",
        4000,
        "--json",
    ).rows
    assert cli("decompress", "out/a.bin", "-o", "mean.png").status == 0
    assert cli("decompress", "out/a.bin", "--texture", "-o", "drawn.png").status == 0
    mean, drawn = (psnr(scene[0], Image.open(f"{x}.png")) for x in ("mean", "drawn"))
    (checked,) = cli("verify", "out", "--against", "in", "--allow=lossy", "--json").rows
    assert made["psnr"] == pytest.approx(mean) == checked["psnr"] and drawn < mean
    (told,) = cli("info", "out/a.bin", "--json").rows
    assert told["texture"] and told["step_map"]
    (many,) = bayesinr.decompress_many(["out/a.bin"], texture=False)
    assert psnr(scene[0], many) == mean


def predicted_and_true(pixels):
    """The RMS errors of squares of 15 pixels."""
    data = quick(pixels, quality=40, tune="eye")
    decoder = PhotoDecoder(bayesinr.load_prior())
    predicted = decoder.deviation_by_pixel(unpack(data, 10**6), Threads())
    squares = predicted**2, np.square(decoded(data, texture=False) - pixels).mean(2)
    return [x.reshape(17, 15, 17, 15).mean((1, 3)).ravel() ** 0.5 for x in squares]


@pytest.mark.slow
def test_the_predicted_error_follows_the_true_one(cli):
    """Its size is right over pictures, not in each: lost noise leaves the decoder no sign."""
    others = skimage.data.coffee()[60:315, 150:405], skimage.data.chelsea()[:255, 120:375]
    pairs = np.array([*map(predicted_and_true, (photo(255, 255), *others))])
    assert np.corrcoef(pairs[0])[0, 1] > 0.8 and np.corrcoef(np.hstack(pairs))[0, 1] > 0.8
    assert pairs[:, 0].mean() == pytest.approx(pairs[:, 1].mean(), 0.25)
    Path("a.bin").write_bytes(quick(photo(255, 255)))
    assert cli("info", "a.bin", "--uncertainty-map", "map.png").status == 0
    assert Image.open("map.png").size == (255, 255)
    Path("old.bin").write_bytes(quick(photo(), prior="photo1"))
    assert cli("info", "old.bin", "--uncertainty-map", "old.png").refused("old.bin", "photo1")


@pytest.mark.slow
def test_a_focus_gains_four_decibels_and_has_no_hard_edge():
    pixels, inside = skimage.data.astronaut(), np.s_[70:198, 160:288]
    plain, data = (quick(pixels, bytes=2000, focus=x) for x in (None, (160, 70, 128, 128)))
    before, after = (psnr(pixels[inside], decoded(x)[inside]) for x in (plain, data))
    assert len(data) <= 2000 and after > before + 4
    step_map = code_map(RangeCoder(payload_of(data).latents), (512, 512), maps.FLAT)
    shifts = step_map.shifts(-1, (512, 512))
    assert (
        max(np.abs(np.diff(shifts, axis=n)).max() for n in (0, 1)) <= 4
    )  # An eighth of an octave.


def test_a_tiny_file_is_coded_without_a_map():
    pixels = photo(200, 200)
    assert quick(pixels, bytes=60, focus=(70, 70, 50, 50), tune="eye") == quick(pixels, bytes=60)


def test_rectangles_and_masks_are_one_thing(cli):
    pixels, mask = photo(96, 128), np.zeros((96, 128), np.uint8)
    mask[8:40, 10:42] = mask[60:, 100:] = 255
    rectangles = [(10, 8, 32, 32), (100, 60, 999, 999)]
    data = quick(pixels, bytes=700, focus=rectangles)
    painted = np.dstack([np.full_like(pixels, 255), mask])
    for same in (
        mask,
        mask > 0,
        np.where(mask, 0.5, np.nan),
        Image.fromarray(mask),
        save("m.png", painted),
    ):
        assert quick(pixels, bytes=700, focus=same) == data
    save("half.png", mask * (np.arange(128) > 50))
    flags = "--bytes", 700, "--effort", "fast", "--focus", "10,8,32,32", "--focus", "half.png"
    assert cli("compress", save("a.png", pixels), *flags).status == 0
    assert Path("a.bin").read_bytes() == data != quick(pixels, bytes=700)


@pytest.mark.parametrize("option", [("--tune", "eye"), ("--focus", "1,1,8,8")])
def test_what_cannot_go_together_is_refused_by_name(cli, option):
    given, name = ("compress", save("a.png"), *option), option[0][2:]
    for target in (("--psnr", 30), ("--max-error", 2), ("--lossless",)):
        ran = cli(*given, *target)
        assert ran.status == 2 and name in ran.err
        assert f"cannot go with {target[0][2:].replace('-', '_')}" in ran.err
    for prior in ("photo1", "bayes", "siren"):
        assert cli(*given, "--prior", prior).refused(name, prior, "step map")
    assert not Path("a.bin").exists()


def test_a_bad_focus_is_named(cli):
    given = "compress", save("a.png"), "--effort", "fast", "--focus"
    for text in ("1,2,3", "1,2,0,4", "-1,2,3,4", "1.5,2,3,4", "1,2,3,4,5"):
        assert cli(*given, text).refused(text, "X,Y,W,H")
    assert cli(*given, "64,0,5,5").refused("a.png", "outside", "64x48")
    assert cli(*given, "8x8+4+4").refused("8x8+4+4", "X,Y,W,H")
    assert cli(*given, save("red.png", photo())).refused("red.png", "white on black")
    assert cli(*given, "1,1,8,8", "--bytes", 5).refused("a.png", "smallest")
    assert cli(*given, save("m.png", photo(9, 9)[..., 0])).refused("a.png", "m.png", "9x9")
    assert cli(*given, save("b.png", 0 * photo())).refused("b.png", "black")
    with pytest.raises(bayesinr.ConfigError, match="tune"):
        quick(photo(), tune="looks")


def test_a_prior_that_cannot_draw_a_file_refuses_it(scene):
    forged = pack(unpack(scene[1], 10**6), bayesinr.load_prior("photo1").hash)
    with pytest.raises(bayesinr.FormatError, match="step map"):
        bayesinr.decompress(forged)


def test_a_mapped_file_sharpens_as_it_arrives_and_has_a_thumbnail(scene):
    pixels, data = scene
    with pytest.warns(bayesinr.LossWarning):
        psnrs = [psnr(pixels, decoded(data[:n], partial=True)) for n in (20, 340, 1360, 3400)]
        small = decoded(data, size=32)
    assert psnrs == sorted(psnrs)
    assert psnr(Image.fromarray(pixels).resize((32, 32), Image.Resampling.LANCZOS), small) > 28


@pytest.mark.slow
@pytest.mark.parametrize("option", [("--tune", "eye"), ("--focus", "8,8,40,40")])
def test_an_archive_knows_a_mapped_file_with_no_catalogue(cli, option):
    save("in/a.png", photo(128, 128))
    given = "compress", "in", "-o", "out", "--effort", "fast", *option
    assert cli(*given).status == 0
    Path("out/.bayesinr-catalogue").unlink()
    assert (
        cli(*given).status == 0
        and cli("verify", "out", "--against", "in", "--allow=lossy").status == 0
    )
    Path("out/.bayesinr-catalogue").unlink(missing_ok=True)
    save("in/a.png", photo(128, 128, 104, 174))
    assert cli(*given).status == 1


def test_pillow_saves_with_both():
    bayesinr.register_pillow_plugin()
    options = {"tune": "eye", "focus": (8, 8, 20, 20), "bytes": 600, "effort": "fast"}
    Image.fromarray(photo()).save(file := io.BytesIO(), "BAYESINR", **options)
    assert file.getvalue() == quick(photo(), **options) and payload_of(file.getvalue()).has_map


@pytest.mark.parametrize(
    ("tune", "others"), [("eye", []), ("psnr", [(0, 192, 64, 64)])], ids=["eye", "a larger focus"]
)
def test_a_focus_holds_beside_other_wishes(tune, others):
    pixels, inside = photo(256, 256, 0, 100), np.s_[80:112, 112:144]
    files = (
        quick(pixels, bytes=1500, tune=tune, focus=x) for x in ([], [(112, 80, 32, 32), *others])
    )
    before, after = (psnr(pixels[inside], decoded(x, texture=False)[inside]) for x in files)
    assert after > before + 3.5


def test_a_focus_falls_into_its_separate_parts():
    plane = np.array([[1, 1, 1, 0, 1], [1, 0, 1, 0, 0], [0, 0, 0, 1, 1], [1, 0, 0, 0, 0]], bool)
    assert [x.sum() for x in islands_of(plane, 8)] == [5, 2, 1, 1]
    assert [x.sum() for x in islands_of(plane, 3)] == [5, 2, 2]
    assert (sum(islands_of(plane, 3)) == plane).all()


def test_a_measurement_with_no_target_stays_lossless_and_says_so(cli):
    ran = cli("compress", save("deep.png", photo().sum(2, dtype=np.uint16)), "--tune", "eye")
    assert "lossless" in ran.out and "--tune eye and --focus are not used" in ran.err
