"""The `siren` encoder: it fits and codes all its pictures together, and tries again for a PSNR.

A *try* at a picture follows a `Plan`, and gives one payload. A budget or a quality takes one try. A
PSNR is known only once the weights are coded, so a picture that misses it, or passes it by far, is
tried again with another aim. `batches.py` does the fitting and the coding.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.siren.batches import CodedTiles, TileBatches
from bayesinr.codecs.siren.config import config_of, weight_prior_of
from bayesinr.codecs.siren.decode import SirenDecoder
from bayesinr.codecs.siren.plan import Plan, plan_for
from bayesinr.errors import TargetError
from bayesinr.inr.fitting.gradient import is_faster_on_gpu, threads_for
from bayesinr.priors.prior import Prior
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort

_MOST_TRIES = 5  # For a PSNR, one after another.
_AIMED_SPARE_DB = 0.1  # A new try aims this far above the PSNR that is asked for.
_MOST_SPARE_DB = 0.4  # A picture that passes its PSNR by more is tried again.
_LEAST_GAIN_DB = 0.05  # A try that beats the earlier ones by less has not improved on them.
# Over fewer pixels than this, a sample's error is largely luck. So a tiny picture has several tries
# side by side, and keeps the best.
_STEADY_PIXELS = 64
_MOST_PARALLEL_TRIES = 8


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    """Return a payload for each job, or an error for one whose target is out of reach."""
    results: dict[Job, Payload | TargetError] = {}
    best_psnrs = dict.fromkeys(jobs, 0.0)
    plans: list[Plan] = []
    for job in jobs:
        plan = plan_for(job, prior, effort)
        smallest = len(plan.payload(np.zeros(plan.tiling.count, int)))
        if job.payload_budget is not None and job.payload_budget < smallest:
            results[job] = TooSmall(smallest)
        else:
            plans += [replace(plan) for _ in range(_parallel_tries(job))]

    for try_number in range(_MOST_TRIES):
        coded = _code_all(plans, prior, effort, machine, progress)
        next_plans = []
        for plan in plans:
            job = plan.job
            payload = _measured_payload(plan, coded[plan], prior)
            results[job] = _better_result(job, results.get(job), payload)
            spare_db = payload.psnr - (job.target.psnr or 0)
            if not plan.wanted_psnr or plan.is_utmost or 0 <= spare_db <= _MOST_SPARE_DB:
                continue

            is_met = isinstance(results[job], Payload)
            has_improved = payload.psnr > best_psnrs[job] + _LEAST_GAIN_DB
            best_psnrs[job] = max(best_psnrs[job], payload.psnr)
            # A met target may be met in fewer bytes, and a missed one is chased while tries gain.
            may_do_better = payload.posterior_bits > 0 if is_met else has_improved
            if may_do_better and try_number < _MOST_TRIES - 2:
                # Once the target is met the moves are shorter, since a small file's PSNR is noisy.
                move_db = (_AIMED_SPARE_DB - spare_db) * (0.65 if is_met else 1.3)
                next_plans.append(replace(plan, wanted_psnr=plan.wanted_psnr + move_db))
            elif not is_met:
                # The last try is the same for any target, so that the PSNR it names can be had.
                next_plans.append(plan_for(job, prior, effort, is_utmost=True))
        plans = next_plans
    return [results[job] for job in jobs]


def _parallel_tries(job: Job) -> int:
    """Return how many tries at a job run side by side. A PSNR has its tries in turn instead."""
    if job.target.psnr:
        return 1
    return max(min(_STEADY_PIXELS // job.picture.area, _MOST_PARALLEL_TRIES), 1)


def _code_all(
    plans: list[Plan], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> dict[Plan, CodedTiles]:
    """Fit and code every plan's tiles. Plans with one rate and one shape of tile go together."""
    groups = defaultdict(list)
    for plan in plans:
        groups[plan.rate, plan.tiling.sides].append(plan)
    settings = config_of(prior).posterior
    coded: dict[Plan, CodedTiles] = {}
    for number, group in enumerate(groups.values()):
        weight_prior = weight_prior_of(prior, group[0].rate)
        points = settings.pixel_share * sum(plan.job.picture.area for plan in group)
        worker = machine.for_work(is_faster_on_gpu=is_faster_on_gpu(weight_prior.shape, points))
        group_progress = within(progress, number / len(groups), (number + 1) / len(groups))
        with (
            worker.turn(),
            worker.torch() as device,
            threads_for(weight_prior.shape, points),
            Threads(machine.threads) as threads,
        ):
            results = TileBatches(group, weight_prior, settings, effort, device, threads).run(
                group_progress
            )
        coded.update(zip(group, results, strict=True))
    return coded


def _measured_payload(plan: Plan, tiles: CodedTiles, prior: Prior) -> Payload:
    """Return a try's payload, with the PSNR that decoding it gives."""
    job = plan.job
    data = plan.payload(tiles.block_counts, tiles.blocks)
    container = replace(job.container, payload=data)
    reconstruction = SirenDecoder(prior).decode(container, job.picture, container.size, Threads())
    return Payload(data, job.psnr(reconstruction), tiles.kl_bits, 8 * len(tiles.blocks))


def _better_result(
    job: Job, earlier: Payload | TargetError | None, payload: Payload
) -> Payload | TargetError:
    """Return whichever of a job's earlier result and a new payload to keep.

    For a PSNR that is the smallest payload that meets it, and otherwise the one of highest PSNR.
    """
    meets_target = payload.psnr >= (job.target.psnr or 0)
    if not isinstance(earlier, Payload):
        return payload if meets_target else job.too_fine(payload.psnr)
    if job.target.psnr:
        is_better = len(payload.data) < len(earlier.data)
    else:
        is_better = payload.psnr > earlier.psnr
    return payload if meets_target and is_better else earlier
