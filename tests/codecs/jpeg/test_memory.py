"""The memory that the `jpeg` encoder holds besides a frame's coefficients."""

import numpy as np

from bayesinr.bitstream.coefficients import POSITIONS, Component
from bayesinr.codecs.jpeg.wavefront import code_strip
from bayesinr.codecs.jpeg.weights import weights_of
from bayesinr.codecs.registry.encoders import coefficient_encoder
from bayesinr.entropy.range_coder import RangeCoder


def test_a_writer_reserves_little_room_and_the_worst_coefficients_fit_it():
    rng = np.random.default_rng(0)
    coefficients = rng.integers(-32768, 32768, (16, 50, POSITIONS), dtype=np.int16)
    strip = [Component(coefficients, np.ones(POSITIONS, np.uint16), (1, 1))]
    networks = weights_of(coefficient_encoder().prior.tensors)
    writer = RangeCoder()
    code_strip(strip, networks, writer)
    assert len(writer.data) <= 2**24

    decoded = strip[0]._replace(coefficients=np.zeros_like(coefficients))
    code_strip([decoded], networks, RangeCoder(writer.written()))
    assert np.array_equal(decoded.coefficients, coefficients)
