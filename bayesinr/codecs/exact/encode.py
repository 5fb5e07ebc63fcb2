"""The `exact` encoder."""

import math

import numpy as np

from bayesinr.codecs.exact import arrays
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.devices import Machine
from bayesinr.errors import TargetError
from bayesinr.priors.prior import Prior
from bayesinr.settings import Effort, Progress


def _payload(job: Job) -> Payload | TargetError:
    picture, exact, budget = job.picture, job.container.exact, job.payload_budget
    assert exact
    samples = picture.pixels if picture.has_colour else picture.pixels[..., :1]
    if exact.with_alpha and picture.alpha is not None:
        samples = np.dstack([samples, picture.alpha])
    if budget is not None and not arrays.might_fit(samples, budget):
        return TooSmall(budget + 1)
    data = arrays.pack(samples, exact.max_error, rival=math.inf if budget is None else budget)
    return Payload(data) if budget is None or len(data) <= budget else TooSmall(len(data))


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    results = []
    for number, job in enumerate(jobs, 1):
        results.append(_payload(job))
        progress(number / len(jobs))
    return results
