"""A `photo` prior's settings. `configs/photo.toml` explains each key."""

from typing import Self

from pydantic import Field, model_validator

from bayesinr.codecs.photo.architecture import PhotoNetwork, every_tensor, siren_shape
from bayesinr.priors.config import Config, FitSettings
from bayesinr.priors.prior import Expected, Tensors


class PhotoFit(FitSettings):
    crop: int = Field(default=120, ge=16, le=512)
    crops: int = Field(default=4, ge=1, le=256)
    learning_rate: float = Field(default=0.004, gt=0, le=0.1)
    tuning_learning_rate: float = Field(default=0.002, gt=0, le=0.1)
    decay_share: float = Field(default=0.6, gt=0, le=1)
    reference_share: float = Field(default=0.25, ge=0, le=1)
    grown_from: str = ""


class PhotoConfig(Config):
    network: PhotoNetwork = Field(default_factory=PhotoNetwork.model_construct)
    fit: PhotoFit = Field(default_factory=PhotoFit.model_construct)

    @model_validator(mode="after")
    def _can_select(self) -> Self:
        if self.network.weight_trellis:
            self.refuse_samples()
        return self


CONFIG = PhotoConfig


def expected_tensors(network: PhotoNetwork, found: Tensors) -> dict[str, Expected]:
    learned = {name: Expected(x.shape) for name, x in every_tensor(network).items()}
    size = siren_shape(network).size
    return learned | {"prior_std": Expected.positive(size), "kl_shares": Expected.shares(size)}
