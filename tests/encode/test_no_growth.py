"""A lossy file is never larger than the lossless one, and is no less private for that."""

import io

import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import by_method, photo, picture_in, quick
from PIL import Image

import bayesinr
from bayesinr.encode import fallback

pytestmark = pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")
pillow_heif.register_heif_opener()

SECRET = b"Hidden-Valley"
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:p="http://ns.adobe.com/photoshop/1.0/" p:Credit="Agency" p:City="'
    + SECRET
    + b'"/></rdf:RDF></x:xmpmeta>'
)
# For each, the options under which it is smaller than a lossy file of high quality.
SMALL_FILES = {
    "jpg": {"quality": 15},
    "webp": {"quality": 15},
    "avif": {"quality": 25, "speed": 10},
    "heic": {"quality": 20},
    "tif": {"compression": "jpeg", "quality": 15},
    "png": {},
}


def private_exif(turn=1):
    exif = Image.Exif()
    exif[271] = "Maker"
    exif[274] = turn
    exif[0x8825] = {1: "N", 2: (51.0, 30.0, 0.0), 18: SECRET.decode()}
    return exif


def small_file(folder, suffix, **metadata):
    image = Image.fromarray(photo(96, 128))
    if suffix == "png":
        image = image.quantize(8)
    image.save(folder / f"a.{suffix}", **SMALL_FILES[suffix], **metadata)
    return folder / f"a.{suffix}"


@pytest.mark.parametrize("suffix", SMALL_FILES)
@pytest.mark.parametrize("target", [{"quality": 95}, {"psnr": 48}, {"bytes": 9000}], ids=str)
def test_no_target_gives_more_bytes_than_lossless(tmp_path, suffix, target):
    source = small_file(tmp_path, suffix)
    data = quick(source, **target)
    assert len(data) <= len(quick(source, lossless=True))
    assert np.array_equal(bayesinr.decompress_array(data), picture_in(source.read_bytes()).pixels)


@pytest.mark.parametrize("suffix", [x for x in SMALL_FILES if x != "tif"])
@pytest.mark.parametrize("strips", [False, True])
def test_the_smaller_file_has_no_more_metadata_than_a_lossy_one(tmp_path, suffix, strips):
    source = small_file(tmp_path, suffix, exif=private_exif(turn=6).tobytes(), xmp=XMP)
    if suffix == "jpg":
        source.write_bytes(source.read_bytes() + b"a video of " + SECRET)
    data = quick(source, quality=95, strip_metadata=strips)
    assert len(data) <= len(quick(source, lossless=True))
    assert np.array_equal(bayesinr.decompress_array(data), picture_in(source.read_bytes()).pixels)
    restored = bayesinr.decompress_file(data)
    assert SECRET in source.read_bytes() and SECRET not in restored
    assert (b"Maker" in restored) != strips
    assert (b"Agency" in restored) == (not strips and suffix != "png")


def test_a_tiff_of_jpegs_is_scrubbed(tmp_path):
    tags = [(700, "B", len(XMP), XMP), (271, "s", 0, "Maker"), (316, "s", 0, SECRET)]
    source = tmp_path / "a.tif"
    coding = {"compression": "jpeg", "compressionargs": {"level": 15}}
    tifffile.imwrite(source, photo(96, 128), extratags=tags, metadata=None, **coding)
    with pytest.warns(bayesinr.LossWarning, match="private metadata is left out"):
        data = quick(source, quality=100)
    assert len(data) <= len(quick(source, lossless=True))
    restored = bayesinr.decompress_file(data)
    assert SECRET not in restored and b"Maker" in restored and b"Agency" in restored
    assert np.array_equal(tifffile.imread(io.BytesIO(restored)), tifffile.imread(source))


@pytest.mark.parametrize("place", ["exif", "comment", "trailer"])
@pytest.mark.parametrize("strips", [False, True])
def test_a_tiff_that_wraps_a_whole_jpeg_does_not_leak_its_metadata(tmp_path, place, strips):
    metadata = {"exif": {"exif": private_exif()}, "comment": {"comment": SECRET}}.get(place, {})
    jpeg = small_file(tmp_path, "jpg", **metadata).read_bytes()
    jpeg += SECRET if place == "trailer" else b""
    source = tmp_path / "a.tif"
    layout = {"shape": (96, 128, 3), "dtype": np.uint8, "rowsperstrip": 96, "metadata": None}
    tifffile.imwrite(source, iter([jpeg]), compression="jpeg", **layout)
    data = quick(source, quality=100, strip_metadata=strips)
    assert SECRET in source.read_bytes() and SECRET not in bayesinr.decompress_file(data)


def test_a_jpeg_is_kept_byte_for_byte_if_nothing_need_be_left_out(tmp_path):
    plain = small_file(tmp_path, "jpg")
    assert bayesinr.decompress_file(quick(plain, quality=90)) == plain.read_bytes()
    located = small_file(tmp_path, "jpg", exif=private_exif())
    data = quick(located, quality=90, keep_metadata=True)
    assert bayesinr.decompress_file(data) == located.read_bytes()


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_stack_of_equal_pages_is_no_larger_than_lossless(dtype):
    page = np.random.default_rng(0).integers(0, 4, (24, 24)).astype(dtype)
    stack = np.stack([page] * 6)
    assert len(quick(stack, quality=100)) <= len(quick(stack, lossless=True))


def test_a_bayesian_prior_yields_too_but_measuring_does_not(tmp_path):
    source = small_file(tmp_path, "jpg")
    lossless = quick(source, lossless=True)
    with pytest.warns(RuntimeWarning, match="a lossless copy was smaller"):
        assert quick(source, quality=90, prior="bayes") == lossless
    assert len(by_method(source, quality=90)) > len(lossless)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_photo_that_cannot_win_is_not_coded_losslessly(tmp_path, monkeypatch, suffix):
    source = tmp_path / f"a.{suffix}"
    options = {"quality": 95} if suffix == "jpg" else {}
    Image.fromarray(photo(256, 256)).save(source, **options)
    opened = []
    monkeypatch.setattr(fallback, "open_source", lambda *arguments: opened.append(arguments))
    assert len(quick(source)) < source.stat().st_size / 3
    assert not opened


@pytest.mark.parametrize("place", ["between scans", "before the end", "inside a scan"])
def test_what_a_jpeg_holds_after_its_first_scan_never_leaks(tmp_path, place):
    source = small_file(tmp_path, "jpg", progressive=True)
    plain = source.read_bytes()
    offset = plain.rindex(b"\xff\xda") if place == "between scans" else len(plain) - 2
    comment = b"\xff\xfe" + (len(SECRET) + 4).to_bytes(2) + b"\xff\xd9" + SECRET
    source.write_bytes(plain[:offset] + (SECRET if "inside" in place else comment) + plain[offset:])
    data = quick(source, quality=95)
    assert SECRET not in bayesinr.decompress_file(data)
    if "inside" not in place:
        assert len(data) <= len(quick(source, lossless=True))
        assert [loss.kind for loss in picture_in(source.read_bytes()).losses] == ["unknown"]
