"""The C decoder gives the very samples of a file that is bounded in units of noise."""

from pathlib import Path

import numpy as np
import pytest
from sensors import AMPLIFIED, CCD, record, smooth

import bayesinr
from bayesinr.bitstream.container import Section
from bayesinr.bitstream.reader import unpack
from bayesinr.bitstream.writer import pack
from bayesinr.codecs.loading import exact_prior_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("effort", ["fast", "default"])
@pytest.mark.parametrize(("dtype", "axes"), [("u2", "YXC"), ("i2", "CYX"), ("f4", "CYX")])
def test_channels_with_levels_of_their_own(program, dtype, axes, effort):
    channels = [record(smooth(112), noise, dtype, full_scale=30000) for noise in (AMPLIFIED, CCD)]
    samples = np.stack(channels, axes.index("C"))
    data = bayesinr.compress(samples, axes=axes, max_noise=0.5, effort=effort)
    Path("in.bin").write_bytes(data)
    assert program("in.bin", "out.npy").status == 0
    assert np.load("out.npy").tobytes() == bayesinr.decompress_array(data).tobytes()
    assert (np.load("out.npy") != samples).mean() > 0.5


def test_a_bound_of_no_deviations_is_damage(program):
    data = bayesinr.compress(record(smooth(32), CCD), max_noise=1, noise=CCD[:3], effort="fast")
    container = unpack(data, 2**30)
    damaged = container.adding({Section.NOISE: b"\0" + container.sections[Section.NOISE][1:]})
    Path("in.bin").write_bytes(pack(damaged, exact_prior_of(None).hash))
    assert program("in.bin", "out.npy").refused("model of the noise")
