"""The settings that every kind of prior has. Each codec adds its own.

A *config* is a TOML file of three tables: the `network` that decodes, how one picture's `posterior`
is fitted when it is compressed, and how long the prior's own `fit` runs. A prior's file holds it.
"""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bayesinr.settings import DEFAULT_QUALITY, Target


class Settings(BaseModel):
    """A table of a config. It cannot change, and it refuses unknown keys and mistyped values."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )


class PosteriorSettings(Settings):
    """How one picture's posterior is fitted and coded. The shipped configs explain each key."""

    steps: int = Field(default=900, ge=1, le=100_000)
    refine_steps: int = Field(default=12, ge=0, le=1000)
    stages: int = Field(default=12, ge=1, le=1000)
    pixel_share: float = Field(default=0.2, gt=0, le=1)
    max_points: int = Field(default=2**17, ge=1, le=2**20)
    learning_rate: float = Field(default=0.045, gt=0, le=1)
    relative: bool = True
    std_init: float = Field(default=-1.0, ge=-30, le=5)
    sampling: Literal["local", "weights"] = "weights"
    selection: Literal["max", "sample"] = "max"
    block_kl_bits: float = Field(default=16.0, ge=1, le=32)

    def lengthened(self, times: int) -> Self:
        """Return the settings with this many times the steps, both of fitting and of refining."""
        return self.model_copy(
            update={"steps": times * self.steps, "refine_steps": times * self.refine_steps}
        )


class FitSettings(Settings):
    """How long a prior is fitted, and the seed of its random numbers."""

    minutes: float = Field(default=10.0, gt=0, le=1e6)
    steps: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)


class Config(Settings):
    """A whole config. Each codec has a subclass, which gives its tables their types."""

    kind: str  # The codec's name.
    network: Settings  # This is all that decoding reads.
    posterior: PosteriorSettings = Field(default_factory=PosteriorSettings.model_construct)
    fit: FitSettings = Field(default_factory=FitSettings.model_construct)

    def refuse_samples(self) -> None:
        """Raise `ValueError` if the config asks for a random sample of the posterior.

        A codec calls this if its weights always go through a trellis, which cannot draw one.
        """
        if self.posterior.selection != "max":
            raise ValueError('posterior.selection must be "max": a trellis draws no sample')

    def usual_target(self, area: int) -> Target:
        """Return the target at which a fit is measured, on a picture of `area` pixels."""
        return Target(quality=DEFAULT_QUALITY)

    def lasting(self) -> tuple[object, ...]:
        """Return the settings that must stay the same when a fit is resumed."""
        return (self.network,)


def first_fault(error: ValidationError) -> str:
    """Return the first of pydantic's complaints as one line, after the dotted key that it is of."""
    fault = error.errors()[0]
    key = ".".join(map(str, fault["loc"]))
    cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
    return f"{key!r}: {cause}" if key else cause
