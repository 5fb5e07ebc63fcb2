"""The choices for one try at coding a picture with `siren`, and sharing its bytes among its tiles.

Each tile's posterior minimises `error + beta * KL`, with one beta for the whole picture. A plan
says which of the prior's *rates* to use, which beta to start from, and what to steer that beta to.
After the fit, each tile gets a whole number of 16-bit *blocks*, in proportion to its KL.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesinr.codecs.job import Job
from bayesinr.codecs.siren.config import config_of, network_of
from bayesinr.codecs.siren.counts import pack_counts
from bayesinr.codecs.siren.payload import BLOCK_BYTES, SirenPayload
from bayesinr.codecs.siren.tiles import OUTPUT_LEVELS, Tiling
from bayesinr.entropy.blocks import most_blocks
from bayesinr.image.planes import planes_of
from bayesinr.priors.prior import Prior
from bayesinr.settings import Effort
from bayesinr.step_size import STEP_PER_NOISE, step_of

_STATE_BITS = {Effort.FAST: 12, Effort.DEFAULT: 14, Effort.MAX: 16}
_CODING_GAIN_DB = 0.6  # The chosen candidates beat a sample of the posterior by about this much.
_UTMOST_PSNR = 80  # No fit aims higher than this.
_COUNT_BLOCKS = 0.35  # About what it costs to code a tile's count, in blocks.
# The KL still grows during coding, but under a budget of KL a picture gets at most this many times
# the blocks that its KL had come to before. More would be wasted.
_MOST_BLOCKS_PER_WANTED = 1.6


@dataclass(frozen=True, eq=False)
class Plan:
    """How one try at a job is fitted and coded."""

    job: Job
    tiling: Tiling
    planes: np.ndarray  # The picture's luma and chromas, (height, width, 3), in levels.
    rate: int  # The number of the prior's rate.
    state_bits: int  # The length of the trellis's state, or 0 to code independent blocks.
    first_beta: float
    block_kl_bits: float  # The KL that one block is allowed to code.
    wanted_psnr: float | None  # What the fit aims at before coding, if the job asks for a PSNR.
    is_utmost: bool  # Whether it aims as high as it can, because lower aims have failed.

    @property
    def most_blocks(self) -> int:
        """Return the most blocks that the format lets one tile have."""
        return most_blocks(self.tiling.network.shape.size)

    @property
    def block_nats(self) -> float:
        """Return the KL in nats that one block is allowed to code."""
        return self.block_kl_bits * math.log(2)

    def payload(self, block_counts: np.ndarray, blocks: bytes = b"") -> bytes:
        """Return the payload for these (tiles,) counts, and the tiles' blocks end to end."""
        counts = pack_counts(block_counts.reshape(self.tiling.grid), self.most_blocks)
        return SirenPayload(self.rate, self.state_bits, counts, blocks).pack()

    def wanted_nats_per_tile(self) -> float:
        """Return the mean KL that would fill the job's budget, or NaN if it has no budget."""
        tile_count = self.tiling.count
        if self.job.payload_budget is not None:
            room = (self.job.payload_budget - 1) / BLOCK_BYTES / tile_count  # In blocks.
            count_blocks = _COUNT_BLOCKS if tile_count > 1 else 0
            blocks = max(room - count_blocks, room / 2, 0.01)
            return self.block_nats * min(blocks, self.most_blocks)
        if self.job.kl_budget is not None:
            nats = max(self.job.kl_budget, 1) * math.log(2) / tile_count
            return min(nats, self.block_nats * self.most_blocks)
        return math.nan

    def wanted_error_per_pixel(self) -> float:
        """Return the squared error of three outputs that gives the wanted PSNR, or else NaN."""
        has_budget = self.job.payload_budget is not None or self.job.kl_budget is not None
        if has_budget or not self.wanted_psnr:
            return math.nan
        return 3 * (255 / OUTPUT_LEVELS) ** 2 * 10 ** (-self.wanted_psnr / 10)

    def count_blocks(self, nats: np.ndarray) -> np.ndarray:
        """Return each tile's number of blocks, from its KL.

        Under a budget, all the KLs are scaled by the largest factor whose blocks still fit.
        """
        wanted = nats / self.block_nats
        if self.job.payload_budget is None and self.job.kl_budget is None:
            return self._rounded(wanted)

        # Tiles with equal KLs are set a little apart, so that they gain their blocks one by one.
        wanted = wanted.astype(float) + 1e-3 * (1 + np.arange(len(wanted)) / len(wanted))
        low_log_scale = -20.0
        high_log_scale = 20.0
        if self.job.payload_budget is None:
            high_log_scale = math.log(_MOST_BLOCKS_PER_WANTED + 1 / wanted.sum())
        best_counts = np.zeros(len(wanted), int)
        for _ in range(32):
            log_scale = (low_log_scale + high_log_scale) / 2
            counts = self._rounded(wanted * math.exp(log_scale))
            if self._fits(counts):
                best_counts = counts
                low_log_scale = log_scale
            else:
                high_log_scale = log_scale
        return best_counts

    def _rounded(self, blocks: np.ndarray) -> np.ndarray:
        """Return the nearest counts that the format allows."""
        return np.rint(blocks).clip(0, self.most_blocks).astype(int)

    def _fits(self, block_counts: np.ndarray) -> bool:
        """Return whether tiles with these counts meet the job's budget, of bytes or else of KL."""
        total = int(block_counts.sum())
        if self.job.payload_budget is None:
            return total <= round((self.job.kl_budget or 0) / self.block_kl_bits)
        room = self.job.payload_budget - BLOCK_BYTES * total
        return room > 0 and len(self.payload(block_counts)) <= room


def plan_for(job: Job, prior: Prior, effort: Effort, *, is_utmost: bool = False) -> Plan:
    """Return a job's plan, with the prior's rate that was fitted nearest to what the job needs.

    With `is_utmost`, the plan aims at the highest PSNR that it can reach.
    """
    config = config_of(prior)
    tiling = Tiling(*job.container.size, network_of(prior))
    psnr = _UTMOST_PSNR if is_utmost else job.target.psnr
    if psnr:
        psnr = min(psnr, _UTMOST_PSNR)

    betas = prior.tensors["beta"]
    bits = job.kl_budget if job.payload_budget is None else 8 * job.payload_budget
    if bits is not None:
        bpp = max(bits, 8) / (tiling.count * math.prod(tiling.sides))
        rate = _nearest_by_ratio(np.resize(config.fit.rates_bpp, len(betas)), bpp)
        beta = float(betas[rate])
    else:
        # Beta is twice the variance of the noise that the target allows, as in a Gaussian's log.
        if psnr:
            noise_levels = 1.5 * 255 * 10 ** (-psnr / 20)
        else:
            noise_levels = step_of(job.target.step_index) / STEP_PER_NOISE
        beta = 2 * (noise_levels / OUTPUT_LEVELS) ** 2
        rate = _nearest_by_ratio(betas, beta)

    return Plan(
        job=job,
        tiling=tiling,
        planes=planes_of(job.picture.with_hidden_filled()),
        rate=rate,
        state_bits=_STATE_BITS[effort] if config.posterior.takes_trellis else 0,
        first_beta=beta,
        block_kl_bits=config.posterior.block_kl_bits,
        wanted_psnr=psnr - _CODING_GAIN_DB if psnr else None,
        is_utmost=is_utmost,
    )


def _nearest_by_ratio(values: np.ndarray, wanted: float) -> int:
    """Return the index of the value whose ratio to `wanted` is nearest to 1."""
    return int(np.abs(np.log(values / wanted)).argmin())
