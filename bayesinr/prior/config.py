"""A prior's settings: read from TOML, checked by name, and carried in the prior's file."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bayesinr.errors import ConfigError, naming


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )


class PosteriorSettings(Settings):
    """How one image's posterior is fitted and coded. The shipped configs explain each key."""

    steps: int = Field(default=900, ge=1, le=100_000)
    refine_steps: int = Field(default=12, ge=0, le=1000)
    pixel_share: float = Field(default=0.2, gt=0, le=1)
    max_points: int = Field(default=2**17, ge=1, le=2**20)
    learning_rate: float = Field(default=0.045, gt=0, le=1)
    relative: bool = True
    std_init: float = Field(default=-1.0, ge=-30, le=5)
    sampling: Literal["local", "weights"] = "weights"
    selection: Literal["max", "sample"] = "max"
    block_kl_bits: float = Field(default=16.0, ge=1, le=32)


class FitSettings(Settings):
    minutes: float = Field(default=10.0, gt=0, le=1e6)
    steps: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)


class SirenNetwork(Settings):
    embedding: int = Field(default=32, ge=4, le=256, multiple_of=4)
    hidden: int = Field(default=16, ge=1, le=128)
    layers: int = Field(default=4, ge=2, le=8)
    top_frequency: float = Field(default=12.0, ge=1, le=65536)
    w0: float = Field(default=30.0, ge=0.01, le=1000)
    c: float = Field(default=6.0, ge=0.01, le=1000)
    tile: int = Field(default=32, ge=0, le=512)
    overlap: int = Field(default=1, ge=0, le=8)

    @model_validator(mode="after")
    def _tiles_are_usable(self) -> Self:
        if 0 < self.tile < 16:
            raise ValueError("tile must be at least 16, or 0 for the whole image")
        return self


class SirenFit(FitSettings):
    rates_bpp: list[Annotated[float, Field(ge=0.001, le=24)]] = Field(
        default=[0.6], min_length=1, max_length=16
    )
    pool_tiles: int = Field(default=256, ge=1, le=16384)
    round_steps: int = Field(default=15, ge=1, le=10_000)
    init_std_scale: float = Field(default=0.5, gt=0, le=100)


class SirenConfig(Settings):
    kind: Literal["siren"]
    network: SirenNetwork = Field(default_factory=SirenNetwork.model_construct)
    posterior: PosteriorSettings = Field(default_factory=PosteriorSettings.model_construct)
    fit: SirenFit = Field(default_factory=SirenFit.model_construct)


class PhotoNetwork(Settings):
    channels: int = Field(default=48, ge=4, le=256)
    hidden: int = Field(default=96, ge=4, le=512)
    synthesis_blocks: int = Field(default=3, ge=0, le=16)
    siren_hidden: int = Field(default=24, ge=1, le=128)


class PhotoFit(FitSettings):
    crop: int = Field(default=120, ge=16, le=512)
    crops: int = Field(default=4, ge=1, le=256)
    learning_rate: float = Field(default=0.004, gt=0, le=0.1)
    tuning_learning_rate: float = Field(default=0.002, gt=0, le=0.1)
    decay_share: float = Field(default=0.6, gt=0, le=1)


class PhotoConfig(Settings):
    kind: Literal["photo"]
    network: PhotoNetwork = Field(default_factory=PhotoNetwork.model_construct)
    posterior: PosteriorSettings = Field(default_factory=PosteriorSettings.model_construct)
    fit: PhotoFit = Field(default_factory=PhotoFit.model_construct)


Config = SirenConfig | PhotoConfig


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    key = ".".join(map(str, fault["loc"]))
    cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
    return f"{key!r}: {cause}" if key else cause


def parse_config(values: dict[str, Any]) -> Config:
    if values.get("kind") not in ("siren", "photo"):
        raise ConfigError("""'kind' must be "siren" or "photo\"""")
    try:
        return (SirenConfig if values["kind"] == "siren" else PhotoConfig).model_validate(values)
    except ValidationError as error:
        raise ConfigError(first_fault(error)) from error


def load_config(name: str | Path) -> Config:
    """A shipped config by its name, or a TOML file."""
    entries = resources.files("bayesinr.configs").iterdir()
    shipped = {e.name.removesuffix(".toml"): e for e in entries if e.name.endswith(".toml")}
    with naming(name):
        try:
            text = shipped.get(str(name), Path(name)).read_text(encoding="utf-8-sig")
            return parse_config(tomllib.loads(text))
        except OSError as error:
            names = ", ".join(sorted(shipped))
            raise ConfigError(f"{error.strerror}; give a TOML file, or one of {names}") from error
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ConfigError(f"not valid TOML in UTF-8: {error}") from error
