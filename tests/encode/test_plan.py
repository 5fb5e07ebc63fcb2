"""A plan says how an image will be coded, and the file then is as it said."""

import numpy as np
import pytest
from helpers import deep, photo, quick, save
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import bayesinr
from bayesinr.bitstream.reader import unpack
from bayesinr.codecs.photo.front_end import PhotoEncoder
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.encode.options import make_request
from bayesinr.encode.plan import LosslessPlan, LossyPlan, PartPlan, Schedule, make_plan
from bayesinr.encode.request import Request
from bayesinr.encode.source import read_source
from bayesinr.image.picture import Picture
from bayesinr.settings import Effort, Keep, Target

PHOTO = Picture(pixels=photo())


def plan_of(image, reference=None, **options):
    """Return the plan for an image under the options of `compress`."""
    request = make_request(**options)
    if reference:
        request = request.with_reference(open_file(reference, None, None, DecodeOptions()))
    return make_plan(read_source(image, request), request)


def film(*heights):
    """Return a picture with a page of each of these heights."""
    first, *others = (photo(height) for height in heights)
    return Picture(pixels=first, pages=tuple(Picture(pixels=pixels) for pixels in others))


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(PhotoEncoder, "most_untiled_pixels", 128**2)
    monkeypatch.setattr(PhotoEncoder, "tile_side", 128)


def test_a_photo_is_lossy_and_coded_whole():
    plan = plan_of(PHOTO)
    assert isinstance(plan, LossyPlan)
    assert (plan.schedule, plan.budget, plan.metadata) == (Schedule.TOGETHER, None, Keep.DEFAULT)
    assert plan.parts == (PartPlan(page=0, band=0),)
    assert plan.allows_exact_parts and plan.allows_lossless_file


def test_a_plan_can_be_printed_and_compared():
    plan = plan_of(PHOTO, bpp=1)
    assert plan == plan_of(Picture(pixels=photo(top=0)), bpp=1)
    assert plan != plan_of(PHOTO, bpp=2)
    text = str(plan)
    assert f"budget={48 * 64 // 8}" in text and "together" in text
    assert "array" not in text and "\n" not in text


def test_a_measurement_is_kept_as_a_file_unless_a_target_is_given(tmp_path):
    path = save(tmp_path / "scan.png", deep(1)[..., 0])
    plan = plan_of(path)
    assert isinstance(plan, LosslessPlan) and plan.keeps_file
    assert (plan.target, plan.bound.error) == (Target(max_error=0), 0)
    assert isinstance(plan_of(path, psnr=40), LossyPlan)


def test_a_bound_keeps_all_metadata_or_else_only_the_picture(tmp_path):
    path = save(tmp_path / "photo.png")
    plan = plan_of(path, max_error=2)
    assert (plan.keeps_file, plan.metadata, plan.bound.error) == (True, Keep.ALL, 2)
    plan = plan_of(path, max_error=2, strip_metadata=True)
    assert (plan.keeps_file, plan.metadata) == (False, Keep.NONE)


def test_default_metadata_gives_way_to_a_small_budget(tmp_path):
    info = PngInfo()
    info.add_text("Copyright", np.random.default_rng(0).bytes(100).hex())
    path = save(tmp_path / "photo.png", pnginfo=info)
    assert plan_of(path, bytes=5000).metadata == Keep.DEFAULT
    assert plan_of(path, bytes=500).metadata == Keep.NONE
    assert plan_of(path, bytes=500, keep_metadata=True).metadata == Keep.ALL


def test_a_page_is_predicted_from_a_like_one_before_it_unless_it_is_a_key_picture():
    plan = plan_of(film(48, 48, 48, 48, 40, 40), quality=50, key_interval=3)
    assert [part.page_before for part in plan.parts] == [None, 0, 1, None, None, 4]


def test_a_band_is_predicted_from_the_band_before():
    grey = Picture(pixels=photo()[..., :1])
    plan = plan_of(Picture(pixels=grey.pixels, bands=(grey, grey)), quality=50)
    assert [part.band_before for part in plan.parts] == [None, 0, 1]


@pytest.mark.parametrize(
    ("options", "schedule"),
    [
        ({"quality": 50}, Schedule.IN_TURN),
        ({"psnr": 30}, Schedule.IN_TURN),
        ({"bytes": 2000}, Schedule.ONE_STEP),
        ({"bytes": 2000, "key_interval": 1}, Schedule.TOGETHER),
        ({"bytes": 2000, "prior": "siren"}, Schedule.TOGETHER),
    ],
    ids=str,
)
def test_pages_are_coded_in_turn_only_if_one_may_predict_another(options, schedule):
    assert plan_of(film(48, 48), **options).schedule == schedule


def test_a_large_picture_is_cut_as_its_plan_says(small_tiles):
    pixels = photo(100, 200)
    assert plan_of(Picture(pixels=pixels), psnr=30).schedule == Schedule.ONE_STEP
    plan = plan_of(Picture(pixels=pixels))
    assert plan.schedule == Schedule.IN_TURN and plan.parts[0].tiling.total == 2
    assert unpack(quick(Image.fromarray(pixels)), 10**6).lossy_tiles.tiling == plan.parts[0].tiling


def test_a_reference_is_used_only_if_it_fits_and_no_key_picture_is_due():
    reference = quick(photo())
    assert plan_of(PHOTO, reference).parts[0].uses_reference
    assert not plan_of(Picture(pixels=photo(40)), reference).parts[0].uses_reference
    key_picture = plan_of(PHOTO, reference, key_interval=1)
    assert key_picture.reference is None and key_picture.schedule == Schedule.TOGETHER


def test_a_codec_that_is_measured_gets_no_help_from_exact_samples():
    request = Request.for_measuring(bayesinr.load_prior(), Target(), Effort.FAST)
    plan = make_plan(read_source(film(48, 48), request), request)
    assert isinstance(plan, LossyPlan)
    assert not plan.allows_exact_parts and not plan.allows_lossless_file


def test_a_focus_outside_the_picture_is_refused_even_if_a_lossless_file_would_fit():
    with pytest.raises(bayesinr.TargetError, match="focus"):
        quick(photo(), bytes=10**6, focus=(900, 900, 5, 5))
