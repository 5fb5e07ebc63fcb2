"""The C decoder restores a JPEG byte for byte. Most of this runs under the sanitizers."""

import io
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_program import BUILDS, built, program_of
from conformance import JPEG_FILES
from helpers import PINNED, photo, quick
from jpegs import ODD_JPEGS, jpeg_of, odd_jpeg, with_thumbnail
from PIL import Image, ImageOps

import bayesinr
from bayesinr.bitstream.envelope import version_of
from bayesinr.bitstream.fields import Cursor, framed
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.source import Packing, SourceHeader, jpeg_pieces
from bayesinr.bitstream.writer import pack
from bayesinr.codecs.jpeg import encode
from bayesinr.codecs.jpeg.config import JpegNetwork, expected_tensors
from bayesinr.codecs.jpeg.payload import Sample
from bayesinr.codecs.registry.encoders import coefficient_encoder
from bayesinr.decode.c_decoder import left_out
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.encode import whole
from bayesinr.io.formats.jpeg.cutting import components_of
from bayesinr.io.formats.jpeg.layout import JpegLayout
from bayesinr.io.layout import deflated, inflated
from bayesinr.io.whole import Whole
from bayesinr.priors.prior import prior_bytes
from bayesinr.runtime.threads import Threads

pytestmark = pytest.mark.slow

MAX_PIXELS = 10**6


@pytest.fixture(autouse=True)
def never_deflated(monkeypatch):
    """Have each JPEG coded as coefficients, even one for which Deflate is smaller."""
    monkeypatch.setattr(whole, "_deflates_to", lambda *_: False)


def compressed(jpeg, **options):
    """Return a JPEG's lossless file."""
    Path("in.jpg").write_bytes(jpeg)
    return bayesinr.compress("in.jpg", lossless=True, **options)


def restored(program, data, *flags):
    """Return the JPEG that the program makes of a file, or None if it refuses the file."""
    Path("in.bin").write_bytes(data)
    ran = program("in.bin", "out.jpg", "--force", "--max-pixels", MAX_PIXELS, *flags)
    return Path("out.jpg").read_bytes() if ran.status == 0 else None


def layout_in(data):
    """Return the bytes of the layout in a file that holds a source."""
    return Cursor(unpack(data, MAX_PIXELS).payload).framed()


def with_layout(data, layout):
    """Return a file with other bytes as its JPEG's layout, and with a right checksum."""
    container = replace(unpack(data, MAX_PIXELS), payload=framed(layout))
    return pack(container, bayesinr.load_prior("jpeg").hash)


@pytest.mark.parametrize("build", BUILDS)
def test_the_conformance_files(build, tmp_path):
    program = program_of(built(build))
    assert JPEG_FILES
    for path in JPEG_FILES:
        assert program(path, tmp_path / "out.JPEG", "--force") == (0, "", "")
        assert (tmp_path / "out.JPEG").read_bytes() == path.with_suffix(".jpg").read_bytes()


@pytest.mark.parametrize("name", ODD_JPEGS)
def test_every_kind_of_jpeg_comes_back(program, name):
    data = compressed(odd_jpeg(name))
    assert unpack(data, MAX_PIXELS).source.packing == Packing.JPEG
    assert restored(program, data) == odd_jpeg(name)


@pytest.mark.parametrize("packing", [Packing.STORED, Packing.DEFLATED])
def test_a_jpeg_that_is_kept_whole_comes_back(program, monkeypatch, packing):
    jpeg = jpeg_of()
    content = deflated(jpeg) if packing == Packing.DEFLATED else jpeg
    monkeypatch.setattr(whole, "_recompressed", lambda *_: None)
    monkeypatch.setattr(Whole, "of", lambda *_: Whole(packing, content, MAX_PIXELS))
    data = compressed(jpeg)
    assert unpack(data, MAX_PIXELS).source.packing == packing
    assert restored(program, data) == jpeg
    assert left_out(open_file(data, None, None, DecodeOptions())) is None


def test_another_deflated_source_is_refused_without_being_inflated(program):
    container = unpack((PINNED / "small-source-deflated.bin").read_bytes(), MAX_PIXELS)
    vast = replace(container, payload=framed(deflated(bytes(2**24))))
    Path("in.bin").write_bytes(pack(vast, bayesinr.load_prior("exact").hash))
    assert program("in.bin", "out.png", "--max-bytes", 2**23).refused("as it was stored")
    assert program("in.bin", "out.jpg", "--max-bytes", 2**23).refused("no JPEG")


def write_random_prior(path, network):
    """Write a prior whose network has these sizes, and small random weights."""
    rng = np.random.default_rng(0)
    shipped = bayesinr.load_prior("jpeg")
    tensors = dict(shipped.tensors)
    for name, expected in expected_tensors(network, {}).items():
        if tensors[name].shape != expected.shape:
            tensors[name] = rng.choice(tensors[name].ravel(), expected.shape)
    config = shipped.config.model_copy(update={"network": network})
    Path(path).write_bytes(prior_bytes(config, shipped.history, tensors))


def test_strips_and_a_posterior_under_a_prior_of_other_sizes(program, monkeypatch):
    network = JpegNetwork(first_hidden=48, second_hidden=16, directions=3)
    write_random_prior("mine.safetensors", network)
    sample = Sample(message=np.random.default_rng(0).bytes(300), width=21)
    monkeypatch.setattr(encode, "_LEAST_BLOCKS", 1)
    monkeypatch.setattr(encode.JpegEncoder, "_try_posterior", lambda *_: (sample, {}))
    monkeypatch.setattr(encode, "usual_strip_units", lambda _: 9)
    jpeg = jpeg_of(np.tile(photo(160, 24), (2, 1, 1)), quality=40)
    data = compressed(jpeg, prior="mine.safetensors")
    assert sample.message in data
    assert restored(program, data, "--threads", 3) == jpeg
    Path("mine.safetensors").unlink()
    assert program("in.bin", "other.jpg").refused("needs the prior with id", "--prior")


def test_any_int16_coefficients_are_followed_to_the_end_of_their_stream(program):
    """No scan can hold these, so the scan's length is 0. A wrong step would misread the stream."""
    jpeg = jpeg_of(photo(32, 32))
    data = compressed(jpeg)
    rng = np.random.default_rng(0)
    components = components_of(jpeg)
    for component in components:
        values = rng.integers(-(2**15), 2**15, component.coefficients.shape)
        component.coefficients[:] = values >> rng.integers(0, 16, values.shape)
    layout = JpegLayout.unpack(layout_in(data), MAX_PIXELS)
    [frame] = layout.frames
    layout = layout._replace(
        frames=[frame._replace(scans=[frame.scans[0]._replace(length=0)])],
        payloads=[coefficient_encoder(is_fast=True).encode(components, Threads(1))],
    )
    assert restored(program, with_layout(data, layout.pack())) == layout.remainder


def test_a_thumbnail_comes_upright_without_the_main_picture(program):
    data = compressed(with_thumbnail(jpeg_of(), jpeg_of(photo(24, 32)), orientation=6))
    layout = JpegLayout.unpack(layout_in(data), MAX_PIXELS)
    without_main = with_layout(data, layout._replace(payloads=[b"", layout.payloads[1]]).pack())
    assert restored(program, without_main) is None
    thumbnail = Image.open(io.BytesIO(restored(program, without_main, "--thumbnail")))
    assert np.array_equal(ImageOps.exif_transpose(thumbnail), bayesinr.thumbnail(data))

    Path("plain.bin").write_bytes(compressed(jpeg_of()))
    assert "no thumbnail" in program("plain.bin", "plain.jpg", "--thumbnail").err
    assert Path("plain.jpg").read_bytes() == jpeg_of()


@pytest.mark.parametrize("name", ["progressive with short runs", "any padding", "inner JPEGs"])
def test_both_decoders_make_the_same_of_a_changed_index_or_header(program, name):
    data = compressed(odd_jpeg(name))
    description, payloads = jpeg_pieces(layout_in(data))
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(20):
        changed = bytearray(inflated(description, MAX_PIXELS))
        changed[rng.integers(min(len(changed), 400))] ^= 1 << rng.integers(8)
        layout = b"".join(map(framed, [deflated(bytes(changed)), *payloads]))
        file = with_layout(data, layout)
        try:
            expected = bayesinr.decompress_file(file, max_pixels=MAX_PIXELS)
        except bayesinr.BayesinrError:
            expected = None
        assert restored(program, file) == expected
        outcomes.add(expected is None)
    assert outcomes == {False, True}


def test_bad_input_gets_one_line_and_leaves_nothing(program):
    good = compressed(jpeg_of())
    layout = JpegLayout.unpack(layout_in(good), MAX_PIXELS)
    [frame] = layout.frames
    long_scan = frame._replace(scans=[frame.scans[0]._replace(length=2**40)])
    size_offset = layout.remainder.index(b"\xff\xc0") + 5
    vast = bytearray(layout.remainder)
    vast[size_offset : size_offset + 4] = b"\xff" * 4
    exact_hash = bayesinr.load_prior("exact").hash
    jpeg_hash = bayesinr.load_prior("jpeg").hash
    for data, words in (
        (good[:-1], "checksum"),
        (with_layout(good, layout._replace(remainder=bytes(vast)).pack()), "over the limit"),
        (with_layout(good, layout._replace(frames=[long_scan]).pack()), "do not fit"),
        (with_layout(good, layout._replace(payloads=[b"\0\1\1a"]).pack()), "damaged"),
        (pack(unpack(good, MAX_PIXELS), exact_hash), "not of the kind"),
        (pack(unpack(quick(photo()), MAX_PIXELS), jpeg_hash), "not of the kind"),
        ((PINNED / "small-source-jpeg.bin").read_bytes(), "as JPEG XL"),
        ((PINNED / "small-source-stored.bin").read_bytes(), "no JPEG"),
    ):
        Path("in.bin").write_bytes(data)
        assert program("in.bin", "out.jpg").refused("in.bin", words)
    Path("in.bin").write_bytes(good)
    assert program("in.bin", "out.png").refused("holds a JPEG", ".jpg")
    assert program("in.bin", "out.jpg", "--page", 2).refused("no page 2")
    assert program("in.bin", "out.png", "--thumbnail").refused("--thumbnail", status=2)
    assert sorted(os.listdir()) == ["in.bin", "in.jpg"]


def test_both_decoders_refuse_coefficients_in_an_older_version(program, monkeypatch):
    container = unpack(compressed(jpeg_of()), MAX_PIXELS)
    monkeypatch.setattr(SourceHeader, "needs_version_4", False)
    data = pack(container, bayesinr.load_prior("jpeg").hash)
    assert version_of(data) == 3
    Path("in.bin").write_bytes(data)
    assert program("in.bin", "out.jpg").refused("in.bin", "newer than its format version")
    with pytest.raises(bayesinr.FormatError, match="newer than its format version"):
        bayesinr.decompress_file(data)
