"""The `photo` encoder.

A *pass* quantises a picture's wavelet coefficients at one step, and writes them. The `fast` effort
takes only the passes that find the step. The others first *improve* the picture: they fit a
posterior over the SIREN, and refine what the quantiser is given.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesinr.codecs.description import Referred
from bayesinr.codecs.driver import encode_jobs
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.photo.adaptive_quantisation import (
    AdaptiveQuantisation,
    AnalysedTile,
    choose_adaptive_quantisation,
    forecast_under,
)
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.eye.grain import texture_gains
from bayesinr.codecs.photo.gain_estimation import match_reference
from bayesinr.codecs.photo.layout import TEXTURED_LEVELS
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import analyse, level_sizes, low_gain
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.rate_distortion import squared_error
from bayesinr.codecs.photo.reference import Reference
from bayesinr.codecs.photo.side_information import code_ceilings
from bayesinr.codecs.photo.synthesis import reconstruct_pixels, reconstruct_planes
from bayesinr.codecs.photo.writer import LatentWriter
from bayesinr.codecs.step_search import Forecast, Goal, find_step, first_guess
from bayesinr.errors import TargetError
from bayesinr.image.planes import planes_of
from bayesinr.inr.correction.pixels import SMALLEST_AREA
from bayesinr.inr.network.inference import Siren
from bayesinr.priors.prior import Prior
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort
from bayesinr.step_size import ERROR_WEIGHT, INDICES_PER_OCTAVE, step_of

_SIZE_WINDOW = 0.025  # In log bytes: how far under a budget a file may end.
_PSNR_WINDOW = 0.095  # In dB: how far over a PSNR.
_LOSSLESS_INDEX = 192  # A finer step changes no 8-bit sample.
_ROUGH_WINDOWS = 14  # How much wider the window is for the step that a picture is improved at.
_IMPROVED_DB = 0.5  # What the posterior and refinement add at one step, on photos.
_SURE_MISFIT = 0.5  # A reference with less is used with no trial.
_NAMING_BYTES = 8  # What a file's reference takes of its header.
_POSTERIOR_WORK = 3  # A posterior takes about as long as this many steps of refinement.
# Pixels times steps of refinement. With fewer, recording a step for an H100 takes longer than the
# kernels take for all the steps.
_LEAST_GPU_WORK = 1_200_000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What an effort does."""

    states: int  # Of the quantiser's trellis.
    posterior: int = 0  # How many times the config's steps it is fitted for.
    refinements: tuple[int, int] = (0, 0)  # Steps before the posterior, and after it.

    @property
    def improves(self) -> bool:
        return bool(self.posterior or any(self.refinements))


RECIPES = {
    Effort.FAST: Recipe(states=256),
    Effort.DEFAULT: Recipe(states=256, posterior=1, refinements=(0, 4)),
    Effort.MAX: Recipe(states=1024, posterior=3, refinements=(4, 32)),
}


@dataclass
class _Pass:
    """The result of a pass. Its PSNR is measured only when that is asked for."""

    index: float
    level: Level
    latents: bytes
    psnr: float | None = None


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    """Return a payload for each job, or an error for one whose target is out of reach."""
    recipe = RECIPES[effort]
    return encode_jobs(
        jobs,
        lambda job, threads: _Encoder(job, prior, recipe, threads),
        _improve if recipe.improves else None,
        machine,
        progress,
        least_gpu_pixels=_LEAST_GPU_WORK / max(sum(recipe.refinements), 1),
    )


def _improve(
    machine: Machine, encoders: list["_Encoder"], threads: Threads, progress: Progress
) -> None:
    """Refine the latents, fit the SIREN to them, and refine them again for that SIREN."""
    # These import torch, which the fast effort does without.
    from bayesinr.codecs.photo.posterior import Corrected, coded_posteriors
    from bayesinr.codecs.photo.refine import Refined, Refiner

    recipe, networks, job = encoders[0].recipe, encoders[0].networks, encoders[0].job
    before, after = recipe.refinements
    for_eye = job.target.is_for_eye
    work = before + _POSTERIOR_WORK * recipe.posterior + after
    refiner = Refiner(
        networks=networks, states=recipe.states, for_eye=for_eye, machine=machine, threads=threads
    )
    originals = {x: planes_of(x.source) for x in encoders}
    targets = {x: planes.copy() for x, planes in originals.items()}

    def refine(steps: range, progress: Progress) -> None:
        """Move every picture's target, and give it to its encoder."""
        if steps:
            for encoder in encoders:
                encoder.forget_target()
            pictures = [
                Refined(targets[x], originals[x], x.canvas(x.index), x.siren, x.job.log)
                for x in encoders
            ]
            refiner.refine(pictures, steps, progress)
            threads.map(lambda x: x.take_target(targets[x]), encoders)

    def fit_posteriors(progress: Progress) -> None:
        """Fit and code every picture's SIREN, and give it to its encoder."""
        levels = threads.map(_Encoder.level, encoders)
        pictures = [
            Corrected(level, originals[x], x.threads, x.job.log)
            for x, level in zip(encoders, levels, strict=True)
        ]
        settings = encoders[0].prior.config.posterior.lengthened(recipe.posterior)
        posteriors = coded_posteriors(pictures, for_eye, settings, machine, threads, progress)
        for encoder, coded in zip(encoders, posteriors, strict=True):
            encoder.take_posterior(*coded)

    if for_eye:
        threads.map(lambda x: x.reweigh(originals[x], machine), encoders)
    threads.map(_Encoder.keep_plain, encoders)
    refine(range(before), within(progress, 0, before / work))
    if recipe.posterior and job.picture.area >= SMALLEST_AREA:
        fit_posteriors(within(progress, before / work, 1 - after / work))
    refine(range(before, before + after), within(progress, 1 - after / work, 1))
    threads.map(lambda x: x.judge_against_plain(machine), encoders)


class _Encoder:
    """The state of one picture's encoding. `index` is the step index that it is improved at."""

    def __init__(self, job: Job, prior: Prior, recipe: Recipe, threads: Threads) -> None:
        """Choose the step map, the reference and a first step."""
        self.job, self.prior, self.recipe, self.threads = job, prior, recipe, threads
        self.networks = networks_of(prior)
        self.source = job.picture.with_hidden_filled()
        self.siren_bytes, self.kl_bits = b"", 0.0
        self._last: _Pass | None = None
        self._plain: tuple[int, np.ndarray] | None = None  # Its size and samples, unimproved.
        self.index: float = job.target.step_index if job.step_index is None else job.step_index
        self.adaptive_quantisation = job.adaptive_quantisation or AdaptiveQuantisation()
        self.forecast: Forecast | None = None  # There is one if a size or a PSNR must be met.
        self.referred = Referred.NOTHING
        self.reference: Reference | None = None

        planes = planes_of(self.source)
        self.take_target(planes)
        box = slice(0, job.container.height), slice(0, job.container.width)
        if job.target.map_options and not job.adaptive_quantisation:
            self.adaptive_quantisation, self.index = choose_adaptive_quantisation(
                job,
                [AnalysedTile(box, planes, self.pyramid)].copy,
                self.index,
                textured=self.networks.network.error_hidden > 0,
            )
        del planes  # The passes below need the memory.
        self.index = max(self.index, self.first_index)
        if job.payload_budget is not None or job.target.psnr:
            self.forecast = forecast_under(self.adaptive_quantisation, [(box, self.pyramid)])
            if job.step_index is None:
                self.index = first_guess(self._goal(self.forecast), self.forecast, self.first_index)
        if job.references:
            self._choose_reference(planes_of(self.source), self.index)
        if self.forecast and recipe.improves:
            self.index = self._rough_step(self._goal(self.forecast), self.forecast)

    @property
    def first_index(self) -> int:
        """Return the finest step index. A coefficient of full scale must stay below 2**23 steps."""
        gain = low_gain(level_sizes(*self.job.container.size))
        finest = math.ceil(INDICES_PER_OCTAVE * (math.log2(gain) - 10))
        finest -= min(self.adaptive_quantisation.map.finest_indices, 0)
        return max(finest, 0 if self.job.picture.used else _LOSSLESS_INDEX)

    def reweigh(self, planes: np.ndarray, machine: Machine) -> None:
        """Suit the eye's map to a pass's errors, unless it serves tiles, a focus or a chain too."""
        from bayesinr.codecs.photo.eye.reweighting import reweighted_step_map

        job = self.job
        is_shared = (
            job.adaptive_quantisation or job.target.focus or job.is_referred or self.reference
        )
        if is_shared or self.adaptive_quantisation.map.is_flat:
            return
        decoded = reconstruct_planes(self.level(), self.siren, self.threads)
        self._last = None
        step_map = reweighted_step_map(planes, decoded, self.canvas(self.index), machine)
        if not step_map.is_flat:
            self.adaptive_quantisation = self.adaptive_quantisation._replace(map=step_map)
            self.index = max(self.index, self.first_index)

    def _choose_reference(self, planes: np.ndarray, index: float) -> None:
        """Take the likeliest reference, unless a pass at this step costs less with none."""
        step = step_of(round(index))
        colour = self.job.container.has_colour
        matches = {
            kind: match_reference(reference_planes, self.pyramid, step, colour=colour)
            for kind, reference_planes in self.job.references.items()
        }
        kind = min(matches, key=lambda x: matches[x].misfit)
        best = matches[kind]
        self.referred, self.reference = kind, best.reference
        if best.misfit <= _SURE_MISFIT or self.job.must_refer:
            return
        size_with = len(self._payload(index))
        samples_with = self._decoded(index)
        pass_with = self._last
        self.referred, self.reference, self._last = Referred.NOTHING, None, None
        saved_nats = math.log(256) * (len(self._payload(index)) - size_with - _NAMING_BYTES)
        canvas = self.canvas(index)
        error_without, error_with = (
            squared_error(planes_of(replace(self.source, pixels=samples)) - planes, canvas)
            for samples in (self._decoded(index), samples_with)
        )
        if saved_nats + ERROR_WEIGHT * (error_without - error_with) / canvas.step**2 > 0:
            self.referred, self.reference, self._last = kind, best.reference, pass_with

    def take_target(self, planes: np.ndarray) -> None:
        """Give the quantiser these planes, (height, width, 3) in levels, from now on."""
        self._last = None
        self.pyramid = analyse(planes)

    def take_posterior(self, siren_bytes: bytes, kl_bits: float) -> None:
        """Use this coded sample of the SIREN from now on."""
        self.siren_bytes, self.kl_bits = siren_bytes, kl_bits
        if self._last:
            self._last.psnr = None

    def forget_target(self) -> None:
        """Free the memory of the target and of the last pass, until `take_target` is called."""
        self._last, self.pyramid = None, []

    @property
    def siren(self) -> Siren:
        return coded_siren(self.networks, self.siren_bytes)

    def level(self) -> Level:
        """Return the finest level of a pass at the present step."""
        return self._pass(self.index).level

    def keep_plain(self) -> None:
        """Note the unimproved result for `judge_against_plain`.

        Where there is a size or a PSNR to meet, `finish` judges the result instead.
        """
        if not self.forecast:
            self._plain = len(self._payload(self.index)), self._decoded(self.index)

    def judge_against_plain(self, machine: Machine) -> None:
        """Give up the improvements if rate and distortion together have become worse."""
        from bayesinr.codecs.photo.refine import distortion_rise

        if not self._plain:
            return
        size, before = self._plain
        self._plain = None
        added_nats = math.log(256) * (len(self._payload(self.index)) - size)
        after = self._decoded(self.index)
        eye = machine if self.job.target.is_for_eye else None
        added_nats += distortion_rise(self.source, before, after, self.canvas(self.index), eye)
        if added_nats > 0:
            self._give_up_improvements()

    def _give_up_improvements(self) -> None:
        self.siren_bytes, self.kl_bits = b"", 0.0
        self.take_target(planes_of(self.source))

    def finish(self) -> Payload | TargetError:
        """Find the step that meets the target, and return the payload at that step."""
        job, index = self.job, self.index
        if self.forecast:
            goal = self._goal(self.forecast)
            index = find_step(goal, self.forecast, self.first_index, index)
            # Improvements suit the step that they were made at, and may put a target out of reach.
            is_far = self.index - index > INDICES_PER_OCTAVE
            if self.recipe.improves and (is_far or goal.margin(index) < 0):
                self._give_up_improvements()
                index = find_step(goal, self.forecast, self.first_index, None)
        payload = self._payload(index)
        if job.payload_budget is not None and len(payload) > job.payload_budget:
            if self.adaptive_quantisation.map.is_flat:
                return TooSmall(len(payload))
            self.adaptive_quantisation = AdaptiveQuantisation()
            self._last = None
            return self.finish()
        psnr = self._psnr(index)
        if psnr < (job.target.psnr or 0):
            return job.too_fine(psnr)
        ceilings = self.adaptive_quantisation.ceilings
        if ceilings is not None:
            gains = texture_gains(
                self._pass(index).level, self.siren, self.source, ceilings, self.threads
            )
            payload = self._payload(index, gains)
        planes = self._pass(index).level.exact_planes() if job.is_referred else None
        return Payload(
            payload, psnr, self.kl_bits, 8 * len(self.siren_bytes), self.referred, planes
        )

    def _rough_step(self, goal: Goal, forecast: Forecast) -> float:
        """Return about the step index that will meet `goal` once the picture is improved."""
        window = _ROUGH_WINDOWS * goal.window
        shift = 0.4 * window + (_IMPROVED_DB if self.job.target.psnr else 0)
        rough = Goal(lambda x: goal.margin(x) + shift, goal.forecast + shift, window, goal.sign)
        return find_step(rough, forecast, self.first_index, self.job.step_index and self.index)

    def _goal(self, forecast: Forecast) -> Goal:
        """Return the PSNR or the size to meet, in the form that the step search takes."""
        psnr = self.job.target.psnr
        if psnr:
            return Goal(lambda x: self._psnr(x) - psnr, forecast.psnr - psnr, _PSNR_WINDOW, -1)
        budget = math.log(max(self.job.payload_budget or 0, 1))
        return Goal(
            lambda x: budget - math.log(len(self._payload(x))),
            budget - forecast.log_bytes,
            _SIZE_WINDOW,
            1,
        )

    def canvas(self, index: float) -> Canvas:
        container, step_map = self.job.container, self.adaptive_quantisation.map
        return Canvas(*container.size, container.has_colour, round(index), step_map, self.reference)

    def _pass(self, index: float) -> _Pass:
        """Return a pass at this step. Only the last is kept, since it holds most of the memory."""
        if self._last is None or self._last.index != index:
            self._last = None
            canvas = self.canvas(index)
            # A file's index is whole. Its fraction goes into the price of an error instead.
            weight = ERROR_WEIGHT * 2 ** ((round(index) - index) / 50)
            search = TrellisSearch(
                self.pyramid, canvas, self.threads, states=self.recipe.states, error_weight=weight
            )
            writer = LatentWriter(search)
            level = run_context_model(self.networks, canvas, writer, self.threads)
            if self.adaptive_quantisation.ceilings is not None:
                code_ceilings(writer.coder, canvas.map, self.adaptive_quantisation.ceilings)
            self._last = _Pass(index, level, writer.coder.written())
        return self._last

    def _payload(self, index: float, gains: tuple[int, ...] = (0,) * TEXTURED_LEVELS) -> bytes:
        step_map, ceilings = self.adaptive_quantisation
        head = round(index), self.recipe.states, self.siren_bytes, self._pass(index).latents
        gains = () if ceilings is None else gains
        return PhotoPayload(*head, not step_map.is_flat, gains, self.referred).pack()

    def _decoded(self, index: float) -> np.ndarray:
        """Return the samples that a decoder makes of a pass at this step."""
        return reconstruct_pixels(
            self._pass(index).level, self.siren, self.job.picture, self.threads
        )

    def _psnr(self, index: float) -> float:
        result = self._pass(index)
        if result.psnr is None:
            result.psnr = self.job.psnr(self._decoded(index))
        return result.psnr
