"""The `exact` encoder, where it stands in for a lossy one: a whole part as one tile."""

import numpy as np

from bayesinr.codecs.exact import arrays
from bayesinr.codecs.job import Coding, Job, Payload, TooSmall
from bayesinr.codecs.loading import exact_coding
from bayesinr.errors import TargetError
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Progress


def _payload(job: Job, coding: Coding) -> Payload | TargetError:
    picture, exact, budget = job.picture, job.container.exact, job.payload_budget
    assert exact and budget is not None
    samples = picture.values if picture.has_colour else picture.values[..., :1]
    if exact.with_alpha and picture.alpha is not None:
        samples = np.dstack([samples, picture.alpha])
    if not arrays.might_fit(samples, budget):
        return TooSmall(budget + 1)
    data = arrays.pack(samples, coding, rival=budget)
    return Payload(data) if len(data) <= budget else TooSmall(len(data))


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    results, coding = [], exact_coding(is_fast=effort == Effort.FAST)
    for number, job in enumerate(jobs, 1):
        results.append(_payload(job, coding))
        progress(number / len(jobs))
    return results
