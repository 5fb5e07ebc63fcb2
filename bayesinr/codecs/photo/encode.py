"""The `photo` encoder, which turns each *job* (a picture and its target) into a payload.

`job_encoder.py` finds a job's quantiser step and writes its *latents*, the quantised wavelet
coefficients. At efforts above `fast`, this module first *improves* the picture in two ways:

- It fits a posterior over the *SIREN*, the small network that corrects the decoded pixels. That is
  done on a sample of the pixels, so it takes about as long for a picture of any size.
- It *refines* the quantiser's input, by moving it to where the whole decoder does best. That takes
  time for each pixel, so on a CPU a large picture's refinement is *rationed*.
"""

from dataclasses import replace
from functools import partial

from bayesinr.codecs.driver import encode_jobs, require_fitting
from bayesinr.codecs.job import Job, Payload
from bayesinr.codecs.photo.job_encoder import JobEncoder
from bayesinr.codecs.photo.recipes import RECIPES, Recipe
from bayesinr.codecs.photo.refine import Refined, Refiner
from bayesinr.codecs.photo.refinement_budget import allot_steps, refine_allotted
from bayesinr.errors import TargetError
from bayesinr.image.planes import planes_of
from bayesinr.inr.correction.pixels import SMALLEST_AREA
from bayesinr.priors.prior import Prior
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine, need_torch, require_torch_installed
from bayesinr.runtime.memory import release_freed_memory
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort

_POSTERIOR_WORK = 3  # A posterior takes about as long as this many steps of refinement.
# Pixels times steps of refinement. With fewer, recording a step for an H100 takes longer than the
# kernels take for all the steps.
_LEAST_GPU_WORK = 1_200_000
_RATIONED_REFINING_SHARE = 0.6  # Of the time that improving a large picture takes.
_LEAST_MEAN_STEPS = 0.4  # However large a picture in tiles is, its pixels get so many steps.


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    """Return a payload for each job, or an error for one whose target is out of reach."""
    recipe = RECIPES[effort]
    if recipe.improves:
        # Torch takes memory that a large picture needs for its pass, so it is imported after that.
        if all(recipe.is_rationed(job.uncut_area) for job in jobs):
            require_torch_installed()
        else:
            require_fitting()
    return encode_jobs(
        jobs,
        lambda job, threads: JobEncoder(job, prior, recipe.for_area(job.uncut_area), threads),
        partial(_improve, recipe) if recipe.improves else None,
        machine,
        progress,
        least_gpu_pixels=_LEAST_GPU_WORK / max(sum(recipe.refinements), 1),
    )


def _improve(
    recipe: Recipe,
    machine: Machine,
    encoders: list[JobEncoder],
    threads: Threads,
    progress: Progress,
) -> None:
    """Improve some pictures, of one size in either orientation, one target and one recipe."""
    first = encoders[0]
    for_eye = first.job.target.is_for_eye
    refiner_type = Refiner
    if machine.uses_torch():
        from bayesinr.codecs.photo.device_refinement import DeviceRefiner

        refiner_type = DeviceRefiner
    refiner = refiner_type(
        networks=first.networks,
        states=recipe.states,
        for_eye=for_eye,
        machine=machine,
        threads=threads,
        move_noise=0 if first.job.target.map_options else recipe.move_noise,
    )
    if for_eye:
        threads.map(lambda encoder: encoder.reweigh(machine), encoders)
    if recipe.is_rationed(first.job.uncut_area) and not machine.uses_torch():
        (encoder,) = encoders  # A CPU takes one picture at a time.
        _improve_rationed(encoder, refiner, progress)
    else:
        _improve_fully(encoders, refiner, progress)


def _improve_fully(encoders: list[JobEncoder], refiner: Refiner, progress: Progress) -> None:
    """Refine the latents, fit the SIREN to them, and refine them again for that SIREN."""
    recipe = encoders[0].recipe
    threads = refiner.threads
    before, after = recipe.refinements
    work = before + _POSTERIOR_WORK * recipe.posterior + after
    originals = {encoder: planes_of(encoder.source) for encoder in encoders}
    quantiser_inputs = {encoder: planes.copy() for encoder, planes in originals.items()}
    # The pass that the plain result and the posterior need can be the first step's too.
    taped_levels = {
        encoder: encoder.taped_pass()
        for encoder in encoders
        if after and refiner.takes_tape(encoder.canvas(encoder.index))
    }

    def refine(steps: range, progress: Progress) -> None:
        """Refine every picture's input to the quantiser, and give it to its encoder."""
        if not steps:
            return
        for encoder in encoders:
            encoder.forget_input()
        pictures = [
            Refined(
                target=quantiser_inputs[encoder],
                planes=originals[encoder],
                canvas=encoder.canvas(encoder.index),
                siren=encoder.siren,
                log=encoder.job.log,
                taped_levels=taped_levels.pop(encoder, None),
            )
            for encoder in encoders
        ]
        refiner.refine(pictures, steps, progress)
        threads.map(lambda encoder: encoder.take_input(quantiser_inputs[encoder]), encoders)

    threads.map(JobEncoder.keep_plain, encoders)
    refine(range(before), within(progress, 0, before / work))
    _fit_posteriors(encoders, refiner, within(progress, before / work, 1 - after / work))
    refine(range(before, before + after), within(progress, 1 - after / work, 1))
    threads.map(lambda encoder: encoder.judge_against_plain(refiner.machine), encoders)


def _improve_rationed(encoder: JobEncoder, refiner: Refiner, progress: Progress) -> None:
    """Refine the windows of a large picture that gain most, and then fit the SIREN.

    In this order the picture takes only one pass, whose latents both the SIREN and the file get.
    A tile has its share of the work, by its share of the whole picture.
    """
    recipe = encoder.recipe
    mean_steps = max(recipe.most_work / encoder.job.uncut_area, _LEAST_MEAN_STEPS)
    refiner = replace(refiner, ends_coarsely=not encoder.job.target.map_options)
    encoder.aim_step()
    allotments = allot_steps(
        encoder.pyramid,
        encoder.canvas(encoder.index),
        work=mean_steps * encoder.job.picture.area,
        most_steps=sum(recipe.refinements) - int(refiner.ends_coarsely),
    )
    encoder.forget_input()
    target = planes_of(encoder.source)
    refining = within(progress, 0, _RATIONED_REFINING_SHARE)
    if not refine_allotted(refiner, target, allotments, encoder.siren, encoder.job.log, refining):
        target = planes_of(encoder.source)
    # Each of the later stages comes near the peak of memory, and needs what the last freed.
    release_freed_memory()
    encoder.take_input(target)
    del target
    release_freed_memory()
    encoder.settle_latents()
    release_freed_memory()
    _fit_posteriors([encoder], refiner, within(progress, _RATIONED_REFINING_SHARE, 1))
    release_freed_memory()


def _fit_posteriors(encoders: list[JobEncoder], refiner: Refiner, progress: Progress) -> None:
    """Fit and code every picture's SIREN on the refiner's machine, and give it to its encoder."""
    first = encoders[0]
    if not first.recipe.posterior or first.job.picture.area < SMALLEST_AREA:
        return
    need_torch()
    from bayesinr.codecs.photo.posterior import Corrected, coded_posteriors

    levels = refiner.threads.map(JobEncoder.level, encoders)
    pictures = [
        Corrected(level, encoder.source, encoder.threads, encoder.job.log)
        for encoder, level in zip(encoders, levels, strict=True)
    ]
    settings = first.prior.config.posterior.lengthened(first.recipe.posterior)
    posteriors = coded_posteriors(
        pictures, refiner.for_eye, settings, refiner.machine, refiner.threads, progress
    )
    for encoder, coded in zip(encoders, posteriors, strict=True):
        encoder.take_posterior(*coded)
