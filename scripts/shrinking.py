"""Measure a photo of 12 megapixels in 20 kB: whole, with `--size`, and resized by Pillow first.

    python scripts/shrinking.py A.jpg B.jpg C.jpg D.jpg

The photo is a JPEG whose quarters are the four pictures. Each time is the least of a few whole
processes. Each result is compared with the photo at the width that it is meant to be seen at.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import typer
from PIL import Image

import bayesinr

QUARTER = 2048, 1536
SEEN_SIZE = 800, 600
BUDGET = 20_000
JPEG_QUALITY = 92
PILLOW_FIRST = f"""
import sys, bayesinr
from PIL import Image
image = Image.open(sys.argv[1]).resize({SEEN_SIZE}, Image.Resampling.LANCZOS)
with open(sys.argv[2], "wb") as file:
    file.write(bayesinr.compress(image, bytes={BUDGET}, effort=sys.argv[3], device="cpu"))
"""


def write_photo(path: Path, pictures: list[Path]) -> None:
    """Write the JPEG whose quarters are these four pictures."""
    width, height = QUARTER
    photo = Image.new("RGB", (2 * width, 2 * height))
    for number, picture in enumerate(pictures):
        row, column = divmod(number, 2)
        photo.paste(Image.open(picture).resize(QUARTER), (column * width, row * height))
    photo.save(path, quality=JPEG_QUALITY)


def seconds_of(arguments: list[object]) -> tuple[float, float]:
    """Run Python with these arguments, and return its seconds by the clock and on the processor."""
    before = os.times()
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    clock = time.perf_counter() - start
    after = os.times()
    user = after.children_user - before.children_user
    return clock, user + after.children_system - before.children_system


def seen(image: Image.Image) -> np.ndarray:
    """Return an image's samples at the size that it is seen at."""
    return np.asarray(image.resize(SEEN_SIZE, Image.Resampling.LANCZOS), float)


def main(pictures: tuple[Path, Path, Path, Path], effort: str = "fast", times: int = 3) -> None:
    """Print a table of the three ways."""
    compileall.compile_dir(Path(bayesinr.__file__).parent, quiet=1)  # An install has bytecode too.
    warnings.simplefilter("ignore", bayesinr.LossWarning)
    with tempfile.TemporaryDirectory() as folder:
        photo = Path(folder, "photo.jpg")
        result = Path(folder, "photo.bin")
        write_photo(photo, list(pictures))
        original = seen(Image.open(photo))
        whole: list[object] = ["-m", "bayesinr", "compress", photo, "-o", result, "--force"]
        whole += ["--bytes", BUDGET, "--effort", effort, "--device", "cpu"]
        cases = {
            "All its pixels": whole,
            f"`--size {SEEN_SIZE[0]}`": [*whole, "--size", SEEN_SIZE[0]],
            "Resized by Pillow first": ["-c", PILLOW_FIRST, photo, result, effort],
        }
        print("| case | seconds | processor seconds | bytes | PSNR as seen |")
        print("|---|---|---|---|---|")
        for name, arguments in cases.items():
            clock, processor = np.min([seconds_of(arguments) for _ in range(times)], axis=0)
            error = np.mean((seen(bayesinr.decompress(result)) - original) ** 2)
            psnr = 10 * np.log10(255**2 / error)
            size = result.stat().st_size
            print(f"| {name} | {clock:.2f} | {processor:.2f} | {size} | {psnr:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
