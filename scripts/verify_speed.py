"""Time `verify` on a tree of small pictures: python scripts/verify_speed.py PHOTO [COUNT].

The pictures are 48×48 crops of the photo, saved as PNGs and archived without loss. The peer is
libjxl: each picture is decoded from lossless JPEG XL and compared with its PNG.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np
import typer
from PIL import Image

PROGRAM = (sys.executable, "-m", "bayesinr")
SIDE = 48


def make_tree(photo: Path, top: Path, count: int) -> list[Path]:
    """Save `count` different crops of a photo in 91 folders, and return their paths."""
    paths = []
    with Image.open(photo) as image:
        places_in_row = image.width - SIDE
        for number in range(count):
            row, left = divmod(9 * number, places_in_row)
            upper = row % (image.height - SIDE)
            path = top / f"{number % 7}/{number % 13}/{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.crop((left, upper, left + SIDE, upper + SIDE)).save(path)
            paths.append(path)
    return paths


def seconds_for(*arguments: object) -> float:
    """Run a command of the program, which has to succeed, and return how long it took."""
    began = time.perf_counter()
    subprocess.run([*PROGRAM, *map(str, arguments), "--quiet"], check=True)
    return time.perf_counter() - began


def peer_seconds(paths: list[Path]) -> float:
    """Return how long one core takes to decode the pictures from JPEG XL and compare them."""
    files = [
        imagecodecs.jpegxl_encode(np.asarray(Image.open(path)), lossless=True) for path in paths
    ]
    began = time.perf_counter()
    for path, file in zip(paths, files, strict=True):
        assert np.array_equal(imagecodecs.jpegxl_decode(file), np.asarray(Image.open(path)))
    return time.perf_counter() - began


def main(photo: Path, count: int = 2000) -> None:
    """Archive the tree, and print how long `verify --against` and its peer take on it."""
    with tempfile.TemporaryDirectory() as folder:
        originals = Path(folder, "in")
        archive = Path(folder, "out")
        paths = make_tree(photo, originals, count)
        seconds_for("compress", "-r", originals, "-o", archive, "--lossless", "--copy-others")
        compared = seconds_for("verify", "-r", archive, "--against", originals)
        print(f"verify --against: {compared:.1f} s for {count:,} files", flush=True)
        print(f"JPEG XL, decoded and compared in one process: {peer_seconds(paths):.1f} s")


if __name__ == "__main__":
    typer.run(main)
