"""Linear light is coded on a perceptual curve, and HDR stays HDR in an AVIF."""

import io
import struct
import warnings
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import LINEAR_GAMMA, photo, picture_in, png_with, psnr, quick
from PIL import Image, ImageCms

import bayesinr
from bayesinr.bitstream.envelope import version_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")


def to_light(signal):
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def to_signal(light):
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def scene():
    """Return sRGB signals from 0 to 1, with deep shadows."""
    return (photo(96, 128, 150, 150) / 255) ** 1.3


def linear_samples(dtype=np.uint16):
    return np.rint(to_light(scene()) * np.iinfo(dtype).max).astype(dtype)


def linear_profile():
    """Return littlecms's sRGB profile, with straight curves."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    start = profile.index(b"para")
    profile[start : start + 12] = b"curv" + bytes(8)
    return bytes(profile)


def linear_tiff(samples):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, photometric="rgb", iccprofile=linear_profile(), metadata=None)
    return file.getvalue()


LINEAR_FILES = {
    "gamma.png": lambda x: png_with(x, LINEAR_GAMMA),
    "points.png": lambda x: png_with(x, (b"cICP", bytes([1, 8, 0, 1]))),
    "profile.png": lambda x: png_with(x, (b"iCCP", b"p\0\0" + zlib.compress(linear_profile()))),
    "profile.tif": linear_tiff,
    "points.avif": lambda x: imagecodecs.avif_encode(x >> 4, 100, bitspersample=12, transfer=8),
}


def written(folder, name, data):
    (folder / name).write_bytes(data)
    return folder / name


def shadow_psnr(shown):
    """Return the PSNR of the darkest third of the scene."""
    brightness = scene().mean(2)
    dark = brightness <= np.quantile(brightness, 1 / 3)
    return psnr(scene()[dark], shown[dark], 1)


@pytest.mark.parametrize("name", LINEAR_FILES)
def test_a_linear_pictures_shadows_are_as_good_as_an_srgb_pictures(tmp_path, name):
    source = written(tmp_path, name, LINEAR_FILES[name](linear_samples()))
    data = quick(source, quality=50)
    control = quick(np.rint(65535 * scene()).astype(np.uint16), quality=50)
    restored = picture_in(bayesinr.decompress_file(data, format="png"))
    wanted = shadow_psnr(bayesinr.decompress_array(control) / 65535)
    assert shadow_psnr(to_signal(restored.pixels / 65535)) > wanted - 0.5
    original = picture_in(source.read_bytes())
    for tag in ("gamma", "code_points", "profile"):
        assert getattr(restored, tag) == getattr(original, tag)
    assert (version_of(data), version_of(control)) == (4, 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("prior", ["photo", "bayes"])
def test_a_psnr_floor_holds_for_the_linear_samples(tmp_path, dtype, prior):
    samples = linear_samples(dtype)
    source = written(tmp_path, "a.png", png_with(samples, LINEAR_GAMMA))
    data = quick(source, psnr=36, prior=prior)
    restored = bayesinr.decompress_array(data)
    span = 255 if dtype == np.uint8 else np.ptp(samples)
    assert version_of(data) == 4 and restored.dtype == dtype
    assert 36 <= psnr(samples, restored, float(span)) < 36.2


def test_a_measurement_is_coded_by_its_values_whatever_its_tags(tmp_path):
    grey = linear_samples()[..., 1].copy()
    data = quick(written(tmp_path, "a.png", png_with(grey, LINEAR_GAMMA)), quality=50)
    assert version_of(data) == 3
    untagged = quick(grey, quality=50)
    assert np.array_equal(bayesinr.decompress_array(data), bayesinr.decompress_array(untagged))


def test_a_linear_profile_that_a_budget_cannot_hold_is_converted_at_full_depth(tmp_path):
    source = written(tmp_path, "a.tif", linear_tiff(linear_samples()))
    with pytest.warns(bayesinr.LossWarning) as told:
        data = quick(source, bytes=450)
    assert [str(x.message).partition(":")[0] for x in told] == ["converted to sRGB"]
    control = quick(np.rint(65535 * scene()).astype(np.uint16), bytes=450)
    ours, theirs = (shadow_psnr(bayesinr.decompress_array(x) / 65535) for x in (data, control))
    assert ours > theirs - 0.5


def colour_box(data):
    """Return the primaries and the transfer that an AVIF names."""
    return struct.unpack_from(">HH", data, data.index(b"nclx") + 4)


@pytest.mark.slow
@pytest.mark.parametrize("bits, transfer, channels", [(10, 16, 3), (12, 18, 4), (8, 18, 3)])
def test_an_hdr_avif_comes_back_with_its_depth_and_colours(tmp_path, bits, transfer, channels):
    top = 2**bits - 1
    planes = np.dstack([scene(), np.linspace(0.5, 1, 128) * np.ones((96, 1))])[..., :channels]
    samples = np.rint(top * planes).astype(np.uint8 if bits == 8 else np.uint16)
    coded = imagecodecs.avif_encode(samples, 98, bitspersample=bits, primaries=9, transfer=transfer)
    data = quick(written(tmp_path, "a.avif", coded), quality=70)
    with warnings.catch_warnings(record=True, action="always") as told:
        restored = bayesinr.decompress_file(data, format="avif")
    assert all("is lossy" in str(x.message) for x in told)
    assert colour_box(restored) == (9, transfer)
    assert restored[restored.index(b"pixi") + 9] == bits
    assert psnr(imagecodecs.avif_decode(restored), samples, top) > 33


def test_an_hdr_png_keeps_its_light_levels_and_exif_in_an_avif(tmp_path):
    volume = struct.pack(">8H2I", 35400, 14600, 8500, 39850, 6550, 2300, 15635, 16450, 10**7, 50)
    exif = Image.Exif()
    exif[271] = "Maker"
    chunks = [
        (b"cICP", bytes([9, 16, 0, 1])),
        (b"cLLI", struct.pack(">II", 1000 * 10_000, 400 * 10_000)),
        (b"mDCV", volume),
        (b"eXIf", exif.tobytes()[6:]),
    ]
    samples = np.rint(65535 * scene()).astype(np.uint16)
    data = quick(written(tmp_path, "a.png", png_with(samples, *chunks)))
    with pytest.warns(bayesinr.LossWarning, match="written at 12 bits"):
        restored = bayesinr.decompress_file(data, format="avif")
    assert colour_box(restored) == (9, 16)
    assert b"clli" + struct.pack(">HH", 1000, 400) in restored
    assert b"mdcv" + volume[4:12] + volume[:4] + volume[12:] in restored
    assert Image.open(io.BytesIO(restored)).getexif()[271] == "Maker"


def test_a_linear_gamma_becomes_an_avifs_transfer(tmp_path):
    data = quick(written(tmp_path, "a.png", png_with(linear_samples(), LINEAR_GAMMA)))
    assert colour_box(bayesinr.decompress_file(data, format="avif")) == (1, 8)
