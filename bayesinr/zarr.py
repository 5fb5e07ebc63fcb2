"""A Zarr v3 codec from arrays to bytes, which Zarr finds by its entry point.

Each chunk of an array is a whole compressed file. The codec's settings are kept in the array's
metadata, and so is any prior that the package does not ship.
"""

import asyncio
import base64
import binascii
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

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
from bayesinr.settings import CPU, Effort, Target

NAME = "bayesinr"
_EMBEDDED = "base64:"  # In the settings, this starts a prior that is written out in full.
_SETTINGS = {"max_error", "effort", "prior"}


@dataclass(frozen=True)
class BayesinrCodec(ArrayBytesCodec):
    """Stores a Zarr array's chunks without loss, or with no error above `max_error`.

    `prior` is an `exact` one: a shipped one's name, or a file, which the store then holds. Under
    `max_error`, samples go to a fixed grid, so errors do not add up when a chunk is written again.
    """

    max_error: float
    effort: str
    prior: str | None = field(repr=False)
    is_fixed_size = False

    def __init__(
        self,
        *,
        max_error: float = 0,
        effort: str = "default",
        prior: Prior | str | os.PathLike[str] | None = None,
    ) -> None:
        """Check the settings, and keep them as the plain values that JSON can hold."""
        Target(max_error=max_error)  # It refuses a bound that is no finite number from 0 up.
        object.__setattr__(self, "max_error", np.asarray(max_error).item())
        object.__setattr__(self, "effort", str(Effort.of(effort)))
        object.__setattr__(self, "prior", None if prior is None else _setting_of(prior))
        if prior is not None and not self._request.has_exact_prior:
            raise ConfigError(
                f"a {self._request.prior.kind} prior codes no array exactly; give an exact one"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """Return what another process needs to make the same codec: only its settings."""
        return self.from_dict, (self.to_dict(),)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Return the codec that an array's metadata describes."""
        settings = data.get("configuration") or {}
        unknown = settings.keys() - _SETTINGS
        if unknown:
            raise ConfigError(
                f"the {NAME} codec takes max_error, effort and prior, not {min(unknown)}"
            )
        return cls(**settings)

    def to_dict(self) -> dict[str, Any]:
        """Return the codec's entry in an array's metadata."""
        settings = {"max_error": self.max_error, "effort": self.effort}
        if self.prior:
            settings["prior"] = self.prior
        return {"name": NAME, "configuration": settings}

    def validate(self, *, shape: tuple[int, ...], dtype: Any, chunk_grid: Any) -> None:
        """Raise an error if an array of this shape and type cannot be stored."""
        form_of(shape, dtype.to_native_dtype())

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        """Raise the error by which Zarr knows that chunks vary in size."""
        raise NotImplementedError("a chunk's size depends on its samples")

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        """Return a chunk's file. It is compressed on a thread, so Zarr can start the next."""
        chunk = chunk_data.as_numpy_array()
        fill_value = chunk.dtype.type(chunk_spec.fill_value)
        data = await asyncio.to_thread(self._compress, chunk, fill_value)
        return chunk_spec.prototype.buffer.from_bytes(data)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        """Return a chunk's samples. They are decoded on a thread, so Zarr can start the next."""
        chunk = await asyncio.to_thread(self._decompress, chunk_data.to_bytes(), chunk_spec)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk)

    @cached_property
    def _request(self) -> Request:
        """Return the request that every chunk is compressed under."""
        return make_request(
            max_error=self.max_error,
            effort=self.effort,
            prior=_prior_in(self.prior) if self.prior else None,
            uses_fixed_grid=True,
        )

    def _compress(self, chunk: np.ndarray, fill_value: Any) -> bytes:
        """Return a chunk's file, in which exactly the same cells have the array's fill value."""
        form = form_of(chunk.shape, chunk.dtype)
        source = read_source(Array(chunk, form), self._request)
        if self.max_error and np.isfinite(fill_value):
            # A bound moves no sample to or from its channel's key.
            assert isinstance(source, SourceFile)
            keys = (fill_value.item(),) * form.volume[3]
            volumes = [volume._replace(keys=keys) for volume in source.split.samples]
            source = source._replace(split=source.split._replace(samples=volumes))
        return bytes(encode(source, self._request, Machine(CPU)).data)

    def _decompress(self, data: bytes, spec: ArraySpec) -> np.ndarray:
        """Return the samples in a chunk's file, or raise an error if they are another array's."""
        file = open_file(data, self._request.prior, None, DecodeOptions())
        form = file.container.form
        dtype = spec.dtype.to_native_dtype()
        # A type's first letter is its byte order, which may differ.
        if not form or form.shape != spec.shape or form.dtype[1:] != dtype.str[1:]:
            raise damaged("a chunk does not have its array's shape and type")
        samples, _ = decode_array(file)
        return np.asarray(samples, dtype)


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
