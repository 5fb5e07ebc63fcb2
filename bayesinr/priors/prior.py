"""A loaded prior, and writing one as a safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from pydantic import Field, ValidationError

from bayesinr.errors import PriorError
from bayesinr.priors.config import Config, Settings, first_fault
from bayesinr.priors.deflated import deflated
from bayesinr.priors.store import METADATA_KEY, PriorFile

PRIOR_VERSION = 3
MAX_SHARE = 2**20
_BLANK_CHECKSUM = "0" * 32
_LARGEST = 1e4  # Far above any fitted weight, and small enough that no sum overflows.

Tensors = dict[str, np.ndarray]


class Expected(NamedTuple):
    """What one of a prior's tensors must be."""

    shape: tuple[int, ...]
    low: float = -_LARGEST
    high: float = _LARGEST
    dtype: type = np.float32

    @classmethod
    def positive(cls, *shape: int) -> "Expected":
        return cls(shape, 1e-12)

    @classmethod
    def shares(cls, *shape: int) -> "Expected":
        return cls(shape, 1, MAX_SHARE, np.int32)


class History(Settings):
    """How far the fit has come."""

    steps: int = Field(default=0, ge=0)
    seconds: float = Field(default=0.0, ge=0)
    seconds_left: float = Field(default=0.0, ge=0)  # Of a run that was stopped.
    parent: str = Field(default="", pattern="^[0-9a-f]*$")  # Tuned from the prior of this hash.


def known_keys(values: Any, model: Any) -> Any:
    """Without the keys, at any depth, that only a later release knows."""
    fields = getattr(model, "model_fields", None)
    if not isinstance(values, dict) or fields is None:
        return values
    return {
        key: known_keys(x, fields[key].annotation) for key, x in values.items() if key in fields
    }


def damaged_prior(name: str, error: Exception) -> PriorError:
    cause = first_fault(error) if isinstance(error, ValidationError) else error
    return PriorError(f"{name}: the prior is damaged: {cause}; get another copy")


@dataclass(frozen=True, eq=False)
class Prior:
    """A loaded prior. Its `name`, `id` and `kind` are public."""

    name: str
    hash: bytes = field(repr=False)
    network: Settings = field(repr=False)
    tensors: Tensors = field(repr=False)
    entry: dict[str, Any] = field(repr=False)  # The metadata, of which decoding reads no more.
    config_type: type[Config] = field(repr=False)
    file: PriorFile = field(repr=False)

    @property
    def id(self) -> str:
        return self.file.id

    @property
    def kind(self) -> str:
        return str(self.entry["config"]["kind"])

    def _parsed(self, values: dict[str, Any], model: Any) -> Any:
        try:
            return model.model_validate(known_keys(values, model))
        except ValidationError as error:
            raise PriorError(
                f"{self.name}: the prior's settings are damaged, or from a newer release: "
                f"{first_fault(error)}; it can still open files"
            ) from error

    @cached_property
    def config(self) -> Config:
        return self._parsed(self.entry["config"], self.config_type)

    @cached_property
    def history(self) -> History:
        return self._parsed(self.entry, History)


def prior_bytes(config: Config, history: History, tensors: Mapping[str, np.ndarray]) -> bytes:
    entry = {"version": PRIOR_VERSION, "config": config.model_dump(), **history.model_dump()}
    text = json.dumps({"checksum": _BLANK_CHECKSUM, **entry})
    blank = safetensors.numpy.save(deflated(tensors), {METADATA_KEY: text})
    return blank.replace(_BLANK_CHECKSUM.encode(), _checksum(blank).encode(), 1)


def _checksum(blank: bytes) -> str:
    return hashlib.sha256(blank).hexdigest()[: len(_BLANK_CHECKSUM)]


def is_as_written(data: bytes, checksum: object) -> bool:
    blank = data.replace(str(checksum).encode(errors="replace"), _BLANK_CHECKSUM.encode(), 1)
    return checksum == _checksum(blank)
