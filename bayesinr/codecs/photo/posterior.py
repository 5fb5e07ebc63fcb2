"""Fitting and coding each picture's *SIREN*, the small network that corrects its decoded pixels.

A file holds one sample from a posterior over the SIREN's weights. Several pictures' posteriors are
fitted side by side. Their bits are counted in *blocks* of `BLOCK_BITS`, and are coded in *stages*.
*Planes* are luma and two chromas: (height, width, 3), on the scale of 8-bit samples.

The fit lowers the squared error from the original. With `--tune eye`, it aims instead at a nearby
picture that has less of a perceptual distortion, the `EyeObjective`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.photo.decode import WEIGHT_STATE_BITS, coded_siren
from bayesinr.codecs.photo.eye.objective import EyeObjective
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.points import pixels_of
from bayesinr.codecs.photo.synthesis import reconstruct_planes
from bayesinr.codecs.photo.windows import parts_of, planes_in
from bayesinr.curves import Point
from bayesinr.entropy.blocks import BLOCK_BITS, Blocks
from bayesinr.image.picture import Picture
from bayesinr.inr.coders.blocks import BlockCoder
from bayesinr.inr.coders.interface import Coder
from bayesinr.inr.coders.trellis import TrellisCoder
from bayesinr.inr.coding import Coded
from bayesinr.inr.correction.encode import PictureLog, fit_corrections
from bayesinr.inr.correction.pixels import Pixels
from bayesinr.inr.fitting.gradient import threads_for
from bayesinr.inr.fitting.points import Points
from bayesinr.priors.config import PosteriorSettings
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT

_STAGE_BLOCKS = 3  # A stage of the trellis has at least this many blocks' bits.
_EYE_COUNT = 0.7  # A SIREN mends fine detail, which counts for less under the eye's weights.


class Corrected(NamedTuple):
    """A coded picture whose SIREN is to be fitted."""

    level: Level  # The finest level of the decoded pyramid, from which the SIREN's inputs come.
    source: Picture  # The original.
    threads: Threads
    log: list[Point] | None

    def reconstruction(self, weights: bytes = b"") -> np.ndarray:
        """Return the decoded planes, for the SIREN in these bytes or else the prior's mean."""
        return reconstruct_planes(
            self.level, coded_siren(self.level.networks, weights), self.threads
        )

    def by_eye(
        self,
        method: Callable[[EyeObjective, np.ndarray], np.ndarray],
        decoded: np.ndarray,
        machine: Machine,
    ) -> np.ndarray:
        """Return what a method of `EyeObjective` gives for `decoded`, window by window."""
        result = np.empty_like(decoded)
        for window, part in parts_of(self.level.canvas):
            result[window] = method(
                EyeObjective(planes_in(self.source, window), part, machine), decoded[window]
            )
        return result

    def repays_the_eye(self, weights: bytes, before: np.ndarray, machine: Machine) -> bool:
        """Return whether these bytes lower the eye's cost by more than they cost themselves."""
        change = self.reconstruction(weights) - before
        slope = self.by_eye(EyeObjective.slope, before + change / 2, machine)  # Halfway there.
        gain = -2 * ERROR_WEIGHT * np.einsum("yxc,yxc->", slope, change, dtype=float)
        return bool(gain / self.level.canvas.step**2 > len(weights) * math.log(256))


def coded_posteriors(
    pictures: list[Corrected],
    for_eye: bool,
    settings: PosteriorSettings,
    machine: Machine,
    threads: Threads,
    progress: Progress,
) -> list[Coded]:
    """Fit and code a posterior for each of some pictures of one size.

    A picture gets no bytes if they would not repay themselves. `threads` works on the pictures
    side by side.
    """
    networks = pictures[0].level.networks
    shares = networks.siren.kl_shares
    weight = _EYE_COUNT if for_eye else 1
    wanted: list[Callable[[Box], np.ndarray]]  # Each gives a window on the planes to come near.
    wanted = [partial(planes_in, picture.source) for picture in pictures]
    if for_eye:
        before = threads.map(Corrected.reconstruction, pictures)
        pairs = zip(pictures, before, strict=True)
        wanted = [
            picture.by_eye(EyeObjective.nearby, decoded, machine).__getitem__
            for picture, decoded in pairs
        ]
    logs = []
    for picture in pictures:
        step = picture.level.canvas.step
        mean_square_per_nat = step**2 / (ERROR_WEIGHT * weight * 3 * picture.source.area)
        logs.append(PictureLog(picture.log, mean_square_per_nat))

    def pixels_at(number: int) -> Pixels:
        """Return the SIREN's inputs and wanted outputs for the picture with this number."""
        return pixels_of(pictures[number].level, wanted[number], pictures[number].threads)

    def coder_for(block_counts: np.ndarray) -> Coder:
        """Return a coder that gives each posterior as many bits as this many blocks hold."""
        device = machine.torch_device()
        if not networks.network.weight_trellis:
            return BlockCoder(Blocks(shares, block_counts), device)
        stages = min(settings.stages, -(-int(block_counts[0]) // _STAGE_BLOCKS))
        sizes = block_counts * BLOCK_BITS // 8
        return TrellisCoder(shares, sizes, WEIGHT_STATE_BITS, stages, device, threads)

    def fit_on(device: torch.device) -> list[Coded]:
        """Return the coded posteriors."""
        points = Points.of(device, pixels, weight)
        pixels.clear()  # The points have taken their place.
        with threads_for(networks.siren.shape, len(pictures) * settings.max_points):
            return fit_corrections(
                networks.siren, points, settings, coder_for=coder_for, logs=logs, progress=progress
            )

    pixels = threads.map(pixels_at, range(len(pictures)))
    coded = machine.run_on_device(fit_on)
    if for_eye:
        for number, picture in enumerate(pictures):
            data = coded[number].data
            if data and not picture.repays_the_eye(data, before[number], machine):
                coded[number] = Coded(b"", 0.0)
    return coded
