"""Measure what each part of the `bayes` codec is worth: python scripts/ablation_bayes.py FOLDER.

The codec has a linear field in tiles, and a SIREN that corrects it. Each case takes some part away,
and prints a row of a Markdown table: the change in size at equal PSNR, against the default effort.
Every figure comes from real files, decoded.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple
from unittest.mock import patch

import numpy as np
import typer

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.bitstream.reader import unpack
from bayesinr.codecs.bayes import messages
from bayesinr.codecs.bayes.payload import describe
from bayesinr.codecs.bayes.search import posterior
from bayesinr.codecs.bayes.search.recipes import RECIPES, Recipe
from bayesinr.decode.picture import decode
from bayesinr.encode.pipeline import encode
from bayesinr.encode.request import Request
from bayesinr.entropy.blocks import BLOCK_BITS, CANDIDATES, INDEX_TYPE, Blocks, most_blocks
from bayesinr.entropy.message import Message, Tails
from bayesinr.entropy.viterbi import Search
from bayesinr.image.picture import Picture
from bayesinr.io.reading import read_picture
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target

# Weights that expect more KL than this, in sixteenths of a bit, are too few to a block to suit one.
LARGEST_MEAN_SHARE_IN_BLOCKS = 40
QUALITY_STEP = 4  # The slope of size against PSNR is measured over this many points of quality.


class Case(NamedTuple):
    """One way to compress the pictures."""

    prior: Prior
    recipe: Recipe
    uses_blocks: bool = False  # Whether the field is coded in blocks, in place of the trellis.


class Result(NamedTuple):
    """The means over the pictures of what a case gives."""

    size: float  # In bytes.
    psnr: float
    part_sizes: np.ndarray  # The bytes of the field, of the SIREN and of the side information.


class BlockMessage(Blocks):
    """A stand-in for a trellis's `Message`, in which each 16 bits pick one of 2**16 samples."""

    def __init__(self, shares: np.ndarray, bits: int) -> None:
        """Cut weights that expect these shares of the KL into as many blocks as `bits` can hold."""
        super().__init__(shares, np.array([bits // BLOCK_BITS]))
        self.bits = bits

    def whitened(self, stream: np.ndarray) -> np.ndarray:
        """Return the weights that an array of bits names, in units of their prior's deviation."""
        index_bytes = np.packbits(stream[: self.counts[0] * BLOCK_BITS])
        return super().whitened(index_bytes.view(INDEX_TYPE))[0]


class BlockSearch:
    """A stand-in for a trellis's `Search`, which finds the bits of a `BlockMessage`."""

    def __init__(self, message: BlockMessage) -> None:
        """Start with a stream of zeros. Any bits after the last whole block stay so."""
        self.message = message
        self.stream = np.zeros(message.bits, np.uint8)

    def settle(self, mean: np.ndarray, std: np.ndarray) -> None:
        """Write, for each block, the sample that this whitened posterior favours most."""
        message = self.message
        order = np.lexsort((message.slot[0], message.block[0]))
        block_starts = np.flatnonzero(np.diff(message.block[0, order])) + 1
        indices = []
        for weights in np.split(order, block_starts):
            # The candidates are overlapping windows of one sequence, so correlations give each
            # one's log density ratio of the posterior to the prior.
            sequence = message.sequence[: CANDIDATES + len(weights) - 1]
            precisions = std[weights] ** -2
            linear_terms = np.correlate(sequence, mean[weights] * precisions)
            square_terms = np.correlate(sequence**2, (1 - precisions) / 2)
            indices.append((linear_terms + square_terms).argmax())
        bits = np.unpackbits(np.array(indices, INDEX_TYPE).view(np.uint8))
        self.stream[: len(bits)] = bits


def message_in_blocks(
    shares: np.ndarray, bits: int, state_bits: int, tails: Tails
) -> Message | BlockMessage:
    """Return a message in blocks if those suit the weights. The tiles' means keep the trellis."""
    fits_blocks = BLOCK_BITS <= bits <= BLOCK_BITS * most_blocks(len(shares))
    if fits_blocks and shares.mean() < LARGEST_MEAN_SHARE_IN_BLOCKS:
        return BlockMessage(shares, bits)
    return Message(shares, bits, state_bits, tails)


def search_for(message: Message | BlockMessage) -> Search | BlockSearch:
    """Return the search that finds the bits of either kind of message."""
    return BlockSearch(message) if isinstance(message, BlockMessage) else Search(message)


def without_hyperprior(prior: Prior) -> Prior:
    """Return the prior with its tables of counts left to code all the side information."""
    tensors = {name: tensor for name, tensor in prior.tensors.items() if "hyperprior" not in name}
    return replace(prior, tensors=tensors)


def without_siren(prior: Prior) -> Prior:
    """Return the prior with a SIREN whose mean weights are 0, so that it corrects nothing."""
    return replace(prior, tensors=prior.tensors | {"prior_mu": 0 * prior.tensors["prior_mu"]})


def without_refinement(recipe: Recipe) -> Recipe:
    """Return the recipe with no gradient steps for the field's posterior."""
    return replace(
        recipe,
        usual=replace(recipe.usual, refinements=0),
        small=replace(recipe.small, refinements=0),
    )


def measure(pictures: list[Picture], case: Case, quality: float) -> Result:
    """Compress and decode every picture in one way, and return the means of the results."""
    request = Request.for_measuring(case.prior, Target(quality=quality), Effort.MAX)
    rows = []
    with ExitStack() as stack:
        stack.enter_context(patch.dict(RECIPES, {Effort.MAX: case.recipe}))
        if case.uses_blocks:
            stack.enter_context(patch.object(messages, "Message", message_in_blocks))
            stack.enter_context(patch.object(posterior, "Search", search_for))
        for picture in pictures:
            data = encode(picture, request, Machine()).data
            psnr = picture.psnr(decode(data, case.prior).pixels)
            part_sizes = describe(unpack(data, picture.area), lambda: case.prior).sizes
            rows.append((len(data), psnr, *part_sizes.values()))
    means = np.mean(rows, 0)
    return Result(size=means[0], psnr=means[1], part_sizes=means[2:])


def main(
    folder: Path,
    every: Annotated[int, typer.Option(help="Use only every so many images.")] = 1,
    quality: float = 48,
) -> None:
    """Print what each part of the codec is worth on the images in a folder."""
    pictures = [read_picture(path) for path in find_images([folder])[::every]]
    prior = bayesinr.load_prior("bayes")
    default = RECIPES[Effort.DEFAULT]
    fast = RECIPES[Effort.FAST]

    baseline = measure(pictures, Case(prior, default), quality)
    part_shares = baseline.part_sizes / baseline.size
    print(f"{baseline.size:.0f} bytes at {baseline.psnr:.2f} dB. Field, SIREN, side: {part_shares}")

    # A case's PSNR differs a little from the baseline's, and this slope corrects its size for that.
    lower = measure(pictures, Case(prior, fast), quality)
    higher = measure(pictures, Case(prior, fast), quality + QUALITY_STEP)
    log_size_per_db = np.log(higher.size / lower.size) / (higher.psnr - lower.psnr)

    unfitted = replace(default, fit_length=0)
    cases = {
        "The field's posterior in closed form": Case(prior, without_refinement(default)),
        "That, and no posterior over the SIREN": Case(prior, unfitted),
        "Neither fit, and no SIREN": Case(without_siren(prior), unfitted),
        "Neither, and counts in place of the hyperprior": Case(without_hyperprior(prior), unfitted),
        "Neither, and a state of 12 bits: `fast`": Case(prior, fast),
        "Neither, and blocks in place of the trellis": Case(prior, unfitted, uses_blocks=True),
    }
    for name, case in cases.items():
        result = measure(pictures, case, quality)
        correction = np.exp(log_size_per_db * (baseline.psnr - result.psnr))
        print(f"| {name} | {result.size / baseline.size * correction - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
