"""The photo encoder as the rest of the package sees it: what it accepts, and what it costs.

The work is done in `encode.py` and `tiled.py`. They are imported when there is a picture to code.
"""

from collections.abc import Iterable

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.driver import device_pixels
from bayesinr.codecs.encoder import InterEncoder, refuse_kl_budget, refuse_step_map
from bayesinr.codecs.job import Job, Payload
from bayesinr.codecs.photo.architecture import PhotoNetwork
from bayesinr.codecs.step_search import Forecast
from bayesinr.errors import TargetError
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target


class PhotoEncoder(InterEncoder):
    """Codes pictures with a `photo` prior."""

    most_untiled_pixels = 2**24
    tile_side = 2048

    def encode(
        self, jobs: list[Job], effort: Effort, machine: Machine, progress: Progress
    ) -> list[Payload | TargetError]:
        """Return a payload for each job, or an error for one whose target is out of reach."""
        from bayesinr.codecs.photo.encode import encode

        return encode(jobs, self.prior, effort, machine, progress)

    def check_target(self, target: Target) -> None:
        """Refuse a budget of KL, and a target that needs a step map if the prior has none."""
        refuse_kl_budget(self.prior, target)
        if not self._network.step_map:
            refuse_step_map(self.prior, target)

    def working_bytes_per_pixel(self, effort: Effort) -> int:
        """Return the memory that each pixel takes, which is more if the latents are refined."""
        return {Effort.FAST: 65, Effort.DEFAULT: 75, Effort.MAX: 120}[effort]

    def batch_pixels(self, machine: Machine, effort: Effort) -> int:
        """Return how many pixels torch refines at once, or 0 if the kernels do that work."""
        return device_pixels(machine, effort)

    def yields_to_exact(self) -> bool:
        """Return `True`, since this codec is for the smallest file by any method."""
        return True

    def takes_references(self) -> bool:
        """Return whether the prior has the networks that predict a picture from another."""
        return self._network.references

    def forecast(self, jobs: Iterable[Job]) -> Forecast:
        """Return the rough size and PSNR of all the jobs together, by the step that they share."""
        from bayesinr.codecs.photo.tiled import forecast_of

        return forecast_of(jobs)

    def share_step_map(self, whole: Job, tiles: list[Job], boxes: list[Box]) -> list[Job]:
        """Return the tiles' jobs, each with its part of any step map that the target asks for."""
        from bayesinr.codecs.photo.tiled import with_one_step_map

        return with_one_step_map(whole, tiles, boxes, self.prior)

    @property
    def _network(self) -> PhotoNetwork:
        """Return the settings that say which networks the prior has."""
        assert isinstance(self.prior.network, PhotoNetwork)
        return self.prior.network
