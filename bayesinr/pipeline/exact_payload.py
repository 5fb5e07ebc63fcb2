"""Coding a part's exact samples as its payload, where that is smaller than a lossy payload."""

import numpy as np

from bayesinr.codecs.encoder import SampleEncoder
from bayesinr.codecs.job import Job, Payload


def exact_payload(job: Job, encoder: SampleEncoder) -> Payload | None:
    """Return the job's whole picture as one lossless tile, or `None` if that is over its budget."""
    picture = job.picture
    budget = job.payload_budget
    assert job.container.exact and budget is not None
    samples = picture.values if picture.has_colour else picture.values[..., :1]
    if job.container.exact.with_alpha and picture.alpha is not None:
        samples = np.dstack([samples, picture.alpha])
    if not encoder.might_fit(samples, budget):
        return None
    data = encoder.encode(samples, rival=budget)
    return Payload(data) if len(data) <= budget else None
