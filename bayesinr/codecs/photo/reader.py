"""Reading a picture's latents, its quantised wavelet coefficients, with the range coder.

The context model calls a `LatentReader` in the order of the stream. `writer.py` is its mirror.
"""

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.photo.arithmetic import snap_to_grid
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import band_sizes, level_sizes
from bayesinr.codecs.photo.reference import GAIN_UNIT, reference_of
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.codecs.photo.side_information import AVERAGE_STEP, code_average, code_gain, code_map
from bayesinr.codecs.photo.skip_blocks import code_flags
from bayesinr.codecs.photo.step_map import FLAT
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.runtime.threads import Threads


class LatentReader:
    """Supplies the context model with the latents of a file.

    Where a container that `is_cut` ends, the remaining coefficients take their predicted means.
    """

    def __init__(
        self, container: Container, payload: PhotoPayload, reference: np.ndarray | None = None
    ) -> None:
        """Read the start of the stream, which completes the picture's parameters in `canvas`.

        `reference` is the earlier picture, (height, width, 3), if this one is predicted from one.
        """
        self.states = payload.states
        self.coder = RangeCoder(payload.latents, is_cut=container.is_cut)
        step_map = code_map(self.coder, container.size, FLAT) if payload.has_map else FLAT
        self.canvas = Canvas(*container.size, container.has_colour, payload.step_index, step_map)
        if reference is not None:
            gain = code_gain(self.coder, GAIN_UNIT)
            with_gain = reference_of(reference, gain, colour=container.has_colour)
            self.canvas = self.canvas._replace(reference=with_gain)

    def read(self, networks: Networks, threads: Threads, index: int = 0) -> Level:
        """Read the pyramid down to level `index`, by default the finest, and return that level."""
        return run_context_model(networks, self.canvas, self, threads, index, overlaps_runs=True)

    def average(self) -> np.ndarray:
        """Read the coarsest low band, (1, 1, 3), in quantiser steps."""
        counts = code_average(self.coder, self.canvas, [0, 0, 0])
        low_band = np.array(counts, np.float32) * AVERAGE_STEP
        snap_to_grid(low_band)
        return low_band.reshape(1, 1, 3)

    def begin(self, level: Level) -> None:
        """Do nothing, since a reader needs no preparation for a level of the pyramid."""

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        """Read the flags that say which of a level's blocks are not coded."""
        return code_flags(self.coder, logits, np.zeros(logits.shape[:2], np.uint8))

    def code(self, location: RunLocation, coded: CodedRun) -> None:
        """Read the offsets and the quantisers of a run of coefficients into `coded`."""
        code_indices(self.coder, self.states, coded.head, coded.offsets, coded.quantisers)


class BitCountingReader(LatentReader):
    """A reader that also adds up how many bits the coefficients at each position took."""

    def __init__(
        self, container: Container, payload: PhotoPayload, reference: np.ndarray | None
    ) -> None:
        """Start `bits` with zeros: a (rows, columns) array for each level, from the finest."""
        super().__init__(container, payload, reference)
        self.level_sizes = level_sizes(*container.size)
        self.bits = [np.zeros(size, np.float32) for size in self.level_sizes[1:]]

    def code(self, location: RunLocation, coded: CodedRun) -> None:
        """Read a run of coefficients into `coded`, and add their cost to `bits`."""
        bits = np.zeros(len(location.band_indices), np.float32)
        code_indices(self.coder, self.states, coded.head, coded.offsets, coded.quantisers, bits)
        _, band_width = band_sizes(*self.level_sizes[location.level])[location.band]
        rows, columns = np.divmod(location.band_indices, max(band_width, 1))
        self.bits[location.level][rows, columns] += bits
