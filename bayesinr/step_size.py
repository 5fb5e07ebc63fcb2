"""The quantiser's step size, by which the lossy codecs trade bytes for error.

A *level* is one 8-bit sample value. An encoder minimises a cost in nats: the rate, plus
(error / noise)**2 / 2 for each sample, where *noise* is the scale of the error that is tolerated.
A file holds the step as a *step index*, which counts 128ths of an octave up from 1/16 of a level.
"""

STEP_PER_NOISE = 2.1  # A step is this many noise scales.
ERROR_WEIGHT = STEP_PER_NOISE**2 / 2  # The nats that a squared error of one step costs.
INDICES_PER_OCTAVE = 128


def step_of(index: int) -> float:
    """Return the step in levels for a step index.

    It is rounded to 13 bits, so that every maths library gives the same number.
    """
    octave, index_in_octave = divmod(index, INDICES_PER_OCTAVE)
    mantissa = round(4096 * 2 ** (index_in_octave / INDICES_PER_OCTAVE))
    return float(mantissa * 2.0 ** (octave - 16))
