"""A loaded prior, and the bytes of its file.

The file is in the safetensors format. Its header has one *entry* of ours, in JSON: a checksum, the
version of the file's layout, the config, and the history of the fit.
"""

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
MAX_SHARE = 2**20  # The largest share of a message's bits that one weight may have.
_BLANK_CHECKSUM = "0" * 32  # The checksum is of the file with this in its place.
_LARGEST = 1e4  # Far above any fitted weight, and small enough that no sum overflows.
_LEAST_POSITIVE = 1e-12

Tensors = dict[str, np.ndarray]


class Expected(NamedTuple):
    """The shape, the range of values and the type that one of a prior's tensors must have."""

    shape: tuple[int, ...]
    low: float = -_LARGEST
    high: float = _LARGEST
    dtype: type = np.float32

    @classmethod
    def positive(cls, *shape: int) -> "Expected":
        """Return what is expected of a tensor that may be divided by, such as of deviations."""
        return cls(shape, low=_LEAST_POSITIVE)

    @classmethod
    def shares(cls, *shape: int) -> "Expected":
        """Return what is expected of whole numbers that share a message's bits among weights."""
        return cls(shape, low=1, high=MAX_SHARE, dtype=np.int32)


class History(Settings):
    """How far a prior's fit has come."""

    steps: int = Field(default=0, ge=0)
    seconds: float = Field(default=0.0, ge=0)
    seconds_left: float = Field(default=0.0, ge=0)  # What a run that was stopped still had to do.
    # The hash of the prior that it was tuned from, if any.
    parent: str = Field(default="", pattern="^[0-9a-f]*$")


@dataclass(frozen=True, eq=False)
class Prior:
    """A loaded prior. Its `name`, `id` and `kind` are public."""

    name: str
    hash: bytes = field(repr=False)  # The SHA-256 of its file.
    network: Settings = field(repr=False)
    tensors: Tensors = field(repr=False)
    # The rest of the entry is parsed only when it is asked for, since decoding does not need it.
    entry: dict[str, Any] = field(repr=False)
    config_type: type[Config] = field(repr=False)
    file: PriorFile = field(repr=False)

    @property
    def id(self) -> str:
        """Return the start of its hash, in hexadecimal, by which a compressed file names it."""
        return self.file.id

    @property
    def kind(self) -> str:
        """Return the name of the codec that it is for."""
        return str(self.entry["config"]["kind"])

    @cached_property
    def config(self) -> Config:
        """Return the config that it was fitted with."""
        return self._parsed(self.entry["config"], self.config_type)

    @cached_property
    def history(self) -> History:
        """Return how far its fit has come."""
        return self._parsed(self.entry, History)

    def _parsed(self, values: dict[str, Any], model: Any) -> Any:
        """Return a table of the entry as the pydantic class `model`, or raise `PriorError`."""
        try:
            return model.model_validate(_without_unknown_keys(values, model))
        except ValidationError as error:
            raise PriorError(
                f"{self.name}: the prior's settings are damaged, or from a newer release: "
                f"{first_fault(error)}; it can still open files"
            ) from error


def _without_unknown_keys(values: Any, model: Any) -> Any:
    """Return a table without the keys, at any depth, that `model` lacks and a later release has."""
    fields = getattr(model, "model_fields", None)
    if not isinstance(values, dict) or fields is None:
        return values
    return {
        key: _without_unknown_keys(value, fields[key].annotation)
        for key, value in values.items()
        if key in fields
    }


def damaged_prior(name: str, error: Exception) -> PriorError:
    """Return the error that says that the prior of this name is damaged, and how."""
    cause = first_fault(error) if isinstance(error, ValidationError) else error
    return PriorError(f"{name}: the prior is damaged: {cause}; get another copy")


def prior_bytes(config: Config, history: History, tensors: Mapping[str, np.ndarray]) -> bytes:
    """Return the bytes of a prior's file."""
    entry = {
        "checksum": _BLANK_CHECKSUM,
        "version": PRIOR_VERSION,
        "config": config.model_dump(),
        **history.model_dump(),
    }
    blank_file = safetensors.numpy.save(deflated(tensors), {METADATA_KEY: json.dumps(entry)})
    return blank_file.replace(_BLANK_CHECKSUM.encode(), _checksum(blank_file).encode(), 1)


def is_as_written(data: bytes, checksum: object) -> bool:
    """Return whether a prior's file matches the checksum in its entry, whatever type that has."""
    blank_file = data.replace(str(checksum).encode(errors="replace"), _BLANK_CHECKSUM.encode(), 1)
    return checksum == _checksum(blank_file)


def _checksum(blank_file: bytes) -> str:
    """Return the checksum of a prior's file that has zeros in that checksum's place."""
    return hashlib.sha256(blank_file).hexdigest()[: len(_BLANK_CHECKSUM)]
