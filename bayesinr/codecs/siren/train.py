"""Fitting a `siren` prior to the tiles of some pictures.

A prior has one or more *rates*, each of which is a set of means and deviations for one number of
bits per pixel. Each rate has a pool of tiles and a fit of its own, which goes in *rounds*: a few
steps on the tiles' posteriors, and then an update of the prior. `inr/prior.py` does those.
"""

import math

import numpy as np

from bayesinr.codecs.siren.config import SirenConfig, weight_prior_of
from bayesinr.codecs.siren.tiles import OUTPUT_LEVELS, Tiling
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.inr.posterior import Posteriors
from bayesinr.inr.prior import PriorFit
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.devices import seeded
from bayesinr.training.pool import PIECE, Pool
from bayesinr.training.trainer import Setup, Trainer

FIRST_BETA = 0.002  # The weight of the KL to start from, at one bit per pixel.
_CATCH_UP_ROUNDS = 20  # New posteriors take this long to be worth setting a fitted prior by.
_MOST_OVERRUN = 1.5  # A fit whose KL ends above this many times its rate has fallen short.
# To measure a prior is to code pictures with it, which takes minutes under COMBINER's recipes. So a
# config whose posteriors take more steps than this is measured only in a long run,
_ALWAYS_MEASURED_STEPS = 2000
_MEASURED_STEPS_PER_SECOND = 50  # which has a second for each so many of those steps.


class SirenTrainer(Trainer):
    """The state of one fit of a `siren` prior, which `fit-prior` drives a round at a time."""

    held_side = 64
    held_pixels = 4 * 64**2

    def __init__(self, setup: Setup) -> None:
        """Cut a pool of tiles for each rate, and start from the setup's prior if it has one."""
        self._config: SirenConfig = setup.config
        self._ranks = setup.ranks
        self._round_count = 0
        self._catch_up_rounds = _CATCH_UP_ROUNDS if setup.start else 0
        self._fits: list[PriorFit] = []

        settings = self._config.fit
        generator = seeded(setup.ranks.device, int(setup.pool.rng.integers(2**32)))
        for rate, bpp in enumerate(settings.rates_bpp):
            if setup.start:
                prior = weight_prior_of(setup.start, rate)
                beta = float(setup.start.tensors["beta"][rate])
            else:
                shape = self._config.network.shape
                prior = WeightPrior.unfitted(shape, settings.init_std_scale, settings.seed)
                beta = FIRST_BETA / bpp
            points = self._random_tiles(setup.pool)
            tile_pixels = setup.ranks.agree(float(points.error_weights[..., 0].sum(1).mean()))
            posteriors = Posteriors(prior, points, self._config.posterior, generator)
            fit = PriorFit(posteriors, beta, bpp * tile_pixels * math.log(2), setup.ranks.mean)
            if setup.log is not None:
                fit.log_to(setup.log.extend, f"{bpp:g} bpp", OUTPUT_LEVELS**2 / (3 * tile_pixels))
            self._fits.append(fit)

    @classmethod
    def least_seconds_to_measure(cls, config: SirenConfig) -> float:
        """Return a time limit that grows with the steps that the config takes to code a picture."""
        steps = config.posterior.steps
        return steps / _MEASURED_STEPS_PER_SECOND if steps > _ALWAYS_MEASURED_STEPS else 0

    @classmethod
    def pictures_to_watch(cls, held: list[Picture], pool: Pool) -> list[Picture]:
        """Return only the held-aside pictures, since this trainer judges no checkpoints."""
        return held

    def step(self, done: float) -> None:
        """Run one round for every rate. `done` is the share of the run that has gone.

        A prior that was fitted before stays as it is, until the new posteriors have caught up.
        """
        self._round_count += 1
        is_catching_up = self._round_count <= self._catch_up_rounds and done < 0.5
        for fit in self._fits:
            if is_catching_up:
                fit.fit_posteriors(self._config.fit.round_steps)
            else:
                fit.run_round(self._config.fit.round_steps)

    def shortfall(self) -> str | None:
        """Return a remark on the first rate whose KL ended far too high, if there is one."""
        for fit, bpp in zip(self._fits, self._config.fit.rates_bpp, strict=True):
            overrun = fit.nats / fit.wanted_nats if fit.wanted_nats else 0
            if overrun > _MOST_OVERRUN:
                return f"its KL ended at {overrun * bpp:.2f} bpp, for a rate of {bpp:g}"
        return None

    def tensors(self) -> Tensors:
        """Return a copy of the prior as it stands."""
        return tensors_of([fit.prior for fit in self._fits], [fit.beta for fit in self._fits])

    def _random_tiles(self, pool: Pool) -> Points:
        """Return this process's share of a pool of tiles, each the middle one of a random crop."""
        network = self._config.network
        count = math.ceil(self._config.fit.pool_tiles / self._ranks.count)
        if network.tile:  # A crop of three tiles a side gives the middle one all its overlap.
            crops = [pool.crops(3 * network.tile, 1, 1)[0] for _ in range(count)]
        else:
            crops = pool.crops(PIECE, count * PIECE**2, count)
        targets = []
        error_weights = []
        for crop in crops:
            tiling = Tiling(crop.pixels.shape[0], crop.pixels.shape[1], network)
            rows, columns = tiling.grid
            middle = np.array([(rows - 1) // 2 * columns + (columns - 1) // 2])
            tile_targets, tile_weights = tiling.cut(planes_of(crop), middle, crop.has_colour)
            targets.append(tile_targets)
            error_weights.append(tile_weights)
        inputs = tiling.inputs()  # They are the same for every crop's tiles.
        return Points.on(
            self._ranks.device, inputs, np.concatenate(targets), np.concatenate(error_weights)
        )


def tensors_of(priors: list[WeightPrior], betas: list[float]) -> Tensors:
    """Return the tensors of a prior's file, from each rate's Gaussian and its beta."""
    return {
        "prior_mu": np.stack([prior.mu for prior in priors]),
        "prior_std": np.stack([prior.std for prior in priors]),
        "kl_shares": np.stack([prior.kl_shares for prior in priors]),
        "beta": np.array(betas, np.float32),
    }
