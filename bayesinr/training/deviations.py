"""Fitting the standard deviations of the prior over a SIREN that corrects pictures.

The `photo` and `bayes` trainers first train that SIREN's weights, which become the prior's mean.
This last stage then finds how far a picture's posterior strays from each weight. It runs the rounds
of `inr/prior.py` on some crops, with the mean held still.
"""

from collections.abc import Callable

import numpy as np

from bayesinr.image.picture import Picture
from bayesinr.inr.correction.pixels import SMALLEST_AREA, Pixels
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.inr.posterior import Posteriors
from bayesinr.inr.prior import PriorFit
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.devices import seeded
from bayesinr.training.trainer import Setup

CROP_SIDE = 256
_CROP_COUNT = 24
_QUALITY_SHARES = (0.1, 0.85)  # The crops are spread over this part of the range of qualities.
_POINTS_PER_STEP = 1536  # From each crop.
_ROUND_STEPS = 12
_FIRST_ROUND_STEPS = 80  # At first the posteriors start from nothing.


def fitted_deviations(
    prior: WeightPrior,
    pixels_of: Callable[[Picture, float], Pixels],
    setup: Setup,
    go_on: Callable[[], bool],
    *,
    area_scale: float,
    most_rounds: int,
    most_std: np.ndarray | None = None,
) -> Tensors:
    """Return the tensors `prior_std` and `kl_shares`, or none if time or area is too short.

    `pixels_of` codes a crop at a share of the range of qualities. A crop's error counts as that of
    a picture `area_scale` times its area. `go_on` says whether there is time left, and `most_std`
    limits each weight's deviation.

    Adam's noise in the posteriors' means counts as spread, so every round widens the prior a
    little. Rounds must therefore be bounded by `most_rounds`, and not by time alone.
    """
    ranks = setup.ranks
    area = _CROP_COUNT * CROP_SIDE**2
    crops = setup.pool.crops(CROP_SIDE, area, _CROP_COUNT, least_area=SMALLEST_AREA)
    all_ranks_have_crops = ranks.agree(crops[0].area >= SMALLEST_AREA) >= 0.99
    if not all_ranks_have_crops or not go_on():
        return {}
    coded_crops = []
    for crop, quality_share in zip(crops, np.linspace(*_QUALITY_SHARES, len(crops)), strict=True):
        coded_crops.append(pixels_of(crop, float(quality_share)))
        if not go_on():
            return {}
    points = Points.of(ranks.device, coded_crops, area_scale)
    del coded_crops  # They are large, and `points` has a copy.

    settings = setup.config.posterior.model_copy(update={"max_points": _POINTS_PER_STEP})
    fit = PriorFit(
        Posteriors(prior, points, settings, seeded(ranks.device)),
        beta=1.0,  # The error is in nats too.
        wanted_nats=None,
        process_mean=ranks.mean,
        move_mean=False,
        most_std=most_std,
    )
    if setup.log is not None:
        fit.log_to(setup.log.extend, "deviations")
    for number in range(most_rounds):
        if not go_on():
            break
        fit.run_round(_ROUND_STEPS if number else _FIRST_ROUND_STEPS)
    return {"prior_std": fit.prior.std, "kl_shares": fit.prior.kl_shares}
