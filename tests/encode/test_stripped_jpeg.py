"""A JPEG that loses its metadata keeps nothing that does not make its picture."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from helpers import photo, with_segment
from jpegs import ODD_JPEGS, jpeg_of, odd_jpeg
from PIL import Image, ImageCms

import bayesinr
from bayesinr.io.formats.jpeg.rebuilding import rebuild
from bayesinr.io.formats.jpeg.segments import END, segment

pytestmark = pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")

SECRET = b"SECRET"
PLAIN = jpeg_of(photo(96, 128), quality=20)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ADOBE = b"Adobe\0\x64\0\0\0\0\1"


def before_scan(jpeg, extra):
    """Return a JPEG with more bytes just before its first scan."""
    return jpeg.replace(b"\xff\xda", extra + b"\xff\xda", 1)


def huffman_table(number, symbols):
    """Return the content of a Huffman table that gives each symbol a code of eight bits."""
    return bytes([number]) + bytes(7) + bytes([len(symbols)]) + bytes(8) + symbols


def with_process(jpeg, marker):
    """Return a JPEG whose frame claims another process, which libjpeg then decodes as noise."""
    return jpeg.replace(b"\xff\xc0", bytes([0xFF, marker]), 1)


def with_wrong_restart():
    """Return a JPEG whose first restart marker has the wrong number."""
    return jpeg_of(photo(96, 128), restart_marker_blocks=4).replace(b"\xff\xd0", b"\xff\xd4", 1)


HIDING = {
    "after Adobe's fields": with_segment(PLAIN, 0xEE, ADOBE + SECRET),
    "in a second JFIF header": with_segment(PLAIN, 0xE0, b"JFIF\0\1\1\0\0\1\0\1\2\1" + SECRET),
    "in JFIF's extension": with_segment(PLAIN, 0xE0, b"JFXX\0\x10" + SECRET),
    "in an EXIF that is none": with_segment(PLAIN, 0xE1, b"Exif\0\0" + SECRET),
    "in a lone piece of a profile": with_segment(PLAIN, 0xE2, b"ICC_PROFILE\0\2\5" + SECRET * 30),
    "in a profile that is none": with_segment(PLAIN, 0xE2, b"ICC_PROFILE\0\1\1" + SECRET * 30),
    "after a profile": with_segment(PLAIN, 0xE2, b"ICC_PROFILE\0\1\1" + PROFILE + SECRET),
    "in an unused quantisation table": with_segment(PLAIN, 0xDB, b"\3" + (SECRET * 11)[:64]),
    "in a replaced quantisation table": with_segment(PLAIN, 0xDB, b"\0" + (SECRET * 11)[:64]),
    "in an unused Huffman table": with_segment(PLAIN, 0xC4, huffman_table(0x13, SECRET)),
    "in a Huffman table's unused codes": PLAIN.replace(bytes(range(0xF5, 0xFB)), SECRET, 1),
    "between segments": before_scan(PLAIN, SECRET),
    "before the end": PLAIN[:-2] + SECRET + END,
    "in a table after the scan": PLAIN[:-2] + segment(0xC4, huffman_table(0x13, SECRET)) + END,
    "after the end": PLAIN + SECRET,
}


def restored_after(jpeg, folder, **options):
    """Return the file that comes back when a JPEG is compressed with these options."""
    path = folder / "in.jpg"
    path.write_bytes(jpeg)
    return bayesinr.decompress_file(bayesinr.compress(path, effort="fast", **options))


def pixels_of(file):
    """Return the samples that Pillow decodes."""
    return np.asarray(Image.open(io.BytesIO(file)))


@pytest.mark.parametrize("place", HIDING)
@pytest.mark.parametrize(
    "options",
    [
        {"lossless": True, "strip_metadata": True},
        {"psnr": 55, "strip_metadata": True},
        {"psnr": 55},
    ],
    ids=["lossless", "lossy and stripped", "lossy"],
)
def test_hidden_bytes_are_left_out_and_the_coefficients_are_kept(place, options, tmp_path):
    restored = restored_after(HIDING[place], tmp_path, **options)
    assert restored.startswith(b"\xff\xd8")
    assert SECRET not in restored
    assert np.array_equal(pixels_of(restored), pixels_of(PLAIN))


@pytest.mark.parametrize("name", ODD_JPEGS)
def test_every_kind_of_jpeg_is_rebuilt_with_the_same_samples(name):
    rebuilt = rebuild(odd_jpeg(name), 10**6)
    expected = imagecodecs.jpeg8_decode(odd_jpeg(name) + END)
    assert np.array_equal(imagecodecs.jpeg8_decode(rebuilt), expected)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("is_progressive", [False, True])
def test_a_jpeg_with_nothing_to_strip_keeps_its_bytes(mode, is_progressive, tmp_path):
    profile = PROFILE if mode == "RGB" else None
    jpeg = jpeg_of(mode=mode, progressive=is_progressive, icc_profile=profile)
    assert restored_after(jpeg, tmp_path, lossless=True, strip_metadata=True) == jpeg


@pytest.mark.parametrize("place", ["in an unused quantisation table", "before the end"])
def test_verify_knows_a_lone_file_whose_original_hid_only_unread_bytes(cli, place):
    Path("in.jpg").write_bytes(HIDING[place])
    data = bayesinr.compress("in.jpg", lossless=True, strip_metadata=True, effort="fast")
    Path("in.bin").write_bytes(data)
    assert cli("verify", "in.bin", "--against", "in.jpg", "--allow", "metadata").status == 0
    assert cli("verify", "in.bin", "--against", "in.jpg").status != 0


UNPARSED = {
    "arithmetic coding": with_process(PLAIN, 0xC9)[:-2] + SECRET + END,
    "scans are damaged": with_segment(with_wrong_restart(), 0xE2, b"ICC_PROFILE\0\2\5" + SECRET),
}


@pytest.mark.parametrize("cause", UNPARSED)
def test_scans_that_cannot_be_parsed_are_stripped_as_pixels_with_a_note(cli, cause):
    Path("odd.jpg").write_bytes(UNPARSED[cause])
    run = cli("compress", "odd.jpg", "--lossless", "--strip-metadata", "--effort", "fast")
    assert "stripped by storing its pixels" in run.err
    assert cause in run.err
    assert cli("decompress", "odd.bin", "-o", "back.png").status == 0
    assert "icc_profile" not in Image.open("back.png").info
    assert np.array_equal(Image.open("back.png"), pixels_of(UNPARSED[cause]))


@pytest.mark.parametrize("cause", UNPARSED)
def test_a_note_says_why_a_jpeg_is_kept_whole(cli, cause):
    Path("odd.jpg").write_bytes(UNPARSED[cause])
    Path("plain.jpg").write_bytes(PLAIN)
    run = cli("compress", "odd.jpg", "plain.jpg", "-o", "kept", "--lossless", "--effort", "fast")
    (note,) = [line for line in run.err.splitlines() if "kept whole" in line]
    assert "odd.jpg" in note
    assert cause in note
