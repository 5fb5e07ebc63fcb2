"""What a large picture's tiles must agree on, found with one of them in memory at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.job import Job
from bayesinr.codecs.photo.adaptive_quantisation import AnalysedTile, choose_adaptive_quantisation
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.step_search import Forecast
from bayesinr.image.planes import planes_of
from bayesinr.priors.prior import Prior


def _planes(job: Job) -> np.ndarray:
    return planes_of(job.picture.with_hidden_filled())


def forecast_of(jobs: Iterable[Job]) -> Forecast:
    """Of them all at one step, with no map and no reference."""
    return Forecast(x for job in jobs for bands in analyse(_planes(job)) for x in bands[1:])


def with_one_step_map(whole: Job, tiles: list[Job], boxes: list[Box], prior: Prior) -> list[Job]:
    """A map of each tile's own would give alike places unlike steps, and the seams would show."""

    def pieces() -> Iterator[AnalysedTile]:
        for box, planes in zip(boxes, map(_planes, tiles), strict=True):
            yield AnalysedTile(box, planes, analyse(planes))

    if not whole.target.map_options:
        return tiles
    textured = networks_of(prior).network.error_hidden > 0
    attention, index = choose_adaptive_quantisation(
        whole, pieces, whole.target.step_index, textured=textured
    )
    pairs = zip(tiles, boxes, strict=True)
    return [
        replace(job, adaptive_quantisation=attention.window(box), step_index=index)
        for job, box in pairs
    ]
