"""A format that is only described and listed works in every command."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bayesinr
from bayesinr.image.form import Form
from bayesinr.io import registry
from bayesinr.io.arrays import array_of, pages_of_array
from bayesinr.io.file_format import Feature, FileFormat, Splitter, Writer, Written
from bayesinr.io.layout import Samples, Split
from bayesinr.io.raster.geometry import SIGNED, Raster
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.reading import area_of, is_image, read_picture
from bayesinr.io.source import Keeping, source_of_array

# The toy is built as NIfTI, MRC and FITS are: a header whose signature lies deep inside it, a stack
# of raw signed samples, and further bytes that no code understands.
HEADER = struct.Struct("<3I332s4s")
STACK = np.random.default_rng(0).integers(-9, 9, (3, 40, 56)).cumsum(2).astype("<i2")
FAST = ("--effort", "fast")


def toy_file(stack, note=b"", trailer=b""):
    return HEADER.pack(*stack.shape, note, b"TOY1") + stack.astype("<i2").tobytes() + trailer


def toy_form(data):
    return Form(HEADER.unpack(data[: HEADER.size])[:3], "<i2", "dhw")


def toy_array(data):
    form = toy_form(data)
    return np.frombuffer(data, form.dtype, form.pixels, HEADER.size).reshape(form.shape)


def split_toy(file, max_pixels):
    form = toy_form(file)
    slices, height, width = form.shape
    raster = Raster.of_run(HEADER.size, width, height, channels=1, bits=16)
    raster = raster._replace(slices=slices, sample_format=SIGNED, is_big_endian=False)
    layout = RasterLayout.of(file, [raster], max_pixels)
    return Split(layout, [Samples(volume) for volume in layout.read(file)], form)


def open_toy_unread(file, suffix, keeping, max_pixels):
    if keeping == Keeping.NONE:
        return None
    return source_of_array(split_toy(file, max_pixels), suffix, max_pixels)


TOY = FileFormat(
    name="TOY",
    suffixes=(".toy",),
    signature=rb".{344}TOY1",
    read=lambda data, limits: pages_of_array(lambda: toy_array(data), toy_form(data), limits),
    count_pixels=lambda data: toy_form(data).pixels,
    writer=Writer(
        lambda picture: Written(toy_file(array_of(picture))), Feature.PARTS | Feature.DEPTH
    ),
    splitter=Splitter(RasterLayout, split_toy, open_unread=open_toy_unread),
)


@pytest.fixture
def toy(cli, monkeypatch):
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, TOY))
    Path("a.toy").write_bytes(toy_file(STACK, b"a note", b"a trailer"))
    return Path("a.toy")


def test_an_unlisted_format_is_refused(cli):
    Path("a.toy").write_bytes(toy_file(STACK))
    assert cli("compress", "a.toy").refused("a.toy", "not an image")


def test_a_listed_format_is_split_and_comes_back_byte_for_byte(cli, toy):
    assert cli("compress", toy, *FAST).status == 0
    assert Path("a.bin").stat().st_size < STACK.nbytes / 2
    assert cli("decompress", "a.bin").status == 0
    assert Path("a.decoded.toy").read_bytes() == toy.read_bytes()
    assert cli("verify", "a.bin", "--against", toy).status == 0


def test_a_listed_format_is_bounded_and_keeps_its_other_bytes(cli, toy):
    assert cli("compress", toy, "--max-error", 3, *FAST).status == 0
    assert cli("decompress", "a.bin").status == 0
    restored = Path("a.decoded.toy").read_bytes()
    assert 0 < np.abs(toy_array(restored) - STACK).max() <= 3
    assert restored == toy_file(toy_array(restored), b"a note", b"a trailer")


def test_a_listed_format_is_read_in_part_and_converted(cli, toy):
    assert cli("compress", toy, *FAST).status == 0
    assert np.array_equal(bayesinr.open("a.bin")[1, 5:9], STACK[1, 5:9])
    assert cli("decompress", "a.bin", "--region", "8,4,16,10", "-o", "part.npy").status == 0
    assert np.array_equal(np.load("part.npy"), STACK[:, 4:14, 8:24])


def test_a_listed_format_is_written_and_offered(cli, toy):
    np.save("b.npy", STACK)
    assert cli("compress", "b.npy", *FAST).status == 0
    assert cli("decompress", "b.bin", "-o", "b.toy").status == 0
    assert Path("b.toy").read_bytes() == toy_file(STACK)
    assert cli("decompress", "b.bin", "-o", "b.other").refused("b.other", ".npy or .toy")


def test_a_listed_format_is_known_by_its_signature_alone(toy):
    nameless = toy.rename("scan")
    assert is_image(nameless)
    assert area_of(nameless) == STACK.size
    assert np.array_equal(array_of(read_picture(nameless)), STACK)


def test_each_format_has_the_extensions_that_pillow_gives_it():
    names = registry.pillow_formats()
    expected = {
        suffix: name for suffix, name in Image.registered_extensions().items() if name in names
    }
    listed = {suffix: name for name in names for suffix in registry.format_named(name).suffixes}
    assert listed == expected


def test_no_two_formats_share_a_name_or_an_extension():
    names = [entry.name for entry in registry.all_formats()]
    suffixes = [suffix for entry in registry.all_formats() for suffix in entry.suffixes]
    assert len({*names, *suffixes}) == len(names) + len(suffixes)
