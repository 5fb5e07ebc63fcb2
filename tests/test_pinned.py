"""Files that a release wrote must open in every later one. Never change what is in `pinned/`."""

import json
import math
import shutil

import numpy as np
import pytest
from helpers import PINNED, python
from PIL import Image

import bayesinr
from bayesinr.container import Section, unpack

FILES = sorted(PINNED.glob("*.bin"))
LATENTS = """
import hashlib, json, pathlib, sys
from bayesinr import decoder
from bayesinr.cli.app import run

def walk(*arguments, real=decoder.walk):
    walked = real(*arguments)
    exact = [walked.planes + 0.0, *(x.float() + 0.0 for x in walked.state)]  # With no minus zero.
    hashes.append(hashlib.sha256(b"".join(x.numpy().tobytes() for x in exact)).hexdigest())
    return walked

decoder.walk, hashes = walk, []
try:
    run(["decompress", sys.argv[1], "-o", sys.argv[2], "--device", "cpu", "--quiet"])
finally:
    print(json.dumps(sorted(hashes)))
"""


def assert_pinned_pixels(folder):
    for path in FILES:
        back, pinned = (Image.open(x / f"{path.stem}.png") for x in (folder, PINNED))
        assert (back.mode, back.size, back.info) == (pinned.mode, pinned.size, pinned.info)
        moved = np.abs(np.asarray(back, int) - np.asarray(pinned, int))
        # Only a value within float32's error of a tie may move. 16 bits have 257 times as many.
        share = 0.02 if back.mode == "I;16" else 0.001
        assert moved.max() <= 1 and moved.sum() <= math.ceil(share * moved.size), path.name
        assert "A" not in back.mode or back.getchannel("A") == pinned.getchannel("A")


@pytest.mark.parametrize(
    "environment",
    [
        {"OMP_NUM_THREADS": "1"},
        {"OMP_NUM_THREADS": "3", "MKL_DYNAMIC": "false"},
        {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "SSE41"},
    ],
    ids=["one thread", "three threads", "no vector instructions"],
)
def test_the_same_latents_and_pixels_everywhere(tmp_path, environment):
    ran = python("-c", LATENTS, PINNED, tmp_path, **environment)
    assert ran.returncode == 0, ran.stderr.decode()
    assert json.loads(ran.stdout) == sorted(
        x for path in PINNED.glob("latents*.json") for x in json.loads(path.read_text())
    )
    assert_pinned_pixels(tmp_path)


def test_every_shipped_prior_and_every_section_is_pinned():
    from bayesinr.prior.store import SHIPPED

    ids = {path.read_bytes()[3:5].hex() for path in FILES}
    priors = [*SHIPPED.glob("*.safetensors"), *PINNED.glob("*.safetensors")]
    assert ids == {bayesinr.load_prior(path).id for path in priors}
    assert {x for path in FILES for x in unpack(path.read_bytes(), 10**6).sections} == set(Section)


def test_a_pinned_prior_can_be_fitted_further(cli):
    shutil.copy(PINNED / "user.safetensors", "prior.safetensors")
    assert cli("fit-prior", PINNED, "--resume", "--minutes", 0.001).status == 0
    before = bayesinr.load_prior(PINNED / "user.safetensors").history.steps
    assert bayesinr.load_prior("prior.safetensors").history.steps > before
