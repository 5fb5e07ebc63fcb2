"""Compare exact files with JPEG XL's: python scripts/exact.py FOLDER [--max-error 4].

The *peer* for integers is libjxl at effort 7, on one thread, a plane or a colour frame at a time.
It gets the samples shifted so that none is negative, and under a bound divided by twice the bound
plus 1. The peer for floats is zstd at level 19, after a byte shuffle. Times are processor times,
and ours include the self-check.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, NamedTuple

import imagecodecs
import numpy as np
import tifffile
import typer
from PIL import Image

import bayesinr
from bayesinr.archive.scan import find_images


class Result(NamedTuple):
    """The bytes and the processor time that we and the peer took for one file."""

    our_bytes: int
    peer_bytes: int
    our_seconds: float
    peer_seconds: float


def read_samples(path: Path) -> np.ndarray:
    """Return a TIFF's samples as they are stored, or any other image's as 8-bit RGB."""
    if path.suffix == ".tif":
        return tifffile.imread(path)
    return np.asarray(Image.open(path).convert("RGB"))


def planes_of(samples: np.ndarray) -> np.ndarray:
    """Return the samples with the shape (planes, height, width), and a fourth axis for RGB."""
    plane_axes = 3 if samples.shape[-1] == 3 else 2
    return samples.reshape(-1, *samples.shape[-plane_axes:])


def squares_of(samples: np.ndarray, side: int) -> Iterator[np.ndarray]:
    """Yield the whole squares of this side that each plane can be cut into."""
    for plane in planes_of(samples):
        height, width = plane.shape[:2]
        for top in range(0, height - side + 1, side):
            for left in range(0, width - side + 1, side):
                yield plane[top : top + side, left : left + side]


def peer_files(parts: list[np.ndarray], bound: int) -> list[bytes]:
    """Return the files that the peer makes of some arrays, with each sample within the bound."""
    if parts[0].dtype.kind == "f":
        shuffled = (part.reshape(-1, 1).view(np.uint8).T.tobytes() for part in parts)
        return [imagecodecs.zstd_encode(data, level=19) for data in shuffled]
    least = min(0, *(int(part.min()) for part in parts))
    files = []
    for part in parts:
        steps = (part.astype(int) - least + bound) // (2 * bound + 1)
        for plane in planes_of(steps.astype(f"u{part.itemsize}")):
            files.append(imagecodecs.jpegxl_encode(plane, lossless=True, effort=7, numthreads=1))
    return files


def compare(
    sources: list[Path] | list[np.ndarray],
    parts: list[np.ndarray],
    compress: Callable[..., bytes],
    prior: Path | None,
    bound: int,
) -> Result:
    """Compress the sources, check our files against their samples `parts`, and run the peer."""
    began = time.process_time()
    our_files = [compress(source) for source in sources]
    our_seconds = time.process_time() - began
    began = time.process_time()
    peer_bytes = sum(map(len, peer_files(parts, bound)))
    peer_seconds = time.process_time() - began
    for data, part in zip(our_files, parts, strict=True):
        decoded = bayesinr.decompress_array(data, prior=prior)
        assert np.abs(decoded.astype(float) - part).max() <= bound
    return Result(sum(map(len, our_files)), peer_bytes, our_seconds, peer_seconds)


def print_row(name: str, result: Result, is_float: bool) -> None:
    """Print one file's row of the table."""
    change = result.our_bytes / result.peer_bytes - 1
    peer = " (zstd)" if is_float else ""
    time_ratio = result.our_seconds / result.peer_seconds
    print(f"| `{name}` | {result.our_bytes:,} | {change:+.1%}{peer} | {time_ratio:.2f} |")


def print_summary(results: list[Result]) -> None:
    """Print the last row: the mean and the worst change in size, and the ratio of all the times."""
    ratios = [result.our_bytes / result.peer_bytes for result in results]
    changes = f"{geometric_mean(ratios) - 1:+.1%}, {max(ratios) - 1:+.1%}"
    our_seconds = sum(result.our_seconds for result in results)
    peer_seconds = sum(result.peer_seconds for result in results)
    print(f"| integers: the mean, and the worst | | {changes} | {our_seconds / peer_seconds:.2f} |")


def main(
    files: list[Path],
    max_error: int = 0,
    effort: str = "default",
    prior: Path | None = None,
    chunk: Annotated[int, typer.Option(help="Code squares of this side, each alone.")] = 0,
) -> None:
    """Print a row for each file, and one for all those of integers. A bound leaves out floats."""
    compress = partial(bayesinr.compress, max_error=max_error, effort=effort, prior=prior)
    for dtype in ("u2", "f4"):  # This loads the kernels, so that no file's time includes that.
        compress(np.random.default_rng(0).normal(99, 9, (64, 64)).astype(dtype), prior=None)
    integer_results = []
    print("| file | bytes | against the peer | times its processor time |")
    print("|---|---|---|---|")
    for path in find_images(files):
        samples = read_samples(path)
        is_float = samples.dtype.kind == "f"
        if max_error and is_float:
            continue
        parts = list(squares_of(samples, chunk)) if chunk else [samples]
        # A whole TIFF is compressed as a file. The peer stores no tags, so a photo is compressed
        # as an array, which leaves its colour profile out.
        sources = [path] if path.suffix == ".tif" and not chunk else parts
        result = compare(sources, parts, compress, prior, max_error)
        print_row(path.stem, result, is_float)
        if not is_float:
            integer_results.append(result)
    print_summary(integer_results)


if __name__ == "__main__":
    typer.run(main)
