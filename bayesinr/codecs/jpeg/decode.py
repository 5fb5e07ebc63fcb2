"""The `jpeg` decoder: from a payload to the coefficients of one frame."""

from collections.abc import Sequence

from bayesinr.bitstream.coefficients import Component
from bayesinr.codecs.decoder import CoefficientDecoder
from bayesinr.codecs.jpeg.payload import read_payload
from bayesinr.codecs.jpeg.strips import strips_of
from bayesinr.codecs.jpeg.wavefront import code_strip
from bayesinr.codecs.jpeg.weights import weights_of
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import damaged
from bayesinr.runtime.threads import Threads


class JpegDecoder(CoefficientDecoder):
    """Decodes the payloads that were coded with one `jpeg` prior."""

    def decode(self, data: bytes, components: Sequence[Component], threads: Threads) -> None:
        """Fill the components' coefficients, which must be zeros, a strip on each thread."""
        payload = read_payload(data)
        strips = strips_of(components, payload.strip_units)
        if len(strips) != len(payload.streams):
            raise damaged("its strips do not fit the picture")
        networks = weights_of(self.prior.tensors, payload.sample)

        def read_strip(number: int) -> None:
            """Fill one strip from its stream."""
            coder = RangeCoder(payload.streams[number])
            code_strip(strips[number], networks, coder)
            coder.expect_end()

        threads.map(read_strip, range(len(strips)))
