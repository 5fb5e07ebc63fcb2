"""A part or a thumbnail of a lossless file leaves out the place, and a default tells of it."""

import io
import warnings

import pytest
import tifffile
from helpers import deep, photo, quick
from PIL import Image

import bayesinr

pytestmark = pytest.mark.filterwarnings("ignore::bayesinr.LossWarning")

GPS, MAKE = 0x8825, 271
LOCATED_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:e="http://ns.adobe.com/exif/1.0/" e:GPSLatitude="51,30.0N"/>'
    b"</rdf:RDF></x:xmpmeta>"
)


def located(path, pixels):
    exif = Image.Exif()
    exif[MAKE] = "Maker"
    exif[GPS] = {1: "N", 2: (51.0, 30.0, 0.0)}
    Image.fromarray(pixels).save(path, exif=exif.tobytes())
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "image"])
@pytest.mark.parametrize(
    "part", [{"region": (4, 4, 16, 16)}, {"size": 16}, {"size": 64}, {"page": 1}], ids=str
)
def test_a_derived_picture_has_no_position(tmp_path, suffix, part):
    if suffix == "image":
        data = quick(Image.open(located(tmp_path / "a.png", photo())), lossless=True)
    else:
        data = quick(located(tmp_path / f"a.{suffix}", photo()), lossless=True)
    assert GPS in bayesinr.decompress(data).getexif()
    with pytest.warns(bayesinr.LossWarning, match=r"private metadata is left out \(place\)"):
        image = bayesinr.decompress(data, **part)
    file = Image.open(io.BytesIO(bayesinr.decompress_file(data, format="jpg", **part)))
    for exif in (image.getexif(), file.getexif()):
        assert GPS not in exif and exif[MAKE] == "Maker"


def test_a_lossy_file_that_was_asked_to_keep_the_position_keeps_it(tmp_path):
    data = quick(located(tmp_path / "a.png", photo()), keep_metadata=True)
    assert GPS in bayesinr.decompress(data, size=16).getexif()


def test_the_plugins_thumbnail_has_no_position(tmp_path):
    bayesinr.register_pillow_plugin()
    image = Image.open(io.BytesIO(quick(located(tmp_path / "a.jpg", photo()), lossless=True)))
    assert GPS in image.getexif()
    image.thumbnail((16, 16))
    assert GPS not in image.getexif() and image.getexif()[MAKE] == "Maker"


def test_a_file_that_is_lossless_by_default_says_that_it_has_a_position(tmp_path):
    grey = deep(1).squeeze()
    by_exif = located(tmp_path / "a.png", grey)
    by_xmp = tmp_path / "a.tif"
    tifffile.imwrite(by_xmp, grey, extratags=[(700, "B", len(LOCATED_XMP), LOCATED_XMP)])
    for source in (by_exif, by_xmp, Image.open(by_exif)):
        with pytest.warns(RuntimeWarning, match="GPS position"):
            quick(source)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        quick(by_exif, lossless=True)
        quick(by_exif, strip_metadata=True)
        quick(grey)
