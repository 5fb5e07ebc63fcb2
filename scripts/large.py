"""Measure what lossless tiles cost and save: python scripts/large.py CASE FOLDER.

`regions PHOTOS` times the decoding of a region of a 3072x3072 mosaic against that of the whole.
`slices MEASURED` times one slice of a CT of 64 against the whole, and gives what thin slabs cost.
`stack MEASURED` takes a stack of 2 GB in and out, which needs 6 GB of disk.
`sizes FILES...` compares each picture's lossless size with its size as one tile.

MEASURED is a folder that includes `ct-head.tif` and `ct-phantom.tif`.
"""

import filecmp
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import tifffile
import typer
from PIL import Image
from speed import PROGRAM, run

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.encode import tile_shapes, tiles
from bayesinr.io.layout import Samples, shape_of

PHOTO_SIDE = 512
PHOTOS_ACROSS = 6
MOSAIC_SIDE = PHOTOS_ACROSS * PHOTO_SIDE
CT_NAMES = ("ct-head.tif", "ct-phantom.tif")
CT_SLICES = 64
WANTED_SLICE = 30

app = typer.Typer(help=__doc__, add_completion=False)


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


@app.command()
def regions(photos: Path) -> None:
    """Print the time to decode 100x100 pixels of a mosaic, within one tile and across four."""
    pixels = mosaic_of(find_images([photos]))
    tile_side = tile_shapes.tile_shape(Samples(pixels[None]))[1]
    with tempfile.TemporaryDirectory() as folder:
        mosaic = Path(folder, "mosaic.png")
        Image.fromarray(pixels).save(mosaic)
        run(*PROGRAM, "compress", mosaic, "--lossless")
        output = mosaic.with_name("out.png")
        decompress = (*PROGRAM, "decompress", mosaic.with_suffix(".bin"), "-o", output, "--force")
        whole = run(*decompress).seconds
        for name, corner in (("within a tile", tile_side + 9), ("across four", 2 * tile_side - 50)):
            region = run(*decompress, "--region", f"{corner},{corner},100,100").seconds
            print(f"A region {name}: {region:.2f} s, 1/{whole / region:.1f} of {whole:.1f} s")


def deep_ct(path: Path) -> np.ndarray:
    """Return 64 slices of a shorter CT, which is turned or mirrored each time that it is repeated.

    An exact repeat would let a deep tile find it, which no real scan does.
    """
    scan = tifffile.imread(path)
    turned = [np.rot90(scan, turns, axes=(1, 2)) for turns in range(4)]
    mirrored = [variant[:, ::-1] for variant in turned]
    return np.concatenate(turned + mirrored)[:CT_SLICES]


def cost_of_slabs(source: Path | np.ndarray, effort: Any) -> float:
    """Return the share by which a lossless file is larger than if its tiles were deep."""
    thin_size = len(bayesinr.compress(source, lossless=True, effort=effort))
    with patch.object(tile_shapes, "_SLAB_FRAMES", 2**30):
        deep_size = len(bayesinr.compress(source, lossless=True, effort=effort))
    return thin_size / deep_size - 1


def time_slices(name: str, path: Path, clock: Callable[[], float], repeats: int) -> None:
    """Print the time of one slice of a file just opened, of the next one, and of one page."""

    def least_seconds(work: Callable[[], object]) -> float:
        """Return the least time that some runs of the work take."""
        times = []
        for _ in range(repeats):
            began = clock()
            work()
            times.append(clock() - began)
        return min(times)

    opened = bayesinr.open(path)
    opened[WANTED_SLICE]  # This also loads the prior and the kernels.
    whole = least_seconds(lambda: bayesinr.decompress_array(path))
    first = least_seconds(lambda: bayesinr.open(path)[WANTED_SLICE])
    following = least_seconds(lambda: opened[WANTED_SLICE + 1])
    page = least_seconds(lambda: bayesinr.decompress_file(path, page=WANTED_SLICE + 1))
    restored = least_seconds(lambda: bayesinr.decompress_file(path))
    print(
        f"{name}: the stack takes {whole:.3f} s, one slice {first / whole:.1%} of that, "
        f"the next {1000 * following:.2f} ms, "
        f"and one page's file {page / restored:.1%} of the {restored:.3f} s for the whole file"
    )


@app.command()
def slices(
    measured: Path,
    effort: str = "fast",
    processor_time: Annotated[bool, typer.Option(help="Time by this, not the wall clock.")] = False,
    repeats: int = 3,
) -> None:
    """Print the time of one slice of a CT of 64, and what thin slabs cost each CT in bytes."""
    clock = time.process_time if processor_time else time.perf_counter
    stack = deep_ct(measured / CT_NAMES[0])
    with tempfile.TemporaryDirectory() as folder:
        tiff = Path(folder, "ct.tif")
        tifffile.imwrite(tiff, stack)
        compressed = tiff.with_suffix(".bin")
        for name, source in (("An array", stack), ("A TIFF", tiff)):
            compressed.write_bytes(bayesinr.compress(source, effort=effort))  # type: ignore[arg-type]
            time_slices(name, compressed, clock, repeats)
        decompress = (*PROGRAM, "decompress", compressed, "-o", tiff, "--force", "--quiet")
        whole = run(*decompress).seconds
        page = run(*decompress, "--page", WANTED_SLICE + 1).seconds
        print(f"As whole processes: {whole:.2f} s for the stack, and {page:.2f} s for --page")
    for name in CT_NAMES:
        as_it_is = cost_of_slabs(measured / name, effort)
        deepened = cost_of_slabs(deep_ct(measured / name), effort)
        print(f"Thin slabs cost {name} {as_it_is:.2%}, and {deepened:.2%} with 64 slices")


def write_large_stack(scan: np.ndarray, path: Path, stack_bytes: int) -> None:
    """Write a large TIFF that has a scan's slices again and again, each with fresh noise."""
    rng = np.random.default_rng(0)
    slice_shape = scan.shape[1:]
    count = stack_bytes // scan[0].nbytes
    noisy_slices = (
        scan[number % len(scan)] + rng.integers(0, 4, slice_shape, scan.dtype)
        for number in range(count)
    )
    with path.open("wb") as file:
        tifffile.imwrite(file, noisy_slices, shape=(count, *slice_shape), dtype=scan.dtype)
        file.flush()
        os.fsync(file.fileno())  # Otherwise the disk would still be busy while we are timed.


@app.command()
def stack(measured: Path, effort: str = "fast", megabytes: int = 2048, max_error: int = 0) -> None:
    """Print the time and the memory to compress and restore a large stack, and check it."""
    scan = tifffile.imread(measured / CT_NAMES[0])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stack.tif")
        compressed = path.with_suffix(".bin")
        options = "--effort", effort, "--max-error", max_error
        for stack_bytes in (scan.nbytes, megabytes * 2**20):  # The first compiles the kernels.
            write_large_stack(scan, path, stack_bytes)
            compressed.unlink(missing_ok=True)  # Replacing a file would search for its dependents.
            compressing = run(*PROGRAM, "compress", path, *options)
        restoring = run(*PROGRAM, "decompress", compressed)
        if max_error:
            run(*PROGRAM, "verify", compressed, "--against", path, "--allow", "bounded")
        else:
            assert filecmp.cmp(path, path.with_suffix(".decoded.tif"), shallow=False)
        print(f"{megabytes:,} MiB at {effort} take {compressed.stat().st_size / 2**20:,.0f} MiB")
    for name, ran in (("compress", compressing), ("decompress", restoring)):
        print(f"{name}: {ran.seconds:.1f} s, {ran.megabytes:.0f} MB of memory")


@app.command()
def sizes(files: list[Path], effort: str = "default") -> None:
    """Print the share by which each picture's lossless file is larger than it is as one tile."""
    options: dict[str, Any] = {"lossless": True, "effort": effort}
    for source in find_images(files):
        tiled_size = len(bayesinr.compress(source, **options))
        with patch.object(tiles, "tile_shape", lambda volume: shape_of(volume.values).size):
            whole_size = len(bayesinr.compress(source, **options))
        print(f"Tiles cost {source.name} {tiled_size / whole_size - 1:.2%}")


if __name__ == "__main__":
    app()
