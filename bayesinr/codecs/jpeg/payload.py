"""The fields of a `jpeg` payload. The `info` command imports this module, so it needs no numpy."""

from typing import NamedTuple

from bayesinr.bitstream.fields import Cursor, framed, varint
from bayesinr.codecs.description import Description
from bayesinr.errors import damaged

STATE_BITS = 10  # The length of the state of the trellis that codes a sample.
MOST_MESSAGE_BYTES = 2**16


class Sample(NamedTuple):
    """A sample of the posterior, as relative entropy coding sends it."""

    width: int  # The prior's deviations are multiplied by so many sixteenths, from 1 to 255.
    message: bytes


class Payload(NamedTuple):
    """The coded coefficients of one frame."""

    sample: Sample | None
    strip_units: int  # The height of a strip. `bitstream/coefficients.py` defines the unit.
    streams: list[bytes]  # The range coder's stream for each strip.

    def to_bytes(self) -> bytes:
        """Return the payload as a file holds it."""
        head = framed(b"")
        if self.sample:
            head = framed(self.sample.message) + bytes([self.sample.width])
        return b"".join([head, varint(self.strip_units), *map(framed, self.streams)])


def read_payload(data: bytes) -> Payload:
    """Return the fields of a payload, or raise `FormatError` if they are impossible."""
    cursor = Cursor(data)
    sample = None
    message = cursor.framed()
    if message:
        (width,) = cursor.take(1)
        if not width or len(message) > MOST_MESSAGE_BYTES:
            raise damaged("its posterior is impossible")
        sample = Sample(width, message)
    strip_units = cursor.varint()
    if not strip_units:
        raise damaged("its strips are impossible")
    streams = []
    while not cursor.is_done:
        stream = cursor.framed()
        if not stream:
            raise damaged("its strips are impossible")
        streams.append(stream)
    return Payload(sample, strip_units, streams)


def describe(data: bytes) -> Description:
    """Return a payload's number of strips, the sizes of its parts, and its posterior's bits."""
    payload = read_payload(data)
    message_bytes = len(payload.sample.message) if payload.sample else 0
    return Description(
        facts={"strips": len(payload.streams)},
        sizes={"posterior": message_bytes, "coefficients": len(data) - message_bytes},
        posterior_bits={"last_layer": 8 * message_bytes} if message_bytes else {},
    )
