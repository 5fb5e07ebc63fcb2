"""`--tune eye` against AVIF tuned for looks: python scripts/looks.py FOLDER.

It gives BD-rates by SSIMULACRA2 and by Butteraugli, which nothing here was fitted to. That needs
`butteraugli_main`, from libjxl's developer tools.
"""

import math
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.evaluation.metrics import EYE_SPAN, Curve, bd_rate, ssimulacra2_of
from bayesinr.evaluation.others import EYE_ANCHOR, Codec, others
from bayesinr.evaluation.ours import ours
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Tune

AVIF_QUALITIES = (24, 40, 56, 72, 88)
QUALITIES = (44, 59, 76)


def butteraugli(original: np.ndarray, decoded: np.ndarray) -> float:
    """Minus the logarithm of its 3-norm, so that more is better."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("a.ppm", "b.ppm")]
        for path, pixels in zip(paths, (original, decoded), strict=True):
            Image.fromarray(pixels).save(path)
        ran = subprocess.run(["butteraugli_main", *paths], capture_output=True, check=True)
    return -math.log(float(ran.stdout.split()[-1]))


def curves(picture: Picture, codec: Codec, settings: tuple[float, ...]) -> list[Curve]:
    """By SSIMULACRA2, by Butteraugli and by PSNR."""
    rows = []
    for setting in settings:
        back = codec.read(data := codec.write(picture, setting), picture)
        scores = (
            ssimulacra2_of(picture, back),
            butteraugli(picture.pixels, back),
            picture.psnr(back),
        )
        rows.append([(len(data), score) for score in scores])
    return [*zip(*rows, strict=True)]


def rates(own: list[Curve], anchor: list[Curve]) -> list[float]:
    """Each measure over the range in which the anchor's SSIMULACRA2 is from 50 to 80."""
    scores = [[score for _, score in curve] for curve in anchor]
    spans = [tuple(np.interp(EYE_SPAN, scores[0], x)) for x in scores]
    found = map(bd_rate, own, anchor, spans)
    return [math.nan if x is None else x for x in found]


def main(
    folder: Path,
    effort: Effort = Effort.DEFAULT,
    tune: Tune = Tune.EYE,
    every: Annotated[int, typer.Option(help="Use only every so many images.")] = 1,
) -> None:
    codec = ours(bayesinr.load_prior(), effort, tune, QUALITIES, Machine())
    anchor, rows = next(x for x in others() if x.name == EYE_ANCHOR), []
    print("| image | SSIMULACRA2 | Butteraugli | PSNR |")
    for path in find_images([folder])[::every]:
        picture = read_picture(path)
        rows.append(
            rates(curves(picture, codec, QUALITIES), curves(picture, anchor, AVIF_QUALITIES))
        )
        print(f"| {path.stem} |", *(f"{x:+.1f}% |" for x in rows[-1]), flush=True)
    print("| mean |", *(f"{x:+.1f}% |" for x in np.mean(rows, 0)))


if __name__ == "__main__":
    typer.run(main)
