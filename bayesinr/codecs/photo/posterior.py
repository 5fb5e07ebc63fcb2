"""Pictures' posteriors over the SIREN, fitted side by side and coded."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.decode import WEIGHT_STATE_BITS, coded_siren
from bayesinr.codecs.photo.eye.objective import EyeObjective
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.points import pixels_of
from bayesinr.codecs.photo.refine import parts_of
from bayesinr.codecs.photo.synthesis import reconstruct_planes
from bayesinr.curves import Point
from bayesinr.entropy.blocks import BLOCK_BITS, Blocks
from bayesinr.inr.budget import Coded
from bayesinr.inr.coders import Candidates, Coder, Trellises
from bayesinr.inr.correction import Logged, fit_corrections
from bayesinr.inr.fit import Points
from bayesinr.priors.config import PosteriorSettings
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import ERROR_WEIGHT, Progress

_STAGE_BLOCKS = 3  # A stage of the trellis has at least this many blocks' bits.
_EYE_COUNT = 0.7  # A SIREN mends fine detail, which counts for less under the eye's weights.


class Corrected(NamedTuple):
    level: Level  # With the latents that the SIREN reads.
    planes: np.ndarray  # The original, (height, width, 3) in levels.
    threads: Threads
    log: list[Point] | None

    def drawn(self, weights: bytes = b"") -> np.ndarray:
        return reconstruct_planes(
            self.level, coded_siren(self.level.networks, weights), self.threads
        )

    def by_eye(
        self,
        way: Callable[[EyeObjective, np.ndarray], np.ndarray],
        drawn: np.ndarray,
        machine: Machine,
    ) -> np.ndarray:
        result = np.empty_like(drawn)
        for window, part in parts_of(self.level.canvas):
            result[window] = way(EyeObjective(self.planes[window], part, machine), drawn[window])
        return result

    def repays_the_eye(self, weights: bytes, before: np.ndarray, machine: Machine) -> bool:
        """The slope halfway says what the eye's own cost has gained."""
        change = self.drawn(weights) - before
        slope = self.by_eye(EyeObjective.slope, before + change / 2, machine)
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
    """The pictures are of one size, and `threads` works on them side by side."""
    networks, wanted = pictures[0].level.networks, [x.planes for x in pictures]
    shares, weight = networks.siren.kl_shares, _EYE_COUNT if for_eye else 1
    if for_eye:
        before = threads.map(Corrected.drawn, pictures)
        each = zip(pictures, before, strict=True)
        wanted = [x.by_eye(EyeObjective.nearby, drawn, machine) for x, drawn in each]
    with machine.torch() as device:

        def coder_for(counts: np.ndarray) -> Coder:
            if not networks.network.weight_trellis:
                return Candidates(Blocks(shares, counts), device)
            stages = min(settings.stages, -(-int(counts[0]) // _STAGE_BLOCKS))
            own = None if machine.uses_torch() else threads
            return Trellises(
                shares, counts * BLOCK_BITS // 8, WEIGHT_STATE_BITS, stages, device, own
            )

        pairs = zip(pictures, wanted, strict=True)
        points = Points.of(
            device, threads.map(lambda x: pixels_of(x[0].level, x[1], x[0].threads), pairs), weight
        )
        logs = [
            Logged(x.log, x.level.canvas.step**2 / (ERROR_WEIGHT * weight * x.planes.size))
            for x in pictures
        ]
        coded = fit_corrections(networks.siren, points, settings, coder_for, logs, progress)
    for number, picture in enumerate(pictures if for_eye else ()):
        if (data := coded[number].data) and not picture.repays_the_eye(
            data, before[number], machine
        ):
            coded[number] = Coded(b"", 0.0)
    return coded
