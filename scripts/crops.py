"""Crops of `--tune eye` beside AVIF's: python scripts/crops.py OUT.png PHOTO:LEFT,TOP ...

AVIF is tuned for looks, and takes its first quality that reaches the rate. Ours is no larger. It
prints each file's bytes, and the RMS error of its crop's chroma.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageDraw

import bayesinr
from bayesinr.evaluation.others import EYE_ANCHOR, others
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.io.reading import read_picture

GAP, CAPTION = 3, 22


def versions(path: Path, rates: list[float], prior: str) -> dict[str, tuple[int, np.ndarray]]:
    picture, avif = read_picture(path), next(x for x in others() if x.name == EYE_ANCHOR)
    made = {"original": (0, picture.pixels)}
    for rate in rates:
        files = (avif.write(picture, quality) for quality in range(101))
        theirs = next(x for x in files if 8 * len(x) >= rate * picture.area)
        ours = bayesinr.compress(
            Image.fromarray(picture.pixels), bytes=len(theirs), tune="eye", prior=prior
        )
        made[f"AVIF, {rate} bpp"] = len(theirs), avif.read(theirs, picture)
        made[f"bayesinr, {rate} bpp"] = len(ours), bayesinr.decompress_array(ours, prior=prior)
    return made


def main(
    output: Path,
    crops: list[str],
    bpp: Annotated[list[float] | None, typer.Option(help="0.25 and 0.6 by default.")] = None,
    side: int = 128,
    zoom: int = 2,
    prior: str = "photo",
) -> None:
    rates, pitch = bpp or [0.25, 0.6], side * zoom + GAP
    size = (1 + 2 * len(rates)) * pitch - GAP, CAPTION + len(crops) * pitch - GAP
    sheet = Image.new("RGB", size, "white")
    for row, crop in enumerate(crops):
        name, _, corner = crop.rpartition(":")
        left, top = map(int, corner.split(","))
        made, box = versions(Path(name), rates, prior), np.s_[top : top + side, left : left + side]
        original = planes_of(Picture(pixels=made["original"][1][box]))
        for column, (caption, (length, pixels)) in enumerate(made.items()):
            own = Image.fromarray(pixels[box].repeat(zoom, 0).repeat(zoom, 1))
            sheet.paste(own, (column * pitch, CAPTION + row * pitch))
            if not row:
                ImageDraw.Draw(sheet).text((column * pitch + 2, 2), caption, "black", font_size=16)
            if length:
                error = (planes_of(Picture(pixels=pixels[box])) - original)[..., 1:]
                print(f"{Path(name).stem}, {caption}: {length} bytes, {error.std():.1f} levels")
    sheet.save(output, optimize=True)


if __name__ == "__main__":
    typer.run(main)
