"""Fitting a `siren` prior: a pool of tiles and a steered beta for each of its rates."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bayesinr.devices import seeded
from bayesinr.model.flat import WeightPrior
from bayesinr.model.planes import planes_of
from bayesinr.model.siren import weight_std
from bayesinr.model.tiles import Tiling
from bayesinr.posterior.fit import Points, Posteriors
from bayesinr.prior.config import SirenConfig
from bayesinr.prior.file import Prior, shape_of, siren_rate
from bayesinr.training.alternation import alternate
from bayesinr.training.pool import PIECE, Pool
from bayesinr.training.ranks import Ranks

_CATCH_UP_ROUNDS = 20  # New posteriors take this long to be worth setting a fitted prior by.
_FIRST_BETA = 0.002  # At one bit a pixel.


class SirenTrainer:
    finishing_share = 0.0

    def __init__(self, config: SirenConfig, start: Prior | None, pool: Pool, ranks: Ranks) -> None:
        self.config, self.ranks, self.rounds = config, ranks, 0
        self.catching_up = _CATCH_UP_ROUNDS if start else 0
        rates, generator = config.fit.rates_bpp, seeded(ranks.device, int(pool.rng.integers(2**32)))
        self.betas = start.tensors["beta"].tolist() if start else [_FIRST_BETA / x for x in rates]
        self.pools, self.aims = [], []
        for rate, bpp in enumerate(rates):
            prior = siren_rate(start, rate, ranks.device) if start else self._unfitted()
            points = self._tiles(pool)
            self.pools.append(Posteriors(prior, points, config.posterior, generator))
            pixels = ranks.agree(float(points.counts[..., 0].sum(1).mean()))
            self.aims.append(bpp * pixels * math.log(2))

    def _unfitted(self) -> WeightPrior:
        """Its mean is one SIREN's random start, so that every tile begins in the same basin."""
        shape, generator = shape_of(self.config), seeded(torch.device("cpu"), self.config.fit.seed)
        means = [
            (2 * torch.rand(size, generator=generator) - 1)
            * (11 / 12 * weight_std(size[0] - 1, index == 0, shape.w0, shape.c))
            for index, size in enumerate(shape.shapes)
        ]
        stds = list(shape.unfitted(self.config.fit.init_std_scale).prior_std)
        mu, std = (shape.flatten(layers).to(self.ranks.device) for layers in (means, stds))
        return WeightPrior(shape, mu, std, np.ones(shape.size, np.int32))

    def _tiles(self, pool: Pool) -> Points:
        network, device = self.config.network, self.ranks.device
        count = -(-self.config.fit.pool_tiles // self.ranks.count)
        if network.tile:
            crops = [pool.crops(3 * network.tile, 1, 1)[0] for _ in range(count)]
        else:
            crops = pool.crops(PIECE, count * PIECE**2, count)
        parts = []
        for crop in crops:
            height, width = crop.pixels.shape[:2]
            tiling = Tiling(height, width, network.tile, network.overlap, network.top_frequency)
            middle = (tiling.grid[0] - 1) // 2 * tiling.grid[1] + (tiling.grid[1] - 1) // 2
            tile = torch.tensor([middle], device=device)
            parts.append(tiling.cut(planes_of(crop, device), tile, crop.has_colour))
        targets, counts = (torch.cat(column) for column in zip(*parts, strict=True))
        return Points(tiling.inputs(network.embedding, device), targets, counts)

    def step(self, done: float) -> None:
        """One round for every rate."""
        steps = self.config.fit.round_steps
        self.rounds += 1
        for rate, posteriors in enumerate(self.pools):
            if self.rounds <= self.catching_up * (done < 0.5):
                for _ in range(steps):
                    posteriors.step(torch.full((), self.betas[rate], device=self.ranks.device))
                continue
            nats = alternate(posteriors, self.betas[rate], steps, self.ranks)
            change = min(max((nats / self.aims[rate]) ** 0.5, 0.85), 1.15)
            self.betas[rate] = min(max(self.betas[rate] * change, 1e-8), 100.0)

    def held_cost(self) -> float | None:
        return None  # It would take a whole fit. The closed form cannot overshoot, either.

    def finish(self, tensors: dict[str, Tensor], go_on: Callable[[], bool]) -> dict[str, Tensor]:
        return tensors

    def tensors(self) -> dict[str, Tensor]:
        priors = [posteriors.prior for posteriors in self.pools]
        return {
            "prior_mu": torch.stack([prior.mu for prior in priors]),
            "prior_std": torch.stack([prior.std for prior in priors]),
            "kl_shares": torch.from_numpy(np.stack([prior.kl_shares for prior in priors])),
            "beta": torch.tensor(self.betas),
        }
