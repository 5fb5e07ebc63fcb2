"""A device refines the levels that hold most of the rate, and the kernels code the coarser ones."""

import numpy as np
import pytest
import torch
from helpers import CPU

import bayesinr
from bayesinr.codecs.photo import device_refinement
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.model import context
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.refine import Refined
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from tests.codecs.photo.test_model import (
    CASES,
    ReplayedRefining,
    code_with_kernels,
    rms,
)

META = torch.device("meta")


def refiner_of(networks):
    return device_refinement.DeviceRefiner(
        networks=networks, states=32, for_eye=False, machine=Machine("cpu"), threads=Threads()
    )


def refined_of(networks, planes, canvas):
    return Refined(planes.copy(), planes, canvas, coded_siren(networks))


@pytest.mark.parametrize(("busy_level", "count"), [(0, 4), (4, 5), (6, 7), (None, 8)])
def test_the_device_refines_down_to_the_level_that_holds_the_rate(busy_level, count):
    canvas = Canvas(256, 256, True, 900)
    pyramid = analyse(np.zeros((256, 256, 3), np.float32))
    if busy_level is not None:
        pyramid[busy_level][1][:] = 10 * canvas.step
    assert device_refinement.device_level_count(pyramid, canvas) == count


@pytest.mark.parametrize("name", ["narrow network", "reference"])
def test_the_model_goes_on_from_the_kernels_coarse_levels(name, monkeypatch):
    monkeypatch.setattr(device_refinement, "device_level_count", lambda *_: 2)
    case = CASES[name]()
    level, search = code_with_kernels(case)
    _, batch, coarse_nats = refiner_of(case.networks)._fine_levels([refined_of(*case)], CPU)
    assert len(batch.levels) == 2
    assert coarse_nats[0] > 0
    quantiser = ReplayedRefining(search)
    with torch.no_grad():
        rough, _ = context.walk(case.weights(), case.networks.network, batch, quantiser)
    assert rms(torch.cat(quantiser.mean_errors)) < 0.03
    assert rms(rough[0].numpy() - level.whole_picture()) < 0.03


def test_a_step_from_coarse_levels_reads_nothing_and_takes_no_cpu_tensor(monkeypatch):
    """A `meta` tensor has no values. To read one, or to mix it with a CPU tensor, raises."""
    monkeypatch.setattr(device_refinement, "device_level_count", lambda *_: 1)
    networks = networks_of(bayesinr.load_prior("photo"))
    planes = np.random.default_rng(0).normal(0, 30, (9, 6, 3)).astype(np.float32)
    pictures = [refined_of(networks, planes, Canvas(9, 6, True, 900))] * 2
    refiner = refiner_of(networks)
    targets, batch, _ = refiner._fine_levels(pictures, META)
    fixed = refiner._device_batch(pictures, batch, META)
    moved, figures = device_refinement.step_on_device(fixed, targets, torch.ones((), device=META))
    assert figures.nats.is_meta
    assert [band.shape for band in moved[0]] == [band.shape for band in targets[0]]
