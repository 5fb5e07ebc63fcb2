"""What each part of the `photo` codec gives: python scripts/ablation.py FOLDER.

Each row is the change in size at equal PSNR against the `fast` effort, from real files, decoded.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import typer

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.bitstream.container import unpack
from bayesinr.codecs.photo.encode import RECIPES, Recipe
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.pipeline.decode import decode
from bayesinr.pipeline.encode import encode
from bayesinr.pipeline.request import Request
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target


def measure(pictures: list[Picture], prior: Prior, recipe: Recipe, quality: float) -> np.ndarray:
    """The mean bytes, the mean PSNR, and the mean bytes of the posterior."""
    rows = []
    for picture in pictures:
        with patch.dict(RECIPES, {Effort.MAX: recipe}):
            data = encode(
                picture,
                Request.for_measuring(prior, Target(quality=quality), Effort.MAX),
                Machine(),
            ).data
        posterior = PhotoPayload.unpack(unpack(data, picture.area).payload).blocks
        rows.append((len(data), picture.psnr(decode(data, prior).pixels), len(posterior)))
    return np.mean(rows, 0)


def without(prior: Prior, *names: str) -> Prior:
    """With the tensors whose names start so set to zero."""
    tensors = {key: x * (not key.startswith(names)) for key, x in prior.tensors.items()}
    return replace(prior, tensors=tensors)


def main(
    folder: Path,
    every: Annotated[int, typer.Option(help="Use only every so many images.")] = 1,
    quality: float = 45,
    name: Annotated[str, typer.Option("--prior")] = "photo",
) -> None:
    pictures = [read_picture(path) for path in find_images([folder])[::every]]
    prior, (fast, default, most) = bayesinr.load_prior(name), (RECIPES[effort] for effort in Effort)
    base, higher = (measure(pictures, prior, fast, quality + step) for step in (0, 3))
    slope = np.log(higher[0] / base[0]) / (higher[1] - base[1])
    no_siren = ("siren.2", "siren.3")
    cases = {
        "no trellis (one state)": (prior, replace(fast, states=1)),
        "no SIREN": (without(prior, *no_siren), fast),
        "no SIREN and no synthesis": (without(prior, *no_siren, "synthesis.head"), fast),
        "32 states": (prior, replace(fast, states=32)),
        "with the posterior": (prior, replace(default, refinements=(0, 0))),
        "and refinement (`default`)": (prior, default),
        "more states, and more of both (`max`)": (prior, most),
    }
    print(f"`fast`: {base[0]:.0f} bytes, {base[1]:.2f} dB, on {len(pictures)} images")
    for label, (used, recipe) in cases.items():
        size, psnr, posterior = measure(pictures, used, recipe, quality)
        change = size / base[0] * np.exp(slope * (base[1] - psnr)) - 1
        print(f"| {label} | {change:+.1%} | {posterior / size:.2%} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
