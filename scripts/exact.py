"""Compare exact files with JPEG XL's: python scripts/exact.py FOLDER [--max-error 4].

The *peer* for integers is libjxl at effort 7, on one thread, a plane or a colour frame at a time.
It gets the samples shifted so that none is negative, and under a bound divided by twice the bound
plus 1. The peer for floats is zstd at level 19, after a byte shuffle. Times are processor times,
and ours include the self-check.

With `--speed`, the table is of the fast effort, on arrays and one thread: its size against the
peer's, and its times against JPEG-LS's. `--avx2` compiles our kernels without AVX-512.
"""

import os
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

TIMED_RUNS = 5
AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+f16c",
}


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


class Speed(NamedTuple):
    """What one file of integers takes at the fast effort. The times are (ours, JPEG-LS's)."""

    name: str
    raw_bytes: int
    size_ratio: float
    encoding: tuple[float, float]
    decoding: tuple[float, float]


def least_seconds(ours: Callable[[], object], peer: Callable[[], object]) -> tuple[float, float]:
    """Return the least processor time of each of two calls, which are made in turn a few times."""
    seconds = np.zeros((TIMED_RUNS, 2))
    for run in seconds:
        for number, call in enumerate((ours, peer)):
            began = time.process_time()
            call()
            run[number] = time.process_time() - began
    return seconds[:, 0].min(), seconds[:, 1].min()


def measure_speed(path: Path, samples: np.ndarray, chunk: int) -> Speed:
    """Code a file's integers as one array, or as squares of the side `chunk`, and check them."""
    parts = list(squares_of(samples, chunk)) if chunk else [samples]
    axes = None
    if path.suffix == ".tif" and not chunk:
        with tifffile.TiffFile(path) as file:
            axes = file.series[0].axes
    unsigned = [part.astype(int) - min(0, int(samples.min())) for part in parts]
    planes = [
        plane for part in unsigned for plane in planes_of(part.astype(f"u{samples.itemsize}"))
    ]

    def encode() -> list[bytes]:
        """Return our files."""
        return [bayesinr.compress(part, axes=axes, lossless=True, effort="fast") for part in parts]

    def decode() -> list[np.ndarray]:
        """Return the samples of our files."""
        return [bayesinr.decompress_array(data) for data in our_files]

    our_files = encode()
    assert all(map(np.array_equal, decode(), parts))
    jpeg_ls_files = list(map(imagecodecs.jpegls_encode, planes))
    return Speed(
        name=path.stem,
        raw_bytes=sum(part.nbytes for part in parts),
        size_ratio=sum(map(len, our_files)) / sum(map(len, peer_files(parts, 0))),
        encoding=least_seconds(encode, lambda: list(map(imagecodecs.jpegls_encode, planes))),
        decoding=least_seconds(decode, lambda: list(map(imagecodecs.jpegls_decode, jpeg_ls_files))),
    )


def print_speed_row(name: str, speeds: list[Speed]) -> None:
    """Print a row for some files: the geometric mean of their sizes, and their summed times."""
    cells = [name, f"{geometric_mean(speed.size_ratio for speed in speeds) - 1:+.1%}"]
    megabytes = sum(speed.raw_bytes for speed in speeds) / 1e6
    for times in ([speed.encoding for speed in speeds], [speed.decoding for speed in speeds]):
        ours, peers = np.sum(times, axis=0)
        cells += [f"{ours / peers:.2f}", f"{megabytes / ours:.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def print_speeds(files: list[Path], chunk: int) -> None:
    """Print the table of the fast effort. JPEG-LS takes no floats, so those are left out."""
    print("| file | size against JPEG XL | encode, in JPEG-LS's time | MB/s | decode | MB/s |")
    print("|---|---|---|---|---|---|")
    speeds = []
    for path in find_images(files):
        samples = read_samples(path)
        if samples.dtype.kind != "f":
            speeds.append(measure_speed(path, samples, chunk))
            print_speed_row(f"`{path.stem}`", speeds[-1:])
    print_speed_row("all", speeds)
    # Their enlarged bands are far smaller here than in JPEG XL, which would flatter the mean.
    others = [speed for speed in speeds if not speed.name.startswith("sentinel")]
    if 0 < len(others) < len(speeds):
        print_speed_row("all but the Sentinel files", others)


def main(
    files: list[Path],
    *,
    max_error: int = 0,
    effort: str = "default",
    prior: Path | None = None,
    chunk: Annotated[int, typer.Option(help="Code squares of this side, each alone.")] = 0,
    speed: Annotated[bool, typer.Option(help="Time the fast effort against JPEG-LS.")] = False,
    avx2: Annotated[bool, typer.Option(help="Compile the kernels without AVX-512.")] = False,
) -> None:
    """Print a row for each file, and one for all those of integers. A bound leaves out floats."""
    if avx2:  # No kernel has been loaded yet.
        os.environ |= AVX2_ENVIRONMENT
    if speed:
        os.environ["OMP_NUM_THREADS"] = "1"
        print_speeds(files, chunk)
        return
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
