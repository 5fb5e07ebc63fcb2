"""Loading priors and configs, with every value checked.

A *config* is a TOML file of settings, from which a prior is fitted. A *prior* is a safetensors file
that holds the fitted tensors, and its config as metadata. The config's *kind* names the codec that
says which settings and tensors are allowed.
"""

import tomllib
from functools import lru_cache
from importlib import resources
from pathlib import Path
from typing import Any

import safetensors.numpy
from pydantic import ValidationError

from bayesinr.codecs.registry.configs import prior_format
from bayesinr.codecs.registry.kinds import EXACT_KIND, JPEG_KIND, KINDS, kind_of
from bayesinr.errors import ConfigError, PriorError, attempt, naming
from bayesinr.priors.config import Config, first_fault
from bayesinr.priors.deflated import inflated
from bayesinr.priors.families import stems_by_name
from bayesinr.priors.prior import (
    PRIOR_VERSION,
    Expected,
    Prior,
    Tensors,
    damaged_prior,
    is_as_written,
)
from bayesinr.priors.store import PriorFile, newer_prior, read_prior
from bayesinr.settings import EXACT_PRIOR, JPEG_PRIOR

_FIRST_VERSION_WITH_CHECKSUM = 2


def parse_config(values: dict[str, Any]) -> Config:
    """Return the config that these tables describe, or raise a `ConfigError` at the first fault."""
    if values.get("kind") not in KINDS:
        raise ConfigError(f"'kind' must be one of {', '.join(KINDS)}")
    try:
        return prior_format(values["kind"]).config_class.model_validate(values)
    except ValidationError as error:
        raise ConfigError(first_fault(error)) from error


def load_config(name: str | Path) -> Config:
    """Return the shipped config of this name, or else the one in the TOML file at this path.

    A family's name, such as `photo`, means its newest config.
    """
    files = {
        entry.name.removesuffix(".toml"): entry
        for entry in resources.files("bayesinr.configs").iterdir()
        if entry.name.endswith(".toml")
    }
    shipped = {known: files[stem] for known, stem in stems_by_name(files).items()}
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
    """Return a loaded prior, given one, or its file, or its path, or the name it is shipped as."""
    if isinstance(prior, Prior):
        return prior
    return _load(prior if isinstance(prior, PriorFile) else read_prior(prior))


def exact_prior_of(prior: Prior | PriorFile | None) -> Prior | PriorFile:
    """Return the prior that codes the exact samples of a file that has this prior.

    That is `prior` itself if its kind is `exact`, and otherwise the shipped exact prior.
    """
    return _of_kind(prior, EXACT_KIND, EXACT_PRIOR)


def jpeg_prior_of(prior: Prior | PriorFile | None) -> Prior | PriorFile:
    """Return `prior` itself if its kind is `jpeg`, and otherwise the shipped prior of that kind."""
    return _of_kind(prior, JPEG_KIND, JPEG_PRIOR)


def _of_kind(prior: Prior | PriorFile | None, wanted: str, shipped: str) -> Prior | PriorFile:
    """Return `prior` if it is of the `wanted` kind, and otherwise the one that is so shipped."""
    if prior is not None:
        kind = prior.kind if isinstance(prior, Prior) else kind_of(prior)
        if kind == wanted:
            return prior
    return read_prior(shipped)


def is_usable(config: Config, tensors: Tensors) -> bool:
    """Return whether a prior with this config and these tensors would load."""
    expected = prior_format(config.kind).expected_tensors(config.network, tensors)
    fault = attempt(lambda: _check_tensors(tensors, expected))
    return fault is None


@lru_cache(maxsize=4)
def _load(file: PriorFile) -> Prior:
    """Return the prior in a file, or raise a `PriorError` that says if it is damaged or newer."""
    metadata = file.metadata()
    version = metadata.get("version")
    needs_checksum = version in range(_FIRST_VERSION_WITH_CHECKSUM, PRIOR_VERSION + 1)
    has_checksum = needs_checksum or "checksum" in metadata
    if has_checksum and not is_as_written(file.data, metadata.get("checksum")):
        raise damaged_prior(file.name, PriorError("its checksum is wrong"))
    if isinstance(version, int) and version > PRIOR_VERSION:
        raise newer_prior(file, f"version {version}")

    # Only the config's `network` table is checked here, since decoding reads no other.
    config_class, expected_tensors = prior_format(kind_of(file))
    network_class: Any = config_class.model_fields["network"].annotation
    network_table = metadata["config"].get("network", {})
    if isinstance(network_table, dict):
        unknown_keys = network_table.keys() - network_class.model_fields
        if unknown_keys:
            raise newer_prior(file, f"the network key {min(unknown_keys)!r}")

    try:
        if version not in range(1, PRIOR_VERSION + 1):
            raise PriorError("it has no version")
        network = network_class.model_validate(network_table)
        stored_tensors = safetensors.numpy.load(file.data)
        expected = expected_tensors(network, stored_tensors)
        tensors = inflated(stored_tensors, expected)
        _check_tensors(tensors, expected)
    except (PriorError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged_prior(file.name, error) from error
    return Prior(file.name, file.hash, network, tensors, metadata, config_class, file)


def _check_tensors(tensors: Tensors, expected: dict[str, Expected]) -> None:
    """Raise a `PriorError` unless the tensors have the expected names, shapes, types and ranges."""
    stray_names = tensors.keys() ^ expected.keys()
    if stray_names:
        raise PriorError(f"the tensor {min(stray_names)!r} is missing or unknown")
    for name, (shape, low, high, dtype) in expected.items():
        tensor = tensors[name]
        if tensor.shape != shape or tensor.dtype != dtype:
            raise PriorError(f"the tensor {name!r} has the wrong shape or type")
        if not low <= tensor.min() <= tensor.max() <= high:
            raise PriorError(f"the tensor {name!r} holds a NaN or a value out of range")
