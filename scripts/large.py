"""What tiles cost and save: python scripts/large.py PHOTOS MEASURED.

It times a region of a 3072x3072 mosaic against the whole, takes a 2 GB stack in and out, which
needs 9 GB of disk, and codes the mosaic and each measurement as one tile.
"""

import filecmp
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
import typer
from PIL import Image
from speed import run

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.pipeline import tiling

PROGRAM = sys.executable, "-m", "bayesinr"


def mosaic(photos: list[Path]) -> np.ndarray:
    """Of 36 photos of 512x512 pixels, turned so that none repeats."""
    pixels = [np.asarray(Image.open(x).convert("RGB"))[:512, :512] for x in photos]
    tiles = [np.rot90(pixels[n % len(pixels)], n // len(pixels)) for n in range(36)]
    return np.vstack([np.hstack(tiles[n : n + 6]) for n in range(0, 36, 6)])


def cost_of_tiles(source: Path) -> float:
    tiled = len(bayesinr.compress(source, lossless=True))
    with patch.object(tiling, "tile_shape", lambda shape, _: shape.size):
        return tiled / len(bayesinr.compress(source, lossless=True)) - 1


def region(picture: Path) -> None:
    packed, out = picture.with_suffix(".bin"), ("-o", picture.with_name("out.png"), "--force")
    run(*PROGRAM, "compress", picture, "--lossless")
    whole = run(*PROGRAM, "decompress", packed, *out).seconds
    side = tiling.tile_shape(tiling.Shape((1, 3072, 3072, 3), np.dtype("u1")), 1)[1]
    for name, start in (("within a tile", side + 9), ("across four", 2 * side - 50)):
        part = run(*PROGRAM, "decompress", packed, *out, "--region", f"{start},{start},100,100")
        print(
            f"A region {name}: {part.seconds:.2f} s, 1/{whole / part.seconds:.1f} of {whole:.1f} s"
        )


def two_gigabytes(stack: np.ndarray, path: Path, effort: str) -> None:
    """The stack again and again, with fresh noise."""
    rng, count = np.random.default_rng(0), 2**31 // stack[0].nbytes
    slices = (
        stack[n % len(stack)] + rng.integers(0, 4, stack.shape[1:], stack.dtype)
        for n in range(count)
    )
    tifffile.imwrite(path, slices, shape=(count, *stack.shape[1:]), dtype=stack.dtype)
    there = run(*PROGRAM, "compress", path, "--effort", effort)
    back = run(*PROGRAM, "decompress", path.with_suffix(".bin"))
    assert filecmp.cmp(path, path.with_suffix(".decoded.tif"), shallow=False)
    for name, own in (("compress", there), ("decompress", back)):
        print(f"2 GB at {effort}, {name}: {own.seconds:.0f} s, {own.megabytes:.0f} MB")


def main(photos: Path, measured: Path, effort: str = "fast") -> None:
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(mosaic(find_images([photos]))).save(picture := Path(folder, "mosaic.png"))
        region(picture)
        two_gigabytes(tifffile.imread(measured / "ct-head.tif"), Path(folder, "stack.tif"), effort)
        for source in (picture, *find_images([measured])):
            print(f"Tiles cost {source.name} {cost_of_tiles(source):.2%}")


if __name__ == "__main__":
    typer.run(main)
