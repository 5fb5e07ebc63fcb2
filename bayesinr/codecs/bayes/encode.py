"""The `bayes` encoder's entry point, which codes several pictures under one prior.

A picture is a linear *field* in tiles, plus a correction from a small network, the *SIREN*. At the
`fast` effort the field's posterior has a closed form, and the SIREN stays at its prior's mean. The
other efforts improve each picture before its final pass: they fit a posterior over the SIREN, and
then refine the field's through it. Pictures of one size have their SIRENs fitted together.
"""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesinr.codecs.bayes.contents import SIREN_STATE_BITS
from bayesinr.codecs.bayes.field_prior import field_prior_of, siren_prior_of
from bayesinr.codecs.bayes.search.rate_control import ROUGH_STATE_BITS, PictureEncoder
from bayesinr.codecs.bayes.search.recipes import RECIPES, Recipe
from bayesinr.codecs.driver import encode_jobs, require_fitting
from bayesinr.codecs.job import Job, Payload
from bayesinr.entropy.blocks import BLOCK_BITS
from bayesinr.errors import TargetError
from bayesinr.inr.correction.pixels import MOST_POINTS, SMALLEST_AREA, Pixels
from bayesinr.priors.prior import Prior
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort

if TYPE_CHECKING:
    import torch

    from bayesinr.inr.coding import Coded

_JUDGING_POINTS = 2**17  # These are enough to tell whether a SIREN's posterior repays its bytes.
_SIREN_FIT_PROGRESS = (0.1, 0.6)  # The part of the improvement's progress that this fit reports.


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    """Return a payload for each job, or an error for one whose target is out of reach."""
    recipe = RECIPES[effort]

    def start(job: Job, threads: Threads) -> PictureEncoder:
        """Return the encoder of one job."""
        return PictureEncoder(job, prior, recipe, threads)

    improve = partial(_improve, prior, recipe) if recipe.fit_length else None
    if improve:
        require_fitting()
    # Most of the time goes to the trellis on the CPU, so a GPU hardly repays its start.
    return encode_jobs(jobs, start, improve, machine, progress, least_gpu_pixels=math.inf)


def _improve(
    prior: Prior,
    recipe: Recipe,
    machine: Machine,
    encoders: list[PictureEncoder],
    threads: Threads,
    progress: Progress,
) -> None:
    """Fit the SIREN's posterior and then refine the field's, in some pictures of one size."""
    threads.map(PictureEncoder.settle_step_index, encoders)
    if encoders[0].job.picture.area >= SMALLEST_AREA:
        fit_progress = within(progress, *_SIREN_FIT_PROGRESS)
        _fit_sirens(prior, recipe, machine, encoders, threads, fit_progress)
    threads.map(lambda encoder: encoder.refine_field(machine), encoders)


def _fit_sirens(
    prior: Prior,
    recipe: Recipe,
    machine: Machine,
    encoders: list[PictureEncoder],
    threads: Threads,
    progress: Progress,
) -> None:
    """Fit and code a posterior over each picture's SIREN, and give it to the picture's encoder.

    The fit sees one quickly coded sample of the field, and the file will hold another. So a third
    sample judges whether the posterior repays its bytes. One that does not is left with none.
    """
    # These import torch, which the fast effort does without.
    from bayesinr.inr.coders.trellis import TrellisCoder
    from bayesinr.inr.correction.encode import PictureLog, fit_corrections
    from bayesinr.inr.fitting.points import Points

    siren_prior = siren_prior_of(field_prior_of(prior).network, prior.tensors)
    settings = prior.config.posterior.lengthened(recipe.fit_length)
    logs = []
    for encoder in encoders:
        mean_square_per_nat = 2 * encoder.noise**2 / (3 * encoder.job.picture.area)
        logs.append(PictureLog(encoder.job.log, mean_square_per_nat))

    def sample_pixels(state_bits: int, most: int) -> list[Pixels]:
        """Return points of every picture, from its field as coded with this trellis state."""
        return threads.map(lambda encoder: encoder.siren_points(state_bits, most), encoders)

    pixels = sample_pixels(ROUGH_STATE_BITS, MOST_POINTS)

    def fit_on(device: "torch.device") -> list["Coded"]:
        """Return the coded posteriors."""

        def coder_for(block_counts: np.ndarray) -> TrellisCoder:
            """Return a coder that gives each posterior as many bits as this many blocks hold."""
            sizes = BLOCK_BITS // 8 * block_counts
            return TrellisCoder(
                siren_prior.kl_shares, sizes, SIREN_STATE_BITS, settings.stages, device, threads
            )

        def judging_points() -> Points:
            """Return the points of another sample, which a state of another length gives."""
            return Points.of(device, sample_pixels(ROUGH_STATE_BITS + 1, _JUDGING_POINTS))

        return fit_corrections(
            siren_prior,
            Points.of(device, pixels),
            settings,
            coder_for=coder_for,
            logs=logs,
            progress=progress,
            judged_on=judging_points,
        )

    posteriors = machine.run_on_device(fit_on)
    for encoder, (data, kl_bits) in zip(encoders, posteriors, strict=True):
        encoder.set_siren_posterior(data, kl_bits)
