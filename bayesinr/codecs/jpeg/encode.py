"""The `jpeg` encoder: from the coefficients of one frame to a payload.

At the default effort, the code length of some *trial* strips is first measured under the prior
alone, with its gradient. A posterior is fitted to that, and the trial strips are coded under a
sample of it. The sample is kept only if they show that it saves more than it takes.
"""

import math
from collections.abc import Sequence
from functools import partial

from bayesinr.bitstream.coefficients import Component, block_count
from bayesinr.codecs.encoder import CoefficientEncoder
from bayesinr.codecs.jpeg.gradient import combined, measure
from bayesinr.codecs.jpeg.payload import Payload, Sample
from bayesinr.codecs.jpeg.posterior import coded_sample
from bayesinr.codecs.jpeg.quadratic import quadratic_of
from bayesinr.codecs.jpeg.strips import strips_of, usual_strip_units
from bayesinr.codecs.jpeg.wavefront import write_strip
from bayesinr.codecs.jpeg.weights import weights_of
from bayesinr.runtime.memory import release_freed_memory
from bayesinr.runtime.threads import Threads

_MOST_TRIALS = 6  # More strips than this tell the posterior little that is new.
_LEAST_BLOCKS = 1024  # A smaller frame cannot repay a posterior.
# After a frame of so many blocks, the threads' freed memory is handed back, so that it does not add
# to the peak while the file is checked. Smaller frames are far from any limit, and reuse it.
_LEAST_RELEASING_BLOCKS = 2**19
_SAMPLE_FIELD_BYTES = 3  # Its width, and at most two more bytes of its length.

Strips = dict[int, list[Component]]  # Some strips, by their numbers.
Streams = dict[int, bytes]


class JpegEncoder(CoefficientEncoder):
    """Codes frames with one `jpeg` prior."""

    def encode(self, components: Sequence[Component], threads: Threads) -> bytes:
        """Return the payload of a frame. It does not depend on the number of threads."""
        strip_units = usual_strip_units(components)
        strips = dict(enumerate(strips_of(components, strip_units)))
        sample = None
        streams: Streams = {}
        if not self.is_fast and block_count(components) >= _LEAST_BLOCKS:
            sample, streams = self._try_posterior(strips, threads)
        others = {number: strip for number, strip in strips.items() if number not in streams}
        streams |= self._streams(others, sample, threads)
        if block_count(components) >= _LEAST_RELEASING_BLOCKS:
            release_freed_memory()
        return Payload(sample, strip_units, [streams[number] for number in strips]).to_bytes()

    def _streams(self, strips: Strips, sample: Sample | None, threads: Threads) -> Streams:
        """Return the strips' streams under the prior, or under a sample of the posterior."""
        if not strips:
            return {}
        networks = weights_of(self.prior.tensors, sample)
        streams = threads.map(lambda strip: write_strip(strip, networks), strips.values())
        return dict(zip(strips, streams, strict=True))

    def _try_posterior(self, strips: Strips, threads: Threads) -> tuple[Sample | None, Streams]:
        """Return a sample if one repays its bits, with the trial strips' streams under it."""
        tensors = self.prior.tensors
        networks = weights_of(tensors)
        directions = tensors["directions"]
        count = min(len(strips), _MOST_TRIALS)
        # The trials are the middle strips of so many equal parts of the frame.
        numbers = ((2 * trial + 1) * len(strips) // (2 * count) for trial in range(count))
        trials = {number: strips[number] for number in numbers}
        measure_strip = partial(measure, networks=networks, directions=directions)
        under_prior = combined(threads.map(measure_strip, trials.values()))

        # The moments are not scaled up to the whole frame, since that would scale their noise too.
        sample = coded_sample(quadratic_of(under_prior.moments), tensors)
        if sample is None:
            return None, {}
        # The quadratic model may overshoot. The same message at half the width goes half as far.
        for width in (sample.width, sample.width // 2):
            candidate = sample._replace(width=width)
            adapted = self._streams(trials, candidate, threads)
            saved_bytes = under_prior.nats / math.log(256) - sum(map(len, adapted.values()))
            if saved_bytes > len(sample.message) + _SAMPLE_FIELD_BYTES:
                return candidate, adapted
        return None, {}
