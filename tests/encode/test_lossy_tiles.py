"""A large lossy picture is coded in tiles. The tiles are small here, which the format allows."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import deep, photo, psnr, quick, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bayesinr
from bayesinr.bitstream.lossy_tiles import OVERLAP, LossyTiles, Tiling, tiling_of
from bayesinr.bitstream.reader import unpack
from bayesinr.codecs.photo import decode
from bayesinr.codecs.photo.front_end import PhotoEncoder
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.registry.encoders import sample_encoder
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_picture
from bayesinr.encode import lossless
from bayesinr.encode.lossless import might_fit_in_tiles
from bayesinr.image.blending import Blend
from bayesinr.image.picture import Picture

PICTURE = photo(250, 380, 20, 60)
MOST_UNTILED = PhotoEncoder.most_untiled_pixels
TILE_SIDE = PhotoEncoder.tile_side


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(PhotoEncoder, "most_untiled_pixels", 128**2)
    monkeypatch.setattr(PhotoEncoder, "tile_side", 128)


def payloads(data):
    part = unpack(data, 10**9)
    tiles = range(part.lossy_tiles.tiling.total)
    return [PhotoPayload.unpack(part.lossy_tile(n).payload) for n in tiles]


def test_only_a_picture_above_sixteen_megapixels_is_cut_and_its_overlaps_are_small():
    assert 4000 * 4000 <= MOST_UNTILED < 5000 * 3500
    for size in ((6000, 8000), (4100, 4100), (300, 65535), (15000, 16000)):
        tiling = tiling_of(*size, TILE_SIDE)
        areas = [(y.stop - y.start) * (x.stop - x.start) for y, x in tiling.boxes]
        assert max(areas) < 1.1 * TILE_SIDE**2 and sum(areas) < 1.02 * size[0] * size[1]


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([64, 128]))
def test_blending_tiles_of_one_picture_gives_it_back(height, width, pitch):
    picture = np.random.default_rng(0).integers(0, 65536, (height, width, 1), np.uint16)
    blend = Blend(picture.shape, picture.dtype, OVERLAP)
    for box in reversed(Tiling(height, width, pitch, 64).boxes):
        blend.add(box, picture[box])
    assert (blend.pixels() == picture).all()


def test_a_step_between_tiles_is_spread_over_their_overlap():
    blend = Blend((128, 128, 1), np.uint8, OVERLAP)
    for value, box in zip((0, 32, 32, 0), Tiling(128, 128, 64, 64).boxes, strict=True):
        blend.add(box, np.full((128, 128, 1), value, np.uint8)[box])
    assert max(np.abs(np.diff(blend.pixels().astype(int), axis=n)).max() for n in (0, 1)) == 2


@pytest.mark.slow
def test_no_seam_has_more_error_than_the_picture_has_there_in_one_piece(cli, monkeypatch):
    row = cli("compress", save("a.png", PICTURE), "--quality", 30, "--json", "--effort", "fast")
    back = bayesinr.decompress_array(Path("a.bin").read_bytes())
    assert psnr(PICTURE, back) == pytest.approx(row.rows[0]["psnr"])
    monkeypatch.setattr(PhotoEncoder, "most_untiled_pixels", MOST_UNTILED)
    whole = bayesinr.decompress_array(quick(PICTURE, quality=30))
    jumps = [np.abs(np.diff(x.astype(float) - PICTURE, axis=1)).mean((0, 2)) for x in (back, whole)]
    for corner in (128, 256):
        assert np.divide(*jumps)[corner - 1 : corner + OVERLAP].max() < 1.15
    assert cli("info", "a.bin", "--json", "--bits-map", "map.png").rows[0]["tiles"] == 6
    assert cli("verify", "a.bin", "--against", "a.png", "--allow=lossy").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("effort", ["fast", "default"])
def test_targets_are_met_with_nearly_one_step_for_all_tiles(effort):
    by_size, by_psnr = (quick(PICTURE, effort=effort, **x) for x in ({"bytes": 7000}, {"psnr": 34}))
    assert 0.95 * 7000 <= len(by_size) <= 7000
    assert 34 <= psnr(PICTURE, bayesinr.decompress(by_psnr)) < 35.3
    for data in (by_size, by_psnr):
        assert np.ptp([x.step_index for x in payloads(data)]) <= (0 if effort == "fast" else 32)


@pytest.mark.slow
def test_tiles_share_one_step_map():
    assert len({x.step_index for x in payloads(quick(PICTURE, tune="eye"))}) == 1
    plain, focused = (
        bayesinr.decompress_array(quick(PICTURE, bytes=4000, focus=x))
        for x in (None, (110, 110, 48, 48))
    )
    box = np.s_[110:158, 110:158]
    assert psnr(PICTURE[box], focused[box]) > psnr(PICTURE[box], plain[box]) + 4


@pytest.mark.slow
def test_a_region_decodes_only_its_tiles(monkeypatch):
    data, walks = quick(PICTURE), []
    whole = bayesinr.decompress_array(data)
    monkeypatch.setattr(
        decode.PhotoDecoder,
        "decode",
        lambda *x, real=decode.PhotoDecoder.decode: walks.append(1) or real(*x),
    )
    for region, count in (((5, 5, 100, 100), 1), ((130, 150, 4, 4), 2), ((120, 120, 30, 30), 4)):
        left, top, width, height = region
        walks.clear()
        part = bayesinr.decompress_array(data, region=region)
        assert (part == whole[top:, left:][:height, :width]).all() and len(walks) == count
    walks.clear()
    lazy = bayesinr.open(data)
    assert lazy.shape == PICTURE.shape and lazy.chunks[:2] == (128, 128)
    assert (lazy[3:90:2, 50] == whole[3:90:2, 50]).all() and (lazy[7, :9] == whole[7, :9]).all()
    assert len(walks) == 1


@pytest.mark.parametrize("width", [5, 47, 95, 500])
def test_a_thumbnail_is_of_the_whole_picture(width):
    with pytest.warns(bayesinr.LossWarning):
        small = bayesinr.decompress(quick(PICTURE, quality=70), size=width)
    assert psnr(Image.fromarray(PICTURE).resize(small.size, Image.Resampling.LANCZOS), small) > 30


@pytest.mark.slow
def test_the_start_of_a_file_draws_the_whole_picture():
    data, worst = quick(PICTURE, quality=85), []
    for share in (0.15, 0.3, 0.6):
        with pytest.warns(bayesinr.LossWarning, match="of its 6 tiles are cut"):
            back = bayesinr.decompress_array(data[: int(share * len(data))], partial=True)
        worst.append(min(psnr(PICTURE[x], back[x]) for x in Tiling(250, 380, 128, 128).boxes))
    assert 18 < worst[0] < worst[1] < worst[2]
    with pytest.raises(bayesinr.FormatError, match="--partial"):
        bayesinr.decompress(data[:-1])
    with pytest.raises(bayesinr.FormatError, match="left over"):
        bayesinr.decompress(data + b"\1")


def test_a_plain_tile_has_its_coarse_levels_in_the_first_layer():
    payloads = [bytes(30000), bytes(1000), bytes(100), bytes(6)]
    tiles = LossyTiles.of(Tiling(128, 128, 64, 64), payloads)
    assert [*map(tiles.payload, range(4))] == payloads and min(tiles.index.lengths) == 1
    assert tiles.index.lengths[:4] == [1875, 252, 96, 2]


def test_damage_costs_only_its_tile(cli):
    data = bytearray(quick(PICTURE))
    whole, index = bayesinr.decompress_array(data), unpack(bytes(data), 10**9).lossy_tiles.index
    data[-index.starts[-1]] ^= 1
    with pytest.raises(bayesinr.FormatError, match=r"1 of its 6 tiles is .* tile 1 \(region 0,0,"):
        bayesinr.decompress(data)
    Path("damaged.bin").write_bytes(data)
    ran = cli("info", "damaged.bin")
    assert ran.status == 1 and "damaged: 1;" in ran.err and "--partial" in ran.err
    with pytest.warns(bayesinr.LossWarning, match=r"tile 1 \(region 0,0,144,144\);"):
        back = bayesinr.decompress_array(data, partial=True)
    assert (back[144:] == whole[144:]).all() and (back[:, 144:] == whole[:, 144:]).all()


@pytest.mark.slow
def test_progress_counts_a_tile_that_stays_black():
    data = bytearray(quick(PICTURE))
    index = unpack(bytes(data), 10**9).lossy_tiles.index
    last_tile_start = index.starts[5] - index.starts[-1]  # Of its first layer, from the file's end.
    data[last_tile_start] ^= 1
    done = []
    options = DecodeOptions(partial=True, progress=done.append)
    picture = decode_picture(open_file(bytes(data), None, None, options))
    assert not picture.pixels[144:, 272:].any()
    assert done == pytest.approx([tiles / 6 for tiles in range(1, 7)])


def test_alpha_extremes_and_pages_come_through_tiles():
    rgba = np.dstack([PICTURE, PICTURE[..., 0] | 1])
    assert (bayesinr.decompress_array(quick(rgba))[..., 3] == rgba[..., 3]).all()
    grey = deep(1, 200, 260)[..., 0]
    grey[[3, 130, 190], [5, 140, 250]] = 65000
    back = bayesinr.decompress_array(quick(grey, psnr=40))
    assert (back[grey == 65000] == 65000).all() and psnr(grey, back, 4095) > 39.9
    frames = np.stack([PICTURE] * 3)
    data = quick(frames, layout="pages", quality=50)
    back = bayesinr.decompress_array(data)
    assert len(data) < 1.3 * len(quick(PICTURE, quality=50)) and psnr(frames, back) > 31
    part = bayesinr.decompress_array(data, page=3, region=(200, 100, 70, 60))
    assert (part == back[2, 100:160, 200:270]).all()


@pytest.mark.slow
def test_tiles_take_a_reference_and_the_pixel_limit_holds():
    before = quick(PICTURE, quality=50)
    data = quick(PICTURE, quality=50, reference=before)
    assert len(data) < len(before) / 5
    assert psnr(PICTURE, bayesinr.decompress(data, reference=before)) > 31
    with pytest.raises(bayesinr.LimitError):
        bayesinr.decompress(before, max_pixels=PICTURE[..., 0].size - 1)


@pytest.mark.slow
@pytest.mark.parametrize("target", [{"quality": 60}, {"bytes": 20000}])
def test_a_large_drawing_is_kept_exactly_and_a_tile_at_a_time(target, monkeypatch):
    """As one tile, its lossless copy would take 30 bytes of memory for each pixel."""
    monkeypatch.setattr(
        lossless, "code_volumes", made_in_tiles := Mock(wraps=lossless.code_volumes)
    )
    rng = np.random.default_rng(0)
    chart = rng.integers(256, size=(9, 3), dtype="u1")[rng.integers(9, size=(10, 12))]
    data = bayesinr.compress(
        Image.fromarray(chart := chart.repeat(80, 0).repeat(70, 1)), effort="fast", **target
    )
    assert unpack(data, 10**9).exact and made_in_tiles.called
    assert (np.asarray(bayesinr.decompress(data)) == chart).all()


def test_no_lossless_copy_is_tried_of_a_large_photo_that_repeats_itself():
    mosaic = Picture(pixels=np.tile(photo(512, 512, 0, 0), (9, 9, 1)))
    size = mosaic.area // 8
    assert sample_encoder().might_fit(mosaic.pixels, size) and not might_fit_in_tiles(mosaic, size)
