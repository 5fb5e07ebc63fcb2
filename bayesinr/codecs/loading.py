"""Priors and configs, read by the codec that their kind names. Every value is checked."""

import tomllib
from functools import lru_cache
from importlib import resources
from pathlib import Path
from typing import Any

import safetensors.numpy
from pydantic import ValidationError

from bayesinr.codecs.registry.configs import prior_format
from bayesinr.codecs.registry.kinds import EXACT_KIND, KINDS, kind_of
from bayesinr.errors import ConfigError, PriorError, attempt, naming
from bayesinr.priors.config import Config, first_fault
from bayesinr.priors.deflated import inflated
from bayesinr.priors.prior import (
    PRIOR_VERSION,
    Expected,
    Prior,
    Tensors,
    damaged_prior,
    is_as_written,
)
from bayesinr.priors.store import PriorFile, newer_prior, read_prior
from bayesinr.settings import EXACT_PRIOR


def parse_config(values: dict[str, Any]) -> Config:
    if values.get("kind") not in KINDS:
        raise ConfigError(f"'kind' must be one of {', '.join(KINDS)}")
    try:
        return prior_format(values["kind"]).config_class.model_validate(values)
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


def as_prior(prior: Prior | PriorFile | str | Path) -> Prior:
    if isinstance(prior, Prior):
        return prior
    return _open(prior if isinstance(prior, PriorFile) else read_prior(prior))


@lru_cache(maxsize=4)
def _open(file: PriorFile) -> Prior:
    entry = file.metadata()
    has_checksum = "checksum" in entry or entry.get("version") in range(2, PRIOR_VERSION + 1)
    if has_checksum and not is_as_written(file.data, entry.get("checksum")):
        raise damaged_prior(file.name, PriorError("its checksum is wrong"))
    if isinstance(version := entry.get("version"), int) and version > PRIOR_VERSION:
        raise newer_prior(file, f"version {version}")
    config_type, expected_tensors = prior_format(kind_of(file))
    values = entry["config"].get("network", {})
    network_type: Any = config_type.model_fields["network"].annotation
    if isinstance(values, dict) and (unknown := values.keys() - network_type.model_fields):
        raise newer_prior(file, f"the network key {min(unknown)!r}")
    try:
        if version not in range(1, PRIOR_VERSION + 1):
            raise PriorError("it has no version")
        network, tensors = network_type.model_validate(values), safetensors.numpy.load(file.data)
        expected = expected_tensors(network, tensors)
        _check(tensors := inflated(tensors, expected), expected)
    except (PriorError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged_prior(file.name, error) from error
    return Prior(file.name, file.hash, network, tensors, entry, config_type, file)


def exact_prior_of(prior: Prior | PriorFile | None) -> Prior | PriorFile:
    """A file's own prior codes its exact samples if it is of that kind, and else a shipped one."""
    kind = prior and (prior.kind if isinstance(prior, Prior) else kind_of(prior))
    return prior if prior and kind == EXACT_KIND else read_prior(EXACT_PRIOR)


def is_usable(config: Config, tensors: Tensors) -> bool:
    """Whether a prior with these would load."""
    expected = prior_format(config.kind).expected_tensors(config.network, tensors)
    return attempt(lambda: _check(tensors, expected)) is None


def _check(tensors: Tensors, expected: dict[str, Expected]) -> None:
    if strays := tensors.keys() ^ expected.keys():
        raise PriorError(f"the tensor {min(strays)!r} is missing or unknown")
    for name, (shape, low, high, dtype) in expected.items():
        tensor = tensors[name]
        if tensor.shape != shape or tensor.dtype != dtype:
            raise PriorError(f"the tensor {name!r} has the wrong shape or type")
        if not low <= tensor.min() <= tensor.max() <= high:
            raise PriorError(f"the tensor {name!r} holds a NaN or a value out of range")
