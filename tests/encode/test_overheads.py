"""What surrounds the lossless coder does each piece of work once, and its short cuts are right."""

import math
import zlib

import numpy as np
import pytest
import tifffile
from helpers import quick

import bayesinr
from bayesinr.image import ifd
from bayesinr.image.metrics import Tally
from bayesinr.io import opening
from bayesinr.io.formats.tiff import splitting
from bayesinr.io.formats.tiff.directories import may_have_masks
from bayesinr.io.limits import Limits
from bayesinr.io.raster import coding
from bayesinr.io.raster.geometry import Compression, Raster
from bayesinr.io.source import Keeping
from bayesinr.io.whole import Whole

STACK = np.random.default_rng(0).normal(900, 60, (5, 96, 112)).astype(np.uint16)


def calls_of(monkeypatch, owner, name):
    """Return a list that gets the arguments of each call of a function, which still runs."""
    calls = []
    function = getattr(owner, name)

    def recording(*arguments, **keywords):
        calls.append(arguments)
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, recording)
    return calls


def test_a_measurement_is_listed_once_and_inflated_once_and_not_deflated(tmp_path, monkeypatch):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK, compression="zlib")
    listings = calls_of(monkeypatch, tifffile, "TiffFile")
    inflations = calls_of(monkeypatch, coding, "_inflated")
    deflations = calls_of(monkeypatch, Whole, "of")
    data = quick(path, lossless=True)
    file = path.read_bytes()
    assert len(file) < 2 * len(data)  # So it is not its size that rules Deflate out.
    assert sum(strip in file for strip, _ in inflations) == len(STACK)
    np.testing.assert_array_equal(bayesinr.decompress_array(data), STACK)
    assert len(listings) == 1 and not deflations


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (STACK, {"compression": "zlib", "tile": (32, 48)}),
        (STACK[0], {"byteorder": ">"}),
        (STACK.astype("f4"), {"planarconfig": "separate", "photometric": "minisblack"}),
        (STACK.reshape(5, 96, 28, 4).astype("u1"), {"photometric": "rgb", "compression": "lzw"}),
        (STACK, {"imagej": True, "truncate": True}),
    ],
)
def test_a_measurement_opens_as_if_its_picture_were_read(tmp_path, monkeypatch, samples, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, samples, **options)
    reads = calls_of(monkeypatch, opening, "picture_in")
    unread = opening.open_source(path, path.name, Keeping.ALL, Limits())
    assert not reads
    monkeypatch.setattr(splitting, "_is_plain_measurement", lambda listing: False)
    read = opening.open_source(path, path.name, Keeping.ALL, Limits())
    assert reads and unread._replace(split=None) == read._replace(split=None)
    assert unread.split.layout == read.split.layout


def test_a_position_on_a_later_page_is_still_noticed(tmp_path):
    packet = (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        b'xmlns:exif="http://ns.adobe.com/exif/1.0/" exif:GPSLatitude="51,30.0N"/>'
        b"</rdf:RDF></x:xmpmeta>"
    )
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(STACK[0], metadata=None)
        tiff.write(STACK[1], metadata=None, extratags=[(700, "B", len(packet), packet, False)])
    with pytest.warns(RuntimeWarning, match="GPS position"):
        quick(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("first", "second", "is_possible"),
    [
        ({}, {}, False),
        ({"subfiletype": 2}, {"subfiletype": 2}, False),
        ({}, {"subfiletype": 4, "photometric": "mask"}, True),
        ({"subifds": 1}, {"subfiletype": 4, "photometric": "mask"}, True),
    ],
)
def test_masks_are_ruled_out_only_where_there_are_none(tmp_path, first, second, is_possible):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(STACK[0], **first)
        tiff.write(STACK[1] > 900, **second)
    data = (tmp_path / "a.tif").read_bytes()
    assert may_have_masks(data, ifd.Style.of(data)) == is_possible


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_a_long_directorys_fields_are_those_that_tifffile_finds(tmp_path, options):
    tags = [(40000 + number, "H", 9, tuple(range(9)), False) for number in range(600)]
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], extratags=tags, **options)
    data = (tmp_path / "a.tif").read_bytes()
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        page = tiff.pages[0]
        expected = [(tag.code, tag.offset, tag.valueoffset) for tag in page.tags]
    fields = ifd.fields(data, page.offset, ifd.Style.of(data))
    assert [(field.code, field.position, field.offset) for field in fields] == expected


def test_a_deflated_strip_that_lacks_its_checksum_is_read():
    raster = Raster.of_run(8, 112, 96, 1, 16)._replace(compression=Compression.DEFLATE)
    strip = zlib.compress(STACK[0])[:-4]
    assert coding.decompressed(raster, strip, 96).tobytes() == STACK[0].tobytes()


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i8", "f4"])
@pytest.mark.parametrize("most_error", [3, 255, 256, 4000])
def test_the_errors_are_those_of_plain_arithmetic(dtype, most_error):
    original = STACK[..., None].astype(dtype)
    moves = np.random.default_rng(1).integers(0, most_error + 1, original.shape)
    decoded = (original + moves).astype(dtype)
    differences = np.abs(original.astype(float) - decoded)
    tally = Tally()
    tally.add((0, 0), original, decoded, (), ())
    errors = tally.errors()
    assert errors.largest == differences.max()
    assert errors.rms == pytest.approx(math.sqrt(np.square(differences).mean()), rel=1e-12)
