"""A Zarr v3 codec from arrays to bytes, which Zarr finds by its entry point."""

import asyncio
from dataclasses import dataclass
from typing import Any, Self

from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from bayesinr.chunks import CODEC_NAME, ChunkCoder
from bayesinr.errors import damaged
from bayesinr.io.formats.npy.header import form_of


@dataclass(frozen=True)
class BayesinrCodec(ArrayBytesCodec):
    """Stores a Zarr array's chunks without loss, or within a bound.

    Its keywords are the settings of the manual's page on measurements, such as `max_error`,
    `effort` and `prior`. A prior is an `exact` one: a shipped one's name, or a file, which the
    store then holds.
    """

    _coder: ChunkCoder
    is_fixed_size = False

    def __init__(self, **settings: Any) -> None:
        """Check the settings, and raise a `ConfigError` if one is wrong."""
        object.__setattr__(self, "_coder", ChunkCoder.of(settings))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Return the codec that an array's metadata describes."""
        return cls(**data.get("configuration") or {})

    def to_dict(self) -> dict[str, Any]:
        """Return the codec's entry in an array's metadata."""
        return {"name": CODEC_NAME, "configuration": self._coder.settings}

    def validate(self, *, shape: tuple[int, ...], dtype: Any, chunk_grid: Any) -> None:
        """Raise an error if an array of this shape and type cannot be stored."""
        form_of(shape, dtype.to_native_dtype())

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        """Raise the error by which Zarr knows that chunks vary in size."""
        raise NotImplementedError("a chunk's size depends on its samples")

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        """Return a chunk's file. It is compressed on a thread, so Zarr can start the next."""
        chunk = chunk_data.as_numpy_array()
        data = await asyncio.to_thread(self._coder.compress, chunk, chunk_spec.fill_value)
        return chunk_spec.prototype.buffer.from_bytes(data)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        """Return a chunk's samples. They are decoded on a thread, so Zarr can start the next."""
        data = chunk_data.to_bytes()
        chunk = await asyncio.to_thread(self._coder.decompress, data, chunk_spec.shape)
        dtype = chunk_spec.dtype.to_native_dtype()
        if chunk.dtype.newbyteorder("=") != dtype.newbyteorder("="):
            raise damaged("a chunk does not have its array's type")
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk.astype(dtype, copy=False))
