"""`auto` gives a GPU only the work that it speeds up, in few launches. No test needs one."""

import threading
from collections import Counter
from itertools import cycle, islice, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CPU, photo
from torch.torch_version import TorchVersion
from torch.utils._python_dispatch import TorchDispatchMode

import bayesinr
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.learning.batching import Batcher
from bayesinr.codecs.photo.learning.examples import Example
from bayesinr.codecs.photo.model import trellis
from bayesinr.codecs.photo.model.objective import index_nats
from bayesinr.entropy.state_machine import transitions
from bayesinr.inr.fitting.adam import Adam, FusedAdam
from bayesinr.runtime import devices
from bayesinr.runtime.devices import Machine


class CudaStarted(Exception):
    pass


@pytest.fixture
def listed_gpu(monkeypatch):
    """Torch counts one CUDA GPU, and the first call that would initialise CUDA raises."""

    def start(*_):
        raise CudaStarted

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("is_available", "current_device", "mem_get_info"):
        monkeypatch.setattr(torch.cuda, name, start)


@pytest.mark.parametrize(
    ("side", "options"),
    [
        (128, {"quality": 50}),
        (512, {"quality": 50, "effort": "fast"}),
        (32, {"quality": 50, "prior": "bayes"}),
        (32, {"bpp": 1, "prior": "siren", "effort": "fast"}),
        (32, {"lossless": True}),
    ],
)
def test_work_that_a_gpu_would_not_speed_up_never_starts_cuda(listed_gpu, side, options):
    images = [photo(side, side, 0, 0), photo(20, 24)]
    files = [*bayesinr.compress_many(images, **options)]
    assert files == [*bayesinr.compress_many(images, device="cpu", **options)]
    assert all(isinstance(data, bytes) for data in files)


@pytest.mark.parametrize(
    ("count", "side", "options"),
    [(2, 400, {}), (1, 200, {"effort": "max"}), (1, 256, {"prior": "siren"})],
)
def test_auto_takes_the_gpu_for_larger_work(listed_gpu, count, side, options):
    with pytest.raises(CudaStarted):
        next(bayesinr.compress_many([photo(side, side, 0, 0)] * count, quality=50, **options))


def test_an_apple_gpu_is_taken_only_by_name_and_with_a_recent_torch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_fault_of", lambda device: None)
    assert Machine("auto").torch_device() == CPU
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.10.0"))
    assert Machine("mps").torch_device().type == "mps"
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.6.0"))
    with pytest.raises(bayesinr.DeviceError, match="2.10 or later"):
        Machine("mps")


def test_one_thread_at_a_time_has_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_fault_of", lambda device: None)
    has_turn = {}

    def ask(device):
        turn = Machine(device).turn()
        has_turn[device] = turn.acquire(blocking=False)
        if has_turn[device]:
            turn.release()

    with Machine("cuda:0").turn():
        for device in ("cuda:0", "cuda:1"):
            thread = threading.Thread(target=ask, args=(device,))
            thread.start()
            thread.join()
    assert has_turn == {"cuda:0": False, "cuda:1": True}


def example_of(height, colour=True):
    return Example(np.zeros((height, 8, 3), np.float32), Canvas(height, 8, colour, 900))


def test_batches_are_full_and_of_one_kind_and_keep_each_kinds_share():
    stream = cycle([example_of(8)] * 9 + [example_of(8, colour=False)])
    batcher = Batcher(draws=5, draw_pixels=64)
    batches = [batcher.take(lambda count: [*islice(stream, count)]) for _ in range(21)]
    kinds = Counter(tuple(x.canvas.colour for x in batch) for batch in batches)
    assert kinds == {(True,) * 5: 19, (False,) * 5: 2}


def test_examples_of_many_sizes_do_not_pile_up():
    heights = iter(range(1, 1000))
    batcher = Batcher(draws=100, draw_pixels=64)
    assert len(batcher.take(lambda count: [example_of(next(heights))])) == 1
    assert next(heights) < 100


@pytest.mark.parametrize("count", [3, 10, 13])
def test_the_search_in_strides_finds_the_cheapest_path(count):
    generator = torch.Generator().manual_seed(count)
    residual = 3 * torch.randn(1, count, generator=generator)
    parameters = torch.randn(5, 1, count, generator=generator)
    offsets, quantisers = trellis.search(residual, parameters, torch.ones(1, count), 2.0)
    cost = index_nats(parameters, offsets, quantisers) + 2 * (residual - offsets) ** 2

    parities = torch.tensor([*product(range(2), repeat=count)])
    states = torch.zeros(len(parities), dtype=torch.long)
    totals = torch.zeros(len(parities))
    for site, parity in enumerate(parities.T):
        quantiser = (states % 2).float()
        sizes = (2 * (parity + torch.arange(0, 12, 2)[:, None]) - quantiser).clamp(min=0)
        nats = index_nats(parameters[:, :, site], sizes, quantiser)
        totals += (nats + 2 * (residual[0, site].abs() - sizes) ** 2).amin(0)
        states = torch.from_numpy(transitions(trellis.STATES))[states, parity]
    assert float(cost.sum()) == pytest.approx(float(totals.min()), abs=1e-3)


def test_a_posteriors_step_on_a_device_takes_few_operations(monkeypatch):
    monkeypatch.setenv("BAYESINR_ENGINE", "torch")
    counter = SimpleNamespace(operations=0)

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            counter.operations += not operation.is_view
            return operation(*arguments, **(options or {}))

    prior = bayesinr.SirenPrior(32, 16, 3, 4)
    signal = torch.linspace(-1, 1, 64)[:, None], torch.linspace(0, 1, 192).view(64, 3)
    counts = []
    for steps in (1, 21):
        counter.operations = 0
        with Counting():
            bayesinr.fit_posterior(prior, *signal, kl_bits=200, steps=steps, device="cpu")
        counts.append(counter.operations)
    assert (counts[1] - counts[0]) / 20 < 66  # With the steering of beta. Autograd takes over 400.


@pytest.mark.parametrize("is_contiguous", [True, False])
def test_the_fused_adam_takes_the_steps_of_the_written_one(is_contiguous):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(3, 2, 7, generator=generator).transpose(0, 1)
    gradients = torch.randn(6, 2, 3, 7, generator=generator)
    results = []
    for kind in (Adam, FusedAdam):
        parameters = start.contiguous() if is_contiguous else start.clone()
        optimiser = kind(parameters)
        for gradient in gradients[:3]:
            optimiser.step(parameters, gradient, 0.1)
        parameters = parameters[:, :2]
        optimiser.select_tiles(slice(2))
        for gradient in gradients[3:]:
            optimiser.step(parameters, gradient[:, :2], 0.1)
        results.append(parameters)
    torch.testing.assert_close(*results)
