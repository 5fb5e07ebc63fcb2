"""What needs no torch works without it, and any other missing package is named."""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import PINNED, photo, python, save
from jpegs import odd_jpeg
from PIL import Image

import bayesinr

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None\n"


@pytest.mark.slow
def test_decoding_and_fast_need_no_torch(tmp_path):
    code = f"""
import io, pathlib, bayesinr
from PIL import Image
bayesinr.register_pillow_plugin()
for path in pathlib.Path({str(PINNED)!r}).glob("*.bin"):
    image = Image.open(path).convert("RGB").crop((0, 0, 20, 20))
data = bayesinr.compress(image, effort="fast", psnr=30)
image.save(io.BytesIO(), "BAYESINR", effort="fast")
assert bayesinr.decompress(data).size == (20, 20)
for call in (lambda: bayesinr.SirenPrior, lambda: bayesinr.fit_prior([image])):
    try:
        call()
    except bayesinr.DeviceError as error:
        print(error)
"""
    ran = python("-c", WITHOUT_TORCH + code, cwd=tmp_path)
    assert ran.returncode == 0 and ran.stdout.count(b"needs torch") == 2, ran.stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "works"),
    [
        (("compress", "a.png", "--effort", "fast"), True),
        (("decompress", PINNED / "small-siren.bin", "-o", "b.png"), True),
        (("info", PINNED / "small-photo.bin", "--bits-map", "b.png"), True),
        (("info", "siren"), True),
        (("compress", "deep.png", "deep.tif", "-o", "out", "--copy-others", "--quiet"), True),
        (("compress", "a.png"), False),
        (("compress", "a.png", "--prior", "siren", "--effort", "fast"), False),
        (("fit-prior",), False),
        (("eval", "."), False),
    ],
    ids=str,
)
def test_without_torch_a_command_works_or_says_so_in_one_line(tmp_path, arguments, works):
    save(tmp_path / "a.png")
    for name in ("deep.png", "deep.tif"):
        save(tmp_path / name, photo().sum(2, dtype=np.uint16))
    program = WITHOUT_TORCH + "from bayesinr.cli.app import main; main()"
    ran = python("-c", program, *arguments, cwd=tmp_path)
    assert ran.returncode == (0 if works else 1), ran.stderr.decode()
    assert [b"needs torch" in line for line in ran.stderr.splitlines()] == [True] * (not works)


@pytest.mark.parametrize(
    ("name", "package"), [("deep.jpg", "imagecodecs"), ("a.tif", "tifffile")], ids=str
)
def test_a_missing_package_is_named_in_one_line(cli, monkeypatch, name, package):
    save("a.tif")
    Path("deep.jpg").write_bytes(odd_jpeg("12 bits"))
    monkeypatch.setitem(sys.modules, package, None)
    assert cli("compress", name, "--lossless").refused(name, package, "install it")


def test_a_jpeg_of_8_bits_needs_imagecodecs_only_if_an_earlier_release_kept_it(cli, monkeypatch):
    source = save("a.jpg")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert cli("compress", source, "--lossless").status == 0
    assert cli("decompress", "a.bin", "-o", "b.jpg").status == 0
    assert source.with_name("b.jpg").read_bytes() == source.read_bytes()
    earlier = PINNED / "small-source-jpeg.bin"
    assert cli("decompress", earlier, "-o", "c.jpg").refused("imagecodecs", "install it")


@pytest.mark.slow
def test_the_plugin_works_in_a_forked_worker_and_imports_no_torch():
    code = f"""
import os, sys, bayesinr
from PIL import Image
bayesinr.register_pillow_plugin()
read = lambda: Image.open({str(PINNED / "runs.bin")!r}).tobytes()
pixels = read()
if not os.fork():
    os._exit(read() != pixels or "torch" in sys.modules)
sys.exit(os.wait()[1] != 0)
"""
    assert python("-c", code).returncode == 0


@pytest.mark.slow
def test_the_smallest_install_writes_and_reads_a_png_of_8_bits(tmp_path):
    save(tmp_path / "a.png")
    program = (
        WITHOUT_TORCH
        + "sys.modules['imagecodecs'] = sys.modules['tifffile'] = None\n"
        + "from bayesinr.cli.app import main; main()"
    )
    for command in ("compress a.png --effort fast", "decompress a.bin -o b.png"):
        ran = python("-c", program, *command.split(), cwd=tmp_path)
        assert ran.returncode == 0, ran.stderr.decode()
    with Image.open(tmp_path / "b.png") as written:
        assert np.array_equal(written, bayesinr.decompress_array(tmp_path / "a.bin"))
