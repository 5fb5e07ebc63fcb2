"""Measure what each part of the `photo` codec gives: python scripts/ablation.py FOLDER.

Each row is one case: a part that is switched off, or one that a greater effort switches on. It has
the change in size from the `fast` effort at equal PSNR, and the share of the file that codes the
SIREN's posterior. All figures are from real files, which are decoded.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple
from unittest.mock import patch

import numpy as np
import typer

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.bitstream.reader import unpack
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.recipes import RECIPES, Recipe
from bayesinr.decode.picture import decode
from bayesinr.encode.pipeline import encode
from bayesinr.encode.request import Request
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target

QUALITY_GAP = 3  # `fast` is also measured this much higher, to find what a dB costs in bytes.
SIREN_OUTPUT = ("siren.2", "siren.3")  # With these tensors at zero, the SIREN adds nothing.


class Means(NamedTuple):
    """The means over the pictures' files."""

    size: float  # In bytes.
    psnr: float
    posterior_size: float  # The bytes that code the SIREN's posterior.


def measure(pictures: list[Picture], prior: Prior, recipe: Recipe, quality: float) -> Means:
    """Compress the pictures by a recipe, which is an effort's settings, and return the means."""
    request = Request.for_measuring(prior, Target(quality=quality), Effort.MAX)
    rows = []
    for picture in pictures:
        with patch.dict(RECIPES, {Effort.MAX: recipe}):
            data = encode(picture, request, Machine()).data
        psnr = picture.psnr(decode(data, prior).pixels)
        payload = PhotoPayload.unpack(unpack(data, picture.area).payload)
        rows.append((len(data), psnr, len(payload.blocks)))
    return Means(*np.mean(rows, axis=0))


def without(prior: Prior, *prefixes: str) -> Prior:
    """Return the prior with zeros in each tensor whose name starts with one of the prefixes."""
    tensors = {
        name: np.zeros_like(tensor) if name.startswith(prefixes) else tensor
        for name, tensor in prior.tensors.items()
    }
    return replace(prior, tensors=tensors)


def cases_of(prior: Prior) -> dict[str, tuple[Prior, Recipe]]:
    """Return the prior and the recipe of each case, by its label."""
    fast = RECIPES[Effort.FAST]
    default = RECIPES[Effort.DEFAULT]
    return {
        "no trellis (one state)": (prior, replace(fast, states=1)),
        "no SIREN": (without(prior, *SIREN_OUTPUT), fast),
        "no SIREN and no synthesis": (without(prior, *SIREN_OUTPUT, "synthesis.head"), fast),
        "32 states": (prior, replace(fast, states=32)),
        "with the posterior": (prior, replace(default, refinements=(0, 0))),
        "and refinement (`default`)": (prior, default),
        "more states, and more of both (`max`)": (prior, RECIPES[Effort.MAX]),
    }


def main(
    folder: Path,
    every: Annotated[int, typer.Option(help="Use only every so many images.")] = 1,
    quality: float = 45,
    name: Annotated[str, typer.Option("--prior")] = "photo",
) -> None:
    """Print the figures of the `fast` effort, and then a row for each case."""
    pictures = [read_picture(path) for path in find_images([folder])[::every]]
    prior = bayesinr.load_prior(name)
    base = measure(pictures, prior, RECIPES[Effort.FAST], quality)
    higher = measure(pictures, prior, RECIPES[Effort.FAST], quality + QUALITY_GAP)
    log_bytes_per_db = np.log(higher.size / base.size) / (higher.psnr - base.psnr)
    print(f"`fast`: {base.size:.0f} bytes, {base.psnr:.2f} dB, on {len(pictures)} images")
    for label, (case_prior, recipe) in cases_of(prior).items():
        case = measure(pictures, case_prior, recipe, quality)
        size_at_base_psnr = case.size * np.exp(log_bytes_per_db * (base.psnr - case.psnr))
        change = size_at_base_psnr / base.size - 1
        print(f"| {label} | {change:+.1%} | {case.posterior_size / case.size:.2%} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
