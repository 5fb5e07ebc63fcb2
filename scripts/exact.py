"""Lossless and bounded files against JPEG XL's: python scripts/exact.py FOLDER [--max-error 4].

JPEG XL is libjxl at effort 7, on one thread, a plane or a colour frame at a time. It gets integers
less their least, and under a bound those divided by twice the bound plus 1. Floats are compared
with zstd at level 19, after a byte shuffle. Times are processor times, with our self-check.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import imagecodecs
import numpy as np
import tifffile
import typer
from PIL import Image

import bayesinr
from bayesinr.archive.scan import find_images


def timed(work: Callable[[], list[bytes]]) -> tuple[list[bytes], float]:
    began = time.process_time()
    return work(), time.process_time() - began


def planes_of(samples: np.ndarray) -> np.ndarray:
    return samples.reshape(-1, *samples.shape[-3 if samples.shape[-1] == 3 else -2 :])


def chunks_of(samples: np.ndarray, side: int) -> Iterator[np.ndarray]:
    """Whole ones, of one plane each."""
    for plane in planes_of(samples):
        for top in range(0, len(plane) - side + 1, side):
            for left in range(0, plane.shape[1] - side + 1, side):
                yield plane[top : top + side, left : left + side]


def by_peer(parts: list[np.ndarray], bound: int) -> list[bytes]:
    if parts[0].dtype.kind == "f":
        shuffled = (x.reshape(-1, 1).view(np.uint8).T.tobytes() for x in parts)
        return [imagecodecs.zstd_encode(x, level=19) for x in shuffled]
    least = min(min(int(x.min()) for x in parts), 0)
    steps = (
        ((x.astype(int) - least + bound) // (2 * bound + 1)).astype(f"u{x.itemsize}") for x in parts
    )
    encode = partial(imagecodecs.jpegxl_encode, lossless=True, effort=7, numthreads=1)
    return [encode(plane) for x in steps for plane in planes_of(x)]


def main(
    files: list[Path],
    max_error: int = 0,
    effort: str = "default",
    prior: Path | None = None,
    chunk: Annotated[int, typer.Option(help="Code squares of this side, each alone.")] = 0,
) -> None:
    compress = partial(bayesinr.compress, max_error=max_error, effort=effort, prior=prior)
    for dtype in ("u2", "f4"):  # Loads the kernels.
        compress(np.random.default_rng(0).normal(99, 9, (64, 64)).astype(dtype), prior=None)
    ratios, seconds = [], np.zeros(2)
    print("| file | bytes | against the peer | times its processor time |\n|---|---|---|---|")
    for path in find_images(files):
        is_tiff = path.suffix == ".tif"
        samples = tifffile.imread(path) if is_tiff else np.asarray(Image.open(path).convert("RGB"))
        if max_error and samples.dtype.kind == "f":
            continue
        parts = [*chunks_of(samples, chunk)] if chunk else [samples]
        # The peer stores no tags, so a photo's colour profile is left out here too.
        ours, our_time = timed(
            partial(list, map(compress, [path] if is_tiff and not chunk else parts))
        )
        theirs, their_time = timed(partial(by_peer, parts, max_error))
        for data, part in zip(ours, parts, strict=True):
            back = bayesinr.decompress_array(data, prior=prior)
            assert np.abs(back.astype(float) - part).max() <= max_error
        ratio = (size := sum(map(len, ours))) / sum(map(len, theirs))
        peer = " (zstd)" * (samples.dtype.kind == "f")
        print(
            f"| `{path.stem}` | {size:,} | {ratio - 1:+.1%}{peer} | {our_time / their_time:.2f} |"
        )
        if not peer:
            ratios.append(ratio)
            seconds += our_time, their_time
    mean, worst = geometric_mean(ratios) - 1, max(ratios) - 1
    times = seconds[0] / seconds[1]
    print(f"| integers: the mean, and the worst | | {mean:+.1%}, {worst:+.1%} | {times:.2f} |")


if __name__ == "__main__":
    typer.run(main)
