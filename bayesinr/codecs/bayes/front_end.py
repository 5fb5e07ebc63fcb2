"""The `bayes` encoder as the rest of the package sees it: what it accepts, and what it costs.

The work is done in `encode.py`, which is imported when there is a picture to code.
"""

from bayesinr.codecs.driver import device_pixels
from bayesinr.codecs.encoder import LossyEncoder, refuse_error_bound, refuse_step_map
from bayesinr.codecs.job import Job, Payload
from bayesinr.errors import TargetError
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort, Target


class BayesEncoder(LossyEncoder):
    """Codes pictures with a `bayes` prior."""

    def encode(
        self, jobs: list[Job], effort: Effort, machine: Machine, progress: Progress
    ) -> list[Payload | TargetError]:
        """Return a payload for each job, or an error for one whose target is out of reach."""
        from bayesinr.codecs.bayes.encode import encode

        return encode(jobs, self.prior, effort, machine, progress)

    def check_target(self, target: Target) -> None:
        """Refuse a bound on the error, and a target that needs a step map."""
        refuse_error_bound(self.prior, target)
        refuse_step_map(self.prior, target)

    def working_bytes_per_pixel(self, effort: Effort) -> int:
        """Return the memory that each pixel takes, which is the same at every effort."""
        return 90

    def batch_pixels(self, machine: Machine, effort: Effort) -> int:
        """Return how many pixels torch improves at once, or 0 if the kernels do that work."""
        return device_pixels(machine.for_work(is_faster_on_gpu=False), effort)
