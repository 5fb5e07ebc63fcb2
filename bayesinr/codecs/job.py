"""What an encoder is asked for, and what it gives."""

from dataclasses import dataclass
from typing import NamedTuple

from bayesinr.errors import TargetError
from bayesinr.format.container import Container
from bayesinr.images.picture import Picture
from bayesinr.settings import Target


@dataclass(frozen=True, eq=False)
class Job:
    picture: Picture
    container: Container  # With no payload yet.
    overhead_bytes: int
    target: Target

    @property
    def payload_budget(self) -> int | None:
        budget = self.target.budget_bytes(self.picture.area)
        return None if budget is None else budget - self.overhead_bytes

    def too_small(self, smallest_payload: int) -> TargetError:
        return TargetError(
            f"{self.target.budget_bytes(self.picture.area)} bytes is below the smallest file for "
            f"this image, {self.overhead_bytes + smallest_payload} bytes; allow at least that"
        )

    def too_fine(self, best_psnr: float) -> TargetError:
        return TargetError(
            f"{self.target.psnr:g} dB is out of reach: this prior and effort reach "
            f"{best_psnr:.2f} dB on this image; ask for less"
        )


class Payload(NamedTuple):
    data: bytes
    psnr: float  # Of the picture that a decoder draws from it.
    kl_bits: float  # Of all that it sends as a posterior,
    posterior_bits: int  # and the bits that that took.
