"""The path that a GPU takes is run here on the CPU, and on torch's `meta` device."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from fits import EXAMPLES, first_gradient, photo_trainer
from helpers import CPU, QUICK_BAYES, QUICK_PHOTO, QUICK_SIREN, photo, psnr, save, save_several

import bayesinr
from bayesinr.codecs.photo import device_refinement
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.codecs.photo.model.batch import Batch
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.train import PhotoTrainer
from bayesinr.image.picture import Picture
from bayesinr.runtime import devices
from bayesinr.runtime.devices import Machine
from bayesinr.training.log import FitLog
from bayesinr.training.ranks import Ranks

META = torch.device("meta")


@pytest.fixture
def torch_engine(monkeypatch):
    monkeypatch.setenv("BAYESINR_ENGINE", "torch")


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "side"), [("photo", 256), ("bayes", 96)])
def test_both_engines_give_files_of_one_size(prior, side, monkeypatch):
    pixels = photo(side, side, 30, 120)
    quality = 60 if prior == "photo" else 35
    results = []
    for engine in ("", "torch"):
        monkeypatch.setenv("BAYESINR_ENGINE", engine)
        data = bayesinr.compress(pixels, quality=quality, prior=prior, device="cpu")
        results.append((data, psnr(bayesinr.decompress(data), pixels)))
    (ours, our_psnr), (theirs, their_psnr) = results
    # A decibel is worth about 16% of the bytes.
    assert len(theirs) * 1.16 ** (our_psnr - their_psnr) < 1.01 * len(ours)
    assert prior == "bayes" or ours != theirs


@pytest.mark.slow
def test_pictures_of_one_size_go_through_the_device_together(cli, torch_engine, monkeypatch):
    batches, real = [], device_refinement.step_on_device
    monkeypatch.setattr(
        device_refinement, "step_on_device", lambda *x: batches.append(len(x[0].planes)) or real(*x)
    )
    save_several("in", 3, 40, 48)
    save("in/other.png", photo(33, 20))
    rows = cli("compress", "in", "-o", "out/", "--psnr", 34, "--json").rows
    assert sorted(set(batches)) == [1, 3] and min(x["psnr"] for x in rows) >= 34
    assert cli("verify", "out", "--against", "in", "--allow", "lossy,samples").status == 0


def test_a_picture_is_cut_to_the_devices_memory(torch_engine, monkeypatch):
    shapes = []
    monkeypatch.setattr(device_refinement, "batch_bytes", lambda _: 0)
    monkeypatch.setattr(
        device_refinement.DeviceRefiner,
        "_on_device",
        lambda _, parts, *_rest: shapes.append(parts[0].planes.shape[:2]),
    )
    bayesinr.compress(photo(40, 300))
    assert shapes == [(40, 256), (40, 44)]


@pytest.mark.slow
@pytest.mark.parametrize("target", [{"bytes": 700}, {"psnr": 33}, {"quality": 50, "tune": "eye"}])
def test_a_device_that_gives_nonsense_cannot_spoil_a_file(target, torch_engine, monkeypatch):
    def nonsense(*arguments, real=device_refinement.by_coefficients):
        gradients, figures = real(*arguments)
        return [[1e9 * x / (x > 0) for x in bands] for bands in gradients], figures

    monkeypatch.setattr(device_refinement, "by_coefficients", nonsense)
    pixels = photo(64, 64)
    data = bayesinr.compress(pixels, **target)
    assert len(data) <= target.get("bytes", 2000)
    assert psnr(bayesinr.decompress(data), pixels) >= target.get("psnr", 28)


@pytest.mark.slow
@pytest.mark.parametrize("text", [QUICK_SIREN, QUICK_PHOTO, QUICK_BAYES])
def test_every_kind_of_prior_is_fitted_in_torch(tmp_path, text, torch_engine):
    (tmp_path / "c.toml").write_text(text)
    images = [photo(40, 40, top) for top in (0, 100, 200)]
    prior = bayesinr.fit_prior(images, tmp_path / "p", config=tmp_path / "c.toml")
    data = bayesinr.compress(photo(32, 32), prior=prior, effort="fast", quality=30)
    assert bayesinr.decompress(data, prior=prior).size == (32, 32)


def test_both_engines_train_in_one_direction():
    by_kernels = first_gradient(Ranks(CPU), EXAMPLES)
    by_torch = first_gradient(Ranks(CPU), EXAMPLES, uses_torch=True)
    assert torch.cosine_similarity(by_kernels, by_torch, 0) > 0.95
    assert float(by_kernels.norm()) == pytest.approx(float(by_torch.norm()), rel=0.15)


@pytest.mark.slow
def test_no_step_waits_for_the_host():
    """A `meta` tensor has no values. To read one, or to mix it with a CPU tensor, raises."""
    trainer = photo_trainer(Ranks(META), uses_torch=True, log=FitLog())
    trainer.learn([Example.of(Picture(pixels=photo(4, 3)), 900)], 0)
    assert trainer.optimiser.count == 1

    networks = networks_of(bayesinr.load_prior("photo"))
    planes = torch.zeros(2, 4, 3, 3, device=META)
    weights = {name: torch.tensor(x).to(META) for name, x in networks.tensors.items()}
    batch = Batch.of([Canvas(4, 3, True, 900)] * 2, META)
    siren = networks.siren.shape.layers(torch.zeros(2, networks.siren.shape.size, device=META))
    pictures = device_refinement.DeviceBatch(weights, networks.network, batch, siren, planes)
    _, figures = device_refinement.step_on_device(pictures, analyse(planes), planes.new_ones(()))
    assert figures.nats.is_meta


@pytest.fixture
def failing_gpu(monkeypatch):
    """`auto` finds a device, which runs out of memory after this many uses."""
    uses = SimpleNamespace(left=0)
    real = Machine.torch

    @contextmanager
    def used(machine):
        if machine.device != "cpu" and (left := uses.left) >= 0:
            uses.left -= left > 0
            if not left:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        with real(machine) as device:
            yield device

    monkeypatch.setenv("BAYESINR_ENGINE", "torch")
    monkeypatch.setattr(Machine, "torch", used)
    return uses


@pytest.mark.slow
def test_auto_goes_on_on_the_cpu_and_says_so_once(cli, failing_gpu):
    save_several("in", 2)
    ran = cli("compress", "in", "-o", "out/")
    assert ran.status == 0 and ran.err.count("on the CPU") == 1
    assert cli("compress", "in", "-o", "plain/", "--device", "cpu").status == 0
    assert cli("verify", "out").status == 0


@pytest.mark.slow
def test_a_fit_goes_on_on_the_cpu_from_its_checkpoint(cli, torch_engine, monkeypatch):
    def failing(trainer, examples, done, real=PhotoTrainer.learn):
        if trainer.setup.uses_torch and trainer.optimiser.count == 2:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return real(trainer, examples, done)

    monkeypatch.setattr(PhotoTrainer, "learn", failing)
    with open("c.toml", "w") as file:
        file.write(QUICK_PHOTO)
    ran = cli("fit-prior", save_several("in", 3), "--config", "c.toml")
    assert ran.status == 0 and "illegal memory access" in ran.err and "on the CPU" in ran.err
    assert bayesinr.load_prior("prior.safetensors").history.steps >= 3


def test_workers_and_ranks_take_their_own_gpu(monkeypatch):
    current = threading.local()
    probed = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(current, "index", 0))
    monkeypatch.setattr(devices, "_fault_of", probed.append)
    current.index = 2
    worker = threading.Thread(target=Machine("auto").torch_device)
    worker.start()
    worker.join()
    Machine("cuda:1")
    monkeypatch.setenv("LOCAL_RANK", "3")
    Machine("cuda")
    assert [*map(str, probed)] == ["cuda:2", "cuda:1", "cuda:3"]


@pytest.mark.skipif(torch.mps.is_available(), reason="has such a GPU")
def test_a_device_that_is_not_there_is_refused(cli):
    assert cli("compress", save("a.png"), "--device", "mps").refused("MPS", "--device cpu")
    assert cli("compress", "a.png", "--device", "cuda:x").status == 2
