"""Compare `--tune eye` with AVIF tuned for looks: python scripts/looks.py FOLDER.

It prints BD-rates, which are mean changes in size at equal quality, by three measures: SSIMULACRA2,
Butteraugli and PSNR. Nothing here was fitted to Butteraugli. That measure needs the program
`butteraugli_main`, from libjxl's developer tools.
"""

import math
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from PIL import Image

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.evaluation.bd_rates import EYE_SPAN, bd_rate
from bayesinr.evaluation.compared_codec import ComparedCodec
from bayesinr.evaluation.metrics import ssimulacra2_of
from bayesinr.evaluation.prior_codec import prior_codec
from bayesinr.evaluation.standard_codecs import eye_anchor
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Tune

AVIF_QUALITIES = (24, 40, 56, 72, 88)
OUR_QUALITIES = (44, 59, 76)


class Curves(NamedTuple):
    """One codec's points of (bytes, score) on one picture, by each measure."""

    ssimulacra2: list[tuple[float, float]]
    butteraugli: list[tuple[float, float]]
    psnr: list[tuple[float, float]]


def butteraugli_score(original: np.ndarray, decoded: np.ndarray) -> float:
    """Return minus the logarithm of Butteraugli's 3-norm, so that more is better."""
    with tempfile.TemporaryDirectory() as folder:
        original_path = Path(folder, "a.ppm")
        decoded_path = Path(folder, "b.ppm")
        Image.fromarray(original).save(original_path)
        Image.fromarray(decoded).save(decoded_path)
        command = ["butteraugli_main", original_path, decoded_path]
        output = subprocess.run(command, capture_output=True, check=True).stdout
    return -math.log(float(output.split()[-1]))


def measure(picture: Picture, codec: ComparedCodec, qualities: Iterable[float]) -> Curves:
    """Return the codec's curves on the picture, with a point for each quality."""
    curves = Curves([], [], [])
    for quality in qualities:
        data = codec.write(picture, quality)
        decoded = codec.read(data, picture)
        curves.ssimulacra2.append((len(data), ssimulacra2_of(picture, decoded)))
        curves.butteraugli.append((len(data), butteraugli_score(picture.pixels, decoded)))
        curves.psnr.append((len(data), picture.psnr(decoded)))
    return curves


def bd_rates(ours: Curves, avif: Curves) -> list[float]:
    """Return the BD-rate by each measure, over the AVIF files whose SSIMULACRA2 is from 50 to 80.

    A measure whose curves have no score in common there gets NaN.
    """
    avif_ssimulacra2 = [score for _, score in avif.ssimulacra2]
    rates = []
    for our_curve, avif_curve in zip(ours, avif, strict=True):
        avif_scores = [score for _, score in avif_curve]
        span = tuple(np.interp(EYE_SPAN, avif_ssimulacra2, avif_scores))
        rate = bd_rate(our_curve, avif_curve, span)
        rates.append(math.nan if rate is None else rate)
    return rates


def print_row(name: str, rates: Iterable[float]) -> None:
    """Print one row of the table."""
    print(f"| {name} |", *(f"{rate:+.1f}% |" for rate in rates), flush=True)


def main(
    folder: Path,
    effort: Effort = Effort.DEFAULT,
    tune: Tune = Tune.EYE,
    every: Annotated[int, typer.Option(help="Use only every so many images.")] = 1,
) -> None:
    """Print each image's BD-rates against AVIF, and their means."""
    our_codec = prior_codec(bayesinr.load_prior(), effort, tune, OUR_QUALITIES, Machine())
    avif = eye_anchor()
    rows = []
    print("| image | SSIMULACRA2 | Butteraugli | PSNR |")
    for path in find_images([folder])[::every]:
        picture = read_picture(path)
        our_curves = measure(picture, our_codec, OUR_QUALITIES)
        avif_curves = measure(picture, avif, AVIF_QUALITIES)
        rows.append(bd_rates(our_curves, avif_curves))
        print_row(path.stem, rows[-1])
    print_row("mean", np.mean(rows, axis=0))


if __name__ == "__main__":
    typer.run(main)
