"""Measure what a reference saves on 8-bit films: python scripts/references.py FILM.tif [...].

A *reference* is an earlier picture from which a frame is predicted. Each figure is the size with
one, as a share of the bytes that the same frames take when each is coded alone, at the same PSNR.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import typer

import bayesinr
from bayesinr.settings import Effort

QUALITY_GAP = 6  # The frames alone are also coded this much lower, to find their bytes at any PSNR.


def measure(frames: np.ndarray, **options: Any) -> tuple[float, float]:
    """Compress the frames as pages of one file, and return its PSNR and the log of its size."""
    data = bayesinr.compress(frames, layout="pages", **options)
    decoded = bayesinr.decompress_array(data, reference=options.get("reference"))
    mean_square = np.mean(np.square(frames - decoded.reshape(frames.shape).astype(float)))
    return 10 * np.log10(255**2 / mean_square), np.log(len(data))


def share_cell(
    frames: np.ndarray, quality: int, effort: Effort, reference: bytes | None = None
) -> str:
    """Return the table's cell for frames that are each predicted from the one before.

    The first is predicted from the compressed file `reference`, if there is one.
    """
    psnr, log_size = measure(frames, quality=quality, effort=effort, reference=reference)
    points_alone = [
        measure(frames, quality=quality_alone, effort=effort, key_interval=1)
        for quality_alone in (quality - QUALITY_GAP, quality)
    ]
    psnrs_alone, log_sizes_alone = zip(*points_alone, strict=True)
    line = np.polyfit(psnrs_alone, log_sizes_alone, deg=1)
    share = np.exp(log_size - np.polyval(line, psnr))
    return f"{share:.1%} at {psnr:.1f} dB"


def cells_of(frames: np.ndarray, quality: int, effort: Effort) -> list[str]:
    """Return the cells for the whole film, and for its second frame after two poor references."""
    cells = [share_cell(frames, quality, effort)]
    darker = frames[0] // 2
    upside_down = frames[0, ::-1]
    for picture in (darker, upside_down):
        reference = bayesinr.compress(picture, quality=quality, effort=effort)
        cells.append(share_cell(frames[1:2], quality, effort, reference))
    return cells


def main(films: list[Path], quality: list[int] = [45, 60], effort: Effort = Effort.FAST) -> None:  # noqa: B006
    """Print a row for each film at each quality."""
    warnings.simplefilter("ignore")
    print("| film | quality | all frames | after a darker frame | after an unrelated one |")
    print("|---|---|---|---|---|")
    for path in films:
        frames = tifffile.imread(path)
        for one_quality in quality:
            cells = cells_of(frames, one_quality, effort)
            print(f"| `{path.stem}` | {one_quality} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
