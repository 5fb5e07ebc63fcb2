"""Fitting a `siren` prior: a pool of tiles and a steered beta for each of its rates."""

import math

import numpy as np

from bayesinr.codecs.siren.config import SirenConfig, rate_of
from bayesinr.codecs.siren.tiles import OUTPUT_LEVELS, Tiling
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.inr.fit import Points, Posteriors
from bayesinr.inr.shape import WeightPrior
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.devices import seeded
from bayesinr.training.alternation import SteeredPool
from bayesinr.training.pool import PIECE, Pool
from bayesinr.training.trainer import Setup, Trainer

_CATCH_UP_ROUNDS = 20  # New posteriors take this long to be worth setting a fitted prior by.
_MOST_OVER = 1.5
FIRST_BETA = 0.002  # At one bit a pixel.


def tensors_of(priors: list[WeightPrior], betas: list[float]) -> Tensors:
    return {
        "prior_mu": np.stack([prior.mu for prior in priors]),
        "prior_std": np.stack([prior.std for prior in priors]),
        "kl_shares": np.stack([prior.kl_shares for prior in priors]),
        "beta": np.array(betas, np.float32),
    }


class SirenTrainer(Trainer):
    held_side = 64
    held_pixels = 4 * 64**2

    @classmethod
    def pictures_to_watch(cls, held: list[Picture], pool: Pool) -> list[Picture]:
        """Return only the held-aside pictures, since this trainer judges no checkpoints."""
        return held

    def __init__(self, setup: Setup) -> None:
        self.config: SirenConfig = setup.config
        fit, start, pool, ranks = self.config.fit, setup.start, setup.pool, setup.ranks
        self.ranks, self.rounds, self.catching_up = ranks, 0, _CATCH_UP_ROUNDS if start else 0
        generator, self.pools = seeded(ranks.device, int(pool.rng.integers(2**32))), []
        fresh = WeightPrior.unfitted(self.config.network.shape, fit.init_std_scale, fit.seed)
        for rate, bpp in enumerate(fit.rates_bpp):
            prior, points = rate_of(start, rate) if start else fresh, self._tiles(pool)
            beta = float(start.tensors["beta"][rate]) if start else FIRST_BETA / bpp
            pixels = ranks.agree(float(points.counts[..., 0].sum(1).mean()))
            posteriors = Posteriors(prior, points, self.config.posterior, generator)
            self.pools.append(SteeredPool(posteriors, beta, bpp * pixels * math.log(2), ranks))
            self.pools[-1].keep_log(setup.log, f"{bpp:g} bpp", OUTPUT_LEVELS**2 / (3 * pixels))

    def _tiles(self, pool: Pool) -> Points:
        network, device = self.config.network, self.ranks.device
        count = -(-self.config.fit.pool_tiles // self.ranks.count)
        if network.tile:
            crops = [pool.crops(3 * network.tile, 1, 1)[0] for _ in range(count)]
        else:
            crops = pool.crops(PIECE, count * PIECE**2, count)
        parts = []
        for crop in crops:
            tiling = Tiling(crop.pixels.shape[0], crop.pixels.shape[1], network)
            middle = (tiling.grid[0] - 1) // 2 * tiling.grid[1] + (tiling.grid[1] - 1) // 2
            parts.append(tiling.cut(planes_of(crop), np.array([middle]), crop.has_colour))
        return Points.on(device, tiling.inputs(), *map(np.concatenate, zip(*parts, strict=True)))

    def step(self, done: float) -> None:
        """One round for every rate."""
        self.rounds += 1
        for pool in self.pools:
            if self.rounds <= self.catching_up * (done < 0.5):
                pool.fit(self.config.fit.round_steps)
            else:
                pool.round(self.config.fit.round_steps)

    def shortfall(self) -> str | None:
        for pool, bpp in zip(self.pools, self.config.fit.rates_bpp, strict=True):
            if pool.wanted_nats and (ratio := pool.nats / pool.wanted_nats) > _MOST_OVER:
                return f"its KL ended at {ratio * bpp:.2f} bpp, for a rate of {bpp:g}"
        return None

    def tensors(self) -> Tensors:
        return tensors_of([x.posteriors.prior for x in self.pools], [x.beta for x in self.pools])
