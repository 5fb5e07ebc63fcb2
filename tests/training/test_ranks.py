"""Two processes under `torchrun` fit what one would."""

import numpy as np
import pytest
from helpers import (
    CPU,
    QUICK_BAYES,
    QUICK_PHOTO,
    QUICK_SIREN,
    ROOT,
    photo,
    python,
    quick,
    save_several,
    write_config,
)
from ranks_worker import results

import bayesinr
from bayesinr.training.ranks import Ranks


def torchrun(*arguments, cwd):
    local = ("--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
    ran = python(
        "-m", "torch.distributed.run", *local, "--local-addr=127.0.0.1", *arguments, cwd=cwd
    )
    assert ran.returncode == 0, ran.stderr.decode()
    return ran.stdout.decode()


@pytest.mark.slow
def test_two_processes_reduce_to_the_result_of_one(tmp_path):
    torchrun(ROOT / "tests" / "support" / "ranks_worker.py", cwd=tmp_path)
    for rank in (0, 1):
        shared = np.load(tmp_path / f"{rank}.npz")
        for name, alone in results(Ranks(CPU)).items():
            np.testing.assert_allclose(shared[name], alone, atol=2e-5, rtol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO, QUICK_BAYES])
def test_torchrun_writes_one_usable_prior(cli, tmp_path, text):
    save_several("in", 6)
    said = torchrun(
        "-m", "bayesinr", "fit-prior", "in", "--config", write_config(text), cwd=tmp_path
    )
    assert said.count("prior with id") == 1
    prior = bayesinr.load_prior("prior.safetensors")
    assert bayesinr.decompress(quick(photo(9, 9), prior=prior), prior=prior).size == (9, 9)
