"""One *job* of the `photo` encoder, a picture and its target, from its first step to its payload.

A *pass* quantises a picture's wavelet coefficients at one step, and writes the resulting *latents*.
The `fast` effort takes only the passes that find the step. The others first have `encode.py`
*improve* the picture, which gives the quantiser a better input and the decoder a better *SIREN*,
the small network that corrects the decoded pixels.

- *Planes* are luma and two chromas: (height, width, 3), on the scale of 8-bit samples.
- An *index* is the logarithm of a quantiser step. A *forecast* is a quick estimate of the size and
  the PSNR at every index, and a pass's *margin* is how far it is on the right side of its target.
- A *step map* varies the step over the picture, for `--tune eye` or `--focus`. Its *ceilings* limit
  the noise that a decoder may add as texture.
- A *reference* is an earlier picture that this one may be predicted from.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesinr.codecs.description import Referred
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.photo.adaptive_quantisation import (
    AdaptiveQuantisation,
    AnalysedTile,
    choose_adaptive_quantisation,
    forecast_under,
)
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import coded_levels, run_context_model
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.eye.grain import texture_gains
from bayesinr.codecs.photo.gain_estimation import match_reference
from bayesinr.codecs.photo.gradient.tape import TapedLevel
from bayesinr.codecs.photo.layout import TEXTURED_LEVELS
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import analyse, level_sizes, low_gain
from bayesinr.codecs.photo.quantiser import FinalSearch, TrellisSearch
from bayesinr.codecs.photo.rate_distortion import distortion_rise, squared_error
from bayesinr.codecs.photo.recipes import Recipe
from bayesinr.codecs.photo.reference import Reference
from bayesinr.codecs.photo.side_information import code_ceilings
from bayesinr.codecs.photo.synthesis import reconstruct_pixels, reconstruct_planes
from bayesinr.codecs.photo.windows import parts_of, planes_in
from bayesinr.codecs.photo.writer import LatentWriter
from bayesinr.codecs.step_search import Forecast, Goal, corrected_guess, find_step, first_guess
from bayesinr.errors import TargetError
from bayesinr.image.planes import planes_of
from bayesinr.inr.network.inference import Siren
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT, INDICES_PER_OCTAVE, step_of

_SIZE_WINDOW = 0.025  # In log bytes: how far under a budget a file may end.
_PSNR_WINDOW = 0.095  # In dB: how far over a PSNR.
_LOSSLESS_INDEX = 192  # A finer step changes no 8-bit sample.
_ROUGH_WINDOWS = 14  # How much wider the window is for the step that a picture is improved at.
_IMPROVED_DB = 0.5  # What the posterior and refinement add at one step, on photos.
# What improving still adds to a pass's margin once the step is aimed, in dB and in log bytes.
_COMING_DB = 0.22
_COMING_LOG_BYTES = 0.01
_ROUGH_SHIFT = 0.4  # The share of that wider window which lies on the wrong side of the target.
# A reference's *misfit* is about the share of its bits that the picture would still take with it.
_SURE_MISFIT = 0.5  # A reference with less is used with no trial.
_NAMING_BYTES = 8  # What a file's reference takes of its header.


@dataclass
class _Pass:
    """The result of a pass. Its PSNR is measured only when that is asked for."""

    index: float
    level: Level  # The finest level of the decoded pyramid, from which the pixels are made.
    latents: bytes
    psnr: float | None = None


class JobEncoder:
    """The state of one picture's encoding. `index` is the step index that it is improved at."""

    def __init__(self, job: Job, prior: Prior, recipe: Recipe, threads: Threads) -> None:
        """Choose the step map, the reference and a first step."""
        self.job = job
        self.prior = prior
        self.recipe = recipe
        self.threads = threads
        self.networks = networks_of(prior)
        # Samples that will not be seen, as under zero alpha, get values that are cheap to code.
        self.source = job.picture.with_hidden_filled()
        self.siren_bytes = b""  # With none, the SIREN is the prior's mean.
        self.kl_bits = 0.0
        self._last: _Pass | None = None
        self._plain: tuple[int, np.ndarray] | None = None  # Its size and samples, unimproved.
        self.index: float = job.target.step_index if job.step_index is None else job.step_index
        self.adaptive_quantisation = job.adaptive_quantisation or AdaptiveQuantisation()
        self.forecast: Forecast | None = None  # There is one if a size or a PSNR must be met.
        self.referred = Referred.NOTHING
        self.reference: Reference | None = None

        planes = planes_of(self.source)
        self.take_input(planes)
        box = slice(0, job.container.height), slice(0, job.container.width)
        # A tile's job comes with its piece of the whole picture's map.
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

    def reweigh(self, machine: Machine) -> None:
        """Adjust the step map of `--tune eye` to the errors that a pass really leaves.

        The map stays as it is if it also serves other tiles or a focus, or if the picture predicts
        another or is predicted.
        """
        from bayesinr.codecs.photo.eye.reweighting import reweighted_step_map

        job = self.job
        is_shared = (
            job.adaptive_quantisation or job.target.focus or job.is_referred or self.reference
        )
        if is_shared or self.adaptive_quantisation.map.is_flat:
            return
        decoded = reconstruct_planes(self.level(), self.siren, self.threads)
        self._last = None
        planes = planes_of(self.source)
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
        kind = min(matches, key=lambda kind: matches[kind].misfit)
        best = matches[kind]
        self.referred = kind
        self.reference = best.reference
        if best.misfit <= _SURE_MISFIT or self.job.must_refer:
            return
        size_with = len(self._payload(index))
        samples_with = self._decoded(index)
        pass_with = self._last
        self.referred = Referred.NOTHING
        self.reference = None
        self._last = None
        saved_nats = math.log(256) * (len(self._payload(index)) - size_with - _NAMING_BYTES)
        canvas = self.canvas(index)
        error_without, error_with = (
            squared_error(planes_of(replace(self.source, pixels=samples)) - planes, canvas)
            for samples in (self._decoded(index), samples_with)
        )
        if saved_nats + ERROR_WEIGHT * (error_without - error_with) / canvas.step**2 > 0:
            self.referred = kind
            self.reference = best.reference
            self._last = pass_with

    def aim_step(self) -> None:
        """Correct the rough step by what its pass gave, without making another pass.

        Refinement then suits nearly the final step, and the last search often needs only one pass.
        """
        if not self.forecast:
            return
        goal = self._goal(self.forecast)
        margin = goal.margin(self.index)
        margin += _COMING_DB if self.job.target.psnr else _COMING_LOG_BYTES
        aimed = corrected_guess(goal, self.forecast, self.first_index, self.index, margin)
        # The forecast's slope holds only nearby, and a nearly flat picture's hardly at all.
        if abs(aimed - self.index) < INDICES_PER_OCTAVE / 2:
            self.index = aimed

    def take_input(self, planes: np.ndarray) -> None:
        """Give the quantiser these planes from now on."""
        self._last = None
        self.pyramid = analyse(planes)

    def take_posterior(self, siren_bytes: bytes, kl_bits: float) -> None:
        """Use this coded sample of the SIREN from now on."""
        self.siren_bytes = siren_bytes
        self.kl_bits = kl_bits
        if self._last:
            self._last.psnr = None

    def forget_input(self) -> None:
        """Free the quantiser's input and the last pass, until `take_input` is called."""
        self._last = None
        self.pyramid = []

    def taped_pass(self) -> list[TapedLevel]:
        """Make the pass at the present step, and return its levels for a gradient to go through.

        If there is such a pass already, the list is empty.
        """
        if self._last:
            return []
        writer = self._writer(self.index, TrellisSearch)
        canvas = writer.search.canvas
        levels = list(coded_levels(self.networks, canvas, writer, self.threads, TapedLevel))
        self._last = _Pass(self.index, levels[-1], self._latents(writer))
        return levels

    def settle_latents(self) -> None:
        """Make the pass at the present step, and free its input if no other pass can follow."""
        self._pass(self.index, TrellisSearch if self.forecast else FinalSearch)
        if not self.forecast:
            self.pyramid = []

    @property
    def siren(self) -> Siren:
        """Return the SIREN as a decoder will have it."""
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
        if not self._plain:
            return
        size, before = self._plain
        self._plain = None
        added_nats = math.log(256) * (len(self._payload(self.index)) - size)
        after = self._decoded(self.index)
        eye = machine if self.job.target.is_for_eye else None
        pictures = [
            replace(self.source, pixels=samples, stored=None) for samples in (before, after)
        ]
        for window, canvas in parts_of(self.canvas(self.index)):
            old, new = (planes_in(picture, window) for picture in pictures)
            added_nats += distortion_rise(planes_in(self.source, window), old, new, canvas, eye)
        if added_nats > 0:
            self._give_up_improvements()

    def _give_up_improvements(self) -> None:
        """Go back to the prior's SIREN, and to quantising the picture itself."""
        self.siren_bytes = b""
        self.kl_bits = 0.0
        self.take_input(planes_of(self.source))

    def finish(self) -> Payload | TargetError:
        """Find the step that meets the target, and return the payload at that step."""
        job = self.job
        index = self.index
        if self.forecast:
            goal = self._goal(self.forecast)
            index = find_step(goal, self.forecast, self.first_index, index)
            # Improvements suit the step that they were made at, and may put a target out of reach.
            is_far = self.index - index > INDICES_PER_OCTAVE
            if self.recipe.improves and (is_far or goal.margin(index) < 0):
                self._give_up_improvements()
                index = find_step(goal, self.forecast, self.first_index, None)
        else:
            self.settle_latents()
        payload = self._payload(index)
        if job.payload_budget is not None and len(payload) > job.payload_budget:
            if self.adaptive_quantisation.map.is_flat:
                return TooSmall(len(payload))
            # The step map takes bytes too, so the budget may yet be met without it.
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
        shift = _ROUGH_SHIFT * window
        if self.job.target.psnr:
            shift += _IMPROVED_DB
        rough = Goal(
            lambda index: goal.margin(index) + shift, goal.forecast + shift, window, goal.sign
        )
        # A job may come with a step that a survey found, and then the search starts there.
        start = self.index if self.job.step_index else self.job.step_index
        return find_step(rough, forecast, self.first_index, start)

    def _goal(self, forecast: Forecast) -> Goal:
        """Return the PSNR or the size to meet, in the form that the step search takes."""
        psnr = self.job.target.psnr
        if psnr:
            return Goal(
                lambda index: self._psnr(index) - psnr, forecast.psnr - psnr, _PSNR_WINDOW, -1
            )
        log_budget = math.log(max(self.job.payload_budget or 0, 1))
        return Goal(
            lambda index: log_budget - math.log(len(self._payload(index))),
            log_budget - forecast.log_bytes,
            _SIZE_WINDOW,
            1,
        )

    def canvas(self, index: float) -> Canvas:
        """Return the picture's size, step, step map and reference, for a pass at this index."""
        container = self.job.container
        step_map = self.adaptive_quantisation.map
        return Canvas(*container.size, container.has_colour, round(index), step_map, self.reference)

    def _pass(self, index: float, search_type: type[TrellisSearch] = TrellisSearch) -> _Pass:
        """Return a pass at this step. Only the last is kept, since it holds most of the memory."""
        if self._last is None or self._last.index != index:
            self._last = None
            writer = self._writer(index, search_type)
            level = run_context_model(self.networks, writer.search.canvas, writer, self.threads)
            self._last = _Pass(index, level, self._latents(writer))
        return self._last

    def _writer(self, index: float, search_type: type[TrellisSearch]) -> LatentWriter:
        """Return what quantises and writes the latents in a pass at this step."""
        # A file's index is whole. Its fraction goes into the price of an error instead.
        weight = ERROR_WEIGHT * 2 ** ((round(index) - index) / 50)
        search = search_type(
            self.pyramid,
            self.canvas(index),
            self.threads,
            states=self.recipe.states,
            error_weight=weight,
        )
        return LatentWriter(search)

    def _latents(self, writer: LatentWriter) -> bytes:
        """End a pass's stream with any ceilings, and return its bytes."""
        step_map, ceilings = self.adaptive_quantisation
        if ceilings is not None:
            code_ceilings(writer.coder, step_map, ceilings)
        return writer.coder.written()

    def _payload(self, index: float, gains: tuple[int, ...] = (0,) * TEXTURED_LEVELS) -> bytes:
        """Return the payload of a pass at this step.

        `gains` are the texture's strength at each level. Zeros hold their place until the end.
        """
        step_map, ceilings = self.adaptive_quantisation
        payload = PhotoPayload(
            step_index=round(index),
            states=self.recipe.states,
            blocks=self.siren_bytes,
            latents=self._pass(index).latents,
            has_map=not step_map.is_flat,
            gains=() if ceilings is None else gains,
            referred=self.referred,
        )
        return payload.pack()

    def _decoded(self, index: float) -> np.ndarray:
        """Return the samples that a decoder makes of a pass at this step."""
        return reconstruct_pixels(
            self._pass(index).level, self.siren, self.job.picture, self.threads
        )

    def _psnr(self, index: float) -> float:
        """Return the PSNR in dB that a pass at this step decodes to."""
        result = self._pass(index)
        if result.psnr is None:
            result.psnr = self.job.psnr(self._decoded(index))
        return result.psnr
