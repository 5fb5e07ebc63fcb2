"""The C decoder reads the fast lossless method as the Python one does, and refuses the same."""

from pathlib import Path
from random import Random

import numpy as np
import pytest
from fuzzing import lanes_file

import bayesinr

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_damaged", [False, True])
def test_both_decoders_agree_on_tiles_of_any_shape(program, is_damaged):
    accepted = 0
    for seed in range(60):
        data = lanes_file(Random(seed), is_damaged=is_damaged)
        Path("in.bin").write_bytes(data)
        ran = program("in.bin", "out.npy", "--force")
        try:
            samples = bayesinr.decompress_array(data)
        except bayesinr.FormatError:
            assert ran.status == 1, seed
            continue
        assert ran.status == 0 and np.array_equal(np.load("out.npy"), samples), seed
        accepted += 1
    assert accepted < 30 if is_damaged else accepted == 60
