"""A picture of any size, depth, orientation and colour space comes back as it looked."""

import io
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import by_method, photo, png, psnr, quick, save, swapped_profile
from PIL import Image, ImageCms, ImageOps

import bayesinr
from bayesinr.io import reading, registry


@pytest.fixture
def trip(cli):
    """Through both commands. Gives the decoded image, and what compress said."""

    def there_and_back(path, *options):
        options = options or ("--psnr", 40)
        ran = cli("compress", path, "-o", "x.bin", "--effort", "fast", "--force", *options)
        assert ran.status == 0, ran.err
        assert cli("decompress", "x.bin", "-o", "x.png", "--force").status == 0
        return Image.open(io.BytesIO(Path("x.png").read_bytes())), ran.err

    return there_and_back


@pytest.mark.parametrize("prior", ["photo", "siren"])
@pytest.mark.parametrize("size", [(1, 1), (1, 97), (333, 2), (67, 129)])
def test_any_size(prior, size):
    pixels = photo(size[1], size[0])
    back = bayesinr.decompress(by_method(pixels, prior, quality=40 if size[0] > 1 else 70))
    assert back.size == size and psnr(back, pixels) > 20


@pytest.mark.slow
def test_a_single_pixel_is_not_left_to_one_samples_luck():
    pixels = photo(1, 1)
    files = [by_method(pixels, "siren", quality=quality) for quality in range(62, 78, 2)]
    assert min(psnr(bayesinr.decompress(data), pixels) for data in files) > 24


@pytest.mark.parametrize("prior", ["photo", "siren"])
def test_grey_stays_grey_and_costs_nothing_for_colour(prior):
    grey = photo(32, 32)[..., 1]
    files = [quick(x, prior=prior, quality=40) for x in (grey, np.dstack([grey] * 3))]
    one, three = map(bayesinr.decompress, files)
    assert (one.mode, three.mode) == ("L", "RGB") and len(files[0]) == len(files[1])
    assert (np.asarray(three) == np.asarray(one)[..., None]).all() and psnr(one, grey) > 25


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize(("low", "factor"), [(0, 5), (30000, 1), (0, 85)])
def test_sixteen_bits_keep_their_detail(trip, name, low, factor):
    deep = (low + factor * photo().sum(2)).astype(np.uint16)
    back, said = trip(save(name, deep), "--psnr", 60)
    assert back.mode == "I;16" and not said.strip()
    assert psnr(back, deep, int(np.ptp(deep))) >= 60


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("prior", ["photo", "siren"])
def test_alpha_is_exact(trip, mode, prior):
    alpha = np.random.default_rng(0).choice([0, 1, 128, 255], (24, 32)).astype(np.uint8)
    Image.fromarray(np.dstack([photo(24, 32), alpha])).convert(mode).save("a.png")
    back, _ = trip("a.png", "--prior", prior, "--quality", 30)
    assert back.mode == ("LA" if mode == "LA" else "RGBA")
    assert back.getchannel("A") == Image.open("a.png").convert("RGBA").getchannel("A")


def test_what_is_hidden_costs_nothing():
    pixels = np.dstack([photo(), np.tri(48, 64, dtype=np.uint8) * 255])
    noisy = pixels.copy()
    noisy[..., :3][pixels[..., 3] == 0] = np.arange(3) * 99
    assert quick(noisy) == quick(pixels)


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key"),
    [
        (1, 0, b"\x80", [1]),
        (2, 0, b"\x90", [2]),
        (4, 0, b"\xf3", [15]),
        (4, 0, b"\x3f", [3]),
        (8, 0, b"\x03\x33", [3]),
        (16, 0, struct.pack(">2H", 515, 516), [515]),
        (8, 2, bytes([1, 2, 3, 1, 2, 4]), [1, 2, 3]),
        (16, 2, struct.pack(">6H", 515, 600, 700, 515, 600, 701), [515, 600, 700]),
    ],
)
def test_a_colour_key_at_every_depth(trip, depth, colour_type, row, key):
    chunk = struct.pack(f">{len(key)}H", *key)
    Path("a.png").write_bytes(png(2, 1, depth, colour_type, [row], tRNS=chunk))
    back, said = trip("a.png")
    alpha = bayesinr.decompress_array(Path("x.bin").read_bytes())[0, :, -1]
    assert list(back.getchannel("A").tobytes()) == [0, 255] and not said.strip()
    assert alpha.tolist() == [0, 65535 if depth == 16 else 255]


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
@pytest.mark.parametrize("orientation", [2, 6, 7])
def test_orientation_is_applied(trip, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    back, _ = trip(save(name, exif=exif))
    assert psnr(back, ImageOps.exif_transpose(Image.open(name))) >= 40
    assert back.size == ((64, 48) if orientation < 5 else (48, 64))


def test_cmyk_is_no_negative(trip):
    Image.fromarray(photo()).convert("CMYK").save("a.jpg", quality=95)
    back, said = trip("a.jpg")
    assert psnr(back, photo()) > 30 and "CMYK" in said


def test_a_profile_comes_back_or_is_applied(trip):
    path = save("a.png", icc_profile=swapped_profile())
    assert trip(path)[0].info["icc_profile"] == swapped_profile()
    back, said = trip(path, "--bytes", 400)
    assert "icc_profile" not in back.info and "converted to sRGB" in said
    assert psnr(back, photo()[..., ::-1]) > 25


def test_srgb_is_a_flag(trip):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    back, _ = trip(save("a.png", icc_profile=srgb), "--quality", 50)
    assert "srgb" in back.info and Path("x.bin").stat().st_size == len(quick(photo(), quality=50))


def test_gamma_and_primaries_come_back(trip):
    chunks = {"gAMA": struct.pack(">I", 70000), "cHRM": struct.pack(">8I", *range(30001, 30009))}
    Path("a.png").write_bytes(png(1, 1, 8, 0, [b"\x40"], **chunks))
    assert trip("a.png")[0].info == Image.open("a.png").info


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_lost_frames_are_named(trip, name):
    save(name, save_all=True, append_images=[Image.fromarray(photo(top=300))])
    back, said = trip(name)
    assert "first frame of 2" in said and psnr(back.convert("RGB"), photo()) > 25


def test_code_points_come_first_wherever_they_lie(trip, cli):
    tags = {"tEXt": b"a\0" + bytes(9000), "iCCP": b"a\0\0" + zlib.compress(swapped_profile())}
    Path("a.png").write_bytes(png(1, 1, 8, 2, [b"abc"], **tags, cICP=bytes([9, 16, 0, 1])))
    trip("a.png")
    assert b"cICP\x09\x10\0\x01" in Path("x.png").read_bytes()
    assert "HDR" in cli("decompress", "x.bin", "-o", "x.tif").err
    Path("a.png").write_bytes(png(1, 1, 8, 2, [b"abc"], **tags, cICP=bytes([1, 13, 0, 1])))
    assert trip("a.png")[0].info == {"srgb": 0}


def test_heic_opens_with_its_extra_and_names_it_without(trip, cli, monkeypatch):
    assert "HEIF" in registry.pillow_formats()
    assert psnr(trip(save("a.heic", quality=95))[0], photo()) > 30
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF")
    monkeypatch.setattr(reading, "pillow_formats", registry.pillow_formats.__wrapped__)
    assert cli("compress", "a.heic").refused("a.heic", "heif extra")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("a.heic").read_bytes())))
    assert cli("compress", "-").refused("standard input", "heif extra")


@pytest.mark.parametrize("suffix", ["png", "TIF", "webp", "jp2", "ppm", "bmp", "jpg", "avif"])
def test_the_extension_picks_the_format(cli, suffix):
    Path("a.bin").write_bytes(quick(photo()))
    ran = cli("decompress", "a.bin", "-o", f"a.{suffix}")
    back = Image.open(f"a.{suffix}")
    assert back.format == Image.registered_extensions()[f".{suffix.lower()}"]
    exact = psnr(back, bayesinr.decompress(Path("a.bin").read_bytes())) == np.inf
    assert exact != ("lossy" in ran.err)


def test_a_format_that_cannot_hold_the_picture_says_so(cli):
    Path("a.bin").write_bytes(quick(photo()[..., :2]))
    Path("b.bin").write_bytes(quick(photo().sum(2).astype(np.uint16)))
    assert cli("decompress", "a.bin", "-o", "a.jpg").refused("alpha")
    assert cli("decompress", "b.bin", "-o", "b.webp").refused("16-bit")
    assert cli("decompress", "b.bin", "-o", "b.txt").refused("b.txt", ".png")
    assert len(list(Path().iterdir())) == 2


def test_deep_grey_with_alpha_stays_grey(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(png(2, 1, 16, 4, [struct.pack(">4H", 0x4000, 0xFFFF, 0x9000, 0x8080)]))
    data = quick(Image.open(path), psnr=60)
    assert bayesinr.decompress_array(data)[..., 1].tolist() == [[0xFFFF, 0x8080]]
    with pytest.warns(bayesinr.LossWarning, match="8 bits"):
        back = bayesinr.decompress(data)
    assert back.mode == "LA" and np.asarray(back).tolist() == [[[0x40, 255], [0x90, 128]]]
