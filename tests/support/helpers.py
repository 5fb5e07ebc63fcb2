"""The tests make their own pictures, files and configs with these functions."""

import os
import struct
import subprocess
import sys
import zlib
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import skimage.data
import torch
from PIL import Image, ImageDraw

import bayesinr
from bayesinr.encode.pipeline import encode
from bayesinr.encode.request import Request
from bayesinr.io import reading
from bayesinr.io.arrays import array_of
from bayesinr.io.formats.png.chunks import HEADER_END, chunk
from bayesinr.io.inputs import any_picture
from bayesinr.io.limits import Limits
from bayesinr.io.reading import read_picture
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target

ROOT = Path(__file__).parents[2]
PINNED = ROOT / "tests" / "pinned"
CPU = torch.device("cpu")
FAST = ("--effort", "fast")
LINEAR_GAMMA = (b"gAMA", struct.pack(">I", 100_000))

QUICK_SIREN = """
kind = "siren"
[posterior]
steps = 80
refine_steps = 1
[fit]
steps = 6
pool_tiles = 8
rates_bpp = [0.5]
"""
QUICK_BAYES = """
kind = "bayes"
[network]
tile = 8
overlap = 2
bases = 2
profiles = 6
chroma_profiles = 3
siren_hidden = 8
siren_layers = 2
hyperprior_hidden = 8
[posterior]
steps = 20
[fit]
steps = 20
field_pixels = 16384
siren_points = 512
"""
QUICK_PHOTO = """
kind = "photo"
[network]
channels = 8
hidden = 8
synthesis_blocks = 1
siren_hidden = 4
coarse_channels = 12
coarse_hidden = 8
step_map = true
error_hidden = 4
weight_trellis = true
references = true
skip_blocks = true
integer_synthesis = true
[posterior]
steps = 20
[fit]
steps = 3
reference_share = 0.5
crop = 24
crops = 2
"""


@cache
def _astronaut():
    """Return scikit-image's portrait, (512, 512, 3), which is loaded once."""
    return skimage.data.astronaut()


def photo(height=48, width=64, top=100, left=170):
    """Return a crop of a photo, as (height, width, 3) in 8 bits."""
    return _astronaut()[top : top + height, left : left + width].copy()


def save(path, pixels=None, **options):
    """Save some pixels, or else a small photo, with Pillow's `options`, and return the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(photo() if pixels is None else pixels).save(path, **options)
    return path


def save_several(folder, count, height=32, width=32):
    """Save different crops of a photo as `0.png`, `1.png` and so on, and return the folder."""
    for n in range(count):
        save(Path(folder, f"{n}.png"), photo(height, width, 20 + 37 * n % 300, 20 + 53 * n % 300))
    return Path(folder)


def psnr(a, b, peak=255):
    """Return the PSNR in dB between two arrays or images. It is infinite if they are equal."""
    error = np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)
    return 10 * np.log10(peak**2 / error) if error else np.inf


def quick(image, **options):
    """Compress an image, by default on the CPU with the least effort, and return the bytes."""
    return bayesinr.compress(image, **{"effort": "fast", "device": "cpu"} | options)


def by_method(pixels, prior="photo", effort="fast", **target):
    """Return a lossy file as `eval` makes it, even where an exact copy would be smaller."""
    prior = bayesinr.load_prior(prior) if isinstance(prior, str | Path) else prior
    request = Request.for_measuring(prior, Target(**target), Effort(effort))
    return encode(any_picture(pixels, 10**9), request, Machine("cpu")).data


def png_with(samples, *chunks):
    """Return a PNG of any depth with these further chunks, each a name and a content."""
    data = bytes(imagecodecs.png_encode(samples))
    return data[:HEADER_END] + b"".join(chunk(*x) for x in chunks) + data[HEADER_END:]


def picture_in(data):
    """Return the picture that the package reads from an image file's bytes."""
    return reading.picture_in(data, Limits())


def kinds_lost(source):
    """Return the kinds of loss that reading an image file, or its bytes, reports."""
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    return {str(loss.kind) for loss in picture_in(data).losses}


def film(count, height=96, width=128):
    """Return the frames of a noisy still scene that a patch crosses, (count, height, width, 3)."""
    frames, rng = np.stack([photo(height, width, 60, 150)] * count), np.random.default_rng(0)
    for number, frame in enumerate(frames):
        frame[8:24, 4 * number :][:, :16] = photo(16, 16, 350, 130)
    return (frames + rng.normal(0, 1.5, frames.shape)).clip(0, 255).astype(np.uint8)


def deep(channels=3, height=40, width=48):
    """Return a photo in twelve bits, of which the lowest four do not repeat the highest."""
    rgb = photo(height, width).astype(np.uint16)
    bands = [16 * rgb[..., n % 3] + rgb[..., (n + 1) % 3] % 16 + n for n in range(channels)]
    return np.dstack(bands)


def line_art():
    """Return 160 x 160 pixels of small text and a thin circle on white."""
    image = Image.new("RGB", (160, 160), "white")
    draw = ImageDraw.Draw(image)
    for row in range(0, 160, 12):
        draw.text((2, row), "The quick brown fox jumps over", fill=(0, 0, 255 * (row % 24 > 0)))
    draw.ellipse((20, 20, 140, 140), outline="red")
    return np.asarray(image)


def with_segment(jpeg, marker, content):
    """Return a JPEG with one more segment at its start."""
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content + jpeg[2:]


def png(width, height, depth, colour_type, rows, **chunks):
    """Return a PNG of these unfiltered rows and further chunks, which Pillow could not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    parts = {"IHDR": header, **chunks, "IDAT": data, "IEND": b""}
    framed = (name.encode() + content for name, content in parts.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in framed
    )


def swapped_profile():
    """Return a valid ICC profile that is sRGB with its red and blue primaries swapped."""
    from PIL import ImageCms

    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    return swapped[:24] + bytes(12) + swapped[36:]  # With no date, so that it never changes.


def python(*arguments, cwd=None, stdin=None, **environment):
    """Run Python in a new process with further environment variables, and capture its output."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        cwd=cwd,
        input=stdin,
        capture_output=True,
        check=False,
    )


def write_config(text):
    """Write a config into the current folder, and return its name."""
    Path("quick.toml").write_text(text)
    return "quick.toml"


def decoded_psnr(pixels, data):
    """Return the PSNR in dB that a compressed file has when it is decoded."""
    return psnr(pixels, bayesinr.decompress(data))


def read_array(path):
    """Return the samples of an image file, as the package reads them."""
    return array_of(read_picture(Path(path)))
