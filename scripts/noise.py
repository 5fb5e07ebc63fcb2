"""Measure `--max-noise` against the same rounding in other formats: python scripts/noise.py FOLDER.

Each figure is a compression ratio: the samples' bytes over the file's. The peers get exactly the
samples that our file decodes to, in two forms. One is the *values* themselves. The other is their
*ranks* in each channel's table of values, which has no gaps and is a peer's best form. The table's
bytes count against the peer, as they do against us.

JPEG XL is libjxl at effort 7, a plane at a time. Blosc uses zstd at level 9, with the better of a
byte shuffle and a bit shuffle.
"""

import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import imagecodecs
import numpy as np
import tifffile
import typer

import bayesinr

MICROSCOPY = ["embryo-film", "golgi", "golgi-sums", "hela", "nuclei", "worms"]
COLUMNS = [
    "file",
    "K",
    "lossless",
    "bayesinr",
    "JPEG XL, values",
    "JPEG XL, ranks",
    "Blosc, values",
    "Blosc, ranks",
    "our size against the better JPEG XL",
]

Peer = Callable[[np.ndarray], int]


def jpeg_xl_bytes(samples: np.ndarray) -> int:
    """Return the size of an array's planes in lossless JPEG XL."""
    planes = samples.reshape(-1, *samples.shape[-2:])
    return sum(
        len(imagecodecs.jpegxl_encode(plane, lossless=True, effort=7, numthreads=1))
        for plane in planes
    )


def blosc_bytes(samples: np.ndarray) -> int:
    """Return the size of an array in Blosc with zstd."""
    return min(
        len(imagecodecs.blosc_encode(samples, level=9, compressor="zstd", shuffle=shuffle))
        for shuffle in ("shuffle", "bitshuffle")
    )


def bytes_as_ranks(channels: list[np.ndarray], peer: Peer) -> int:
    """Return the size of each channel's ranks in the peer's format, with its deflated table."""
    size = 0
    for channel in channels:
        table, ranks = np.unique(channel, return_inverse=True)
        size += peer(ranks.reshape(channel.shape).astype(np.min_scalar_type(len(table) - 1)))
        size += len(zlib.compress(np.diff(table, prepend=table.dtype.type(0)).tobytes(), 9))
    return size


def print_row(cells: list[str]) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |")


def main(folder: Path, effort: str = "default") -> None:
    """Print a row for each microscope image of the folder and each bound, and the means."""
    warnings.simplefilter("ignore", RuntimeWarning)  # The table shows what stayed lossless.
    print_row(COLUMNS)
    print("|---" * len(COLUMNS) + "|")
    # For each bound and each file that it changed: our size over lossless, and over JPEG XL's.
    shares: dict[float, list[tuple[float, float]]] = {0.5: [], 1: []}
    for name in MICROSCOPY:
        path = folder / f"{name}.tif"
        with tifffile.TiffFile(path) as file:
            samples = file.asarray()
            axes = file.series[0].axes
        lossless = len(bayesinr.compress(samples, axes=axes, lossless=True, effort=effort))
        for deviations, bound_shares in shares.items():
            data = bayesinr.compress(samples, axes=axes, max_noise=deviations, effort=effort)
            rounded = bayesinr.decompress_array(data)
            channels = list(np.moveaxis(rounded, axes.index("C"), 0)) if "C" in axes else [rounded]
            jpeg_xl = jpeg_xl_bytes(rounded), bytes_as_ranks(channels, jpeg_xl_bytes)
            blosc = blosc_bytes(rounded), bytes_as_ranks(channels, blosc_bytes)
            sizes = lossless, len(data), *jpeg_xl, *blosc
            ratios = [f"{samples.nbytes / size:.2f}" for size in sizes]
            has_moved = not np.array_equal(rounded, samples)
            label = f"`{name}`" if has_moved else f"`{name}`, which stays lossless"
            print_row([label, f"{deviations:g}", *ratios, f"{len(data) / min(jpeg_xl) - 1:+.1%}"])
            if has_moved:
                bound_shares.append((len(data) / lossless, len(data) / min(jpeg_xl)))

    for deviations, bound_shares in shares.items():
        of_lossless, of_jpeg_xl = map(geometric_mean, zip(*bound_shares, strict=True))
        print(
            f"\nAt {deviations:g}, the {len(bound_shares)} files that are rounded take "
            f"{of_lossless:.0%} of their lossless size, and {of_jpeg_xl - 1:+.1%} against JPEG XL."
        )


if __name__ == "__main__":
    typer.run(main)
