"""What each part of the `bayes` codec is worth: python scripts/ablation_bayes.py FOLDER.

Each row is the change in size at equal PSNR against the default effort, from real files, decoded.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated
from unittest.mock import patch

import numpy as np
import typer

import bayesinr
from bayesinr.archive.finding import find_images
from bayesinr.bitstream.container import unpack
from bayesinr.codecs.bayes import posterior, weights
from bayesinr.codecs.bayes.encode import RECIPES, Recipe
from bayesinr.codecs.bayes.payload import describe
from bayesinr.entropy.blocks import BLOCK_BITS, CANDIDATES, INDEX_TYPE, Blocks, most_blocks
from bayesinr.entropy.message import Message
from bayesinr.entropy.viterbi import Search
from bayesinr.image.reading import read_picture
from bayesinr.pipeline.decode import decode
from bayesinr.pipeline.encode import encode
from bayesinr.pipeline.request import Request
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target


class InBlocks(Blocks):
    """Stands in for the `Message` of a segment of tiles: each 16 bits are the best of 2**16."""

    def __init__(self, shares: np.ndarray, bits: int) -> None:
        super().__init__(shares, np.array([bits // BLOCK_BITS]))
        self.bits = bits

    def whitened(self, stream: np.ndarray) -> np.ndarray:
        whole = np.packbits(stream[: self.counts[0] * BLOCK_BITS])
        return super().whitened(whole.view(INDEX_TYPE))[0]

    def encode(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        order, indices = np.lexsort((self.slot[0], self.block[0])), []
        for own in np.split(order, np.flatnonzero(np.diff(self.block[0, order])) + 1):
            values, precision = self.sequence[: CANDIDATES + len(own) - 1], std[own] ** -2
            linear = np.correlate(values, mean[own] * precision)
            indices.append((linear + np.correlate(values**2, (1 - precision) / 2)).argmax())
        stream = np.unpackbits(np.array(indices, INDEX_TYPE).view(np.uint8))
        return np.pad(stream, (0, self.bits - len(stream)))


def in_blocks(stack: ExitStack) -> None:
    """The coarse field keeps the trellis: its weights have too many bits each for a block."""

    def message(shares: np.ndarray, bits: int, *rest: int) -> Message | InBlocks:
        usual = BLOCK_BITS <= bits <= BLOCK_BITS * most_blocks(len(shares)) and shares.mean() < 40
        return InBlocks(shares, bits) if usual else Message(shares, bits, *rest)

    def search(own: Message | InBlocks) -> object:
        if isinstance(own, Message):
            return Search(own)
        stream = np.zeros(own.bits, np.uint8)
        return SimpleNamespace(stream=stream, settle=lambda *x: np.copyto(stream, own.encode(*x)))

    stack.enter_context(patch.object(weights, "Message", message))
    stack.enter_context(patch.object(posterior, "Search", search))


def with_counts(prior: Prior) -> Prior:
    """The tables of counts in place of the hyperprior."""
    return replace(prior, tensors={k: x for k, x in prior.tensors.items() if "hyperprior" not in k})


def main(
    folder: Path,
    every: Annotated[int, typer.Option(help="Use only every so many images.")] = 1,
    quality: float = 48,
) -> None:
    pictures = [read_picture(path) for path in find_images([folder])[::every]]
    prior, default = bayesinr.load_prior("bayes"), RECIPES[Effort.DEFAULT]

    def measure(used: Prior, recipe: Recipe, blocks: bool = False, more: float = 0) -> np.ndarray:
        """The means of the bytes, the PSNR, and the bytes of the three parts."""
        rows, target = [], Target(quality=quality + more)
        with ExitStack() as stack:
            stack.enter_context(patch.dict(RECIPES, {Effort.MAX: recipe}))
            if blocks:
                in_blocks(stack)
            for picture in pictures:
                data = encode(
                    picture, Request.for_measuring(used, target, Effort.MAX), Machine()
                ).data
                parts = describe(unpack(data, picture.area), lambda: used).sizes.values()
                rows.append((len(data), picture.psnr(decode(data, used).pixels), *parts))
        return np.mean(rows, 0)

    plain, quick = replace(default, posterior=0), RECIPES[Effort.FAST]
    base, low, high = measure(prior, default), measure(prior, quick), measure(prior, quick, more=4)
    slope = np.log(high[0] / low[0]) / (high[1] - low[1])
    print(f"{base[0]:.0f} bytes at {base[1]:.2f} dB. Field, SIREN, side: {base[2:] / base[0]}")
    silent = replace(prior, tensors=prior.tensors | {"prior_mu": 0 * prior.tensors["prior_mu"]})
    cases = {
        "The field's posterior in closed form": (prior, replace(default, refinements=0)),
        "That, and no posterior over the SIREN": (prior, plain),
        "Neither fit, and no SIREN": (silent, plain),
        "Neither, and counts in place of the hyperprior": (with_counts(prior), plain),
        "Neither, and a state of 12 bits: `fast`": (prior, quick),
        "Neither, and blocks in place of the trellis": (prior, plain, True),
    }
    for name, case in cases.items():
        size, psnr, *_ = measure(*case)
        print(
            f"| {name} | {size / base[0] * np.exp(slope * (base[1] - psnr)) - 1:+.1%} |", flush=True
        )


if __name__ == "__main__":
    typer.run(main)
