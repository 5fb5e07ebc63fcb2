"""The viewer shows an instrument's file as pages: its main stack, and then its other arrays."""

from pathlib import Path

import h5py
import pytest
from browsing import pixels_of, settled
from instruments import save_hdf5, scene

import bayesinr

pytestmark = pytest.mark.slow


def test_each_array_of_a_file_is_shown(viewer):
    stack = scene((2, 40, 56), "u1")
    overview = scene((36, 48), "u1", seed=1)
    with h5py.File(save_hdf5("a.h5", stack, chunks=(1, 32, 32)), "a") as file:
        file["overview"] = overview
    Path("a.bin").write_bytes(bayesinr.compress("a.h5"))
    page = viewer("--embed", "a.bin")
    for expected in (*stack, overview):
        assert (pixels_of(settled(page))[..., 0] == expected).all()
        page.get_by_role("button", name="Next page").click(force=True)
