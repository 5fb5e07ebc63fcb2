"""The bytes that `encode_posterior` returns, which `docs/format.md` calls a *sample*.

They are a *header* that says what the network reads, the trellis's message that codes its weights,
and a checksum that also covers the prior.
"""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from bayesinr.errors import FormatError
from bayesinr.inr.model import SirenPosterior, SirenPrior
from bayesinr.inr.network.embedding import Embedding

STATE_BITS = 16  # The message's trellis has 2**16 states.
_CHECKSUM_BYTES = 2

# The values of the header's first byte.
_PRIORS_EMBEDDING = 0
_RAW_FEATURES = 1  # The network reads its inputs as they are.
_OWN_FREQUENCY = 2  # A float32 follows, which is the top frequency of a plain embedding.
_OWN_FREQUENCY_HEADER = struct.Struct("<Bf")


class Sample(NamedTuple):
    """The fields of one coded sample of a posterior."""

    header: bytes
    message: bytes

    def pack(self, prior: SirenPrior) -> bytes:
        """Return the fields, followed by their checksum."""
        body = self.header + self.message
        return body + _checksum(prior, body)

    @classmethod
    def unpack(cls, prior: SirenPrior, data: bytes) -> "Sample":
        """Return the fields, or raise a `FormatError` if they are damaged or for another prior."""
        body = data[:-_CHECKSUM_BYTES]
        has_frequency = data[:1] == bytes([_OWN_FREQUENCY])
        header_size = _OWN_FREQUENCY_HEADER.size if has_frequency else 1
        if len(body) <= header_size or data[-_CHECKSUM_BYTES:] != _checksum(prior, body):
            raise FormatError("the sample is damaged, or was made with another prior")
        if body[0] > _OWN_FREQUENCY:
            raise FormatError("the sample is from a newer release; upgrade bayesinr")
        return cls(body[:header_size], body[header_size:])


def header_for(prior: SirenPrior, posterior: SirenPosterior) -> bytes:
    """Return the header that says how this posterior turns coordinates into its inputs."""
    if not posterior.embed:
        return bytes([_RAW_FEATURES])
    if prior.embedding:
        return bytes([_PRIORS_EMBEDDING])
    return _OWN_FREQUENCY_HEADER.pack(_OWN_FREQUENCY, posterior.top_frequency)


def embedding_in(header: bytes, prior: SirenPrior, dimensions: int) -> Embedding | None:
    """Return the embedding that a header names, for coordinates of so many dimensions, if any."""
    if header[0] == _RAW_FEATURES:
        return None
    if header[0] == _OWN_FREQUENCY:
        _, top_frequency = _OWN_FREQUENCY_HEADER.unpack(header)
        return Embedding.plain(dimensions, prior.shape.dim_emb, top_frequency)
    return prior.embedding


def _checksum(prior: SirenPrior, body: bytes) -> bytes:
    """Return the low bytes of a CRC-32 of all that decoding reads of the prior, and of `body`."""
    flat = prior.flat()
    arrays = [flat.mu, flat.std, flat.kl_shares, np.array(prior.shape.w0, float)]
    if prior.embedding:
        arrays += [tensor.double().cpu().numpy() for tensor in prior.embedding]
    little_endian = [array.astype(array.dtype.newbyteorder("<")).tobytes() for array in arrays]
    return zlib.crc32(b"".join(little_endian) + body).to_bytes(4, "little")[:_CHECKSUM_BYTES]
