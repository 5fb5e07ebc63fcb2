"""`--max-noise` obeys the rules of any bound, by every way in, and the file says what it was."""

import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from helpers import quick, save
from PIL import Image
from sensors import AMPLIFIED, CCD, SCMOS, largest_in_deviations, record, smooth

import bayesinr
from bayesinr.bitstream.container import Section
from bayesinr.bitstream.envelope import version_of
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.writer import pack
from bayesinr.codecs.exact import mapping
from bayesinr.codecs.loading import exact_prior_of
from bayesinr.encode.options import make_request
from bayesinr.numcodecs import BayesinrCompressor
from bayesinr.sensor import NoiseBound

NOISE = CCD[:3]
NOISE_TEXT = "2,100,3"
FAST = "--effort", "fast"


def scan(side=128, dtype="u2", seed=0):
    return record(smooth(side, 20), CCD, dtype, seed)


def round_trip(samples, **options):
    return bayesinr.decompress_array(quick(samples, **options))


@pytest.mark.slow
@pytest.mark.parametrize("effort", ["fast", "default"])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_half_a_deviation_halves_a_file(dtype, effort):
    samples = scan(256, dtype)
    data = bayesinr.compress(samples, max_noise=0.5, effort=effort)
    decoded = bayesinr.decompress_array(data)
    assert decoded.dtype == samples.dtype
    assert 0.4 < largest_in_deviations(samples, decoded, CCD) <= 0.5
    assert len(data) < 0.5 * len(bayesinr.compress(samples, lossless=True, effort=effort))


@pytest.mark.parametrize("axes", ["YXC", "CYX", "TCYX", "CZYX"])
def test_each_channel_has_its_own_estimate(axes):
    sensors = AMPLIFIED, SCMOS, CCD
    scene = np.stack([smooth(128, 20)] * 2) if len(axes) == 4 else smooth(128, 20)
    channels = [record(scene, noise) for noise in sensors]
    decoded = round_trip(np.stack(channels, axes.index("C")), axes=axes, max_noise=1)
    parts = zip(channels, np.moveaxis(decoded, axes.index("C"), 0), sensors, strict=True)
    for before, after, noise in parts:
        assert 0.7 < largest_in_deviations(before, after, noise) <= 1.1


@pytest.mark.slow
def test_all_the_tiles_of_a_stack_share_one_model(cli, monkeypatch):
    monkeypatch.setattr("bayesinr.encode.tiles.tile_shape", lambda volume: (3, 64, 64, 1))
    sensors = AMPLIFIED, SCMOS
    film = np.stack([record(np.stack([smooth(128, 20)] * 4), noise) for noise in sensors], axis=1)
    tifffile.imwrite("a.tif", film, imagej=True, metadata={"axes": "TCYX"})
    assert cli("compress", "a.tif", "--max-noise", 1, *FAST).status == 0
    (facts,) = cli("info", "a.bin", "--json").rows
    assert facts["tiles"] == 12
    assert facts["noise_gain"] == pytest.approx([AMPLIFIED.gain, SCMOS.gain], rel=0.3)
    decoded = bayesinr.open("a.bin")[:]
    for channel, noise in enumerate(sensors):
        assert 0.7 < largest_in_deviations(film[:, channel], decoded[:, channel], noise) <= 1.1
    assert cli("verify", "a.bin", "--against", "a.tif", "--allow", "bounded").status == 0


@pytest.mark.parametrize("noise", [(), ("--noise", NOISE_TEXT)], ids=["estimated", "given"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.tif", ()), ("a.png", ()), ("a.npy", ()), ("a.png", ("--strip-metadata",))],
)
def test_the_file_records_it_and_is_never_called_lossless(cli, name, options, noise):
    samples = scan()
    np.save(name, samples) if name == "a.npy" else Image.fromarray(samples).save(name)
    (result,) = cli("compress", name, "--max-noise", 0.5, *noise, *options, *FAST, "--json").rows
    (facts,) = cli("info", "a.bin", "--json").rows
    decoded = bayesinr.decompress_array("a.bin")
    assert (facts["format_version"], facts["max_noise"]) == (4, 0.5)
    assert facts["noise"] == ("given" if noise else "estimated")
    assert facts["max_error"] == result["max_error"] == np.abs(decoded.astype(int) - samples).max()
    if noise:
        assert [facts[f"noise_{field}"] for field in ("gain", "offset", "read")] == [
            [2],
            [100],
            [3],
        ]
        assert result["max_noise"] == pytest.approx(largest_in_deviations(samples, decoded, CCD))

    words = "deviations of the noise" if noise else "deviations of the estimated noise"
    assert words in cli("compress", name, "-o", "b.bin", "--max-noise", 0.5, *noise, *FAST).out
    refusal = cli("verify", "a.bin", "--against", name)
    assert refusal.status == 1 and f"{words} (--allow bounded)" in refusal.err
    verify = "verify", "a.bin", "--against", name, "--allow", "bounded"
    (verdict,) = cli(*verify, "--json").rows
    assert verdict["ok"] and 0.4 < verdict["max_noise"] == result["max_noise"] <= 0.5
    assert words in cli(*verify).out
    assert result["noise"] == verdict["noise"] == facts["noise"]
    assert not (result["lossless"] or facts["lossless"] or verdict["lossless"])


@pytest.mark.parametrize("options", [(), ("--strip-metadata",)])
def test_verify_fails_on_a_dark_sample_that_is_off_by_a_bright_ones_error(cli, options):
    samples = scan()
    Image.fromarray(samples).save("a.png")
    cli("compress", "a.png", "--max-noise", 0.5, "--noise", NOISE_TEXT, *options, *FAST)
    darkest = np.unravel_index(samples.argmin(), samples.shape)
    samples[darkest] += cli("info", "a.bin", "--json").rows[0]["max_error"]
    Image.fromarray(samples).save("a.png")
    assert cli("verify", "a.bin", "--against", "a.png", "--allow", "bounded").status == 1


def test_the_bound_is_checked_on_the_decoded_tile(monkeypatch):
    rounded_codes = mapping.rounded_codes
    too_wide = NoiseBound(1, ((CCD,),))
    monkeypatch.setattr(
        mapping,
        "rounded_codes",
        lambda tile, bound: rounded_codes(tile, bound._replace(noise=too_wide)),
    )
    with pytest.raises(bayesinr.TargetError, match="fails its check"):
        quick(scan(), max_noise=0.5, noise=NOISE)


def test_a_picture_with_no_measurable_noise_stays_lossless_and_says_so(cli):
    samples = smooth(128, 0, 60000).round().astype(np.uint16)
    tifffile.imwrite("a.tif", samples)
    ran = cli("compress", "a.tif", "--max-noise", 1, *FAST)
    assert "no measurable noise" in ran.err and "lossless" in ran.out
    assert "max_noise" not in cli("info", "a.bin", "--json").rows[0]
    assert cli("verify", "a.bin", "--against", "a.tif").status == 0
    with pytest.warns(RuntimeWarning, match="no measurable noise"):
        assert quick(samples, max_noise=1) == quick(samples, lossless=True)


@pytest.mark.parametrize("axes", ["YXC", "CYX"])
def test_a_channel_with_no_measurable_noise_stays_exact_beside_the_others(axes):
    rendering = smooth(128, 0, 60000).round().astype(np.uint16)
    with pytest.warns(RuntimeWarning, match="some channels have no measurable noise"):
        decoded = round_trip(np.stack([scan(), rendering], axes.index("C")), axes=axes, max_noise=1)
    noisy, clean = np.moveaxis(decoded, axes.index("C"), 0)
    assert (noisy != scan()).any() and (clean == rendering).all()


def test_a_bound_below_one_step_of_the_integers_says_that_nothing_moved():
    with pytest.warns(RuntimeWarning, match="no room to round"):
        assert (round_trip(scan(), max_noise=0.5, noise=(0, 0, 1.5)) == scan()).all()


@pytest.mark.parametrize("noise", [None, NOISE])
def test_labels_and_alpha_stay_exact(noise):
    labels = np.kron(np.random.default_rng(0).integers(0, 3000, (16, 16)), np.ones((8, 8)))
    channels = np.dstack([scan(), labels.astype(np.uint16), scan(seed=1)])
    decoded = round_trip(channels, axes="YXC", max_noise=1, noise=noise)
    assert (decoded != channels).any(axis=(0, 1)).tolist() == [True, False, True]
    with_alpha = np.dstack([scan(), scan(seed=1)])
    decoded = round_trip(with_alpha, max_noise=1, noise=noise)
    assert (decoded != with_alpha).any(axis=(0, 1)).tolist() == [True, False]


@pytest.mark.parametrize("options", [(), ("--strip-metadata",)])
def test_a_geotiff_keeps_its_no_data_and_its_mask(cli, options):
    samples = scan(160)
    samples[96:104, ::3] = 150
    mask = np.ones(samples.shape, bool)
    mask[:20, :30] = False
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(samples, extratags=[(42113, "s", 0, "150", True)], metadata=None)
        writer.write(mask, photometric="mask", subfiletype=4, metadata=None)
    assert cli("compress", "a.tif", "--max-noise", 1, *options, *FAST).status == 0
    decoded = bayesinr.decompress_array("a.bin")
    np.testing.assert_equal(decoded.mask, ~mask)
    np.testing.assert_equal(decoded.data == 150, samples == 150)
    assert 0.7 < largest_in_deviations(samples, decoded.data, CCD) <= 1.1


def test_an_archive_lists_it_as_bounded_and_counts_it_as_done(cli):
    Path("scans").mkdir()
    tifffile.imwrite("scans/a.tif", scan())
    compress = "compress", "-r", "scans", "-o", "archive", *FAST, "--max-noise"
    assert cli(*compress, 0.5).status == 0
    assert '"bounded"' in Path("archive/.bayesinr-catalogue").read_text()
    assert cli("verify", "-r", "archive", "--against", "scans").status == 1
    assert cli("verify", "-r", "archive", "--against", "scans", "--allow", "bounded").status == 0
    assert cli(*compress, 0.5).status == 0
    assert cli(*compress, 1).status == cli(*compress, 0.5, "--noise", NOISE_TEXT).status == 1
    assert cli("decompress", "-r", "archive", "-o", "back").status == 0
    assert 0 < largest_in_deviations(scan(), tifffile.imread("back/a.tif"), CCD) <= 0.55


def test_other_targets_keep_the_fingerprints_that_catalogues_hold():
    assert b"noise" not in make_request(max_error=2).fingerprint().lower()
    assert make_request(max_noise=1).fingerprint() == make_request(max_noise=1.0).fingerprint()


def test_pillow_and_compress_many_take_it():
    bayesinr.register_pillow_plugin()
    file = io.BytesIO()
    Image.fromarray(scan()).save(file, "BAYESINR", max_noise=1, noise=NOISE, effort="fast")
    (data,) = bayesinr.compress_many([scan()], max_noise=1, noise=np.array(NOISE), effort="fast")
    for decoded in (np.asarray(Image.open(file)), bayesinr.decompress_array(data)):
        assert 0.8 < largest_in_deviations(scan(), decoded, CCD) <= 1


def test_a_bound_of_0_is_lossless():
    assert quick(scan(), max_noise=0, noise=NOISE) == quick(scan(), lossless=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--max-noise", -1), "from 0 up"),
        (("--max-noise", "nan"), "finite"),
        (("--max-noise", "inf"), "finite"),
        (("--max-noise", 1, "--max-error", 1), "only one of"),
        (("--max-noise", 1, "--lossless"), "only one of"),
        (("--max-noise", 1, "--quality", 50), "only one of"),
        (("--max-noise", 0, "--quality", 50), "only one of"),
        (("--max-noise", 1, "--tune", "eye"), "cannot go with"),
        (("--noise", NOISE_TEXT), "needs max_noise"),
        (("--max-noise", 1, "--noise", "2,100"), "three numbers"),
        (("--max-noise", 1, "--noise", "2,100,x"), "three numbers"),
        (("--max-noise", 1, "--noise", ""), "three numbers"),
        (("--max-noise", 1, "--noise", "-2,100,3"), "from 0 up"),
        (("--max-noise", 1, "--noise", "2,nan,3"), "from 0 up"),
        (("--max-noise", 1, "--noise", "2,100,inf"), "from 0 up"),
        (("--max-noise", 1, "--noise", "0,100,0"), "above 0"),
    ],
)
def test_a_bad_value_gets_one_line(cli, options, words):
    ran = cli("compress", save("a.png"), *options)
    (error,) = [line for line in ran.err.splitlines() if line.startswith("Error")]
    assert ran.status == 2 and words in error
    assert not Path("a.bin").exists()


def test_it_goes_with_no_lossy_prior_and_no_sequence(cli):
    assert cli("compress", save("a.png"), "--max-noise", 1, "--prior", "bayes").refused("bound")
    assert cli("compress", "a.png", "--max-noise", 1, "--sequence").refused("is for lossy files")


@pytest.mark.parametrize("noise", [3, (1, 2), ("1", "2", "3"), {1, 2, 3}, [[1, 2, 3]], b"123"])
def test_python_refuses_a_noise_that_is_not_three_numbers(noise):
    with pytest.raises(bayesinr.ConfigError, match="three numbers"):
        quick(scan(), max_noise=1, noise=noise)


def test_a_damaged_section_is_refused():
    container = unpack(quick(scan(), max_noise=1), 2**30)
    content = container.sections[Section.NOISE]
    lossless = unpack(quick(scan(), lossless=True), 2**30)
    damaged = [
        container.adding({Section.NOISE: broken})
        for broken in (
            b"",
            content[:-1],
            content + b"\0",
            b"\0" + content[1:],
            content[:5] + b"\xff" * 16,
        )
    ]
    for file in (
        *damaged,
        replace(lossless, sections=lossless.sections | {Section.NOISE: content}),
    ):
        data = pack(file, exact_prior_of(None).hash)
        assert version_of(data) == 4
        with pytest.raises(bayesinr.FormatError):
            bayesinr.decompress_array(data)


def store_of(dtype, version, path=None, **settings):
    """Return an empty Zarr array of two chunks."""
    settings |= {"effort": "fast"}
    if version == 2:
        codec = {"compressors": BayesinrCompressor(**settings)}
    else:
        codec = {"serializer": {"name": "bayesinr", "configuration": settings}, "compressors": None}
    return zarr.create_array(
        path or {}, shape=(128, 128), chunks=(64, 128), dtype=dtype, zarr_format=version, **codec
    )


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
def test_rewriting_part_of_a_zarr_chunk_moves_no_sample_again(dtype, version):
    store = store_of(dtype, version, max_noise=1, noise=NOISE)
    written = scan(dtype=dtype)
    written[3, ::2] = 0
    store[:] = written
    rng = np.random.default_rng(0)
    for seed in range(1, 6):
        before = store[:]
        has_moved = before != written
        assert has_moved.mean() > 0.7
        top = rng.integers(8, 110)
        part = np.s_[top : top + 12, 20:90]
        written[part] = record(smooth(128, 0, 4000, seed), CCD, dtype, seed)[part]
        store[part] = written[part]
        has_moved[part] = False
        after = store[:]
        np.testing.assert_equal(after[has_moved], before[has_moved])
        np.testing.assert_equal(after == 0, written == 0)
        assert largest_in_deviations(written, after, CCD) <= 1
    store[:] = after
    np.testing.assert_equal(store[:], after)


def test_a_zarr_store_records_the_noise_and_needs_it_given(tmp_path):
    store_of("u2", 3, tmp_path, max_noise=np.float32(0.5), noise=np.array(NOISE))
    (codec,) = json.loads((tmp_path / "zarr.json").read_text())["codecs"]
    assert codec["configuration"] == {"max_noise": 0.5, "noise": [2, 100, 3], "effort": "fast"}
    for settings, words in [
        ({"max_noise": 1}, "needs noise"),
        ({"noise": NOISE}, "needs max_noise"),
        ({"max_noise": 1, "noise": NOISE, "max_error": 1}, "only one of"),
        ({"max_noise": "1", "noise": NOISE}, "finite number"),
    ]:
        with pytest.raises(bayesinr.ConfigError, match=words):
            store_of("u2", 3, **settings)


@pytest.mark.parametrize("noise", [(), ("--noise", "4,200,6")], ids=["estimated", "given"])
def test_a_given_noise_is_in_the_values_that_a_scaled_file_shows(cli, noise):
    fits = pytest.importorskip("astropy.io.fits")
    picture = fits.PrimaryHDU((scan().astype(int) - 30000).astype(np.int16))
    picture.header.update(BSCALE=2, BZERO=60000)
    picture.writeto("a.fits")
    np.testing.assert_equal(fits.getdata("a.fits"), 2.0 * scan())
    assert cli("compress", "a.fits", "--max-noise", 1, *noise, *FAST).status == 0
    assert cli("verify", "a.bin", "--against", "a.fits", "--allow", "bounded").status == 0
    assert cli("decompress", "a.bin", "-o", "b.fits").status == 0
    assert 0.7 < largest_in_deviations(scan(), fits.getdata("b.fits") / 2, CCD) <= 1


def test_a_colour_png_of_8_bits_comes_back_as_a_png(cli):
    camera = CCD._replace(gain=0.5, offset=10.0, read=2.0)
    pixels = record(
        np.dstack([smooth(160, 40, 600, seed) for seed in range(3)]), camera, "u1", 0, 255
    )
    assert cli("compress", save("a.png", pixels), "--max-noise", 1, *FAST).status == 0
    assert cli("decompress", "a.bin").status == 0
    decoded = np.asarray(Image.open("a.decoded.png"))
    assert 0.7 < largest_in_deviations(pixels, decoded, camera) <= 1.1
    np.testing.assert_equal(decoded == 255, pixels == 255)


@pytest.mark.parametrize("bound", [{"max_error": 3}, {"max_noise": 1, "noise": NOISE}])
@pytest.mark.parametrize("axes", ["CYX", "CZYX", "ZCYX"])
def test_labels_stay_exact_wherever_the_channel_axis_lies(axes, bound):
    labels = np.kron(np.random.default_rng(0).integers(0, 3000, (16, 16)), np.ones((8, 8)))
    channels = [scan(), labels.astype(np.uint16), scan(seed=1)]
    if "Z" in axes:
        channels = [np.stack([channel] * 2) for channel in channels]
    stack = np.stack(channels, axes.index("C"))
    decoded = round_trip(stack, axes=axes, **bound)
    np.testing.assert_equal(decoded.take(1, axes.index("C")), channels[1])
