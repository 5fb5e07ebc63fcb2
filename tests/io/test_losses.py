"""A reader gives the right picture, and names every part of the file that it leaves."""

import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import deep, kinds_lost, photo, picture_in, png, psnr, quick, with_segment
from PIL import Image

import bayesinr
from bayesinr.io.arrays import array_of
from bayesinr.io.formats.boxes import box, boxes, inside

ARCHIVAL = {
    "alpha-v3.bmp": {"unknown"},
    "colour-table.tif": {"indices"},
    "deep-film.avif": {"frames"},
    "hidden-default.png": {"pictures"},
    "labels.png": {"indices"},
    "palette-repeat.jp2": {"indices"},
    "planes.stk": {"calibration"},
    "thermal-dji.jpg": {"unknown"},
    "thermal-flir.jpg": {"unknown"},
    "twelve-bits.jp2": {"depth"},
    "two-pictures.pbm": {"frames"},
    "white-is-zero.tif": {"depth"},
}


@pytest.mark.slow
def test_the_archival_files(cli, shared):
    for path in (folder := shared / "inputs" / "archival").glob("[!R]*.*"):
        if path.suffix == ".psd":
            assert cli("compress", path, "-o", "a.bin").refused(path.name, "PSD")
            continue
        assert kinds_lost(path) == ARCHIVAL.get(path.name, set()), path.name
        right = folder / "right" / f"{path.stem}.npy"
        if path.stem == "hidden-default":  # Its array has a first pixel that the file has not.
            (image := Image.open(path)).seek(1)
            np.testing.assert_equal(picture_in(path.read_bytes()).pixels, image.convert("RGB"))
        elif right.exists() and path.suffix not in (".bmp", ".ppm"):
            np.testing.assert_equal(
                array_of(picture_in(path.read_bytes())), np.load(right), path.name
            )
    shapes = {"planes.stk": (6, 48, 64), "two-series.tif": (12, 48, 64)}
    for name, shape in (shapes | {"two-channels-as-rgb.tif": (48, 64, 2)}).items():
        assert bayesinr.decompress_array(quick(folder / name, quality=60)).shape == shape


def saved(name, pixels=None, **options):
    Image.fromarray(photo() if pixels is None else pixels).save(
        file := io.BytesIO(), name, **options
    )
    return file.getvalue()


def tiff(*pages):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for options in pages:
            writer.write(photo(), **options)
    return file.getvalue()


def psd(channels=3, layers=b""):
    header = struct.pack(">4sH6xHIIHH", b"8BPS", 1, channels, 2, 2, 8, 3) + bytes(8)
    return header + len(layers).to_bytes(4) + layers + bytes(2 + 4 * channels)


def webp_with(chunk):
    body = saved("WEBP", exif=b"Exif\0\0II*\0\x08\0\0\0\0\0")[8:] + chunk
    return b"RIFF" + len(body).to_bytes(4, "little") + body


def heic(**options):
    pillow_heif.from_pillow(Image.fromarray(photo())).save(file := io.BytesIO(), **options)
    return file.getvalue()


def dds_cube():
    data = bytearray(saved("DDS"))
    data[112:116] = (0xFE00).to_bytes(4, "little")
    return bytes(data) + data[128:] * 5


RGBA = np.dstack([photo(), photo()[..., 0] | 1])
CASES = {
    "a JPEG segment": (lambda: with_segment(saved("JPEG"), 0xE9, b"Vendor\0data"), "unknown"),
    "a JPEG's short trailer": (lambda: saved("JPEG") + b"SEFT", "unknown"),
    "an unsafe PNG chunk": (lambda: png(1, 1, 8, 0, [b"a"], gdAT=b"gain"), "unknown"),
    "a PNG's trailer": (lambda: saved("PNG") + b"PK\3\4", "unknown"),
    "a WebP chunk": (lambda: webp_with(b"VEND\2\0\0\0ab"), "unknown"),
    "a GIF extension": (lambda: saved("GIF")[:-1] + b"!\xff\x0bXMP DataXMP\1a\0;", "unknown"),
    "a JPEG 2000 box": (lambda: saved("JPEG2000") + box(b"xml ", b"<gml/>"), "unknown"),
    "an AVIF box": (lambda: saved("AVIF") + box(b"mpvd", b"video"), "unknown"),
    "an AVIF's other picture": (
        lambda: saved("AVIF", RGBA).replace(b"y:alpha", b"y:depth"),
        "pictures",
    ),
    "a TIFF's pointer": (lambda: tiff({"extratags": [(65001, "I", 1, 8, False)]}), "unknown"),
    "a TIFF's trailer": (lambda: tiff({}) + b"a vendor's", "unknown"),
    "a TIFF's layers": (
        lambda: tiff({"extratags": [(37724, 7, 9, b"Photoshop", False)]}),
        "layers",
    ),
    "a pyramid": (lambda: tiff({"subifds": 1}, {"subfiletype": 1}), "pictures"),
    "a PSD's layers": (lambda: psd(layers=b"\0\0\0\2\0\0"), "layers"),
    "icons": (lambda: saved("ICO", photo(64, 64)), "pictures"),
    "a cube's faces": (dds_cube, "pictures"),
    "a second picture in text": (lambda: b"P2 1 1 9 3\nP2 1 1 9 4", "frames"),
    "a palette": (lambda: png(1, 1, 8, 3, [b"\0"], PLTE=b"abc"), "indices"),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_not_read_is_a_loss(case):
    make, kind = CASES[case]
    assert kinds_lost(make()) == {kind}


@pytest.mark.parametrize(
    "name",
    ["PNG", "JPEG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "PPM", "JPEG2000", "QOI", "DDS", "TGA"],
)
def test_a_plain_file_loses_nothing(name):
    assert not kinds_lost(saved(name))
    assert name in ("JPEG", "PPM", "BMP") or not kinds_lost(saved(name, RGBA))


def test_a_heics_tiles_and_thumbnails_are_no_loss():
    assert not kinds_lost(heic(thumbnails=[16], exif=b"Exif\0\0II*\0\x08\0\0\0\0\0"))
    assert not kinds_lost(heic(tile_size=32)) and not kinds_lost(psd())


def test_a_deep_animation_gives_its_first_frame():
    frames = np.stack([deep() // 8 + 20 * n for n in range(4)])
    picture = picture_in(bytes(imagecodecs.avif_encode(frames, 100, bitspersample=10)))
    assert psnr(picture.pixels, frames[0] * (65535 / 1023), 65535) > 50
    assert "first frame of 4" in picture.losses[0].text


def test_an_apngs_hidden_default_is_not_its_first_frame():
    frames = [Image.fromarray(photo(top=top)) for top in (200, 300)]
    picture = picture_in(saved("PNG", save_all=True, default_image=True, append_images=frames))
    np.testing.assert_equal(picture.pixels, frames[0])


@pytest.mark.parametrize("array", [RGBA, deep(4)], ids=["8 bits", "16 bits"])
def test_only_a_channel_definition_makes_a_jpeg_2000s_band_alpha(array):
    data = bayesinr.decompress_file(quick(array, lossless=True), format="jp2")
    header = b"".join(box(*x) for x in boxes(inside(data, b"jp2h")) if x[0] != b"cdef")
    bare = b"".join(box(name, header if name == b"jp2h" else x) for name, x in boxes(data))
    with_alpha, with_band = picture_in(data), picture_in(bare)
    assert with_alpha.alpha is not None and with_band.alpha is None and len(with_band.bands) == 1
    np.testing.assert_equal([array_of(with_alpha), array_of(with_band)], [array, array])


def test_a_psd_with_further_channels_is_only_kept_whole(cli):
    Path("a.psd").write_bytes(psd(4))
    assert cli("compress", "a.psd").refused("a.psd", "transparency", "--lossless")
    assert bayesinr.decompress_file(quick("a.psd", lossless=True)) == psd(4)


def test_a_first_pixel_may_spell_cr():
    pixels = photo()
    pixels[0, 0] = 67, 82, 2
    tiff = b"II*\0" + (8 + pixels.size).to_bytes(4, "little") + pixels.tobytes()
    entries = {256: 64, 257: 48, 258: 8, 262: 2, 273: 8, 277: 3, 279: pixels.size}
    tiff += struct.pack("<H", 7) + b"".join(
        struct.pack("<HHII", a, 4, 1, b) for a, b in entries.items()
    )
    np.testing.assert_equal(picture_in(tiff + bytes(4)).pixels, pixels)


def test_grey_is_written_to_avif_as_grey():
    data = bayesinr.decompress_file(quick(photo()[..., 0]), format="avif")
    assert imagecodecs.avif_decode(data).ndim == 2


def test_a_tga_whose_first_byte_is_pcxs_is_read():
    np.testing.assert_equal(picture_in(saved("TGA", id_section=b"0123456789")).pixels, photo())
    np.testing.assert_equal(picture_in(saved("PCX")).pixels, photo())
