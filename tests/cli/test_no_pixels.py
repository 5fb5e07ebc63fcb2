"""A result that has no pixels is given no bits per pixel."""

import json
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize("name", ["paper.pdf", "no-rows.npy", "no-slices.npy"])
def test_no_command_prints_bits_per_pixel(cli, name):
    Path("paper.pdf").write_bytes(b"%PDF-1.4\n" + bytes(range(256)))
    np.save("no-rows.npy", np.zeros((0, 3)))
    np.save("no-slices.npy", np.zeros((0, 40, 50), "u2"))
    line = cli("compress", name, "--lossless", "-o", "a.bin").out
    assert " bytes, exact" in line and "bpp" not in line
    facts = cli("info", "a.bin").out
    assert "bytes" in facts and "bpp" not in facts
    for command in (["compress", name, "--lossless", "-o", "b.bin"], ["info", "a.bin"]):
        assert json.loads(cli(*command, "--json").out)["bpp"] is None


def test_one_pixel_is_enough(cli):
    np.save("a.npy", np.zeros((1, 1), "u1"))
    result = json.loads(cli("compress", "a.npy", "--json").out)
    assert result["bpp"] == 8 * result["bytes"]
