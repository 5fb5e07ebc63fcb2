"""A photo prior's settings, and the tensors that its file must hold.

The shipped configs, in `configs/`, explain each key.
"""

from typing import Self

from pydantic import Field, model_validator

from bayesinr.codecs.photo.architecture import PhotoNetwork, every_tensor, siren_shape
from bayesinr.priors.config import Config, FitSettings
from bayesinr.priors.prior import Expected, Tensors


class PhotoFit(FitSettings):
    """The `[fit]` table of a config, which says how the prior is trained."""

    crop: int = Field(default=120, ge=16, le=512)
    crops: int = Field(default=4, ge=1, le=256)
    learning_rate: float = Field(default=0.004, gt=0, le=0.1)
    tuning_learning_rate: float = Field(default=0.002, gt=0, le=0.1)
    decay_share: float = Field(default=0.6, gt=0, le=1)
    reference_share: float = Field(default=0.25, ge=0, le=1)
    grown_from: str = ""


class PhotoConfig(Config):
    """A whole config of the kind "photo"."""

    network: PhotoNetwork = Field(default_factory=PhotoNetwork.model_construct)
    fit: PhotoFit = Field(default_factory=PhotoFit.model_construct)

    @model_validator(mode="after")
    def _can_select(self) -> Self:
        """Refuse to code true samples of the posterior by a trellis, which finds only the best."""
        if self.network.weight_trellis:
            self.refuse_samples()
        return self


def expected_tensors(network: PhotoNetwork, stored: Tensors) -> dict[str, Expected]:
    """Return what each of a prior's tensors must be like. No size depends on those `stored`."""
    expected = {name: Expected(spec.shape) for name, spec in every_tensor(network).items()}
    weight_count = siren_shape(network).size
    expected["prior_std"] = Expected.positive(weight_count)
    expected["kl_shares"] = Expected.shares(weight_count)
    return expected
