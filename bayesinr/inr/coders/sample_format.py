"""The bytes that `encode_posterior` returns, which `docs/format.md` calls a *sample*.

They are a *header* that says what the network is and what it reads, the trellis's message that
codes its weights, and a checksum that also covers the prior. A signal in *patches* has a network
and a message for each.
"""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.fields import Cursor, varint, varints
from bayesinr.errors import FormatError, damaged
from bayesinr.inr.model import SirenPosterior, SirenPrior
from bayesinr.inr.network.embedding import TOP_FREQUENCY, Embedding

STATE_BITS = 16  # A message's trellis has 2**16 states.
_CHECKSUM_BYTES = 2
_FLOAT32 = struct.Struct("<f")

# The first byte is the sum of one of these three,
_PRIORS_EMBEDDING = 0
_RAW_FEATURES = 1  # The network reads its inputs as they are.
_OWN_FREQUENCY = 2  # A float32 follows, which is the top frequency of a plain embedding.
# and any of these two.
_EDITED = 4
_IN_PATCHES = 8


class Reading(NamedTuple):
    """How a network turns coordinates into the inputs of its first layer."""

    kind: int
    top_frequency: float = TOP_FREQUENCY  # It counts only if the network has its own embedding.

    @classmethod
    def of(cls, prior: SirenPrior, posterior: SirenPosterior) -> "Reading":
        """Return the way that this posterior reads coordinates under this prior."""
        if not posterior.embed:
            return cls(_RAW_FEATURES)
        if prior.embedding:
            return cls(_PRIORS_EMBEDDING)
        return cls(_OWN_FREQUENCY, float(np.float32(posterior.top_frequency)))

    @property
    def embeds(self) -> bool:
        """Return whether the coordinates go through an embedding."""
        return self.kind != _RAW_FEATURES

    def dimensions(self, prior: SirenPrior) -> int | None:
        """Return the dimensions that coordinates must have, or `None` if any will do."""
        if not self.embeds:
            return prior.shape.dim_emb
        return len(prior.embedding.origin) if prior.embedding else None

    def embedding(self, prior: SirenPrior, dimensions: int) -> Embedding | None:
        """Return the embedding of coordinates that have so many dimensions, if there is one."""
        if self.kind == _OWN_FREQUENCY:
            return Embedding.plain(dimensions, prior.shape.dim_emb, self.top_frequency)
        return prior.embedding if self.embeds else None


class Edit(NamedTuple):
    """What lets a decoder check that it has the encoder's model, if that is no plain SIREN."""

    dimensions: int  # Those of the coordinates.
    signature: float  # See `probe.py`.


class Sample(NamedTuple):
    """The fields of one coded sample of a posterior."""

    reading: Reading
    edit: Edit | None
    is_in_patches: bool
    messages: list[bytes]  # There is one for each patch, or else one in all.

    def pack(self, prior: SirenPrior) -> bytes:
        """Return the fields, followed by their checksum."""
        flags = self.reading.kind
        fields = b""
        if self.reading.kind == _OWN_FREQUENCY:
            fields += _FLOAT32.pack(self.reading.top_frequency)
        if self.edit:
            flags |= _EDITED
            fields += varint(self.edit.dimensions) + _FLOAT32.pack(self.edit.signature)
        if self.is_in_patches:
            flags |= _IN_PATCHES
            fields += varints(len(self.messages), *map(len, self.messages))
        body = bytes([flags]) + fields + b"".join(self.messages)
        return body + _checksum(prior, body)

    @classmethod
    def unpack(cls, prior: SirenPrior, data: bytes) -> "Sample":
        """Return the fields, or raise a `FormatError` if they are damaged or for another prior."""
        body = data[:-_CHECKSUM_BYTES]
        if len(body) < 2 or data[-_CHECKSUM_BYTES:] != _checksum(prior, body):
            raise FormatError("the sample is damaged, or was made with another prior")
        cursor = Cursor(body)
        (flags,) = cursor.take(1)
        reading = Reading(flags & ~(_EDITED | _IN_PATCHES))
        if reading.kind > _OWN_FREQUENCY:
            raise FormatError("the sample is from a newer release; upgrade bayesinr")
        if reading.kind == _OWN_FREQUENCY:
            reading = Reading(_OWN_FREQUENCY, _read_float(cursor))
        edit = Edit(cursor.varint(), _read_float(cursor)) if flags & _EDITED else None
        is_in_patches = bool(flags & _IN_PATCHES)
        if is_in_patches:
            sizes = [cursor.varint() for _ in range(cursor.varint())]
            messages = [cursor.take(size) for size in sizes]
        else:
            messages = [cursor.rest()]
        if not any(messages) or not cursor.is_done or (edit and not edit.dimensions):
            raise damaged("its header does not suit its length")
        return cls(reading, edit, is_in_patches, messages)


def _read_float(cursor: Cursor) -> float:
    """Read and return a float32."""
    (number,) = _FLOAT32.unpack(cursor.take(_FLOAT32.size))
    return float(number)


def _checksum(prior: SirenPrior, body: bytes) -> bytes:
    """Return the low bytes of a CRC-32 of all that decoding reads of the prior, and of `body`."""
    flat = prior.flat()
    arrays = [flat.mu, flat.std, flat.kl_shares, np.array(prior.shape.w0, float)]
    if prior.embedding:
        arrays += [tensor.double().cpu().numpy() for tensor in prior.embedding]
    little_endian = [array.astype(array.dtype.newbyteorder("<")).tobytes() for array in arrays]
    return zlib.crc32(b"".join(little_endian) + body).to_bytes(4, "little")[:_CHECKSUM_BYTES]
