"""The C decoder agrees with the Python one. Most of this runs under AddressSanitizer and UBSan."""

import hashlib
import os
import re
import shutil
import subprocess
import zlib
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import imagecodecs
import numpy as np
import pytest
import tifffile
from c_program import BUILDS, DECODER, built, program_of
from conformance import FILES, LEFT_OUT, assert_conforms, samples_of
from helpers import (
    LINEAR_GAMMA,
    PINNED,
    ROOT,
    by_method,
    deep,
    film,
    photo,
    png,
    png_with,
    quick,
    save,
    swapped_profile,
)
from PIL import Image, PngImagePlugin

import bayesinr
from bayesinr.bitstream.container import Colour, Container, Exact, Section
from bayesinr.bitstream.deflate import deflate
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.source import Packing
from bayesinr.bitstream.writer import pack
from bayesinr.codecs.loading import exact_prior_of
from bayesinr.codecs.photo.front_end import PhotoEncoder
from bayesinr.decode.c_decoder import left_out
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.encode import lossless
from bayesinr.priors.store import shipped_priors

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")]


@pytest.fixture
def agrees(program):
    """Asserts that both decoders give the same for a file's bytes."""

    def check(data, **options):
        Path("in.bin").write_bytes(data)
        flags = ["--partial"] * options.get("partial", False)
        flags += ["--page", options["page"]] if "page" in options else []
        ran = program("in.bin", "out.npy", "--force", *flags)
        assert ran.status == 0, ran.err
        ours, theirs = np.load("out.npy"), bayesinr.decompress_array(data, **options)
        if options.get("partial"):
            assert "cut or damaged" in ran.err and np.abs(ours.astype(int) - theirs).max() <= 1
        else:
            assert_conforms(data, ours, theirs)

    return check


@pytest.mark.parametrize("build", BUILDS)
def test_the_conformance_files(build, tmp_path):
    program = program_of(built(build))
    for path in FILES:
        ran = program(path, tmp_path / "out.npy", "--force", "--threads", 3)
        opened = open_file(path.read_bytes(), None, path.parent, DecodeOptions())
        assert bool(left_out(opened)) == (path.stem in LEFT_OUT)
        if path.stem in LEFT_OUT:
            assert ran.refused(path.name, LEFT_OUT[path.stem], "bayesinr decompress")
        else:
            assert ran.status == 0, ran.err
            assert_conforms(path.read_bytes(), np.load(tmp_path / "out.npy"), samples_of(path))


def test_every_shipped_prior_is_built_in_under_its_own_hash():
    listed = dict(re.findall(r'EACH\((\w+), "(\w+)"', (DECODER / "src/shipped.c").read_text()))
    assert listed == {x.shipped_as: hashlib.sha256(x.data).hexdigest() for x in shipped_priors()}


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (10, 1), (2, 3), (17, 33), (67, 130)])
@pytest.mark.parametrize("prior", ["photo", "photo1", "bayes"])
def test_pictures_of_awkward_sizes(agrees, prior, size):
    agrees(by_method(photo(*size), prior, quality=70))
    agrees(by_method(photo(*size)[..., 1], prior, quality=30))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("prior", ["photo", "bayes", "tiles"])
def test_linear_light_is_taken_off_its_curve(agrees, monkeypatch, prior, dtype):
    if prior == "tiles":
        monkeypatch.setattr(PhotoEncoder, "most_untiled_pixels", 1)
        monkeypatch.setattr(PhotoEncoder, "tile_side", 64)
    light = (photo(48, 150) / 255) ** 2.2 * 0.9 + 0.001
    samples = np.rint(light * np.iinfo(dtype).max).astype(dtype)
    Path("linear.png").write_bytes(png_with(samples, LINEAR_GAMMA))
    data = quick("linear.png", quality=50, prior=prior.replace("tiles", "photo"))
    assert Section.CURVE in unpack(data, 10**6).sections
    assert unpack(data, 10**6).has_tiles == (prior == "tiles")
    agrees(data)


def exact_file(pixels, payload):
    height, width, channels = pixels.shape
    sections = {Section.EXACT: Exact(0, channels % 2 == 0).pack()}
    colour = Colour.RGB if channels > 2 else Colour.GREY
    part = Container(width=width, height=height, colour=colour, sections=sections, payload=payload)
    return pack(part, exact_prior_of(None).hash)


def drawings():
    rng, picture = np.random.default_rng(0), photo(190, 250)
    yield from (picture, picture[..., :1], np.dstack([picture, picture[::-1, :, 0]]))
    yield from (picture // n * n for n in (16, 64))
    yield from (rng.integers(0, 256, (n, 3), "u1")[picture[..., 0] % n] for n in (2, 4, 13, 200))
    yield np.tile(rng.integers(0, 256, (7, 11, 3), "u1"), (30, 30, 1))
    yield np.zeros((5, 3, 3), "u1")
    yield np.concatenate([rng.integers(0, 256, (200, 250, 3), "u1"), picture, 0 * picture])


def test_what_libwebp_zstd_and_zlib_write_is_read(agrees):
    for pixels in drawings():
        for effort in (0, 3, 6):
            full = np.broadcast_to(pixels, (*pixels.shape[:2], max(pixels.shape[2], 3))).copy()
            webp = imagecodecs.webp_encode(full, 100, lossless=True, method=effort)
            agrees(
                exact_file(pixels, b"\4" + webp[25 : 20 + int.from_bytes(webp[16:20], "little")])
            )
        for level in (-5, 3, 19):
            agrees(exact_file(pixels, b"\7" + imagecodecs.zstd_encode(pixels.tobytes(), level)[4:]))
        agrees(exact_file(pixels, b"\0" + deflate(pixels.tobytes())))


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "i4", "u8", "i8", "f2", "f4", ">f8"])
@pytest.mark.parametrize(
    "options", [{"lossless": True}, {"max_error": 2}, {"quality": 70}], ids=str
)
def test_arrays_of_every_type(agrees, dtype, options):
    values = deep(6, 18, 21).transpose(2, 0, 1).reshape(3, 2, 18, 21) / 7.3 - 100
    array = (
        np.abs(values).astype(int).astype(dtype) if dtype[-2:-1] != "f" else values.astype(dtype)
    )
    if array.dtype.kind == "f":
        array[0, 1, 3, :3] = np.nan, np.inf, -0.0
    data = bayesinr.compress(
        array, axes="TCYX", effort="fast" if "quality" in options else "default", **options
    )
    agrees(data)
    agrees(data, page=4)


def test_sources_come_out_as_a_viewer_shows_them(agrees, tmp_path):
    rows, grey = [bytes([0b00011011, 0b11100100])] * 3, deep(1)[..., 0]
    Path("key.png").write_bytes(png(8, 3, 2, 0, rows, tRNS=b"\0\1"))
    Path("palette.png").write_bytes(png(8, 3, 2, 3, rows, PLTE=bytes(range(12)), tRNS=b"\7\0"))
    Path("ten.pgm").write_bytes(b"P5 # 7\n48 40\n4095\n" + grey.astype(">u2").tobytes())
    tifffile.imwrite("white.tif", grey, photometric="miniswhite", tile=(16, 32), metadata=None)
    colours = np.arange(768, dtype="u2").reshape(3, 256) * 85
    tifffile.imwrite("map.tif", photo()[..., 0], colormap=colours, metadata=None, byteorder=">")
    for turn in range(2, 9):
        (exif := Image.Exif())[274] = turn
        save(f"turned-{turn}.{'png' if turn % 2 else 'tif'}", photo(9, 14), exif=exif)
    for path in sorted(tmp_path.iterdir()):
        data = bayesinr.compress(path, lossless=True)
        if unpack(data, 10**9).source.packing > 2:
            agrees(data)
        agrees(quick(path, quality=80))


def page(samples, orientation=1, **options):
    return {"data": samples, "extratags": [(274, "H", 1, orientation)], "metadata": None} | options


GREY, COLOUR = photo(20, 28)[..., 1], photo(20, 28)
RGBA, MAP = np.dstack([COLOUR, GREY]), np.arange(768, dtype="u2").reshape(3, 256) * 85
WHITE, PLANAR = {"photometric": "miniswhite"}, {"planarconfig": "separate"}
TIFFS = {
    "a later page is inverted": [page(GREY), page(GREY, **WHITE)],
    "all are inverted": [page(GREY > 99, **WHITE)] * 3,
    "a later page is turned": [page(COLOUR), page(COLOUR, 3)],
    "a later page is on its side": [page(GREY), page(GREY, 6)],
    "palettes": [page(GREY, colormap=MAP), page(GREY, colormap=MAP[::-1])],
    "sizes and types": [
        page(COLOUR, tile=(16, 16)),
        page(GREY[:9], compression="lzw"),
        page(COLOUR[::-1], tile=(16, 16)),
        page(deep(1)[..., 0], 8, **WHITE),
        page(GREY.astype("f4") / 3),
        page(GREY.astype("i4") - 7),
        page(RGBA, extrasamples=["unassalpha"]),
    ],
    "thumbnails": [
        page(GREY[::2], subfiletype=1),
        page(COLOUR, 2),
        page(GREY, subfiletype=1),
        page(GREY),
    ],
    "only a thumbnail": [page(GREY, 5, subfiletype=1)],
    "a pyramid": [page(GREY, 4, subifds=1), page(GREY[::2, ::2], subfiletype=1)],
    "planar bands": [page(RGBA.T.astype("i4"), photometric="minisblack", **PLANAR)],
    "opaque alpha": [page(np.dstack([COLOUR, GREY | 255]), 2, extrasamples=["unassalpha"])],
    "twelve bits": [page(deep(1)[..., 0] >> 4, bitspersample=12), page(deep(1)[..., 0])],
}
LEFT_OUT_TIFFS = {
    "CMYK": [page(GREY), page(RGBA, photometric="separated")],
    "premultiplied": [page(COLOUR), page(RGBA, extrasamples=["assocalpha"])],
    "a page that": [page(GREY[::2, ::2], subfiletype=1, subifds=1), page(GREY, 3, subfiletype=2)],
}


def tiff_file(pages, **options):
    with tifffile.TiffWriter("in.tif", **options) as writer:
        for own in pages:
            writer.write(**own)
    with patch.object(lossless, "file_size", lambda own: own.source.packing != Packing.RASTERS):
        return quick("in.tif", lossless=True)


def cause_of(data):
    return left_out(open_file(data, None, None, DecodeOptions()))


@pytest.mark.parametrize("name", TIFFS)
@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}], ids=str)
def test_each_page_of_a_tiff_is_shown_by_its_own_tags(agrees, name, options):
    data = tiff_file(TIFFS[name], **options)
    with tifffile.TiffFile("in.tif") as tiff:
        count = max(sum(not x.is_reduced for x in tiff.pages), 1)
    for number in range(1, count + 1):
        agrees(data, page=number)
    if isinstance(bayesinr.decompress_array(data), np.ndarray):
        agrees(data)
    assert cause_of(data) is None


def test_a_later_page_is_upright_in_the_array(program):
    array = bayesinr.decompress_array(tiff_file(TIFFS["a later page is turned"]))
    assert (array == [COLOUR, COLOUR[::-1, ::-1]]).all()


@pytest.mark.parametrize("words", LEFT_OUT_TIFFS)
def test_a_tiff_that_is_left_out_is_named_by_both_decoders(program, words):
    Path("in.bin").write_bytes(data := tiff_file(LEFT_OUT_TIFFS[words]))
    assert program("in.bin", "out.npy").refused(words, "bayesinr decompress")
    assert words in cause_of(data)


def test_a_split_tiff_with_a_jpeg_page_is_named_by_both_decoders(program):
    """Release 3 split such a TIFF. It is now kept whole."""
    data = Path(__file__).with_name("release-3-jpeg-page.bin").read_bytes()
    Path("in.bin").write_bytes(data)
    assert program("in.bin", "out.npy").refused("not held as samples", "bayesinr decompress")
    assert "not held as samples" in cause_of(data)


@pytest.mark.parametrize("orientation", [1, 3])
def test_a_lossless_tiffs_page_keeps_its_profile(program, orientation):
    pages = [page(COLOUR), page(COLOUR, orientation, iccprofile=swapped_profile())]
    for own, expected in ((pages, [None, swapped_profile()]), (pages[1:], [swapped_profile()])):
        Path("in.bin").write_bytes(tiff_file(own))
        for number, profile in enumerate(expected, 1):
            assert program("in.bin", "out.png", "--force", "--page", number).status == 0
            assert Image.open("out.png").info.get("icc_profile") == profile


def test_an_animation_is_said_to_have_later_frames(program):
    later = [Image.fromarray(photo()[::-1])]
    for is_hidden in (False, True):
        save("in.png", save_all=True, append_images=later, default_image=is_hidden)
        Path("in.bin").write_bytes(data := quick("in.png", lossless=True))
        ran = program("in.bin", "out.npy")
        assert ran.status == is_hidden == bool(cause_of(data)) and "animation" in ran.err
        Path("out.npy").unlink(missing_ok=True)


def test_cut_files_and_damaged_tiles(agrees, program, monkeypatch):
    whole = quick(np.dstack([photo(70, 90), photo(70, 90)[..., 0] | 1]), quality=70)
    for length in (40, 300, 900):
        agrees(whole[:length], partial=True)
        agrees(whole[:length] + bytes(50), partial=True)
    tiled = bytearray((PINNED / "arrays/tiles.bin").read_bytes())
    tiled[-9] ^= 1
    agrees(bytes(tiled), partial=True)
    assert program("in.bin", "other.npy").refused("in.bin", "tile", "damaged")
    monkeypatch.setattr(PhotoEncoder, "most_untiled_pixels", 64**2)
    monkeypatch.setattr(PhotoEncoder, "tile_side", 64)
    lossy = quick(photo(100, 150), quality=85)
    agrees(lossy[: len(lossy) // 2], partial=True)


def test_pages_are_decoded_alone(agrees, program):
    data = quick(film(5, 32, 48), layout="pages")
    agrees(data, page=5)
    assert "first page of 5" in program("in.bin", "first.png").err
    assert program("in.bin", "none.png", "--page", 6).refused("pages are 1 to 5")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_png_and_pam_hold_the_samples(program, channels, dtype):
    pixels = deep(channels, 150, 310).astype(dtype)
    pixels[40:90] = 7
    Path("in.bin").write_bytes(quick(pixels, lossless=True))
    assert program("-", "out.png", stdin=Path("in.bin").read_bytes()) == (0, "", "")
    assert (np.atleast_3d(imagecodecs.png_decode(Path("out.png").read_bytes())) == pixels).all()
    assert program("in.bin", "out.PAM") == (0, "", "")
    assert (
        np.atleast_3d(bayesinr.decompress_array(quick("out.PAM", lossless=True))) == pixels
    ).all()


def test_a_png_keeps_the_colour_space_and_metadata(program):
    (exif := Image.Exif())[315], text = "Someone", PngImagePlugin.PngInfo()
    text.add_itxt("Title", "Größe")
    save("in.png", icc_profile=swapped_profile(), exif=exif, pnginfo=text)
    Path("in.bin").write_bytes(quick("in.png"))
    assert program("in.bin", "out.png").status == 0
    back = Image.open("out.png")
    assert (back.info["icc_profile"], back.getexif()[315]) == (swapped_profile(), "Someone")
    assert back.text["Title"] == "Größe"
    assert "colour space" in program("in.bin", "out.pam").err


def test_a_later_page_keeps_the_metadata_that_it_repeats(program):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("Title", "Both pages")
    save("in.png", pnginfo=text)
    first_page = unpack(quick("in.png", quality=70), 10**9)
    two_pages = pack(replace(first_page, pages=(first_page,)), bayesinr.load_prior().hash)
    assert two_pages.count(first_page.sections[Section.METADATA]) == 1
    Path("in.bin").write_bytes(two_pages)
    assert program("in.bin", "out.png", "--page", 2).status == 0
    assert Image.open("out.png").text["Title"] == "Both pages"


def test_a_prior_or_a_reference_is_found_or_named(program):
    for name, needed, option in (
        ("small-user.bin", "user.safetensors", "--prior"),
        ("sequence/film-1.bin", "sequence/film-0.bin", "--reference"),
    ):
        (folder := Path(option[2:], "inner")).mkdir(parents=True)
        path = shutil.copy(PINNED / name, folder)
        assert program(path, "out.png").refused(path, f"needs the {option[2:]} with id", option)
        assert not Path("out.png").exists()
        assert program(path, "out.png", option, PINNED / needed).status == 0
        shutil.copy(PINNED / needed, folder.parent)
        assert program(path, "out.png", "--force").status == 0
        Path("out.png").unlink()


def test_bad_input_gets_one_line_and_leaves_nothing(program):
    good, floats = quick(photo()), quick(deep(1).astype("f4"))
    huge = pack(replace(unpack(good, 10**9), width=60000, height=60000), bayesinr.load_prior().hash)
    for data, words in (
        (b"", "empty"),
        (b"\x89PNG", "not a bayesinr file"),
        (good[:-1], "checksum"),
        (good[:2] + b"\xe0" + good[3:], "newer release"),
        (huge, "over the limit"),
        (floats, "write a .npy"),
    ):
        Path("in.bin").write_bytes(data)
        assert program("in.bin", "out.png").refused("in.bin", words)
    Path("in.bin").write_bytes(good)
    assert program("in.bin", "out.png", "--max-bytes", 100000).refused("memory")
    assert program("absent.bin", "out.png").refused("absent.bin", "No such file")
    assert program("in.bin", "absent/out.png").refused("absent/out.png")
    assert program("in.bin", "out.webp").refused("out.webp", status=2)
    assert program("in.bin", "out.jpg").refused("in.bin", "no JPEG", ".png")
    assert program("in.bin", "out.png", "--page", 0).refused("--page", status=2)
    assert os.listdir() == ["in.bin"]
    Path("out.png").write_text("mine")
    assert program("in.bin", "out.png").refused("--force") and Path("out.png").read_text() == "mine"
    Path("out.png").write_bytes(good)
    assert program("out.png", "./out.png", "--force").refused("the input too")


def test_nonsense_with_a_right_checksum_ends_cleanly(program):
    rng, hashes = np.random.default_rng(0), {x.hash[:2]: x.hash for x in shipped_priors()}
    small = [x.read_bytes() for x in FILES if x.stat().st_size < 1500]
    statuses = set()
    for data in (x for x in small if x[3:5] in hashes and x[2] % 4 != 3 for _ in range(2)):
        body = bytearray(data[:-4])
        body[rng.integers(5, min(len(body), 40))] = rng.integers(256)
        checksum = zlib.crc32(body, zlib.crc32(hashes[data[3:5]]))
        Path("in.bin").write_bytes(body + checksum.to_bytes(4, "little"))
        statuses.add(program("in.bin", "out.npy", "--force", "--max-pixels", 10**5).status)
    assert statuses == {0, 1}


def test_the_manuals_program_links_and_only_the_headers_names_are_global(tmp_path):
    library = built("usual") / "libbayesinr.a"
    (code,) = re.findall(r"^```c\n(.*?)^```", (ROOT / "docs/decoder.md").read_text(), re.M | re.S)
    command = ["cc", "-Wall", "-Werror", "-I", DECODER, "-x", "c", "-", "-x", "none", library]
    subprocess.run(
        [*command, "-lm", "-pthread", "-o", tmp_path / "a"], input=code.encode(), check=True
    )
    output = subprocess.check_output([tmp_path / "a"], input=quick(photo()))
    assert output == b"64 x 48, 3 channels\n"
    names = subprocess.check_output(
        ["nm", "-g", "--defined-only", "-j", library], text=True
    ).split()
    assert all(x.lstrip("_").startswith("bayesinr_") or x.endswith(":") for x in names)
