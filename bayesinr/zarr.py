"""A Zarr v3 array-to-bytes codec. Zarr finds it by its entry point. Each chunk is a whole file."""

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

from bayesinr.codecs.loading import as_prior
from bayesinr.errors import ConfigError, PriorError, damaged
from bayesinr.io.formats.npy.header import form_of
from bayesinr.io.inputs import Array
from bayesinr.io.source import SourceFile
from bayesinr.limits import MAX_PIXELS
from bayesinr.pipeline.batch import read_source
from bayesinr.pipeline.decode import draw_array
from bayesinr.pipeline.encode import encode
from bayesinr.pipeline.opened import Drawing, open_file
from bayesinr.pipeline.request import Request
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, read_prior, shipped_priors
from bayesinr.runtime.devices import Machine
from bayesinr.settings import CPU, Effort, Target

NAME = "bayesinr"
_EMBEDDED = "base64:"


def _as_stored(prior: Prior | str | os.PathLike[str]) -> str:
    """A shipped prior by its own name, and any other whole, so that the store can be moved."""
    if isinstance(prior, str) and prior.startswith(_EMBEDDED):
        return prior
    file = prior.file if isinstance(prior, Prior) else read_prior(os.fspath(prior))
    shipped = next((x.shipped_as for x in shipped_priors() if x.hash == file.hash), None)
    return shipped or _EMBEDDED + base64.b64encode(file.data).decode()


@dataclass(frozen=True)
class BayesinrCodec(ArrayBytesCodec):
    """`prior` is an `exact` one: a shipped one's name, or a file, which the store then holds.

    Under `max_error`, samples go to a fixed grid, so errors do not add up when a chunk is written
    again.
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
        Target(max_error=max_error)
        object.__setattr__(self, "max_error", np.asarray(max_error).item())
        object.__setattr__(self, "effort", str(Effort.of(effort)))
        object.__setattr__(self, "prior", None if prior is None else _as_stored(prior))
        if prior is not None and not self._request.is_exact:
            raise ConfigError(f"a {self._request.prior.kind} prior is lossy; give an exact one")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_dict, (self.to_dict(),)

    @cached_property
    def _request(self) -> Request:
        named: PriorFile | str | None = self.prior
        if self.prior and self.prior.startswith(_EMBEDDED):
            try:
                named = PriorFile(
                    "the store's prior", base64.b64decode(self.prior[len(_EMBEDDED) :])
                )
            except binascii.Error as error:
                raise PriorError("the store's prior is damaged; get another copy") from error
        prior, target = named and as_prior(named) or None, Target(max_error=self.max_error)
        return Request.of(prior, target, Effort(self.effort), is_stable=True)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        settings = data.get("configuration") or {}
        if unknown := settings.keys() - {"max_error", "effort", "prior"}:
            raise ConfigError(
                f"the {NAME} codec takes max_error, effort and prior, not {min(unknown)}"
            )
        return cls(**settings)

    def to_dict(self) -> dict[str, Any]:
        settings = {"max_error": self.max_error, "effort": self.effort}
        return {
            "name": NAME,
            "configuration": settings | ({"prior": self.prior} if self.prior else {}),
        }

    def validate(self, *, shape: tuple[int, ...], dtype: Any, chunk_grid: Any) -> None:
        form_of(shape, dtype.to_native_dtype())

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("a chunk's size depends on its samples")

    def _written(self, chunk: np.ndarray, fill: Any) -> bytes:
        """Return a chunk's file, in which exactly the same cells have the value `fill`."""
        given = Array(chunk, form_of(chunk.shape, chunk.dtype))
        source = read_source(given, self._request, MAX_PIXELS)
        if self.max_error and np.isfinite(fill):
            assert isinstance(source, SourceFile)
            keys = (fill.item(),) * given.form.volume[3]
            samples = [x._replace(keys=keys) for x in source.split.samples]
            source = source._replace(split=source.split._replace(samples=samples))
        return bytes(encode(source, self._request, Machine(CPU)).data)

    def _read(self, data: bytes, spec: ArraySpec) -> np.ndarray:
        opened, dtype = (
            open_file(data, self._request.prior, None, Drawing()),
            spec.dtype.to_native_dtype(),
        )
        form = opened.container.form
        if not form or (form.shape, form.dtype[1:]) != (spec.shape, dtype.str[1:]):
            raise damaged("a chunk does not have its array's shape and type")
        return np.asarray(draw_array(opened)[0], dtype)

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        chunk = chunk_data.as_numpy_array()
        data = await asyncio.to_thread(
            self._written, chunk, chunk.dtype.type(chunk_spec.fill_value)
        )
        return chunk_spec.prototype.buffer.from_bytes(data)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        chunk = await asyncio.to_thread(self._read, chunk_data.to_bytes(), chunk_spec)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk)
