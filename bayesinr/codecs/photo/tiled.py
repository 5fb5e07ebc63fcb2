"""What the tiles of a large picture must agree on: one quantiser step, and one map that varies it.

Each tile is coded as a picture of its own. Only one tile's planes are in memory at a time.
"""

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


def forecast_of(jobs: Iterable[Job]) -> Forecast:
    """Return the rough size and PSNR of all the jobs together, by the step that they share.

    It assumes no step map and no reference.
    """
    return Forecast(band for job in jobs for bands in analyse(_planes(job)) for band in bands[1:])


def with_one_step_map(whole: Job, tiles: list[Job], boxes: list[Box], prior: Prior) -> list[Job]:
    """Return the tiles' jobs, each with its part of one step map, if the target asks for a map.

    `boxes` says where each tile lies in the `whole`. A map of each tile's own would give similar
    areas different steps, and the seams would show.
    """
    if not whole.target.map_options:
        return tiles

    def analysed_tiles() -> Iterator[AnalysedTile]:
        """Yield each tile's planes and wavelet pyramid, which are made anew for each call."""
        for box, job in zip(boxes, tiles, strict=True):
            planes = _planes(job)
            yield AnalysedTile(box, planes, analyse(planes))

    textured = networks_of(prior).network.error_hidden > 0
    adaptation, step_index = choose_adaptive_quantisation(
        whole, analysed_tiles, whole.target.step_index, textured=textured
    )
    return [
        replace(job, adaptive_quantisation=adaptation.window(box), step_index=step_index)
        for job, box in zip(tiles, boxes, strict=True)
    ]


def _planes(job: Job) -> np.ndarray:
    """Return the luma and chromas that a job codes, as (height, width, 3)."""
    return planes_of(job.picture.with_hidden_filled())
