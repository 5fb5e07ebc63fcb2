"""Draw crops of `--tune eye` beside AVIF's: python scripts/crops.py OUT.png PHOTO:LEFT,TOP ...

AVIF is tuned for looks, and takes its first quality that reaches the rate. Our file is no larger.
The script prints each file's bytes, and the RMS error of its crop's chroma.
"""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from PIL import Image, ImageDraw

import bayesinr
from bayesinr.evaluation.standard_codecs import eye_anchor
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.io.reading import read_picture

GAP = 3  # The pixels between two crops.
CAPTION_HEIGHT = 22


class Version(NamedTuple):
    """A photo as one codec gives it back, or the original."""

    caption: str
    size: int | None  # The bytes of its file. The original has none.
    pixels: np.ndarray


def versions_of(path: Path, rates: list[float], prior: str) -> list[Version]:
    """Return the original, and then AVIF's version and ours at each rate in bits per pixel."""
    picture = read_picture(path)
    avif = eye_anchor()
    versions = [Version("original", None, picture.pixels)]
    for rate in rates:
        avif_files = (avif.write(picture, quality) for quality in range(101))
        avif_file = next(file for file in avif_files if 8 * len(file) >= rate * picture.area)
        avif_pixels = avif.read(avif_file, picture)
        versions.append(Version(f"AVIF, {rate} bpp", len(avif_file), avif_pixels))
        image = Image.fromarray(picture.pixels)
        our_file = bayesinr.compress(image, bytes=len(avif_file), tune="eye", prior=prior)
        our_pixels = bayesinr.decompress_array(our_file, prior=prior)
        versions.append(Version(f"bayesinr, {rate} bpp", len(our_file), our_pixels))
    return versions


def chroma_error(original: np.ndarray, decoded: np.ndarray) -> float:
    """Return the standard deviation of the error in the two chroma planes, in 8-bit levels."""
    error = planes_of(Picture(pixels=decoded)) - planes_of(Picture(pixels=original))
    return error[..., 1:].std()


def main(
    output: Path,
    crops: list[str],
    bpp: Annotated[list[float] | None, typer.Option(help="0.25 and 0.6 by default.")] = None,
    side: int = 128,
    zoom: int = 2,
    prior: str = "photo",
) -> None:
    """Write a sheet with a row for each crop, and a column for each version of it."""
    rates = bpp or [0.25, 0.6]
    pitch = side * zoom + GAP
    width = (1 + 2 * len(rates)) * pitch - GAP
    height = CAPTION_HEIGHT + len(crops) * pitch - GAP
    sheet = Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(sheet)
    for row, crop in enumerate(crops):
        name, _, corner = crop.rpartition(":")
        left, top = map(int, corner.split(","))
        window = np.s_[top : top + side, left : left + side]
        versions = versions_of(Path(name), rates, prior)
        for column, (caption, size, pixels) in enumerate(versions):
            enlarged = pixels[window].repeat(zoom, axis=0).repeat(zoom, axis=1)
            sheet.paste(Image.fromarray(enlarged), (column * pitch, CAPTION_HEIGHT + row * pitch))
            if row == 0:
                pen.text((column * pitch + 2, 2), caption, "black", font_size=16)
            if size:
                error = chroma_error(versions[0].pixels[window], pixels[window])
                print(f"{Path(name).stem}, {caption}: {size} bytes, {error:.1f} levels")
    sheet.save(output, optimize=True)


if __name__ == "__main__":
    typer.run(main)
