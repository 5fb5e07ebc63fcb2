"""A GPU that is absent, unusable or full is reported in one line. No test here needs one."""

import pytest
import torch
from helpers import save

from bayesinr.runtime.devices import Machine


def test_a_gpu_that_is_absent_or_that_torch_cannot_use(cli, monkeypatch):
    def unusable(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cli("compress", save("a.png"), "--device", "cuda").refused("--device cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", unusable)
    assert Machine("auto").torch_device().type == "cpu"
    assert cli("compress", "a.png", "--device", "cuda").refused("no kernel image", "--device cpu")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_gpu_that_runs_out_of_memory(cli, monkeypatch, error):
    def full(*_):
        raise error

    monkeypatch.setattr("bayesinr.inr.posterior.Posteriors.step", full)
    assert cli("compress", save("a.png"), "--prior", "siren").refused("a.png", "ran out of memory")
    assert cli("fit-prior", "--config", "siren").refused("ran out of memory")
