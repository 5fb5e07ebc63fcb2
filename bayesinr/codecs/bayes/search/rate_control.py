"""Rate control: coding one picture so that it meets a quality, a PSNR, or a budget of bytes or KL.

The one control is the *step index*, a logarithmic scale on which a larger number is a coarser
picture. A file names only a *noise index*, which is the step index rounded to a multiple of eight,
and that decides the side information and so the prior of the linear field. The rest of the step
index gives the field a few more or fewer bits than that prior expects, so sizes vary smoothly.

The field's bits are found by a search through a trellis, whose time doubles with each bit of its
*state*. A *rough* pass uses a short state. The SIREN is the network that corrects the field.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.contents import Contents, no_bits
from bayesinr.codecs.bayes.decode import decode_field, decode_siren, reconstruct_pixels
from bayesinr.codecs.bayes.field_prior import field_prior_of, siren_prior_of
from bayesinr.codecs.bayes.noise import (
    NOISE_INDEX_STRIDE,
    nearest_noise_index,
    noise_of,
    step_index_for_quality,
)
from bayesinr.codecs.bayes.points import pixels_of
from bayesinr.codecs.bayes.search.analysis import TiledPictures, colour_planes
from bayesinr.codecs.bayes.search.mode_decision import choose_orientations, choose_side_information
from bayesinr.codecs.bayes.search.posterior import code_field
from bayesinr.codecs.bayes.search.recipes import Recipe, is_small
from bayesinr.codecs.bayes.search.tile_costs import tile_costs_of
from bayesinr.codecs.bayes.side_information import SideInformation
from bayesinr.codecs.bayes.variances import expected_bits, is_coded
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.step_search import Forecast, Goal, find_step
from bayesinr.errors import TargetError
from bayesinr.inr.correction.pixels import Pixels
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import INDICES_PER_OCTAVE

ROUGH_STATE_BITS = 12
_SIZE_WINDOW = 0.02  # A search stops when the expected size is within this share under its budget,
_PSNR_WINDOW = 0.095  # or when the PSNR is within this many dB over its target.
_ROUGH_PSNR_WINDOW = 4 * _PSNR_WINDOW
_ROUGH_SHORTFALL_DB = 0.2  # What the two fits and the longer state will add to a rough pass.
_LOSSLESS_STEP_INDEX = 128  # A finer step changes no 8-bit sample.
_SAME_ORIENTATIONS = 6  # Noise indices this far apart have the same best bases, or nearly.
_KEPT_DECISIONS = 2  # A search ends by going to and fro between two noise indices.
_LARGEST_SIREN_SHARE = 0.25  # The SIREN's posterior may take less than this share of a budget.


class _Decision(NamedTuple):
    """The side information that was chosen at one noise index."""

    side: SideInformation
    log_variances: np.ndarray  # The prior that it gives each of the field's weights.


class _Estimate(NamedTuple):
    """The size of a payload at one step index, which is known without any trellis search."""

    decision: _Decision
    bits_before_field: int  # The side information's and the SIREN's. This count is exact.
    field_bits: int  # What the prior expects the field to need.

    @property
    def whole_bytes(self) -> int:
        """Return the payload's size, rounded up to bytes."""
        return -(-(self.bits_before_field + self.field_bits) // 8)


class PictureEncoder:
    """The encoder of one picture.

    `finish` alone gives a payload. For a better one, call `settle_step_index`, then
    `set_siren_posterior`, and then `refine_field` before it.
    """

    def __init__(self, job: Job, prior: Prior, recipe: Recipe, threads: Threads) -> None:
        """Cut the picture into tiles, and forecast its sizes if the target will need a search."""
        self.job = job
        self._recipe = recipe
        self._settings = recipe.settings_for(job.picture.area)
        self._threads = threads
        self._field_prior = field_prior_of(prior)
        self._siren_prior = siren_prior_of(self._field_prior.network, prior.tensors)

        self._siren_bits = no_bits()
        self._siren_kl_bits = 0.0
        self._step_index: float = step_index_for_quality(job.target)
        # Only a picture of more than 8 bits has a `used` range, and it gains from finer steps.
        self._finest_index = 0 if job.picture.used else _LOSSLESS_STEP_INDEX

        self._tiled = self._tile_original()
        self._oriented_at: int | None = None  # The noise index that chose the bases and turns.
        self._decisions: dict[int, _Decision] = {}  # By noise index, with the last used at the end.
        self._forecast = None
        if job.payload_budget is not None or job.kl_budget is not None or job.target.psnr:
            self._forecast = Forecast(self._tiled.dct_coefficients())

    @property
    def noise(self) -> float:
        """Return the noise's standard deviation at the settled step index, in 8-bit levels."""
        return noise_of(nearest_noise_index(self._step_index))

    def settle_step_index(self) -> None:
        """Find about where the target will be met, once the posteriors have been fitted there."""
        if not self._forecast:
            return
        if self.job.target.psnr:
            least_psnr = self.job.target.psnr - _ROUGH_SHORTFALL_DB - _ROUGH_PSNR_WINDOW / 2
            self._step_index, _ = self._search_psnr(
                self._forecast, least_psnr, _ROUGH_PSNR_WINDOW, ROUGH_STATE_BITS, start=None
            )
        else:
            self._step_index = self._search_budget(self._forecast, start=None)

    def siren_points(self, state_bits: int, most_points: int) -> Pixels:
        """Return points to fit the SIREN to, from the field as a trellis of this state codes it."""
        contents, _ = self._contents(self._step_index, state_bits)
        field = decode_field(self._field_prior, contents, self.job.container.size, self._threads)
        return pixels_of(field, colour_planes(self.job.picture.with_hidden_filled()), most_points)

    def set_siren_posterior(self, data: bytes, kl_bits: float) -> None:
        """Take the bytes that code the SIREN's weights, unless they would use much of a budget."""
        byte_budget = self.job.payload_budget
        if byte_budget is not None and len(data) >= _LARGEST_SIREN_SHARE * byte_budget:
            return
        kl_budget = self.job.kl_budget
        if kl_budget is not None and 8 * len(data) >= _LARGEST_SIREN_SHARE * kl_budget:
            return
        self._siren_bits = np.unpackbits(np.frombuffer(data, np.uint8))
        self._siren_kl_bits = kl_bits

    def refine_field(self, machine: Machine) -> None:
        """Improve the field's posterior by gradient steps through the SIREN as it will be coded."""
        from bayesinr.codecs.bayes.search.refinement import refine_target  # It imports torch.

        side = self._decision(nearest_noise_index(self._step_index)).side
        self._decisions.clear()
        self._tiled = refine_target(
            self._tiled,
            side,
            self._original_planes(),
            decode_siren(self._siren_prior, self._siren_bits),
            steps=self._settings.refinements,
            machine=machine,
            log=self.job.log,
        )

    def finish(self) -> Payload | TargetError:
        """Return the payload that meets the target, or an error that says why none can."""
        if not self._forecast:
            return self._payload(self._step_index, self._settings.state_bits)
        # If an earlier pass has settled the step index, a search starts from there.
        start = None if self._oriented_at is None else self._step_index
        if self.job.target.psnr:
            return self._meet_psnr(self._forecast, self.job.target.psnr, start)
        step_index = self._search_budget(self._forecast, start)
        if self.job.payload_budget is not None:
            return self._fill_bytes(self.job.payload_budget, step_index)
        return self._payload(step_index, self._settings.state_bits)

    def _meet_psnr(
        self, forecast: Forecast, psnr: float, start: float | None
    ) -> Payload | TargetError:
        """Return a payload whose PSNR is just over this one, or an error if none reaches it."""
        state_bits = self._settings.state_bits
        step_index, payload = self._search_psnr(forecast, psnr, _PSNR_WINDOW, state_bits, start)
        if payload.psnr < psnr and self._recipe.fit_length:
            # A refined field suits the noise that it was refined at, and may put a PSNR out of
            # reach. So the search is tried again with the closed-form posterior.
            self._tiled = self._tile_original()
            self._oriented_at = None
            self._decisions.clear()
            _, payload = self._search_psnr(forecast, psnr, _PSNR_WINDOW, state_bits, step_index)
        return payload if payload.psnr >= psnr else self.job.too_fine(payload.psnr)

    def _fill_bytes(self, budget: int, step_index: float) -> Payload | TargetError:
        """Return the best payload of `budget` bytes near a step index, or an error if none fits.

        At the finest step, more bytes would buy nothing, so there the payload may be smaller.
        """
        state_bits = self._settings.state_bits
        least_bytes = self._estimate(step_index).whole_bytes
        if least_bytes > budget:
            return TooSmall(least_bytes)
        if step_index == self._finest_index:
            return self._payload(step_index, state_bits)
        tries = self._settings.noise_tries
        step_indices = step_index + NOISE_INDEX_STRIDE * (np.arange(tries) - tries // 2)
        payloads = (
            self._payload(index, state_bits, budget)
            for index in step_indices.clip(min=0)
            if self._estimate(index).bits_before_field <= 8 * budget
        )
        return max(payloads, key=lambda payload: payload.psnr)

    def _search_budget(self, forecast: Forecast, start: float | None) -> float:
        """Return the step index whose expected size is just within the budget of bytes or of KL.

        No trellis runs, since the prior says how many bits it expects.
        """
        byte_budget = self.job.payload_budget
        kl_budget = self.job.kl_budget or 0
        budget_in_bytes = kl_budget / 8 if byte_budget is None else byte_budget
        log_budget = math.log(max(budget_in_bytes, 1))

        def margin(step_index: float) -> float:
            """Return the log of the budget over the size. A budget of KL counts only posteriors."""
            estimate = self._estimate(step_index)
            if byte_budget is None:
                bits = estimate.field_bits + len(self._siren_bits)
            else:
                bits = estimate.field_bits + estimate.bits_before_field
            return log_budget - math.log(max(bits, 1) / 8)

        goal = Goal(margin, log_budget - forecast.log_bytes, _SIZE_WINDOW, sign=1)
        return find_step(goal, forecast, self._finest_index, start)

    def _search_psnr(
        self, forecast: Forecast, psnr: float, window: float, state_bits: int, start: float | None
    ) -> tuple[float, Payload]:
        """Return a step index and its payload, whose PSNR is over `psnr` by at most `window` dB.

        If no step index reaches that PSNR, the result is the finest.
        """
        payloads: dict[float, Payload] = {}

        def margin(step_index: float) -> float:
            """Code and decode the picture, and return the dB by which it passes the target."""
            payloads[step_index] = self._payload(step_index, state_bits)
            return payloads[step_index].psnr - psnr

        goal = Goal(margin, forecast.psnr - psnr, window, sign=-1)
        step_index = find_step(goal, forecast, self._finest_index, start)
        if step_index in payloads:
            return step_index, payloads[step_index]
        return step_index, self._payload(step_index, state_bits)

    def _payload(self, step_index: float, state_bits: int, size: int | None = None) -> Payload:
        """Return the payload of `_contents`, with the PSNR that decoding it gives."""
        job = self.job
        contents, kl_bits = self._contents(step_index, state_bits, size)
        field = decode_field(self._field_prior, contents, job.container.size, self._threads)
        siren = decode_siren(self._siren_prior, contents.siren_bits)
        psnr = job.psnr(
            reconstruct_pixels(field, siren, job.picture, job.container.size, self._threads)
        )
        posterior_bits = len(contents.siren_bits) + len(contents.field_bits)
        return Payload(contents.pack(self._field_prior), psnr, kl_bits, posterior_bits)

    def _contents(
        self, step_index: float, state_bits: int, size: int | None = None
    ) -> tuple[Contents, float]:
        """Code the field, and return the payload's contents and the KL of its posteriors in bits.

        The contents take `size` bytes. With no size, they take what the budget of KL allows, or
        else what the prior expects.
        """
        estimate = self._estimate(step_index)
        kl_budget = self.job.kl_budget
        if kl_budget is not None and step_index > self._finest_index:
            estimate = estimate._replace(field_bits=max(kl_budget - len(self._siren_bits), 0))
        side, log_variances = estimate.decision
        coded = code_field(
            self._tiled,
            side,
            log_variances,
            bit_count=8 * (size or estimate.whole_bytes) - estimate.bits_before_field,
            state_bits=state_bits,
            fills_budget=kl_budget is not None,
        )
        contents = Contents(side, state_bits, self._siren_bits, coded.bits)
        return contents, coded.kl_bits + self._siren_kl_bits

    def _estimate(self, step_index: float) -> _Estimate:
        """Return the side information at a step index, and the bits that a payload would take."""
        noise_index = nearest_noise_index(step_index)
        decision = self._decision(noise_index)
        contents = Contents(decision.side, self._settings.state_bits, self._siren_bits, no_bits())
        bits_before_field = len(contents.bits_before_field(self._field_prior))
        # A step that is one octave finer than the noise's own gives each coded weight one more bit.
        octaves_finer = (NOISE_INDEX_STRIDE * noise_index - step_index) / INDICES_PER_OCTAVE
        coded_count = np.count_nonzero(is_coded(decision.log_variances))
        field_bits = expected_bits(decision.log_variances) + octaves_finer * coded_count
        return _Estimate(decision, bits_before_field, round(field_bits))

    def _decision(self, noise_index: int) -> _Decision:
        """Return the side information at a noise index. The last two that were used are cached."""
        decision = self._decisions.pop(noise_index, None)
        if decision is None:
            self._orient_near(noise_index)
            side = choose_side_information(self._tiled, noise_index, self._settings.rounds)
            decision = _Decision(side, side.log_variances(self._field_prior))
        self._decisions[noise_index] = decision
        if len(self._decisions) > _KEPT_DECISIONS:
            oldest = next(iter(self._decisions))
            del self._decisions[oldest]
        return decision

    def _orient_near(self, noise_index: int) -> None:
        """Choose the tiles' bases and turns, unless those that they have suit this noise index."""
        # A small picture is quick to orient, so it does that for every noise index.
        tolerance = 0 if is_small(self.job.picture.area) else _SAME_ORIENTATIONS
        if self._oriented_at is not None and abs(noise_index - self._oriented_at) <= tolerance:
            return
        noise = noise_of(noise_index)
        choose_orientations(self._tiled, [noise_index], noise, self._settings.rounds)
        self._oriented_at = noise_index
        self._decisions.clear()

    def _original_planes(self) -> np.ndarray:
        """Return the planes that the file codes, (1 or 3, height, width), in 8-bit levels."""
        planes = colour_planes(self.job.picture.with_hidden_filled())
        return planes if self.job.container.has_colour else planes[:1]

    def _tile_original(self) -> TiledPictures:
        """Return the picture cut into tiles that have no orientations yet."""
        costs = tile_costs_of(self._field_prior)
        return TiledPictures(costs, self._original_planes()[None], self._threads)
