"""What a reference saves on 8-bit films: python scripts/references.py FILM.tif [FILM.tif ...].

Each figure is a share of the bytes that the same frames take alone, at the same PSNR.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import typer

import bayesinr
from bayesinr.settings import Effort

LOWER = 6  # The second quality of the frames alone, to find their bytes at another PSNR.


def measured(frames: np.ndarray, **options: Any) -> tuple[float, float]:
    """The PSNR, and the logarithm of the size."""
    data = bayesinr.compress(frames, layout="pages", **options)
    back = bayesinr.decompress_array(data, reference=options.get("reference"))
    error = np.mean(np.square(frames - back.reshape(frames.shape).astype(float)))
    return 10 * np.log10(255**2 / error), np.log(len(data))


def share(frames: np.ndarray, quality: int, effort: Effort, reference: bytes | None = None) -> str:
    psnr, size = measured(frames, quality=quality, effort=effort, reference=reference)
    alone = (
        measured(frames, quality=x, effort=effort, key_interval=1)
        for x in (quality - LOWER, quality)
    )
    line = np.polyfit(*np.array([*alone]).T, 1)
    return f"{np.exp(size - np.polyval(line, psnr)):.1%} at {psnr:.1f} dB"


def main(films: list[Path], quality: list[int] = [45, 60], effort: Effort = Effort.FAST) -> None:  # noqa: B006
    warnings.simplefilter("ignore")
    print("| film | quality | all frames | after a darker frame | after an unrelated one |")
    print("|---" * 5 + "|")
    for path in films:
        frames = tifffile.imread(path)
        for own in quality:
            others = frames[0] // 2, frames[0, ::-1]
            files = (bayesinr.compress(x, quality=own, effort=effort) for x in others)
            cells = [
                share(frames, own, effort),
                *(share(frames[1:2], own, effort, x) for x in files),
            ]
            print(f"| `{path.stem}` | {own} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
