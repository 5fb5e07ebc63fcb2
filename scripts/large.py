"""Measure what lossless tiles cost and save: python scripts/large.py PHOTOS MEASURED.

It times the decoding of a region of a 3072x3072 mosaic against that of the whole. It then takes a
2 GB stack in and out, which needs 9 GB of disk. Last, it compares the sizes of the mosaic and of
each measurement with their sizes as one tile. MEASURED is a folder that includes `ct-head.tif`.
"""

import filecmp
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
import typer
from PIL import Image
from speed import PROGRAM, run

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.encode import tiles
from bayesinr.io.layout import Shape

PHOTO_SIDE = 512
PHOTOS_ACROSS = 6
MOSAIC_SIDE = PHOTOS_ACROSS * PHOTO_SIDE
STACK_BYTES = 2**31


def mosaic_of(photos: list[Path]) -> np.ndarray:
    """Return a square grid of the photos' corners. A photo that is used again is turned."""
    corners = [
        np.asarray(Image.open(photo).convert("RGB"))[:PHOTO_SIDE, :PHOTO_SIDE] for photo in photos
    ]
    cells = []
    for number in range(PHOTOS_ACROSS**2):
        turns, index = divmod(number, len(corners))
        cells.append(np.rot90(corners[index], turns))
    starts = range(0, len(cells), PHOTOS_ACROSS)
    return np.vstack([np.hstack(cells[start : start + PHOTOS_ACROSS]) for start in starts])


def cost_of_tiles(source: Path) -> float:
    """Return the share by which the source's lossless file is larger than it is as one tile."""
    tiled_size = len(bayesinr.compress(source, lossless=True))
    with patch.object(tiles, "tile_shape", lambda shape, _: shape.size):
        whole_size = len(bayesinr.compress(source, lossless=True))
    return tiled_size / whole_size - 1


def time_regions(mosaic: Path) -> None:
    """Print the time to decode 100x100 pixels of the mosaic, within one tile and across four."""
    run(*PROGRAM, "compress", mosaic, "--lossless")
    output = mosaic.with_name("out.png")
    decompress = (*PROGRAM, "decompress", mosaic.with_suffix(".bin"), "-o", output, "--force")
    whole = run(*decompress).seconds
    shape = Shape((1, MOSAIC_SIDE, MOSAIC_SIDE, 3), np.dtype("u1"))
    tile_side = tiles.tile_shape(shape, 1)[1]
    for name, corner in (("within a tile", tile_side + 9), ("across four", 2 * tile_side - 50)):
        region = run(*decompress, "--region", f"{corner},{corner},100,100").seconds
        print(f"A region {name}: {region:.2f} s, 1/{whole / region:.1f} of {whole:.1f} s")


def write_large_stack(stack: np.ndarray, path: Path) -> None:
    """Write a TIFF of 2 GB that has the stack's slices again and again, each with fresh noise."""
    rng = np.random.default_rng(0)
    slice_shape = stack.shape[1:]
    count = STACK_BYTES // stack[0].nbytes
    slices = (
        stack[number % len(stack)] + rng.integers(0, 4, slice_shape, stack.dtype)
        for number in range(count)
    )
    tifffile.imwrite(path, slices, shape=(count, *slice_shape), dtype=stack.dtype)


def time_round_trip(path: Path, effort: str) -> None:
    """Print the time and the memory to compress and restore the large stack, and check it."""
    compressing = run(*PROGRAM, "compress", path, "--effort", effort)
    restoring = run(*PROGRAM, "decompress", path.with_suffix(".bin"))
    assert filecmp.cmp(path, path.with_suffix(".decoded.tif"), shallow=False)
    for name, ran in (("compress", compressing), ("decompress", restoring)):
        print(f"2 GB at {effort}, {name}: {ran.seconds:.0f} s, {ran.megabytes:.0f} MB")


def main(photos: Path, measured: Path, effort: str = "fast") -> None:
    """Print the times of regions, those of a 2 GB stack, and the cost of tiles."""
    with tempfile.TemporaryDirectory() as folder:
        mosaic = Path(folder, "mosaic.png")
        Image.fromarray(mosaic_of(find_images([photos]))).save(mosaic)
        time_regions(mosaic)
        large_stack = Path(folder, "stack.tif")
        write_large_stack(tifffile.imread(measured / "ct-head.tif"), large_stack)
        time_round_trip(large_stack, effort)
        for source in (mosaic, *find_images([measured])):
            print(f"Tiles cost {source.name} {cost_of_tiles(source):.2%}")


if __name__ == "__main__":
    typer.run(main)
