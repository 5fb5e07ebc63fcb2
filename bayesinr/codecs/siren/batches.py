"""Fitting and coding the tiles of several `siren` pictures, in batches that fit the device.

There are two passes over the tiles. The first fits every tile's posterior, and steers each
picture's beta to its target. That gives each tile's KL, from which it gets a whole number of 16-bit
*blocks*. The second pass takes up each posterior where it stopped, and codes it in those blocks.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.siren.config import SirenPosteriorSettings
from bayesinr.codecs.siren.payload import BLOCK_BYTES
from bayesinr.codecs.siren.plan import Plan
from bayesinr.codecs.siren.tiles import OUTPUT_LEVELS
from bayesinr.entropy.blocks import Blocks
from bayesinr.inr.coders.blocks import BlockCoder
from bayesinr.inr.coders.interface import Coder
from bayesinr.inr.coders.trellis import TrellisCoder
from bayesinr.inr.coding import Coded, code_posteriors
from bayesinr.inr.fitting.history import History, curve_of
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.inr.posterior import UNCODED_SHARE, Posteriors, Targets, fit_to_targets
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import batch_bytes, seeded
from bayesinr.runtime.threads import Threads
from bayesinr.settings import CPU, Effort

_STEP_FACTORS = {Effort.FAST: 0.25, Effort.DEFAULT: 1.0, Effort.MAX: 3.0}  # On a config's steps.
# A trellis loses less than blocks do, which pays for a shorter and bolder fit. Its stages are few,
# so each is followed by more steps. These are factors on the config's values.
_TRELLIS_FACTORS = {"steps": 0.7, "refine_steps": 2, "learning_rate": 1.55}
_FIRST_PASS_SHARE = 0.4  # Its share of the progress bar.

_CPU_POINTS = 240_000  # The most in a batch on a CPU. More would leave the cache.
# A batch on a GPU takes this many bytes for each pixel, for each weight, and for each of the
# network's activations in one step.
_BYTES_PER_PIXEL = 24
_BYTES_PER_WEIGHT = 200
_BYTES_PER_ACTIVATION = 16


class CodedTiles(NamedTuple):
    """The coded posteriors of all of one picture's tiles."""

    block_counts: np.ndarray  # (tiles,)
    blocks: bytes  # The tiles' blocks, end to end.
    kl_bits: float


class TileBatches:
    """Codes pictures that share one rate and one shape of tile.

    The pictures' tiles are numbered end to end, and a batch is an array of such numbers.
    """

    def __init__(
        self,
        plans: list[Plan],
        prior: WeightPrior,
        settings: SirenPosteriorSettings,
        effort: Effort,
        device: torch.device,
        threads: Threads,
    ) -> None:
        """Number the tiles, and make room for what the first pass leaves for the second."""
        if settings.takes_trellis:
            scaled = {
                key: factor * getattr(settings, key) for key, factor in _TRELLIS_FACTORS.items()
            }
            settings = settings.model_copy(update=scaled)
        self._plans = plans
        self._prior = prior
        self._settings = settings
        self._step_factor = _STEP_FACTORS[effort]
        self._device = device
        self._threads = threads
        self._generator = seeded(device)
        self._inputs = torch.from_numpy(plans[0].tiling.inputs()).to(device)
        self._batch_size = self._tiles_that_fit()

        # Each tile has the number of its picture, and its own number within that picture.
        tile_counts = [plan.tiling.count for plan in plans]
        self._owners = np.repeat(np.arange(len(plans)), tile_counts)
        self._number_in_picture = np.concatenate([np.arange(count) for count in tile_counts])

        # Between the two passes, each tile's results wait on the host.
        total = sum(tile_counts)
        self._parameters = torch.empty(2, total, prior.shape.size, dtype=torch.float32)
        self._beta = self._parameters.new_empty(total)
        self._nats = self._parameters.new_empty(total)
        self._block_counts = np.zeros(total, int)

    def run(self, progress: Progress) -> list[CodedTiles]:
        """Run both passes, and return the coded tiles of each plan."""
        # The tiles are dealt at random, so that each batch is a fair sample of every picture, and
        # finds about the same beta for it.
        shuffled = np.random.default_rng(0).permutation(len(self._owners))
        for tiles, part in self._batches(shuffled, within(progress, 0, _FIRST_PASS_SHARE)):
            self._fit(tiles, part)

        for picture, plan in enumerate(self._plans):
            is_its_tile = self._owners == picture
            self._block_counts[is_its_tile] = plan.count_blocks(self._nats.numpy()[is_its_tile])

        coded = [Coded(b"", 0)] * len(self._owners)
        with_blocks = shuffled[self._block_counts[shuffled] > 0]
        for tiles, part in self._batches(with_blocks, within(progress, _FIRST_PASS_SHARE, 1)):
            longest_first = tiles[np.argsort(-self._block_counts[tiles], kind="stable")]
            for tile, result in zip(longest_first, self._code(longest_first, part), strict=True):
                coded[tile] = result

        results = []
        for picture in range(len(self._plans)):
            tiles = np.flatnonzero(self._owners == picture)
            blocks = b"".join(coded[tile].data for tile in tiles)
            kl_bits = sum(coded[tile].kl_bits for tile in tiles)
            results.append(CodedTiles(self._block_counts[tiles], blocks, kl_bits))
        return results

    def _fit(self, tiles: np.ndarray, progress: Progress) -> None:
        """Run the first pass on a batch, and keep each tile's parameters, beta and KL."""
        targets = Targets(
            self._inputs.new_tensor([plan.first_beta for plan in self._plans]),
            self._inputs.new_tensor([plan.wanted_nats_per_tile() for plan in self._plans]),
            self._inputs.new_tensor([plan.wanted_error_per_pixel() for plan in self._plans]),
        )
        posteriors = self._posteriors(tiles)
        if not self._settings.relative:
            posteriors.take_usual_deviations()
        owners = self._owners_on_device(tiles)
        steps = self._steps(UNCODED_SHARE)
        beta, nats = fit_to_targets(posteriors, owners, targets, steps, progress)
        self._write_logs(posteriors, tiles, "posterior", np.bincount(self._owners))
        self._parameters[:, tiles] = posteriors.parameters.cpu()
        self._beta[tiles] = beta.cpu()
        self._nats[tiles] = nats.cpu()

    def _code(self, tiles: np.ndarray, progress: Progress) -> list[Coded]:
        """Run the second pass on a batch whose counts of blocks fall, and return its bytes."""
        coder = self._coder(self._block_counts[tiles])
        posteriors = self._posteriors(tiles, start=self._parameters[:, tiles].to(self._device))
        coded = code_posteriors(
            posteriors,
            coder,
            self._beta[tiles].to(self._device),
            settle_steps=self._steps(1 - UNCODED_SHARE),
            refine_steps=math.ceil(self._settings.refine_steps * self._step_factor),
            progress=progress,
        )
        # Tiles with no blocks are not coded, so this stage's figures are only those of the others.
        coded_tile_counts = np.bincount(self._owners[self._block_counts > 0])
        self._write_logs(posteriors, tiles, "coding", coded_tile_counts)
        return coded

    def _coder(self, block_counts: np.ndarray) -> Coder:
        """Return the coder for a batch whose tiles have these counts of blocks."""
        kl_shares = self._prior.kl_shares
        state_bits = self._plans[0].state_bits
        if not state_bits:
            return BlockCoder(Blocks(kl_shares, block_counts), self._device)
        sizes = BLOCK_BYTES * block_counts
        stage_count = self._settings.stages
        return TrellisCoder(kl_shares, sizes, state_bits, stage_count, self._device, self._threads)

    def _batches(
        self, tiles: np.ndarray, progress: Progress
    ) -> Iterator[tuple[np.ndarray, Progress]]:
        """Yield these tiles in batches of about equal size, each with its part of the progress."""
        count = math.ceil(len(tiles) / self._batch_size)
        for number in range(count):
            yield tiles[number::count], within(progress, number / count, (number + 1) / count)

    def _tiles_that_fit(self) -> int:
        """Return how many tiles the device can take in one batch."""
        pixel_count = len(self._inputs)
        if self._device.type == CPU:
            return max(_CPU_POINTS // pixel_count, 1)
        shape = self._prior.shape
        activations = shape.dim_emb + shape.num_layers * shape.dim_hid
        step_bytes = _BYTES_PER_ACTIVATION * activations * self._settings.pixel_share
        tile_bytes = pixel_count * (_BYTES_PER_PIXEL + step_bytes) + _BYTES_PER_WEIGHT * shape.size
        return max(int(batch_bytes(self._device) / tile_bytes), 1)

    def _steps(self, share: float) -> int:
        """Return this share of the steps that a whole fit takes at this effort."""
        return math.ceil(self._settings.steps * self._step_factor * share)

    def _owners_on_device(self, tiles: np.ndarray) -> Tensor:
        """Return the number of each of these tiles' pictures."""
        return torch.from_numpy(self._owners[tiles]).to(self._device)

    def _posteriors(self, tiles: np.ndarray, start: Tensor | None = None) -> Posteriors:
        """Return a batch's posteriors, from the parameters in `start` or else from the prior."""
        points = self._points(tiles)
        posteriors = Posteriors(self._prior, points, self._settings, self._generator, start)
        if any(plan.job.log is not None for plan in self._plans):
            owners = self._owners_on_device(tiles)
            posteriors.history = History(self._prior.shape, owners, len(self._plans))
        return posteriors

    def _points(self, tiles: np.ndarray) -> Points:
        """Return the pixels that a batch's SIRENs are fitted to."""
        targets = np.empty((len(tiles), len(self._inputs), 3), np.float32)
        error_weights = np.empty_like(targets)
        owners = self._owners[tiles]
        for picture in np.unique(owners):
            plan = self._plans[picture]
            rows = np.flatnonzero(owners == picture)
            targets[rows], error_weights[rows] = plan.tiling.cut(
                plan.planes, self._number_in_picture[tiles[rows]], plan.job.container.has_colour
            )
        return Points.on(self._device, self._inputs, targets, error_weights)

    def _write_logs(
        self, posteriors: Posteriors, tiles: np.ndarray, stage: str, stage_tile_counts: np.ndarray
    ) -> None:
        """Add a batch's steps to the logs of its pictures, labelled as `stage`.

        A batch is a random sample of a picture's tiles. So its sums are scaled up to all that this
        stage takes, which `stage_tile_counts` gives for each picture.
        """
        if not posteriors.history:
            return
        rows = posteriors.history.take()
        pictures, batch_tile_counts = np.unique(self._owners[tiles], return_counts=True)
        for picture, batch_tile_count in zip(pictures, batch_tile_counts, strict=True):
            plan = self._plans[picture]
            if plan.job.log is None:
                continue
            tile_count = stage_tile_counts[picture]
            sample_count = 3 * plan.job.picture.area * tile_count / plan.tiling.count
            scaled_rows = rows[:, picture] * (tile_count / batch_tile_count)
            plan.job.log.extend(curve_of(scaled_rows, stage, OUTPUT_LEVELS**2 / sample_count))
