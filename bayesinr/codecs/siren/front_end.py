"""The `siren` encoder as the rest of the package sees it: what it accepts, and what it costs.

The work is done in `encode.py`. That needs torch, and is imported when there is a picture to code.
"""

from bayesinr.codecs.encoder import LossyEncoder, refuse_error_bound, refuse_step_map
from bayesinr.codecs.job import Job, Payload
from bayesinr.errors import TargetError
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine, need_torch
from bayesinr.settings import Effort, Target

_CPU_BATCH_PIXELS = 64 * 32**2  # These are 64 tiles of the shipped prior's size.
_GPU_BATCH_PIXELS = 2**21


class SirenEncoder(LossyEncoder):
    """Codes pictures with a `siren` prior."""

    def encode(
        self, jobs: list[Job], effort: Effort, machine: Machine, progress: Progress
    ) -> list[Payload | TargetError]:
        """Return a payload for each job, or an error for one whose target is out of reach."""
        need_torch()
        from bayesinr.codecs.siren.encode import encode

        return encode(jobs, self.prior, effort, machine, progress)

    def check_target(self, target: Target) -> None:
        """Refuse a bound on the error, and a target that needs a step map."""
        refuse_error_bound(self.prior, target)
        refuse_step_map(self.prior, target)

    def working_bytes_per_pixel(self, effort: Effort) -> int:
        """Return the memory that each pixel takes, which is the same at every effort."""
        return 40

    def batch_pixels(self, machine: Machine, effort: Effort) -> int:
        """Return how many pixels have their tiles' posteriors fitted side by side."""
        return _GPU_BATCH_PIXELS if machine.may_use_torch() else _CPU_BATCH_PIXELS
