"""Coding the chunks of a Zarr array. The codecs for Zarr v3 and for Zarr v2 both do it here.

Each chunk is a whole compressed file. The settings are kept in the array's metadata, and so is any
prior that the package does not ship. This module imports neither zarr nor numcodecs.
"""

import base64
import binascii
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_array
from bayesinr.encode.options import make_request
from bayesinr.encode.pipeline import encode
from bayesinr.encode.request import Request
from bayesinr.encode.source import read_source
from bayesinr.errors import ConfigError, PriorError, damaged
from bayesinr.io.formats.npy.header import form_of
from bayesinr.io.inputs import Array
from bayesinr.io.source import SourceFile
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, read_prior, shipped_priors
from bayesinr.runtime.devices import Machine
from bayesinr.sensor import noise_of
from bayesinr.settings import CPU, Effort, Target

CODEC_NAME = "bayesinr"
_EMBEDDED = "base64:"  # In the settings, this starts a prior that is written out in full.


@dataclass(frozen=True)
class ChunkCoder:
    """Compresses chunks without loss, or with no error above `max_error` or `max_noise`.

    Its fields are the codecs' settings, as the plain values that JSON can hold. Under a bound,
    samples go to a fixed grid, so errors do not add up when a chunk is written again.
    """

    max_error: float = 0
    max_noise: float | None = None
    noise: tuple[float, ...] | None = None  # The gain, the offset and the read noise.
    effort: str = Effort.DEFAULT.value
    prior: str | None = field(default=None, repr=False)  # A shipped one's name, or all of another.

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Return the coder for a user's or a store's settings, or raise a `ConfigError`."""
        names = [setting.name for setting in fields(cls)]
        unknown = settings.keys() - names
        if unknown:
            known = f"{', '.join(names[:-1])} and {names[-1]}"
            raise ConfigError(f"the {CODEC_NAME} codec takes {known}, not {min(unknown)}")
        unchecked = cls(**settings)
        Target(max_error=unchecked.max_error)  # It refuses all but a finite number from 0 up.
        max_noise, noise = _noise_settings(unchecked)
        coder = cls(
            max_error=np.asarray(unchecked.max_error).item(),
            max_noise=max_noise,
            noise=noise,
            effort=str(Effort.of(unchecked.effort)),
            prior=None if unchecked.prior is None else _setting_of(unchecked.prior),
        )
        if coder.prior and not coder._request.has_exact_prior:
            kind = coder._request.prior.kind
            raise ConfigError(f"a {kind} prior codes no array exactly; give an exact one")
        return coder

    def __reduce__(self) -> tuple[Any, ...]:
        """Return what another process needs to make the same coder: only its settings."""
        return self.of, (self.settings,)

    @property
    def settings(self) -> dict[str, Any]:
        """Return the settings as an array's metadata holds them."""
        settings = {name: value for name, value in asdict(self).items() if value is not None}
        if self.noise:
            settings["noise"] = list(self.noise)
            del settings["max_error"]  # Its 0 would say that the store is lossless.
        return settings

    @property
    def is_bounded(self) -> bool:
        """Return whether samples may move."""
        return self.max_error > 0 or self.max_noise is not None

    @cached_property
    def without_bound(self) -> Self:
        """Return the lossless coder with the same effort and prior."""
        return type(self)(effort=self.effort, prior=self.prior)

    def compress(self, chunk: np.ndarray, fill_value: float | None) -> bytes:
        """Return a chunk's file, in which exactly the same cells have the array's fill value."""
        form = form_of(chunk.shape, chunk.dtype)
        source = read_source(Array(chunk, form), self._request)
        key = _as_sample(fill_value, chunk.dtype)
        if self.is_bounded and key is not None:
            # A bound moves no sample to or from its channel's key.
            assert isinstance(source, SourceFile)
            keys = (key,) * form.volume[3]
            volumes = [volume._replace(keys=keys) for volume in source.split.samples]
            source = source._replace(split=source.split._replace(samples=volumes))
        return bytes(encode(source, self._request, Machine(CPU)).data)

    def decompress(self, data: bytes, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """Return a chunk's samples in C order, with the type and byte order that they had.

        A file that holds no array, or none of the expected `shape`, is refused before decoding.
        """
        file = open_file(data, self._request.prior, None, DecodeOptions())
        form = file.container.form
        if not form or shape not in (None, form.shape):
            raise damaged("a chunk does not have its array's shape")
        samples, _ = decode_array(file)
        return np.asarray(samples, form.dtype, order="C")

    @cached_property
    def _request(self) -> Request:
        """Return the request that every chunk is compressed under."""
        return make_request(
            max_error=None if self.max_noise else self.max_error,
            max_noise=self.max_noise,
            noise=self.noise,
            effort=self.effort,
            prior=_prior_in(self.prior) if self.prior else None,
            uses_fixed_grid=True,
        )


def _noise_settings(unchecked: ChunkCoder) -> tuple[float | None, tuple[float, ...] | None]:
    """Return `max_noise` and `noise` as plain numbers, or raise a `ConfigError`."""
    target = Target.of(
        max_error=unchecked.max_error or None,
        max_noise=unchecked.max_noise,
        noise=noise_of(unchecked.noise),
    )
    if target.max_noise is None:
        return None, None
    if target.noise is None:
        raise ConfigError(
            "max_noise needs noise, as [gain, offset, read], so that all the chunks agree on it"
        )
    return float(target.max_noise), (target.noise.gain, target.noise.offset, target.noise.read)


def _as_sample(value: float | None, dtype: np.dtype) -> float | None:
    """Return a value as a sample of this type holds it, or `None` if no finite sample can."""
    if value is None:
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            sample = dtype.type(value)
        return sample.item() if np.isfinite(sample) else None
    if dtype.kind == "b" or not float(value).is_integer():  # No bound moves a boolean.
        return None
    limits = np.iinfo(dtype)
    return int(value) if limits.min <= int(value) <= limits.max else None


def _setting_of(prior: Prior | str | os.PathLike[str]) -> str:
    """Return a shipped prior's own name, or all of any other, so that the store can be moved."""
    if isinstance(prior, str) and prior.startswith(_EMBEDDED):
        return prior
    file = prior.file if isinstance(prior, Prior) else read_prior(os.fspath(prior))
    for shipped in shipped_priors():
        if shipped.hash == file.hash and shipped.shipped_as:
            return shipped.shipped_as
    return _EMBEDDED + base64.b64encode(file.data).decode()


def _prior_in(setting: str) -> PriorFile | str:
    """Return the prior that a setting holds in full, or else the name that it gives."""
    if not setting.startswith(_EMBEDDED):
        return setting
    try:
        return PriorFile("the store's prior", base64.b64decode(setting.removeprefix(_EMBEDDED)))
    except binascii.Error as error:
        raise PriorError("the store's prior is damaged; get another copy") from error
