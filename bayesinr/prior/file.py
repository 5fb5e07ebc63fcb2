"""A prior, to one safetensors file and back. Every tensor is checked as it is loaded."""

import copy
import json
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import safetensors.torch
import torch
from pydantic import Field, ValidationError
from torch import Tensor

from bayesinr.container import ID_BYTES
from bayesinr.errors import ConfigError, PriorError
from bayesinr.model.context import ContextModel
from bayesinr.model.flat import SirenShape, WeightPrior
from bayesinr.model.photo import PhotoModel, siren_shape
from bayesinr.prior.config import (
    Config,
    PhotoConfig,
    Settings,
    SirenConfig,
    first_fault,
    parse_config,
)
from bayesinr.prior.store import METADATA_KEY, PriorFile

PRIOR_VERSION = 1
MAX_SHARE = 2**20
_LARGEST = 1e4  # Far above any fitted weight, and small enough that no sum overflows.


class History(Settings):
    """How far the fit has come."""

    steps: int = Field(default=0, ge=0)
    seconds: float = Field(default=0.0, ge=0)
    seconds_left: float = Field(default=0.0, ge=0)  # Of a run that was stopped.
    parent: str = Field(default="", pattern="^[0-9a-f]*$")  # Tuned from the prior of this hash.


@dataclass(frozen=True, eq=False)
class Prior:
    """A loaded prior. Its `name`, `id` and `kind` are public."""

    name: str
    hash: bytes = field(repr=False)
    config: Config = field(repr=False)
    history: History = field(repr=False)
    tensors: dict[str, Tensor] = field(repr=False)

    @property
    def id(self) -> str:
        return self.hash[:ID_BYTES].hex()

    @property
    def kind(self) -> str:
        return self.config.kind


@dataclass(frozen=True, eq=False)
class PhotoNetworks:
    """A `photo` prior on a device."""

    config: PhotoConfig
    model: PhotoModel
    exact: ContextModel
    siren: WeightPrior


def shape_of(config: SirenConfig) -> SirenShape:
    network = config.network
    return SirenShape(network.embedding, network.hidden, network.layers, 0, network.w0, network.c)


def new_model(config: PhotoConfig) -> PhotoModel:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.fit.seed)
        return PhotoModel(**config.network.model_dump())


def model_of(prior: Prior) -> PhotoModel:
    assert isinstance(prior.config, PhotoConfig)
    model = new_model(prior.config)
    model.load_state_dict({name: prior.tensors[name] for name in model.state_dict()})
    return model


@lru_cache(maxsize=4)
def photo_networks(prior: Prior, device: torch.device) -> PhotoNetworks:
    assert isinstance(prior.config, PhotoConfig)
    with torch.inference_mode(False):
        model = model_of(prior).requires_grad_(False)
        exact = copy.deepcopy(model.context).make_exact().to(device)
        model.to(device)
        mean = model.siren_shape.flatten(model.siren_weights())
        std, shares = prior.tensors["prior_std"].to(device), prior.tensors["kl_shares"].numpy()
    siren = WeightPrior(model.siren_shape, mean, std, shares)
    return PhotoNetworks(prior.config, model, exact, siren)


def siren_rate(prior: Prior, rate: int, device: torch.device) -> WeightPrior:
    assert isinstance(prior.config, SirenConfig)
    mu, std, shares = (prior.tensors[key][rate] for key in ("prior_mu", "prior_std", "kl_shares"))
    return WeightPrior(shape_of(prior.config), mu.to(device), std.to(device), shares.numpy())


def prior_bytes(config: Config, history: History, tensors: dict[str, Tensor]) -> bytes:
    entry = {"version": PRIOR_VERSION, "config": config.model_dump(), **history.model_dump()}
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(on_host, {METADATA_KEY: json.dumps(entry)})


@lru_cache(maxsize=4)
def open_prior(file: PriorFile) -> Prior:
    entry = file.metadata()
    version, values = entry.pop("version", None), entry.pop("config", None)
    if isinstance(version, int) and version > PRIOR_VERSION:
        raise PriorError(f"{file.name}: the prior is from a newer release; upgrade bayesinr")
    try:
        if version != PRIOR_VERSION or not isinstance(values, dict):
            raise ConfigError("it has no version or no config")
        config, history = parse_config(values), History.model_validate(entry)
        tensors = safetensors.torch.load(file.data)
        _check(tensors, _shapes(config))
    except (ValueError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        cause = first_fault(error) if isinstance(error, ValidationError) else error
        raise PriorError(f"{file.name}: the prior is damaged: {cause}; get another copy") from error
    return Prior(file.name, file.hash, config, history, tensors)


@lru_cache(maxsize=4)
def _model_shapes(network: Any) -> dict[str, tuple[int, ...]]:
    model = new_model(PhotoConfig(kind="photo", network=network))
    return {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}


def _shapes(config: Config) -> dict[str, tuple[int, ...]]:
    if isinstance(config, PhotoConfig):
        weights = (siren_shape(config.network.siren_hidden).size,)
        return _model_shapes(config.network) | {"prior_std": weights, "kl_shares": weights}
    rates = len(config.fit.rates_bpp)
    each = (rates, shape_of(config).size)
    return {"prior_mu": each, "prior_std": each, "kl_shares": each, "beta": (rates,)}


def _check(tensors: dict[str, Tensor], shapes: dict[str, tuple[int, ...]]) -> None:
    if strays := tensors.keys() ^ shapes.keys():
        raise ConfigError(f"the tensor {min(strays)!r} is missing or unknown")
    for name, tensor in tensors.items():
        dtype, largest = (
            (torch.int32, MAX_SHARE) if name == "kl_shares" else (torch.float32, _LARGEST)
        )
        if tensor.shape != shapes[name] or tensor.dtype != dtype:
            raise ConfigError(f"the tensor {name!r} has the wrong shape or type")
        smallest = 1e-12 if name in ("prior_std", "kl_shares", "beta") else -_LARGEST
        values = tensor.numpy()
        if not smallest <= values.min() <= values.max() <= largest:
            raise ConfigError(f"the tensor {name!r} holds a NaN or a value out of range")
